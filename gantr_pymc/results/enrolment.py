"""When a trial's subjects join it, and when they drop out."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gantr_pymc.data import Outcome


@dataclass(frozen=True, eq=False)
class Enrolment:
    """``size`` subjects who join evenly until ``accrual``, or each at its own time in that."""

    size: int
    accrual: np.ndarray
    dropout: float

    @classmethod
    def read(cls, outcome: Outcome, size: int, accrual: ArrayLike, dropout: float) -> Self:
        """Check a user's arguments, whose times are in the unit of this outcome."""
        times = outcome.query(accrual, extrapolate=True)
        if np.ndim(accrual) and len(times) != size:
            raise ValueError(f"accrual is a length of time, or an entry time for each of {size}.")
        if not (isinstance(dropout, Real) and 0 <= float(dropout) * outcome.end < 20):
            raise ValueError(
                f"dropout is a hazard for each unit of {outcome.label}, and {dropout!r} is not a "
                "likely one. For 5% a year with times in days, give 0.05 / 365."
            )
        return cls(size, times.reshape(np.shape(accrual)), float(dropout))

    def entries(self, rng: np.random.Generator, trials: int = 1) -> np.ndarray:
        """(trial, subject)."""
        shape = trials, self.size
        return self.accrual * (np.ones(shape) if self.accrual.ndim else rng.random(shape))

    def dropouts(self, rng: np.random.Generator, shape: tuple[int, ...] | int) -> np.ndarray:
        """How much longer each subject would stay."""
        return rng.exponential(1 / self.dropout if self.dropout else np.inf, shape)
