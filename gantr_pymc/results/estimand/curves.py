"""Curves other than survival, which are averaged over subjects and draws just as that is."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.competing import Competing
from gantr_pymc.core.multipliers import averaged_over_groups, mean_multipliers
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Histories, Rows
from gantr_pymc.data.causes import precedence
from gantr_pymc.results.estimand.grids import large_ties, sharing_times

_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class _Other(Posterior):
    @abstractmethod
    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        """The curves, (draws, subject, any), which are not negative."""

    def curves(
        self,
        draws: xr.Dataset,
        rows: Rows,
        times: np.ndarray,
        *,
        log: bool = False,
        mean: bool = False,
    ) -> np.ndarray:
        values = np.maximum(self.values(draws, rows, times, mean), 0)
        with np.errstate(divide="ignore"):
            return np.log(values) if log else values


def _chances(jumps: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each cause's chance at a tie, from their ``jumps``, (cause, ...), which act in this order."""
    before = np.empty_like(jumps)
    before[order] = jumps[order].cumsum(axis=0) - jumps[order]
    return np.exp(-before) * -np.expm1(-jumps)


@dataclass(frozen=True, eq=False)
class Incidences(_Other):
    """S(t), and then each cause's cumulative incidence, end to end along the last axis.

    Each fall of S is shared among the causes, so all add up to one in every draw. Over a short cell
    of time the shares are those of the hazards. At a tie the causes act in their `precedence`.
    """

    model: Competing

    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        if not isinstance(rows, Histories):
            return self._shared(draws, rows, times, mean)
        # The causes' ratios change with the covariates, so cells must end where those do.
        found = np.empty((draws.sizes["sample"], len(rows), (1 + len(self._order)) * len(times)))
        for changes, own in rows.by_changes().items():
            found[:, own] = self._shared(draws, rows[own], times, mean, changes)
        return found

    def _shared(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool, changes: tuple = ()
    ) -> np.ndarray:
        grid, tied = self._cells(times, changes)
        logs = self.model.cause_logs(draws, rows, np.append(grid, times), mean=mean)
        on_grid, asked = np.split(fast_exp(logs.sum(axis=0)), [len(grid)], axis=-1)
        logs = np.maximum(logs[..., : len(grid)], -1e100)
        shares = np.maximum(-np.diff(logs, prepend=0), _TINY)
        shares[..., tied] = _chances(shares[..., tied], self._order)
        shares /= shares.sum(axis=0)
        totals = np.cumsum(shares * -np.diff(on_grid, prepend=1), axis=-1)
        cell = np.minimum(grid.searchsorted(times), len(grid) - 1)
        found = totals[..., cell] - shares[..., cell] * (asked - on_grid[..., cell])
        return np.concatenate([asked, *found], axis=-1)

    def width(self, times: np.ndarray) -> int:
        return self.model.width(len(self._cells(times)[0]) + len(times))

    def readings(self, logs: np.ndarray, given: bool) -> np.ndarray:
        """The incidences, (..., cause, time). If ``given``, among those free at the last time."""
        values = np.exp(logs).reshape(*logs.shape[:-1], 1 + len(self.model.causes), -1)
        if not given:
            return values[..., 1:, :]
        return (values[..., 1:, :-1] - values[..., 1:, -1:]).clip(0) / values[..., :1, -1:]

    def _cells(self, times: np.ndarray, changes: tuple = ()) -> tuple[np.ndarray, np.ndarray]:
        grid, ties = np.union1d(self._grid[0], changes), self._grid[1]
        grid = grid[: grid.searchsorted(times.max()) + 1]
        return grid, np.flatnonzero(np.isin(grid, ties))

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        return sharing_times(self.model.sample.outcome)

    @cached_property
    def _order(self) -> np.ndarray:
        return precedence(self.model.sample.outcome)


@dataclass(frozen=True, eq=False)
class CauseHazards(_Other):
    """One cause's cumulative hazard over each of the ``spans``, (2, span), whatever the times.

    At a tie the causes share their joint jump as they do its events, so that their order plays no
    part. An average over subjects weighs each by how much of the span it can expect to be at risk.
    """

    model: Competing
    cause: int
    spans: np.ndarray

    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        ties, order = self._ties
        needed = np.r_[*self.spans, ties, np.nextafter(ties, 0)]
        logs = self.model.cause_logs(draws, rows, needed, mean=mean)
        start, end, at, before = np.split(logs, np.cumsum([*map(len, self.spans), len(ties)]), -1)
        jumps = np.maximum(before - at, _TINY)
        chances = _chances(jumps, order)
        moved = chances / chances.sum(axis=0) * jumps.sum(axis=0) - jumps
        inside = (self.spans[0] < ties[:, None]) & (ties[:, None] <= self.spans[1])
        rises = np.maximum(start - end + moved @ inside, _TINY)
        total = rises.sum(axis=0)
        exposure = np.maximum(np.exp(start.sum(axis=0)) * -np.expm1(-total) / total, 1e-150)
        return np.concatenate([exposure, exposure * rises[self.cause]], axis=-1)

    def width(self, times: np.ndarray) -> int:
        return self.model.width(self.spans.size + 2 * len(self._ties[0]))

    @cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray]:
        outcome = self.model.sample.outcome
        ties = large_ties(outcome)
        return ties[(ties > self.spans.min()) & (ties <= self.spans.max())], precedence(outcome)

    def readings(self, logs: np.ndarray, given: bool) -> np.ndarray:
        """The cumulative hazard at the spans' starts, taken as zero, and then at their ends."""
        exposure, events = np.split(logs, 2, axis=-1)
        return np.concatenate([np.zeros_like(events), np.exp(events - exposure)], axis=-1)


@dataclass(frozen=True, eq=False)
class MeanCounts(_Other):
    """The expected number of events since the origin, where they recur.

    That is the cumulative hazard, except that a jump z brings one event with the chance 1 - e^-z.
    """

    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        jumps = self._jumps[self._jumps <= times.max()]
        needed = np.r_[times, jumps, np.nextafter(jumps, -np.inf)]
        logs = self.model.given_groups(draws, rows, needed, mean=mean)
        normal, found = (x[..., None] for x in mean_multipliers(draws, rows))
        asked, at, before = np.split(-logs * found, [len(times), len(times) + len(jumps)], axis=-1)
        sizes = np.maximum(at - before * (jumps > 0), 0)
        excess = sizes + np.expm1(averaged_over_groups(draws, rows, -sizes / normal))
        excess = np.insert(excess.cumsum(axis=-1), 0, 0, axis=-1)
        return asked - excess[..., jumps.searchsorted(times, "right")]

    def width(self, times: np.ndarray) -> int:
        return self.model.width(len(times) + 8 * len(self._jumps))

    def readings(self, logs: np.ndarray, given: bool) -> np.ndarray:
        """The counts. If ``given``, since the last time."""
        counts = np.exp(logs)
        return counts[..., :-1] - counts[..., -1:] if given else counts

    @cached_property
    def _jumps(self) -> np.ndarray:
        return large_ties(self.model.sample.outcome)
