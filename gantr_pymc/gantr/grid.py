"""The bounded grid of times on which a fit keeps its draws of the measure."""

import numpy as np

from gantr_pymc.data import Outcome, event_quantiles, kaplan_meier

_STEPS = 128
_QUANTILES = 64
_EVEN = 32
# For extrapolation, in lengths of follow-up past its end. After these a path goes on straight.
_BEYOND = 2.0 ** np.arange(-4, 9)


def path_grid(outcome: Outcome, cuts: np.ndarray) -> np.ndarray:
    """Sorted times, in which a time that appears twice stands for before and after its jump.

    The event times at which Kaplan-Meier drops most are kept as steps, which is all of them
    when they are few. The rest are spread evenly over the short spans between grid points,
    among which are the profile's ``cuts``.
    """
    origin, end, curve = outcome.origin, outcome.end, kaplan_meier(outcome)
    drops = -np.diff(curve.survival, prepend=1.0)
    largest = np.argsort(-np.round(drops, 12), kind="stable")[:_STEPS]
    steps = curve.times[largest]
    levels = np.linspace(0, 1, _QUANTILES + 1)
    even = np.linspace(origin, end, _EVEN + 1)
    others = [
        event_quantiles(outcome, levels),
        even,
        cuts[cuts > origin],
        end + (end - origin) * _BEYOND,
    ]
    # A grid point a rounding error away from an event would make the grid depend on the unit.
    points = np.unique(outcome.query(np.concatenate([steps, *others]), extrapolate=True))
    return np.sort(np.concatenate([points, steps]))


def interpolate(grid: np.ndarray, paths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Paths (sample, grid, risk) at ``times``: linear between points, and right-continuous."""
    left = np.clip(np.searchsorted(grid, times, side="right") - 1, 0, len(grid) - 2)
    share = np.maximum(times - grid[left], 0) / (grid[left + 1] - grid[left])
    low, high = paths[:, left].astype(float), paths[:, left + 1].astype(float)
    return low + share[:, None] * (high - low)
