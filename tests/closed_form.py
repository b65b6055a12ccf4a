"""A model whose curves, estimands and posterior are known by hand, to test what is built on top."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

import gantr_pymc as gantr
from gantr_pymc.backend.graphs import as_data
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.parameters import POSITIVE, Parameter
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.results.diagnostics import Diagnosis


class Weibull(SurvivalModel):
    """log S(t) = -rate * exp(x'beta) * t**shape, where t is rounded down if ``stepped``."""

    options = ("shape", "stepped")

    def __init__(self, formula, data, *, shape=1.0, stepped=False, **shared):
        self.shape, self.stepped = shape, stepped
        super().__init__(formula, data, **shared)

    def default_parameters(self):
        parameters = {"rate": Parameter(gantr.Prior("Gamma", alpha=2, beta=2), POSITIVE)}
        if names := self.sample.design.names:
            prior = gantr.Prior("Normal", mu=0, sigma=1)
            parameters["beta"] = Parameter(prior, coords={"covariate": names})
        self.reported = tuple(parameters)
        return parameters

    def log_likelihood(self, parameters):
        outcome, logs = self.sample.outcome, pt.log(parameters["rate"])
        if "beta" in parameters:
            logs = logs + as_data(self.sample.rows.matrix) @ parameters["beta"]
        events = as_data(1.0 * outcome.weights * outcome.event)
        exposure = as_data(outcome.weights * (outcome.time**self.shape - outcome.entry**self.shape))
        return (events * logs - exposure * pt.exp(logs)).sum()

    def rates(self, draws, rows):
        logs = draws["beta"].values @ rows.matrix.T if "beta" in draws else np.zeros(len(rows))
        return draws["rate"].values[:, None] * np.exp(logs)

    def log_survival(self, draws, rows, times):
        clock = np.floor(times) if self.stepped else times
        return -self.rates(draws, rows)[..., None] * clock**self.shape

    def leave_one_out(self, draws):
        outcome, rates = self.sample.outcome, self.rates(draws, self.sample.rows)
        return outcome.event * np.log(rates) - rates * (outcome.time - outcome.entry)


def study(rows=300, seed=0, shape=1.0):
    """Two arms and an age, with a hazard ratio of one half, followed until time 4 at the most."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"arm": rng.choice(["a", "b"], rows), "age": rng.normal(size=rows)})
    rates = 0.5 * np.exp(np.log(0.5) * (data["arm"] == "b") + 0.8 * data["age"])
    death = (rng.exponential(size=rows) / rates) ** (1 / shape)
    exit_ = np.minimum(rng.uniform(0, 8, rows), 4)
    return data.assign(time=np.minimum(death, exit_), event=death <= exit_)


def made_up_fit(data, formula="Surv(time, event) ~ arm + age", draws=500, spread=0.1, **options):
    """A fit with two chains of draws around `study`'s true parameters, and nothing to compile."""
    model, rng = Weibull(formula, data, **options), np.random.default_rng(1)
    names = list(model.sample.design.names)
    truth = [0.8 if name == "age" else np.log(0.5) for name in names]
    variables = {
        "rate": (("chain", "draw"), rng.lognormal(np.log(0.5), spread, (2, draws))),
        "beta": (("chain", "draw", "covariate"), rng.normal(truth, spread, (2, draws, len(names)))),
    }
    coords = {"chain": [0, 1], "draw": np.arange(draws), "covariate": names}
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords), "log_prior": None})
    return gantr.Fit(Posterior(idata, model), Diagnosis(()), "nuts", 1, {"draws": draws})


def rates_of(fit, newdata):
    """Each row's rate in each draw: (sample, row)."""
    return fit.model.rates(fit.posterior.draws, fit.model.sample.design.encode(newdata))


def flat(estimand):
    """An estimand's draws with the chains laid end to end."""
    return np.concatenate(estimand.draws.values)
