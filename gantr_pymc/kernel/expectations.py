"""The change in the log-likelihood when one subject is added or removed.

One more, censored at t, gives the mean survival of Corollary 1. One less gives the terms of
leave-one-out cross-validation. Either change is a sum over intervals, and where the subject is a
small part of the risk set an interval's share is minus the mean plus half the variance of the
subject's hazard there. "Small" means a variance-to-mean ratio of at most ``coarseness``; the
relative error is then about ``coarseness ** 2 / 3``, and zero makes every interval exact.
"""

import math

import numpy as np

from gantr_pymc.backend.elementary import exp, log1p, total_log1p
from gantr_pymc.backend.jit import borrowing, compiled, inlined
from gantr_pymc.backend.lanes import largest, load, maximum, splat, total
from gantr_pymc.kernel.jumps import Jump, empty_jump, weigh_jump
from gantr_pymc.kernel.moments import hazard_moments, increment_moments
from gantr_pymc.kernel.risk_sets import RiskSets
from gantr_pymc.kernel.timeline import Timeline, exposure, project

# Given its node, a tie's size is nearly a gamma variable. That matches most of the third moment
# too, so it serves up to this many times the coarseness.
_GAMMA_REACH = 4.0


@compiled
def log_mean_survival(
    line: Timeline, rates: np.ndarray, cell: np.ndarray, cells: int, coarseness: float
) -> np.ndarray:
    """log E[exp(-<f, mu>)] up to the end of each cell, (cells, subjects).

    The new subjects' rates f are (d, subjects). Interval j belongs to ``cell[j]``, or to none if
    that is not in ``range(cells)``.
    """
    blocks = len(line.nodes)
    jump, spare = empty_jump(line.offsets, blocks), empty_jump(line.offsets, blocks)
    means, covariances, factors = increment_moments(line, jump)
    (d, subjects), highest = rates.shape, np.zeros(len(rates))
    for i in range(d):
        for row in range(subjects):
            highest[i] = max(highest[i], rates[i, row])

    logs = np.zeros((cells, subjects))
    cell_means, cell_covariances = np.zeros((cells, d)), np.zeros((cells, d, d))
    own, nobody = np.empty((len(line.survivors), 1)), np.zeros((len(line.survivors), 1))
    for j, c in enumerate(cell):
        if not 0 <= c < cells:
            continue
        if _ratio_bound(highest, means, covariances, j) < coarseness:
            # Small for every subject, so it is summed once for them all.
            for i in range(d):
                cell_means[c, i] += means[j, i]
                for other in range(d):
                    cell_covariances[c, i, other] += covariances[j, i, other]
            continue

        if line.deaths[j] > 1.0:
            weigh_jump(line, j, nobody, False, jump)
        for row in range(subjects):
            mean, variance = hazard_moments(rates, row, means, covariances, j)
            if abs(variance) < coarseness * mean:
                logs[c, row] += 0.5 * variance - mean
                continue
            _rates_at(line, j, rates, row, 1.0, own)
            logs[c, row] += _exponent_change(line, j, own)
            logs[c, row] += _jump_change(line, j, own, factors[j], jump, spare, coarseness)

    for c in range(cells):
        for i in range(d):
            for other in range(d if cell_means[c, i] else 0):
                half, mean = cell_covariances[c, i, other] / 2, cell_means[c, i] * (other == i)
                for row in range(subjects if half or mean else 0):
                    logs[c, row] += rates[i, row] * (half * rates[other, row] - mean)
        for row in range(subjects if c else 0):
            logs[c, row] += logs[c - 1, row]
    return logs


@compiled
def leave_one_out(
    line: Timeline, rates: np.ndarray, sets: RiskSets, coarseness: float
) -> np.ndarray:
    """log L(all) - log L(all but one subject of the row), (n,), for the fitted rows' rates."""
    blocks = len(line.nodes)
    jump, spare = empty_jump(line.offsets, blocks), empty_jump(line.offsets, blocks)
    means, covariances, factors = increment_moments(line, jump)
    own, nobody = np.empty((len(line.survivors), 1)), np.zeros((len(line.survivors), 1))

    # Every interval is first taken to be small, which running totals give for all rows at once.
    (d, n), mean_totals, covariance_totals = rates.shape, _running(means), _running(covariances)
    terms, sizes, typical = np.zeros(n), np.zeros(n), np.full(d, 1e-300)
    for i in range(d):
        for row in range(n):
            typical[i] += rates[i, row] / n
        for row in range(n):
            sizes[row] = max(sizes[row], rates[i, row] / typical[i])
    for row in range(n):
        for end, sign in ((sets.start[row], 1.0), (sets.stop[row], -1.0)):
            if end:
                mean, variance = hazard_moments(rates, row, mean_totals, covariance_totals, end)
                terms[row] += sign * (mean + 0.5 * variance)

    # Each interval then goes back to the rows for which it may not be. They have outlived it, so
    # they are among the risk set's changes until then.
    greatest, oldest, seen = 0.0, 0, 0
    for j in range(len(means) - 1, -1, -1):
        while oldest < seen and sets.start[sets.movers[oldest]] > j:
            oldest += 1
        for row in sets.movers[seen : sets.changes[j]]:
            greatest = max(greatest, float(sizes[row]))
        seen = len(sets.movers[: sets.changes[j]])
        bound = _ratio_bound(typical, means, covariances, j)
        coarse = greatest * bound >= coarseness
        if coarse and line.deaths[j] > 1.0:
            weigh_jump(line, j, nobody, False, jump)
        for at in range(oldest, seen if coarse else 0):
            row = sets.movers[at]
            if sizes[row] * bound < coarseness or sets.start[row] > j:
                continue
            mean, variance = hazard_moments(rates, row, means, covariances, j)
            if abs(variance) >= coarseness * mean:
                _rates_at(line, j, rates, row, -1.0, own)
                terms[row] += mean + 0.5 * variance - _exponent_change(line, j, own)
                terms[row] -= _jump_change(line, j, own, factors[j], jump, spare, coarseness)

        # One event brings its time's whole factor. A tied one takes away its own factor
        # 1 - exp(-a z), whose inverse is 1 + 1 / expm1(a z).
        lowered = weigh_jump(line, j, nobody, True, jump) if line.deaths[j] > 1.0 else 0.0
        for at, row in enumerate(sets.event_rows[sets.offsets[j] : sets.offsets[j + 1]]):
            _rates_at(line, j, rates, row, -1.0, own)
            terms[row] -= _exponent_change(line, j, own)
            if line.deaths[j] == 1.0:
                terms[row] += factors[j]
                continue
            odds = splat(0.0)
            for block, c in enumerate(line.component):
                if line.density[c, j]:
                    odds += load(jump.chance, (block,)) * load(jump.slopes, (block, at))
            terms[row] -= math.log1p(math.exp(lowered - factors[j]) * max(total(odds), 0.0))
    return terms


@inlined
def _exponent_change(line: Timeline, j: int, added: np.ndarray) -> float:
    """The change in interval j's log-likelihood between events, if ``added`` joins the risk set."""
    change = 0.0
    for block, c in enumerate(line.component):
        if line.mass[c, j]:
            before, step = exposure(line, j, block), project(added, 0, line.nodes, block)
            if largest(step) > 0.0:
                change -= line.mass[c, j] * total_log1p(step / before)
            else:
                change += line.mass[c, j] * total_log1p((0.0 - step) / maximum(before + step, 1.0))
    return change


@borrowing
def _jump_change(
    line: Timeline,
    j: int,
    added: np.ndarray,
    observed: float,
    jump: Jump,
    spare: Jump,
    coarseness: float,
) -> float:
    """The change in the events' factor, which is ``observed`` for ``jump``: log E[exp(-a z)]."""
    if line.deaths[j] <= 1.0:
        return weigh_jump(line, j, added, False, spare) - observed if line.deaths[j] else 0.0
    ratio = splat(0.0)
    for block, c in enumerate(line.component):
        if line.density[c, j]:
            mean, a = load(jump.mean, (block,)), project(added, 0, line.nodes, block)
            scale = load(jump.second, (block,)) / mean - mean
            reach = largest(maximum(a, 0.0 - a) * scale)
            if not reach < _GAMMA_REACH * coarseness:
                return weigh_jump(line, j, added, False, spare) - observed
            ratio += load(jump.chance, (block,)) * exp((0.0 - mean) / scale * log1p(a * scale))
    return math.log(total(ratio))


@inlined
def _ratio_bound(highest: np.ndarray, means: np.ndarray, covariances: np.ndarray, j: int) -> float:
    """A bound on the variance-to-mean ratio over interval j, for all rates up to ``highest``."""
    bound = 0.0
    for i in range(len(highest)):
        if means[j, i] > 0.0:
            ratio = 0.0
            for other in range(len(highest)):
                ratio += highest[other] * abs(covariances[j, i, other])
            bound = max(bound, ratio / means[j, i])
    return bound


@inlined
def _rates_at(
    line: Timeline, j: int, rates: np.ndarray, row: int, sign: float, own: np.ndarray
) -> None:
    for coordinate in range(len(own)):
        own[coordinate, 0] = 0.0
        for i in range(coordinate, len(rates), len(own)):
            own[coordinate, 0] += sign * rates[i, row] * line.profile[line.piece[j], i]


@compiled
def _running(values: np.ndarray) -> np.ndarray:
    """Totals along the first axis, before each position and after the last."""
    totals = np.zeros((len(values) + 1, *values.shape[1:]))
    before, after = totals[:-1].ravel(), totals[1:].ravel()
    for at, value in enumerate(values.ravel()):
        after[at] = before[at] + value
    return totals
