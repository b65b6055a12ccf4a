"""Incidences of competing causes, counts of recurrent events, and the effects of groups."""

from collections.abc import Hashable
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gantr_pymc.core.multipliers import effect_names, random_normals
from gantr_pymc.data.assumptions import Assumed, AssumedOfArea
from gantr_pymc.data.random_effects import NEW_GROUP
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
        cause: Any = None,
        given: float | None = None,
        entering: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
    ) -> Estimand:
        """F_k(t), the probability of an event of one of the competing causes by each time.

        In every draw, survival and the causes' incidences add up to one. With ``States`` it is the
        probability of having ever reached a state, or any of a list of them.

        Parameters
        ----------
        cause : label
            As the data name it.
        newdata, times, given, entering, extrapolate, **assumed
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        times, given = self._read_times(times, given, extrapolate)
        curves, own, name = self._kind.reaching(self.posterior, cause)
        curves = self._kind.conditioned(curves, given, entering)
        about = self._at_times("incidence", f"Cumulative incidence of {name}", times, given)
        return estimate(
            curves,
            about,
            newdata,
            times,
            self._any_of(own),
            given,
            extrapolate,
            self._assuming(assumed),
        )

    def time_lost(
        self,
        newdata: Subjects,
        tau: float,
        *,
        cause: Any = None,
        given: float | None = None,
        entering: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[AssumedOfArea],
    ) -> Estimand:
        """The mean time before ``tau`` that is lost to one cause: the integral of its incidence.

        The causes' losses and `rmst` add up to the whole span.

        Parameters
        ----------
        cause : label
            As the data name it.
        newdata, tau, given, entering, extrapolate, **assumed
            As in `rmst`.

        Returns
        -------
        Estimand
        """
        curves, own, name = self._kind.reaching(self.posterior, cause)
        assumptions = self._assuming(assumed, area=True)
        span, nodes, weights, given = self._read_area(tau, given, extrapolate, assumptions)
        curves = self._kind.conditioned(curves, given, entering)
        title = f"Time lost to {name} from {span[0]:g} to {span[1]:g}"
        about, area = About("time_lost", title, None, span[:, None]), self._any_of(own, weights)
        return estimate(curves, about, newdata, nodes, area, given, extrapolate, assumptions)

    def mean_count(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        given: float | None = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
    ) -> Estimand:
        """The expected number of recurrent events by each time, over subjects like these.

        With ``terminal=`` it counts only the events that happen before death. Otherwise death is
        censoring, so this is the count that they would have if none died.

        Parameters
        ----------
        given : float, optional
            Count from this time, among those who are alive then.
        newdata, times, extrapolate, **assumed
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        times, given = self._read_times(times, given, extrapolate)
        about = self._at_times("mean_count", self._kind.curve_label, times, given)
        curves = self._curves("mean_count")
        return estimate(
            curves, about, newdata, times, lambda n: n, given, extrapolate, self._assuming(assumed)
        )

    def group_effects(self, name: str | None = None, *, cause: Hashable = None) -> Estimand:
        """Each training group's random effect: its log hazard ratio to the median of all groups.

        For a random slope it is the covariate's whole log hazard ratio in each group, and a last
        row gives the one to expect in a new group.

        Parameters
        ----------
        name : str, optional
            What stands after the bar for an intercept, and the covariate for a slope. By default,
            the only slope, or else the only intercept.
        cause : label, optional
            With several transitions, each has effects of its own.

        Returns
        -------
        Estimand
        """
        sample, draws, of = self.model.sample, self.posterior.draws, ""
        at = sample.design.find_random_effect(name)
        effect = sample.design.random_effects[at]
        if cause is not None or sample.outcome.causes:
            own = sample.outcome.transitions.find(cause)
            draws = self.posterior.of_part(draws, own)
            of = f" on {sample.outcome.causes[own]}"
        values, levels = draws[effect_names(sample.design)[at]].to_numpy(), effect.levels
        title = f"Effect of {effect.name}{of}, as a log hazard ratio"
        if effect.slope:
            new = draws["sd"].to_numpy()[:, [at]] * random_normals(draws, np.array([at]))
            values, levels = np.hstack([values, new]), levels.insert(len(levels), NEW_GROUP)
            if "beta" in draws:
                values += (
                    draws["beta"].to_numpy() @ (draws["covariate"].values == effect.slope)[:, None]
                )
            title = f"Log hazard ratio of {effect.slope}{of}, by {':'.join(effect.columns)}"
        source = Block(values[..., None], values[..., None], None).take
        return labelled(self.posterior, About("effect", title), levels.rename(effect.name), source)
