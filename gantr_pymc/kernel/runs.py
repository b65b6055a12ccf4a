"""The likelihood's terms for runs of break points along which the risk set barely changes.

The Laplace exponent at R_j is g(R_j) = sum_m log1p(<R_j, V_m>), and a single event's integral is
g(R_j) - g(Q_j). Around an anchor A, with U = V / (1 + <A, V>),

    g(A + x) = g(A) + sum_m log1p(<x, U_m>),

which is a short polynomial in x while <x, U> is small. The nodes are then summed once for the run,
not once for each of its points, and the points themselves go in the lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.elementary import log, total_log1p
from gantr_pymc.kernel.lanes import WIDTH, largest, load, splat, store, total
from gantr_pymc.kernel.monomials import Monomials, list_monomials, pull_powers, raise_powers
from gantr_pymc.kernel.timeline import Slopes, Timeline, count_events, project

_TOLERANCE = 1e-10
# With more monomials than these, in all or for each risk and block, node by node is quicker.
_MOST_MONOMIALS, _MONOMIALS_EACH = 125, 12
_HIGHEST_DEGREE = 10
_ANCHOR, _RADIUS = 0, 1
_BEFORE, _AFTER = 0, 1  # x = R_j - A, and x = Q_j - A


class _Run(NamedTuple):
    """Working memory. A last axis of `WIDTH` is over the run's points, or a block's nodes."""

    box: np.ndarray  # (2, d): the anchor, and how far each coordinate strays from it
    single: np.ndarray  # (1, WIDTH): one at points with a single event
    base: np.ndarray  # (2, components, WIDTH): mass, and density at single events
    active: np.ndarray  # (components,): whether either is anywhere positive
    points: np.ndarray  # (2, monomials, WIDTH): monomials of x, before and after
    nodes: np.ndarray  # (blocks, monomials, WIDTH): monomials of U
    series: np.ndarray  # (components, monomials): the polynomial's coefficients
    values: np.ndarray  # (2, components, WIDTH): g(R), and g(R) - g(Q)
    weights: np.ndarray  # (2, components, WIDTH): derivatives with respect to g(R) and g(Q)
    slopes: np.ndarray  # (monomials, WIDTH)


@compiled
def expand_runs(line: Timeline, d: Slopes) -> tuple[np.ndarray, float, float]:
    """Which break points were done, their Laplace exponent, and their single events' terms."""
    (k, components), risks = line.mass.shape, line.nodes.shape[1]
    done, exponent, events = np.zeros(k, np.bool_), 0.0, 0.0
    most = min(_MOST_MONOMIALS, _MONOMIALS_EACH * risks * len(line.nodes))
    table = list_monomials(risks, most, _HIGHEST_DEGREE)
    if len(table.ends) < 3:
        return done, exponent, events
    run = _Run(
        np.empty((2, risks)),
        np.empty((1, WIDTH)),
        np.empty((2, components, WIDTH)),
        np.empty(components, np.bool_),
        np.empty((2, _MOST_MONOMIALS, WIDTH)),
        np.empty((len(line.nodes), _MOST_MONOMIALS, WIDTH)),
        np.empty((components, _MOST_MONOMIALS)),
        np.empty((2, components, WIDTH)),
        np.empty((2, components, WIDTH)),
        np.empty((_MOST_MONOMIALS, WIDTH)),
    )
    for first in range(0, k - WIDTH + 1, WIDTH):
        reach = _anchor(line, first, run)
        degree = max(2.0, math.log(_TOLERANCE) / math.log(reach))
        if not (reach < 1.0 and degree <= len(table.ends) - 1):
            continue
        count = table.ends[math.ceil(degree)]
        _gather_base(line, first, run)
        _sum_nodes(line, table, count, run)
        precise, run_exponent, run_events = _evaluate(table, count, run)
        if precise:
            _pull_to_points(line, d, first, table, count, run)
            _pull_to_nodes(line, d, table, count, run)
            done[first : first + WIDTH] = True
            exponent, events = exponent + run_exponent, events + run_events
    return done, exponent, events


@inlined
def _anchor(line: Timeline, first: int, run: _Run) -> float:
    """Centre the run, set x and U, and return the most that <x, U> can be."""
    for i in range(line.nodes.shape[1]):
        for lane in range(WIDTH):
            run.points[_BEFORE, 1 + i, lane] = line.at_risk[first + lane, i]
            run.points[_AFTER, 1 + i, lane] = line.survivors[first + lane, i]
        before, after = load(run.points, (_BEFORE, 1 + i)), load(run.points, (_AFTER, 1 + i))
        low, high = -largest(0.0 - after), largest(before)
        run.box[_ANCHOR, i], run.box[_RADIUS, i] = 0.5 * (high + low), 0.5 * (high - low)
        store(run.points, (_BEFORE, 1 + i), before - run.box[_ANCHOR, i])
        store(run.points, (_AFTER, 1 + i), after - run.box[_ANCHOR, i])
    reach = 0.0
    for block in range(len(line.nodes)):
        shrink = 1.0 / (1.0 + project(run.box, _ANCHOR, line.nodes, block))
        store(run.nodes, (block, 0), shrink)  # kept in the unused row of the constant
        for i in range(line.nodes.shape[1]):
            store(run.nodes, (block, 1 + i), load(line.nodes, (block, i)) * shrink)
        reach = max(reach, largest(project(run.box, _RADIUS, line.nodes, block) * shrink))
    return reach


@inlined
def _gather_base(line: Timeline, first: int, run: _Run) -> None:
    """Move the run's base measure into lanes."""
    for lane in range(WIDTH):
        run.single[0, lane] = count_events(line.offsets, line.copies, first + lane) == 1
    for c in range(len(run.active)):
        for lane in range(WIDTH):
            run.base[0, c, lane] = line.mass[first + lane, c]
            run.base[1, c, lane] = line.density[first + lane, c] * run.single[0, lane]
        run.active[c] = largest(load(run.base, (0, c)) + load(run.base, (1, c))) > 0.0


@inlined
def _sum_nodes(line: Timeline, table: Monomials, count: int, run: _Run) -> None:
    """The coefficients of each component's polynomial."""
    for c in range(len(run.series)):
        for k in range(count):
            run.series[c, k] = 0.0
    for block, c in enumerate(line.component):
        if run.active[c]:
            raise_powers(table, count, run.nodes, block)
            run.series[c, 0] += total_log1p(project(run.box, _ANCHOR, line.nodes, block))
            for k in range(1, count):
                run.series[c, k] += table.log_series[k] * total(load(run.nodes, (block, k)))


@inlined
def _evaluate(table: Monomials, count: int, run: _Run) -> tuple[bool, float, float]:
    """Whether the result is precise, the Laplace exponent, and the single events' terms."""
    raise_powers(table, count, run.points, _BEFORE)
    raise_powers(table, count, run.points, _AFTER)
    single = load(run.single, (0,))
    exponent, intensity, floor = splat(0.0), 1.0 - single, splat(0.0)
    for c in range(len(run.active)):
        before, after = splat(0.0), splat(0.0)
        for k in range(count - 1 if run.active[c] else 0, 0, -1):
            before += run.series[c, k] * load(run.points, (_BEFORE, k))
            after += run.series[c, k] * load(run.points, (_AFTER, k))
        store(run.values, (0, c), run.series[c, 0] + before)
        store(run.values, (1, c), before - after)
        exponent += load(run.base, (0, c)) * (run.series[c, 0] + before)
        intensity += load(run.base, (1, c)) * (before - after)
        floor += load(run.base, (1, c)) * run.series[c, 0]

    per_intensity = single / intensity
    for c in range(len(run.active)):
        share = load(run.base, (1, c)) * per_intensity
        store(run.weights, (_BEFORE, c), share - load(run.base, (0, c)))
        store(run.weights, (_AFTER, c), 0.0 - share)
        store(run.values, (1, c), load(run.values, (1, c)) * per_intensity)
    # An event whose rates are minute beside the risk set's is lost in R_j - Q_j.
    precise = largest(1e-8 * floor - intensity) < 0.0
    return precise, total(exponent), total(log(intensity))


@inlined
def _pull_to_points(
    line: Timeline, d: Slopes, first: int, table: Monomials, count: int, run: _Run
) -> None:
    for c in range(len(run.active)):
        for lane in range(WIDTH):
            d.mass[first + lane, c] = -run.values[0, c, lane]
            d.density[first + lane, c] = run.values[1, c, lane]
    for side in range(2):
        for k in range(1, count):
            slope = splat(0.0)
            for c in range(len(run.active)):
                slope += run.series[c, k] * load(run.weights, (side, c))
            store(run.slopes, (k,), slope)
        pull_powers(table, count, run.points, side, run.slopes)
        target = d.at_risk if side == _BEFORE else d.survivors
        for i in range(line.nodes.shape[1]):
            for lane in range(WIDTH):
                target[first + lane, i] = run.slopes[1 + i, lane]


@inlined
def _pull_to_nodes(line: Timeline, d: Slopes, table: Monomials, count: int, run: _Run) -> None:
    risks = line.nodes.shape[1]
    for block, c in enumerate(line.component):
        if not run.active[c]:
            continue
        before, after = load(run.weights, (_BEFORE, c)), load(run.weights, (_AFTER, c))
        for k in range(1, count):
            slope = before * load(run.points, (_BEFORE, k)) + after * load(run.points, (_AFTER, k))
            store(run.slopes, (k,), table.log_series[k] * total(slope))
        pull_powers(table, count, run.nodes, block, run.slopes)

        # V enters through g(A), and through both the top and the bottom of U.
        along_anchor = splat(-total(load(run.base, (0, c))))
        for i in range(risks):
            along_anchor -= load(run.slopes, (1 + i,)) * load(run.nodes, (block, 1 + i))
        for i in range(risks):
            slope = load(run.slopes, (1 + i,)) + along_anchor * run.box[_ANCHOR, i]
            store(
                d.nodes, (block, i), load(d.nodes, (block, i)) + slope * load(run.nodes, (block, 0))
            )
