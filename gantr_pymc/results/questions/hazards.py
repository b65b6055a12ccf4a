"""Hazards and their ratios, each as an average over a span of time."""

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.data import event_quantiles
from gantr_pymc.outcomes.causes import CauseHazards
from gantr_pymc.outcomes.grids import hazard_spans, sharing_times
from gantr_pymc.results.estimand.estimand import Estimand
from gantr_pymc.results.estimand.estimating import About, estimate
from gantr_pymc.results.estimand.populations import Standardisation, Subjects, find_groups
from gantr_pymc.results.questions.reading import Questions

# Where fewer than this are free of events, rounding error swamps the incidences' rises.
_LEAST_FREE = 1e-11


class HazardQuestions(Questions):
    """The estimands of a hazard."""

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
        points = pd.Index(times, name="time")
        about = About("hazard", self._kind.hazard_label, points, np.array([times, times]))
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
        points = pd.IntervalIndex.from_breaks(times, name="interval")
        about = About("hazard", self._kind.hazard_label, points, spans)
        hazards = self._hazards(about, newdata, spans, cause, extrapolate)
        title = re.sub("^(Hazard|Rate of events)", "Hazard ratio in each interval", hazards.title)
        return replace(hazards.ratio(reference=reference), title=title)

    def _usual_breaks(self, newdata: Subjects) -> np.ndarray:
        outcome = self.model.sample.outcome
        curve = self._kind.main_curve(self.posterior)
        starts, ends = find_groups(curve, newdata, np.empty(0)).spans
        start, end = starts.max(), ends.min()
        shared = outcome[outcome.event & (start <= outcome.time) & (outcome.time <= end)]
        if not shared.events:
            start, end, shared = outcome.origin, outcome.end, outcome
        inner = event_quantiles(shared, np.linspace(0.19, 0.95, 5))
        return np.unique([start, *inner, inner[-1] if inner[-1] > start else end])

    def _hazards(
        self, about: About, newdata: Subjects, spans: np.ndarray, cause: Hashable, extrapolate: bool
    ) -> Estimand:
        """The average hazard over each of the ``spans``, which are (2, span)."""
        sample, widths = self.model.sample, spans[1] - spans[0]

        def slopes(totals: np.ndarray) -> np.ndarray:
            start, end = np.split(totals, 2, axis=-1)
            return np.maximum(end - start, 0) / widths

        if cause is None:
            curve = self._kind.main_curve(self.posterior)
            return estimate(curve, about, newdata, spans.ravel(), slopes, None, extrapolate)
        at = sample.outcome.transitions.find(cause)
        about = about._replace(title=f"Hazard of {sample.outcome.causes[at]}")
        if isinstance(newdata, Standardisation) or sample.design.random_effects:
            return self._mean_cause_hazards(about, newdata, spans, at, extrapolate)
        rises = CauseHazards(self.posterior, at, spans)
        return estimate(rises, about, newdata, spans[1], lambda x: x / widths, None, extrapolate)

    def _mean_cause_hazards(
        self, about: About, newdata: Subjects, spans: np.ndarray, cause: int, extrapolate: bool
    ) -> Estimand:
        """A mixture's hazard of one cause is dF_k / S, from its incidences on a fine grid."""
        grid = sharing_times(self.model.sample.outcome)[0]
        grid = np.union1d(grid[(spans.min() < grid) & (grid < spans.max())], spans)
        inside = (spans[0] < grid[1:, None]) & (grid[1:, None] <= spans[1])

        def reduce(incidences: np.ndarray) -> np.ndarray:
            free, rises = 1 - incidences.sum(axis=-2), np.diff(incidences).clip(1e-300)
            shares = rises[..., cause, :] / rises.sum(-2)
            hazards = -np.diff(np.log(free.clip(_LEAST_FREE))) * shares
            unknown = (free[..., 1:] < _LEAST_FREE) @ inside
            return np.where(unknown, np.nan, hazards.clip(0) @ inside / (spans[1] - spans[0]))

        return estimate(self._curves("incidence"), about, newdata, grid, reduce, None, extrapolate)
