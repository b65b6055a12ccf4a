"""The Weibull curve that anchors a model, and that gives default priors their units."""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy.optimize import minimize_scalar

from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.core.parameters import POSITIVE, Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Outcome
from gantr_pymc.rivals.rival import TINY, dated_times


class Weibull(NamedTuple):
    """S_0(t) = 2 ** -(t / median) ** shape. The fields are tensors or numbers."""

    median: Tensor
    shape: Tensor

    @classmethod
    def of(cls, variables: Variables) -> Weibull:
        """A model's anchor. Without a shape it is an exponential curve."""
        return cls(variables["median"], variables.get("shape", 1.0))

    def cumulative_hazard(self, time: Tensor) -> Tensor:
        """H_0(t), for times of zero too."""
        logs = pt.log(pt.maximum(time, TINY)) - pt.log(self.median)
        return np.log(2) * pt.exp(self.shape * logs)

    def log_hazard(self, time: Tensor) -> Tensor:
        """log h_0(t)."""
        level = pt.log(np.log(2) * self.shape / self.median)
        return level + (self.shape - 1) * pt.log(time / self.median)


def rough_weibull(outcome: Outcome) -> Weibull:
    """The Weibull curve of greatest penalised likelihood, without covariates.

    Given the shape k, the rate is events / sum(t^k - entry^k), so only k is searched for.
    """
    kept = outcome.informative
    time, entry = dated_times(outcome)[kept] / outcome.end, outcome.entry[kept] / outcome.end
    weights, event = outcome.weights[kept], outcome.event[kept]
    log_times = weights[event] @ np.log(time[event])

    def rate(shape: float) -> float:
        return outcome.events / (weights @ (time**shape - entry**shape))

    def loss(log_shape: float) -> float:
        shape = np.exp(log_shape)
        log_likelihood = outcome.events * np.log(shape * rate(shape)) + shape * log_times
        # The penalty keeps the shape finite if events are few.
        return log_shape**2 / 2 - log_likelihood

    # Rounded, so that the optimiser's last digits cannot depend on the time unit.
    shape = np.exp(round(minimize_scalar(loss, bounds=(-2, 4), method="bounded").x, 2))
    return Weibull(float(outcome.end * (np.log(2) / rate(shape)) ** (1 / shape)), float(shape))


def anchor_parameters(outcome: Outcome) -> dict[str, Parameter]:
    """Wide priors around the rough fit."""
    median, shape = rough_weibull(outcome)
    return {
        "median": Parameter(Prior("LogNormal", mu=np.log(median), sigma=1.5 / shape), POSITIVE),
        "shape": Parameter(Prior("LogNormal", mu=np.log(shape), sigma=0.5), POSITIVE),
    }
