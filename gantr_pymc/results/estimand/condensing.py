"""A few weighted rows whose average curve is that of a large population.

Every row at every draw and time would take half an hour for a registry. Curves are smooth in the
covariates, so a few rows that match the whole at some draws match it at the others too.
That is then checked on draws that took no part, and the whole population is used if it fails.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import nnls

from gantr_pymc.backend.batches import chunks, run_all, thin
from gantr_pymc.data import Rows, distinct_rows
from gantr_pymc.outcomes.curves import StateCurves

#: The largest error allowed in an average curve, in posterior standard deviations.
TOLERANCE = 0.02
# As a last resort, one draw may be off by so many times that. A far tail's draw often is.
_ONE_DRAW = 5.0
# Rows times draws times times times variants. Up to this many take a second, and are all used.
_LITTLE_WORK = 250_000_000
# A row's rates and its weight in the bootstrap cost as much as so many times.
_WEIGHING = 25
# Rows to choose from, and how many of their curves' principal components are matched.
_POOLS, _COMPONENTS = (1024, 4096), (48, 96, 192, 384, 768)
# Draws to fit the weights, draws to validate them, and spans of time. More are safer and slower.
_MATCHED_DRAWS, _CHECKED_DRAWS, _TIMES = 72, 24, 8
# Further times past follow-up, and the rows whose curves place those.
_LATER, _TRACED = 32, 64
# Caps on the errors that enter the eigendecomposition, and on the values compared in each draw.
_FEATURES, _MOST_WATCHED = 900, 97


def condense(
    state_curves: StateCurves,
    variants: Sequence[Rows],
    weights: np.ndarray,
    times: np.ndarray,
    *,
    exact: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights of rows that stand for all of them over the span of ``times``.

    ``variants`` are the same subjects with some covariates set in different ways. They share the
    chosen rows, so that what error there is largely cancels in a contrast. With ``exact``, only
    identical rows are merged.
    """
    posterior, (first, inverse) = state_curves.posterior, distinct_rows(*variants)
    shares = np.bincount(inverse, weights) / weights.sum()
    count = _MATCHED_DRAWS + _CHECKED_DRAWS
    work = len(first) * posterior.count * (state_curves.cost(times) + _WEIGHING) * len(variants)
    if exact or work <= _LITTLE_WORK or posterior.count < 2 * count:
        return first, shares

    draws = posterior.thinned(count)
    times = _telling_times(state_curves, variants[0][first[thin(len(first), _TRACED)]], times)

    def curves(positions: np.ndarray) -> np.ndarray:
        """(draw, every value of a row's curves, row)."""
        found = [state_curves.values(draws, rows[positions], times) for rows in variants]
        return np.concatenate(found, axis=2).reshape(count, len(positions), -1).mT

    each = count * state_curves.width(times) * len(variants)

    def read(positions: np.ndarray, weights: np.ndarray, keep: bool) -> tuple[np.ndarray, list]:
        """The rows' weighted sum, and to ``keep`` each one's `watched` values, in chunks."""

        def some(part: slice) -> tuple[np.ndarray, np.ndarray]:
            found = curves(positions[part])
            return found @ weights[part], found[:, watched(found) if keep else []]

        totals, kept = zip(
            *run_all(some, chunks(len(positions), each), "Averaging the rows"), strict=True
        )
        return np.sum(totals, axis=0), [*kept]

    def watched(values: np.ndarray) -> np.ndarray:
        """Many settings or causes give more values than are needed to choose the rows."""
        return thin(values.shape[1], _MOST_WATCHED)

    target, found = read(first, shares, keep=len(first) <= _POOLS[0])
    allowed = TOLERANCE * target.std(axis=0) + 1e-9
    matched, best, least = np.arange(count) % 4 > 0, (first, shares), _ONE_DRAW
    for size in _POOLS:
        # The rows are sorted, so even steps through them are spread over the covariates.
        steps = np.searchsorted(np.cumsum(shares), (np.arange(size) + 0.5) / size)
        pool = first if len(first) <= size else first[np.unique(steps)]
        if len(first) > _POOLS[0]:
            found = read(pool, np.zeros(len(pool)), keep=True)[1]
        at = watched(target)
        errors = (np.concatenate(found, -1) - target[:, at, None]) / allowed[at, None]
        for trial in _matches(errors[matched].reshape(-1, len(pool)), len(first) // 2):
            second, worst = np.sort(np.abs(errors @ trial).max(axis=1))[-2:]
            if second <= 1 and worst < least:
                best, least = (pool[trial > 0], trial[trial > 0]), worst
            if least <= 1:
                return best
        if len(first) <= size:
            break
    return best


def _telling_times(state_curves: StateCurves, rows: Rows, times: np.ndarray) -> np.ndarray:
    """A few of the times, spread over them all and, past follow-up, over the curves' changes.

    There a few times may hold most of an area, and old age parts curves that were alike.
    """
    posterior, times = state_curves.posterior, np.unique(times)
    found = np.quantile(times, np.linspace(0, 1, _TIMES + 1), method="nearest")
    if len(later := times[times > posterior.model.sample.outcome.end]):
        # By their roots, so that the long tail of the youngest has times too.
        roots = np.sqrt(np.abs(state_curves.values(posterior.thinned(4), rows, later)))
        moved = np.abs(np.diff(roots, prepend=roots[..., :1])).sum(axis=(0, 1, 2)).cumsum()
        found = np.append(found, later[moved.searchsorted(np.linspace(0, moved[-1], _LATER))])
    return np.unique(found)


def _matches(errors: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Weights that cancel more and more principal components of the ``errors``, (feature, row).

    By Caratheodory's theorem k components need only k + 1 rows, and least squares with no negative
    weight finds so few.
    """
    errors = errors[np.random.default_rng(0).permutation(len(errors))[:_FEATURES]]
    if not np.isfinite(errors).all():
        return
    components = np.linalg.eigh(errors @ errors.T)[1].T[::-1] @ errors
    total = np.full(errors.shape[1], 10 * components[0].std() + 1)
    for count in (count for count in _COMPONENTS if count <= most):
        equations = np.vstack([total, components[:count]])
        goal = np.append(total[0], np.zeros(len(equations) - 1))
        weights = nnls(equations, goal, maxiter=100 * len(total))[0]
        yield weights / weights.sum()
