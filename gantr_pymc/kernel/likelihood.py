"""Proposition 1: the marginal log-likelihood and its gradient, in one pass.

With b = alpha + <Q_j, V> and a_l = <f_l, V> for the events l at break point j,

    log L = - gamma sum_j sum_c dkappa_cj mean_m log1p(<R_j, V_cm> / alpha)
            + sum over event times of log(gamma sum_c kappa_c'(T_j) mean_m J(b, {a_l})).

A time profile multiplies the rates at each break point. A component whose base measure is exactly
zero there is skipped, and the derivative with respect to that zero is not to be used.
"""

import math

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.elementary import total_log1p
from gantr_pymc.kernel.jumps import Jump, empty_jump, weigh_observed_jump
from gantr_pymc.kernel.lanes import WIDTH, load, store, total
from gantr_pymc.kernel.risk_sets import RiskSets, sum_outlived
from gantr_pymc.kernel.runs import expand_runs
from gantr_pymc.kernel.timeline import (
    TIED,
    Slopes,
    Timeline,
    count_events,
    lay_out,
    project,
    pull_back,
    rescale,
)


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
    d = Slopes(
        np.zeros(line.nodes.shape),
        np.zeros(line.mass.shape),
        np.zeros(line.density.shape),
        np.zeros(line.survivors.shape),
        np.zeros(line.at_risk.shape),
        np.zeros(line.event_rates.shape),
    )
    value, d_log_gamma = -math.inf, 0.0
    possible = 0.0 < alpha < math.inf and 0.0 < gamma < math.inf
    possible &= _is_valid(rates) & _is_valid(scores) & _is_valid(profile)
    if possible and _is_valid(line.mass) and _is_valid(line.density):
        value, d_log_gamma = _sweep(line, d)

    d_profile = np.zeros(profile.shape)
    d_rates = _pull_profile(line, d, rates, sets, d_profile)

    components, count, risks = scores.shape
    blocks = len(line.nodes) // components
    d_scores, d_alpha = np.empty(scores.shape), 0.0
    for c in range(components):
        for m in range(count):
            for i in range(risks):
                d_scores[c, m, i] = d.nodes[c * blocks + m // WIDTH, i, m % WIDTH] / alpha
                d_alpha -= d_scores[c, m, i] * scores[c, m, i] / alpha

    d_increments, d_densities, d_gamma = d.mass, d.density, d_log_gamma / gamma
    rescale(d_increments, gamma / count)
    rescale(d_densities, gamma / count)
    if not math.isfinite(value + d_alpha + d_gamma):
        value, d_alpha, d_gamma = -math.inf, 0.0, 0.0
        d_rates[:] = d_scores[:] = d_increments[:] = d_densities[:] = d_profile[:] = 0.0
    return value, d_rates, d_scores, d_increments, d_densities, d_profile, d_alpha, d_gamma


@compiled
def _pull_profile(
    line: Timeline, d: Slopes, rates: np.ndarray, sets: RiskSets, d_profile: np.ndarray
) -> np.ndarray:
    """Fill ``d_profile``, and return the derivatives for the rates before the profile."""
    width, risks, d_plain = line.nodes.shape[1], rates.shape[1], np.empty_like(line.plain_survivors)
    for j, piece in enumerate(line.piece):
        for own in range(width):
            # R_j is Q_j plus the events, so they share its derivative.
            slope = d.survivors[j, own] + d.at_risk[j, own]
            for i in range(own, risks, width):
                d_profile[piece, i] += slope * line.plain_survivors[j, i]
                d_plain[j, i] = slope * line.profile[piece, i]
    d_rates = sum_outlived(d_plain, sets)
    for e, row in enumerate(sets.event_rows):
        j = sets.stop[row]
        for own in range(width):
            slope = d.event_rates[e, own] + line.copies[e] * d.at_risk[j, own]
            for i in range(own, risks, width):
                d_profile[line.piece[j], i] += slope * rates[row, i]
                d_rates[row, i] += slope * line.profile[line.piece[j], i]
    return d_rates


@inlined
def _is_valid(values: np.ndarray) -> bool:
    valid = True
    for value in values.flat:
        valid &= (value >= 0.0) & (value < math.inf)
    return valid


@compiled
def _sweep(line: Timeline, d: Slopes) -> tuple[float, float]:
    """The log-likelihood and its derivative with respect to log gamma. Fills ``d``."""
    done, exponent, value = expand_runs(line, d)
    exponent += _laplace_exponent(line, d, done)
    event_times = 0
    for j in range(len(line.mass)):
        event_times += line.offsets[j + 1] > line.offsets[j]
    value += _single_events(line, d, done, np.empty((2, len(line.nodes), WIDTH)))
    value += _tied_events(line, d, empty_jump(line))
    return value - exponent, event_times - exponent


@inlined
def _laplace_exponent(line: Timeline, d: Slopes, done: np.ndarray) -> float:
    """The gamma Laplace exponent at R_j, summed over the intervals that are not yet done."""
    nodes, at_risk = line.nodes, line.at_risk
    exponent = 0.0
    for j in range(len(line.mass)):
        if done[j]:
            continue
        for block, c in enumerate(line.component):
            mass = line.mass[j, c]
            if mass == 0.0:
                continue
            exposed = project(at_risk, j, nodes, block)
            logs = total_log1p(exposed)
            exponent += mass * logs
            d.mass[j, c] -= logs
            pull_back(-mass / (1.0 + exposed), at_risk, d.at_risk, j, nodes, d.nodes, block)
    return exponent


@inlined
def _single_events(line: Timeline, d: Slopes, done: np.ndarray, work: np.ndarray) -> float:
    """The terms of the times with one event, where J = log1p(a / b)."""
    nodes, rates, survivors = line.nodes, line.event_rates, line.survivors
    ratios, inverses = work[0], work[1]
    value = 0.0
    for j in range(len(line.density)):
        e = line.offsets[j]
        if done[j] or count_events(line.offsets, line.copies, j) != 1:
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
def _tied_events(line: Timeline, d: Slopes, jump: Jump) -> float:
    """The terms of the times with several events."""
    nodes, value = line.nodes, 0.0
    for j in range(len(line.density)):
        if count_events(line.offsets, line.copies, j) != TIED:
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
