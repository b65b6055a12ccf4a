"""Proposition 1: the marginal log-likelihood and its gradient, in one pass.

With b = alpha + <Q_j, V> and a_l = <f_l, V> for the events l at break point j,

    log L = - gamma sum_j sum_c dkappa_cj mean_m log1p(<R_j, V_cm> / alpha)
            + sum over event times of log(gamma sum_c kappa_c'(T_j) mean_m J(b, {a_l})).

A component whose base measure is exactly zero at a break point is skipped there, and the
derivative with respect to that zero is reported as zero.
"""

import math
from typing import NamedTuple

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.elementary import total_log1p
from gantr_pymc.kernel.jumps import empty_jump, weigh_observed_jump
from gantr_pymc.kernel.lanes import WIDTH, load, store, total
from gantr_pymc.kernel.risk_sets import RiskSets, sum_outlived
from gantr_pymc.kernel.timeline import Timeline, is_tied, lay_out, project, pull_back, scaled


class _Slopes(NamedTuple):
    """Derivatives with respect to the arrays of a `Timeline` that have the same names."""

    nodes: np.ndarray
    mass: np.ndarray
    density: np.ndarray
    survivors: np.ndarray
    event_rates: np.ndarray


@compiled
def log_likelihood(
    rates: np.ndarray,
    scores: np.ndarray,
    increments: np.ndarray,
    densities: np.ndarray,
    alpha: float,
    gamma: float,
    sets: RiskSets,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, float]:
    """The log-likelihood, then its derivative with respect to each of the first six arguments.

    Shapes are as in `lay_out`. Impossible values give -inf and zero derivatives.
    """
    line = lay_out(rates, scores, increments, densities, alpha, gamma, sets)
    d = _Slopes(
        np.zeros(line.nodes.shape),
        np.zeros(line.mass.shape),
        np.zeros(line.density.shape),
        np.zeros(line.survivors.shape),
        np.zeros(line.event_rates.shape),
    )
    value, d_log_gamma = -math.inf, 0.0
    possible = 0.0 < alpha < math.inf and 0.0 < gamma < math.inf
    possible &= _is_valid(rates) & _is_valid(scores) & _is_valid(line.mass)
    if possible and _is_valid(line.density):
        value, d_log_gamma = _sweep(line, d)

    d_rates = sum_outlived(d.survivors, sets)
    for e, row in enumerate(sets.event_rows):
        for i in range(d_rates.shape[1]):
            d_rates[row, i] += d.event_rates[e, i]

    components, count, risks = scores.shape
    blocks = len(line.nodes) // components
    d_scores, d_alpha = np.empty(scores.shape), 0.0
    for c in range(components):
        for m in range(count):
            for i in range(risks):
                d_scores[c, m, i] = d.nodes[c * blocks + m // WIDTH, i, m % WIDTH] / alpha
                d_alpha -= d_scores[c, m, i] * scores[c, m, i] / alpha

    share, d_gamma = gamma / count, d_log_gamma / gamma
    d_increments, d_densities = scaled(d.mass, share), scaled(d.density, share)
    if not math.isfinite(value + d_alpha + d_gamma):
        value, d_alpha, d_gamma = -math.inf, 0.0, 0.0
        d_rates[:] = d_scores[:] = d_increments[:] = d_densities[:] = 0.0
    return value, d_rates, d_scores, d_increments, d_densities, d_alpha, d_gamma


@inlined
def _is_valid(values: np.ndarray) -> bool:
    valid = True
    for value in values.ravel():
        valid &= (value >= 0.0) & (value < math.inf)
    return valid


@compiled
def _sweep(line: Timeline, d: _Slopes) -> tuple[float, float]:
    """The log-likelihood and its derivative with respect to log gamma. Fills ``d``."""
    exponent = _laplace_exponent(line, d)
    event_times = 0
    for j in range(len(line.mass)):
        event_times += line.offsets[j + 1] > line.offsets[j]
    value = _single_events(line, d) + _tied_events(line, d) - exponent
    return value, event_times - exponent


@inlined
def _laplace_exponent(line: Timeline, d: _Slopes) -> float:
    """The gamma Laplace exponent at R_j, summed over the intervals."""
    nodes, at_risk = line.nodes, line.at_risk
    exponent = 0.0
    for j in range(len(line.mass)):
        for block, c in enumerate(line.component):
            mass = line.mass[j, c]
            if mass == 0.0:
                continue
            exposed = project(at_risk, j, nodes, block)
            logs = total_log1p(exposed)
            exponent += mass * logs
            d.mass[j, c] -= logs
            pull_back(-mass / (1.0 + exposed), at_risk, d.survivors, j, nodes, d.nodes, block)
        # R_j is Q_j plus the events, so they share its derivative.
        for e in range(line.offsets[j], line.offsets[j + 1]):
            for i in range(nodes.shape[1]):
                d.event_rates[e, i] = line.copies[e] * d.survivors[j, i]
    return exponent


@inlined
def _single_events(line: Timeline, d: _Slopes) -> float:
    """The terms of the times with one event, where J = log1p(a / b)."""
    nodes, rates, survivors = line.nodes, line.event_rates, line.survivors
    ratios, inverses = np.empty((len(nodes), WIDTH)), np.empty((len(nodes), WIDTH))
    value = 0.0
    for j in range(len(line.density)):
        e = line.offsets[j]
        if line.offsets[j + 1] == e or is_tied(line, j):
            continue
        intensity = 0.0
        for block, c in enumerate(line.component):
            if line.density[j, c] > 0.0:
                a, b = project(rates, e, nodes, block), 1.0 + project(survivors, j, nodes, block)
                ratio = a / b
                integrals = total_log1p(ratio)
                intensity += line.density[j, c] * integrals
                d.density[j, c] += integrals
                store(ratios, (block,), ratio)
                store(inverses, (block,), 1.0 / (a + b))
        value += math.log(intensity)

        per_intensity = 1.0 / intensity
        for c in range(d.density.shape[1]):
            d.density[j, c] *= per_intensity
        for block, c in enumerate(line.component):
            if line.density[j, c] > 0.0:
                d_a = (line.density[j, c] * per_intensity) * load(inverses, (block,))
                d_b = 0.0 - d_a * load(ratios, (block,))
                pull_back(d_a, rates, d.event_rates, e, nodes, d.nodes, block)
                pull_back(d_b, survivors, d.survivors, j, nodes, d.nodes, block)
    return value


@inlined
def _tied_events(line: Timeline, d: _Slopes) -> float:
    """The terms of the times with several events."""
    nodes, jump = line.nodes, empty_jump(line)
    value = 0.0
    for j in range(len(line.density)):
        if not is_tied(line, j):
            continue
        value += weigh_observed_jump(line, j, jump)
        for block, c in enumerate(line.component):
            if line.density[j, c] == 0.0:
                continue
            chance = load(jump.chance, (block,))
            d.density[j, c] += total(chance) / line.density[j, c]
            d_b = 0.0 - chance * load(jump.mean, (block,))
            pull_back(d_b, line.survivors, d.survivors, j, nodes, d.nodes, block)
            for e in range(line.offsets[j], line.offsets[j + 1]):
                d_a = chance * load(jump.slopes, (block, e - line.offsets[j]))
                pull_back(d_a, line.event_rates, d.event_rates, e, nodes, d.nodes, block)
    return value
