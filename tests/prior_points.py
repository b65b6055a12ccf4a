"""Parameter values at which to check a model's mathematics, with nothing to compile."""

import numpy as np
import pandas as pd
from pymc.model.transform.conditioning import remove_value_transforms

import gantr_pymc as gantr
from gantr_pymc.backend.graphs import batched


def prior_points(model, count=4, seed=0):
    """Draws from the prior, with the latent draws that go with them."""
    return gantr.prior_predictive(model, count, random_seed=seed).posterior.draws


def log_likelihood(model, draws):
    """The potential of the PyMC model at each draw."""
    plain = remove_value_transforms(model.pymc_model)
    evaluate = batched(plain.value_vars, [plain.potentiallogp])
    values = (draws[variable.name].to_numpy() for variable in plain.free_RVs)
    return evaluate(draws.sizes["sample"], *values)[0]


def rows_of(model, **columns):
    """Encoded rows with these columns."""
    return model.sample.design.encode(pd.DataFrame(columns or {"any": [0]}))


def small_trial(n=40, seed=0):
    """Two groups and a measurement, with censoring, ties, entries and weights."""
    rng = np.random.default_rng(seed)
    time = np.ceil(20 * rng.weibull(1.3, n))
    return pd.DataFrame(
        {
            "entry": np.floor(time * rng.random(n) * (rng.random(n) < 0.5)),
            "time": time,
            "event": rng.random(n) < 0.7,
            "group": np.arange(n) % 2,
            "dose": rng.normal(50, 10, n),
            "count": rng.integers(1, 4, n),
        }
    )
