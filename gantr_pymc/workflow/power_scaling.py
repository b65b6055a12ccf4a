"""How far answers would move if the prior or the likelihood were raised to a power."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.guards.messages import silenced
from gantr_pymc.results.estimand import Estimand


def with_estimand(posterior: Posterior, estimand: Estimand) -> xr.DataTree:
    """A tree whose posterior is the estimand's draws, for `Fit.idata_for`."""
    if not isinstance(estimand, Estimand):
        raise ValueError(f"Give an estimand, such as fit.rmst(...), not {type(estimand).__name__}.")
    if estimand.fingerprint != posterior.fingerprint:
        raise ValueError("This estimand is from another fit. Compute it from this one.")
    kept = {
        name: posterior.idata[name].to_dataset()
        for name in ("log_prior", "log_likelihood", "sample_stats")
        if name in posterior.idata.children
    }
    return xr.DataTree.from_dict({"posterior": estimand.draws.to_dataset(), **kept})


def power_scale(posterior: Posterior, estimand: Estimand | None) -> pd.DataFrame:
    """How far each quantity moves for a small change of either power, for `Fit.sensitivity`."""
    if "log_prior" not in posterior.idata.children:
        raise ValueError(
            "Power-scaling reweights true posterior draws, which a MAP fit lacks. "
            "Fit with NUTS, or refit under other priors with scenarios()."
        )
    if estimand is None:
        entries = {label: values for label, values in posterior.reported() if np.ptp(values) > 0}
        labels, values = list(entries), np.array(list(entries.values())).T
    else:
        draws = with_estimand(posterior, estimand)["posterior"][estimand.name]
        labels, values = estimand.entries, draws.to_numpy().reshape(posterior.count, -1)

    table = pd.DataFrame({"prior": np.nan, "likelihood": np.nan, "diagnosis": "undefined"}, labels)
    if not labels:
        return table
    usable = np.isfinite(values).all(axis=0) & (values != values[0]).any(axis=0)
    if usable.any():
        tree = {
            name: posterior.idata[name].to_dataset() for name in ("log_prior", "log_likelihood")
        }
        entries_ = posterior.label(values[:, usable], entry=np.arange(usable.sum()))
        tree["posterior"] = entries_.to_dataset(name="value")
        with warnings.catch_warnings(), silenced("arviz_stats.psense"):
            warnings.simplefilter("ignore", FutureWarning)
            found = az.psense_summary(xr.DataTree.from_dict(tree))
        for column in table:
            table.loc[usable, column] = found[column].to_numpy()
    return table
