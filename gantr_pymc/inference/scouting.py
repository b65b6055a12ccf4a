"""Finding a density's peaks and their shapes, before NUTS samples their `Whitening`."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from gantr_pymc.backend.batches import run_all
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace, LowRank
from gantr_pymc.inference.mode import Search
from gantr_pymc.inference.peaks import NEGLIGIBLE, explore, weighty
from gantr_pymc.inference.whitening import Whitening

# A peak's normal costs a gradient for each value, and each peak a gradient at every step.
_MOST_VALUES, _SCOUTS = 500, 6
_CHAIN = {"chains": 1, "tune": 150, "draws": 300, "maxdepth": 7, "progress_bar": False}
# Stretches of so many draws are on one hill if they are so many standard deviations apart at most.
_STRETCH, _SAME_HILL = 50, 3.0
# How far correlations from a short run are pulled to zero.
_SHRINKAGE = 0.15


def find_peaks(density: LogDensity, search: Search, seed: int) -> tuple[list[Laplace], bool]:
    """Normals for the peaks that hold the mass, and whether there is just one, which is smooth."""
    if (~density.local).sum() > _MOST_VALUES:
        return [], False
    modes = explore(density.averaged(), search.starts, search.jitter, search.maxiter)
    near = [each.point for each in weighty(modes)]
    try:
        best = Laplace.at(density.averaged(), near[0], search.hessian_step)
    except ValueError:  # the density ends beside its mode
        return [], False
    if len(near) == 1 and best.least_curvature > 0:
        return [best], True
    if isinstance(best.spread, LowRank):  # too many random effects to give each hill a normal
        return [], False

    # Curvature says little at a kink, or on a bump. Short chains show the hills beneath.
    runs = run_all(partial(_scout, density, seed), _far_apart(near), "Scouting the peaks")
    stretches, heights = (np.concatenate(each) for each in zip(*runs, strict=True))
    middles, usual = stretches.mean(axis=1), np.median(stretches.std(axis=1), axis=0)
    hills, free = [], np.ones(len(stretches), bool)
    for middle in middles[np.argsort(-heights)]:
        own = free & (np.abs(middles - middle) < _SAME_HILL * usual).all(axis=1)
        if own.sum() > 1:  # a lone stretch may be one in which a chain changed hills
            hills.append(_matching(np.concatenate(stretches[own]), heights[own].mean()))
            free &= ~own
    hills.sort(key=lambda each: -each.log_mass)
    heavy = [each for each in hills if each.log_mass > hills[0].log_mass - NEGLIGIBLE]
    return heavy[:_SCOUTS], False


def _far_apart(points: list[np.ndarray]) -> list[np.ndarray]:
    """The first point, and then again and again the one that is furthest from those taken."""
    taken = points[:1]
    while len(taken) < min(len(points), _SCOUTS):
        taken.append(points[cdist(points, taken).min(axis=1).argmax()])
    return taken


def _scout(density: LogDensity, seed: int, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A short chain from a point, cut into stretches, and each one's mean log density."""
    trace = Whitening(density, [], start=point).sample(seed=seed, **_CHAIN)
    draws = trace["posterior"]["point"].to_numpy().reshape(-1, _STRETCH, len(point))
    return draws, trace["sample_stats"]["logp"].to_numpy().reshape(-1, _STRETCH).mean(axis=1)


def _matching(draws: np.ndarray, height: float) -> Laplace:
    """The normal with these draws' moments."""
    covariance = np.atleast_2d(np.cov(draws.T))
    covariance += _SHRINKAGE * (np.diag(covariance.diagonal()) - covariance)
    variances, axes = np.linalg.eigh(covariance)
    widths = np.sqrt(np.maximum(variances, 1e-12))
    spread, log_mass = axes * widths @ axes.T, height + np.log(widths).sum()
    return Laplace(draws.mean(axis=0), spread, log_mass, widths.max() ** -2)
