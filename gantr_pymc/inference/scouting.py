"""Finding a density's modes and their covariances, before NUTS samples their `Whitening`."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from gantr_pymc.backend.batches import run_all
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace, LowRank
from gantr_pymc.inference.mode import Search
from gantr_pymc.inference.peaks import NEGLIGIBLE, explore, non_negligible
from gantr_pymc.inference.whitening import Whitening

# A Hessian costs a gradient for each value, and each mode a gradient at every step of NUTS.
_MOST_VALUES, _SCOUTS = 500, 6
# A pilot chain. A longer one estimates a mode's covariance better, and delays the real run.
_CHAIN = {"chains": 1, "tune": 150, "draws": 300, "maxdepth": 7, "progress_bar": False}
# Batches of so many draws share a mode if their means are within so many standard deviations.
_BATCH, _SAME_MODE = 50, 3.0
# How far correlations from a short run are pulled to zero.
_SHRINKAGE = 0.15


def find_peaks(density: LogDensity, search: Search, seed: int) -> tuple[list[Laplace], bool]:
    """Normals for the modes that hold the mass, and whether there is just one, which is smooth."""
    if (~density.local).sum() > _MOST_VALUES:
        return [], False
    modes = explore(density.averaged(), search.starts, search.jitter, search.maxiter)
    near = [each.point for each in non_negligible(modes)]
    try:
        best = Laplace.at(density.averaged(), near[0], search.hessian_step)
    except ValueError:  # the density ends beside its mode
        return [], False
    if len(near) == 1 and best.least_curvature > 0:
        return [best], True
    if isinstance(best.spread, LowRank):  # too many random effects to give each mode a normal
        return [], False

    # The Hessian says little at a kink or a minor local mode. Short chains find the broad modes.
    runs = run_all(partial(_scout, density, seed), _far_apart(near), "Exploring the modes")
    batches, log_densities = (np.concatenate(each) for each in zip(*runs, strict=True))
    means, usual_sd = batches.mean(axis=1), np.median(batches.std(axis=1), axis=0)
    normals, free = [], np.ones(len(batches), bool)
    for mean in means[np.argsort(-log_densities)]:
        own = free & (np.abs(means - mean) < _SAME_MODE * usual_sd).all(axis=1)
        if own.sum() > 1:  # a lone batch may be one in which a chain changed modes
            normals.append(_moment_matched(np.concatenate(batches[own]), log_densities[own].mean()))
            free &= ~own
    normals.sort(key=lambda each: -each.log_mass)
    kept = [each for each in normals if each.log_mass > normals[0].log_mass - NEGLIGIBLE]
    return kept[:_SCOUTS], False


def _far_apart(points: list[np.ndarray]) -> list[np.ndarray]:
    """Farthest-point sampling: the first point, then always the furthest from those taken."""
    taken = points[:1]
    while len(taken) < min(len(points), _SCOUTS):
        taken.append(points[cdist(points, taken).min(axis=1).argmax()])
    return taken


def _scout(density: LogDensity, seed: int, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A short chain from a point, cut into batches, and each one's mean log density."""
    trace = Whitening(density, [], start=point).sample(seed=seed, **_CHAIN)
    draws = trace["posterior"]["point"].to_numpy().reshape(-1, _BATCH, len(point))
    return draws, trace["sample_stats"]["logp"].to_numpy().reshape(-1, _BATCH).mean(axis=1)


def _moment_matched(draws: np.ndarray, log_density: float) -> Laplace:
    """The normal with these draws' moments."""
    covariance = np.atleast_2d(np.cov(draws.T))
    covariance += _SHRINKAGE * (np.diag(covariance.diagonal()) - covariance)
    variances, axes = np.linalg.eigh(covariance)
    widths = np.sqrt(np.maximum(variances, 1e-12))
    spread, log_mass = axes * widths @ axes.T, log_density + np.log(widths).sum()
    return Laplace(draws.mean(axis=0), spread, log_mass, widths.max() ** -2)
