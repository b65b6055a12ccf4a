"""The average curve of subjects who enter late, or whose covariates change.

Time is cut into epochs at g_0 < g_1 < ..., and the curve is a product integral over them:

    S(t) = S(g_k) sum_i w_ik S_i(t) / S_i(g_k) / sum_i w_ik,    for t in (g_k, g_k+1].

S_i is subject i's curve with any covariates set, and O_i is its curve as it was observed. If its
covariates never change, it counts from its entry e on, with w_ik = S_i(g_k) / O_i(e), which undoes
the selection of those who lived to enter. If they do change, they are known only while it is at
risk, so it counts only then, with w_ik = S_i(g_k) / O_i(g_k) along its history. Where nothing is
set, both estimate what Kaplan-Meier does. Incidences and mean counts rise in the same way.
"""

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.jit import compiled, inlined
from gantr_pymc.data import Outcome, Rows, Sample, distinct_rows, event_quantiles
from gantr_pymc.outcomes.curves import StateCurves

_LEVELS = np.linspace(0, 1, 13)
# An absent member's weight, which counts only in an epoch that has nobody.
_ABSENT = 1e-100
# Floors on a curve, and on its fall over one epoch, which keep weights finite.
_TINY, _LEAST_KEPT = 1e-300, 1e-8
# Rows that change are read in at most so many runs of epochs. Each run costs a pass over them.
_MOST_RUNS = 8


class Cohort:
    """A sample's subjects, with these ``rows`` in place of their own, which may be ``changing``.

    Attributes
    ----------
    points : ndarray
        The requested times and the ends of the epochs, in order.
    """

    def __init__(
        self, curves: StateCurves, sample: Sample, rows: Rows, changing: bool, times: np.ndarray
    ) -> None:
        outcome, own = sample.outcome, sample.as_population(sample.rows)
        self.curves, self._outcome, self._rows, self._changing = curves, outcome, rows, changing
        needless = not curves.survives or np.array_equal(own.identity(), rows.identity())
        self._both = [rows] if needless else [rows, own]
        first, kinds = distinct_rows(rows, own)
        self._alike = first[kinds]
        self._order = np.lexsort([outcome.time, outcome.entry, outcome.owner])
        self._counts = np.bincount(outcome.owner)
        self._firsts = self._counts.cumsum() - self._counts
        # The first epoch begins before time does, where survival is one and all else is zero.
        ends = _epoch_ends(outcome, changing)
        self._ends = np.append(ends[ends < times.max()], times.max())
        self._begins = np.append(-1.0, self._ends[:-1])
        self._middles = (self._begins + np.append(ends, outcome.end)[: len(self._ends)]) / 2
        self.points = np.union1d(times, self._ends)
        self._epoch = self._ends.searchsorted(self.points)
        self._asked = self.points.searchsorted(times)
        self._closing = self.points.searchsorted(self._ends)
        runs = min(round(self._counts.mean()), _MOST_RUNS, len(self._ends)) if changing else 1
        self._runs = np.array_split(np.arange(len(self._ends)), runs)

    def systematic_sample(self, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """About so many subjects, spread over entry and covariates, and their weights."""
        first = self._order[self._firsts]
        last = self._order[self._firsts + self._counts - 1]
        epochs = self._ends.searchsorted(self._outcome.entry[first])
        order = np.lexsort([self._outcome.time[last], distinct_rows(self._rows[first])[1], epochs])
        chosen = order[systematic_picks(weights[order], count)]
        members, copies = np.unique(chosen, return_counts=True)
        return members, copies.astype(float)

    def changes(
        self,
        draws: xr.Dataset,
        members: np.ndarray,
        weights: np.ndarray,
        mean: bool = False,
    ) -> np.ndarray:
        """The mean change since the epoch began, given no event by then: (draws, state, point).

        ``weights`` is (draws, member), or one such row for all draws.
        """
        count, survives = draws.sizes["sample"], self.curves.survives
        most = 1.0 if survives and self.curves.shares_fall else np.inf
        totals = np.zeros((count, self.curves.states, 1 + len(self.points)))
        sizes = np.zeros((count, len(self._ends)))
        for at in chunks(len(members), 2 * count * self.curves.width(self.points)):
            held, present, lived = self._membership(members[at])
            running = np.ones((count, len(held))) * weights[:, at]
            for run in self._runs:
                bounds = np.append(0, self._closing + 1)[run[0] : run[-1] + 2]
                span = slice(bounds[0], bounds[-1] + 1)
                some, places = np.unique(self._alike[held.take(run, 1)], return_inverse=True)
                curves = [self._read(draws, x[some], span, mean) for x in self._both]
                shares = np.where(present.take(run, 1), 1, _ABSENT), lived.take(run, 1)
                pooled = _pool(
                    curves[0], curves[-1], places, *shares, bounds, running, survives, most
                )
                totals[..., span] += pooled[0]
                sizes[:, run] += pooled[1]
        return totals[..., 1:] / np.maximum(sizes[:, None, self._epoch], 1e-300)

    def chain(self, changes: np.ndarray) -> np.ndarray:
        """The curves that these `changes` add up to: (draws, state, time)."""
        free = np.ones((len(changes), 1, len(self._ends)))
        if self.curves.survives:
            if self.curves.shares_fall:  # rounding error spares the fall where few are left
                fall, shares = -changes[:, :1].clip(-1, 0), changes[:, 1:].clip(_TINY)
                changes = np.hstack([-fall, fall * shares / shares.sum(axis=1, keepdims=True)])
            free[..., 1:] = np.cumprod(1 + changes[:, :1, self._closing[:-1]], axis=2)
        steps = free * changes[..., self._closing]
        curves = (steps.cumsum(axis=2) - steps)[..., self._epoch] + free[..., self._epoch] * changes
        if self.curves.survives:
            curves[:, 0] = free[:, 0, self._epoch] * (1 + changes[:, 0])
        return self.curves.after_pooling(curves[..., self._asked])

    def _membership(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each (member, epoch): its row, whether it counts, and the share that it surely lived."""
        outcome, firsts, counts = self._outcome, self._firsts[members], self._counts[members]
        if not self._changing:
            held = self._order[firsts, None].repeat(len(self._ends), axis=1)
            lived = outcome.entry[held] - self._begins.clip(0)
            widths = np.maximum(self._ends - self._begins.clip(0), 1e-300)
            seen = (lived > 0) * np.minimum(lived / widths, 1)
            return held, outcome.start[held] <= self._begins, seen
        owner = np.arange(len(members)).repeat(counts)
        rows = self._order[np.arange(len(owner)) + (firsts - counts.cumsum() + counts)[owner]]

        def in_force(times: np.ndarray) -> np.ndarray:
            begun = np.zeros((len(members), len(times) + 1), int)
            np.add.at(begun, (owner, times.searchsorted(outcome.start[rows])), 1)
            return self._order[firsts[:, None] + (begun.cumsum(axis=1)[:, :-1] - 1).clip(0)]

        # After follow-up, those who were at risk in its last epoch go on as they were.
        begins = np.minimum(self._begins, np.nextafter(outcome.end, 0))
        first = in_force(begins)
        present = (outcome.start[first] <= begins) & (begins < outcome.time[first])
        return in_force(self._middles), present, np.ones(present.shape)

    def _read(self, draws: xr.Dataset, rows: Rows, span: slice, mean: bool) -> np.ndarray:
        """Curves at a span of the points, led by one before time: (draws, row, state, any)."""
        times = np.append(0, self.points)[span]
        values = np.require(self.curves.values(draws, rows, times, mean), float, ["C", "W"])
        values = self.curves.before_pooling(values)
        if span.start == 0:
            values[..., 0] = 0
            values[:, :, 0, 0] = self.curves.survives
        return values


@compiled
def _pool(
    curves: np.ndarray,
    observed: np.ndarray,
    places: np.ndarray,
    present: np.ndarray,
    lived: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
    survives: bool,
    most: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The members' weighted changes, (draws, curve, time), and their weight, (draws, epoch).

    Epoch k runs from time ``bounds[k]`` to the next, and member i then has the row ``places[i, k]``
    of S, which is ``curves``, and of O. ``weights``, (draws, member), are carried on in place.
    No member's change counts for more than ``most``.
    """
    (count, _, layers, times), bounds = curves.shape, bounds - bounds[0]
    totals, sizes = np.zeros((count, layers, times)), np.zeros((count, len(bounds) - 1))
    for draw in range(count):
        for member in range(len(places)):
            for epoch in range(len(bounds) - 1):
                row, first, last = places[member, epoch], bounds[epoch], bounds[epoch + 1]
                weight = weights[draw, member] * present[member, epoch]
                sizes[draw, epoch] += weight
                free = max(curves[draw, row, 0, first], _TINY) if survives else 1.0
                for layer in range(layers):
                    for at in range(first + 1, last + 1):
                        change = (
                            curves[draw, row, layer, at] - curves[draw, row, layer, first]
                        ) / free
                        totals[draw, layer, at] += weight * min(change, most)
                if survives:
                    own = _kept(observed[draw, row, 0, first], observed[draw, row, 0, last])
                    share = lived[member, epoch]
                    own = own**share if 0 < share < 1 else share * own + (1 - share)
                    weights[draw, member] *= _kept(free, curves[draw, row, 0, last]) / own
    return totals, sizes


@inlined
def _kept(before: float, after: float) -> float:
    return max(after / max(before, _TINY), _LEAST_KEPT)


def _epoch_ends(outcome: Outcome, changing: bool) -> np.ndarray:
    """Spread over the entries and changes, and where rows change also over events and time."""
    weights = outcome.weights * (outcome.entry > outcome.origin)
    ends = [np.array([outcome.origin])]
    if weights.any():
        ends.append(np.quantile(outcome.entry, _LEVELS, weights=weights, method="inverted_cdf"))
    if changing:
        ends.append(outcome.origin + _LEVELS[:-1] * (outcome.end - outcome.origin))
        ends += [event_quantiles(outcome, _LEVELS)] if outcome.events else []
    found = np.unique(np.concatenate(ends))
    return found[found < outcome.end]


def systematic_picks(weights: np.ndarray, count: int) -> np.ndarray:
    """So many places, at even steps through the running total of the weights."""
    totals = weights.cumsum()
    return totals.searchsorted((np.arange(count) + 0.5) / max(count, 1) * totals[-1])
