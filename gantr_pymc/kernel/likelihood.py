"""Proposition 1: the marginal log-likelihood and its gradient, in one pass.

With b = alpha + <Q_j, V> and a_l = <f_l, V> for the events l at break point j,

    log L = - gamma sum_j sum_c dkappa_cj mean_m log1p(<R_j, V_cm> / alpha)
            + sum over event times of log(gamma sum_c kappa_c'(T_j) mean_m J(b, {a_l})).

A time profile multiplies the rates at each break point. Where it or the base measure is exactly
zero the work is skipped, and the derivative with respect to that zero is not to be used.
"""

import math
from typing import NamedTuple

import numpy as np

from gantr_pymc.backend.elementary import log, log1p
from gantr_pymc.backend.jit import borrowing, compiled, inlined
from gantr_pymc.backend.lanes import WIDTH, Lanes, add, largest, load, maximum, splat, store, total
from gantr_pymc.kernel.jumps import Jump, empty_jump, weigh_jump
from gantr_pymc.kernel.risk_sets import RiskSets
from gantr_pymc.kernel.timeline import Timeline, lay_out

# The logarithm of a product that is safely short of overflow.
_LONGEST_PRODUCT = 690.0


class _Slopes(NamedTuple):
    """Derivatives with respect to the arrays of a `Timeline` that have the same names."""

    nodes: np.ndarray
    mass: np.ndarray
    density: np.ndarray
    survivors: np.ndarray
    leaving: np.ndarray
    event_rates: np.ndarray


@compiled
def log_likelihood(
    rates: np.ndarray,
    scores: np.ndarray,
    increments: np.ndarray,
    densities: np.ndarray,
    profile: np.ndarray,
    alpha: float,
    gamma: float,
    sets: RiskSets,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, float]:
    """The log-likelihood, then its derivative with respect to each of the first seven arguments.

    Shapes are as in `lay_out`. Impossible values give -inf and zero derivatives.
    """
    line = lay_out(rates, scores, increments, densities, profile, alpha, gamma, sets)
    d = _Slopes(
        np.zeros(line.nodes.shape),
        np.zeros(line.mass.shape),
        np.zeros(line.density.shape),
        np.zeros(line.survivors.shape),
        np.zeros(line.leaving.shape),
        np.zeros(line.event_rates.shape),
    )
    (components, count, width), value = scores.shape, -math.inf
    scaled, d_scaled = np.empty(scores.shape), np.zeros((components * count, width, WIDTH))
    for at, score in enumerate(scores.flat):
        scaled.flat[at] = score / alpha
    possible = 0.0 < alpha < math.inf and 0.0 < gamma < math.inf
    possible &= _is_valid(rates) & _is_valid(profile) & _is_valid(scaled.reshape(-1, width))
    if possible and _is_valid(line.mass) and _is_valid(line.density):
        value = _sweep(line, d, scaled, d_scaled, np.empty((2, components * count, WIDTH)))
        jump, nobody = empty_jump(sets.offsets, len(line.nodes)), np.zeros((width, 1))
        for j in range(len(sets.piece)):
            if line.deaths[j] > 1.0:
                value += weigh_jump(line, j, nobody, False, jump)
                _pull_tie(line, d, j, jump)

    d_rates, d_profile = np.empty(rates.shape), np.zeros(profile.shape)
    _pull_rates(line, d, rates, sets, d_rates, d_profile, np.empty(len(sets.piece) + 1))
    d_increments, d_densities = np.empty(increments.shape), np.empty(increments.shape)
    d_scores, d_alpha, d_gamma, blocks = np.empty(scores.shape), 0.0, 0.0, -(-count // WIDTH)
    for c in range(components):
        for m in range(count):
            for i in range(width):
                slope = total(load(d_scaled, (c * count + m, i)))
                d_scores[c, m, i] = (slope + d.nodes[c * blocks + m // WIDTH, i, m % WIDTH]) / alpha
                d_alpha -= d_scores[c, m, i] * scaled[c, m, i]
        for j in range(len(sets.piece)):
            d_increments[j, c] = d.mass[c, j] * (gamma / count)
            d_densities[j, c] = d.density[c, j] * (gamma / count)
            d_gamma += d.mass[c, j] * line.mass[c, j] + d.density[c, j] * line.density[c, j]
    d_gamma /= gamma
    if not math.isfinite(value + d_alpha + d_gamma):
        value, d_alpha, d_gamma, d_scores = -math.inf, 0.0, 0.0, np.zeros(scores.shape)
        d_rates, d_profile = np.zeros(rates.shape), np.zeros(profile.shape)
        d_increments, d_densities = np.zeros(increments.shape), np.zeros(increments.shape)
    return value, d_rates, d_scores, d_increments, d_densities, d_profile, d_alpha, d_gamma


@borrowing
def _is_valid(values: np.ndarray) -> bool:
    faults = 0
    for value in values.flat:
        faults += not (value >= 0.0) & (value < math.inf)
    return faults == 0


@borrowing
def _sweep(
    line: Timeline, d: _Slopes, scores: np.ndarray, d_scores: np.ndarray, kept: np.ndarray
) -> float:
    """The Laplace exponent, and the terms of the times with one event, where J = log1p(a / b).

    Here the lanes are break points. With q = <Q_j, V>, and a the same for all the events at one, a
    component needs the sums of log1p(q + a) and of log1p(a / (1 + q)) over its nodes.
    """
    (components, count, width), value, highest = scores.shape, splat(0.0), 0.0
    for score in scores.flat:
        highest = max(highest, score)

    for j in range(0, len(line.deaths), WIDTH):
        deaths, bound = load(line.deaths, (j,)), splat(0.0)
        single = maximum(deaths * (2.0 - deaths), 0.0)  # one for one death, and else zero
        intensity = 1.0 - single
        for i in range(width):
            bound += load(line.survivors, (i, j)) + load(line.leaving, (i, j))
        # A sum of logarithms is that of a product, for as many factors as cannot overflow.
        factors = int(max(_LONGEST_PRODUCT / (1.0 + math.log(1.0 + highest * largest(bound))), 1.0))
        for c in range(components):
            logs, integrals = splat(0.0), splat(0.0)
            for start in range(0, count, factors):
                excess, gap = splat(0.0), splat(0.0)  # prod(1 + q) - 1, and what a adds to that
                for m in range(start, min(start + factors, count)):
                    q, a = splat(0.0), splat(0.0)
                    for i in range(width):
                        q += scores[c, m, i] * load(line.survivors, (i, j))
                        a += scores[c, m, i] * load(line.leaving, (i, j))
                    store(kept, (0, c * count + m), q)
                    store(kept, (1, c * count + m), a)
                    gap = gap * (1.0 + q + a) + (a * excess + a)
                    excess = excess * (1.0 + q) + q
                logs += log1p(excess + gap)
                integrals += log1p(gap / (1.0 + excess))
            value -= load(line.mass, (c, j)) * logs
            intensity += single * load(line.density, (c, j)) * integrals
            store(d.mass, (c, j), 0.0 - logs)
            store(d.density, (c, j), integrals)
        if not largest(0.0 - intensity) < 0.0:
            return -math.inf
        value += log(intensity)

        for c in range(components):
            mass, share = load(line.mass, (c, j)), single / intensity
            store(d.density, (c, j), share * load(d.density, (c, j)))
            share *= load(line.density, (c, j))
            for m in range(count):
                node = c * count + m
                b, a = 1.0 + load(kept, (0, node)), load(kept, (1, node))
                both = 1.0 / (b * (b + a))
                d_q, d_a = (0.0 - share * a - mass * b) * both, (share - mass) * b * both
                for i in range(width):
                    own = d_q * load(line.survivors, (i, j)) + d_a * load(line.leaving, (i, j))
                    add(d_scores, (node, i), own)
                    add(d.survivors, (i, j), d_q * scores[c, m, i])
                    add(d.leaving, (i, j), d_a * scores[c, m, i])
    return total(value)


@borrowing
def _pull_tie(line: Timeline, d: _Slopes, j: int, jump: Jump) -> None:
    """Add to ``d`` the gradient of the tie's term at break point j, by the chain rule."""
    for block, c in enumerate(line.component):
        if line.density[c, j] == 0.0:
            continue
        chance = load(jump.chance, (block,))
        d.density[c, j] += total(chance) / line.density[c, j]
        d_b = 0.0 - chance * load(jump.mean, (block,))
        _pull_back(d_b, line.survivors, d.survivors, j, line.nodes, d.nodes, block)
        for at, e in enumerate(range(np.int64(line.offsets[j]), np.int64(line.offsets[j + 1]))):
            d_a = line.copies[e] * chance * load(jump.slopes, (block, at))
            _pull_back(d_a, line.event_rates, d.event_rates, e, line.nodes, d.nodes, block)


@inlined
def _pull_back(
    slope: Lanes,
    vectors: np.ndarray,
    d_vectors: np.ndarray,
    at: int,
    nodes: np.ndarray,
    d_nodes: np.ndarray,
    block: int,
) -> None:
    """Pass the derivative with respect to `project`'s result on to its two factors."""
    for i in range(nodes.shape[1]):
        d_vectors[i, at] += total(slope * load(nodes, (block, i)))
        add(d_nodes, (block, i), slope * vectors[i, at])


@borrowing
def _pull_rates(
    line: Timeline,
    d: _Slopes,
    rates: np.ndarray,
    sets: RiskSets,
    d_rates: np.ndarray,
    d_profile: np.ndarray,
    running: np.ndarray,
) -> None:
    """The chain rule, from the gradient in the line's sums to that in rates and profile."""
    for i in range(len(rates)):
        own, so_far = i % len(line.survivors), 0.0
        d_survivors, d_leaving, d_event_rates = d.survivors[own], d.leaving[own], d.event_rates[own]
        for piece in range(len(sets.bounds) - 1):
            first, last, factor = sets.bounds[piece], sets.bounds[piece + 1], line.profile[piece, i]
            running[first : last + 1] = so_far
            slope = 0.0
            for j in range(first, last if factor else first):
                so_far += factor * d_survivors[j]
                running[j + 1] = so_far
                slope += d_survivors[j] * line.plain[i, j]
            d_profile[piece, i] = slope
        for row in range(len(sets.stop)):
            outlived = running[sets.stop[row]] - running[sets.start[row]]
            d_rates[i, row] = sets.weights[row] * outlived
        for piece in range(len(sets.bounds) - 1):
            first, last, factor = sets.bounds[piece], sets.bounds[piece + 1], line.profile[piece, i]
            slope = 0.0
            for e in range(sets.offsets[first], sets.offsets[last if factor else first]):
                row = sets.event_rows[e]
                each = d_event_rates[e] + line.copies[e] * d_leaving[sets.stop[row]]
                d_rates[i, row] += factor * each
                slope += each * rates[i, row]
            d_profile[piece, i] += slope
