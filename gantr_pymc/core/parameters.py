"""A model's named parameters: where each lives, its prior, and how a user replaces that."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import null_space

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.priors import Mixture, Prior, format_numbers, has_labels, read_prior
from gantr_pymc.data import Design

REAL = (-math.inf, math.inf)
POSITIVE = (sys.float_info.min, math.inf)
NON_NEGATIVE = (0.0, math.inf)
UNIT_INTERVAL = (0.0, 1.0)
_JOINT = "JointNormal"

#: A distribution, or a fixed value.
type Belief = Prior | float | np.ndarray
#: What stands in for some of a model's variables, as functions of those that it has declared.
type Given = Mapping[str, Callable[[Variables], Tensor]]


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
    root : array, optional
        Entries that ``prior`` leaves out are those of ``root @ standard normals``, given the rest.
    terms : dict of str to str
        Names by which a dict may split this scalar into one for each term, and the term of each.
    stated : frozenset of str
        The terms whose prior is a user's.

    Examples
    --------
    >>> rate = Parameter(Prior("LogNormal", mu=0, sigma=1), POSITIVE)
    >>> rate.with_prior("rate", 0.5).describe("rate")
    {'rate': '= 0.5'}
    """

    prior: Belief | dict[str, Belief]
    support: tuple[float, float] = REAL
    coords: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    scale: np.ndarray | None = None
    variable: str | None = None
    root: np.ndarray | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    stated: frozenset[str] = frozenset()

    @property
    def is_fixed(self) -> bool:
        """Whether the prior is a number, not a distribution."""
        return self.root is None and not any(isinstance(each, Prior) for each in self._beliefs)

    @property
    def is_mixture(self) -> bool:
        """Whether any entry's prior is a mixture."""
        return any(isinstance(each, Mixture) for each in self._beliefs)

    @property
    def _beliefs(self) -> list[Belief]:
        return list(self.prior.values()) if isinstance(self.prior, dict) else [self.prior]

    def with_prior(self, name: str, given: Any) -> Parameter:
        """Check a user's prior and put it in place of this one."""
        given = given.to_dict() if has_labels(given) else given
        if isinstance(given, Mapping) and given.get("dist") == _JOINT:
            joint = replace(self, prior={}, root=np.array(given["root"], float))
            return joint.with_prior(name, given["given"])
        whole = not isinstance(given, Mapping) or isinstance(given.get("dist"), str)
        if self.terms:
            labels = tuple(dict.fromkeys(self.terms.values()))
            plain = replace(self, coords={} if whole else {"term": labels}, terms={})
            given = given if whole else self._by_term(name, given)
            stated = self.stated.union(labels if whole else given)
            return replace(plain.with_prior(name, given), terms=self.terms, stated=stated)
        shape, labels = tuple(map(len, self.coords.values())), self._labels
        if whole:
            return replace(self, prior=self._checked(name, given, shape), root=None)
        if unknown := [label for label in given if label not in labels]:
            raise ValueError(f"{name!r} has no entries {unknown}. Its entries are {list(labels)}.")
        prior = self.entries() | {
            label: self._checked(f"{name}[{label}]", belief, shape[:-1])
            for label, belief in given.items()
        }
        prior = {label: prior[label] for label in labels if label in prior}
        return replace(self, prior=prior, root=self.root if len(prior) < len(labels) else None)

    def with_default(self, name: str, given: Any) -> Parameter:
        """The same for a prior that is not a user's."""
        return replace(self.with_prior(name, given), stated=self.stated)

    @property
    def _labels(self) -> tuple[str, ...]:
        return list(self.coords.values())[-1] if self.coords else ()

    def entries(self) -> dict[str, Belief]:
        """The prior of each position along the last dimension that has one of its own."""
        if isinstance(self.prior, dict):
            return self.prior
        return {label: _entry(self.prior, at) for at, label in enumerate(self._labels)}

    def log_ratio(self, earlier: Parameter, values: np.ndarray) -> np.ndarray | None:
        """The log of this prior over an ``earlier`` one at its draws, up to a constant: (draws,).

        There is none if the draws cannot cover this prior: if it fixes or frees an entry, or if
        the earlier one has bounds of its own.
        """
        bounded = ("Uniform", "TruncatedNormal")
        if any(getattr(each, "dist", "") in bounded for each in earlier._beliefs):
            return None
        if self.coords != earlier.coords or self._fixed != earlier._fixed:
            return None
        return self._log_density(values) - earlier._log_density(values)

    @property
    def _fixed(self) -> dict[str, Any]:
        beliefs = self.entries() if self.coords else {"": self.prior}
        return {k: _to_json(x) for k, x in beliefs.items() if not isinstance(x, Prior)}  # type: ignore[arg-type]

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        if isinstance(self.prior, Prior):
            return self.prior.log_density(values).reshape(len(values), -1).sum(axis=1)
        total, entries = np.zeros(len(values)), self.entries()
        for at, label in enumerate(self._labels):
            if isinstance(belief := entries.get(label), Prior):
                total += belief.log_density(values[..., at]).reshape(len(values), -1).sum(axis=1)
        if self.root is not None:  # the other entries, given those
            given = np.array([label in entries for label in self._labels])
            total += _log_normal(self.root, values) - _log_normal(
                self.root[given], values[:, given]
            )
        return total

    def _by_term(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, belief in given.items():
            if key not in self.terms:
                terms = list(dict.fromkeys(self.terms.values()))
                raise ValueError(f"{name!r} goes by term, and {key!r} is not among {terms}.")
            if found.setdefault(self.terms[key], belief) != belief:
                raise ValueError(f"{self.terms[key]} is one effect, so give it one {name!r}.")
        return found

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

    def declare(self, name: str, taken: Callable[[str], Tensor] = lambda name: None) -> Tensor:
        """Add the parameter to the current PyMC model. A fixed value becomes its data.

        ``taken`` may give an expression for an entry, by the name that its variable would have.
        """
        for dim, labels in self.coords.items():
            pm.modelcontext(None).add_coord(dim, labels)
        dims, shape = tuple(self.coords), tuple(map(len, self.coords.values()))
        if not isinstance(self.prior, dict):
            return _declare(name, self.prior, dims, shape, self.scale)
        entries = [
            _declare(f"{name}_{at}", self.prior[label], dims[:-1], shape[:-1], self._scale_of(at))
            if (other := taken(f"{name}_{at}")) is None
            else other
            for at, label in enumerate(self._labels)
            if label in self.prior
        ]
        value = pt.stack(entries, axis=-1) if entries else None
        if self.root is not None:
            given = np.array([label in self.prior for label in self._labels])
            value = _declare_joint(name, self.root, given, value, dims)
        return pm.Deterministic(name, value, dims=dims)

    def _scale_of(self, at: int) -> Any:
        return None if self.scale is None else self.scale[at]

    def describe(self, name: str) -> dict[str, str]:
        """For each distinct entry, its label and its prior, such as ``~ LogNormal(mu=3)``."""
        if not self.coords or (self.scale is None and not isinstance(self.prior, dict)):
            return {name: _stated(self.prior)}
        entries, found = self.entries(), {}
        for at, label in enumerate(self._labels):
            if self.root is None or label in entries:
                found[f"{name}[{label}]"] = _stated(entries[label])
                continue
            margin = Prior("Normal", mu=0, sigma=np.linalg.norm(self.root[at]))
            joint = np.count_nonzero(self.root @ self.root[at]) > 1
            note = ", correlated with others" if joint else ""
            found[f"{name}[{label}]"] = _stated(margin) + note
        return found

    def to_json(self, *, whole: bool = False) -> Any:
        """The prior as JSON that `with_prior` reads. ``whole`` adds the entries' defaults."""
        if not isinstance(self.prior, dict):
            return _to_json(self.prior)
        given = {label: _to_json(belief) for label, belief in self.prior.items()}
        if whole and self.root is not None:
            return {"dist": _JOINT, "root": self.root.tolist(), "given": given}
        return {k: x for k, x in given.items() if whole or not self.terms or k in self.stated}


def coefficients(
    design: Design, sigma: float | np.ndarray = 1.0, name: str = "beta"
) -> dict[str, Parameter]:
    """A slope per unit of each column. By default each term's effect has the size ``sigma``.

    For a number, that is Normal(0, sigma) per standard deviation. Curves do not depend on a
    covariate's origin or unit, a factor's reference level, or the order of the terms.
    """
    if not design.names:
        return {}
    if np.ndim(sigma):  # one for each term
        sigma = np.take(sigma, design.coding.term[: len(design.names)])
    coords, root = {"covariate": design.names}, sigma * design.coding.root
    return {name: Parameter({}, coords=coords, scale=design.scale / sigma, root=root)}


def _log_normal(root: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The log density of ``root @ standard normals``, up to a constant."""
    sizes = np.linalg.norm(root, axis=1)
    return -((values / sizes @ np.linalg.pinv(root / sizes[:, None]).T) ** 2).sum(axis=1) / 2


def _declare_joint(
    name: str, root: np.ndarray, given: np.ndarray, values: Tensor, dims: tuple[str, ...]
) -> Tensor:
    """``root @ standard normals``, conditional on the ``values`` of the ``given`` entries."""
    if not given.any():
        return pt.dot(as_data(root, f"{name}.root"), pm.Normal(f"{name}_standardised", dims=dims))
    sizes = np.linalg.norm(root[given], axis=1)
    fixed = root[given] / sizes[:, None]
    follow, free = root @ np.linalg.pinv(fixed) / sizes, root @ null_space(fixed, rcond=0)
    follow[given], free[given] = np.eye(len(fixed)), 0
    normals = pm.Normal(f"{name}_standardised", shape=free.shape[1])
    return pt.dot(as_data(follow), values) + pt.dot(as_data(free), normals)


def _declare(
    name: str, belief: Belief, dims: tuple[str, ...], shape: tuple[int, ...], scale: Any
) -> Tensor:
    if not isinstance(belief, Prior):
        value = pm.Data(name, np.full(shape, belief, dtype=float), dims=dims or None)
        return pt.specify_shape(value, shape)
    options: dict[str, Any] = {"dims": dims, "shape": shape} if dims else {}
    if dims == ("covariate",):  # so that compiled code serves any number of them
        del options["shape"]
    if scale is None or not belief.is_unbounded:
        return belief.declare(name, **options)
    # Starting points and step sizes should not depend on a covariate's unit.
    standardised = belief.times(scale).declare(f"{name}_standardised", **options)
    value = standardised / as_data(scale, f"{name}.scale", varying=())
    return pm.Deterministic(name, value, dims=dims or None)


def _entry(prior: Belief, at: int) -> Belief:
    """The prior of one position along the last dimension."""
    if isinstance(prior, Mixture):
        return prior
    if isinstance(prior, Prior):
        return Prior(prior.dist, **{key: _entry(x, at) for key, x in prior.kwargs.items()})
    return np.asarray(prior)[..., at] if np.ndim(prior) else prior


def _stated(belief: Any) -> str:
    return f"{'~' if isinstance(belief, Prior) else '='} {_describe(belief)}"


def _describe(belief: Belief) -> str:
    return repr(belief) if isinstance(belief, Prior) else format_numbers(belief)


def _to_json(belief: Belief) -> Any:
    return belief.to_dict() if isinstance(belief, Prior) else np.asarray(belief).tolist()
