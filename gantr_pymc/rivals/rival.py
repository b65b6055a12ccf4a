"""What every rival model shares."""

from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.model import Guidance, SurvivalModel
from gantr_pymc.data import Outcome, Rows

#: Keeps a logarithm finite. Summing plain probabilities costs far less than a log-sum-exp.
TINY = 1e-300
# With more columns NUTS adapts a diagonal mass matrix, which tunes sooner and mixes less well.
_FEW_COLUMNS = 3


class Rival(SurvivalModel):
    """A model with one baseline, whose covariates enter in standard units."""

    #: Priors that govern how far other parameters may stray. MAP needs them fixed.
    hyperparameters: ClassVar[tuple[str, ...]] = ()

    takes: ClassVar[tuple[str, ...]] = ("offset()", "(1 | group)")

    def set_up(self) -> None:
        super().set_up()
        if self.sample.design.strata:
            raise ValueError(
                f"{type(self).__name__} does not take strata(). Use the column as a covariate, "
                "fit each stratum on its own, or use GANTR."
            )

    def guidance(self) -> Guidance:
        present = [name for name in self.hyperparameters if name in self.parameters]
        free = [name for name in present if not self.parameters[name].is_fixed]
        objection = (
            f"A joint mode overstates the flexibility that {free} allow. "
            "Use NUTS, or fix each of them at a number with priors=."
        )
        nuts: dict[str, Any] = {"target_accept": 0.95}  # a scale and what it scales make a funnel
        if free and len(self.sample.design.names) > _FEW_COLUMNS:
            # Learning the correlations of so many coefficients takes longer than the sampling.
            nuts |= {"tune": 300, "nutpie": {"adaptation": "diag"}}
        return Guidance(nuts=nuts, objection=objection if free else None)

    def covariates(self, rows: Rows) -> np.ndarray:
        """The rows' columns, centred and turned into each term's own part (see `Coding`)."""
        return (rows.matrix - self.sample.design.center) @ self.sample.design.coding.root

    def slopes(self, variables: Variables, name: str = "beta") -> Tensor:
        """Coefficients per unit, turned into the coefficients of `covariates`."""
        inverse = np.linalg.inv(self.sample.design.coding.root)
        return pt.dot(as_data(inverse, "coding.inverse"), variables[name])

    def linear_predictor(self, variables: Variables, covariates: Tensor) -> Tensor:
        """x'beta, which is zero if the formula has no covariates."""
        if "beta" not in variables:
            return pt.zeros(covariates.shape[0])
        return pt.dot(covariates, self.slopes(variables))


def with_intercept(covariates: Tensor) -> Tensor:
    """A column of ones, and then the covariates."""
    return pt.join(1, pt.ones((covariates.shape[0], 1)), covariates)


def first_positive_time(outcome: Outcome) -> float:
    """The time before which an event recorded at zero is taken to have happened."""
    return float(outcome.time[outcome.informative & (outcome.time > 0)].min())


def dated_times(outcome: Outcome) -> np.ndarray:
    """The times, with events at zero moved halfway to the first positive time."""
    at_zero = outcome.event & (outcome.time == 0)
    return np.where(at_zero, first_positive_time(outcome) / 2, outcome.time)
