"""A PyMC model's log density and gradient as a function of one flat vector."""

import math
from copy import copy
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, dict_to_dataset, find_constants
from pymc.initial_point import make_initial_point_expression
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from gantr_pymc.backend.compiling import compile_gradient
from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, as_data, batched, building
from gantr_pymc.kernel.compiling import forgiving


class LogDensity:
    """The log posterior density over a model's unconstrained values. Threads may share it.

    Parameters
    ----------
    model : pm.Model
    jacobian : bool
        Without the Jacobian, the density is that of the values on their natural scale.
    initvals : dict, optional
        Starting values that replace the model's own.

    Attributes
    ----------
    start : ndarray
        The model's initial point.
    """

    @building()
    def __init__(
        self, model: pm.Model, jacobian: bool = True, initvals: dict[str, Any] | None = None
    ) -> None:
        self.model = model
        free = {variable.name: variable for variable in model.free_RVs}
        if unknown := [name for name in initvals or {} if name not in free]:
            raise ValueError(f"initvals cannot set {unknown}. The free variables are {list(free)}.")
        given = {free[name]: value for name, value in (initvals or {}).items()}
        starts = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values | given,
            return_transformed=True,
        )
        point = pm.compile([], starts, mode=NUMPY_MODE)()
        self._shapes = {v.name: np.shape(x) for v, x in zip(model.value_vars, point, strict=True)}
        self.start = np.concatenate([np.empty(0), *map(np.ravel, point)])

        # Sizes are data too, so that models with other numbers of knots or terms share one graph.
        flat, sizes = pt.vector(), [math.prod(shape) for shape in self._shapes.values()]
        pieces = pt.split(flat, as_data(sizes), n_splits=len(sizes)) if len(sizes) > 1 else [flat]
        values = {
            each: self._shaped(piece, each)
            for each, piece in zip(model.value_vars, pieces, strict=False)
        }
        logp = clone_replace(model.logp(jacobian=jacobian), values)
        data = [each for each in graph_inputs([logp]) if isinstance(each, SharedVariable)]
        slots = [each.type() for each in data]
        logp = clone_replace(logp, dict(zip(data, slots, strict=True)))
        self._function = compile_gradient(logp, [flat, *slots])
        self._names = [each.name for each in data]
        self._data = [np.asarray(each.get_value(borrow=True)) for each in data]
        # Compile here, where an error can be read, Ctrl-C works and no other thread is at it.
        with forgiving():
            self(self.start)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        value, gradient = self._function(np.array(point), *self._data)
        return float(value), gradient

    @property
    def data_size(self) -> int:
        """How many numbers the density reads, which is a guide to the cost of a call."""
        return sum(each.size for each in self._data)

    @property
    def is_large(self) -> bool:
        """Whether a call takes long enough to be worth a thread."""
        return self.data_size > 50_000

    def with_data(self, name: str, value: float) -> Self:
        """The same density with another value for one of the model's data."""
        changed, at = copy(self), self._names.index(name)
        changed._data = [*self._data[:at], np.asarray(value, float), *self._data[at + 1 :]]
        return changed

    def precision(self, point: np.ndarray, step: float) -> np.ndarray:
        """Minus the Hessian, by central differences: the likelihood has one derivative only."""
        rows = [
            self(point - shift)[1] - self(point + shift)[1] for shift in step * np.eye(len(point))
        ]
        matrix = np.reshape(rows, (len(point), len(point)))
        return (matrix + matrix.T) / (4 * step)

    def unravel(self, points: Any) -> dict[str, Any]:
        """Split the last axis into the model's value variables."""
        named, start = {}, 0
        for name, shape in self._shapes.items():
            stop = start + math.prod(shape)
            named[name] = points[..., start:stop].reshape((*points.shape[:-1], *shape))
            start = stop
        return named

    def constrain(self, points: np.ndarray) -> xr.Dataset:
        """The model's variables at points laid out as (chain, draw, value)."""
        if not self._shapes:
            return xr.Dataset(coords={"chain": range(len(points)), "draw": range(points.shape[1])})
        return complete(self.model, list(self.unravel(points).values()))

    def _shaped(self, piece: Tensor, like: Tensor) -> Tensor:
        if like.ndim == 0:
            return piece[0]
        if like.ndim > 1:
            piece = piece.reshape(as_data(self._shapes[like.name], varying=()), ndim=like.ndim)
        return like.type.filter_variable(piece)


@building()
def complete(model: pm.Model, values: list[np.ndarray]) -> xr.Dataset:
    """All of a model's variables, from draws (chain, draw, ...) of each of its value variables."""
    variables, sizes = model.unobserved_RVs, values[0].shape[:2]
    evaluate = batched(model.value_vars, model.replace_rvs_by_values(variables))
    found = evaluate(math.prod(sizes), *(x.reshape(math.prod(sizes), *x.shape[2:]) for x in values))
    named = {
        variable.name: np.array(value).reshape(*sizes, *value.shape[1:])
        for variable, value in zip(variables, found, strict=True)
    }
    return _labelled(model, named, ["chain", "draw"])


def fixed_values(model: pm.Model) -> xr.Dataset:
    """A model's data, which are its fixed parameters."""
    return _labelled(model, find_constants(model), [])


def _labelled(model: pm.Model, named: dict[str, np.ndarray], sample_dims: list[str]) -> xr.Dataset:
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(named, coords=coords, dims=dims, sample_dims=sample_dims)
