"""Placing the baseline's knots: evenly among the events, and then wherever that fits badly."""

import numpy as np

from gantr_pymc.gantr.baseline.bends import Bends
from gantr_pymc.gantr.baseline.pilot import Bins, deviance, find_heaps, run_ends, run_totals
from gantr_pymc.gantr.baseline.profiles import BEND_SCALE, FREEDOM

# Smooth data seldom have any run of bins with a larger deviance than this.
_MISFIT = 12.0
# One event is expected before the first, and this many once in twenty times.
_LATE_ONSET = 3.0
_ROUNDS, _MOST_SPANS, _MOST_KNOTS = 8, 40, 160


def place_knots(bins: Bins, exposure: np.ndarray) -> np.ndarray:
    """Knots from the origin to the last event. One that is given twice lets the hazard jump.

    ``exposure`` is the time at risk in each bin, weighted by the subjects' relative risks.
    """
    events = bins.events.sum(axis=0)
    heaps, excess = find_heaps(bins.outcome)
    np.subtract.at(events, np.searchsorted(bins.ends, heaps), excess)  # those have their own jumps
    ends, middles, events, exposure = bins.ends, bins.middles[1:], events[1:], exposure[1:]
    knots = _spread(ends, events)
    if not events.any():
        return knots

    first, last = run_ends(len(events))
    for _ in range(_ROUNDS):
        expected = _fit_baseline(Bends(knots), middles, events, exposure)
        misfit, free = deviance(run_totals(events), run_totals(expected)), np.ones(len(first), bool)
        onset = np.flatnonzero(events)[0]
        breaks = [ends[onset]] if expected[:onset].sum() > _LATE_ONSET else []
        # The worst run, then the worst that does not overlap it, and so on.
        while (misfit * free).max() > _MISFIT and len(knots) + 2 * len(breaks) < _MOST_KNOTS:
            run = np.argmax(misfit * free)
            free &= (last <= first[run]) | (first >= last[run])
            breaks += [ends[at] for at in (first[run], last[run]) if 0 < at < len(events)]
        finer = Bends(knots).with_jumps(breaks).times
        if len(finer) == len(knots):
            break
        knots = finer
    return knots


def _spread(ends: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Mostly by the events' rank, so that one late event cannot stretch a span."""
    if np.count_nonzero(events) < 2:
        return ends[[0, -1]]
    start = np.flatnonzero(events)[0]
    times, ranks = ends[1:][start:], events.cumsum()[start:]
    logs = np.log(times)
    clock = 0.7 * (ranks - ranks[0]) / np.ptp(ranks) + 0.3 * (logs - logs[0]) / np.ptp(logs)
    levels = np.linspace(0, 1, min(round(2 * ranks[-1] ** 0.25), _MOST_SPANS) + 1)
    nearest = np.abs(clock[:, None] - levels).round(9).argmin(axis=0)
    return np.unique([ends[0], *times[nearest]])


def _fit_baseline(
    knots: Bends, middles: np.ndarray, events: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """The expected events at the mode of a Poisson model with the baseline's own prior."""
    trend = knots.power_scale * knots.log_time(middles)
    walk = BEND_SCALE * knots.hats(middles) @ knots.walk()
    design = np.column_stack([np.ones(len(events)), trend, walk])
    exposure = exposure * events.sum() / exposure.sum()

    def loss(point: np.ndarray) -> float:
        logs, bends = design @ point, np.log1p(point[2:] ** 2 / FREEDOM).sum()
        with np.errstate(all="ignore"):
            misfit = exposure @ np.exp(logs) - events @ logs
        return misfit + (point[1] ** 2 + (FREEDOM + 1) * bends) / 2

    point = np.zeros(design.shape[1])
    for _ in range(100):
        expected = exposure * np.exp(design @ point)
        pull = np.r_[0, 1, (FREEDOM + 1) / (FREEDOM + point[2:] ** 2)]
        slope = (events - expected) @ design - pull * point
        step = np.linalg.solve(design.T * expected @ design + np.diag(pull), slope)
        if step @ slope < 1e-4:
            break
        before = loss(point)
        point += next(
            (s for s in np.outer(0.5 ** np.arange(60), step) if loss(point + s) < before), 0
        )
    return expected
