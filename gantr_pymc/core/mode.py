"""The posterior mode, and a Laplace approximation around it."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.fgraph import clone_model
from pytensor import config
from scipy import optimize

from gantr_pymc.core.density import LogDensity
from gantr_pymc.core.graphs import NUMPY_MODE
from gantr_pymc.core.model import SurvivalModel

_DEFAULTS = {"starts": 4, "maxiter": 5000}
# In a direction with no curvature, the approximation is cut off at this standard deviation.
_WIDEST = 3.0


def approximate(
    model: SurvivalModel, draws: int, seed: int, progressbar: bool, options: dict[str, Any]
) -> xr.DataTree:
    """Find the mode with ``pm.find_MAP``, and draw from the normal approximation there.

    The mode goes in the group ``mode``, the draws in ``posterior``, and what the checks need in
    ``optimizer_result``.
    """
    if objection := model.mode_objection():
        raise ValueError(f"MAP makes no sense for this {type(model).__name__}. {objection}")
    if unknown := [name for name in options if name not in _DEFAULTS]:
        raise ValueError(f"Unknown options {unknown} for MAP. Choose from {list(_DEFAULTS)}.")
    settings = _DEFAULTS | options
    density = LogDensity(model.pymc_model)
    ends = climb(density, settings["starts"], settings["maxiter"])
    mode = _find_map(with_jacobian(model.pymc_model), density, ends[0].x, settings["maxiter"])

    value, gradient = density(mode)
    curvatures, axes = np.linalg.eigh(density.precision(mode))
    spread = axes / np.sqrt(np.maximum(curvatures, _WIDEST**-2))
    normals = np.random.default_rng(seed).standard_normal((draws, len(mode)))
    points = density.constrain(np.vstack([mode, mode + normals @ spread.T])[None])
    result = {
        "log_density": value,
        "distance": np.linalg.norm(gradient @ spread),
        "least_curvature": curvatures[0],
        "start_log_density": ("start", [-end.fun for end in ends]),
    }
    groups = {
        "posterior": points.isel(draw=slice(1, None)).assign_coords(draw=np.arange(draws)),
        "mode": points.isel(draw=[0]),
        "constant_data": density.fixed_values(),
        "optimizer_result": xr.Dataset(result),
    }
    return xr.DataTree.from_dict(groups)


def with_jacobian(model: pm.Model) -> pm.Model:
    """A copy whose mode is on the unconstrained scale.

    ``pm.find_MAP`` leaves out the Jacobian. Modes then run to a boundary, where Laplace's
    method fails.
    """
    with clone_model(model) as copy:
        terms = [pt.zeros(())]
        for variable in copy.free_RVs:
            if transform := copy.rvs_to_transforms[variable]:
                value = transform.forward(variable, *variable.owner.inputs)
                terms.append(transform.log_jac_det(value, *variable.owner.inputs).sum())
        pm.Potential("jacobian", pt.add(*terms))
    return copy


def climb(density: LogDensity, starts: int, maxiter: int) -> list[optimize.OptimizeResult]:
    """Local optima from the initial point and from points around it, the highest first."""

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(point)
        if np.isfinite(value + gradient.sum()):
            return -value, -gradient
        return 1e30, np.zeros_like(point)  # an infinite value would end the line search

    # The jitter is fixed so that the mode does not depend on the seed.
    jitters = np.random.default_rng(0).uniform(-0.5, 0.5, (starts, len(density.start)))
    jitters[0] = 0
    limits = {"maxiter": maxiter, "maxcor": 50, "ftol": 1e-13, "gtol": 1e-4}
    ends = [
        optimize.minimize(loss, density.start + jitter, jac=True, method="L-BFGS-B", options=limits)
        for jitter in jitters
    ]
    return sorted(ends, key=lambda end: end.fun)


def _find_map(model: pm.Model, density: LogDensity, start: np.ndarray, maxiter: int) -> np.ndarray:
    """Finish from the best start. That takes few steps, so it is not worth compiling for."""
    with warnings.catch_warnings(), np.errstate(all="ignore"), config.change_flags(mode=NUMPY_MODE):
        # The fit judges convergence itself, by the distance left to the mode.
        warnings.filterwarnings("ignore", "The optimizer did not converge")
        idata = pm.find_MAP(
            model=model,
            initvals=density.unravel(start),
            jitter=False,
            progressbar=False,
            return_inferencedata=True,
            idata_kwargs={"include_transformed": True},
            maxiter=maxiter,
        )
    return density.ravel(idata["posterior"])
