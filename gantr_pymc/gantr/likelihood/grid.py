"""The times at which the measure is drawn and read: a fit's bounded grid, and cells of time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gantr_pymc.data import KaplanMeier, Outcome, at_risk_after, event_quantiles, telling_ties
from gantr_pymc.gantr.baseline.profiles import Profile

# Grid points at the largest jumps, at quantiles of the events, and evenly in time. More make a
# path more exact, and every draw larger.
_STEPS, _QUANTILES, _EVEN = 128, 64, 32
# For extrapolation, in lengths of follow-up past its end. After these a path goes on straight.
_BEYOND = 2.0 ** np.arange(-4, 9)
# So many strata's measures each get a whole grid. More of them share that many points.
_WHOLE_GRIDS = 8


@dataclass(frozen=True, eq=False)
class Cells:
    """Spans of time, each of which ends at a requested time.

    Attributes
    ----------
    index : (k,) int
        The cell of the interval that ends at each break point: -1 up to the origin, and
        ``count`` after the last requested time.
    count : int
    order : (times,) int
        The cell that each requested time ends.
    """

    index: np.ndarray
    count: int
    order: np.ndarray

    @classmethod
    def ending_at(cls, times: np.ndarray, points: np.ndarray, origin: float) -> Self:
        """Cells for ``times``, which like ``origin`` must be among the break ``points``."""
        ends, order = np.unique(times, return_inverse=True)
        after_origin = points > at_risk_after(origin)
        return cls(np.where(after_origin, np.searchsorted(ends, points), -1), len(ends), order)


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
        own = outcome[rows]
        curve = KaplanMeier(own)
        largest = np.argsort(-np.round(curve.drops, 12), kind="stable")[: _STEPS // stride]
        heaps = np.intersect1d(profile.heaps, curve.times)
        steps = np.unique(np.r_[curve.times[largest], telling_ties(own), heaps])
        grids.append(np.sort(np.append(np.union1d(points, steps), steps)))
    return grids


class Paths:
    """Paths, (draws, point, column), on the ``grid`` of one stratum after another.

    With ``openings``, the columns are sums over the even and over the odd risks. Only neighbouring
    risks act at once, so risk i is what its sum gains from its opening until that of risk i + 2.
    """

    def __init__(
        self, values: np.ndarray, grid: np.ndarray, owner: np.ndarray, openings: np.ndarray | None
    ) -> None:
        self._values, self._grid, self._owner, self._openings = values, grid, owner, openings

    def at(self, times: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Each risk's path: (draws, stratum, time, risk)."""
        if (openings := self._openings) is None:
            return self._interpolated(times, strata)
        risks, first = np.arange(len(openings)), self._grid[0]
        found = self._interpolated(np.r_[times, openings.clip(first, self._grid[-1])], strata)
        starts = (found[:, :, len(times) + risks, risks % 2] * (openings >= first))[:, :, None]
        ends = np.concatenate([starts[..., 2:], np.full_like(starts[..., :2], np.inf)], axis=-1)
        found = found[:, :, : len(times)].take(risks % 2, axis=-1)
        return np.subtract(found.clip(starts, ends, out=found), starts, out=found)

    def _interpolated(self, times: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Linear between points, and right-continuous."""
        grid, spans = self._grid, self._owner.searchsorted([strata, strata + 1])
        left = np.array([grid[a:b].searchsorted(times, "right") + a - 1 for a, b in spans.T])
        left = left.clip(spans[0, :, None], spans[1, :, None] - 2)
        share = np.maximum(times - grid[left], 0) / (grid[left + 1] - grid[left])
        low = self._values.take(left, axis=1)
        return low + share[..., None] * (self._values.take(left + 1, axis=1) - low.astype(float))
