"""Who is at risk, and who has an event, at each break point."""

from typing import NamedTuple

import numpy as np

from gantr_pymc.backend.jit import borrowing

# With fewer rows the kernel's arrays are too small for page faults to matter.
_MANY_ROWS = 1000


class RiskSets(NamedTuple):
    """The data as indices into k sorted break points. `link_rows` makes them.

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
    piece, bounds : (k,) and (pieces + 1,) int
        The row of the time profile that holds on the interval ending at each break point, and the
        first break point of each row.
    movers, moves : (changes,) int and float
        Going back in time, the row that each change of the risk set is about, and its weight if it
        joins or minus that if it leaves.
    changes : (k,) int
        How many of those it takes to reach each break point.
    """

    start: np.ndarray
    stop: np.ndarray
    weights: np.ndarray
    event_rows: np.ndarray
    offsets: np.ndarray
    piece: np.ndarray
    bounds: np.ndarray
    movers: np.ndarray
    moves: np.ndarray
    changes: np.ndarray


def link_rows(
    start: np.ndarray, last: np.ndarray, event: np.ndarray, weights: np.ndarray, piece: np.ndarray
) -> RiskSets:
    """The risk sets of rows that are at risk from break point ``start`` to ``last``, inclusive."""
    if len(start) > _MANY_ROWS:
        # glibc keeps freed memory only up to twice the largest block that it has seen freed, and
        # counts blocks up to 32 MiB. Without this one, half the kernel's time goes on page faults.
        np.empty(33_000_000, np.uint8)
    weights, points = weights.astype(float), np.arange(len(piece) + 1)
    stop = np.maximum(last + ~event, start)
    event_rows = np.flatnonzero(event & (weights > 0))
    event_rows = event_rows[np.argsort(last[event_rows], kind="stable")]
    offsets = np.searchsorted(last[event_rows], points)

    joining = np.flatnonzero(stop > start)
    leaving = joining[start[joining] > 0]
    places = np.append(start[leaving], stop[joining])
    order = np.argsort(-places, kind="stable")
    movers = np.append(leaving, joining)[order]
    moves = np.append(-weights[leaving], weights[joining])[order]
    changes = np.searchsorted(-places[order], -points[:-1])
    bounds = np.searchsorted(piece, np.arange(piece[-1] + 2))
    found = start, stop, weights, event_rows, offsets, piece, bounds, movers, moves, changes
    # Unsigned, so that compiled code need not allow for indices from the end.
    return RiskSets(*(each if each.dtype == float else each.astype(np.uint32) for each in found))


@borrowing
def accumulate(rates: np.ndarray, movers: np.ndarray, moves: np.ndarray, out: np.ndarray) -> None:
    """One risk's summed rates after each number of changes, from none on.

    Rates can span many orders of magnitude, and a large one that leaves would wipe out the small
    ones that stay. So this is compensated summation, by Knuth's two-sum.
    """
    total = lost = out[0] = 0.0
    for at in range(len(movers)):
        change, before = moves[at] * rates[movers[at]], total
        total += change
        taken = total - before
        lost += (before - (total - taken)) + (change - taken)
        out[at + 1] = total + lost
