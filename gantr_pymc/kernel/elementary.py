"""Logarithms and exponentials on lanes, to within a few units in the last place.

They take a third of the time of the C library's, which go number by number.
"""

import math

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.lanes import (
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
def exp_or_log(values: np.ndarray, inverse: bool) -> np.ndarray:
    """np.exp of a flat array, or np.log if ``inverse``. The C library takes any unusual values."""
    low, high = (1e-300, 1e300) if inverse else (-_EXP_LIMIT, _EXP_LIMIT)
    found, whole, outside = np.empty(len(values)), len(values) // WIDTH * WIDTH, splat(0.0)
    for first in range(0, whole, WIDTH):
        x = load(values, (first,))
        gap = x - maximum(minimum(x, high), low)
        outside += maximum(0.0 - gap, gap)
        store(found, (first,), log(x) if inverse else exp(x))
    for at in range(whole if total(outside) == 0.0 else 0, len(values)):
        if at >= whole or not low <= values[at] <= high:
            found[at] = np.log(values[at]) if inverse else np.exp(values[at])
    return found
