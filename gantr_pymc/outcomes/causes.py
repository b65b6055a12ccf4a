"""Competing causes: cumulative incidences, whose model-free estimate is Aalen-Johansen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.group_averages import over_groups
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Histories, KaplanMeier, Rows
from gantr_pymc.outcomes.background import with_background
from gantr_pymc.outcomes.curves import Hazards, StateCurves, SurvivalCurves
from gantr_pymc.outcomes.grids import large_ties, sharing_times, within
from gantr_pymc.outcomes.survival import Kind, in_shape

_TINY = 1e-300
# Where fewer than this are free of events, rounding error swamps the incidences' rises.
_LEAST_FREE = 1e-11


class Incidences(StateCurves):
    """S(t), and then each cause's cumulative incidence. The reading is those, (..., cause, time).

    Each fall of S is shared among the causes, so all add up to one in every draw. Over a short cell
    of time, or at a tie, the shares are those of the hazards.
    """

    @property
    def states(self) -> int:
        return 1 + len(self.posterior.transitions.causes)

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        if rows.demography is not None:
            return self._of_all_causes(draws, rows, times, mean)
        if not isinstance(rows, Histories):
            return self._shared(draws, rows, times, mean)
        # The causes' ratios change with the covariates, so cells must end where those do.
        found = np.empty((draws.sizes["sample"], len(rows), self.states, len(times)))
        for changes, own in rows.by_changes().items():
            for at in chunks(len(found), len(own) * self.width(times, changes)):
                some = draws.isel(sample=at)
                found[at, own] = self._shared(some, rows[own], times, mean, changes)
        return found

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        if not given:
            return values[..., 1:, :]
        return (values[..., 1:, :-1] - values[..., 1:, -1:]).clip(0) / values[..., :1, -1:]

    def width(self, times: np.ndarray, changes: tuple = ()) -> int:
        return self.posterior.transitions.width(len(self._cells(times, changes)[0]) + len(times))

    def _of_all_causes(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool
    ) -> np.ndarray:
        hazards, fine = self.posterior.transitions, np.union1d(self._cells(times, ())[0], times)
        found = self.values(draws, replace(rows, demography=None), fine, mean)
        start = 0.0, np.eye(self.states)[0]
        found[:, :, 1:] = with_background(hazards, rows, fine, found[:, :, 1:], start)
        found[:, :, 0] *= np.exp(-hazards.background_hazard(rows, fine))
        return found[..., fine.searchsorted(times)]

    def _shared(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool, changes: tuple = ()
    ) -> np.ndarray:
        hazards, (grid, tied) = self.posterior.transitions, self._cells(times, changes)
        cell = np.minimum(grid.searchsorted(times), len(grid) - 1)

        def curves(logs: np.ndarray) -> np.ndarray:
            on_grid, asked = np.split(fast_exp(logs.sum(axis=0)), [len(grid)], axis=-1)
            logs = np.maximum(logs[..., : len(grid)], -1e100)
            shares = np.maximum(-np.diff(logs, prepend=0), _TINY)
            shares[..., tied] = hazards.ties.shares(shares[..., tied])
            shares /= shares.sum(axis=0)
            totals = np.cumsum(shares * -np.diff(on_grid, prepend=1), axis=-1)
            found = totals[..., cell] - shares[..., cell] * (asked - on_grid[..., cell])
            return np.stack([asked, *found], axis=2)

        causes, logs = hazards.cause_logs(draws, rows, np.append(grid, times), mean=mean)
        found = curves(logs)
        for some, average in over_groups(causes, rows, logs, curves):
            found[:, some] = average
        return np.maximum(found, 0)

    def _cells(self, times: np.ndarray, changes: tuple) -> tuple[np.ndarray, np.ndarray]:
        grid, ties = np.union1d(self._grid[0], changes), self._grid[1]
        grid = grid[: grid.searchsorted(times.max()) + 1]
        return grid, np.flatnonzero(np.isin(grid, ties))

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        return sharing_times(self.posterior.model.sample.outcome)


class FirstMoves(Incidences):
    """The same values, read as the occupancies of the first state and of each cause's."""

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        free = values[..., :1, :-1] / values[..., :1, -1:] if given else values[..., :1, :]
        return np.concatenate([free, super().reading(values, given)], axis=-2)


@dataclass(frozen=True, eq=False)
class CauseHazards(StateCurves):
    """One cause's cumulative hazard over each of the ``spans``, (2, span), whatever the times.

    At a tie the causes share their joint jump as they do its events. It is not to be averaged.
    """

    survives = False

    cause: int
    spans: np.ndarray

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        hazards, ties = self.posterior.transitions, self._ties
        needed = np.r_[*self.spans, ties, np.nextafter(ties, 0)]
        _, logs = hazards.cause_logs(draws, rows, needed, mean=mean)
        if rows.demography is not None:
            logs[hazards.sample.outcome.transitions.deaths()] -= hazards.background_hazard(
                rows, needed
            )
        start, end, at, before = np.split(logs, np.cumsum([*map(len, self.spans), len(ties)]), -1)
        jumps = np.maximum(before - at, _TINY)
        moved = hazards.ties.shares(jumps) * jumps.sum(axis=0) - jumps
        inside = (self.spans[0] < ties[:, None]) & (ties[:, None] <= self.spans[1])
        return np.maximum((start - end + moved @ inside)[self.cause], 0)[:, :, None]

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        return values[..., 0, :]

    def width(self, times: np.ndarray) -> int:
        return self.posterior.transitions.width(self.spans.size + 2 * len(self._ties))

    @cached_property
    def _ties(self) -> np.ndarray:
        ties = large_ties(self.posterior.model.sample.outcome)
        return ties[(ties > self.spans.min()) & (ties <= self.spans.max())]


class CompetingCauses(Kind):
    """``Causes(time, status, censored=code)``."""

    offers: ClassVar = {
        "survival": SurvivalCurves,
        "occupancy": FirstMoves,
        "incidence": Incidences,
    }
    estimators = "Kaplan-Meier", "Aalen-Johansen"
    curve_label = "Probability of no event"
    hazard_label = "Hazard of any cause"

    @property
    def plots(self) -> dict[str, str]:
        return {"incidence": self.estimators[1]} | super().plots

    def conditioned(
        self, curves: StateCurves, given: float | None, entering: Any, free_of: Any = None
    ) -> StateCurves:
        """Every state but the first is final, so survival is free of them all."""
        table = self.outcome.transitions
        if entering is not None and table.find_states("entering", entering) != [0]:
            raise ValueError(f"entering= takes one state that is not final, not {entering!r}.")
        if free_of is not None:
            table.find_states("free_of", free_of)
        return curves

    def hazards(
        self, posterior: Posterior, cause: int, spans: np.ndarray, averaged: bool
    ) -> Hazards:
        """A mixture's hazard of one cause is dF_k / S, from its incidences on a fine grid."""
        if not averaged:
            return Hazards(CauseHazards(posterior, cause, spans), spans[1], lambda rises: rises)
        grid = within(sharing_times(self.outcome)[0], spans)
        inside = (spans[0] < grid[1:, None]) & (grid[1:, None] <= spans[1])

        def reduce(incidences: np.ndarray) -> np.ndarray:
            free, rises = 1 - incidences.sum(axis=-2), np.diff(incidences).clip(_TINY)
            shares = rises[..., cause, :] / rises.sum(-2)
            hazards = -np.diff(np.log(free.clip(_LEAST_FREE))) * shares
            unknown = (free[..., 1:] < _LEAST_FREE) @ inside
            return np.where(unknown, np.nan, hazards.clip(0) @ inside)

        return Hazards(Incidences(posterior), grid, reduce)

    def rising(self, readings: np.ndarray) -> np.ndarray:
        return readings

    @property
    def rising_labels(self) -> list[str]:
        return [f"incidence of {name}" for name in self.outcome.causes]

    def predicted_curves(self, given: np.ndarray, rows: int, times: int) -> np.ndarray:
        """A predictor gives the incidences, (row, cause, time)."""
        incidences = in_shape(given, (rows, len(self.outcome.causes), times))
        return np.insert(incidences, 0, 1 - incidences.sum(axis=1), axis=1)

    def _rising_steps(self, estimate: KaplanMeier) -> np.ndarray:
        return estimate.incidences()


def as_competing(rises: np.ndarray) -> np.ndarray:
    """Survival and the incidences, (row, 1 + cause, time), from the hazards' rises to each time."""
    total = rises.clip(0).sum(axis=1, keepdims=True) + _TINY
    free = np.exp(-total.cumsum(axis=-1))
    return np.hstack([free, (rises.clip(0) / total * -np.diff(free, prepend=1)).cumsum(axis=-1)])
