"""The jump at one event time: which node it came from, and how large it was (Theorem 1, ii)."""

import math
from typing import NamedTuple

import numpy as np

from gantr_pymc.kernel.compiling import borrowing, compiled, inlined
from gantr_pymc.kernel.elementary import exp, log, log1p
from gantr_pymc.kernel.lanes import WIDTH, largest, load, minimum, splat, store, total
from gantr_pymc.kernel.ties import WORK_ROWS, tie_integral
from gantr_pymc.kernel.timeline import Timeline, project

# Keeps log(a) finite, and the one-sided derivative right, where a rate or a score is zero.
_FLOOR = 1e-120


class Jump(NamedTuple):
    """The results of `weigh_jump`, in memory that is reused from one event time to the next.

    Attributes
    ----------
    chance, mean, second : (blocks, WIDTH)
        Each node's posterior probability, and the first two moments of z given that node.
    slopes : (blocks, most events at one time, WIDTH)
        For ties, the derivative of log J with respect to each event's a = <f, V>.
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
def empty_jump(line: Timeline) -> Jump:
    """Memory that is large enough for any event time on the line."""
    blocks, most = len(line.nodes), 0
    for j in range(len(line.offsets) - 1):
        most = max(most, line.offsets[j + 1] - line.offsets[j])
    return Jump(
        np.zeros((blocks, WIDTH)),
        np.zeros((blocks, WIDTH)),
        np.zeros((blocks, WIDTH)),
        np.empty((blocks, most, WIDTH)),
        np.empty((most, WIDTH)),
        np.empty((WORK_ROWS, WIDTH)),
    )


@borrowing
def weigh_jump(
    line: Timeline, j: int, survivors: np.ndarray, rates: np.ndarray, copies: np.ndarray, jump: Jump
) -> float:
    """Fill ``jump`` for events at break point j, and return their factor of the log-likelihood.

    ``survivors`` (1, d) is Q_j and ``rates`` (rows, d) are the events', each ``copies`` times.
    They are arguments so that a subject can be added or left out.
    """
    nodes, chance = line.nodes, jump.chance
    single = len(copies) == 1 and copies[0] == 1.0
    top, possible = -math.inf, False
    for block in range(len(nodes)):
        density = line.density[j, line.component[block]]
        if density == 0.0:
            continue
        b = 1.0 + project(survivors, 0, nodes, block)
        least = splat(math.inf)
        for e in range(len(copies)):
            a = project(rates, e, nodes, block)
            store(jump.a, (e,), a + _FLOOR * b)
            least = minimum(least, a)
        possible = possible or largest(least) > 0.0

        if single:
            a = load(jump.a, (0,))
            ratio = a / b
            integral = log1p(ratio)
            log_j, mean = log(integral), ratio / ((a + b) * integral)
            second = mean * (2.0 + ratio) / (a + b)
        else:
            log_j, mean, second = tie_integral(b, jump.a, copies, jump.slopes[block], jump.work)
        log_j += math.log(density)
        top = max(top, largest(log_j))
        store(chance, (block,), log_j)
        store(jump.mean, (block,), mean)
        store(jump.second, (block,), second)

    weights = splat(0.0)
    for block in range(len(nodes)):
        reached = line.density[j, line.component[block]] > 0.0
        weight = exp(load(chance, (block,)) - top) if reached else splat(0.0)
        store(chance, (block,), weight)
        weights += weight
    weight_sum = total(weights)
    for block in range(len(nodes)):
        store(chance, (block,), load(chance, (block,)) * (1.0 / weight_sum))
    return top + math.log(weight_sum) if possible else -math.inf


@inlined
def weigh_observed_jump(line: Timeline, j: int, jump: Jump) -> float:
    """`weigh_jump` for the data as they are."""
    first, last = line.offsets[j], line.offsets[j + 1]
    rates, copies = line.event_rates[first:last], line.copies[first:last]
    return weigh_jump(line, j, line.survivors[j : j + 1], rates, copies, jump)
