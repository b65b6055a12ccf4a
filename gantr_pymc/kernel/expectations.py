"""What one subject more or less does to the likelihood.

One more, censored at t, gives the mean survival of Corollary 1. One less gives the terms of
leave-one-out cross-validation. Either change is a sum over intervals, and where the subject is a
small part of the risk set an interval's share is minus the mean plus half the variance of the
subject's hazard there. "Small" means a variance-to-mean ratio of at most ``coarseness``; the
relative error is then about ``coarseness ** 2 / 3``, and zero makes every interval exact.
"""

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.elementary import total_log1p
from gantr_pymc.kernel.jumps import Jump, empty_jump, weigh_jump, weigh_observed_jump
from gantr_pymc.kernel.moments import hazard_moments, increment_moments
from gantr_pymc.kernel.risk_sets import RiskSets
from gantr_pymc.kernel.timeline import Timeline, project


@compiled
def log_survival_steps(
    line: Timeline, rates: np.ndarray, cell: np.ndarray, cells: int, coarseness: float
) -> np.ndarray:
    """log E[exp(-<f, mu(cell)>)], (subjects, cells), for new subjects' rates f.

    Interval j belongs to ``cell[j]``, or to none if that is not in ``range(cells)``.
    """
    means, covariances = increment_moments(line)
    subjects, d = rates.shape
    highest = np.zeros(d)
    for row in range(subjects):
        for i in range(d):
            highest[i] = max(highest[i], rates[row, i])

    steps = np.zeros((subjects, cells))
    cell_means, cell_covariances = np.zeros((cells, d)), np.zeros((cells, d, d))
    jump, own, joined = empty_jump(line), np.empty((1, d)), np.empty((1, d))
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

        first, last = line.offsets[j], line.offsets[j + 1]
        events, copies = line.event_rates[first:last], line.copies[first:last]
        without = weigh_observed_jump(line, j, jump) if last > first else 0.0
        for row in range(subjects):
            mean, variance = hazard_moments(rates, row, means, covariances, j)
            if abs(variance) < coarseness * mean:
                steps[row, c] += 0.5 * variance - mean
                continue
            _rates_at(line, j, rates, row, own)
            steps[row, c] -= _added_exponent(line, j, line.at_risk, j, own)
            if last > first:
                for i in range(d):
                    joined[0, i] = line.survivors[j, i] + own[0, i]
                steps[row, c] += weigh_jump(line, j, joined, events, copies, jump) - without

    for row in range(subjects):
        for c in range(cells):
            mean, variance = hazard_moments(rates, row, cell_means, cell_covariances, c)
            steps[row, c] += 0.5 * variance - mean
    return steps


@inlined
def _ratio_bound(highest: np.ndarray, means: np.ndarray, covariances: np.ndarray, j: int) -> float:
    """A bound on the variance-to-mean ratio over interval j, for all rates up to ``highest``."""
    bound = 0.0
    for i in range(len(highest)):
        ratio = 0.0
        for other in range(len(highest)):
            ratio += highest[other] * abs(covariances[j, i, other])
        if means[j, i] > 0.0:
            bound = max(bound, ratio / means[j, i])
    return bound


@inlined
def _rates_at(line: Timeline, j: int, rates: np.ndarray, row: int, own: np.ndarray) -> None:
    for i in range(rates.shape[1]):
        own[0, i] = rates[row, i] * line.profile[line.piece[j], i]


@inlined
def _added_exponent(line: Timeline, j: int, others: np.ndarray, at: int, own: np.ndarray) -> float:
    """How much the Laplace exponent over interval j grows when a subject joins ``others[at]``."""
    growth = 0.0
    for block, c in enumerate(line.component):
        if line.mass[j, c] > 0.0:
            before = 1.0 + project(others, at, line.nodes, block)
            growth += line.mass[j, c] * total_log1p(project(own, 0, line.nodes, block) / before)
    return growth


@compiled
def leave_one_out(
    line: Timeline, rates: np.ndarray, sets: RiskSets, coarseness: float
) -> np.ndarray:
    """log L(all) - log L(all but one subject of the row), (n,), for the fitted rows' rates."""
    means, covariances = increment_moments(line)
    jump, own, others = empty_jump(line), np.empty_like(means[:1]), np.empty_like(means[:1])
    observed = np.zeros(len(means))
    for j in range(len(means)):
        if line.offsets[j + 1] > line.offsets[j]:
            observed[j] = weigh_observed_jump(line, j, jump)

    # Every interval is first taken to be small, which running totals give for all rows at once.
    # Each row then goes back to those that may not be, and they are few.
    d, typical = rates.shape[1], rates.sum(axis=0) / len(rates) + 1e-300
    mean_totals, covariance_totals = _running(means), _running(covariances)
    bounds = np.array([_ratio_bound(typical, means, covariances, j) for j in range(len(means))])
    largest_first, terms = np.argsort(-bounds), np.zeros(len(rates))
    for row in range(len(rates)):
        start, stop, size = sets.start[row], max(sets.stop[row], sets.start[row]), 0.0
        for i in range(d):
            size = max(size, rates[row, i] / typical[i])
        for end, sign in ((start, 1.0), (stop, -1.0)):
            mean, variance = hazard_moments(rates, row, mean_totals, covariance_totals, end)
            terms[row] += sign * (mean + 0.5 * variance)
        for j in largest_first:
            if size * bounds[j] < coarseness:
                break
            if not start <= j < stop:
                continue
            mean, variance = hazard_moments(rates, row, means, covariances, j)
            if abs(variance) < coarseness * mean:
                continue
            terms[row] += mean + 0.5 * variance
            _rates_at(line, j, rates, row, own)
            _take_out(line.at_risk, j, own, others)
            terms[row] -= _added_exponent(line, j, others, 0, own)
            first, last = line.offsets[j], line.offsets[j + 1]
            if last > first:
                _take_out(line.survivors, j, own, others)
                events, copies = line.event_rates[first:last], line.copies[first:last]
                terms[row] += observed[j] - weigh_jump(line, j, others, events, copies, jump)

    for e, row in enumerate(sets.event_rows):
        j = sets.stop[row]
        _rates_at(line, j, rates, row, own)
        _take_out(line.at_risk, j, own, others)
        terms[row] -= _added_exponent(line, j, others, 0, own)
        terms[row] += observed[j] - _without_event(line, j, e, jump)
    return terms


@compiled
def _running(values: np.ndarray) -> np.ndarray:
    """Totals along the first axis, before each position and after the last."""
    totals = np.zeros((len(values) + 1, *values.shape[1:]))
    each = values.size // len(values)
    for at in range(values.size):
        totals.flat[at + each] = totals.flat[at] + values.flat[at]
    return totals


@inlined
def _take_out(sums: np.ndarray, j: int, own: np.ndarray, rest: np.ndarray) -> None:
    for i in range(own.shape[1]):
        rest[0, i] = max(sums[j, i] - own[0, i], 0.0)


@compiled
def _without_event(line: Timeline, j: int, event: int, jump: Jump) -> float:
    """The events' term at break point j, with one copy of the given event left out."""
    first, last = line.offsets[j], line.offsets[j + 1]
    rates, copies = line.event_rates[first:last].copy(), line.copies[first:last].copy()
    at, rows = event - first, last - first
    copies[at] -= 1.0
    if copies[at] == 0.0:
        rows -= 1
        copies[at] = copies[rows]
        for i in range(rates.shape[1]):
            rates[at, i] = rates[rows, i]
    if rows == 0:
        return 0.0
    return weigh_jump(line, j, line.survivors[j : j + 1], rates[:rows], copies[:rows], jump)
