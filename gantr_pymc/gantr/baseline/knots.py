"""Placing the baseline's knots: evenly among the events, and then wherever that fits badly."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.special import exprel, logsumexp

from gantr_pymc.data import Outcome, Turnbull, event_counts
from gantr_pymc.gantr.baseline.bends import Bends
from gantr_pymc.gantr.baseline.pilot import (
    Bins,
    deviance,
    find_heaps,
    resolvable,
    run_ends,
    run_totals,
)
from gantr_pymc.gantr.baseline.profiles import BEND_SCALE, FREEDOM

# Smooth data seldom have any run of bins with a larger deviance than this.
_MISFIT = 12.0
# A hazard that has shown so many jumps is not smooth, and less evidence then places the others.
_MANY_JUMPS, _FURTHER_MISFIT = 2, 8.0
# One event is expected before the first, and this many once in twenty times.
_LATE_ONSET = 3.0
# After the last event, this many are expected once in a hundred times. The latest events say so.
_PLATEAU, _LATEST_EVENTS = 5.0, 20
# Caps on the refinement and on the knots. More would follow finer detail, and slow every fit.
_ROUNDS, _MOST_SPANS, _MOST_KNOTS = 8, 40, 160
# EM iterations for each trial set of knots, which trade accuracy for time.
_EM_ROUNDS = 30
# The highest power of time that is tried.
_MOST_POWER = 20
# A span needs more interval bounds than this to be split. With fewer, knots would follow noise.
_FEWEST_BOUNDS = 200
# Among external counts, a knot comes this many times as late as the last, or after so many deaths.
_COUNTS_RATIO, _COUNTS_DEATHS = 1.4, 40


def place_knots(bins: Bins, exposure: np.ndarray) -> np.ndarray:
    """Knots from the origin to the last event. One that is given twice lets the hazard jump.

    ``exposure`` is the time at risk in each bin, weighted by the subjects' relative risks.
    """
    events = _without_heaps(bins, bins.events.sum(axis=0), bins.outcome)

    def fit(knots: Bends) -> tuple[np.ndarray, np.ndarray]:
        return events, _fit_baseline(knots, bins.middles[1:], events, exposure[1:])

    knots = _spread(bins.ends, events)
    return _refined(knots, bins.ends, fit) if events.any() else knots


def place_knots_among_intervals(bins: Bins, outcome: Outcome) -> np.ndarray:
    """`place_knots` for interval-censored events, which EM imputes under each trial fit.

    Imputed in any other way, they would show misfits that are not in the data.
    """
    cells = Turnbull(outcome, rounds=0)
    widths = np.diff(cells.times, prepend=cells.times[0])
    places, count = bins.ends.searchsorted(cells.times), len(bins.ends)
    rates = np.full(count + 1, outcome.events / outcome.exposure)

    def fit(knots: Bends) -> tuple[np.ndarray, np.ndarray]:
        for _ in range(_EM_ROUNDS):
            rises = (rates[places] * widths).clip(1e-12, 10)
            counts, exposed = cells.expect(-np.expm1(-rises))
            spent = exposed * widths * exprel(-rises)
            counts, spent = (np.bincount(places, x, count)[:count] for x in (counts, spent))
            events, exposure = _without_heaps(bins, counts, outcome), spent[1:] + 1e-9 * spent.max()
            expected = _fit_baseline(knots, bins.middles[1:], events, exposure)
            rates[1:count] = expected / exposure
        return events, expected

    dated = _without_heaps(bins, bins.events.sum(axis=0), outcome)
    knots = resolvable(_among_bounds(_spread(bins.ends, dated), outcome), outcome)
    return _refined(knots, bins.ends, fit) if dated.any() else knots


def _among_bounds(knots: np.ndarray, outcome: Outcome) -> np.ndarray:
    """The knots, and more in any span that holds over its share of the intervals' bounds.

    Imputed times smooth over a wave of events, but wherever there are visits they can show it.
    """
    bounds = np.append(outcome.left, outcome.time[outcome.interval_censored])
    weights = np.append(outcome.weights, outcome.weights[outcome.interval_censored])
    weights = weights * (bounds > knots[0])
    share, found = max(weights.sum() / len(knots), _FEWEST_BOUNDS), [knots]
    for first, last in pairwise(knots):
        inside = weights * ((first < bounds) & (bounds < last))
        if levels := np.linspace(0, 1, int(np.ceil(inside.sum() / share)) + 1)[1:-1].tolist():
            found.append(np.quantile(bounds, levels, weights=inside, method="inverted_cdf"))
    return np.unique(np.concatenate(found))


def knots_for_counts(knots: np.ndarray, counts: Outcome) -> np.ndarray:
    """The knots, and more from the last of them to the end of some external counts."""
    bounds = np.unique([counts.entry, counts.time])
    found = [*knots]
    for bound in bounds[bounds > knots[-1]]:
        deaths = counts[(found[-1] < counts.time) & (counts.time <= bound)].events
        if bound >= _COUNTS_RATIO * found[-1] or deaths >= _COUNTS_DEATHS or bound == bounds[-1]:
            found.append(bound)
    return np.array(found)


def ends_in_plateau(outcome: Outcome) -> bool:
    """Whether the hazard of the latest events would have brought several more after the last."""
    times, counts = event_counts(outcome)
    events_after = counts[::-1].cumsum()[::-1] - counts
    since = times[events_after >= _LATEST_EVENTS].max(initial=outcome.origin)
    recent, later = outcome.after(since), outcome.after(times[-1]).exposure
    return recent.events * later > _PLATEAU * (recent.exposure - later)


def pilot_power(bins: Bins, exposure: np.ndarray) -> float:
    """The power of time that the hazard is nearest to, by Poisson regression on log time."""
    events, exposure = bins.events.sum(axis=0)[1:], exposure[1:]
    logs, powers = np.log(bins.middles[1:]), np.linspace(-1, _MOST_POWER, 10 * _MOST_POWER + 11)
    normalisers = logsumexp(np.outer(powers, logs), axis=1, b=exposure.clip(1e-100))
    log_posterior = powers * (events @ logs) - events.sum() * normalisers - powers**2 / 200
    return float(powers[log_posterior.argmax()])


def _without_heaps(bins: Bins, events: np.ndarray, outcome: Outcome) -> np.ndarray:
    """The events after the origin, less those that have jumps of their own."""
    heaps, excess = find_heaps(outcome)
    np.subtract.at(events, np.searchsorted(bins.ends, heaps).clip(0, len(events) - 1), excess)
    return np.where(events > 1e-6, events, 0)[1:]


def _refined(
    knots: np.ndarray, ends: np.ndarray, fit: Callable[[Bends], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Add jumps to the knots until the observed and expected events of ``fit`` agree."""
    first, last = run_ends(len(ends) - 1)
    for _ in range(_ROUNDS):
        events, expected = fit(Bends(knots))
        misfit, free = deviance(run_totals(events), run_totals(expected)), np.ones(len(first), bool)
        onset = np.flatnonzero(events)[0]
        breaks = [ends[onset]] if expected[:onset].sum() > _LATE_ONSET else []
        rough = len(knots) - len(np.unique(knots)) >= _MANY_JUMPS
        limit = _FURTHER_MISFIT if rough else _MISFIT
        # The worst run, then the worst that does not overlap it, and so on.
        while (misfit * free).max() > limit and len(knots) + 2 * len(breaks) < _MOST_KNOTS:
            run = np.argmax(misfit * free)
            free &= (last <= first[run]) | (first >= last[run])
            breaks += [ends[at] for at in (first[run], last[run]) if 0 < at < len(events)]
        finer = Bends(knots).with_jumps(breaks).times
        if len(finer) == len(knots):
            break
        knots = finer
    return knots


def _spread(ends: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Initial knots, spaced mostly by the events' rank, lest one late event stretch a span."""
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
    """The expected events at the mode of a Poisson model with the baseline's own prior.

    The mode is found by Newton's method with step halving.
    """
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
        precisions = np.r_[0, 1, (FREEDOM + 1) / (FREEDOM + point[2:] ** 2)]
        gradient = (events - expected) @ design - precisions * point
        step = np.linalg.solve(design.T * expected @ design + np.diag(precisions), gradient)
        if step @ gradient < 1e-4:
            break
        before = loss(point)
        halved = np.outer(0.5 ** np.arange(60), step)
        point += next((each for each in halved if loss(point + each) < before), 0)
    return expected
