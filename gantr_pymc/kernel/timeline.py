"""The data and one set of parameter values, laid out along the break points.

Alpha enters the model only through V / alpha, gamma only as a factor of the base measure, and the
time profile only as a factor of the rates. All three are absorbed here, so the rest of the kernel
works as if they were one.

Scores may have fewer coordinates than there are risks. Of w coordinates, risk i then takes i mod w.
Rates are summed by coordinate, so that what follows costs no more for many risks than for w.
"""

from typing import NamedTuple

import numpy as np

from gantr_pymc.backend.jit import borrowing, compiled, inlined
from gantr_pymc.backend.lanes import WIDTH, Lanes, load
from gantr_pymc.kernel.risk_sets import RiskSets, accumulate


class Timeline(NamedTuple):
    """What every kernel reads. An axis of the k break points has zeros to fill whole lanes.

    Attributes
    ----------
    nodes : (blocks, w, WIDTH)
        V / alpha. Each component fills whole blocks; spare lanes are zero and add nothing.
    component : (blocks,) int
        The mixture component of each block.
    mass, density : (components, k)
        gamma / M times the base measure's increment up to, and density at, each break point.
    survivors, leaving : (w, k)
        Q_j, the summed rates of those who outlive the break point, and the same for its events.
        The risk set R_j is the two together.
    deaths : (k,)
        How many subjects have an event there.
    event_rates : (w, events)
        The rates of the rows that end in an event, in order of time.
    copies : (events,)
        How many subjects each of those rows stands for.
    offsets : (k + 1,) int
        The events at break point j are those from ``offsets[j]`` up to ``offsets[j + 1]``.
    profile, piece : (pieces, d) and (k,) int
        The rates at break point j have been multiplied by ``profile[piece[j]]``.
    plain : (d, k)
        Each risk's Q_j before that. It is not set where the profile is zero.
    """

    nodes: np.ndarray
    component: np.ndarray
    mass: np.ndarray
    density: np.ndarray
    survivors: np.ndarray
    leaving: np.ndarray
    deaths: np.ndarray
    event_rates: np.ndarray
    copies: np.ndarray
    offsets: np.ndarray
    profile: np.ndarray
    piece: np.ndarray
    plain: np.ndarray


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

    Rates are (d, n), scores (components, M, w), the base measure's increments and densities
    (k, components), and the profile (pieces, d).
    """
    (components, count, width), risks = scores.shape, len(rates)
    k, events = len(sets.piece), len(sets.event_rows)
    if rates.shape[1] != len(sets.stop) or risks < width:
        raise ValueError("rates needs one row per subject and one column per score coordinate")
    if increments.shape != (k, components) or densities.shape != (k, components):
        raise ValueError("the base measure needs one column per component of the scores")
    if profile.shape[1] != risks or len(profile) <= sets.piece[-1]:
        raise ValueError("the profile needs one row more than it has cuts, and a column per risk")

    blocks = -(-count // WIDTH)
    nodes = np.zeros((components * blocks, width, WIDTH))
    component, plain = np.empty(len(nodes), np.int64), np.empty((risks, k))
    padded = -(-k // WIDTH) * WIDTH
    mass, density = np.zeros((components, padded)), np.zeros((components, padded))
    for c in range(components):
        for j in range(k):
            mass[c, j] = increments[j, c] * (gamma / count)
            density[c, j] = densities[j, c] * (gamma / count)
        for m in range(count):
            component[c * blocks + m // WIDTH] = c
            for i in range(width):
                nodes[c * blocks + m // WIDTH, i, m % WIDTH] = scores[c, m, i] / alpha
    sums = np.zeros((width, padded)), np.zeros((width, padded)), np.zeros(padded)
    by_event = np.zeros((width, events)), np.empty(events), sets.offsets
    line = Timeline(nodes, component, mass, density, *sums, *by_event, profile, sets.piece, plain)
    _sum_rates(line, rates, sets, np.empty(len(sets.moves) + 1))
    return line


@borrowing
def _sum_rates(line: Timeline, rates: np.ndarray, sets: RiskSets, totals: np.ndarray) -> None:
    for i in range(len(rates)):
        own, summed = i % len(line.survivors), False
        survivors, event_rates = line.survivors[own], line.event_rates[own]
        for piece in range(len(sets.bounds) - 1):
            first, last, factor = sets.bounds[piece], sets.bounds[piece + 1], line.profile[piece, i]
            if factor == 0.0:
                continue
            if not summed:  # only as far back as this risk is felt
                accumulate(rates[i], sets.movers[: sets.changes[first]], sets.moves, totals)
                summed = True
            for j in range(first, last):
                line.plain[i, j] = summed_rate = max(totals[sets.changes[j]], 0.0)
                survivors[j] += factor * summed_rate
            for e in range(sets.offsets[first], sets.offsets[last]):
                event_rates[e] += factor * rates[i, sets.event_rows[e]]
    for e, row in enumerate(sets.event_rows):
        j, line.copies[e] = sets.stop[row], sets.weights[row]
        line.deaths[j] += sets.weights[row]
        for own in range(len(line.leaving)):
            line.leaving[own, j] += sets.weights[row] * line.event_rates[own, e]


@inlined
def project(vectors: np.ndarray, at: int, nodes: np.ndarray, block: int) -> Lanes:
    """<vectors[:, at], V> for each node V of a block."""
    value = vectors[0, at] * load(nodes, (block, 0))
    for i in range(1, nodes.shape[1]):
        value += vectors[i, at] * load(nodes, (block, i))
    return value


@inlined
def exposure(line: Timeline, j: int, block: int) -> Lanes:
    """1 + <R_j, V> for each node V of a block."""
    outliving = project(line.survivors, j, line.nodes, block)
    return 1.0 + outliving + project(line.leaving, j, line.nodes, block)
