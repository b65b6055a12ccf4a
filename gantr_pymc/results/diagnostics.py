"""Checks on whether a fit can be trusted, and their verdict in plain words."""

import warnings
from dataclasses import dataclass
from typing import Self

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from gantr_pymc.results.misfit_plot import plot_misfit
from gantr_pymc.results.tally import Tally


class FitWarning(UserWarning):
    """A fit failed one of its checks."""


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


@dataclass(frozen=True)
class Remedies:
    """What to try when a fit does not follow its data. The defaults suit any model.

    Attributes
    ----------
    level : str
        If it expects too many or too few events in all.
    baseline : str
        If its hazard has the wrong shape in time.
    varying : str
        If an effect changes over time more than it allows.
    """

    level: str = "Free any parameter that priors= fixes, and widen any tight prior."
    baseline: str = "Loosen the priors on its shape, or try a more flexible model, such as GANTR."
    varying: str = "Loosen the priors on that change if the model has any, or try GANTR."


@dataclass(frozen=True)
class Diagnosis:
    """All the checks of one fit, and the observed and expected events behind some of them."""

    checks: tuple[Check, ...]
    tally: Tally | None = None

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        """The outcome in plain words, with advice for each failure."""
        if self.passed:
            return "The fit passed all its checks."
        failures = [
            f"- {check.name} is {check.value:.4g}, and should be {check.limit}. {check.advice}"
            for check in self.checks
            if not check.passed
        ]
        return "\n".join(["Do not trust this fit yet.", *failures])

    @property
    def failures(self) -> str:
        """The failed checks in one line, which is empty if there are none."""
        return "; ".join(f"{c.name} is {c.value:.4g}" for c in self.checks if not c.passed)

    def table(self) -> pd.DataFrame:
        """One row for each check."""
        return pd.DataFrame(self.checks).set_index("name").drop(columns="advice")

    def plot(self) -> Figure:
        """Observed over expected events through time, for everyone and in the worst terms."""
        if self.tally is None:
            raise ValueError("This fit has no expected events to plot. Fit the model again.")
        return plot_misfit(self.tally)

    def __repr__(self) -> str:
        table = self.table().rename_axis(None).to_string(float_format="{:.4g}".format)
        return f"{table}\n\n{self.verdict}"


def tail_ess(draws: xr.DataArray) -> xr.DataArray:
    """The effective sample size at the ends of a 95% interval. ArviZ's default is further in."""
    return az.ess(draws, method="tail", prob=(0.025, 0.975))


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
            f"The worst is in {names[at]}. " * (len(columns) > 1) + advice,
        )

    disagree = "The chains disagree. Run four or more, with more tune= and draws=."
    more, unit = "Ask for more draws=.", "" if on_unit_scale else " (posterior sd)"
    return [
        Check.at_most(f"R-hat of {label}", *worst(rhat, 1, 1.01, disagree)),
        Check.at_least(f"Bulk ESS of {label}", *worst(bulk, -1, 400, more)),
        Check.at_least(f"Tail ESS of {label}", *worst(tail, -1, 400, more)),
        Check.at_most(
            f"Monte Carlo error of {label}{unit}",
            *worst(error, 1, 0.01 if on_unit_scale else 0.1, more),
        ),
    ]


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
    return [
        Check.at_most("Distance to the mode (posterior sd)", distance, 0.05, unfinished),
        Check.at_least("Least curvature at the mode", curvature, 0, no_peak),
    ]
