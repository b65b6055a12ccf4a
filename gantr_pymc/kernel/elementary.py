"""Logarithms and exponentials on lanes, to within a few units in the last place."""

import math

from gantr_pymc.kernel.compiling import inlined
from gantr_pymc.kernel.lanes import (
    Lanes,
    compounded,
    exponent,
    maximum,
    minimum,
    power_of_two,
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
_EXPM1_SERIES = tuple(1.0 / math.factorial(k) for k in range(13, 0, -1))


@inlined
def _horner(series: tuple[float, ...], x: Lanes) -> Lanes:
    value = series[0] * x + series[1]
    for k in range(2, len(series)):
        value = value * x + series[k]
    return value


@inlined
def log1p(x: Lanes) -> Lanes:
    """log(1 + x) for x >= 0."""
    octaves = exponent((1.0 + x) * _ROOT_2)
    shrink = power_of_two(0.0 - octaves)
    excess = x * shrink + (shrink - 1.0)
    ratio = excess / (2.0 + excess)
    return octaves * LOG_2 + ratio * _horner(_ATANH_SERIES, ratio * ratio)


@inlined
def log(x: Lanes) -> Lanes:
    """log(x) for x > 0."""
    octaves = exponent(x * _ROOT_2)
    rest = x * power_of_two(0.0 - octaves)
    ratio = (rest - 1.0) / (rest + 1.0)
    return octaves * LOG_2 + ratio * _horner(_ATANH_SERIES, ratio * ratio)


@inlined
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Write exp(x) as scale * (1 + excess), with x clipped so that nothing overflows."""
    x = maximum(minimum(x, _EXP_LIMIT), -_EXP_LIMIT)
    octaves = (x * (1.0 / LOG_2) + _ROUNDER) - _ROUNDER
    rest = x - octaves * _LOG_2_HEAD - octaves * _LOG_2_TAIL
    return power_of_two(octaves), rest * _horner(_EXPM1_SERIES, rest)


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
