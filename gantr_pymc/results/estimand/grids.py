"""Times at which to evaluate a curve that may be smooth, or may jump where events are tied."""

import numpy as np

from gantr_pymc.data import KaplanMeier, Outcome, event_counts, event_quantiles, telling_ties

# Smaller drops of Kaplan-Meier are treated as slope.
_LEAST_DROP = 0.004
#: An extrapolated search goes on for this many lengths of follow-up.
FARTHEST = 256


def quadrature(outcome: Outcome, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that integrate a survival curve from ``start`` to ``end``.

    Two Gauss points lie in each cell, and cells end at the steps. That is exact for a curve that
    is level between its steps, and of fourth order for a smooth one.
    """
    edges = np.union1d(_spread(outcome, start, end, 16), steps(outcome, start, end))
    middle, half = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    return (middle[:, None] + half[:, None] * [-(3**-0.5), 3**-0.5]).ravel(), half.repeat(2)


def tracing_times(outcome: Outcome, start: float, end: float) -> np.ndarray:
    """Times between which a curve is nearly straight, with one on each side of every step."""
    jumps = steps(outcome, start, end)
    return np.unique([*_spread(outcome, start, end, 64), *jumps, *np.nextafter(jumps, -np.inf)])


def steps(outcome: Outcome, start: float, end: float) -> np.ndarray:
    """The event times in (start, end] at which a fitted curve may visibly jump."""
    curve = KaplanMeier(outcome)
    large = curve.drops >= _LEAST_DROP
    # A small risk set can take Kaplan-Meier to zero early, and hide the ties that follow.
    large |= event_counts(outcome)[1] >= max(2, _LEAST_DROP * outcome.events)
    large |= np.isin(curve.times, telling_ties(outcome))
    return curve.times[large & (start < curve.times) & (curve.times <= end)]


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
    seen = min(end, max(outcome.end, start))
    points = [
        np.array([start, end]),
        np.linspace(start, seen, count + 1),
        event_quantiles(outcome, np.linspace(0, 1, count + 1)),
        start + (seen - start) * np.geomspace(2**-16, 2**-3, count),
    ]
    if end > seen:
        points.append(seen + (end - seen) * np.geomspace(2**-12, 1, 2 * count))
    found = np.unique(np.concatenate(points))
    return found[(start <= found) & (found <= end)]
