"""Exact draws of the measure from its posterior (Theorem 1), summed into cells of time.

Between events, node V adds V times a gamma variable whose rate grows with the risk set. At an
event time, one node adds V times a jump. Each function adds its part to ``paths``, which is
(draws, cells, d); interval j goes to ``cell[j]``, or nowhere if that is not a cell.
"""

import math

import numpy as np
from numpy.random import Generator

from gantr_pymc.backend.jit import compiled, inlined
from gantr_pymc.backend.lanes import WIDTH
from gantr_pymc.kernel.jumps import empty_jump, weigh_jump
from gantr_pymc.kernel.paths import add_node, node_dot, pick, single_size
from gantr_pymc.kernel.timeline import Timeline

# Compiled code cannot be interrupted, so its loops must end. Usually a few tries are enough.
_MOST_TRIES = 10_000


@compiled
def add_drift(line: Timeline, cell: np.ndarray, paths: np.ndarray, rng: Generator) -> None:
    """The part between events, with one gamma variable per node and interval."""
    for j, c in enumerate(cell):
        for node in range(len(line.nodes) * WIDTH if 0 <= c < paths.shape[1] else 0):
            mass = line.mass[line.component[node // WIDTH], j]
            rate = (
                1.0
                + node_dot(line.survivors, j, line, node)
                + node_dot(line.leaving, j, line, node)
            )
            for draw in range(len(paths) if mass > 0.0 else 0):
                add_node(rng.standard_gamma(mass) / rate, line, j, node, paths[draw, c])


@compiled
def add_jumps(line: Timeline, cell: np.ndarray, paths: np.ndarray, rng: Generator) -> None:
    """The jumps at event times."""
    jump, nobody = empty_jump(line.offsets, len(line.nodes)), np.zeros((len(line.survivors), 1))
    for j, c in enumerate(cell):
        if not (line.deaths[j] and 0 <= c < paths.shape[1]):
            continue
        weigh_jump(line, j, nobody, False, jump)
        first, copies = line.offsets[j], line.copies[line.offsets[j] : line.offsets[j + 1]]
        for draw in range(len(paths)):
            node, a = pick(jump.chance, rng.random()), np.empty(len(copies))
            for e in range(len(a)):
                a[e] = node_dot(line.event_rates, first + e, line, node)
            b = 1.0 + node_dot(line.survivors, j, line, node)
            single = line.deaths[j] == 1.0
            size = single_size(b, a[0], rng) if single else _draw_tie(b, a, copies, rng)
            add_node(size, line, j, node, paths[draw, c])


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
