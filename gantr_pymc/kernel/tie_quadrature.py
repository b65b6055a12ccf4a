"""A tie's integral by the trapezoid rule in log z, which suits any tie.

But for a factor a z, each event's part of the integrand is a smooth function of its a. So the many
events of a large tie are replaced by a few Chebyshev points, weighted to give the same sums.
"""

import math

import numpy as np

from gantr_pymc.backend.elementary import exp, expm1, log
from gantr_pymc.backend.jit import borrowing
from gantr_pymc.backend.lanes import Lanes, add, largest, load, maximum, minimum, splat, sqrt, store

# The rule stops where the integrand is this share of its mode's. Less takes more steps.
_TOLERANCE = 1e-13
# Compiled code cannot be interrupted, so its loops must end.
_MOST_STEPS = 10_000
# The interpolation's error is at most exp(-_DIGITS) for each event.
_DIGITS = 22.0
#: How many arrays of scratch memory `integrate` needs, each with a row for each event.
WORK_ARRAYS = 5


@borrowing
def integrate(
    b: Lanes,
    m: float,
    shape: float,
    a: np.ndarray,
    copies: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
) -> tuple[Lanes, Lanes, Lanes]:
    """log J and the moments, as `jumps.Jump` has them. Near zero the integrand is z^(shape - 1)."""
    points, weights, shares, series, places = work[0], work[1], work[2], work[3], work[4]
    log_product, least, most = splat(0.0), splat(math.inf), splat(0.0)
    for e in range(len(copies)):
        value = load(a, (e,))
        log_product += copies[e] * log(value)
        least, most = minimum(least, value), maximum(most, value)

    # On the scale log(1 + a reach), no singularity is nearer than pi / 4 for any z that matters.
    reach = (m + 8.0 * math.sqrt(m) + 30.0) / (2.0 * math.pi * b)
    low = log(1.0 + least * reach)
    span = log(1.0 + most * reach) - low + 1e-6
    needed = 1.0 + _DIGITS / math.asinh(math.pi / 2.0 / largest(span))
    condensed = 2.0 * needed < len(copies)
    count = int(needed) if condensed else len(copies)
    if condensed:
        for e in range(len(copies)):
            store(places, (e,), (log(1.0 + load(a, (e,)) * reach) - low) * (2.0 / span) - 1.0)
            store(slopes, (e,), copies[e])
        _analyse(places[: len(copies)], slopes, series[:count])
        for i in range(count):
            store(points, (i,), math.cos(math.pi * (i + 0.5) / count))
            store(
                a, (len(copies) + i,), expm1(low + span * (load(points, (i,)) + 1.0) * 0.5) / reach
            )
        _evaluate(series[:count], points[:count], weights)
    else:
        for e in range(count):
            store(weights, (e,), copies[e])

    few = a[len(copies) * condensed :][:count]
    log_rest, mean, second = _trapezoid(b, m, shape, few, weights, shares, series)
    if condensed:
        _analyse(points[:count], shares, series[:count])
        _evaluate(series[:count], places[: len(copies)], shares)
    for e in range(len(copies)):
        store(slopes, (e,), load(shares, (e,)) / load(a, (e,)))
    return log_product + log_rest, mean, second


@borrowing
def _trapezoid(
    b: Lanes,
    m: float,
    shape: float,
    a: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    work: np.ndarray,
) -> tuple[Lanes, Lanes, Lanes]:
    """The log of J over the product of the a, and the moments. ``shares`` gets E[x / expm1(x)]."""
    peak, curvature = _peak(b, m, a, weights)
    # When nearly everyone dies together the top is flat, and the left edge, whose width is
    # about 1 / log m, sets the step.
    step = minimum(0.7 / sqrt(curvature + 5.0), 0.42 / (1.0 + math.log(m)))
    for e in range(len(a)):
        store(shares, (e,), 0.0)

    area, first, second, log_top = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for direction in range(1, -2, -2):
        for count in range(0 if direction == 1 else 1, _MOST_STEPS):
            u = direction * count * step
            z = peak * exp(u)
            log_height = shape * u - b * z
            for e in range(len(a)):
                x = load(a, (e,)) * z
                scaled = x / (0.0 - expm1(0.0 - x))
                log_height -= load(weights, (e,)) * log(scaled)
                store(work, (e,), scaled - x)
            if count == 0:
                log_top = log_height
            height = exp(log_height - log_top)
            if not largest(height) > _TOLERANCE:
                break
            area += height
            first += height * z
            second += height * z * z
            for e in range(len(a)):
                add(shares, (e,), height * load(work, (e,)))

    for e in range(len(a)):
        store(shares, (e,), load(shares, (e,)) / area)
    return log_top + shape * log(peak) + log(step * area), first / area, second / area


@borrowing
def _peak(b: Lanes, m: float, a: np.ndarray, weights: np.ndarray) -> tuple[Lanes, Lanes]:
    """The integrand's mode in log z, and the curvature of its logarithm there.

    The mode is where sum_l a_l / expm1(a_l z) = b. The logarithm of the left side is convex and
    falling, so from the left Newton's method climbs to it without overshooting.
    """
    slope, curvature = b, splat(m)
    for e in range(len(a)):
        slope += 0.5 * load(weights, (e,)) * load(a, (e,))
    z = m / slope
    for _ in range(100):
        gradient, curvature = splat(0.0), splat(0.0)
        for e in range(len(a)):
            x = load(a, (e,)) * z
            share = x / expm1(x)
            gradient += load(weights, (e,)) * share
            curvature += load(weights, (e,)) * share * (x + share)
        gap = log(gradient / (b * z))
        if not largest(gap) * math.sqrt(m) > 0.05:
            break
        z *= 1.0 + gap * gradient / curvature
    return z, curvature


@borrowing
def _analyse(places: np.ndarray, values: np.ndarray, series: np.ndarray) -> None:
    """The sums of ``values`` times each Chebyshev polynomial, scaled as coefficients are."""
    for degree in range(len(series)):
        store(series, (degree,), 0.0)
    for e in range(len(places)):
        twice, now = 2.0 * load(places, (e,)), load(values, (e,)) * (2.0 / len(series))
        before = 0.5 * twice * now
        for degree in range(len(series)):
            add(series, (degree,), now)
            now, before = twice * now - before, now
    store(series, (0,), 0.5 * load(series, (0,)))


@borrowing
def _evaluate(series: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    """A Chebyshev series at some places, by Clenshaw's recurrence."""
    for e in range(len(places)):
        twice, now, later = 2.0 * load(places, (e,)), splat(0.0), splat(0.0)
        for degree in range(len(series) - 1, 0, -1):
            now, later = twice * now + (load(series, (degree,)) - later), now
        store(values, (e,), 0.5 * twice * now + (load(series, (0,)) - later))
