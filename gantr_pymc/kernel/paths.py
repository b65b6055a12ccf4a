"""Quick draws of the measure from its posterior (Theorem 1), for a base with one component.

Along a run of break points where the risk set barely changes, the increments are sums of many like
terms z V. One gamma variable stands for the sum of the z, and the scores are replaced by their
mean, moved some way to a random one of them. That keeps the sum's mean and covariance. A tie's size
is a gamma variable with its first two moments.
"""

import math

import numpy as np
from numpy.random import Generator

from gantr_pymc.backend.jit import compiled, inlined
from gantr_pymc.backend.lanes import WIDTH, largest, load, splat, store, total
from gantr_pymc.kernel.jumps import Jump, empty_jump, weigh_jump
from gantr_pymc.kernel.risk_sets import RiskSets
from gantr_pymc.kernel.timeline import Timeline, lay_out, project

# How much 1 + <R, V> may change along a run. The error of the mean is a twelfth of its square.
_RUN = 0.02


@compiled
def draw_steps(
    arguments: tuple, sets: RiskSets, cells: np.ndarray, steps: np.ndarray, rng: Generator
) -> None:
    """Add the increments of one path for each draw to ``steps``, which is (draws, cells, d).

    ``arguments`` are those of `lay_out`, each with a first axis of draws. What accrues over
    interval j goes to ``cells[0, j]`` and its jump to ``cells[1, j]``, unless that is negative.
    """
    rates, scores, increments, densities, profile, alpha, gamma = arguments
    jump = empty_jump(sets.offsets, -(-scores.shape[2] // WIDTH))
    nobody, work = np.zeros((scores.shape[3], 1)), np.empty((2, scores.shape[3], 1))
    for at in range(len(steps)):
        base = increments[at], densities[at], profile[at]
        line = lay_out(rates[at], scores[at], *base, alpha[at], gamma[at], sets)
        highest = 0.0
        for block in range(len(line.nodes)):
            for i in range(len(nobody)):
                highest = max(highest, largest(load(line.nodes, (block, i))))
        for part in range(2):
            first, cell = 0, cells[part]
            while first < len(cell):
                last = _run_end(line, first, cell, 1.0 / (len(nobody) * highest), part == 1)
                if cell[first] >= 0 and last > first:
                    _add_run(line, first, last, part == 1, jump, work, steps[at, cell[first]], rng)
                elif cell[first] >= 0 and line.deaths[first]:
                    weigh_jump(line, first, nobody, False, jump)
                    _add_jump(line, first, jump, steps[at, cell[first]], rng)
                first = max(last, first + 1)


@inlined
def _run_end(line: Timeline, first: int, cell: np.ndarray, least: float, jumps: bool) -> int:
    """The break point after a run from ``first``. Ties and large events join no run of jumps."""
    end, own, piece = first, cell[first], line.piece[first]
    for i in range(len(line.survivors)):
        survivors, leaving = line.survivors[i], line.leaving[i]
        start = survivors[first] + leaving[first]
        allowed, limit, end = _RUN * (least + start), end if i else len(cell), first
        while end < limit and not abs(survivors[end] + leaving[end] - start) > allowed:
            if jumps and (leaving[end] > allowed or line.deaths[end] > 1.0):
                break
            if not i and (cell[end] != own or line.piece[end] != piece):
                break
            end += 1
    return end


@inlined
def _add_run(
    line: Timeline,
    first: int,
    last: int,
    jumps: bool,
    jump: Jump,
    work: np.ndarray,
    steps: np.ndarray,
    rng: Generator,
) -> None:
    """The part between events along a run, or else its events' ``jumps``."""
    nodes, risk_set, leaning, count = line.nodes, work[0], work[1], 0.0
    weights, share = line.deaths[first:last] if jumps else line.mass[0, first:last], 1.0 - jumps / 2
    for i in range(len(risk_set)):
        survivors, leaving = line.survivors[i, first:last], line.leaving[i, first:last]
        count = summed = leaning[i, 0] = 0.0
        for at, weight in enumerate(weights):
            count, summed = count + weight, summed + weight * (survivors[at] + share * leaving[at])
        risk_set[i, 0] = summed
    if not count > 0.0:
        return
    for block in range(len(nodes)):
        store(jump.mean, (block,), count / (count + project(risk_set, 0, nodes, block)))
        store(jump.chance, (block,), 1.0 / (len(nodes) * WIDTH))

    if jumps:
        # An event with the rates f comes from node V with a chance in proportion to <f, V> / b.
        _average(nodes, jump, risk_set)
        for e in range(line.offsets[first], line.offsets[last]):
            scale = 0.0
            for i in range(len(leaning)):
                scale += line.event_rates[i, e] * risk_set[i, 0]
            scale = 1.0 / (scale * count)
            for i in range(len(leaning)):
                leaning[i, 0] += line.event_rates[i, e] * scale
        for block in range(len(nodes)):
            chance = project(leaning, 0, nodes, block) * load(jump.mean, (block,))
            store(jump.chance, (block,), chance * load(jump.chance, (block,)))
    shape = count if jumps else count * len(nodes) * WIDTH
    size, mixing = rng.standard_gamma(shape), math.sqrt((1.0 + jumps) / (shape + 1.0))
    node = pick(jump.chance, rng.random())
    add_node(size * mixing * jump.mean[node // WIDTH, node % WIDTH], line, first, node, steps)
    _average(nodes, jump, leaning)
    for own in range(len(leaning)):
        for i in range(own, len(steps), len(leaning)):
            steps[i] += size * (1.0 - mixing) * leaning[own, 0] * line.profile[line.piece[first], i]


@inlined
def _average(nodes: np.ndarray, jump: Jump, out: np.ndarray) -> None:
    """E[z V], the mean jump in each coordinate, over the nodes' probabilities."""
    for i in range(len(out)):
        terms = splat(0.0)
        for block in range(len(nodes)):
            terms += (
                load(jump.chance, (block,)) * load(jump.mean, (block,)) * load(nodes, (block, i))
            )
        out[i, 0] = total(terms)


@inlined
def _add_jump(line: Timeline, j: int, jump: Jump, steps: np.ndarray, rng: Generator) -> None:
    node = pick(jump.chance, rng.random())
    if line.deaths[j] == 1.0:
        b, a = 1.0 + node_dot(line.survivors, j, line, node), node_dot(line.leaving, j, line, node)
        size = single_size(b, a, rng)
    else:
        mean = jump.mean[node // WIDTH, node % WIDTH]
        scale = jump.second[node // WIDTH, node % WIDTH] / mean - mean
        size = scale * rng.standard_gamma(mean / scale)
    add_node(size, line, j, node, steps)


@inlined
def single_size(b: float, a: float, rng: Generator) -> float:
    """One event's z is exponential, with a rate that is log-uniform on (b, b + a)."""
    return rng.standard_exponential() / (b * (1.0 + a / b) ** rng.random())


@inlined
def pick(chances: np.ndarray, uniform: float) -> int:
    """Draw a node by inversion, from each one's probability and a uniform variable."""
    found = 0
    for node, chance in enumerate(chances.flat):
        found, uniform = node if chance > 0.0 else found, uniform - chance
        if uniform < 0.0:
            break
    return found


@inlined
def node_dot(vectors: np.ndarray, at: int, line: Timeline, node: int) -> float:
    """<vectors[:, at], V> for one node."""
    value = 0.0
    for i in range(len(vectors)):
        value += vectors[i, at] * line.nodes[node // WIDTH, i, node % WIDTH]
    return value


@inlined
def add_node(size: float, line: Timeline, j: int, node: int, steps: np.ndarray) -> None:
    """Add z V to each risk's step, with the profile at break point j."""
    width = line.nodes.shape[1]
    for own in range(width):
        jump = size * line.nodes[node // WIDTH, own, node % WIDTH]
        for i in range(own, len(steps), width):
            steps[i] += jump * line.profile[line.piece[j], i]
