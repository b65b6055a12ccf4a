"""Times at which to evaluate a curve that may be smooth, or may jump where events are tied."""

import numpy as np

from gantr_pymc.data import KaplanMeier, Outcome
from gantr_pymc.data.events import event_counts, event_quantiles, risk_set_sizes, telling_ties
from gantr_pymc.outcomes.stays import stays_by_state

# Smaller drops of Kaplan-Meier are treated as slope.
_LEAST_DROP = 0.004
#: An extrapolated search goes on for this many lengths of follow-up.
FARTHEST = 256
# The cost of a multi-state model's curves grows as the square of its steps.
_FEWEST_STEPS, _MOST_STEPS = 24, 96
# If more leave a state within one step, further steps each span so much of its cumulative hazard.
_MOST_LEAVING, _STAY_RISE = 0.35, 0.3


def quadrature(
    outcome: Outcome, start: float, end: float, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that integrate a survival curve from ``start`` to ``end``.

    Two Gauss points lie in each cell, and cells end at the steps. That is exact for a curve that
    is level between its steps, and of fourth order for a smooth one.
    """
    edges = _spread(outcome, start, end, 24 if smooth else 16)
    edges = edges if smooth else np.union1d(edges, steps(outcome, start, end))
    middle, half = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    return (middle[:, None] + half[:, None] * [-(3**-0.5), 3**-0.5]).ravel(), half.repeat(2)


def tracing_times(outcome: Outcome, start: float, end: float, smooth: bool) -> np.ndarray:
    """Times between which a curve is nearly straight, with one on each side of every step."""
    jumps = np.empty(0) if smooth else steps(outcome, start, end)
    return np.unique([*_spread(outcome, start, end, 64), *jumps, *np.nextafter(jumps, -np.inf)])


def steps(outcome: Outcome, start: float, end: float) -> np.ndarray:
    """The event times in (start, end] at which a fitted curve may visibly jump."""
    curve = KaplanMeier(outcome)
    large = curve.drops >= _LEAST_DROP
    # A small risk set can take Kaplan-Meier to zero early, and hide the ties that follow.
    large |= event_counts(outcome)[1] >= max(2, _LEAST_DROP * outcome.events)
    large |= np.isin(curve.times, telling_ties(outcome))
    return curve.times[large & (start < curve.times) & (curve.times <= end)]


def sharing_times(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The ends of cells in which the causes' hazards keep their ratios, and the ties among them."""
    each = [outcome.of_cause(at) for at in range(len(outcome.causes))]
    ties = np.unique(np.concatenate([large_ties(outcome), *(telling_ties(x, 1) for x in each)]))
    # Many causes together cut time finely enough, with fewer cuts each.
    span, levels = outcome.end - outcome.origin, np.linspace(0, 1, np.clip(52 // len(each), 4, 13))
    points = [
        _spread(outcome, outcome.origin, outcome.end, 16),
        *(event_quantiles(own, levels) for own in each),
        outcome.end + span * np.geomspace(2**-6, FARTHEST, 29),
        np.append(ties, np.nextafter(ties[ties > 0], 0)),
    ]
    return np.unique(np.concatenate(points)), np.append(0, ties)


def stepping_times(outcome: Outcome, start: float) -> np.ndarray:
    """The ends of steps from ``start`` on, over each of which few make any transition.

    They are even on a scale that mixes each transition's events, time and log time. Their number
    grows as the root of the events, so their second-order error stays well below the noise.
    A tie gets a step of its own if it moves an occupancy by about half its standard error.
    """
    count = int(np.clip(np.sqrt(outcome.events), _FEWEST_STEPS, _MOST_STEPS))
    each = [outcome[outcome.at_risk_of(at)].of_cause(at) for at in range(len(outcome.causes))]
    each, whole = each or [outcome], outcome.end - outcome.origin
    span = max(outcome.end - start, whole / 100)
    share = np.union1d(np.linspace(0, 1, 257), np.geomspace(2**-14, 1, 113))
    times, events = start + span * share, np.zeros(len(share))
    ties = np.unique(np.concatenate([large_ties(own) for own in each]))
    sizes = np.zeros(len(ties))
    for own in each:
        moments, counts = event_counts(own)
        totals = np.append(0, counts.cumsum())
        events += totals[moments.searchsorted(times, "right")] / np.sqrt(max(own.events, 1))
        sizes += totals[moments.searchsorted(ties, "right")] - totals[moments.searchsorted(ties)]
    events = (events - events[0]) / max(np.ptp(events), 1e-9)
    scale = 5 * events + 3 * share + 2 * np.log1p(200 * share) / np.log(201)
    inner = np.interp(np.linspace(0, scale[-1], count + 1), scale, times)
    # One who enters a state at the start may leave it within the first few of those steps.
    for stays in stays_by_state(outcome).values():
        if -np.diff(stays.staying(inner[: count + 1] - start)).min() > _MOST_LEAVING:
            ages = stays.ages(_STAY_RISE)
            inner = np.append(inner, start + np.r_[ages, 0.98 * ages[:1]].clip(max=span))
    beyond = start + span + whole * np.geomspace(2**-5, FARTHEST, 40)
    points = outcome.query(np.append(inner[1:], beyond), extrapolate=True)
    largest = np.argsort(-sizes, kind="stable")[: 2 * count]
    ties = ties[largest][(ties > start)[largest] & (sizes[largest] > np.sqrt(outcome.events) / 4)]
    return np.unique(np.r_[start, points[points > start], ties, np.nextafter(ties, 0)])


def counted_ties(outcome: Outcome) -> np.ndarray:
    """Where one event at most matters to a count: on coarse times, at every one of them."""
    times, _ = event_counts(outcome)
    coarse = len(times) <= min(outcome.events / 2, 2 * _MOST_STEPS)
    return times if coarse else large_ties(outcome)


def ends_tie(begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Which steps have no length, and so hold only a jump."""
    return ends - begins <= np.spacing(ends)


def within(grid: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The ends of the ``spans``, and the times of the grid from the first to the last of them."""
    return np.union1d(grid[(spans.min() < grid) & (grid < spans.max())], spans)


def large_ties(outcome: Outcome) -> np.ndarray:
    """The times of ties that are too large to be taken for a steep rise of the hazard.

    That would be wrong by a share of about half the jump, which must be small beside the noise.
    """
    times, counts = event_counts(outcome)
    jumps = counts / risk_set_sizes(outcome, times)
    large = (counts > 1) & (2 * jumps * np.sqrt(outcome.events) > 1)
    return np.union1d(times[large], telling_ties(outcome, least=1))


def hazard_spans(outcome: Outcome, times: np.ndarray, width: float | None) -> np.ndarray:
    """The start and end of a short interval around each time: (2, time).

    By default it holds about twice the root of the number of events, unless that would reach far.
    It does not split the usual gap before an event, which a rounded time stands for.
    """
    origin, (observed, counts) = outcome.origin, event_counts(outcome)
    times, end = times.clip(origin), np.where(times > outcome.end, np.inf, outcome.end)
    if width is not None:
        return np.array([(times - width / 2).clip(origin), np.minimum(times + width / 2, end)])
    observed, counts = observed[observed > origin], counts[observed > origin]
    clock = np.append(origin, observed if len(observed) else outcome.end)
    ranks = np.append(0, counts.cumsum() if len(observed) else 1)
    rank, some, unit = np.interp(times, clock, ranks), np.sqrt(ranks[-1]), np.median(np.diff(clock))
    earlier, later = (np.interp(rank + step, ranks, clock) for step in (-some, some))
    widths = np.where(times > clock[-1], np.inf, later - earlier)
    # Past follow-up a hazard has no noise to average out.
    half = np.minimum(widths, (times - origin) / np.where(times > outcome.end, 20, 2)) / 2
    first, middle = np.interp([some, ranks[-1] / 2], ranks, clock) - origin
    stop = np.minimum(np.maximum(times + half, origin + min(first, middle / 10)), end)

    def gap_around(moments: np.ndarray) -> tuple[np.ndarray, ...]:
        at = np.clip(clock.searchsorted(moments), 1, len(clock) - 1)
        opens = np.maximum(clock[at] - unit, clock[at - 1])
        return (opens <= moments) & (moments <= clock[at]), opens, clock[at]

    # The allowance keeps rounding error, and so the unit of time, from deciding on a gap.
    inside, opens, _ = gap_around((times - half) * (1 + 1e-9))
    start = np.where(inside, opens, times - half)
    inside, _, closes = gap_around(stop * (1 - 1e-9))
    ends = np.r_[start, np.where(inside, closes, stop)]
    return outcome.query(ends, extrapolate=True).reshape(2, -1)


def hazards_at(times: np.ndarray, hazards: np.ndarray, entry: np.ndarray) -> np.ndarray:
    """Each row's cumulative hazard at its own `Outcome.start`."""
    place = np.interp(entry, times, np.arange(len(times)))
    rows, left = np.arange(len(entry)), np.minimum(place.astype(int), len(times) - 2)
    low, high = hazards[rows, left], hazards[rows, left + 1]
    return np.where(entry >= times[0], low + (place - left) * (high - low), 0)


def crossing_times(times: np.ndarray, hazards: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """When cumulative ``hazards`` (..., time) first reach ``levels`` (...), or else infinity."""
    # The allowance is for a curve that lands exactly on the level, but for rounding.
    passed = (hazards < levels[..., None] * (1 - 1e-12)).sum(axis=-1)
    right = np.minimum(passed, len(times) - 1)
    left = np.maximum(passed - 1, 0)
    low, high = (np.take_along_axis(hazards, at[..., None], -1)[..., 0] for at in (left, right))
    with np.errstate(all="ignore"):
        share = np.where(np.isfinite(high) & (high > low), (high - levels) / (high - low), 0)
    width = times[right] - times[left]
    across_step = width <= np.spacing(times[right])
    found = times[right] - np.where(across_step, 0, np.clip(share, 0, 1) * width)
    return np.where(passed == len(times), np.inf, found)


def _spread(outcome: Outcome, start: float, end: float, count: int) -> np.ndarray:
    """Evenly over time, evenly over events, and ever finer towards the start for high risks."""
    last = min(end, max(outcome.end, start))
    points = [
        np.array([start, end]),
        np.linspace(start, last, count + 1),
        event_quantiles(outcome, np.linspace(0, 1, count + 1)),
        start + (last - start) * np.geomspace(2**-16, 2**-3, count),
    ]
    if end > last:
        points.append(last + (end - last) * np.geomspace(2**-12, 1, 2 * count))
    found = np.unique(np.concatenate(points))
    return found[(start <= found) & (found <= end)]
