"""What every rival model shares."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.core.graphs import Parameters, Tensor, as_data
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Outcome, Rows, pool_rows

#: Keeps a logarithm finite. Summing plain probabilities costs far less than a log-sum-exp.
TINY = 1e-300


class Rival(SurvivalModel):
    """A model with one baseline, whose covariates enter in standard units."""

    #: Priors that govern how far other parameters may stray. MAP needs them fixed.
    hyperparameters: ClassVar[tuple[str, ...]] = ()

    def default_parameters(self) -> dict[str, Parameter]:
        if self.sample.design.strata:
            raise ValueError(
                f"{type(self).__name__} does not take strata(). Use the column as a covariate, "
                "fit each stratum on its own, or use GANTR."
            )
        parameters = self.own_parameters()
        self.reported = tuple(
            parameter.variable or name
            for name, parameter in parameters.items()
            if set(parameter.coords) <= {"covariate"}
        )
        return parameters

    @abstractmethod
    def own_parameters(self) -> dict[str, Parameter]:
        """Everything that ``priors`` can replace, with defaults that follow the data's units."""

    def mode_objection(self) -> str | None:
        present = [name for name in self.hyperparameters if name in self.parameters]
        if free := [name for name in present if not self.parameters[name].is_fixed]:
            return (
                f"A joint mode overstates the flexibility that {free} allow. "
                "Use NUTS, or fix each of them at a number with priors=."
            )
        return None

    @cached_property
    def pooled(self) -> tuple[Outcome, Rows, np.ndarray]:
        """The distinct training rows in order of time, and where each given row went."""
        return pool_rows(self.sample)

    def covariates(self, rows: Rows) -> np.ndarray:
        """The rows' columns, centred and turned into each term's own part (see `Coding`)."""
        return (rows.matrix - self.sample.design.center) @ self.sample.design.coding.root

    def slopes(self, parameters: Parameters, name: str = "beta") -> Tensor:
        """Coefficients per unit, turned into the coefficients of `covariates`."""
        inverse = np.linalg.inv(self.sample.design.coding.root)
        return pt.dot(as_data(inverse, "coding.inverse", varying=()), parameters[name])

    def linear_predictor(self, parameters: Parameters, covariates: Tensor) -> Tensor:
        """x'beta, which is zero if the formula has no covariates."""
        if "beta" not in parameters:
            return pt.zeros(covariates.shape[0])
        return pt.dot(covariates, self.slopes(parameters))


def first_positive_time(outcome: Outcome) -> float:
    """The time before which an event recorded at zero is taken to have happened."""
    return float(outcome.time[outcome.informative & (outcome.time > 0)].min())


def dated_times(outcome: Outcome) -> np.ndarray:
    """The times, with events at zero moved halfway to the first positive time."""
    at_zero = outcome.event & (outcome.time == 0)
    return np.where(at_zero, first_positive_time(outcome) / 2, outcome.time)


def read_choice(name: str, given: str, *choices: str) -> str:
    """Check an option that names one of a few things."""
    if given not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {given!r}.")
    return given
