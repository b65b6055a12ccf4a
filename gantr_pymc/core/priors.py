"""Prior distributions as plain data, so that they can be printed, compared and saved."""

import inspect
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions import transforms
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy.special import ndtri

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, as_data, building
from gantr_pymc.backend.pymc_models import typical_value
from gantr_pymc.guards.limits import check_prob

# Each family's arguments, in the order in which its PyTensor variable holds them. PyTensor keeps
# the reciprocal of those marked "/", and has one more, "_", that PyMC does not expose.
_FAMILIES = {
    "Beta": ("alpha", "beta"),
    "Cauchy": ("alpha", "beta"),
    "Exponential": ("/lam",),
    "Gamma": ("alpha", "/beta"),
    "HalfCauchy": ("beta",),
    "HalfNormal": ("_", "sigma"),
    "HalfStudentT": ("nu", "sigma"),
    "InverseGamma": ("alpha", "beta"),
    "Laplace": ("mu", "b"),
    "Logistic": ("mu", "s"),
    "LogitNormal": ("mu", "sigma"),
    "LogNormal": ("mu", "sigma"),
    "Normal": ("mu", "sigma"),
    "StudentT": ("nu", "mu", "sigma"),
    "TruncatedNormal": ("mu", "sigma", "lower", "upper"),
    "Uniform": ("lower", "upper"),
    "Weibull": ("alpha", "beta"),
}
_UNBOUNDED = {"Cauchy", "Laplace", "Logistic", "Normal", "StudentT"}
# To the whole line, for the families whose bounds do not depend on their arguments.
_TRANSFORMS = {
    **dict.fromkeys(_FAMILIES.keys() - {"TruncatedNormal", "Uniform"}, transforms.log),
    **dict.fromkeys(["Beta", "LogitNormal"], transforms.logodds),
    **dict.fromkeys(_UNBOUNDED),
}


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A PyMC distribution by name, with numbers for its arguments.

    Parameters
    ----------
    dist : str
        Such as ``"Normal"``, ``"StudentT"``, ``"LogNormal"``, ``"Gamma"`` or ``"Beta"``.
    **kwargs : float or array_like
        The arguments, as PyMC names them.

    Examples
    --------
    >>> Prior("LogNormal", mu=3, sigma=1)
    LogNormal(mu=3, sigma=1)
    """

    dist: str
    kwargs: dict[str, Any]

    def __init__(self, dist: str, **kwargs: Any) -> None:
        if dist not in _FAMILIES:
            raise ValueError(f"Unknown distribution {dist!r}. Choose from {', '.join(_FAMILIES)}.")
        # PyMC takes a misspelt argument in silence, and uses its default.
        signature = inspect.signature(getattr(pm, dist).dist).parameters
        known = [name for name in signature if name not in ("args", "kwargs")]
        if unknown := [name for name in kwargs if name not in known]:
            raise ValueError(f"{dist} takes {', '.join(known)}, and not {unknown}.")
        if len(kwargs) > len(_FAMILIES[dist]):  # PyMC would use some, and ignore the rest
            raise ValueError(f"{dist} has several sets of arguments. Give one, not {list(kwargs)}.")
        if any(map(has_labels, kwargs.values())):
            raise ValueError(
                "A prior's arguments go by position, so a Series would lose its labels. Give a "
                "dict with a prior for each coefficient, or .to_numpy() in the model's order."
            )
        try:
            numbers = {key: np.asarray(value, float).tolist() for key, value in kwargs.items()}
        except (TypeError, ValueError) as error:
            raise ValueError(f"The arguments of {dist} must be numbers, not {kwargs}.") from error
        object.__setattr__(self, "dist", dist)
        object.__setattr__(self, "kwargs", numbers)

    @classmethod
    def hazard_ratio(
        cls, lower: float, upper: float, *, prob: float = 0.95, per: float = 1.0
    ) -> Prior:
        """The normal prior on a coefficient that puts its hazard ratio between these limits.

        Parameters
        ----------
        lower, upper : float
        prob : float
            The probability between them, with equal tails.
        per : float
            The rise in the covariate that the ratio is for, such as 10 years of age.

        Examples
        --------
        >>> Prior.hazard_ratio(0.5, 2)
        Normal(mu=0, sigma=0.3537)
        """
        if not 0 < per < np.inf:
            raise ValueError(f"per must be a positive number, not {per!r}.")
        centre, spread = _log_scale(lower, upper, prob)
        return cls("Normal", mu=centre / per, sigma=spread / per)

    @classmethod
    def median_survival(cls, lower: float, upper: float, *, prob: float = 0.95) -> Prior:
        """The log-normal prior that puts a median survival time between these limits.

        Parameters
        ----------
        lower, upper : float
            In the data's unit of time.
        prob : float
            The probability between them, with equal tails.

        Examples
        --------
        >>> Prior.median_survival(60, 240)
        LogNormal(mu=4.787, sigma=0.3537)
        """
        centre, spread = _log_scale(lower, upper, prob)
        return cls("LogNormal", mu=centre, sigma=spread)

    @staticmethod
    def mixture(components: Sequence[Any], weights: Sequence[float]) -> Prior:
        """A mixture of priors, such as an earlier trial's result with a vague one beside it.

        Parameters
        ----------
        components : sequence of Prior or ``pm.X.dist(...)``
            All on the whole line, all positive, or all between 0 and 1, with single numbers.
        weights : sequence of float
            Positive, and summing to one.

        Examples
        --------
        >>> Prior.mixture([Prior.hazard_ratio(0.5, 0.9), Prior("Normal", sigma=2)], [0.8, 0.2])
        0.8 Normal(mu=-0.3993, sigma=0.1499) + 0.2 Normal(sigma=2)
        """
        return Mixture(components, weights)

    def __repr__(self) -> str:
        arguments = (f"{key}={format_numbers(value)}" for key, value in self.kwargs.items())
        return f"{self.dist}({', '.join(arguments)})"

    def to_dict(self) -> dict[str, Any]:
        """The prior in the layout of pymc-extras, ready for JSON."""
        return {"dist": self.dist, "kwargs": self.kwargs}

    @property
    def is_unbounded(self) -> bool:
        """Whether every real number is possible."""
        return self.dist in _UNBOUNDED

    @property
    def spread(self) -> float:
        """The standard deviation of the normal whose 95% interval is as wide as this prior's."""
        if self.dist == "Normal" and "tau" not in self.kwargs:
            return self.kwargs.get("sigma", 1.0)
        with building(), pm.Model(model=None):
            draws = pm.draw(self.declare("x", size=20_000), random_seed=0, mode=NUMPY_MODE)
        return np.ptp(np.quantile(draws, [0.025, 0.975])) / (2 * ndtri(0.975))

    def times(self, factor: np.ndarray) -> Prior:
        """The prior of an unbounded variable after it is multiplied by ``factor``."""
        spelt_out = self.kwargs
        if set(spelt_out) != set(_FAMILIES[self.dist]):
            spelt_out = _from_pymc(getattr(pm, self.dist).dist(**self.kwargs)).kwargs
        scaled = {key: np.multiply(x, factor) for key, x in spelt_out.items() if key != "nu"}
        return Prior(self.dist, **(spelt_out | scaled))

    def declare(self, name: str, **options: Any) -> Tensor:
        """Add a variable with this prior to the current PyMC model."""
        # PyMC picks the transform of an interval by looking at its constant bounds.
        arguments = {
            key: value if key in ("lower", "upper") else as_data(value, f"{name}.{key}")
            for key, value in self.kwargs.items()
        }
        if self.dist == "LogitNormal":  # PyMC gives it no transform, and NUTS then diverges
            options["default_transform"] = _TRANSFORMS[self.dist]
        return getattr(pm, self.dist)(name, **arguments, **options)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """At each of the values, whose last axes are those of the arguments."""
        with building(), pm.Model(model=None), np.errstate(all="ignore"):
            return pm.logp(self.declare("x"), values).eval(mode=NUMPY_MODE)

    def stays_within(self, lower: float, upper: float) -> bool:
        """Whether the prior gives no weight outside these bounds. Invalid arguments raise."""
        try:
            variable = getattr(pm, self.dist).dist(**self.kwargs)
            points = (typical_value(variable), lower - 1e-9, upper + 1e-9)
            with np.errstate(all="ignore"):
                centre = points[0].eval(mode=NUMPY_MODE)
                inside, *outside = (pm.logp(variable, at).eval(mode=NUMPY_MODE) for at in points)
        except (TypeError, ValueError) as error:
            names = ", ".join(name.strip("/") for name in _FAMILIES[self.dist] if name != "_")
            raise ValueError(f"{self} is not valid; {self.dist} takes {names}. {error}") from error
        if not np.isfinite(inside).all():
            raise ValueError(f"{self} is not a valid distribution. Check its arguments.")
        centred = np.all((lower <= centre) & (centre <= upper))
        return bool(centred and not np.isfinite(outside).any())


@dataclass(frozen=True, init=False, repr=False)
class Mixture(Prior):
    """What `Prior.mixture` gives. Each entry of a vector has this prior on its own."""

    components: tuple[Prior, ...]
    weights: tuple[float, ...]

    def __init__(self, components: Sequence[Any], weights: Sequence[float]) -> None:
        parts: list[Any] = [read_prior(each) for each in components]
        shares = np.asarray(weights, float)
        if len(parts) < 2:
            raise ValueError(
                "A mixture needs two or more components. Give one as the prior itself."
            )
        if shares.shape != (len(parts),) or not (shares > 0).all() or abs(shares.sum() - 1) > 1e-6:
            raise ValueError(f"Give each component a positive weight, summing to 1, not {weights}.")
        kinds = {_TRANSFORMS.get(getattr(each, "dist", ""), "other") for each in parts}
        vectors = any(np.ndim(x) for each in parts for x in getattr(each, "kwargs", {}).values())
        if "other" in kinds or len(kinds) > 1 or vectors:
            raise ValueError(
                "A mixture's components must be distributions with single numbers as arguments, "
                f"all on the whole line, all positive or all between 0 and 1, not {parts}."
            )
        own = {"dist": "Mixture", "kwargs": {}, "components": tuple(parts)}
        vars(self).update(own, weights=tuple(shares.tolist()))

    def __repr__(self) -> str:
        pairs = zip(self.weights, self.components, strict=True)
        return " + ".join(f"{weight:.4g} {prior}" for weight, prior in pairs)

    def to_dict(self) -> dict[str, Any]:
        components = [each.to_dict() for each in self.components]
        return {"dist": "Mixture", "kwargs": {"w": list(self.weights), "comp_dists": components}}

    @property
    def is_unbounded(self) -> bool:
        return self.components[0].is_unbounded

    def times(self, factor: np.ndarray) -> Prior:
        scaled = copy(self)
        vars(scaled)["components"] = tuple(each.times(factor) for each in self.components)
        return scaled

    def declare(self, name: str, **options: Any) -> Tensor:
        parts = [getattr(pm, each.dist).dist(**each.kwargs) for each in self.components]
        transform = _TRANSFORMS[self.components[0].dist]
        return pm.Mixture(name, self.weights, parts, default_transform=transform, **options)

    def stays_within(self, lower: float, upper: float) -> bool:
        return all(each.stays_within(lower, upper) for each in self.components)


def has_labels(given: Any) -> bool:
    """Whether this is a Series whose index names its entries."""
    return isinstance(given, pd.Series) and given.index.inferred_type == "string"


def _log_scale(lower: float, upper: float, prob: float) -> tuple[float, float]:
    """The mean and standard deviation of a normal logarithm with this central interval."""
    check_prob(prob)
    if not 0 < lower < upper < np.inf:
        raise ValueError(f"The limits must be positive and rising, not {lower!r} and {upper!r}.")
    return np.log(lower * upper) / 2, np.log(upper / lower) / (2 * ndtri((1 + prob) / 2))


def format_numbers(values: Any) -> str:
    """A number or an array of them, to four significant digits."""
    if np.ndim(values) == 0:
        return f"{values:.4g}"
    return f"[{', '.join(map(format_numbers, values))}]"


def read_prior(given: Any) -> Prior | np.ndarray:
    """Read a `Prior`, a ``pm.X.dist(...)``, a PreliZ or pymc-extras prior, or fixed numbers."""
    if hasattr(given, "to_pymc"):
        given = given.to_pymc()
    if hasattr(given, "owner"):
        return _from_pymc(given)
    if hasattr(given, "to_dict") and "dist" in given.to_dict():
        given = given.to_dict()
    if isinstance(given, Mapping) and "dist" in given:
        # The last two say only how a variable is labelled and sampled.
        if unread := sorted(given.keys() - {"dist", "kwargs", "dims", "centered"}):
            raise ValueError(
                f'Cannot use {unread} in a prior. Write {{"dist": "Normal", "kwargs": {{"mu": 0, '
                '"sigma": 1}}, and name the distribution of the parameter itself.'
            )
        kwargs = given.get("kwargs", {})
        if given["dist"] == "Mixture" and kwargs.keys() == {"w", "comp_dists"}:
            return Mixture(kwargs["comp_dists"], kwargs["w"])
        return Prior(given["dist"], **kwargs)
    if np.asarray(given).dtype.kind not in "iuf":
        raise ValueError(
            f"Cannot read {given!r} as a prior. Give a number, "
            'Prior("Normal", mu=0, sigma=1) or pm.Normal.dist(0, 1).'
        )
    return np.asarray(given, dtype=float)


def _from_pymc(variable: Tensor) -> Prior:
    op = getattr(variable.owner, "op", None)
    if isinstance(op, pm.Mixture):
        _, weights, *parts = variable.owner.inputs
        weights, found = _numbers([weights])[0], [_from_pymc(each) for each in parts]
        if len(found) == 1:  # one distribution with a vector of arguments, as in NormalMixture
            table = pd.DataFrame(found[0].kwargs, index=range(len(weights)))
            found = [Prior(found[0].dist, **row) for row in table.to_dict("records")]
        return Mixture(found, weights.tolist())
    family = next((name for name in _FAMILIES if isinstance(op, getattr(pm, name))), None)
    if type(op).__name__ == "LogitNormal":  # PyMC builds it as a custom distribution
        family = "LogitNormal"
    if op is None or family is None:
        raise ValueError(f"Cannot use {variable} as a prior. Choose from {', '.join(_FAMILIES)}.")
    kwargs, values = {}, _numbers(op.dist_params(variable.owner))
    for name, value in zip(_FAMILIES[family], values, strict=True):
        if name != "_" and not np.isinf(value).all():
            kwargs[name.strip("/")] = 1 / value if name.startswith("/") else value
    return Prior(family, **kwargs)


def _numbers(arguments: Sequence[Tensor]) -> list[np.ndarray]:
    if any(x.owner and isinstance(x.owner.op, RandomVariable) for x in ancestors(arguments)):
        raise ValueError(
            "A prior's arguments must be numbers. For a hierarchy, write your own pm.Model "
            "around BaselineHazard or marginal_log_likelihood."
        )
    return [np.squeeze(each.eval(mode=NUMPY_MODE)) for each in arguments]
