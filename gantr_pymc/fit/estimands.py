"""The questions that can be put to draws of survival curves, from a posterior or a prior."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import event_quantiles
from gantr_pymc.fit import measures
from gantr_pymc.fit.measures import Measure, Subjects, estimate
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.grids import FARTHEST, quadrature, tracing_times


@dataclass(frozen=True, eq=False, repr=False)
class Estimands:
    """Estimands of a model's curves. Each is computed draw by draw and summarised last."""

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
        """The probability of surviving past each time.

        Parameters
        ----------
        newdata : DataFrame or Standardisation
            One row for each subject, or averages over a population from `standardise`.
        times : array_like
        given : float, optional
            Condition on survival to this time. An average is then over its survivors.
        extrapolate : bool
            Whether to accept times outside the follow-up, where only the prior speaks.

        Returns
        -------
        Estimand
        """
        times = self.model.sample.outcome.query(times, extrapolate=extrapolate)
        given = self._read_time("given", given, extrapolate)
        if given is not None and times.min() < given:
            raise ValueError(f"times must not be before given={given:g}, as {times.min():g} is.")
        measure = Measure(times, measures.probabilities, given)
        points = pd.Index(times, name="time")
        return estimate(
            self.posterior,
            newdata,
            measure,
            "Survival",
            extrapolate,
            name="survival",
            points=points,
        )

    def rmst(
        self,
        newdata: Subjects,
        tau: float,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The restricted mean survival time: the area under the curve up to ``tau``.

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
        """
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = self._read_time("tau", tau, extrapolate)
        if end is None or end <= start:
            raise ValueError(f"tau must be a time after {start:g}, not {tau}.")
        nodes, weights = quadrature(outcome, start, end)
        measure = Measure(nodes, partial(measures.area, weights), given)
        title = f"Restricted mean survival from {start:g} to {end:g}"
        return estimate(
            self.posterior, newdata, measure, title, extrapolate, name="rmst", points=None
        )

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
        measure = self._quantiles(levels, given, extrapolate)
        fields = {"name": "quantile_time", "points": pd.Index(levels, name="quantile")}
        title = "Quantiles of survival time"
        return estimate(self.posterior, newdata, measure, title, extrapolate, skewed=True, **fields)

    def median(
        self, newdata: Subjects, *, given: float | None = None, extrapolate: bool = False
    ) -> Estimand:
        """The median survival time: `quantile` at one half."""
        measure = self._quantiles(np.array([0.5]), given, extrapolate)
        fields = {"name": "median", "points": None, "skewed": True}
        return estimate(
            self.posterior, newdata, measure, "Median survival time", extrapolate, **fields
        )

    def hazard_ratio(
        self,
        newdata: Subjects,
        breaks: ArrayLike | None = None,
        *,
        reference: Hashable = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """Each group's average hazard in each interval, over that of the reference.

        An average hazard is the fall in log survival divided by the interval's length, so it
        exists for curves that jump too.

        Parameters
        ----------
        breaks : array_like, optional
            The ends of consecutive intervals, which are open on the left. By default five
            intervals share the first 95% of the events equally.
        reference : label, optional
            By default, the first row or group.
        newdata, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        outcome = self.model.sample.outcome
        if breaks is None:
            inner = event_quantiles(outcome, np.linspace(0.19, 0.95, 5))
            last = inner[-1] if inner[-1] > outcome.origin else outcome.end
            breaks = np.unique([outcome.origin, *inner, last])
        times = outcome.query(breaks, extrapolate=extrapolate)
        if len(times) < 2 or (np.diff(times) <= 0).any():
            raise ValueError(f"breaks must be two or more times in rising order, not {breaks}.")
        measure = Measure(times, partial(measures.average_hazards, times))
        points = pd.IntervalIndex.from_breaks(times, name="interval")
        hazards = estimate(
            self.posterior, newdata, measure, "Hazard", extrapolate, name="hazard", points=points
        )
        title = hazards.title.replace("Hazard", "Hazard ratio in each interval", 1)
        return replace(hazards.ratio(reference=reference), title=title)

    def _quantiles(self, levels: np.ndarray, given: float | None, extrapolate: bool) -> Measure:
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = max(outcome.end, start) + extrapolate * FARTHEST * (outcome.end - outcome.origin)
        times = tracing_times(outcome, start, end)
        return Measure(times, partial(measures.quantiles, times, levels), given, end)

    def _read_time(self, name: str, time: float | None, extrapolate: bool | None) -> float | None:
        if np.ndim(time):  # type: ignore[arg-type]
            raise ValueError(f"{name} must be a single time, not {time}.")
        if time is None:
            return None
        return self.model.sample.outcome.query(time, extrapolate=extrapolate).item()
