"""The questions that can be put to draws of survival curves, from a posterior or a prior."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.competing import Competing
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import event_quantiles
from gantr_pymc.data.causes import ONE_KIND, find_cause
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.results.estimand.curves import CauseHazards, Incidences, MeanCounts
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.estimating import About, estimate, labelled
from gantr_pymc.results.estimand.grids import (
    FARTHEST,
    crossing_times,
    hazard_spans,
    quadrature,
    sharing_times,
    tracing_times,
)
from gantr_pymc.results.estimand.populations import Standardisation, Subjects, find_groups

# Where fewer than this are free of events, rounding error swamps the incidences' rises.
_LEAST_FREE = 1e-11


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """Draws of a model's survival curves, and their estimands. `Fit` is one, as is a prior."""

    posterior: Posterior

    @property
    def model(self) -> SurvivalModel:
        """The model that the draws belong to."""
        return self.posterior.model

    def survival_at(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """S(t), the probability of surviving past each time.

        Parameters
        ----------
        newdata : DataFrame or Standardisation
            One row for each subject, or averages over a population from `standardise`. With
            ``id=``, a subject may have a history of rows, each with its start and stop.
        times : array_like
        given : float, optional
            Condition on survival to this time. An average is then over its survivors.
        extrapolate : bool
            Whether to accept times outside the follow-up of such rows, where only the prior speaks.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> fit.survival_at(gantr.standardise("arm"), 100).summary()["estimate"].round(2).tolist()
        [0.43, 0.39]
        """
        times, given = self._read_times(times, given, extrapolate)
        about = self._at_times("survival", "Survival", times, given)
        return estimate(
            self._survival, about, newdata, times, lambda h: fast_exp(-h), given, extrapolate
        )

    def rmst(
        self,
        newdata: Subjects,
        tau: float,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The restricted mean survival time: the integral of S(t) up to ``tau``.

        The area starts at ``given``, or with delayed entry at the first entry.

        Parameters
        ----------
        tau : float
            Has no default, since it is part of the question.
        newdata, given, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> days = fit.rmst(gantr.standardise({"karno": [40, 80]}), tau=365)
        >>> days.summary()["estimate"].round().to_dict()
        {40: 65.0, 80: 168.0}
        """
        span, nodes, weights, given = self._read_area(tau, given, extrapolate)
        about = About(
            "rmst", "Restricted mean survival from {:g} to {:g}".format(*span), None, span[:, None]
        )

        def area(hazards: np.ndarray) -> np.ndarray:
            return fast_exp(-hazards) @ weights[:, None]

        return estimate(self._survival, about, newdata, nodes, area, given, extrapolate)

    def quantile(
        self,
        newdata: Subjects,
        levels: ArrayLike,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The first time by which each share of such subjects has had the event.

        A draw whose curve does not fall that far within the follow-up is "not reached", and the
        summary gives the probability of that.

        Parameters
        ----------
        levels : float or array_like
            Between 0 and 1. At 0.25, survival has fallen to 0.75.
        extrapolate : bool
            Whether to search past the last follow-up, where only the prior speaks.
        newdata, given
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        levels = np.atleast_1d(np.asarray(levels, float))
        if levels.ndim > 1 or not levels.size or not np.all((levels > 0) & (levels < 1)):
            raise ValueError(f"levels must be between 0 and 1, such as 0.25, not {levels}.")
        about = About(
            "quantile_time", "Quantiles of survival time", pd.Index(levels, name="quantile")
        )
        return self._quantiles(about, newdata, levels, given, extrapolate)

    def median(
        self, newdata: Subjects, *, given: float | None = None, extrapolate: bool = False
    ) -> Estimand:
        """The median survival time: `quantile` at one half.

        Examples
        --------
        >>> patient = pd.DataFrame({"arm": ["test"], "karno": [70]})
        >>> fit.median(patient).summary()["estimate"].round().item()
        110.0
        """
        about = About("median", "Median survival time")
        return self._quantiles(about, newdata, np.array([0.5]), given, extrapolate)

    def hazard(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        width: float | None = None,
        cause: Hashable = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The hazard, or for recurrent events their rate, per unit of time.

        Curves may jump, so this is its average over a short interval around each time, which the
        summary gives. For a population it is the hazard among those who are still at risk.

        Parameters
        ----------
        width : float, optional
            The intervals' length, within follow-up. By default they are shorter where events are
            more frequent, and none depends on the other times.
        cause : label, optional
            One of the competing causes. By default, all of them together.
        newdata, times, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> fit.hazard(gantr.standardise(), [30, 200]).summary()["estimate"].round(3).tolist()
        [0.01, 0.006]
        """
        outcome, width = self.model.sample.outcome, self._read_time("width", width, True)
        if width == 0:
            raise ValueError("width must be above zero, since a curve that jumps has no slope.")
        times = outcome.query(times, extrapolate=extrapolate)
        title = "Rate of events" if outcome.recurrent else "Hazard"
        about = About("hazard", title, pd.Index(times, name="time"), np.array([times, times]))
        spans = hazard_spans(outcome, times, width)
        return replace(self._hazards(about, newdata, spans, cause, extrapolate), spans=spans)

    def hazard_ratio(
        self,
        newdata: Subjects,
        breaks: ArrayLike | None = None,
        *,
        reference: Hashable = None,
        cause: Hashable = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """Each group's average hazard in each interval, over that of the reference.

        The average hazard over (a, b] is (log S(a) - log S(b)) / (b - a), so it exists for curves
        that jump too.

        Parameters
        ----------
        breaks : array_like, optional
            The ends of consecutive intervals, which are open on the left. By default five
            intervals share the first 95% of the events equally, within every group's follow-up.
        reference : label, optional
            By default, the first row or group.
        newdata, cause, extrapolate
            As in `hazard`.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> ratios = fit.hazard_ratio(gantr.standardise({"karno": [40, 80]}), [0, 30, 120, 365])
        >>> ratios.summary()["estimate"].round(1).tolist()
        [0.1, 0.4, 0.7]
        """
        outcome = self.model.sample.outcome
        if breaks is None:
            breaks = self._usual_breaks(newdata)
        times = outcome.query(breaks, extrapolate=extrapolate)
        if len(times) < 2 or (np.diff(times) <= 0).any():
            raise ValueError(f"breaks must be two or more times in rising order, not {breaks}.")
        spans = np.array([times[:-1], times[1:]])
        about = About(
            "hazard", "Hazard", pd.IntervalIndex.from_breaks(times, name="interval"), spans
        )
        hazards = self._hazards(about, newdata, spans, cause, extrapolate)
        title = hazards.title.replace("Hazard", "Hazard ratio in each interval", 1)
        return replace(hazards.ratio(reference=reference), title=title)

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
        outcome, (times, given) = (
            self.model.sample.outcome,
            self._read_times(times, given, extrapolate),
        )
        at = find_cause(outcome, cause)
        title = f"Cumulative incidence of {outcome.causes[at]}"
        about = self._at_times("incidence", title, times, given)
        return estimate(
            self._incidences, about, newdata, times, lambda f: f[..., at, :], given, extrapolate
        )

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
        at = find_cause(outcome, cause)
        span, nodes, weights, given = self._read_area(tau, given, extrapolate)
        about = About(
            "time_lost",
            f"Time lost to {outcome.causes[at]} from {span[0]:g} to {span[1]:g}",
            None,
            span[:, None],
        )

        def area(incidences: np.ndarray) -> np.ndarray:
            return incidences[..., at, :] @ weights[:, None]

        return estimate(self._incidences, about, newdata, nodes, area, given, extrapolate)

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
        about = self._at_times(
            "mean_count", "Mean number of events (death counts as censoring)", times, given
        )
        return estimate(self._counts, about, newdata, times, lambda n: n, given, extrapolate)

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
        at = names.index(
            read_choice("name", names[0] if not name and not names[1:] else name, *names)
        )
        if cause is not None or sample.outcome.causes:
            own = find_cause(sample.outcome, cause)
            draws, of = [*self._competing.split(draws)][own][1], f" on {sample.outcome.causes[own]}"
        effects = draws[effect_names(sample.design)[at]].to_numpy()[..., None]
        about = About("effect", f"Effect of {names[at]}{of}, as a log hazard ratio")
        levels = sample.design.random_effects[at].levels.rename(names[at])
        return labelled(self.posterior, about, levels, Block(effects, effects, None).take)

    def _at_times(self, name: str, title: str, times: np.ndarray, given: float | None) -> About:
        start = np.minimum(given or self.model.sample.outcome.origin, times)
        return About(name, title, pd.Index(times, name="time"), np.array([start, times]))

    def _usual_breaks(self, newdata: Subjects) -> np.ndarray:
        outcome = self.model.sample.outcome
        starts, ends = find_groups(self.posterior, newdata, np.empty(0)).spans
        start, end = starts.max(), ends.min()
        shared = outcome[outcome.event & (start <= outcome.time) & (outcome.time <= end)]
        if not shared.events:
            start, end, shared = outcome.origin, outcome.end, outcome
        inner = event_quantiles(shared, np.linspace(0.19, 0.95, 5))
        return np.unique([start, *inner, inner[-1] if inner[-1] > start else end])

    def _quantiles(
        self,
        about: About,
        newdata: Subjects,
        levels: np.ndarray,
        given: float | None,
        extrapolate: bool,
    ) -> Estimand:
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = max(outcome.end, start) + extrapolate * FARTHEST * (outcome.end - outcome.origin)
        times = tracing_times(outcome, start, end, self.model.smooth)

        def reduce(hazards: np.ndarray) -> np.ndarray:
            return np.stack([crossing_times(times, hazards, -np.log1p(-q)) for q in levels], -1)

        return estimate(self._survival, about, newdata, times, reduce, given, extrapolate, end)

    def _hazards(
        self, about: About, newdata: Subjects, spans: np.ndarray, cause: Hashable, extrapolate: bool
    ) -> Estimand:
        """The average hazard over each of the ``spans``, which are (2, span)."""
        outcome, curves = self.model.sample.outcome, self.posterior
        if cause is not None:
            at = find_cause(outcome, cause)
            about = about._replace(title=f"{about.title} of {outcome.causes[at]}")
            if isinstance(newdata, Standardisation) or self.model.sample.design.random_effects:
                return self._mean_cause_hazards(about, newdata, spans, at, extrapolate)
            curves = CauseHazards(curves.tree, self._competing, at, spans)
        elif outcome.recurrent:
            curves = self._counts
        elif outcome.causes:
            about = about._replace(title=f"{about.title} of any cause")

        def reduce(totals: np.ndarray) -> np.ndarray:
            start, end = np.split(totals, 2, axis=-1)
            return np.maximum(end - start, 0) / (spans[1] - spans[0])

        return estimate(curves, about, newdata, spans.ravel(), reduce, None, extrapolate)

    def _mean_cause_hazards(
        self, about: About, newdata: Subjects, spans: np.ndarray, cause: int, extrapolate: bool
    ) -> Estimand:
        """A mixture's hazard of one cause is dF_k / S, from its incidences on a fine grid."""
        grid = sharing_times(self.model.sample.outcome)[0]
        grid = np.union1d(grid[(spans.min() < grid) & (grid < spans.max())], spans)
        inside = (spans[0] < grid[1:, None]) & (grid[1:, None] <= spans[1])

        def reduce(incidences: np.ndarray) -> np.ndarray:
            free, rises = 1 - incidences.sum(axis=-2), np.diff(incidences).clip(1e-300)
            hazards = (
                -np.diff(np.log(free.clip(_LEAST_FREE))) * rises[..., cause, :] / rises.sum(-2)
            )
            unknown = (free[..., 1:] < _LEAST_FREE) @ inside
            return np.where(unknown, np.nan, hazards.clip(0) @ inside / (spans[1] - spans[0]))

        return estimate(self._incidences, about, newdata, grid, reduce, None, extrapolate)

    @property
    def _survival(self) -> Posterior:
        if self.model.sample.outcome.recurrent:
            raise ValueError(
                "These events recur, so the model gives counts and rates of events. "
                "Use mean_count, plot_mean_count, hazard or hazard_ratio."
            )
        return self.posterior

    @property
    def _competing(self) -> Competing:
        if not isinstance(self.model, Competing):
            raise ValueError(ONE_KIND)
        return self.model

    @cached_property
    def _incidences(self) -> Incidences:
        return Incidences(self.posterior.tree, self._competing)

    @cached_property
    def _counts(self) -> MeanCounts:
        if not self.model.sample.outcome.recurrent:
            raise ValueError("A mean count needs events that recur: pass recurrent=True and id=.")
        return MeanCounts(self.posterior.tree, self.model)

    def _read_times(
        self, times: ArrayLike, given: float | None, extrapolate: bool
    ) -> tuple[np.ndarray, float | None]:
        times = self.model.sample.outcome.query(times, extrapolate=extrapolate)
        given = self._read_time("given", given, extrapolate)
        if given is not None and times.min() < given:
            raise ValueError(f"times must not be before given={given:g}, as {times.min():g} is.")
        return times, given

    def _read_area(
        self, tau: float, given: float | None, extrapolate: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float | None]:
        """The ends of an integral, its nodes and weights, and ``given``."""
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = self._read_time("tau", tau, extrapolate)
        if end is None or end <= start:
            raise ValueError(f"tau must be a time after {start:g}, not {tau}.")
        rule = quadrature(outcome, start, end, self.model.smooth)
        return np.array([start, end]), *rule, given

    def _read_time(self, name: str, time: float | None, extrapolate: bool | None) -> float | None:
        if np.ndim(time):  # type: ignore[arg-type]
            raise ValueError(f"{name} must be a single time, not {time}.")
        if time is None:
            return None
        return self.model.sample.outcome.query(time, extrapolate=extrapolate).item()
