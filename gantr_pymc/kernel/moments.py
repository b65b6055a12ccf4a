"""The posterior mean and covariance of the measure's increment over each interval (Theorem 1)."""

import numpy as np

from gantr_pymc.backend.jit import compiled, inlined
from gantr_pymc.backend.lanes import Lanes, load, total
from gantr_pymc.kernel.jumps import Jump, weigh_jump
from gantr_pymc.kernel.timeline import Timeline, exposure


@compiled
def increment_moments(line: Timeline, jump: Jump) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means (k, d) and covariances (k, d, d) of mu over (T_j-1, T_j], which are independent.

    Each break point's events' factor of the log-likelihood, (k,), comes with them.
    """
    k, d, width = len(line.piece), line.profile.shape[1], len(line.survivors)
    means, covariances, factors = np.zeros((k, d)), np.zeros((k, d, d)), np.zeros(k)
    mean, covariance, nobody = np.empty(width), np.empty((width, width)), np.zeros((width, 1))
    for j, piece in enumerate(line.piece):
        if line.deaths[j]:
            factors[j] = weigh_jump(line, j, nobody, False, jump)
        _by_coordinate(line, j, jump, mean, covariance)
        for i in range(d):
            factor = line.profile[piece, i]
            means[j, i] = factor * mean[i % width]
            for other in range(d if factor else 0):
                both = factor * line.profile[piece, other]
                if both:
                    covariances[j, i, other] = both * covariance[i % width, other % width]
    return means, covariances, factors


@inlined
def _by_coordinate(
    line: Timeline, j: int, jump: Jump, mean: np.ndarray, covariance: np.ndarray
) -> None:
    """Interval j's moments by coordinate of the scores: its jump's plus its gamma part's."""
    mean[:], covariance[:] = 0.0, 0.0
    if line.deaths[j]:
        for block in range(len(line.nodes)):
            chance = load(jump.chance, (block,))
            first, second = load(jump.mean, (block,)), load(jump.second, (block,))
            _add_moments(chance * first, chance * second, line.nodes, block, mean, covariance)
        for i in range(len(mean)):
            for other in range(len(mean)):
                covariance[i, other] -= mean[i] * mean[other]
    for block, c in enumerate(line.component):
        scale = 1.0 / exposure(line, j, block)
        first = line.mass[c, j] * scale
        _add_moments(first, first * scale, line.nodes, block, mean, covariance)


@inlined
def _add_moments(
    first: Lanes,
    second: Lanes,
    nodes: np.ndarray,
    block: int,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> None:
    for i in range(len(mean)):
        score = load(nodes, (block, i))
        mean[i] += total(first * score)
        for other in range(len(mean)):
            covariance[i, other] += total(second * score * load(nodes, (block, other)))


@inlined
def hazard_moments(
    rates: np.ndarray, row: int, means: np.ndarray, covariances: np.ndarray, j: int
) -> tuple[float, float]:
    """The mean and variance of <rates[:, row], mu> over interval j."""
    mean = variance = 0.0
    for i in range(len(rates)):
        if means[j, i]:
            spread = 0.0
            for other in range(len(rates)):
                spread += rates[other, row] * covariances[j, i, other]
            mean, variance = mean + rates[i, row] * means[j, i], variance + rates[i, row] * spread
    return mean, variance
