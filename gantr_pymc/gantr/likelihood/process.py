"""Alpha and gamma, the parameters of the gamma process that directs the measure."""

import numpy as np
import pymc as pm

from gantr_pymc.backend.graphs import NUMPY_MODE, building
from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.core.parameters import POSITIVE, Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Outcome
from gantr_pymc.gantr.likelihood.marginal import marginal_log_likelihood
from gantr_pymc.guards.interrupts import interruptible


def learned_process(outcome: Outcome, gamma_given: bool) -> dict[str, Parameter]:
    """Wide priors. Unless gamma has one of its own, it follows from alpha and ``median``."""
    alpha = {"alpha": Parameter(Prior("LogNormal", mu=3, sigma=3), POSITIVE)}
    if gamma_given:
        return pinned_process(outcome) | alpha
    median = Prior("LogNormal", mu=np.log(_exponential_median(outcome)), sigma=1.5)
    return alpha | {"median": Parameter(median, POSITIVE)}


def pinned_process(outcome: Outcome) -> dict[str, Parameter]:
    """Fixed values, under which the prior mean curve has the data's average hazard."""
    gamma = 1 / _exponential_median(outcome)
    return {"alpha": Parameter(1.0, POSITIVE), "gamma": Parameter(gamma, POSITIVE)}


def first_stage_process(outcome: Outcome) -> dict[str, Parameter]:
    """The priors of section 5, which the paper gives by mean and variance."""
    rate = outcome.weights.sum() / outcome.exposure
    return {
        "alpha": Parameter(_lognormal(1, 0.1), POSITIVE),
        "gamma": Parameter(_lognormal(rate, 0.001), POSITIVE),
    }


def first_stage(outcome: Outcome, process: dict[str, Parameter]) -> dict[str, Parameter]:
    """Fix alpha and gamma at their mode under a gamma process with no covariates (section 5)."""
    free = [name for name, each in process.items() if not each.is_fixed]
    if not free:
        return process
    with (
        interruptible(),
        arviz_defaults(),
        building(mode=NUMPY_MODE),
        pm.Model(model=None),
        np.errstate(all="ignore"),
    ):
        alpha, gamma = (process[name].declare(name) for name in ("alpha", "gamma"))
        data = outcome.time, outcome.event, np.ones((len(outcome), 1)), np.ones((1, 1))
        logp = marginal_log_likelihood(*data, alpha, gamma, outcome.entry, outcome.weights)
        pm.Potential("ntr", logp)
        mode = pm.find_MAP(jitter=False, progressbar=False, return_inferencedata=True)["posterior"]
    return process | {name: Parameter(mode[name].item(), POSITIVE) for name in free}


def _exponential_median(outcome: Outcome) -> float:
    return np.log(2) * outcome.exposure / outcome.events


def _lognormal(mean: float, variance: float) -> Prior:
    log_variance = np.log1p(variance / mean**2)
    return Prior("LogNormal", mu=np.log(mean) - log_variance / 2, sigma=np.sqrt(log_variance))
