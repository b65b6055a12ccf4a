"""The data as events and time at risk in short bins of time, for quick fits before the real one.

Where the baseline and the effects need to bend is read from those fits.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage, sparse
from scipy.special import xlogy

from gantr_pymc.data import Outcome, Rows, Turnbull, event_counts, telling_ties

# Bins at quantiles of the events, and evenly in time. More place knots better, at quadratic cost.
_MOST_RANKS, _EVEN_BINS = 250, 100
# A heap must exceed the median count of so many event times by this deviance. A lower limit would
# take chance ties for heaps, and each heap costs a parameter.
_NEIGHBOURS, _HEAP_DEVIANCE, _MOST_HEAPS = 11, 8.0, 100
# Among intervals, a heap is an exact time with so many events, and such a share of them all.
_HEAP_EVENTS, _HEAP_SHARE = 5, 0.02
# Imputed times for each interval-censored event, and the rounds of Turnbull's EM behind them.
# More of either is smoother and slower.
_DATES, _DATING_ROUNDS = 4, 20
# Wide intervals whose ends are spread out can still resolve this share of the time so far. With
# more events than these it shrinks, at the cube-root rate of current status data, as far as the
# widest gap between visits allows.
_LEAST_SHARE, _USUAL_EVENTS = 0.42, 100
# Quantiles of the intervals' upper bounds, among which that gap is sought. The tails are sparse.
_BOUND_LEVELS = np.linspace(0.1, 0.9, 161)


class Bins:
    """Events and exposure in each stratum and bin, up to the last event.

    Bin 0 is the origin itself, which holds events only if that is time zero.

    Attributes
    ----------
    ends, middles : (bins,)
    events : (strata, bins)
    rows, places : (event rows,) int
        The rows that end in an event, and the bin of each.
    """

    def __init__(self, outcome: Outcome, strata: np.ndarray, count: int) -> None:
        self.outcome, self.ends = outcome, _bin_ends(outcome)
        edges = np.append(-self.ends[-1], self.ends)
        self._widths = np.diff(edges)[:, None]
        self.middles = np.append(self.ends[0], (self.ends[1:] + self.ends[:-1]) / 2)
        shape, everyone = (count * len(self.ends), len(outcome)), np.arange(len(outcome))

        def locate(times: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
            times = np.minimum(times, edges[-1])
            place = np.searchsorted(self.ends, times)
            index = (strata * len(self.ends) + place, everyone)
            values = (1.0 * outcome.weights, outcome.weights * (times - edges[place]))
            return tuple(sparse.csr_array((each, index), shape) for each in values)

        exits = locate(outcome.time)
        entries = locate(np.maximum(outcome.start, edges[0]))
        # Who leaves in each bin, and then their exposure in it. An entry counts the other way.
        self._ends = (sparse.vstack(exits) - sparse.vstack(entries)).tocsc()
        self.rows = np.flatnonzero(outcome.event)
        self.places = np.searchsorted(self.ends, outcome.time[self.rows])
        self.events = (exits[0] @ outcome.event).reshape(count, -1)

    def exposure(self, values: np.ndarray) -> np.ndarray:
        """The rows' ``values`` (n, k) times their time at risk, summed: (strata, bins, k)."""
        leaving, partial = (self._ends @ values).reshape(2, *self.events.shape, -1)
        staying = np.zeros_like(leaving)
        staying[:, :-1] = leaving[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return staying * self._widths + partial

    def accumulated(self, hazards: np.ndarray) -> np.ndarray:
        """The transpose of `exposure`: the ``hazards`` summed over each row's time at risk."""
        before = np.zeros_like(hazards)
        before[:, 1:] = (hazards * self._widths)[:, :-1].cumsum(axis=1)
        shape = (-1, hazards.shape[-1])
        return self._ends.T @ np.vstack([before.reshape(shape), hazards.reshape(shape)])


def find_heaps(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Times with far more events than the event times around them, and how many more.

    Such are a renewal date, a visit among deaths that are dated exactly, and time zero. With
    intervals there is no measure to take ordinary ties, so any large tie of exact times is one.
    """
    if outcome.lower is not None:
        exact = outcome[~outcome.interval_censored]
        times, counts = event_counts(exact)
        large = counts >= max(_HEAP_EVENTS, _HEAP_SHARE * outcome.events)
        chosen = (times == 0) | (large & np.isin(times, telling_ties(exact)))
        return times[chosen], counts[chosen]
    times, counts = event_counts(outcome.unweighted())
    usual = ndimage.median_filter(counts, _NEIGHBOURS, mode="mirror")
    misfit = np.where(counts >= 3 * usual, deviance(counts, usual), 0)
    misfit[times == 0] = np.inf
    worst = np.argsort(-misfit, kind="stable")[:_MOST_HEAPS]
    heaps = np.sort(worst[misfit[worst] > _HEAP_DEVIANCE])
    return times[heaps], ((counts - usual) * (event_counts(outcome)[1] / counts))[heaps]


def date_events(outcome: Outcome, rows: Rows) -> tuple[Outcome, Rows]:
    """The rows, with each interval-censored event imputed at quantiles of Turnbull's estimate."""
    turnbull, censored = Turnbull(outcome, _DATING_ROUNDS), outcome.interval_censored
    dates = [turnbull.quantiles(level)[censored] for level in (np.arange(_DATES) + 0.5) / _DATES]
    taken = np.append(np.flatnonzero(~censored), np.tile(np.flatnonzero(censored), _DATES))
    time = np.concatenate([outcome.time[~censored], *dates])
    weights: np.ndarray = (outcome.weights / np.where(censored, _DATES, 1))[taken]
    return replace(outcome[taken], time=time, weights=weights, repeats=None), rows[taken]


def resolvable(times: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Those of the rising ``times`` that intervals of the usual width can tell apart.

    Visits cluster around their schedule, and bends within a cluster would leave the fit a ridge.
    """
    if outcome.lower is None or len(times) < 3:
        return times
    events = outcome[outcome.event]
    widths = (outcome.time - outcome.lower)[outcome.event]
    width = np.quantile(widths, 0.5, weights=events.weights, method="inverted_cdf")
    kept, origin = [times[-1]], outcome.origin
    bounds = np.quantile(events.time, _BOUND_LEVELS, weights=events.weights, method="inverted_cdf")
    gap = np.max(np.diff(bounds) / np.maximum(bounds[1:] - origin, 1e-300))
    share = min(max(gap, _LEAST_SHARE * (_USUAL_EVENTS / outcome.events) ** (1 / 3)), _LEAST_SHARE)
    for time in times[-2::-1]:
        if kept[-1] - time >= min(width / 2, (kept[-1] - origin) * share):
            kept.append(time)
    return np.array(kept[::-1])


def deviance(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The Poisson deviance of each count, 2 (O log(O / E) - O + E)."""
    expected = np.maximum(expected, 1e-12)
    return 2 * (xlogy(observed, observed / expected) - observed + expected)


def run_totals(values: np.ndarray) -> np.ndarray:
    """Sums along the first axis over every run of bins, in the order of `run_ends`."""
    totals = np.insert(values.cumsum(axis=0), 0, 0, axis=0)
    first, last = run_ends(len(values))
    return totals[last] - totals[first]


def run_ends(bins: int) -> tuple[np.ndarray, ...]:
    """The first bin of every run, and the bin after its last."""
    return np.triu_indices(bins + 1, 1)


def _bin_ends(outcome: Outcome) -> np.ndarray:
    """Ends that are close in the rank of events, in time, and in log time."""
    origin, (times, counts) = outcome.origin, event_counts(outcome)
    times, counts = times[times > origin], counts[times > origin]
    if len(times) == 0:
        return np.array([origin, outcome.end])
    even = np.linspace(0, 1, min(int(4 * np.sqrt(counts.sum())), _MOST_RANKS) + 1)
    levels = np.append(np.sin(np.pi / 2 * even) ** 2, 0.98)
    ranks = np.quantile(times, levels, weights=counts, method="inverted_cdf")
    doublings = int(min(2 * np.log2(times[-1] / times[0]), _EVEN_BINS))
    others = np.r_[
        (origin + times[0]) / 2,
        max(1.5 * times[0] - times[:3][-1] / 2, origin),  # one usual gap before the first event
        np.geomspace(times[0], times[-1], doublings + 2)[1:-1],
        np.linspace(times[0], ranks[-1], _EVEN_BINS)[1:-1],
    ]
    # A rounded time stands for the whole unit before it. Splitting that would invent a spike.
    marks = np.append(origin, times)
    unit = np.quantile(np.diff(marks), 0.1, method="lower") * (1 + 1e-6)
    unit = unit if outcome.lower is None else np.inf  # between visits nothing is observed
    after = np.clip(np.searchsorted(marks, others * (1 + 1e-9)), 1, len(times))
    others = np.maximum(np.minimum(others, marks[after] - unit), marks[after - 1])
    return np.unique(outcome.query(np.r_[origin, ranks, others]))
