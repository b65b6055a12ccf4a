"""Draws of the measure from its posterior (Theorem 1), summed into cells of time.

Between events, node V adds V times a gamma variable whose rate grows with the risk set. At an
event time, one node adds V times a jump. Each function adds its part to ``paths``, which is
(draws, cells, d); interval j goes to ``cell[j]``, or nowhere if that is not a cell.
"""

import math

import numpy as np
from numpy.random import Generator

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.jumps import empty_jump, weigh_observed_jump
from gantr_pymc.kernel.lanes import WIDTH, load, total
from gantr_pymc.kernel.timeline import TIED, Timeline, count_events, project

# Compiled code cannot be interrupted, so its loops must end. Usually a few tries are enough.
_MOST_TRIES = 10_000


@compiled
def add_exact_drift(line: Timeline, cell: np.ndarray, paths: np.ndarray, rng: Generator) -> None:
    """The part between events, with one gamma variable per node and interval."""
    for j, c in enumerate(cell):
        if not 0 <= c < paths.shape[1]:
            continue
        for node in range(len(line.nodes) * WIDTH):
            mass = line.mass[j, line.component[node // WIDTH]]
            exposure = _dot(line.at_risk, j, line.nodes, node)
            for draw in range(len(paths) if mass > 0.0 else 0):
                size = rng.standard_gamma(mass) / (1.0 + exposure)
                _add_node(size, line, j, node, paths, draw, c)


@compiled
def add_matched_drift(line: Timeline, cell: np.ndarray, paths: np.ndarray, rng: Generator) -> None:
    """The part between events, with the exact mean and covariance from one gamma per cell.

    Gamma variables of total shape s are their sum times Dirichlet weights. Those weights are
    replaced by their mean, moved 1 / sqrt(s + 1) of the way to a random corner. That has the same
    first two moments, and the same law as s goes to zero.
    """
    nodes, (cells, d) = line.nodes, paths.shape[1:]
    blocks = len(nodes)
    shapes = np.empty(len(cell) * blocks)  # running totals within a cell
    mean, shape, first = np.zeros(d), 0.0, 0
    for j, c in enumerate(cell):
        for block in range(blocks):
            mass = line.mass[j, line.component[block]]
            shape += mass * WIDTH
            shapes[j * blocks + block] = shape
            if mass > 0.0:
                share = mass / (1.0 + project(line.at_risk, j, nodes, block))
                for i in range(d):
                    mean[i] += line.profile[line.piece[j], i] * total(
                        share * load(nodes, (block, i))
                    )
        if j + 1 < len(cell) and cell[j + 1] == c:
            continue

        pull = 1.0 / math.sqrt(shape + 1.0)
        for draw in range(len(paths) if 0 <= c < cells and shape > 0.0 else 0):
            size = rng.standard_gamma(shape)
            at = _pick(shapes, first * blocks, (j + 1) * blocks, rng)
            node = (at % blocks) * WIDTH + int(rng.random() * WIDTH)
            exposure = _dot(line.at_risk, at // blocks, nodes, node)
            _add_node(size * pull / (1.0 + exposure), line, at // blocks, node, paths, draw, c)
            for i in range(d):
                paths[draw, c, i] += size * (1.0 - pull) * mean[i] / shape
        mean[:], shape, first = 0.0, 0.0, j + 1


@compiled
def add_jumps(
    line: Timeline, cell: np.ndarray, paths: np.ndarray, exact: bool, rng: Generator
) -> None:
    """The jumps at event times. Unless ``exact``, a tie's size is a gamma with its two moments."""
    nodes, jump = line.nodes, empty_jump(line)
    chances = np.empty(len(nodes) * WIDTH)  # running totals
    for j, c in enumerate(cell):
        first, last = line.offsets[j], line.offsets[j + 1]
        if first == last or not 0 <= c < paths.shape[1]:
            continue
        weigh_observed_jump(line, j, jump)
        running, tied = 0.0, count_events(line.offsets, line.copies, j) == TIED
        for node in range(len(chances)):
            running += jump.chance[node // WIDTH, node % WIDTH]
            chances[node] = running

        for draw in range(len(paths)):
            node = _pick(chances, 0, len(chances), rng)
            b = 1.0 + _dot(line.survivors, j, nodes, node)
            if not tied:
                # z is exponential, with a rate that is log-uniform on (b, b + a).
                growth = 1.0 + _dot(line.event_rates, first, nodes, node) / b
                size = rng.standard_exponential() / (b * growth ** rng.random())
            elif exact:
                a = np.empty(last - first)
                for e in range(first, last):
                    a[e - first] = _dot(line.event_rates, e, nodes, node)
                size = _draw_tie(b, a, line.copies[first:last], rng)
            else:
                mean = jump.mean[node // WIDTH, node % WIDTH]
                scale = jump.second[node // WIDTH, node % WIDTH] / mean - mean
                size = scale * rng.standard_gamma(mean / scale)
            _add_node(size, line, j, node, paths, draw, c)


@inlined
def _pick(totals: np.ndarray, low: int, high: int, rng: Generator) -> int:
    """A random index in ``range(low, high)``, given the running totals of its weights."""
    high -= 1
    target = rng.random() * totals[high]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if totals[middle] <= target else (low, middle)
    return low


@inlined
def _dot(vectors: np.ndarray, row: int, nodes: np.ndarray, node: int) -> float:
    value = 0.0
    for i in range(nodes.shape[1]):
        value += vectors[row, i] * nodes[node // WIDTH, i, node % WIDTH]
    return value


@inlined
def _add_node(
    size: float, line: Timeline, j: int, node: int, paths: np.ndarray, draw: int, cell: int
) -> None:
    for i in range(paths.shape[2]):
        score = line.nodes[node // WIDTH, i, node % WIDTH]
        paths[draw, cell, i] += size * score * line.profile[line.piece[j], i]


@inlined
def _log_integrand(u: float, b: float, a: np.ndarray, copies: np.ndarray) -> float:
    z = math.exp(u)
    value = -b * z
    for e in range(len(a)):
        value += copies[e] * math.log(-math.expm1(-a[e] * z))
    return value


@compiled
def _draw_tie(b: float, a: np.ndarray, copies: np.ndarray, rng: Generator) -> float:
    """An exact draw of z from J's integrand, by rejection in u = log z, where it is log-concave."""
    m = a_sum = 0.0
    for e in range(len(a)):
        m, a_sum = m + copies[e], a_sum + copies[e] * a[e]
    low, high = math.log(m / (b + 0.5 * a_sum)), math.log(m / b)
    for _ in range(_MOST_TRIES):
        if not high - low > 1e-6:
            break
        near, far = low + (high - low) / 3.0, high - (high - low) / 3.0
        rising = _log_integrand(near, b, a, copies) < _log_integrand(far, b, a, copies)
        low, high = (near, high) if rising else (low, far)
    top = _log_integrand(high, b, a, copies)

    # Past any width at which the log has fallen by one, concavity keeps it below that chord.
    width = 1.0 / math.sqrt(m)
    for _ in range(_MOST_TRIES):
        left = _log_integrand(high - width, b, a, copies)
        if not max(left, _log_integrand(high + width, b, a, copies)) > top - 1.0:
            break
        width *= 1.5
    flat = 1.0 / (1.0 + math.exp(-1.0))
    for _ in range(_MOST_TRIES):
        distance = rng.random() if rng.random() < flat else 1.0 + rng.standard_exponential()
        u = high + width * distance * (1.0 if rng.random() < 0.5 else -1.0)
        envelope = top if distance < 1.0 else top - distance
        if _log_integrand(u, b, a, copies) > envelope - rng.standard_exponential():
            return math.exp(u)
    raise ValueError("The size of a tie's jump cannot be drawn at these parameter values.")
