"""Whether a sampler or an optimiser has converged, as numbers against their limits."""

import warnings
from dataclasses import dataclass
from typing import Self

import arviz as az
import numpy as np
import xarray as xr

from gantr_pymc.backend.settings import arviz_defaults

# The least effective sample size that Vehtari and others (2021) recommend for four chains.
_LEAST_ESS = 400


@dataclass(frozen=True)
class Check:
    """One number against its limit, and what to do if it is on the wrong side."""

    name: str
    value: float
    limit: str
    passed: bool
    advice: str

    @classmethod
    def at_most(cls, name: str, value: float, limit: float, advice: str) -> Self:
        """A check that fails above ``limit``, and for NaN."""
        return cls(name, float(value), f"at most {limit:g}", bool(value <= limit), advice)

    @classmethod
    def at_least(cls, name: str, value: float, limit: float, advice: str) -> Self:
        """A check that fails below ``limit``, and for NaN."""
        return cls(name, float(value), f"at least {limit:g}", bool(value >= limit), advice)


@arviz_defaults()
def tail_ess(draws: xr.DataArray) -> xr.DataArray:
    """The effective sample size at the ends of a 95% interval. ArviZ's default is further in."""
    return az.ess(draws, method="tail", prob=(0.025, 0.975))


def sticks(points: np.ndarray) -> bool:
    """Whether draws (chain, draw, entry) have a low tail ESS, and not just for being few."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = tail_ess(xr.DataArray(points, dims=("chain", "draw", "entry")))
    return bool((found < min(_LEAST_ESS, points[..., :1].size / 10)).any())


@arviz_defaults()
def check_chains(label: str, draws: xr.Dataset, *, on_unit_scale: bool = False) -> list[Check]:
    """The worst R-hat, effective sample sizes and Monte Carlo error over all that varies.

    That error is in posterior standard deviations, unless the draws are ``on_unit_scale``.
    """
    columns = {
        str(name): each.transpose("chain", "draw", ...).to_numpy()
        for name, each in draws.data_vars.items()
    }
    if not columns:
        return []
    names = np.repeat(list(columns), [each[0, 0].size for each in columns.values()])
    flat = np.dstack([each.reshape(*each.shape[:2], -1) for each in columns.values()]).astype(float)
    varies = np.ptp(flat, axis=(0, 1)) != 0
    if not varies.any():
        return []
    names, values = names[varies], xr.DataArray(flat[..., varies], dims=("chain", "draw", "entry"))
    # Standardised, since ArviZ takes draws on a tiny scale for constants.
    spread = values.std(("chain", "draw"))
    # Too few chains or draws give NaN, which fails below.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        values = values / spread
        rhat, bulk, tail = az.rhat(values), az.ess(values), tail_ess(values)
        error = az.mcse(values) * (spread if on_unit_scale else 1)

    def at_most(name: str, found: xr.DataArray, limit: float, advice: str) -> Check:
        at = found.to_numpy().argmax()
        return Check.at_most(name, found[at].item(), limit, where(at) + advice)

    def enough(name: str, ess: xr.DataArray) -> Check:
        at = ess.to_numpy().argmin()
        return Check.at_least(name, ess[at].item(), _LEAST_ESS, where(at) + more)

    def where(at: np.intp) -> str:
        return f"The worst is in {names[at]}. " if len(columns) > 1 else ""

    disagree = "The chains disagree. Run four or more, with more tune= and draws=."
    more = "Ask for more draws=."
    unit, most_error = ("", 0.01) if on_unit_scale else (" (posterior sd)", 0.1)
    return [
        at_most(f"R-hat of {label}", rhat, 1.01, disagree),
        enough(f"Bulk ESS of {label}", bulk),
        enough(f"Tail ESS of {label}", tail),
        at_most(f"Monte Carlo error of {label}{unit}", error, most_error, more),
    ]


@arviz_defaults()
def check_sampler(stats: xr.Dataset) -> list[Check]:
    """The diagnostics of NUTS: divergences, saturated tree depth and E-BFMI."""
    checks = []
    if "diverging" in stats:
        advice = "Raise target_accept= to 0.99, or give tighter priors."
        checks.append(Check.at_most("Divergences", stats["diverging"].sum().item(), 0, advice))
    if "reached_max_treedepth" in stats:
        share = stats["reached_max_treedepth"].mean().item()
        advice = 'Pass nuts={"max_treedepth": 12}, or give tighter priors.'
        checks.append(Check.at_most("Share of draws at the deepest tree", share, 0.05, advice))
    if "energy" in stats:
        with np.errstate(all="ignore"):
            mixing = az.bfmi(stats["energy"]).to_numpy().min()
        advice = "The sampler is slow to reach the tails. Raise tune=, or give tighter priors."
        checks.append(Check.at_least("Energy mixing (E-BFMI)", mixing, 0.3, advice))
    return checks


def check_optimum(result: xr.Dataset) -> list[Check]:
    """Whether the optimiser reached a mode: no gain from a Newton step, and no saddle."""
    distance, curvature = result["distance"].item(), result["least_curvature"].item()
    unfinished = "The optimiser stopped early. Raise maxiter=, or use NUTS."
    no_mode = "The optimiser did not end at a mode, so the intervals are unreliable. Use NUTS."
    checks = [
        Check.at_most("Distance to the mode (posterior sd)", distance, 0.05, unfinished),
        Check.at_least("Least curvature at the mode", curvature, 0, no_mode),
    ]
    if "depth" in result:
        advice = "The posterior is far from normal, and these draws miss it. Use NUTS."
        name = "Depth of the draws below the mode (over a normal's)"
        checks.append(Check.at_most(name, result["depth"].item(), 4, advice))
    return checks


def check_approximation(result: xr.Dataset) -> list[Check]:
    """Whether a variational approximation is near enough the posterior to stand for it."""
    pareto_k = result["pareto_k"].item()
    advice = "Its bands are not the posterior's, and are most often too narrow. Use NUTS."
    if np.isnan(pareto_k):
        advice = "Only a normal one can be checked, given as what pm.fit returned. Or use NUTS."
    return [Check.at_most("Pareto k of the approximation", pareto_k, 0.7, advice)]
