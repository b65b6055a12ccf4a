"""Curves other than survival, which are averaged over subjects and draws just as that is."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.competing import Competing
from gantr_pymc.core.group_averages import mean_multipliers, mixed_survival, over_groups
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Histories, Rows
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


def _shares_at_ties(jumps: np.ndarray, order: list[int] | None) -> np.ndarray:
    """Each cause's share of a tie, from their ``jumps``, (cause, ...), and `Competing.order`."""
    if order is None:
        return jumps / jumps.sum(axis=0)
    before = np.empty_like(jumps)
    before[order] = jumps[order].cumsum(axis=0) - jumps[order]
    chances = np.exp(-before) * -np.expm1(-jumps)
    return chances / chances.sum(axis=0)


@dataclass(frozen=True, eq=False)
class Incidences(_Other):
    """S(t), and then each cause's cumulative incidence, end to end along the last axis.

    Each fall of S is shared among the causes, so all add up to one in every draw. Over a short cell
    of time, or at a tie, the shares are those of the hazards.
    """

    model: Competing

    @property
    def layers(self) -> int:
        return 1 + len(self.model.causes)

    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        if not isinstance(rows, Histories):
            return self._shared(draws, rows, times, mean)
        # The causes' ratios change with the covariates, so cells must end where those do.
        found = np.empty((draws.sizes["sample"], len(rows), self.layers * len(times)))
        for changes, own in rows.by_changes().items():
            width = self.model.width(len(self._cells(times, changes)[0]) + len(times))
            for at in chunks(len(found), len(own) * width):
                found[at, own] = self._shared(
                    draws.isel(sample=at), rows[own], times, mean, changes
                )
        return found

    def _shared(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool, changes: tuple = ()
    ) -> np.ndarray:
        grid, tied = self._cells(times, changes)
        cell = np.minimum(grid.searchsorted(times), len(grid) - 1)

        def curves(logs: np.ndarray) -> np.ndarray:
            on_grid, asked = np.split(fast_exp(logs.sum(axis=0)), [len(grid)], axis=-1)
            logs = np.maximum(logs[..., : len(grid)], -1e100)
            shares = np.maximum(-np.diff(logs, prepend=0), _TINY)
            shares[..., tied] = _shares_at_ties(shares[..., tied], self.model.order)
            shares /= shares.sum(axis=0)
            totals = np.cumsum(shares * -np.diff(on_grid, prepend=1), axis=-1)
            found = totals[..., cell] - shares[..., cell] * (asked - on_grid[..., cell])
            return np.concatenate([asked, *found], axis=-1)

        causes, logs = self.model.cause_logs(draws, rows, np.append(grid, times), mean=mean)
        found = curves(logs)
        for some, average in over_groups(causes, rows, logs, curves):
            found[:, some] = average
        return found

    def width(self, times: np.ndarray) -> int:
        return self.model.width(len(self._cells(times)[0]) + len(times))

    def readings(self, logs: np.ndarray, given: bool) -> np.ndarray:
        """The incidences, (..., cause, time). If ``given``, among those free at the last time."""
        values = np.exp(logs).reshape(*logs.shape[:-1], self.layers, -1)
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


@dataclass(frozen=True, eq=False)
class CauseHazards(_Other):
    """One cause's cumulative hazard over each of the ``spans``, (2, span), whatever the times.

    At a tie the causes share their joint jump as they do its events. It is not to be averaged.
    """

    model: Competing
    cause: int
    spans: np.ndarray

    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        ties = self._ties
        needed = np.r_[*self.spans, ties, np.nextafter(ties, 0)]
        _, logs = self.model.cause_logs(draws, rows, needed, mean=mean)
        start, end, at, before = np.split(logs, np.cumsum([*map(len, self.spans), len(ties)]), -1)
        jumps = np.maximum(before - at, _TINY)
        moved = _shares_at_ties(jumps, self.model.order) * jumps.sum(axis=0) - jumps
        inside = (self.spans[0] < ties[:, None]) & (ties[:, None] <= self.spans[1])
        return (start - end + moved @ inside)[self.cause]

    def width(self, times: np.ndarray) -> int:
        return self.model.width(self.spans.size + 2 * len(self._ties))

    @cached_property
    def _ties(self) -> np.ndarray:
        ties = large_ties(self.model.sample.outcome)
        return ties[(ties > self.spans.min()) & (ties <= self.spans.max())]

    def readings(self, logs: np.ndarray, given: bool) -> np.ndarray:
        """The cumulative hazard at the spans' starts, taken as zero, and then at their ends."""
        return np.concatenate([np.zeros_like(logs), np.exp(logs)], axis=-1)


@dataclass(frozen=True, eq=False)
class MeanCounts(_Other):
    """The expected number of events since the origin, where they recur.

    That is the cumulative hazard, except that a jump z brings one event with the chance 1 - e^-z.
    """

    def values(self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool) -> np.ndarray:
        jumps = self._jumps[self._jumps <= times.max()]
        needed = np.r_[times, jumps, np.nextafter(jumps, 0)]
        logs = self.model.given_groups(draws, rows, needed, mean=mean)
        means = mean_multipliers(draws, rows, self.model.sample)[..., None]
        asked, at, before = np.split(-logs * means, [len(times), len(times) + len(jumps)], axis=-1)
        excess = sizes = np.maximum(at - before * (jumps > 0), 0)
        if len(jumps):
            # Scaled so that the groups' mean jump is ``sizes``.
            plain = np.ones((1, *means.shape))
            for some, average in over_groups([draws], rows, plain.copy(), lambda x: x[0]):
                plain[0][:, some] = average
            excess = sizes + np.expm1(mixed_survival([draws], rows, -sizes / plain))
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


def usual_curves(posterior: Posterior) -> Posterior:
    """The curves that suit the outcome: incidences, mean counts, or else survival."""
    if isinstance(posterior.model, Competing):
        return Incidences(posterior.tree, posterior.model)
    recurrent = posterior.model.sample.outcome.recurrent
    return MeanCounts(posterior.tree, posterior.model) if recurrent else posterior
