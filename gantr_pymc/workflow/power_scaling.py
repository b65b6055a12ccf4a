"""How far answers would move if the prior or the likelihood were raised to a power."""

import itertools
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from matplotlib.figure import Figure
from scipy.special import softmax

from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.guards.limits import check_prob, refuse_over
from gantr_pymc.inference.importance import smoothed_weights
from gantr_pymc.inference.nuts import JOINT
from gantr_pymc.plots.estimands import Caption
from gantr_pymc.plots.sensitivity import plot_powers
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.workflow.arviz_groups import joint_only

# The powers that are plotted. Further from one, the importance weights become unreliable.
_POWERS = (0.8, 0.9, 1.0, 1.11, 1.25)
# The powers and the threshold of Kallioinen and others (2024), which ArviZ uses too.
_NEAR_ONE, NOTABLE = (0.99, 1.01), 0.05
_MOST_PANELS = 24


def with_estimand(posterior: Posterior, estimand: Estimand) -> xr.DataTree:
    """A tree whose posterior is the estimand's draws, for `Fit.idata_for`."""
    if not isinstance(estimand, Estimand):
        raise ValueError(f"Give an estimand, such as fit.rmst(...), not {type(estimand).__name__}.")
    if estimand.fingerprint != posterior.fingerprint:
        raise ValueError("This estimand is from another fit. Compute it from this one.")
    groups = {"posterior": estimand.draws.to_dataset()}
    if posterior.from_chains:
        for name in ("log_prior", "sample_stats"):
            groups[name] = posterior.tree[name].to_dataset()
        groups["log_likelihood"] = joint_only(posterior)
    return xr.DataTree.from_dict(groups)


def power_scale(
    posterior: Posterior, estimand: Estimand | None, only: Collection[str] | None = None
) -> pd.DataFrame:
    """How far each quantity moves for a small change of either power, for `Fit.sensitivity`.

    With ``only``, the other parameters' priors stay as they are.
    """
    labels, values = _quantities(posterior, estimand)
    table = pd.DataFrame({"prior": np.nan, "likelihood": np.nan, "diagnosis": "undefined"}, labels)
    usable = np.isfinite(values).all(axis=0) & (values != values[0]).any(axis=0)
    if not usable.any():
        return table
    draws, found = values[:, usable].T[:, None], []
    for log in _log_densities(posterior, only).values():
        weights = [_weights(log, power) for power in _NEAR_ONE]
        spread = (np.broadcast_to(each, draws.shape) for each in weights)
        found.append(array_stats.power_scale_sense(draws, *spread, *_NEAR_ONE))
    prior, likelihood = (each >= NOTABLE for each in found)
    table.loc[usable, ["prior", "likelihood"]] = np.transpose(found).round(3)
    table.loc[usable, "diagnosis"] = np.select(
        [prior & likelihood, prior],
        ["potential prior-data conflict", "potential strong prior / weak likelihood"],
        "✓",
    )
    return table


@arviz_defaults()
def _weights(log: np.ndarray, power: float) -> np.ndarray:
    """ArviZ's own weights, which smooth both tails, wherever there is a tail to fit."""
    weights, pareto_k = smoothed_weights((power - 1) * log)
    if pareto_k not in (0, np.inf):
        with suppress(ValueError), np.errstate(all="ignore"):  # the lower tail may be level
            weights = xr.DataArray(log).azstats.power_scale_lw(alpha=power, dim="dim_0")[0].values
    return softmax(weights)


def power_paths(posterior: Posterior, estimand: Estimand | None, prob: float) -> pd.DataFrame:
    """Each quantity's median and interval, as the prior or the likelihood is raised to a power.

    Powers whose weights Pareto smoothing does not trust are left out.
    """
    labels, values = _quantities(posterior, estimand)
    check_prob(prob)
    logs = _log_densities(posterior)
    levels, tables = [0.5, (1 - prob) / 2, (1 + prob) / 2], {}
    for (part, log), power in itertools.product(logs.items(), _POWERS):
        weights = np.zeros(posterior.count)
        if power != 1:
            weights, pareto_k = smoothed_weights((power - 1) * log)
            if pareto_k > 0.7:
                continue
        found = np.quantile(values, levels, axis=0, weights=np.exp(weights), method="inverted_cdf")
        tables[part, power] = pd.DataFrame(found.T, labels, ["estimate", "lower", "upper"])
    return pd.concat(tables, names=["part", "power", "quantity"])


def plot_power_scaling(posterior: Posterior, estimand: Estimand | None, prob: float) -> Figure:
    """`power_paths` as a figure, for `Fit.plot_sensitivity`."""
    table = power_paths(posterior, estimand, prob)
    count = len(table.index.unique("quantity"))
    refuse_over(count, _MOST_PANELS, "quantities to plot", "Give an estimand with fewer.")
    title, null = ("Parameters", None) if estimand is None else (estimand.title, estimand.null)
    return plot_powers(table, Caption(title, f"{100 * prob:g}% interval", null))


def _log_densities(
    posterior: Posterior, only: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """The log prior and the log-likelihood of each draw."""
    terms = posterior.tree["log_prior"].data_vars.items()
    priors = [each for name, each in terms if only is None or name in only]
    return {
        "prior": sum((each.to_numpy().ravel() for each in priors), np.zeros(posterior.count)),
        "likelihood": posterior.tree["sample_stats"][JOINT].to_numpy().ravel(),
    }


def _quantities(posterior: Posterior, estimand: Estimand | None) -> tuple[list[str], np.ndarray]:
    """The labels and draws, (draws, quantity), of an estimand or of the free parameters."""
    if not posterior.from_chains:
        raise ValueError(
            "Power-scaling reweights true posterior draws, which this fit lacks. "
            "Fit with NUTS, or refit under other priors with scenarios()."
        )
    if estimand is None:
        entries = {label: values for label, values in posterior.reported() if np.ptp(values) > 0}
        return list(entries), np.reshape(list(entries.values()), (-1, posterior.count)).T
    draws = with_estimand(posterior, estimand)["posterior"][estimand.name]
    return estimand.entries, draws.to_numpy().reshape(posterior.count, -1)
