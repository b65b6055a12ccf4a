"""Regression functions: the rates f_1..f_d by which a subject's covariates weigh the risks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert

from gantr_pymc.core.graphs import Parameters, Tensor, as_data
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter, coefficients
from gantr_pymc.data import Sample


class Regression(ABC):
    """The functions f_i(beta, X) of equation (7). A subclass is a frozen dataclass."""

    #: Variables from `declare` that a summary should show.
    derived: ClassVar[tuple[str, ...]] = ()
    #: Whether each risk has an intercept, so that a learned profile need not give it one.
    sets_levels: ClassVar[bool] = False
    #: Whether the posterior has kinks and many modes.
    rugged: ClassVar[bool] = False

    @abstractmethod
    def risks(self, sample: Sample) -> tuple[str, ...]:
        """A name for each of the d risks. Also refuses a formula that does not suit."""

    @abstractmethod
    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        """The paper's beta, as named parameters with default priors."""

    def declare(self, parameters: Parameters, sample: Sample) -> dict[str, Tensor]:
        """Add any further variables to the PyMC model, and return those that `rates` reads."""
        return {}

    def cut_points(self, sample: Sample) -> dict[str, np.ndarray]:
        """Parameters in which the rates are step functions, and the values at which they step."""
        return {}

    @abstractmethod
    def rates(
        self, parameters: Parameters, matrix: Tensor, strata: Tensor, sample: Sample
    ) -> Tensor:
        """(n, d), for rows with this design ``matrix`` (n, p) and these ``strata`` codes (n,).

        The rows may be new ones. ``sample`` is always the training data.
        """


@dataclass(frozen=True)
class LatentRisks(Regression):
    """f_i(x) = exp(x'(beta + b_i)), with x centred and the b_i summing to zero.

    Hazards are proportional where b = 0, and the prior of b pulls it there.
    """

    names: tuple[str, ...]

    def risks(self, sample: Sample) -> tuple[str, ...]:
        return self.names

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        parameters = coefficients(sample.design)
        if parameters and len(self.names) > 1:
            # Shared out, so that a subject's total departure does not grow with the formula.
            scale = 0.5 / np.sqrt(len(sample.design.names))
            parameters["b"] = Parameter(scale, NON_NEGATIVE, variable="b_scale")
        return parameters

    def declare(self, parameters: Parameters, sample: Sample) -> dict[str, Tensor]:
        if "b_scale" not in parameters:
            return {}
        design, contrasts = sample.design, helmert(len(self.names))
        pm.modelcontext(None).add_coord("contrast", range(len(contrasts)))
        raw = pm.CustomDist(
            "b_raw",
            np.zeros(len(contrasts)),
            logp=_spherical_t_logp,
            random=_spherical_t_random,
            signature="(k)->(k)",
            shape=(len(design.names), len(contrasts)),
            dims=("covariate", "contrast"),
        )
        per_unit = parameters["b_scale"] / as_data(design.scale, "design.scale", varying=())
        b = (per_unit[:, None, None] * raw[:, :, None] * contrasts).sum(axis=1)
        return {"b": pm.Deterministic("b", b, dims=("covariate", "risk"))}

    def rates(
        self, parameters: Parameters, matrix: Tensor, strata: Tensor, sample: Sample
    ) -> Tensor:
        if "b" not in parameters:
            return pt.exp(linear_predictor(parameters, matrix, sample))[:, None] * np.ones(
                len(self.names)
            )
        return pt.exp(centred_dot(matrix, parameters["beta"][:, None] + parameters["b"], sample))


@dataclass(frozen=True)
class Stratified(Regression):
    """f_i(x) = 1{stratum = i} exp(x'beta): one risk for each stratum."""

    def risks(self, sample: Sample) -> tuple[str, ...]:
        return sample.design.strata

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        return coefficients(sample.design)

    def rates(
        self, parameters: Parameters, matrix: Tensor, strata: Tensor, sample: Sample
    ) -> Tensor:
        rate = pt.exp(linear_predictor(parameters, matrix, sample))
        return own_stratum(strata, sample) * rate[:, None]


def own_stratum(strata: Tensor, sample: Sample) -> Tensor:
    """Indicators, (n, strata)."""
    return pt.eq(strata[:, None], np.arange(len(sample.design.strata)))


def linear_predictor(parameters: Parameters, matrix: Tensor, sample: Sample) -> Tensor:
    """x'beta for centred x, which is zero if the formula has no covariates."""
    if "beta" not in parameters:
        return pt.zeros(matrix.shape[0])
    return centred_dot(matrix, parameters["beta"], sample)


def centred_dot(matrix: Tensor, slopes: Tensor, sample: Sample) -> Tensor:
    """(matrix - its training mean) @ slopes, without a pass over the matrix to centre it."""
    center = as_data(sample.design.center, "design.center", varying=())
    return pt.dot(matrix, slopes) - (center * slopes.T).sum(axis=-1)


# A multivariate t, so that one covariate can depart far from proportional hazards in any direction
# while the others stay near it. PyMC's own would solve with its identity scale at every step.
_FREEDOM = 3


def _spherical_t_logp(value: Tensor, centre: Tensor) -> Tensor:
    shape = (_FREEDOM + value.shape[-1]) / 2
    constant = pt.gammaln(shape) - pt.gammaln(_FREEDOM / 2)
    constant -= value.shape[-1] / 2 * np.log(_FREEDOM * np.pi)
    return constant - shape * pt.log1p(((value - centre) ** 2).sum(axis=-1) / _FREEDOM)


def _spherical_t_random(centre: np.ndarray, rng: np.random.Generator, size: tuple) -> np.ndarray:
    normal = rng.standard_normal((*size, centre.shape[-1]))
    return centre + normal / np.sqrt(rng.chisquare(_FREEDOM, (*size, 1)) / _FREEDOM)
