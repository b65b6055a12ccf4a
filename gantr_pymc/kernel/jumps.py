"""The jump at one event time: which node it came from, and how large it was (Theorem 1, ii).

Given a node, its size z has the integrand of J as its density. With a_l = <f_l, V> for the m events
and b = 1 + <Q_j, V>,

    J(b, {a_l}) = integral over z > 0 of exp(-b z) prod_l (1 - exp(-a_l z)) / z.

For one event that is log1p(a / b). For more, Lemma 1 writes it as an alternating sum of 2^m terms,
which cancel catastrophically. The series and the quadrature are good to about eleven digits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gantr_pymc.backend.elementary import exp, log1p
from gantr_pymc.backend.jit import borrowing, compiled
from gantr_pymc.backend.lanes import WIDTH, largest, load, maximum, minimum, splat, store, total
from gantr_pymc.kernel.tie_quadrature import WORK_ARRAYS, integrate
from gantr_pymc.kernel.tie_series import MOST_POWERS, WORK_ROWS, powers_needed, sum_series
from gantr_pymc.kernel.timeline import Timeline, project

# Keeps log(a) finite, and the one-sided derivative right, where a rate or a score is zero.
_FLOOR = 1e-120
# Beyond this many rows, a series pays only if it has few powers.
_LARGE_TIE, _FEW_POWERS = 150, 12


class Jump(NamedTuple):
    """The results of `weigh_jump`, in memory that is reused from one event time to the next.

    Attributes
    ----------
    chance, mean, second : (blocks, WIDTH)
        Each node's posterior probability, and the first two moments of z given that node.
    slopes : (blocks, most rows at one time, WIDTH)
        For ties, E[z / expm1(a z)]: the derivative of log J for one event's a. That for b is
        minus the mean.
    a, work
        Scratch memory.
    """

    chance: np.ndarray
    mean: np.ndarray
    second: np.ndarray
    slopes: np.ndarray
    a: np.ndarray
    work: np.ndarray


@compiled
def empty_jump(offsets: np.ndarray, blocks: int) -> Jump:
    """Memory that is large enough for any event time of a line."""
    most: Any = 0
    for j in range(len(offsets) - 1):
        most = max(most, np.int64(offsets[j + 1] - offsets[j]))
    return Jump(
        np.zeros((blocks, WIDTH)),
        np.zeros((blocks, WIDTH)),
        np.zeros((blocks, WIDTH)),
        np.empty((blocks, most, WIDTH)),
        np.empty((2 * most, WIDTH)),
        np.empty((WORK_ARRAYS, max(most, WORK_ROWS), WIDTH)),
    )


@borrowing
def weigh_jump(line: Timeline, j: int, added: np.ndarray, lowered: bool, jump: Jump) -> float:
    """Fill ``jump`` for the events at break point j, and return their factor of the log-likelihood.

    The rates ``added``, (w, 1), join the survivors', or leave them if they are negative. If
    ``lowered``, a tie's integrand is divided by z once more.
    """
    nodes, chance, a, m = line.nodes, jump.chance, jump.a, line.deaths[j]
    first, copies = line.offsets[j], line.copies[line.offsets[j] : line.offsets[j + 1]]
    shape, top, possible = m - lowered, 0.0 if m == 1.0 else -math.inf, False
    for block, c in enumerate(line.component):
        if line.density[c, j] == 0.0:
            store(chance, (block,), 0.0)
            continue
        b = 1.0 + maximum(
            project(line.survivors, j, nodes, block) + project(added, 0, nodes, block), 0
        )
        least, most, a_sum = splat(math.inf), splat(0.0), splat(0.0)
        for e in range(len(copies)):
            value = project(line.event_rates, first + e, nodes, block)
            store(a, (e,), value + _FLOOR * b)
            least, most = minimum(least, value), maximum(most, value)
            a_sum += copies[e] * value
        possible = possible or largest(least) > 0.0

        if m == 1.0:
            ratio, inverse = load(a, (0,)) / b, 1.0 / (a_sum + b)
            found = log1p(ratio)
            mean = ratio * inverse / found
            second = mean * (2.0 + ratio) * inverse
        else:
            typical, slopes, converged = shape / (b + 0.5 * a_sum), jump.slopes[block], False
            powers = powers_needed(largest(most * typical), largest(a_sum * typical) / m, shape)
            if powers <= (_FEW_POWERS if len(copies) > _LARGE_TIE else MOST_POWERS):
                converged, found, mean, second = sum_series(
                    typical, shape, powers, a, copies, slopes, jump.work[0]
                )
            if not converged:
                found, mean, second = integrate(b, m, shape, a, copies, slopes, jump.work)
            top = max(top, largest(found))
        store(chance, (block,), found)  # J for one event, and its logarithm for a tie
        store(jump.mean, (block,), mean)
        store(jump.second, (block,), second)

    weights = splat(0.0)
    for block, c in enumerate(line.component):
        weight = load(chance, (block,)) if m == 1.0 else exp(load(chance, (block,)) - top)
        store(chance, (block,), line.density[c, j] * weight)
        weights += line.density[c, j] * weight
    weight_sum = total(weights)
    for block in range(len(nodes)):
        store(chance, (block,), load(chance, (block,)) * (1.0 / weight_sum))
    return top + math.log(weight_sum) if possible else -math.inf
