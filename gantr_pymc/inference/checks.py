"""Whether a sampler or an optimiser has converged, as numbers against their limits."""

import warnings
from dataclasses import dataclass
from typing import Self

import arviz as az
import numpy as np
import xarray as xr

from gantr_pymc.backend.settings import arviz_defaults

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
    """Whether draws (chain, draw, entry) fail the tail's check, and not just for being few."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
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
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # too few chains or draws give NaN, which fails below
        values = values / spread
        rhat, bulk, tail = az.rhat(values), az.ess(values), tail_ess(values)
        error = az.mcse(values) * (spread if on_unit_scale else 1)

    def worst(
        found: xr.DataArray, sign: int, limit: float, advice: str
    ) -> tuple[float, float, str]:
        at = np.argmax(sign * found.to_numpy())
        return (
            found[at].item(),
            limit,
            f"The worst is in {names[at]}. {advice}" if len(columns) > 1 else advice,
        )

    disagree = "The chains disagree. Run four or more, with more tune= and draws=."
    more, unit = "Ask for more draws=.", "" if on_unit_scale else " (posterior sd)"
    return [
        Check.at_most(f"R-hat of {label}", *worst(rhat, 1, 1.01, disagree)),
        Check.at_least(f"Bulk ESS of {label}", *worst(bulk, -1, _LEAST_ESS, more)),
        Check.at_least(f"Tail ESS of {label}", *worst(tail, -1, _LEAST_ESS, more)),
        Check.at_most(
            f"Monte Carlo error of {label}{unit}",
            *worst(error, 1, 0.01 if on_unit_scale else 0.1, more),
        ),
    ]


@arviz_defaults()
def check_sampler(stats: xr.Dataset) -> list[Check]:
    """What the sampler says about its own steps."""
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
    """Whether the optimiser reached a peak."""
    distance, curvature = result["distance"].item(), result["least_curvature"].item()
    unfinished = "The optimiser stopped early. Raise maxiter=, or use NUTS."
    no_peak = "The point is not a peak, so its bands mean little. Use NUTS."
    checks = [
        Check.at_most("Distance to the mode (posterior sd)", distance, 0.05, unfinished),
        Check.at_least("Least curvature at the mode", curvature, 0, no_peak),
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
