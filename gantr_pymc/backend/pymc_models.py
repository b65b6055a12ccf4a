"""What we need of a ``pm.Model`` that PyMC's documented interface does not give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, dict_to_dataset, find_constants
from pymc.distributions.distribution import support_point
from pymc.initial_point import make_initial_point_expression

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor
from gantr_pymc.backend.settings import arviz_defaults


def initial_point(model: pm.Model, initvals: Mapping[Tensor, Any]) -> list[np.ndarray]:
    """Where each value variable starts. ``model.initial_point`` would compile for seconds."""
    starts = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies={**model.rvs_to_initial_values, **initvals},
        return_transformed=True,
    )
    return pm.compile([], starts, mode=NUMPY_MODE)()


def typical_value(variable: Tensor) -> Tensor:
    """A point of a random variable's support, most often its mean."""
    return support_point(variable)


def fixed_values(model: pm.Model) -> xr.Dataset:
    """A model's data, which are its fixed parameters."""
    return labelled(model, find_constants(model), [])


@arviz_defaults()
def labelled(model: pm.Model, named: dict[str, np.ndarray], sample_dims: list[str]) -> xr.Dataset:
    """Arrays of the model's variables, with its dimensions after ``sample_dims``."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(named, coords=coords, dims=dims, sample_dims=sample_dims)
