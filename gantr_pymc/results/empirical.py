"""Kaplan-Meier from plain columns, to set beside a model's curves."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from gantr_pymc import data


@dataclass(frozen=True, eq=False)
class EmpiricalCurve(data.KaplanMeier):
    """A Kaplan-Meier curve that reads the times asked of it as it read those of its data."""

    _outcome: data.Outcome = field(repr=False)

    def __call__(self, times: ArrayLike) -> np.ndarray:
        if np.size(times) == 0:
            return np.empty(np.shape(times))
        flat = times if np.ndim(times) < 2 else np.ravel(times)
        found = super().__call__(self._outcome.query(flat, extrapolate=True))
        return found.reshape(np.shape(times))[()]


def kaplan_meier(
    time: ArrayLike,
    event: ArrayLike,
    entry: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> EmpiricalCurve:
    """The Kaplan-Meier estimate, as a right-continuous function of time.

    The arguments are as in `marginal_log_likelihood`.

    Examples
    --------
    >>> kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0])([1, 3])
    array([0.75 , 0.375])
    """
    outcome = data.read_arrays(time, event, entry, weights)
    curve = data.kaplan_meier(outcome)
    return EmpiricalCurve(curve.times, curve.survival, outcome)
