"""Draws that PyMC's own functions made, checked against a model and completed as ours are."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.variational.approximations import FullRankGroup, MeanFieldGroup

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, building, leaf_values
from gantr_pymc.backend.pymc_models import fixed_values
from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.guards.messages import listing
from gantr_pymc.inference.density import LogDensity, complete
from gantr_pymc.inference.importance import smoothed_weights

_FINGERPRINT = "gantr_fingerprint"
_OTHER_MODEL = "This result belongs to another model"


def add_fingerprint(likelihood: Tensor) -> None:
    """Put a digest of the likelihood's data and priors in the current model.

    PyMC copies it into each result, where it tells models apart that have the same variables.
    """
    arrays = [np.asarray(each) for each in leaf_values([likelihood])]
    # In single precision, since two machines may differ in the last digits.
    with np.errstate(all="ignore"):
        numbers = [x.astype(np.float32).tobytes() for x in arrays if x.dtype.kind in "biuf"]
    families = [type(each.owner.op).__name__.encode() for each in pm.modelcontext(None).free_RVs]
    pm.Data(_FINGERPRINT, np.int32(zlib.crc32(b"".join(numbers + families)) >> 8))


@building()
def adopt(model: pm.Model, result: xr.DataTree | Mapping[str, Any]) -> xr.DataTree:
    """The groups ``posterior`` and ``constant_data`` of a tree or a point, if it is this model's.

    Deterministic variables are computed again, so the result need hold only the free ones.
    """
    if not isinstance(result, xr.DataTree):
        given = {name: np.asarray(value)[None, None] for name, value in result.items()}
    elif "posterior" not in result.children or not {"chain", "draw"} <= {*result["posterior"].dims}:
        raise ValueError(
            "This result needs a posterior group along chain and draw. "
            "To take one chain, keep its dimension, as in sel(chain=[0])."
        )
    elif _FINGERPRINT not in getattr(result, "constant_data", ()):
        raise ValueError(
            f"{_OTHER_MODEL}, or has lost the digest in constant_data that says whose it is. "
            "Give the whole tree, as PyMC returned it."
        )
    else:
        variables = result["posterior"].to_dataset().transpose("chain", "draw", ...)
        given = {str(name): x.to_numpy() for name, x in variables.data_vars.items()}
    given = {name: value for name, value in given.items() if not name.endswith("__")}
    plain = remove_value_transforms(model)
    free, known = [each.name for each in plain.free_RVs], [x.name for x in model.unobserved_RVs]
    if lacking := [name for name in free if name not in given]:
        raise ValueError(f"{_OTHER_MODEL}, or was saved in part: it lacks {listing(lacking)}.")
    if extra := [name for name in given if name not in known]:
        raise ValueError(f"{_OTHER_MODEL}: this one has no {listing(extra)}.")
    shapes = pm.compile([], [each.shape for each in plain.free_RVs], mode=NUMPY_MODE)()
    for name, like in zip(free, shapes, strict=True):
        if given[name].shape[2:] != tuple(like):
            fault = f"has shape {given[name].shape[2:]} there, and {tuple(like.tolist())} here"
            raise ValueError(f"{_OTHER_MODEL}: {name!r} {fault}.")

    posterior = complete(plain, [given[name] for name in free], given[free[0]].shape[:2])
    fixed = fixed_values(model)
    constants = getattr(result, "constant_data", xr.Dataset()).data_vars
    theirs = given | {str(name): each.to_numpy() for name, each in constants.items()}
    for name, ours in [*posterior.data_vars.items(), *fixed.data_vars.items()]:
        if name in theirs and not _agree(theirs[name], ours.to_numpy()):
            fault = "its data or priors" if name == _FINGERPRINT else f"its values of {name!r}"
            raise ValueError(f"{_OTHER_MODEL}: {fault} are not this one's.")
    return xr.DataTree.from_dict({"posterior": posterior, "constant_data": fixed})


def adopt_approximation(model: pm.Model, approximation: Any, draws: int, seed: int) -> xr.DataTree:
    """Draws from what ``pm.fit`` returned, with the Pareto k of their importance ratios."""
    with building(), arviz_defaults():
        tree = adopt(model, approximation.sample(draws, random_seed=seed))
        group, pareto_k = approximation.groups[0], np.nan
        is_normal = isinstance(group, MeanFieldGroup | FullRankGroup)
        if is_normal and len(approximation.groups) == 1:
            mean, covariance = (x.eval(mode=NUMPY_MODE) for x in (group.mean, group.cov))
            noise = np.random.default_rng(seed).standard_normal((4000, len(mean)))
            points = mean + noise @ np.linalg.cholesky(covariance).T
            order = np.r_[*(group.ordering[each.name][1] for each in model.value_vars)]
            density = LogDensity(model)
            ratios = [density(point[order])[0] for point in points] + (noise**2).sum(axis=1) / 2
            pareto_k = smoothed_weights(ratios)[1]
    tree["optimizer_result"] = xr.Dataset({"pareto_k": pareto_k})
    return tree


def _agree(theirs: np.ndarray, ours: np.ndarray) -> bool:
    if theirs.size != ours.size or ours.dtype.kind != "f":
        return np.array_equal(theirs.ravel(), ours.ravel())
    slack = 1e-5 * np.abs(np.nan_to_num(ours)).max(initial=0)
    return np.allclose(theirs.ravel(), ours.ravel(), rtol=0, atol=slack, equal_nan=True)
