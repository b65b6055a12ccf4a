"""The data and one set of parameter values, laid out along the break points.

Alpha enters the model only through V / alpha, gamma only as a factor of the base measure, and the
time profile only as a factor of the rates. All three are absorbed here, so the rest of the kernel
works as if they were one.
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
    profile, piece : (pieces, d) and (k,) int
        The rates at break point j have been multiplied by ``profile[piece[j]]``.
    plain_survivors : (k, d)
        Q_j before that.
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
    profile: np.ndarray
    piece: np.ndarray
    plain_survivors: np.ndarray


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
    profile: np.ndarray,
    alpha: float,
    gamma: float,
    sets: RiskSets,
) -> Timeline:
    """Arrange the arguments.

    Rates are (n, d), scores (components, M, d), the base measure's increments and densities
    (k, components), and the profile (pieces, d).

    For the likelihood alone, scores may have w < d coordinates, of which risk i takes i mod w. The
    line's rates are then summed by coordinate, which spares most of the work.
    """
    (components, count, d), risks = scores.shape, rates.shape[1]
    k, events = len(sets.offsets) - 1, len(sets.event_rows)
    if len(rates) != len(sets.stop) or risks < d:
        raise ValueError("rates needs one row per subject and one column per score coordinate")
    if increments.shape != (k, components) or densities.shape != (k, components):
        raise ValueError("the base measure needs one column per component of the scores")
    if profile.shape[1] != risks or len(profile) <= sets.piece[-1]:
        raise ValueError("the profile needs one row more than it has cuts, and a column per risk")

    blocks = -(-count // WIDTH)
    nodes = np.zeros((components * blocks, d, WIDTH))
    component = np.empty(len(nodes), np.int64)
    for c in range(components):
        for m in range(count):
            component[c * blocks + m // WIDTH] = c
            for i in range(d):
                nodes[c * blocks + m // WIDTH, i, m % WIDTH] = scores[c, m, i] / alpha

    line = Timeline(
        nodes,
        component,
        increments.copy(),
        densities.copy(),
        np.zeros((k, d)),
        np.zeros((k, d)),
        np.zeros((events, d)),
        np.empty(events),
        sets.offsets,
        profile,
        sets.piece,
        sum_survivors(rates, sets),
    )
    rescale(line.mass, gamma / count)
    rescale(line.density, gamma / count)
    _fill_rates(line, rates, sets)
    return line


@inlined
def _fill_rates(line: Timeline, rates: np.ndarray, sets: RiskSets) -> None:
    width, risks = line.nodes.shape[1], rates.shape[1]
    for j, piece in enumerate(line.piece):
        for own in range(width):
            for i in range(own, risks, width):
                line.survivors[j, own] += line.plain_survivors[j, i] * line.profile[piece, i]
            line.at_risk[j, own] = line.survivors[j, own]
    for e, row in enumerate(sets.event_rows):
        j, line.copies[e] = sets.stop[row], sets.weights[row]
        for own in range(width):
            for i in range(own, risks, width):
                line.event_rates[e, own] += rates[row, i] * line.profile[line.piece[j], i]
            line.at_risk[j, own] += line.copies[e] * line.event_rates[e, own]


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
