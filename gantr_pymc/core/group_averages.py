"""Averages over the population of groups, for the rows that name none.

A normal is the random effects' prior, but need not be their shape. So that population is the fitted
groups' own effects in each draw, jointly over competing causes, unless the groups are few.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, product

import numpy as np
import xarray as xr
from scipy import special
from scipy.stats import qmc

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.multipliers import effect_names, is_slope, random_bits
from gantr_pymc.data import Rows, Sample
from gantr_pymc.data.random_effects import ANY_GROUP

# Fewer groups than this say less about the shape than the normal does.
FEWEST_GROUPS, _NORMAL_POINTS = 20, 1024
# The trapezoid rule over a standard normal. A curve's error is under 0.0001 up to an sd of two.
_NODES = np.linspace(-5, 5, 21)
# The effects are cut into strata at these quantiles, which are even on a normal's scale.
_CUTS = special.ndtr(np.linspace(-2.5, 2.5, 11))


def over_groups(
    causes: Sequence[xr.Dataset],
    rows: Rows,
    logs: np.ndarray,
    curves: Callable[[np.ndarray], np.ndarray],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions of rows that are averaged over groups, and the average of their ``curves``.

    ``causes`` has each cause's draws, and ``logs``, (cause, draws, row, time), is minus their
    cumulative hazards with no effect. ``curves`` turns those into (draws, row, any).
    """
    for some, masses, scales in group_nodes(causes, rows):
        own, nodes = logs[:, :, some], zip(masses, scales, strict=True)
        yield some, np.asarray(sum(mass * curves(own * scale[..., None]) for mass, scale in nodes))


def group_nodes(causes: Sequence[xr.Dataset], rows: Rows) -> Iterator[tuple[np.ndarray, ...]]:
    """The positions of such rows, and a rule for their average: masses, and hazard ratios.

    Those are (node, cause, draws, row), with one row for all unless there are random slopes.
    """
    if rows.groups is None or not (averaged := rows.groups == ANY_GROUP).any():
        return
    patterns, which = np.unique(averaged, axis=0, return_inverse=True)
    for at in np.flatnonzero(patterns.any(axis=1)):
        some, effects = np.flatnonzero(which == at), np.flatnonzero(patterns[at])
        loadings = np.ones((1, 1))
        if slopes := [each for each in effects.tolist() if is_slope(causes[0], each)]:
            loadings = np.insert(np.asarray(rows.loadings)[some][:, slopes].T, 0, 1, axis=0)
        masses, nodes = map(np.array, zip(*_rule(causes, effects), strict=True))
        yield some, masses, np.exp(nodes @ loadings)


def mixed_survival(causes: Sequence[xr.Dataset], rows: Rows, logs: np.ndarray) -> np.ndarray:
    """log S, (draws, row, time), from the arguments of `over_groups`."""
    total = logs.sum(axis=0) if len(logs) > 1 else logs[0]
    for some, mean in over_groups(causes, rows, logs, lambda each: fast_exp(each.sum(axis=0))):
        with np.errstate(divide="ignore"):
            total[:, some] = np.minimum(np.log(mean), 0)
    return total


def mean_multipliers(draws: xr.Dataset, rows: Rows, sample: Sample) -> np.ndarray:
    """E(exp(u) | x) for the effects u that are averaged over: (draws, row).

    A count is as sensitive to their shape as a mean is to a tail, and that shape may differ with
    the covariates that a group shares. So log E(exp(u) | x) is taken to be linear in those, by one
    step of a gamma regression. The model's coefficients hold the mean of u and its error. A wild
    bootstrap adds the error of the rest.
    """
    logs = np.zeros((draws.sizes["sample"], len(rows)))
    for at, name in enumerate(effect_names(sample.design)):
        assert rows.groups is not None
        if not (some := rows.groups[:, at] == ANY_GROUP).any():
            continue
        if is_slope(draws, at):  # as for a normal, beside the intercept's own part
            z, sd = np.asarray(rows.loadings)[some, at], draws["sd"].to_numpy()
            first = max(each for each in range(at) if not is_slope(draws, each))
            covariance = draws[f"{name}_follows"].to_numpy()[:, None] * sd[:, [first]] ** 2
            logs[:, some] += z * covariance + (z * sd[:, [at]]) ** 2 / 2
            continue
        sizes, means, shared = sample.group_traits[at]
        if (count := np.count_nonzero(sizes)) < FEWEST_GROUPS:
            logs[:, some] += draws["sd"].to_numpy()[:, [at]] ** 2 / 2
            continue
        design = np.insert((means / sample.design.scale)[sizes > 0][:, shared], 0, 1, axis=1)
        solve, effects = np.linalg.pinv(design).T, draws[name].to_numpy()[:, sizes > 0]
        residuals = effects - effects @ solve @ design.T
        level = special.logsumexp(residuals, axis=1, keepdims=True) - np.log(count)
        weights = 2.0 * (random_bits(draws, np.arange(count)) >> 63)
        slopes = weights * (np.expm1(residuals - level) - residuals) @ solve
        own = ((rows.matrix[some] - sample.design.center) / sample.design.scale)[:, shared]
        logs[:, some] += level + slopes[:, :1] + slopes[:, 1:] @ own.T
    return np.exp(logs)


def _rule(causes: Sequence[xr.Dataset], effects: np.ndarray) -> Iterable[tuple[float, np.ndarray]]:
    """Masses and nodes, (cause, draws, column): the intercepts' sum, and then each slope."""
    [draws, *others] = causes
    many = any(draws[f"group_{at}"].shape[1] >= FEWEST_GROUPS for at in effects)
    if others or many or any(is_slope(draws, at) for at in effects):
        return _sigma_points(_population(causes, effects))
    sd = np.linalg.norm(draws["sd"].to_numpy()[:, effects], axis=1, keepdims=True)
    return zip(special.softmax(-(_NODES**2) / 2), _NODES[:, None, None, None] * sd, strict=True)


def _population(causes: Sequence[xr.Dataset], effects: np.ndarray) -> np.ndarray:
    """Equally likely values of these random effects: (draws, point, cause, column)."""
    slopes = np.array([is_slope(causes[0], at) for at in effects])
    columns, parts = np.eye(1 + slopes.sum())[slopes.cumsum() * slopes], []
    # An intercept and its slopes go together, and are independent of the other terms.
    for term in np.split(np.arange(len(effects)), np.flatnonzero(~slopes)[1:]):
        pairs = [*product(causes, effects[term])]
        own = np.stack([draws[f"group_{at}"].to_numpy() for draws, at in pairs], axis=-1)
        # Their mean, with its error, is the baseline's part, or a coefficient's.
        own = own - own.mean(axis=1, keepdims=True)
        if own.shape[1] < FEWEST_GROUPS:
            sd = np.stack([draws["sd"].to_numpy()[:, at] for draws, at in pairs], axis=-1)
            uniforms = qmc.Sobol(len(pairs), scramble=False).random(_NORMAL_POINTS)
            own = own / np.sqrt((own**2).sum(axis=1, keepdims=True) + 1e-300)
            normals = special.ndtri(uniforms + 0.5 / _NORMAL_POINTS)
            own = normals @ matrix_root(own.mT @ own) * sd[:, None]
        parts.append(np.tensordot(own.reshape(*own.shape[:2], len(causes), -1), columns[term], 1))
    if len(parts) == 1:
        return parts[0]
    rng, count = np.random.default_rng(0), max(_NORMAL_POINTS, *(each.shape[1] for each in parts))
    return np.sum([each[:, rng.permutation(count) % each.shape[1]] for each in parts], axis=0)


def _sigma_points(points: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """A rule that keeps the mean and covariance of each stratum of the points' intercepts."""
    (draws, count, *shape), order = points.shape, points[..., :1].sum(axis=2).argsort(axis=1)
    points = np.take_along_axis(points.reshape(draws, count, -1), order, axis=1)
    size = points.shape[2]
    for first, last in pairwise(np.unique(np.r_[0, _CUTS * count, count].round().astype(int))):
        mean = points[:, first:last].mean(axis=1, keepdims=True)
        centred = points[:, first:last] - mean
        spread = matrix_root(centred.mT @ centred * size / (last - first))
        for node in np.hstack([mean + spread, mean - spread]).swapaxes(0, 1):
            yield (last - first) / count / (2 * size), node.reshape(draws, *shape).swapaxes(0, 1)


def matrix_root(covariances: np.ndarray) -> np.ndarray:
    """The symmetric square roots of these matrices, which may be singular."""
    variances, axes = np.linalg.eigh(covariances)
    return axes * np.sqrt(variances.clip(0))[..., None, :] @ axes.mT
