"""A model's named parameters: where each lives, its prior, and how a user replaces that."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from gantr_pymc.core.graphs import Tensor, as_data
from gantr_pymc.core.priors import Prior, format_numbers, read_prior
from gantr_pymc.data import Design

REAL = (-math.inf, math.inf)
POSITIVE = (sys.float_info.min, math.inf)
NON_NEGATIVE = (0.0, math.inf)
UNIT_INTERVAL = (0.0, 1.0)

#: A distribution, or a fixed value.
type Belief = Prior | float | np.ndarray


@dataclass(frozen=True, eq=False)
class Parameter:
    """One entry that ``priors={...}`` can replace.

    Attributes
    ----------
    prior : Prior, float, array, or dict of these
        A dict has one entry for each label of the last dimension.
    support : (float, float)
        The lowest and highest value that make sense.
    coords : dict of str to labels
        The dimensions. Empty for a scalar.
    scale : array, optional
        Samplers work on the parameter times this, which should be of order one.
    variable : str, optional
        The name in the PyMC model, where it differs from the key in ``priors``.
    """

    prior: Belief | dict[str, Belief]
    support: tuple[float, float] = REAL
    coords: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    scale: np.ndarray | None = None
    variable: str | None = None

    @property
    def is_fixed(self) -> bool:
        """Whether the prior is a number, not a distribution."""
        beliefs = self.prior.values() if isinstance(self.prior, dict) else [self.prior]
        return not any(isinstance(belief, Prior) for belief in beliefs)

    def with_prior(self, name: str, given: Any) -> "Parameter":
        """Check a user's prior and put it in place of this one."""
        shape = tuple(map(len, self.coords.values()))
        if not isinstance(given, Mapping) or "dist" in given:
            return replace(self, prior=self._checked(name, given, shape))
        labels = list(self.coords.values())[-1] if shape else ()
        if unknown := [label for label in given if label not in labels]:
            raise ValueError(f"{name!r} has no entries {unknown}. Its entries are {list(labels)}.")
        prior = {label: _entry(self.prior, at, label) for at, label in enumerate(labels)}
        for label, belief in given.items():
            prior[label] = self._checked(f"{name}[{label}]", belief, shape[:-1])
        return replace(self, prior=prior)

    def _checked(self, name: str, given: Any, shape: tuple[int, ...]) -> Belief:
        belief, (lower, upper) = read_prior(given), self.support
        for value in belief.kwargs.values() if isinstance(belief, Prior) else [belief]:
            if np.shape(value) not in [shape[at:] for at in range(len(shape) + 1)]:
                raise ValueError(
                    f"The prior for {name!r} has shape {np.shape(value)}, but needs one number"
                    + (f" or one for each of {self.coords}." if shape else ".")
                )
        if isinstance(belief, Prior):
            fits = belief.stays_within(lower, upper)
        else:
            fits = bool(np.all(np.isfinite(belief) & (lower <= belief) & (belief <= upper)))
        if not fits:
            span = "positive" if self.support == POSITIVE else f"between {lower:g} and {upper:g}"
            raise ValueError(f"{name!r} must be {span}, which {_describe(belief)} is not.")
        return belief

    def declare(self, name: str) -> Tensor:
        """Add the parameter to the current PyMC model. A fixed value becomes its data."""
        for dim, labels in self.coords.items():
            pm.modelcontext(None).add_coord(dim, labels)
        dims, shape = tuple(self.coords), tuple(map(len, self.coords.values()))
        if not isinstance(self.prior, dict):
            return _declare(name, self.prior, dims, shape, self.scale)
        scales = [None] * shape[-1] if self.scale is None else self.scale
        entries = [
            _declare(f"{name}_{at}", belief, dims[:-1], shape[:-1], scale)
            for at, (belief, scale) in enumerate(zip(self.prior.values(), scales, strict=True))
        ]
        return pm.Deterministic(name, pt.stack(entries, axis=-1), dims=dims)

    def describe(self, name: str) -> list[str]:
        """Lines such as ``alpha ~ LogNormal(mu=3, sigma=3)``, one for each distinct entry."""
        beliefs: dict[str, Any] = {name: self.prior}
        if isinstance(self.prior, dict) or self.scale is not None:
            labels = list(self.coords.values())[-1] if self.coords else ()
            beliefs = {
                f"{name}[{label}]": _entry(self.prior, at, label) for at, label in enumerate(labels)
            } or beliefs
        return [
            f"{label} {'~' if isinstance(belief, Prior) else '='} {_describe(belief)}"
            for label, belief in beliefs.items()
        ]

    def to_json(self) -> Any:
        """The prior in a form that JSON holds and `with_prior` reads."""
        if isinstance(self.prior, dict):
            return {label: _to_json(belief) for label, belief in self.prior.items()}
        return _to_json(self.prior)


def coefficients(design: Design, sigma: float = 1.0, name: str = "beta") -> dict[str, Parameter]:
    """A slope per unit of each column, which is Normal(0, sigma) per standard deviation of it."""
    if not design.names:
        return {}
    prior = Prior("Normal", mu=0, sigma=sigma / design.scale)
    scale = design.scale / sigma
    return {name: Parameter(prior, coords={"covariate": design.names}, scale=scale)}


def _declare(
    name: str, belief: Belief, dims: tuple[str, ...], shape: tuple[int, ...], scale: Any
) -> Tensor:
    if not isinstance(belief, Prior):
        value = pm.Data(name, np.full(shape, belief, dtype=float), dims=dims or None)
        return pt.specify_shape(value, shape)
    options: dict[str, Any] = {"dims": dims, "shape": shape} if dims else {}
    if scale is None or not belief.is_unbounded:
        return belief.declare(name, **options)
    # Starting points and step sizes should not depend on a covariate's unit.
    standardised = belief.times(scale).declare(f"{name}_standardised", **options)
    value = standardised / as_data(scale, f"{name}.scale", varying=())
    return pm.Deterministic(name, value, dims=dims or None)


def _entry(prior: Belief | dict[str, Belief], at: int, label: str) -> Belief:
    """The prior of one position along the last dimension."""
    if isinstance(prior, dict):
        return prior[label]
    if isinstance(prior, Prior):
        return Prior(prior.dist, **{k: _entry(v, at, label) for k, v in prior.kwargs.items()})
    return np.asarray(prior)[..., at] if np.ndim(prior) else prior


def _describe(belief: Belief) -> str:
    return repr(belief) if isinstance(belief, Prior) else format_numbers(belief)


def _to_json(belief: Belief) -> Any:
    return belief.to_dict() if isinstance(belief, Prior) else np.asarray(belief).tolist()
