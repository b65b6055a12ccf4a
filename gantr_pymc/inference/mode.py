"""The posterior mode, and a Laplace approximation around it and any other peaks."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy.special import softmax

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, as_data, building
from gantr_pymc.guards.limits import read_count
from gantr_pymc.inference.cut_search import search_cuts
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.peaks import NEGLIGIBLE, Laplace, Summit, climb, explore
from gantr_pymc.inference.skew import draw_near


@dataclass(frozen=True)
class _Search:
    """The options of a MAP fit, which a model's ``fit`` describes."""

    starts: int = 4
    jitter: float = 0.5
    maxiter: int = 5000
    initvals: dict[str, Any] | None = None
    jacobian: bool = True
    hessian_step: float = 1e-4


def find_mode(
    model: pm.Model,
    draws: int,
    seed: int,
    options: Mapping[str, Any],
    cuts: Mapping[str, np.ndarray],
) -> xr.DataTree:
    """Find the mode with ``pm.find_MAP``, and draw around the peaks.

    The draws go in the group ``posterior``, the mode in ``mode``, every distinct peak in
    ``peaks``, and what the checks need in ``optimizer_result``.

    ``options`` are the fields of `_Search`. ``cuts`` may name one variable in which the density is
    a step function, with the values at which it steps.
    """
    known = [field.name for field in fields(_Search)]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"Unknown options {unknown} for MAP. Choose from {known}.")
    search = _Search(**options)
    read_count("starts", search.starts, 1, 10_000)
    read_count("maxiter", search.maxiter, 1, 10**9)
    find = partial(_over_cuts, cuts) if cuts else _over_starts
    return find(model, search, draws, np.random.default_rng(seed))


def _over_starts(
    model: pm.Model, search: _Search, draws: int, rng: np.random.Generator
) -> xr.DataTree:
    target = LogDensity(model, search.jacobian, search.initvals)
    summits = explore(target, search.starts, search.jitter, search.maxiter)
    summits[0].point = find_map(target, summits[0].point, search.maxiter)
    full = target if search.jacobian else LogDensity(model)
    near = [each for each in summits if each.height >= summits[0].height - NEGLIGIBLE]
    normals = [_laplace(full, summit, search) for summit in near]
    if not search.jacobian:  # several of those modes can lie under one peak of this density
        _, firsts = np.unique([round(each.log_mass, 1) for each in normals], return_index=True)
        normals = [normals[at] for at in sorted(firsts)]
    _, points = _draw([full] * len(normals), normals, np.zeros(len(normals)), draws, rng)

    peaks = target.constrain(np.array([[summit.point for summit in summits]]))
    peaks["log_density"] = (("chain", "draw"), [[summit.height for summit in summits]])
    peaks["starts"] = (("chain", "draw"), [[summit.climbs for summit in summits]])
    return _gather(target, target.constrain(points[None]), peaks, summits[0], normals[0])


def _over_cuts(
    cuts: Mapping[str, np.ndarray],
    model: pm.Model,
    search: _Search,
    draws: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """Gradients say nothing about a cut point, so every place for it is tried."""
    [(name, values)] = cuts.items()
    held = as_data(np.median(values))
    given = pm.do(model, {name: held}, make_interventions_shared=False)
    others = {key: value for key, value in (search.initvals or {}).items() if key != name}
    target = LogDensity(given, search.jacobian, others)
    gaps = search_cuts(target, model[name], values, search.maxiter)

    best = gaps[0]
    given[name].set_value(best.middle)
    target = target.with_data(name, best.middle)
    best.summit.point = find_map(target, best.summit.point, search.maxiter)
    full = target if search.jacobian else LogDensity(given)
    densities = [full.with_data(name, gap.middle) for gap in gaps]
    normals = [_laplace(one, gap.summit, search) for one, gap in zip(densities, gaps, strict=True)]
    lows, highs, log_priors = np.transpose([(gap.low, gap.high, gap.log_prior) for gap in gaps])
    picks, points = _draw(densities, normals, log_priors + np.log(highs - lows), draws, rng)

    posterior = target.constrain(points[None])
    posterior[name] = (("chain", "draw"), rng.uniform(lows[picks], highs[picks])[None])
    peaks = target.constrain(best.summit.point[None, None])
    for key, value in {name: best.middle, "log_density": best.height, "starts": 1}.items():
        peaks[key] = (("chain", "draw"), [[value]])
    return _gather(target, posterior, peaks, best.summit, normals[0])


def _laplace(full: LogDensity, summit: Summit, search: _Search) -> Laplace:
    """Without the Jacobian a mode can lie on a boundary, where Laplace's method fails."""
    point = summit.point if search.jacobian else climb(full, summit.point, search.maxiter).point
    return Laplace.at(full, point, search.hessian_step)


def _draw(
    densities: list[LogDensity],
    normals: list[Laplace],
    log_weights: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from the mixture of the peaks, and the peak that each came from."""
    masses = np.array([each.log_mass for each in normals]) + log_weights
    masses[1:][[each.least_curvature <= 0 for each in normals[1:]]] = -np.inf
    points = np.empty((draws, len(normals[0].point)))
    picks = rng.choice(len(normals), draws, p=softmax(masses))
    for at, count in enumerate(np.bincount(picks).tolist()):
        points[picks == at] = draw_near(densities[at], normals[at], count, rng)
    return picks, points


def _gather(
    target: LogDensity, posterior: xr.Dataset, peaks: xr.Dataset, best: Summit, normal: Laplace
) -> xr.DataTree:
    result = {
        "distance": normal.distance(target, best.point),
        "least_curvature": normal.least_curvature,
    }
    groups = {
        "posterior": posterior,
        "mode": peaks.isel(draw=[0]).drop_vars(["log_density", "starts"]),
        "peaks": peaks,
        "constant_data": target.fixed_values().drop_vars(posterior.data_vars, errors="ignore"),
        "optimizer_result": xr.Dataset(result),
    }
    return xr.DataTree.from_dict(groups)


def find_map(density: LogDensity, start: np.ndarray, maxiter: int) -> np.ndarray:
    """The mode near ``start``.

    Given the model itself, ``pm.find_MAP`` would compile it again and leave out the Jacobian.
    """
    if start.size == 0:
        return start
    with building(mode=NUMPY_MODE), pm.Model(model=None), warnings.catch_warnings():
        pm.Potential("density", _Density(density)(pm.Flat("point", shape=start.shape))[0])
        # The fit judges convergence itself, by the distance left to the mode.
        warnings.filterwarnings("ignore", "The optimizer did not converge")
        idata = pm.find_MAP(
            initvals={"point": start},
            jitter=False,
            progressbar=False,
            return_inferencedata=True,
            maxiter=maxiter,
        )
    return idata["posterior"]["point"].to_numpy().ravel()


class _Density(Op):
    """The value and gradient at a point."""

    def __init__(self, density: LogDensity) -> None:
        self.density = density

    def make_node(self, point: Tensor) -> Apply:
        return Apply(self, [point], [pt.dscalar(), point.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, self.density(inputs[0]))

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [cotangents[0] * outputs[1]]
