"""The bounded grid of times on which a fit keeps its draws of the measure."""

import numpy as np

from gantr_pymc.data import Outcome, event_quantiles, kaplan_meier, telling_ties
from gantr_pymc.gantr.profiles import Profile

_STEPS, _QUANTILES, _EVEN = 128, 64, 32
# For extrapolation, in lengths of follow-up past its end. After these a path goes on straight.
_BEYOND = 2.0 ** np.arange(-4, 9)
# So many strata's measures each get a whole grid. More of them share that many points.
_WHOLE_GRIDS = 8


def path_grids(outcome: Outcome, strata: list[np.ndarray], profile: Profile) -> list[np.ndarray]:
    """For each set of rows, sorted times. One that is there twice is before and after its jump.

    The event times at which Kaplan-Meier drops most are kept as steps, which is all of them
    when they are few. The rest are spread evenly over the short spans between grid points,
    among which are the profile's cuts.
    """
    origin, end, stride = outcome.origin, outcome.end, -(-len(strata) // _WHOLE_GRIDS)
    shared = [
        np.linspace(origin, end, max(_EVEN // stride, 1) + 1),
        event_quantiles(outcome, np.linspace(0, 1, _QUANTILES // stride + 1)),
        profile.cuts[profile.cuts > origin],
        end + (end - origin) * _BEYOND[:: min(stride, 4)],
    ]
    # A grid point a rounding error away from an event would make the grid depend on the unit.
    points, grids = outcome.query(np.concatenate(shared), extrapolate=True), []
    for rows in strata:
        own = outcome.subset(rows)
        curve = kaplan_meier(own)
        drops = -np.diff(curve.survival, prepend=1.0)
        largest = np.argsort(-np.round(drops, 12), kind="stable")[: _STEPS // stride]
        heaps = np.intersect1d(profile.heaps, curve.times)
        steps = np.unique(np.r_[curve.times[largest], telling_ties(own), heaps])
        grids.append(np.sort(np.append(np.union1d(points, steps), steps)))
    return grids


def interpolate(grid: np.ndarray, paths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Paths (sample, grid, risk) at ``times``: linear between points, and right-continuous."""
    left = np.clip(np.searchsorted(grid, times, side="right") - 1, 0, len(grid) - 2)
    share = np.maximum(times - grid[left], 0) / (grid[left + 1] - grid[left])
    low, high = paths[:, left].astype(float), paths[:, left + 1].astype(float)
    return low + share[:, None] * (high - low)
