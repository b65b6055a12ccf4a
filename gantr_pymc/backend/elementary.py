"""Logarithms and exponentials on lanes, to within a few units in the last place, and erfc.

They take a third of the time of the C library's, which go number by number.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gantr_pymc.backend.jit import compiled, inlined
from gantr_pymc.backend.lanes import (
    WIDTH,
    Lanes,
    compounded,
    exponent,
    load,
    maximum,
    minimum,
    power_of_two,
    splat,
    store,
    total,
)

LOG_2 = math.log(2.0)
_ROOT_2 = math.sqrt(2.0)
# log 2 in two parts, the first short enough that its whole multiples are exact.
_LOG_2_HEAD = 0.693145751953125
_LOG_2_TAIL = 1.4286068203094173e-06
# Adding and subtracting this rounds to the nearest whole number.
_ROUNDER = 1.5 * 2.0**52
_EXP_LIMIT = 600.0

_ATANH_SERIES = tuple(2.0 / k for k in range(19, 0, -2))
_EXPM1_SERIES = tuple(1.0 / math.factorial(k) for k in range(12, 0, -1))
_ERFC_LIMIT = 24.0

#: The functions that `apply` has.
EXP, LOG, EXPM1, ERFC = range(4)


@np.vectorize
def _scaled_erfc(y: float) -> float:
    """exp(x^2) erfc(x) / (y + 1), which is smooth in y = (3 - x) / (3 + x)."""
    x = 6 / (y + 1) - 3
    return math.exp(x * x) * math.erfc(x) / (y + 1)


_ERFC_FIT = Chebyshev.interpolate(_scaled_erfc, 17, [6 / (3 + _ERFC_LIMIT) - 1, 1])
_ERFC_SERIES = tuple(_ERFC_FIT.convert(kind=Polynomial).coef[::-1].tolist())


@inlined
def _polynomial(series: tuple[float, ...], x: Lanes) -> Lanes:
    """Horner's rule for an even number of terms, in two chains that run side by side."""
    square, odd, even = x * x, splat(series[0]), splat(series[1])
    for k in range(2, len(series), 2):
        odd, even = odd * square + series[k], even * square + series[k + 1]
    return odd * x + even


@inlined
def log1p(x: Lanes) -> Lanes:
    """log(1 + x) for x > -1."""
    octaves = exponent((1.0 + x) * _ROOT_2)
    shrink = power_of_two(0.0 - octaves)
    excess = x * shrink + (shrink - 1.0)
    ratio = excess / (2.0 + excess)
    return octaves * LOG_2 + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)


@inlined
def log(x: Lanes) -> Lanes:
    """log(x) for x > 0."""
    octaves = exponent(x * _ROOT_2)
    rest = x * power_of_two(0.0 - octaves)
    ratio = (rest - 1.0) / (rest + 1.0)
    return octaves * LOG_2 + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)


@inlined
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Write exp(x) as scale * (1 + excess), with x clipped so that nothing overflows."""
    x = maximum(minimum(x, _EXP_LIMIT), -_EXP_LIMIT)
    octaves = (x * (1.0 / LOG_2) + _ROUNDER) - _ROUNDER
    rest = x - octaves * _LOG_2_HEAD - octaves * _LOG_2_TAIL
    return power_of_two(octaves), rest * _polynomial(_EXPM1_SERIES, rest)


@inlined
def exp(x: Lanes) -> Lanes:
    """exp(x), with x clipped to [-600, 600]."""
    scale, excess = _split_exp(x)
    return scale * excess + scale


@inlined
def expm1(x: Lanes) -> Lanes:
    """exp(x) - 1, with x clipped to [-600, 600]."""
    scale, excess = _split_exp(x)
    return scale * excess + (scale - 1.0)


@inlined
def erfc(x: Lanes) -> Lanes:
    """erfc(x) for x in [-24, 24], to twelve digits."""
    sign = maximum(minimum(x * 1e300, 1.0), -1.0)
    shifted = 6.0 / (3.0 + sign * x)
    tail = exp(0.0 - x * x) * shifted * _polynomial(_ERFC_SERIES, shifted - 1.0)
    return (1.0 - sign) + sign * tail


@inlined
def total_log1p(x: Lanes) -> float:
    """The sum of log(1 + x) over lanes, for the price of one logarithm."""
    p = compounded(x)
    if p < 0.01:
        ratio = p / (2.0 + p)
        square = ratio * ratio
        return ratio * (2.0 + square * (2.0 / 3.0 + square * (2.0 / 5.0)))
    if p < math.inf:
        return math.log(1.0 + p)
    return total(log1p(x))


@compiled
def apply(function: int, values: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Fill ``found`` with a function of each value. The C library takes any unusual ones."""
    limit = _ERFC_LIMIT if function == ERFC else _EXP_LIMIT
    low, high = (1e-300, 1e300) if function == LOG else (-limit, limit)
    whole = len(values) // WIDTH * WIDTH
    for first in range(0, whole, WIDTH):
        x = load(values, (first,))
        if function == LOG:
            store(found, (first,), log(x))
        elif function == ERFC:
            store(found, (first,), erfc(x))
        else:
            store(found, (first,), exp(x) if function == EXP else expm1(x))
    unusual = False
    for at in range(whole):
        unusual |= not (values[at] >= low) & (values[at] <= high)
    for at in range(0 if unusual else whole, len(values)):
        if at >= whole or not low <= values[at] <= high:
            found[at] = _from_library(function, values[at])
    return found


@inlined
def _from_library(function: int, x: float) -> float:
    if function == LOG:
        return np.log(x)
    if function == ERFC:
        return math.erfc(x)
    return np.exp(x) if function == EXP else np.expm1(x)
