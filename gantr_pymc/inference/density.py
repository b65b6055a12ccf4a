"""A PyMC model's log density and gradient as a function of one flat vector."""

import math
from copy import copy
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.backend.compiling import compile_gradient
from gantr_pymc.backend.graphs import Tensor, as_data, batched, building, fixed_parts
from gantr_pymc.backend.linking import pack
from gantr_pymc.backend.pymc_models import initial_point, labelled
from gantr_pymc.inference.shrinking import Shrinking

_SHORT_STEP = 1e-3


class LogDensity:
    """The log posterior density over a model's unconstrained values. Threads may share it.

    Parameters
    ----------
    model : pm.Model
    jacobian : bool
        Without the Jacobian, the density is that of the values on their natural scale.
    initvals : dict, optional
        Starting values that replace the model's own.
    power : float
        The likelihood is raised to this, so that some of the data can stand in for all.

    Attributes
    ----------
    start : ndarray
        The model's initial point.
    local : ndarray of bool
        Which of its entries are random effects, in the coordinates of `Shrinking`.
    blocks : ndarray of int
        For the entries of `separable` variables, their position along the first axis. Otherwise -1.
    """

    @building()
    def __init__(
        self,
        model: pm.Model,
        jacobian: bool = True,
        initvals: dict[str, Any] | None = None,
        power: float = 1.0,
    ) -> None:
        if discrete := discrete_variables(model):
            raise ValueError(
                f"{discrete[0]!r} is discrete, so it has no gradient for an optimiser to follow. "
                'Use method="nuts", which gives it a step of its own.'
            )
        self.model = model
        free = {variable.name: variable for variable in model.free_RVs}
        if unknown := [name for name in initvals or {} if name not in free]:
            raise ValueError(f"initvals cannot set {unknown}. The free variables are {list(free)}.")
        point = initial_point(model, {free[name]: x for name, x in (initvals or {}).items()})
        self._shapes = {v.name: np.shape(x) for v, x in zip(model.value_vars, point, strict=True)}
        self.start = np.concatenate([np.empty(0), *map(np.ravel, point)])
        shrunk = [isinstance(model.rvs_to_transforms[x], Shrinking) for x in model.free_RVs]
        self.local = np.repeat(np.array(shrunk, bool), [np.size(x) for x in point])
        blocks = map(_blocks, model.free_RVs, point, strict=True)
        self.blocks = np.concatenate([np.empty(0, int), *blocks])
        # The signs alternate by what the data say of each group, so that names play no part.
        self._signs = (-1.0) ** self.start[self.local].round(8).argsort(kind="stable").argsort()
        self.start[self.local], self._gauss_node = 0, np.zeros(0)

        terms = [term.sum() for term in model.logp(jacobian=jacobian, sum=False)]
        prior, likelihood = terms[: len(free)], terms[len(free) :]
        logp = pt.add(0.0, *prior, as_data(power) * pt.add(0.0, 0.0, *likelihood))
        sources = [each for each in graph_inputs([logp]) if isinstance(each, SharedVariable)]
        self._given = {each: each.get_value(borrow=True) for each in sources}
        # Whatever the data alone decide is worked out once, and is data to the compiled code.
        fixed = fixed_parts([logp], model.value_vars)
        inputs, slots = [each.type() for each in sources], [each.type() for each in fixed]
        from_inputs = clone_replace(fixed, dict(zip(sources, inputs, strict=True)))
        self._prepare = batched([], from_inputs, inputs)
        logp = clone_replace(logp, dict(zip(fixed, slots, strict=True)))
        self.function = compile_gradient(logp, model.value_vars, slots, model.check_bounds)
        self._hold_data()
        self(self.start)  # so that an error shows here, and not inside a sampler

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        if not len(self._gauss_node):
            return self._exactly(point)
        up, rising = self._exactly(point + self._gauss_node)
        down, falling = self._exactly(point - self._gauss_node)
        return (up + down) / 2, (rising + falling) / 2

    def averaged(self) -> Self:
        """The density averaged over the random effects, whose peak is that of the other values.

        A joint mode would miss how skewed the effects are, and over thousands of groups that adds
        up. This is the normal variational bound. The effects are nearly independent, so two points
        give each of them its own Gauss rule.
        """
        if not self.local.any():
            return self
        changed = copy(self)
        changed._gauss_node = np.zeros(len(self.start))
        changed._gauss_node[self.local] = self._signs
        return changed

    def unaveraged(self) -> Self:
        """The density itself again."""
        changed = copy(self)
        changed._gauss_node = np.zeros(0)
        return changed

    def _exactly(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        point, gradient = np.array(point).reshape(self.start.shape), np.empty(len(self.start))
        return self.function(point, gradient, self.address), gradient

    def _hold_data(self) -> None:
        # Shapes are data too, so that models with other numbers of knots or terms share one graph.
        shapes = np.array([length for shape in self._shapes.values() for length in shape], np.intp)
        fixed = self._prepare(1, *self._given.values())
        self._data = [shapes, *(np.asarray(each[0], order="C") for each in fixed)]
        self._packed = pack(self._data)
        self.address = self._packed.ctypes.data

    @property
    def data_size(self) -> int:
        """How many numbers the density reads, which is a guide to the cost of a call."""
        return sum(map(np.size, self._given.values()))

    @property
    def is_large(self) -> bool:
        """Whether a call takes about a millisecond or more."""
        return self.data_size > 50_000

    def with_data(self, name: str, value: float) -> Self:
        """The same density with another value for one of the model's data."""
        changed, named = copy(self), {each.name: each for each in self._given}
        changed._given = self._given | {named[name]: np.asarray(value, float)}
        changed._hold_data()
        return changed

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and gradients at several points."""
        parts = chunks(len(points), 8 * self.data_size)
        found = run_all(lambda part: [*map(self, points[part])], parts, "Measuring the peak")
        values, slopes = (np.array([x[at] for each in found for x in each]) for at in (0, 1))
        return values, slopes.reshape(points.shape)

    def hessian_products(
        self, point: np.ndarray, directions: np.ndarray, step: float
    ) -> np.ndarray:
        """Minus the Hessian times each direction, by differences: there is one derivative only."""
        ahead = self.at(point + step * directions)[1]
        # On large data the density is so nearly quadratic that one side of a short step is enough.
        if self.is_large and step <= _SHORT_STEP:
            return (self(point)[1] - ahead) / step
        return (self.at(point - step * directions)[1] - ahead) / (2 * step)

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
        return complete(self.model, list(self.unravel(points).values()), points.shape[:2])


def separable(variable: Tensor) -> Tensor:
    """Declare that the density links no two positions along the first axis of such variables."""
    variable.tag.separable = True
    return variable


def _blocks(variable: Tensor, value: np.ndarray) -> np.ndarray:
    if not getattr(variable.tag, "separable", False):
        return np.full(np.size(value), -1)
    return np.indices(value.shape)[0].ravel()


def discrete_variables(model: pm.Model) -> list[str]:
    """The names of the free variables that take whole numbers."""
    return [model.values_to_rvs[each].name for each in model.discrete_value_vars]


@building()
def complete(model: pm.Model, values: list[np.ndarray], sizes: tuple[int, ...]) -> xr.Dataset:
    """All of a model's variables, from draws (chain, draw, ...) of each of its value variables."""
    variables = model.unobserved_RVs
    evaluate = batched(model.value_vars, model.replace_rvs_by_values(variables))
    flat = evaluate(math.prod(sizes), *(x.reshape(math.prod(sizes), *x.shape[2:]) for x in values))
    named = {
        variable.name: np.array(value).reshape(*sizes, *value.shape[1:])
        for variable, value in zip(variables, flat, strict=True)
    }
    found = labelled(model, named, ["chain", "draw"])
    return found.assign_coords(chain=range(sizes[0]), draw=range(sizes[1]))  # even if it is empty
