"""Checks on whether a fit can be trusted, and their verdict in plain words."""

import warnings
from dataclasses import dataclass
from typing import Self

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr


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
class Diagnosis:
    """All the checks of one fit."""

    checks: tuple[Check, ...]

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

    def __repr__(self) -> str:
        table = self.table().rename_axis(None).to_string(float_format="{:.4g}".format)
        return f"{table}\n\n{self.verdict}"


def check_chains(label: str, draws: xr.Dataset) -> list[Check]:
    """The worst R-hat and bulk effective sample size over everything that varies."""
    if not draws.data_vars:
        return []
    flat = draws.to_stacked_array("entry", ["chain", "draw"]).transpose("chain", "draw", ...)
    varies = np.ptp(flat.to_numpy(), axis=(0, 1)) != 0
    values = xr.DataArray(flat.to_numpy()[..., varies], dims=flat.dims)
    if values.size == 0:
        return []
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # too few chains or draws give NaN, which fails below
        rhat, ess = az.rhat(values).to_numpy().max(), az.ess(values).to_numpy().min()
    disagree = "The chains disagree. Run four or more, with more tune= and draws=."
    return [
        Check.at_most(f"R-hat of {label}", rhat, 1.01, disagree),
        Check.at_least(f"Bulk ESS of {label}", ess, 400, "Ask for more draws=."),
    ]


def check_sampler(stats: xr.Dataset) -> list[Check]:
    """What the sampler says about its own steps."""
    if "diverging" not in stats:
        return []
    advice = "Raise target_accept= to 0.99, or give tighter priors."
    return [Check.at_most("Divergences", stats["diverging"].sum().item(), 0, advice)]


def check_optimum(result: xr.Dataset) -> list[Check]:
    """Whether the optimiser reached a peak."""
    distance, curvature = result["distance"].item(), result["least_curvature"].item()
    unfinished = "The optimiser stopped early. Raise maxiter=, or use NUTS."
    no_peak = "The point is not a peak, so its bands mean little. Use NUTS."
    return [
        Check.at_most("Distance to the mode (posterior sd)", distance, 0.05, unfinished),
        Check.at_least("Least curvature at the mode", curvature, 0, no_peak),
    ]
