"""Any states and transitions. The model-free estimate of their occupancies is Aalen-Johansen."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import xarray as xr

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, Rows, Sample, risk_set_sizes
from gantr_pymc.data.aalen_johansen import aalen_johansen
from gantr_pymc.outcomes.causes import CompetingCauses, as_competing
from gantr_pymc.outcomes.curves import Hazards, StateCurves
from gantr_pymc.outcomes.grids import ends_tie, stepping_times, within
from gantr_pymc.outcomes.metrics import HeldOut, Metric
from gantr_pymc.outcomes.occupancy import Occupancies, OverallSurvival, TransitionHazard
from gantr_pymc.plots.curves import ModelFree

_NO_FINAL = "No state is final, so everyone survives. Use occupancy, or give free_of= some states."


class MultiState(CompetingCauses):
    """``States(start, stop, state, censored=code)``."""

    offers: ClassVar = {"survival": OverallSurvival, "occupancy": Occupancies}
    lacking: ClassVar = {
        "incidence": "With States(), use plot_occupancy, or plot a cumulative_incidence.",
        "mean_count": "With States(), use occupancy or cumulative_incidence.",
    }
    estimators = "Aalen-Johansen", "Aalen-Johansen"
    curve_label = "Overall survival"
    hazard_label = "Hazard of entering a final state"
    scored_by_row = True

    @property
    def plots(self) -> dict[str, str]:
        survival = {"survival": self.estimators[0]} if self.outcome.transitions.final else {}
        return {"occupancy": self.estimators[1]} | survival

    def conditioned(
        self, curves: StateCurves, given: float | None, entering: Any, free_of: Any = None
    ) -> StateCurves:
        table, found = self.outcome.transitions, cast(Occupancies, curves)
        if free_of is not None:
            found = replace(found, absorbing=tuple(table.find_states("free_of", free_of)))
        if isinstance(found, OverallSurvival) and not (table.final or found.absorbing):
            raise ValueError(_NO_FINAL)
        if entering is None:
            return found
        state, *others = table.find_states("entering", entering)
        if others or state in table.final:
            raise ValueError(f"entering= takes one state that is not final, not {entering!r}.")
        hazards, start = curves.posterior.transitions, given or self.outcome.origin
        for at in np.flatnonzero(table.sources == state).tolist():
            first = [*hazards.causes.values()][at].sample.outcome.origin
            if not hazards.clocks[at].reset and start < first:
                raise ValueError(
                    f"Nobody was followed in {table.states[state]!r} before {first:.12g}, so the "
                    'forward clock has no hazard there. Give a later given=, or use clock="reset".'
                )
        return replace(found, entering=state, given=given)

    def reaching(self, posterior: Posterior, cause: Any) -> tuple[StateCurves, list[int], str]:
        states = self.outcome.transitions.find_states("cause", cause)
        return (
            Occupancies(posterior, tuple(states)),
            states,
            self.outcome.transitions.listed(states),
        )

    def hazards(
        self, posterior: Posterior, cause: int, spans: np.ndarray, averaged: bool
    ) -> Hazards:
        times = within(stepping_times(self.outcome, spans.min()), spans)
        return Hazards.along(TransitionHazard(posterior, cause=cause, times=times), times, spans)

    def events_of(self, cause: int | None) -> Outcome:
        if cause is None:
            return replace(self.outcome, event=self.outcome.absorbed)
        return self.outcome.of_cause(cause)

    def tracing_times(self, start: float, end: float, smooth: bool) -> np.ndarray:
        """The solver's own steps, which cost nothing more to read."""
        return within(stepping_times(self.outcome, start), np.array([start, end]))

    def quadrature(self, start: float, end: float, smooth: bool) -> tuple[np.ndarray, np.ndarray]:
        """The trapezoid rule, which is of the solver's order."""
        times = self.tracing_times(start, end, smooth)
        widths = np.diff(times) * ~ends_tie(times[:-1], times[1:])
        return times, np.convolve(widths, [0.5, 0.5])

    @property
    def rising_labels(self) -> list[str]:
        return [f"occupancy of {name}" for name in self.outcome.transitions.states]

    def model_free(self, given: float | None) -> ModelFree:
        outcome = self.outcome.after(given)
        times, found = aalen_johansen(outcome)
        return self._as_steps(outcome, times, 1 - found[[*outcome.transitions.final]].sum(axis=0))

    def rising_estimate(
        self, given: float | None, times: np.ndarray, fitted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variance is a share's, of as many subjects as would leave so many at risk (Peto)."""
        outcome = self.outcome.after(given)
        events, found = aalen_johansen(outcome)
        alive = 1 - found[[*outcome.transitions.final], :-1].sum(axis=0)
        weights = np.maximum.accumulate(alive / risk_set_sizes(outcome, events))
        at = events.searchsorted(times, "right")
        plain, weight = found[:, at], weights[(at - 1).clip(0)]
        spread = np.maximum(plain * (1 - plain), fitted * (1 - fitted))  # a rare state's is skewed
        return plain, (spread + weight) * weight

    def predictions(self, posterior: Posterior, test: Sample, times: np.ndarray) -> np.ndarray:
        """Each row has the hazards out of its own state, on their own clocks."""
        hazards, rows = posterior.transitions, test.as_population(test.rows)
        rises = np.zeros((len(rows), len(hazards.clocks), len(times)))

        def survival(
            at: int, grid: np.ndarray, draws: xr.Dataset, some: Rows, mean: bool = False
        ) -> np.ndarray:
            part, own = [*hazards.split(draws)][at]
            return part.survival(own, part.sample.design.narrow(some), grid, mean=mean)

        for at, (clock, part) in enumerate(zip(hazards.clocks, posterior.model.parts, strict=True)):
            if not len(own := test.outcome.at_risk_of(at)):
                continue
            entered = np.asarray(test.outcome.entered)[own]
            grid = within(stepping_times(part.sample.outcome, 0), np.array([0, times[-1]]))
            some = clock.rows(rows[own], entered, test.design)
            means = posterior.at_least(100).mean_of(partial(survival, at, grid), some, len(grid))
            began = np.nan_to_num(entered)[:, None] * clock.reset
            totals = -np.log(means.clip(1e-300))
            read = [np.interp(x, grid, y) for x, y in zip(times - began, totals, strict=True)]
            # The scores hold a hazard level between two times, even if its clock began in between.
            covered = np.diff(np.maximum(times, began)) / np.diff(times)
            rises[own, at, 1:] = np.diff(read) / covered.clip(1e-9)
        return as_competing(rises)

    def scores(self, held: HeldOut, rows: np.ndarray) -> dict[str, Metric]:
        """Concordance pairs rows only within a state."""
        folds = held.folds * len(self.outcome.transitions.states) + self.outcome.source
        return super().scores(held._replace(folds=folds), rows)

    def why_no_brier(self, by_row: bool) -> str:
        return "with States(): each row is scored on its own span"
