"""Hazards and their ratios, each as an average over a span of time."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.data import Outcome, event_quantiles
from gantr_pymc.data.assumptions import Assumed, Assumptions
from gantr_pymc.outcomes.curves import Hazards
from gantr_pymc.outcomes.grids import hazard_spans
from gantr_pymc.results.estimand.estimand import Estimand
from gantr_pymc.results.estimand.estimating import About, estimate
from gantr_pymc.results.estimand.populations import Standardisation, Subjects, find_groups
from gantr_pymc.results.questions.reading import Questions


class HazardQuestions(Questions):
    """The estimands of a hazard."""

    def hazard(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        width: float | None = None,
        cause: Hashable = None,
        given: float | None = None,
        entering: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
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
            One of the competing causes, or a transition such as ``"relapse -> death"``, among
            those who are in its first state. By default, all causes together, or the final states.
        given, entering : optional
            With ``States``, the hazard of someone who enters that state at that time.
        newdata, times, extrapolate, **assumed
            As in `survival_at`.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> fit.hazard(gantr.standardise(), [30, 200]).summary()["estimate"].round(3).tolist()
        [0.01, 0.006]
        """
        at, width = self._cause(cause, given, entering), self._read_time("width", width, True)
        if width == 0:
            raise ValueError("width must be above zero, since a curve that jumps has no slope.")
        times, given = self._read_times(times, given, extrapolate)
        about = About("hazard", "", pd.Index(times, name="time"), np.array([times, times]))
        spans = hazard_spans(self._kind.events_of(at).after(given), times, width)
        hazards = self._hazards(
            about, newdata, spans, at, (given, entering), extrapolate, self._assuming(assumed)
        )
        return replace(hazards, spans=spans)

    def hazard_ratio(
        self,
        newdata: Subjects,
        breaks: ArrayLike | None = None,
        *,
        reference: Hashable = None,
        cause: Hashable = None,
        given: float | None = None,
        entering: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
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
        newdata, cause, given, entering, extrapolate, **assumed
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
        at = self._cause(cause, given, entering)
        if breaks is None:
            later = self._kind.events_of(at).after(self._read_time("given", given, extrapolate))
            breaks = self._usual_breaks(newdata, later)
        times, given = self._read_times(breaks, given, extrapolate)
        if len(times) < 2 or (np.diff(times) <= 0).any():
            raise ValueError(f"breaks must be two or more times in rising order, not {breaks}.")
        spans = np.array([times[:-1], times[1:]])
        about = About("hazard", "", pd.IntervalIndex.from_breaks(times, name="interval"), spans)
        hazards = self._hazards(
            about, newdata, spans, at, (given, entering), extrapolate, self._assuming(assumed)
        )
        title = re.sub("^(Hazard|Rate of events)", "Hazard ratio in each interval", hazards.title)
        return replace(hazards.ratio(reference=reference), title=title)

    def _cause(self, cause: Hashable, given: float | None, entering: Any) -> int | None:
        if given is not None and entering is None:
            raise ValueError("A hazard is given survival already. given= goes with entering=.")
        kind = self._kind
        return kind.main_cause if cause is None else kind.outcome.transitions.find(cause)

    def _usual_breaks(self, newdata: Subjects, outcome: Outcome) -> np.ndarray:
        curve = self._kind.main_curve(self.posterior)
        starts, ends = find_groups(curve, newdata, np.empty(0), Assumptions()).spans
        start, end = max(starts.max(), outcome.origin), ends.min()
        shared = outcome[outcome.event & (start <= outcome.time) & (outcome.time <= end)]
        if not shared.events:
            start, end, shared = outcome.origin, outcome.end, outcome
        inner = event_quantiles(shared, np.linspace(0.19, 0.95, 5)) if shared.events else [end]
        return np.unique([start, *inner, inner[-1] if inner[-1] > start else end])

    def _hazards(
        self,
        about: About,
        newdata: Subjects,
        spans: np.ndarray,
        cause: int | None,
        start: tuple[float | None, Any],
        extrapolate: bool,
        assumed: Assumptions,
    ) -> Estimand:
        """The average hazard over each of the ``spans``, which are (2, span)."""
        kind, title, widths = self._kind, self._kind.hazard_label, spans[1] - spans[0]
        averaged = isinstance(newdata, Standardisation) or self.model.sample.design.random_effects
        if cause is None:
            curves, times, rises = Hazards.along(
                kind.main_curve(self.posterior), np.unique(spans), spans
            )
        else:
            curves, times, rises = kind.hazards(self.posterior, cause, spans, bool(averaged))
            title = title if cause == kind.main_cause else f"Hazard of {kind.outcome.causes[cause]}"
        curves, about = kind.conditioned(curves, *start), about._replace(title=title)
        return estimate(
            curves, about, newdata, times, lambda x: rises(x) / widths, None, extrapolate, assumed
        )
