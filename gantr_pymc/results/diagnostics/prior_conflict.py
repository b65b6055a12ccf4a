"""The check that no default prior overrules the data.

Take a parameter with a standard normal prior, and a posterior of mean m and variance v. If the
likelihood is about normal, the data alone would give m / (1 - v). That lies m / sqrt(1 - v) from
what the prior predicts (Box, 1980), and m sqrt(v) / (1 - v) posterior standard deviations from m.
"""

from collections.abc import Iterator

import numpy as np

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.core.priors import Prior
from gantr_pymc.inference.checks import Check

NAME = "Pull of a default prior against the data (sd)"
# A pull counts only where the data are this far from the prior. Ordinary shrinkage is no fault.
_CONFLICT, _LIMIT = 3.0, 1.0
# Where the data have less than this share of the precision, Monte Carlo error would decide.
_LEAST_SHARE = 0.25


def check_default_priors(posterior: Posterior) -> list[Check]:
    """The largest pull of any normal default prior that conflicts with the data."""
    pulls = {}
    for name, values in _standardised(posterior):
        mean, variance = np.abs(values.mean(axis=0)), values.var(axis=0)
        share = np.maximum(1 - variance, _LEAST_SHARE)
        conflict = mean / np.sqrt(share) > _CONFLICT
        pulls[name] = np.max(conflict * mean * np.sqrt(variance) / share, initial=0)
    if not pulls:
        return []
    name = max(pulls, key=pulls.__getitem__)
    advice = f"The data want a larger {name} than its prior allows. Give a wider one in priors=."
    return [Check.at_most(NAME, pulls[name], _LIMIT, advice)]


def _standardised(posterior: Posterior) -> Iterator[tuple[str, np.ndarray]]:
    model, draws = posterior.model, posterior.draws
    for name, each in model.parameters.items():
        variable, prior = each.variable or name, each.prior
        if each.root is not None:
            yield name, draws[f"{variable}_standardised"].to_numpy()
        elif name in model.priors or each.coords or variable in model.unidentified:
            continue
        elif isinstance(prior, Prior) and prior.dist == "Normal":
            yield name, (draws[variable].to_numpy() - prior.kwargs.get("mu", 0)) / prior.spread
