"""A tie's integral as a series, which suits events that are a modest part of the risk set.

1 - exp(-x) is x exp(-x / 2) sinhc(x / 2). The product of the sinhc factors is exp(sum_j g_j z^2j),
where g_j is a power sum of the a_l. Expanded as sum_k c_k z^2k, each term integrates against a
gamma density.
"""

import math

import numpy as np
from scipy.special import zeta

from gantr_pymc.backend.elementary import LOG_2, log
from gantr_pymc.backend.jit import borrowing, inlined
from gantr_pymc.backend.lanes import (
    Lanes,
    add,
    exponent,
    largest,
    load,
    mantissa,
    maximum,
    splat,
    store,
)

# The relative size of the last term kept. Less takes more terms.
_TOLERANCE = 1e-13
# Past these limits the quadrature takes over. Higher ones cost time and scratch memory.
MOST_POWERS = 24
_MOST_TERMS = 300

# log(sinh(x / 2) / (x / 2)) is the sum over j >= 1 of _LOG_SINHC[j] * x^(2 j).
_orders = np.arange(1, MOST_POWERS + 2)
_LOG_SINHC = np.r_[0.0, -zeta(2 * _orders) / _orders / (-4 * np.pi**2) ** _orders]

# Rows of the scratch memory that `sum_series` needs.
_POWERS, _PULLS, _TERMS = 0, MOST_POWERS + 1, 2 * (MOST_POWERS + 1)
WORK_ROWS = _TERMS + _MOST_TERMS + 1


@inlined
def powers_needed(x_max: float, x_mean: float, m: float) -> int:
    """How many power sums of x = a z carry the series to the tolerance."""
    # The higher terms move the integrand's mode to the right, by at most about this factor.
    x = x_max * (1.0 + x_max * x_mean / 10.0)
    size = m
    for j in range(1, MOST_POWERS + 2):
        size *= x * x * (m + 2 * j - 2) * (m + 2 * j - 1) / (m * m)
        if abs(_LOG_SINHC[j]) * size < _TOLERANCE:
            return max(j - 1, 1)
    return MOST_POWERS + 1


@inlined
def _times(product: Lanes, logs: Lanes, factor: Lanes, copies: float) -> tuple[Lanes, Lanes]:
    """Multiply a number held as product * 2^logs, safe from underflow, by factor^copies."""
    if copies != 1.0:
        return product, logs + (copies / LOG_2) * log(factor)
    product *= factor
    return mantissa(product), logs + exponent(product)


@borrowing
def sum_series(
    typical: Lanes,
    shape: float,
    powers: int,
    a: np.ndarray,
    copies: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
) -> tuple[bool, Lanes, Lanes, Lanes]:
    """Whether the series converged, and then log J and the moments, as `jumps.Jump` has them.

    To first order z is a gamma variable with this ``shape``, and with mean ``typical``.
    """
    for j in range(1, powers + 1):
        store(work, (_POWERS + j,), 0.0)
        store(work, (_PULLS + j,), 0.0)
    product, logs, m = splat(1.0), splat(0.0), 0.0
    for e in range(len(copies)):
        x = load(a, (e,)) * typical
        product, logs = _times(product, logs, x, copies[e])
        square, power, m = x * x, splat(copies[e]), m + copies[e]
        for j in range(1, powers + 1):
            power *= square
            add(work, (_POWERS + j,), power)
    for j in range(1, powers + 1):  # now j g_j
        store(work, (_POWERS + j,), load(work, (_POWERS + j,)) * (j * _LOG_SINHC[j]))

    # k c_k = sum_j j g_j c_(k-j), and the derivative of c_k with respect to g_j is c_(k-j).
    store(work, (_TERMS,), 1.0)
    series, first, second = splat(1.0), splat(shape), splat(shape * (shape + 1.0))
    moment, converged = 1.0, False
    for k in range(1, _MOST_TERMS + 1):
        order = shape + 2 * k
        moment *= (order - 2.0) * (order - 1.0) / (shape * shape)
        c = splat(0.0)
        for j in range(1, min(k, powers) + 1):
            earlier = load(work, (_TERMS + k - j,))
            c += load(work, (_POWERS + j,)) * earlier
            add(work, (_PULLS + j,), moment * earlier)
        c *= 1.0 / k
        store(work, (_TERMS + k,), c)
        term = moment * c
        series += term
        first += order * term
        second += order * (order + 1.0) * term
        if not largest(series) < 1e200:
            break
        if largest(maximum(term, 0.0 - term) - _TOLERANCE * series) < 0.0:
            converged = True
            break

    scale = typical / shape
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
        store(slopes, (e,), 1.0 / value - 0.5 * mean + bend * x * per_series)

    product *= series if m == shape else series / typical
    log_j = LOG_2 * logs + log(product) + (math.lgamma(shape) - shape * math.log(shape))
    return converged, log_j, mean, scale * scale * second / series
