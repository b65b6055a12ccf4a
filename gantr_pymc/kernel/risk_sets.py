"""Who is at risk, and who has an event, at each break point.

Rates can span many orders of magnitude, so every sum over a risk set is built by adding. Nothing
is ever taken out of a running total.
"""

from typing import NamedTuple

import numpy as np

from gantr_pymc.kernel.compiling import compiled

_MANY_ROWS = 1000


class RiskSets(NamedTuple):
    """The data as indices into k sorted break points.

    Attributes
    ----------
    start, stop : (n,) int
        Row l is at risk at break point j, and outlives it, for ``start[l] <= j < stop[l]``.
        If the row ends in an event, that is at break point ``stop[l]``.
    weights : (n,) float
        How many subjects each row stands for.
    event_rows : (events,) int
        The rows that end in an event, in order of time.
    offsets : (k + 1,) int
        The events at break point j are ``event_rows[offsets[j]:offsets[j + 1]]``.
    piece : (k,) int
        The row of the time profile that holds on the interval ending at each break point.
    """

    start: np.ndarray
    stop: np.ndarray
    weights: np.ndarray
    event_rows: np.ndarray
    offsets: np.ndarray
    piece: np.ndarray


def index_risk_sets(
    points: np.ndarray,
    cuts: np.ndarray,
    entry: np.ndarray,
    time: np.ndarray,
    event: np.ndarray,
    weights: np.ndarray,
) -> RiskSets:
    """Index rows that are at risk on (entry, time] against ``points``.

    Those hold every exit, finite entry and profile cut.
    """
    if len(time) > _MANY_ROWS:
        # glibc keeps freed memory only up to twice the largest block that it has seen freed, and
        # counts blocks up to 32 MiB. Without this one, half the kernel's time goes on page faults.
        np.empty(33_000_000, np.uint8)
    last, start = np.searchsorted(points, time), np.searchsorted(points, entry, side="right")
    event_rows = np.flatnonzero(event & (weights > 0))
    event_rows = event_rows[np.argsort(last[event_rows], kind="stable")]
    offsets = np.searchsorted(last[event_rows], np.arange(len(points) + 1))
    piece = np.searchsorted(cuts, points)
    return RiskSets(start, last + ~event, weights.astype(float), event_rows, offsets, piece)


@compiled
def sum_survivors(rates: np.ndarray, sets: RiskSets) -> np.ndarray:
    """Q_j, (k, d): the summed rates of those who outlive each break point."""
    k, d = len(sets.offsets) - 1, rates.shape[1]
    delayed = sets.start.any()
    sums = np.zeros((k + 1, d))
    # A late entrant's span is split over the nodes of a binary tree whose leaves are k..2k-1.
    tree = np.zeros((2 * k if delayed else 0, d))
    for row in range(len(rates)):
        weight, low, high = sets.weights[row], sets.start[row] + k, sets.stop[row] + k
        if low == k:
            for i in range(d):
                sums[high - k, i] += weight * rates[row, i]
            continue
        while low < high:
            for i in range(d):
                tree[low, i] += (low & 1) * weight * rates[row, i]
                tree[high - 1, i] += (high & 1) * weight * rates[row, i]
            low, high = (low + 1) >> 1, high >> 1

    for j in range(k - 1, 0, -1):
        for i in range(d):
            sums[j, i] += sums[j + 1, i]
    for node in range(2, len(tree)):
        for i in range(d):
            tree[node, i] += tree[node >> 1, i]
    for j in range(len(tree) // 2):
        for i in range(d):
            sums[j + 1, i] += tree[k + j, i]
    return sums[1:]


@compiled
def sum_outlived(values: np.ndarray, sets: RiskSets) -> np.ndarray:
    """The transpose of `sum_survivors`, (n, d): each row's total over the points it outlives."""
    k, d = values.shape
    delayed = sets.start.any()
    running = np.empty((k + 1, d))
    running[0] = 0.0
    for j in range(k):
        for i in range(d):
            running[j + 1, i] = running[j, i] + values[j, i]
    tree = np.empty((2 * k if delayed else 0, d))
    for node in range(len(tree) - 1, 0, -1):
        for i in range(d):
            leaf = node >= k
            tree[node, i] = (
                values[node - k, i] if leaf else tree[2 * node, i] + tree[2 * node + 1, i]
            )

    sums = np.zeros((len(sets.stop), d))
    for row in range(len(sums)):
        weight, low, high = sets.weights[row], sets.start[row] + k, sets.stop[row] + k
        if low == k:
            for i in range(d):
                sums[row, i] = weight * running[high - k, i]
            continue
        while low < high:
            for i in range(d):
                sums[row, i] += weight * ((low & 1) * tree[low, i] + (high & 1) * tree[high - 1, i])
            low, high = (low + 1) >> 1, high >> 1
    return sums
