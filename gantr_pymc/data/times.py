"""The rule for times that differ only by rounding error."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Subtracting calendar years or ages costs a double about five of its sixteen digits. A wider
# tolerance would invent ties in large samples of continuous times.
DOUBLE_TOLERANCE = 1e-10
SINGLE_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
_PER_YEAR = {"years": 1.0, "months": 12.0, "weeks": 365.25 / 7, "days": 365.25}


def is_single_precision(dtype: object) -> bool:
    """Tell whether a NumPy, nullable or Arrow type holds 32-bit floats."""
    return getattr(dtype, "numpy_dtype", dtype) == np.dtype(np.float32)


def tolerance_for(*dtypes: object) -> float:
    """Give the relative rounding error to expect of numbers computed from these types."""
    return SINGLE_TOLERANCE if any(map(is_single_precision, dtypes)) else DOUBLE_TOLERANCE


def merge_near_ties(values: ArrayLike, *, tolerance: float | None = None) -> NDArray[np.float64]:
    """Give one value to times that differ only by rounding error.

    Neighbouring values are merged when their gap is at most `tolerance` times their size, or
    times the upper quartile of the distinct values if that is more: a short duration computed as
    a difference carries the error of the larger numbers. The result depends neither on the order
    of the values nor on their unit.

    Parameters
    ----------
    values : array_like
        Finite times, of any shape.
    tolerance : float, optional
        By default 1e-10, or about 5e-7 for 32-bit floats.

    Returns
    -------
    ndarray
        The times, each replaced by the smallest of its group, or by zero if it is that near.

    Examples
    --------
    >>> merge_near_ties([0.1 + 0.2, 0.3, 0.4]).tolist()
    [0.3, 0.3, 0.4]
    """
    values = np.asarray(values)
    if tolerance is None:
        tolerance = tolerance_for(values.dtype)
    if not np.isfinite(values).all():
        raise ValueError("Times must be finite to be merged. Remove missing and infinite values.")
    distinct, positions = np.unique(np.append(values, 0.0), return_inverse=True)
    starts = np.append(True, np.diff(distinct) > tolerance * _magnitude(distinct[1:], distinct))
    group = np.cumsum(starts) - 1
    merged = distinct[starts]
    merged[group[positions[-1]]] = 0.0
    return merged[group[positions[:-1]]].reshape(values.shape)


def snap(times: NDArray, observed: NDArray, tolerance: float) -> NDArray[np.float64]:
    """Move each time onto the nearest observed time, if only rounding error parts them."""
    distinct = np.unique(np.append(observed, 0.0))
    nearest = distinct[np.searchsorted((distinct[:-1] + distinct[1:]) / 2, times)]
    close = np.abs(times - nearest) <= tolerance * _magnitude(nearest, distinct)
    return np.where(close, nearest, times)


def _magnitude(values: NDArray, distinct: NDArray) -> NDArray:
    # A quartile, because one wild time would set the maximum and merge all the others.
    return np.maximum(np.abs(values), np.quantile(np.abs(distinct), 0.75, method="higher"))


def unit_named(label: str) -> str | None:
    """The unit in a column's name such as ``years`` or ``os_months``, if it has one."""
    found = re.fullmatch(rf"(?:\w*_)?({'|'.join(_PER_YEAR)})(?:_\w*)?", label.lower())
    return found and found[1]


def per_year(unit: str | None) -> float:
    """How many of this unit of time make a year."""
    if unit not in _PER_YEAR:
        raise ValueError(f"Give the unit of the data's times as time_unit=, one of {[*_PER_YEAR]}.")
    return _PER_YEAR[unit]
