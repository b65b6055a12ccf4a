"""Gathering the intervals between break points into the spans between requested times."""

from dataclasses import dataclass
from typing import Self

import numpy as np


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
        # An origin of zero is no condition at all, so events at time zero count.
        after_origin = (points > origin) | (origin == 0)
        return cls(np.where(after_origin, np.searchsorted(ends, points), -1), len(ends), order)

    def accumulate(self, steps: np.ndarray) -> np.ndarray:
        """Turn values by cell, on the last axis, into running totals at the requested times."""
        return np.cumsum(steps, axis=-1)[..., self.order]
