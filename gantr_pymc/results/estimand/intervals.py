"""Credible intervals from draws."""

import numpy as np
from scipy.stats import rankdata

from gantr_pymc.guards.limits import check_prob


def interval(draws: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """The equal-tailed interval over the first axis."""
    check_prob(prob)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return lower, upper


def holding(
    estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The limits, moved out to the estimate where it lies beyond them.

    A mean does so when nearly every draw is the same, as before the first event of coarse times.
    """
    return np.where(estimate < lower, estimate, lower), np.where(estimate > upper, estimate, upper)


def limits(
    low: np.ndarray, high: np.ndarray, prob: float, simultaneous: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Intervals from draws (draws, group, point) that are known to lie in [low, high].

    Only order statistics are used, so draws may be infinite. Those that are NaN are left out. A
    simultaneous band leaves out the same share at each point: the largest that keeps ``prob`` of
    a group's draws wholly inside.
    """
    check_prob(prob)
    count, defined = len(low), (~np.isnan(high)).sum(axis=0, keepdims=True)
    outside = (np.maximum(defined - 1, 0) * (1 - prob) / 2).astype(int)
    if simultaneous and low.shape[2] > 1:
        below = rankdata(low, "max", axis=0, nan_policy="omit") - 1
        above = defined - rankdata(high, "min", axis=0, nan_policy="omit")
        depth = np.nan_to_num(np.minimum(below, above), nan=count).min(axis=2)
        deepest = np.quantile(depth, 1 - prob, axis=0, method="lower").astype(int)
        outside = np.minimum(outside, deepest[None, :, None])
    rising = np.sort(low, axis=0)  # NaN goes last
    lower = np.take_along_axis(rising, outside, 0)[0]
    rising = rising if high is low else np.sort(high, axis=0)
    return lower, np.take_along_axis(rising, defined - 1 - outside, 0)[0]
