"""The data and one set of parameter values, laid out along the break points.

Alpha enters the model only through V / alpha, and gamma only as a factor of the base measure.
Both are absorbed here, so the rest of the kernel works with alpha = gamma = 1.
"""

from typing import NamedTuple

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.lanes import WIDTH, Lanes, load, store, total
from gantr_pymc.kernel.risk_sets import RiskSets, sum_survivors


TIED = 2


class Timeline(NamedTuple):
    """What every kernel reads.

    Attributes
    ----------
    nodes : (blocks, d, WIDTH)
        V / alpha. Each component fills whole blocks; spare lanes are zero and add nothing.
    component : (blocks,) int
        The mixture component of each block.
    mass, density : (k, components)
        gamma / M times the base measure's increment up to, and density at, each break point.
    survivors : (k, d)
        Q_j, the summed rates of those who outlive the break point.
    at_risk : (k, d)
        R_j, which is Q_j plus the rates of the events there.
    event_rates : (events, d)
        The rates of the rows that end in an event, in order of time.
    copies : (events,)
        How many subjects each of those rows stands for.
    offsets : (k + 1,) int
        The events at break point j are those from ``offsets[j]`` up to ``offsets[j + 1]``.
    """

    nodes: np.ndarray
    component: np.ndarray
    mass: np.ndarray
    density: np.ndarray
    survivors: np.ndarray
    at_risk: np.ndarray
    event_rates: np.ndarray
    copies: np.ndarray
    offsets: np.ndarray


class Slopes(NamedTuple):
    """Derivatives with respect to the arrays of a `Timeline` that have the same names."""

    nodes: np.ndarray
    mass: np.ndarray
    density: np.ndarray
    survivors: np.ndarray
    at_risk: np.ndarray
    event_rates: np.ndarray


@compiled
def lay_out(
    rates: np.ndarray,
    scores: np.ndarray,
    increments: np.ndarray,
    densities: np.ndarray,
    alpha: float,
    gamma: float,
    sets: RiskSets,
) -> Timeline:
    """Arrange rates (n, d), scores (components, M, d) and the base measure (k, components)."""
    components, count, d = scores.shape
    k, events = len(sets.offsets) - 1, len(sets.event_rows)
    if rates.shape != (len(sets.stop), d):
        raise ValueError("rates needs one row per subject and one column per score coordinate")
    if increments.shape != (k, components) or densities.shape != (k, components):
        raise ValueError("the base measure needs one column per component of the scores")

    blocks = -(-count // WIDTH)
    nodes = np.zeros((components * blocks, d, WIDTH))
    component = np.empty(len(nodes), np.int64)
    for c in range(components):
        for m in range(count):
            component[c * blocks + m // WIDTH] = c
            for i in range(d):
                nodes[c * blocks + m // WIDTH, i, m % WIDTH] = scores[c, m, i] / alpha

    survivors = sum_survivors(rates, sets)
    at_risk = survivors.copy()
    event_rates, copies = np.empty((events, d)), np.empty(events)
    for e, row in enumerate(sets.event_rows):
        copies[e] = sets.weights[row]
        for i in range(d):
            event_rates[e, i] = rates[row, i]
            at_risk[sets.stop[row], i] += copies[e] * rates[row, i]

    # Every array is new, so one compiled kernel serves inputs of any layout.
    mass, density, offsets = increments.copy(), densities.copy(), sets.offsets.copy()
    rescale(mass, gamma / count)
    rescale(density, gamma / count)
    return Timeline(
        nodes, component, mass, density, survivors, at_risk, event_rates, copies, offsets
    )


@inlined
def rescale(matrix: np.ndarray, factor: float) -> None:
    """Multiply in place. The operator would take much longer to compile."""
    for at in range(matrix.size):
        matrix.flat[at] *= factor


@inlined
def count_events(offsets: np.ndarray, copies: np.ndarray, j: int) -> int:
    """How many subjects have an event at break point j: 0, 1, or `TIED` for more."""
    rows = offsets[j + 1] - offsets[j]
    return TIED if rows > 1 or (rows == 1 and copies[offsets[j]] > 1.0) else rows


@inlined
def project(vectors: np.ndarray, row: int, nodes: np.ndarray, block: int) -> Lanes:
    """<vectors[row], V> for each node V of a block."""
    value = vectors[row, 0] * load(nodes, (block, 0))
    for i in range(1, nodes.shape[1]):
        value += vectors[row, i] * load(nodes, (block, i))
    return value


@inlined
def pull_back(
    slope: Lanes,
    vectors: np.ndarray,
    d_vectors: np.ndarray,
    row: int,
    nodes: np.ndarray,
    d_nodes: np.ndarray,
    block: int,
) -> None:
    """Pass the derivative with respect to `project`'s result on to its two factors."""
    for i in range(nodes.shape[1]):
        d_vectors[row, i] += total(slope * load(nodes, (block, i)))
        store(d_nodes, (block, i), load(d_nodes, (block, i)) + slope * vectors[row, i])
