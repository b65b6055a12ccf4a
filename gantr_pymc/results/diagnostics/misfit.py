"""Where observed and expected events differ most, and whether chance could explain it.

A fit has estimated the margins of its tally, so raw counts would vary far less than Poisson
counts, and one fault would show everywhere. Each question is therefore asked given the margins that
the questions before it have judged.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import special

from gantr_pymc.results.diagnostics.tally import Tally, TermTally

#: All events; a run of time; a group over all time; a group in a run of time.
type Question = Literal["total", "time", "group", "group in time"]

# The false-positive rate of each search: runs, groups, runs in groups, and trends.
_ALARMS = 0.005
# The total's limit in sd. It is one test, and any model with a free level matches it closely.
_TOTAL_LIMIT = 2.5
# A trend is judged by a normal approximation, which needs about this many events.
_TREND_EVENTS = 10
# A relative error that is added to chance, so that huge data do not fail on trivia.
_SLACK = 0.015
_TINY = 1e-9


@dataclass(frozen=True)
class Misfit:
    """The worst answer to one question, for everyone or within one term.

    ``size`` is in standard deviations, and ``limit`` allows for all the places that were searched.
    The cells are those from ``start`` up to ``stop``, and ``expected`` is given the margins.
    """

    question: Question
    size: float
    limit: float
    observed: float
    expected: float
    start: int
    stop: int
    term: TermTally | None = None
    group: int = 0

    @property
    def severity(self) -> float:
        """The size as a share of its limit, which fails above one."""
        return self.size / self.limit


def find_misfits(tally: Tally) -> list[Misfit]:
    """The worst misfit of the total, over time, and in each group of each term."""
    observed, expected = np.array(tally.observed), np.array(tally.expected).clip(_TINY)
    events, cells = observed.sum(), len(observed)
    size = float(_size(events - expected.sum(), [expected.sum()], []))
    found = [Misfit("total", size, _TOTAL_LIMIT, events, expected.sum(), 0, cells)]

    runs = _Runs(cells)
    if cells > 1:
        observed_sums = runs.sums(observed)
        expected_sums = runs.sums(expected * events / expected.sum())
        sizes = _size(observed_sums - expected_sums, [expected_sums], [events - expected_sums])
        found.append(runs.worst("time", sizes, _ALARMS, observed_sums, expected_sums))
    for term in tally.terms:
        # Equal parts for the terms, so that one with many levels does not blunt the others.
        alarms = _ALARMS / len(tally.terms) / (len(term.labels) if len(term.labels) > 2 else 1)
        found += _within(term, observed, expected, runs, alarms)
    return found


def _within(
    term: TermTally, totals: np.ndarray, expected: np.ndarray, runs: _Runs, alarms: float
) -> list[Misfit]:
    """Whether each group has its share of each cell's events, overall and from run to run."""
    observed, events, cells = np.array(term.observed), totals.sum(), len(totals)
    shares = (np.array(term.expected) / expected).clip(_TINY, 1 - _TINY)
    observed_sums, expected_sums = observed.sum(axis=1), shares @ totals
    sizes = _size(observed_sums - expected_sums, [expected_sums], [events - expected_sums])
    limit = float(_limit(alarms))
    found = [
        Misfit("group", sizes[at], limit, observed_sums[at], expected_sums[at], 0, cells, term, at)
        for at in range(len(observed_sums))
    ]
    if cells == 1:
        return found

    shares = _match(shares, totals, observed_sums)
    inside, matched = runs.sums(observed), runs.sums(totals * shares)
    others, later = runs.sums(totals) - matched, observed_sums[:, None] - matched
    rest = events - matched - others - later
    sizes = _size(inside - matched, [matched, rest], [others, later])
    for at, trend in enumerate(_trends(observed, shares, totals)):
        details = alarms, inside[at], matched[at], term, at
        worst = runs.worst("group in time", sizes[at], *details)
        if trend / limit > worst.severity:
            # A gradual change shows better as a trend. Its worse end says where to look.
            end = runs.worst("group in time", sizes[at] * runs.outer, *details)
            worst = replace(end, size=trend, limit=limit)
        found.append(worst)
    return found


def _trends(observed: np.ndarray, shares: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each group's score test for a trend in the rank of time, as an absolute z value."""
    variances = totals * shares * (1 - shares)
    information = variances.sum(axis=1).clip(_TINY)
    ranks = (np.cumsum(totals) - totals / 2) / totals.sum()
    ranks = ranks - (variances @ ranks / information)[:, None]
    drift = (ranks * (observed - totals * shares)).sum(axis=1)
    spread = (variances * ranks**2).sum(axis=1)
    # A quarter of the information is what a change between two halves would have.
    variance = spread.clip(_TINY) * (1 + _SLACK**2 * information / 4)
    # Ranks that are uniform have a variance of 1/12.
    return np.where(12 * spread >= _TREND_EVENTS, np.abs(drift) / np.sqrt(variance), 0)


def _match(shares: np.ndarray, totals: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Each group's shares of the cells, with their odds scaled so that it expects ``events``."""
    odds, shift = shares / (1 - shares), np.zeros((len(shares), 1))
    for step in 32 * 0.5 ** np.arange(48):  # bisection
        matched = 1 - 1 / (1 + odds * np.exp(shift))
        shift += np.where(matched @ totals < events, step, -step)[:, None]
    return matched


def _size(excess: np.ndarray, gaining: list[np.ndarray], losing: list[np.ndarray]) -> np.ndarray:
    """The root deviance of a table whose expected counts gain or lose ``excess``.

    A continuity correction of half an event keeps the tails of small counts within the normal's.
    """
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    deviance, precision = np.zeros((2, *np.shape(excess)))
    for sign, counts in ((1, gaining), (-1, losing)):
        for count in counts:
            count = np.maximum(count, _TINY)
            deviance = deviance + 2 * special.kl_div(np.maximum(count + sign * excess, 0), count)
            precision = precision + 1 / count
    return np.sqrt(np.maximum(deviance, 0) / (1 + _SLACK**2 / precision))


def _limit(alarms: np.ndarray | float) -> np.ndarray:
    """The two-sided normal critical value at this false-positive rate."""
    return np.round(-special.ndtri(alarms / 2), 2)


class _Runs:
    """Every run of neighbouring cells but the whole."""

    def __init__(self, cells: int) -> None:
        starts, stops = np.triu_indices(cells + 1, 1)
        self.starts, self.stops = starts[stops - starts < cells], stops[stops - starts < cells]
        # One change is the commonest fault, so the few runs that reach an end get half the chance.
        # Such a run and the rest of time are one try.
        self.outer = (self.starts == 0) | (self.stops == cells)
        self.tries = 2 * np.where(self.outer, cells - 1, (~self.outer).sum())

    def sums(self, counts: np.ndarray) -> np.ndarray:
        """(..., cell) to (..., run)."""
        running = np.cumsum(np.insert(counts, 0, 0, axis=-1), axis=-1)
        return running[..., self.stops] - running[..., self.starts]

    def worst(
        self,
        question: Question,
        sizes: np.ndarray,
        alarms: float,
        observed: np.ndarray,
        expected: np.ndarray,
        term: TermTally | None = None,
        group: int = 0,
    ) -> Misfit:
        """The run that is furthest over its limit. Of equals, that with the fewest events."""
        limits = _limit(alarms / self.tries)
        severity = sizes / limits
        at = np.where(severity >= severity.max() - 1e-6, expected, np.inf).argmin()
        counts, cells = (observed[at], expected[at]), (self.starts[at], self.stops[at])
        return Misfit(question, sizes[at], limits[at], *counts, *cells, term, group)
