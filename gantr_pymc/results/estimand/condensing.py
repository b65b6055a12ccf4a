"""A few weighted rows whose average curve is that of a large population.

Every row at every draw and time would take half an hour for a registry. Curves are smooth in the
covariates, so reweighting a subsample to match the whole at some draws matches it at the others.
That is then checked on draws that took no part, and the whole population is used if it fails.
"""

from collections.abc import Sequence

import numpy as np

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Rows, distinct_rows

#: The largest error allowed in an average curve, in posterior standard deviations.
TOLERANCE = 0.02
# Rows times draws times times. Up to this many take a third of a second, and are all used.
_LITTLE_WORK = 250_000_000
_SIZES = (64, 256, 1024, 4096)
_MATCHED_DRAWS, _CHECKED_DRAWS, _TIMES = 48, 16, 8
_FEATURES = 1024


def condense(
    posterior: Posterior, variants: Sequence[Rows], weights: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights of rows that stand for all of them over the span of ``times``.

    ``variants`` are the same subjects with some covariates set in different ways. They share the
    chosen rows, so that what error there is largely cancels in a contrast.
    """
    first, inverse = distinct_rows(*variants)
    shares = np.bincount(inverse, weights) / weights.sum()
    count = _MATCHED_DRAWS + _CHECKED_DRAWS
    if (
        len(first) * posterior.count * posterior.width(times) <= _LITTLE_WORK
        or posterior.count < 2 * count
    ):
        return first, shares

    draws = posterior.thinned(count)
    times = np.unique(np.quantile(times, np.linspace(0, 1, _TIMES + 1), method="nearest"))

    def curves(positions: np.ndarray) -> np.ndarray:
        """(draw, variant and time, row)."""
        found = [posterior.curves(draws, rows[positions], times).mT for rows in variants]
        return np.concatenate(found, axis=1)

    parts = chunks(len(first), count * posterior.width(times) * len(variants))
    totals = run_all(lambda part: curves(first[part]) @ shares[part], parts, "Averaging the rows")
    target = np.sum(totals, axis=0)
    allowed = TOLERANCE * target.std(axis=0) + 1e-9
    for size in (size for size in _SIZES if 2 * size <= len(first)):
        # The rows are sorted, so even steps through them are spread over the covariates.
        chosen = first[np.searchsorted(np.cumsum(shares), (np.arange(size) + 0.5) / size)]
        found = curves(chosen) / allowed[:, None]
        goal = target / allowed
        matched = np.arange(count) % 4 > 0
        trial = _match(found[matched].reshape(-1, size), goal[matched].ravel())
        if np.abs(found @ trial - goal).max() <= 1:
            return chosen, trial
    return first, shares


def _match(features: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Weights near equal, and not negative, under which ``features`` average to ``goal``."""
    keep = slice(None, None, 1 + len(goal) // _FEATURES)
    features, goal = features[keep], goal[keep]
    size, mean = features.shape[1], features.mean(axis=1)
    left, singular, right = np.linalg.svd(features - mean[:, None], full_matrices=False)
    gap = left.T @ (goal - mean)
    weights = np.full(size, 1 / size)
    # Relax the ridge penalty for as long as no weight goes negative.
    for penalty in singular[0] ** 2 * np.geomspace(1e-2, 1e-14, 25) + 1e-300:
        trial = 1 / size + (gap * singular / (singular**2 + penalty)) @ right
        if trial.min() < 0:
            break
        weights = trial
    return weights / weights.sum()
