"""Regression functions: the rates f_1..f_d by which a subject's covariates weigh the risks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.parameters import Parameter, coefficients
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

    def declare(self, variables: Variables, sample: Sample) -> dict[str, Tensor]:
        """Add any further variables to the PyMC model, and return those that `rates` reads."""
        return {}

    def cut_points(self, sample: Sample) -> dict[str, np.ndarray]:
        """Parameters in which the rates are step functions, and the values at which they step."""
        return {}

    @abstractmethod
    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        """(n, d), for rows with this design ``matrix`` (n, p) and these ``strata`` codes (n,).

        The rows may be new ones. ``sample`` is always the training data.
        """


@dataclass(frozen=True)
class Stratified(Regression):
    """f_i(x) = 1{stratum = i} exp(x'beta): one risk for each stratum."""

    def risks(self, sample: Sample) -> tuple[str, ...]:
        return sample.design.strata

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        return coefficients(sample.design)

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        rate = pt.exp(linear_predictor(variables, matrix, sample))
        return own_stratum(strata, sample) * rate[:, None]


def own_stratum(strata: Tensor, sample: Sample) -> Tensor:
    """Indicators, (n, strata)."""
    return pt.eq(strata[:, None], np.arange(len(sample.design.strata)))


def linear_predictor(variables: Variables, matrix: Tensor, sample: Sample) -> Tensor:
    """x'beta for centred x, which is zero if the formula has no covariates."""
    if "beta" not in variables:
        return pt.zeros(matrix.shape[0])
    return centred_dot(matrix, variables["beta"], sample)


def centred_dot(matrix: Tensor, slopes: Tensor, sample: Sample) -> Tensor:
    """(matrix - its training mean) @ slopes."""
    centred = matrix - as_data(sample.design.center, "design.center")
    return pt.dot(slopes.T, centred.T).T  # so that the rows run along memory, as the kernel wants
