"""Incidences of competing causes, counts of recurrent events, and the effects of groups."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.outcomes.recurrence import Recurrence
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.estimating import About, estimate, labelled
from gantr_pymc.results.estimand.populations import Subjects
from gantr_pymc.results.questions.reading import Questions


class HistoryQuestions(Questions):
    """The estimands of event histories."""

    def cumulative_incidence(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        cause: Hashable = None,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """F_k(t), the probability of an event of one of the competing causes by each time.

        In every draw, survival and the causes' incidences add up to one.

        Parameters
        ----------
        cause : label
            As the data name it.
        newdata, times, given, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        outcome, curves = self.model.sample.outcome, self._curves("incidence")
        times, given = self._read_times(times, given, extrapolate)
        at = outcome.transitions.find(cause)
        title = f"Cumulative incidence of {outcome.causes[at]}"
        about = self._at_times("incidence", title, times, given)
        return estimate(curves, about, newdata, times, lambda f: f[..., at, :], given, extrapolate)

    def time_lost(
        self,
        newdata: Subjects,
        tau: float,
        *,
        cause: Hashable = None,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The mean time before ``tau`` that is lost to one cause: the integral of its incidence.

        The causes' losses and `rmst` add up to the whole span.

        Parameters
        ----------
        cause : label
            As the data name it.
        newdata, tau, given, extrapolate
            As in `rmst`.

        Returns
        -------
        Estimand
        """
        outcome = self.model.sample.outcome
        at = outcome.transitions.find(cause)
        span, nodes, weights, given = self._read_area(tau, given, extrapolate)
        title = f"Time lost to {outcome.causes[at]} from {span[0]:g} to {span[1]:g}"
        about = About("time_lost", title, None, span[:, None])

        def area(incidences: np.ndarray) -> np.ndarray:
            return incidences[..., at, :] @ weights[:, None]

        return estimate(self._curves("incidence"), about, newdata, nodes, area, given, extrapolate)

    def mean_count(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The expected number of recurrent events by each time, over subjects like these.

        Death counts as censoring, so this is the count that they would have if none died.

        Parameters
        ----------
        given : float, optional
            Count from this time.
        newdata, times, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        times, given = self._read_times(times, given, extrapolate)
        about = self._at_times("mean_count", Recurrence.curve_label, times, given)
        curves = self._curves("mean_count")
        return estimate(curves, about, newdata, times, lambda n: n, given, extrapolate)

    def group_effects(self, name: str | None = None, *, cause: Hashable = None) -> Estimand:
        """Each training group's random effect: its log hazard ratio to the median of all groups.

        Parameters
        ----------
        name : str, optional
            What stands after the bar, if there are several random effects.
        cause : label, optional
            With competing causes, each has effects of its own.

        Returns
        -------
        Estimand
        """
        sample, draws, of = self.model.sample, self.posterior.draws, ""
        names = [each.name for each in sample.design.random_effects]
        if not names:
            raise ValueError("This model has no random effect. Add one as in ~ arm + (1 | centre).")
        name = names[0] if not name and not names[1:] else name
        at = names.index(read_choice("name", name, *names))
        if cause is not None or sample.outcome.causes:
            own = sample.outcome.transitions.find(cause)
            draws = [*self.posterior.transitions.split(draws)][own][1]
            of = f" on {sample.outcome.causes[own]}"
        effects = draws[effect_names(sample.design)[at]].to_numpy()[..., None]
        about = About("effect", f"Effect of {names[at]}{of}, as a log hazard ratio")
        levels = sample.design.random_effects[at].levels.rename(names[at])
        return labelled(self.posterior, about, levels, Block(effects, effects, None).take)
