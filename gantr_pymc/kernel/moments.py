"""The posterior mean and covariance of the measure's increment over each interval (Theorem 1)."""

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.jumps import empty_jump, weigh_observed_jump
from gantr_pymc.kernel.lanes import Lanes, load, total
from gantr_pymc.kernel.timeline import Timeline, project


@compiled
def increment_moments(line: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Means (k, d) and covariances (k, d, d) of mu over (T_j-1, T_j], which are independent."""
    (k, d), nodes, jump = line.at_risk.shape, line.nodes, empty_jump(line)
    means, covariances = np.zeros((k, d)), np.zeros((k, d, d))
    for j in range(k):
        if line.offsets[j + 1] > line.offsets[j]:
            weigh_observed_jump(line, j, jump)
            for block in range(len(nodes)):
                chance = load(jump.chance, (block,))
                first, second = load(jump.mean, (block,)), load(jump.second, (block,))
                _add_moments(chance * first, chance * second, nodes, block, means, covariances, j)
            for i in range(d):
                for other in range(d):
                    covariances[j, i, other] -= means[j, i] * means[j, other]

        for block, c in enumerate(line.component):
            if line.mass[j, c] > 0.0:
                scale = 1.0 / (1.0 + project(line.at_risk, j, nodes, block))
                first = line.mass[j, c] * scale
                _add_moments(first, first * scale, nodes, block, means, covariances, j)

        piece = line.piece[j]
        for i in range(d):
            means[j, i] *= line.profile[piece, i]
            for other in range(d):
                covariances[j, i, other] *= line.profile[piece, i] * line.profile[piece, other]
    return means, covariances


@inlined
def _add_moments(
    first: Lanes,
    second: Lanes,
    nodes: np.ndarray,
    block: int,
    means: np.ndarray,
    covariances: np.ndarray,
    j: int,
) -> None:
    for i in range(nodes.shape[1]):
        score = load(nodes, (block, i))
        means[j, i] += total(first * score)
        for other in range(nodes.shape[1]):
            covariances[j, i, other] += total(second * score * load(nodes, (block, other)))


@inlined
def hazard_moments(
    rates: np.ndarray, row: int, means: np.ndarray, covariances: np.ndarray, j: int
) -> tuple[float, float]:
    """The mean and variance of <rates[row], mu> over interval j."""
    mean = variance = 0.0
    for i in range(rates.shape[1]):
        mean += rates[row, i] * means[j, i]
        for other in range(rates.shape[1]):
            variance += rates[row, i] * rates[row, other] * covariances[j, i, other]
    return mean, variance
