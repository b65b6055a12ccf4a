"""The integral over the size z of a jump that takes m >= 2 subjects at once.

    J(b, {a_l}) = integral over z > 0 of exp(-b z) prod_l (1 - exp(-a_l z)) / z

Lemma 1 writes it as an alternating sum of 2^m terms, which cancel catastrophically. Here it is a
series of positive terms where the events are a modest part of the risk set, and a trapezoid rule
otherwise. Both are good to about eleven digits.
"""

import math

import numpy as np
from scipy.special import zeta

from gantr_pymc.kernel.compiling import borrowing, inlined
from gantr_pymc.kernel.elementary import LOG_2, exp, expm1, log
from gantr_pymc.kernel.lanes import (
    Lanes,
    exponent,
    largest,
    load,
    mantissa,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
)

_TOLERANCE = 1e-13
_MOST_POWERS = 24
_MOST_TERMS = 300
_MOST_STEPS = 10_000

# log(sinh(x / 2) / (x / 2)) is the sum over j >= 1 of _LOG_SINHC[j] * x^(2 j).
_orders = np.arange(1, _MOST_POWERS + 2)
_LOG_SINHC = np.r_[0.0, -zeta(2 * _orders) / _orders / (-4 * np.pi**2) ** _orders]

# Rows of the scratch memory that `tie_integral` needs.
_POWERS, _PULLS, _TERMS = 0, _MOST_POWERS + 1, 2 * (_MOST_POWERS + 1)
WORK_ROWS = _TERMS + _MOST_TERMS + 1


@borrowing
def tie_integral(
    b: Lanes, a: np.ndarray, copies: np.ndarray, slopes: np.ndarray, work: np.ndarray
) -> tuple[Lanes, Lanes, Lanes]:
    """log J, and the mean and second moment of z under J's integrand.

    Row l of ``a``, which is positive, stands for ``copies[l]`` events. Row l of ``slopes``
    receives the derivative of log J with respect to it; that for b is minus the mean.
    """
    m, a_sum, a_max = 0.0, splat(0.0), splat(0.0)
    for e in range(len(copies)):
        value = load(a, (e,))
        m += copies[e]
        a_sum += copies[e] * value
        a_max = maximum(a_max, value)

    # To first order the integrand is a gamma density with this mean.
    typical = m / (b + 0.5 * a_sum)
    powers = _powers_needed(largest(a_max * typical), largest(a_sum * typical) / m, m)
    if powers <= _MOST_POWERS:
        converged, log_j, mean, second = _series(typical, m, powers, a, copies, slopes, work)
        if converged:
            return log_j, mean, second
    return _quadrature(b, typical, m, a, copies, slopes)


@inlined
def _powers_needed(x_max: float, x_mean: float, m: float) -> int:
    """How many power sums of x = a z carry the series to the tolerance."""
    # The higher terms move the integrand's peak to the right, by at most about this factor.
    x = x_max * (1.0 + x_max * x_mean / 10.0)
    size = m
    for j in range(1, _MOST_POWERS + 2):
        size *= x * x * (m + 2 * j - 2) * (m + 2 * j - 1) / (m * m)
        if abs(_LOG_SINHC[j]) * size < _TOLERANCE:
            return max(j - 1, 1)
    return _MOST_POWERS + 1


@inlined
def _times(product: Lanes, logs: Lanes, factor: Lanes, copies: float) -> tuple[Lanes, Lanes]:
    """Multiply a number held as product * 2^logs, safe from underflow, by factor^copies."""
    if copies != 1.0:
        return product, logs + (copies / LOG_2) * log(factor)
    product *= factor
    return mantissa(product), logs + exponent(product)


@inlined
def _series(
    typical: Lanes,
    m: float,
    powers: int,
    a: np.ndarray,
    copies: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
) -> tuple[bool, Lanes, Lanes, Lanes]:
    """Integrate term by term, after writing 1 - exp(-x) as x exp(-x / 2) sinhc(x / 2).

    The product of the sinhc factors is exp(sum_j g_j z^(2j)), where g_j is a power sum of the
    a_l. Expanded as sum_k c_k z^(2k), each term integrates against a gamma density.
    """
    for j in range(1, powers + 1):
        store(work, (_POWERS + j,), 0.0)
        store(work, (_PULLS + j,), 0.0)
    product, logs = splat(1.0), splat(0.0)
    for e in range(len(copies)):
        x = load(a, (e,)) * typical
        product, logs = _times(product, logs, x, copies[e])
        square, power = x * x, splat(copies[e])
        for j in range(1, powers + 1):
            power *= square
            store(work, (_POWERS + j,), load(work, (_POWERS + j,)) + power)
    for j in range(1, powers + 1):  # now j g_j
        store(work, (_POWERS + j,), load(work, (_POWERS + j,)) * (j * _LOG_SINHC[j]))

    # k c_k = sum_j j g_j c_(k-j), and the derivative of c_k with respect to g_j is c_(k-j).
    store(work, (_TERMS,), 1.0)
    series, first, second = splat(1.0), splat(m), splat(m * (m + 1.0))
    moment, converged = 1.0, False
    for k in range(1, _MOST_TERMS + 1):
        shape = m + 2 * k
        moment *= (shape - 2.0) * (shape - 1.0) / (m * m)
        c = splat(0.0)
        for j in range(1, min(k, powers) + 1):
            earlier = load(work, (_TERMS + k - j,))
            c += load(work, (_POWERS + j,)) * earlier
            store(work, (_PULLS + j,), load(work, (_PULLS + j,)) + moment * earlier)
        c *= 1.0 / k
        store(work, (_TERMS + k,), c)
        term = moment * c
        series += term
        first += shape * term
        second += shape * (shape + 1.0) * term
        if not largest(series) < 1e200:
            break
        if largest(maximum(term, 0.0 - term) - _TOLERANCE * series) < 0.0:
            converged = True
            break

    scale = typical / m
    mean = scale * first / series
    for j in range(1, powers + 1):
        store(work, (_PULLS + j,), load(work, (_PULLS + j,)) * (2 * j * _LOG_SINHC[j]))
    per_series = typical / series
    for e in range(len(copies)):
        value = load(a, (e,))
        x = value * typical
        square, bend = x * x, load(work, (_PULLS + powers,))
        for j in range(powers - 1, 0, -1):
            bend = bend * square + load(work, (_PULLS + j,))
        store(slopes, (e,), copies[e] * (1.0 / value - 0.5 * mean + bend * x * per_series))

    log_j = LOG_2 * logs + log(product * series) + (math.lgamma(m) - m * math.log(m))
    return converged, log_j, mean, scale * scale * second / series


@inlined
def _peak(b: Lanes, z: Lanes, m: float, a: np.ndarray, copies: np.ndarray) -> tuple[Lanes, Lanes]:
    """The integrand's peak in log z, and its curvature there, from a z to the left of it.

    The peak is where sum_l a_l / expm1(a_l z) = b. The logarithm of the left side is convex and
    falling, so Newton's method climbs to it without overshooting.
    """
    curvature = splat(m)
    for _ in range(100):
        pull, curvature = splat(0.0), splat(0.0)
        for e in range(len(copies)):
            x = load(a, (e,)) * z
            share = x / expm1(x)
            pull += copies[e] * share
            curvature += copies[e] * share * (x + share)
        gap = log(pull / (b * z))
        if not largest(gap) * math.sqrt(m) > 0.05:
            break
        z *= 1.0 + gap * pull / curvature
    return z, curvature


@inlined
def _quadrature(
    b: Lanes, typical: Lanes, m: float, a: np.ndarray, copies: np.ndarray, slopes: np.ndarray
) -> tuple[Lanes, Lanes, Lanes]:
    """The trapezoid rule in log z, outward from the peak until the integrand has vanished."""
    peak, curvature = _peak(b, typical, m, a, copies)
    # When nearly everyone dies together the top is flat, and the left edge, whose width is
    # about 1 / log m, sets the step.
    step = minimum(0.7 / sqrt(curvature + 5.0), 0.42 / (1.0 + math.log(m)))
    for e in range(len(copies)):
        store(slopes, (e,), 0.0)

    area, first, second, log_top = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for direction in (1, -1):
        for count in range(0 if direction == 1 else 1, _MOST_STEPS):
            z = peak * exp(direction * count * step)
            product, logs = splat(1.0), splat(0.0)
            for e in range(len(copies)):
                odds = expm1(load(a, (e,)) * z)
                product, logs = _times(product, logs, odds / (1.0 + odds), copies[e])
            log_height = LOG_2 * logs + log(product) - b * z
            if count == 0:
                log_top = log_height
            height = exp(log_height - log_top)
            if not largest(height) > _TOLERANCE:
                break
            area += height
            first += height * z
            second += height * z * z
            for e in range(len(copies)):
                slope = height * z / expm1(load(a, (e,)) * z)
                store(slopes, (e,), load(slopes, (e,)) + slope)

    for e in range(len(copies)):
        store(slopes, (e,), copies[e] * load(slopes, (e,)) / area)
    return log_top + log(step * area), first / area, second / area
