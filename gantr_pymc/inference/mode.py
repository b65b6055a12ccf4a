"""The posterior mode, and a Laplace approximation around it and any other local modes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from scipy.special import softmax

from gantr_pymc.backend.batches import thin
from gantr_pymc.backend.graphs import as_data
from gantr_pymc.backend.pymc_models import fixed_values
from gantr_pymc.guards.limits import read_count
from gantr_pymc.inference.cut_search import search_cuts
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import FEW_LOCALS, Laplace
from gantr_pymc.inference.peaks import Mode, carry_over, explore, follow, non_negligible
from gantr_pymc.inference.skew import draw_near
from gantr_pymc.inference.variational import SkewedEffects, fit_effects

# Draws at which the log density is checked against a normal's. Each costs an evaluation.
_TRIED = 15


@dataclass(frozen=True)
class Search:
    """The options of a MAP fit, which a model's ``fit`` describes."""

    starts: int = 4
    jitter: float = 0.5
    maxiter: int = 5000
    initvals: dict[str, Any] | None = None
    jacobian: bool = True
    hessian_step: float = 1e-4


class Rehearsal(NamedTuple):
    """The same model for some of the data, and how many times as much there is in all."""

    model: pm.Model
    power: float


def find_mode(
    model: pm.Model,
    draws: int,
    seed: int,
    options: Mapping[str, Any],
    cuts: Mapping[str, np.ndarray],
    rehearsal: Rehearsal | None = None,
) -> xr.DataTree:
    """Find the mode, and draw from the Laplace approximations around all the local modes.

    The draws go in the group ``posterior``, the mode in ``mode``, every local mode in
    ``peaks``, and what the checks need in ``optimizer_result``.

    ``options`` are the fields of `Search`. ``cuts`` may name one variable in which the density is
    a step function, with the values at which it steps. The starts are tried in the ``rehearsal``,
    if there is one.
    """
    known = [field.name for field in fields(Search)]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"Unknown options {unknown} for MAP. It takes random_seed and {known}.")
    search = Search(**options)
    read_count("starts", search.starts, 1, 10_000)
    read_count("maxiter", search.maxiter, 1, 10**9)
    rng = np.random.default_rng(seed)
    if cuts:
        return _over_cuts(model, search, draws, rng, cuts)
    return _over_starts(model, search, draws, rng, rehearsal)


def _over_starts(
    model: pm.Model, search: Search, draws: int, rng: Generator, rehearsal: Rehearsal | None
) -> xr.DataTree:
    source = target = _target(model, search, search.initvals)
    if rehearsal:
        smaller = LogDensity(rehearsal.model, search.jacobian, search.initvals, rehearsal.power)
        # A model may give fewer data fewer parameters.
        source = smaller if len(smaller.start) == len(target.start) else target
    modes = explore(source, search.starts, search.jitter, search.maxiter)
    if source is not target:
        modes = carry_over(modes, source, target, search.maxiter)
    full = target if search.jacobian else LogDensity(model)
    normals = [_laplace(full, mode, search) for mode in non_negligible(modes)]
    if not search.jacobian:  # several of those modes can lie under one peak of this density
        _, firsts = np.unique([round(each.log_mass, 1) for each in normals], return_index=True)
        normals = [normals[at] for at in sorted(firsts)]
    locations, effects = np.array([mode.point for mode in modes]), None
    if full.local.sum() > FEW_LOCALS:
        normals[0], effects = fit_effects(full.unaveraged(), normals[0])
        locations[0] = normals[0].point
    _, points = _draw([full] * len(normals), normals, np.zeros(len(normals)), draws, rng, effects)

    peaks = target.constrain(locations[None])
    peaks["log_density"] = (("chain", "draw"), [[mode.log_density for mode in modes]])
    peaks["starts"] = (("chain", "draw"), [[mode.starts for mode in modes]])
    tree = _gather(target, target.constrain(points[None]), peaks, modes[0], normals[0])
    joint = full.unaveraged()
    falls = joint(normals[0].point)[0] - joint.at(points[thin(draws, _TRIED)])[0]
    tree["optimizer_result"]["depth"] = np.median(falls) / max(points.shape[1] / 2, 5)
    return tree


def _over_cuts(
    model: pm.Model, search: Search, draws: int, rng: Generator, cuts: Mapping[str, np.ndarray]
) -> xr.DataTree:
    """Gradients say nothing about a cut point, so every place for it is tried."""
    [(name, values)] = cuts.items()
    held = as_data(np.median(values))
    given = pm.do(model, {name: held}, make_interventions_shared=False)
    others = {key: value for key, value in (search.initvals or {}).items() if key != name}
    target = _target(given, search, others)
    gaps = search_cuts(target, model[name], values, search.maxiter)

    best = gaps[0]
    given[name].set_value(best.middle)
    target = target.with_data(name, best.middle)
    full = target if search.jacobian else LogDensity(given)
    densities = [full.with_data(name, gap.middle) for gap in gaps]
    normals = [_laplace(one, gap.mode, search) for one, gap in zip(densities, gaps, strict=True)]
    lows, highs, log_priors = np.transpose([(gap.low, gap.high, gap.log_prior) for gap in gaps])
    picks, points = _draw(densities, normals, log_priors + np.log(highs - lows), draws, rng)

    posterior = target.constrain(points[None])
    posterior[name] = (("chain", "draw"), rng.uniform(lows[picks], highs[picks])[None])
    peaks = target.constrain(best.mode.point[None, None])
    for key, value in {name: best.middle, "log_density": best.log_density, "starts": 1}.items():
        peaks[key] = (("chain", "draw"), [[value]])
    return _gather(target, posterior, peaks, best.mode, normals[0])


def _target(model: pm.Model, search: Search, initvals: dict[str, Any] | None) -> LogDensity:
    density = LogDensity(model, search.jacobian, initvals)
    if density.local.any() and not search.jacobian:
        raise ValueError(
            "Random effects have no mode on their natural scale, which jacobian=False and "
            'recipe="paper" ask for. Leave that out, or use NUTS.'
        )
    return density.averaged()


def _laplace(full: LogDensity, mode: Mode, search: Search) -> Laplace:
    """Without the Jacobian a mode can lie on a boundary, where Laplace's method fails."""
    point = mode.point if search.jacobian else follow(full, mode.point, search.maxiter).point
    return Laplace.at(full, point, search.hessian_step)


def _draw(
    densities: list[LogDensity],
    normals: list[Laplace],
    log_weights: np.ndarray,
    draws: int,
    rng: Generator,
    effects: SkewedEffects | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from the mixture of the normals, and the component that each came from."""
    masses = np.array([each.log_mass for each in normals]) + log_weights
    masses[1:][[each.least_curvature <= 0 for each in normals[1:]]] = -np.inf
    points = np.empty((draws, len(normals[0].point)))
    picks = rng.choice(len(normals), draws, p=softmax(masses))
    for at, count in enumerate(np.bincount(picks).tolist()):
        points[picks == at] = draw_near(densities[at], normals[at], count, rng, effects)
    return picks, points


def _gather(
    target: LogDensity, posterior: xr.Dataset, peaks: xr.Dataset, best: Mode, normal: Laplace
) -> xr.DataTree:
    distance = normal.distance(target, best.point)
    result = {"distance": distance, "least_curvature": normal.least_curvature}
    groups = {
        "posterior": posterior,
        "mode": peaks.isel(draw=[0]).drop_vars(["log_density", "starts"]),
        "peaks": peaks,
        "constant_data": fixed_values(target.model).drop_vars(posterior.data_vars, errors="ignore"),
        "optimizer_result": xr.Dataset(result),
    }
    return xr.DataTree.from_dict(groups)
