"""The weights of equation (9), by which covariates sort subjects into subpopulations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.data import Sample
from gantr_pymc.fit.fit import Fit
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.plots.subpopulations import plot_weights
from gantr_pymc.results.estimand.intervals import holding, interval

# The grid along the covariate. A finer one places a crossing better, and takes more memory.
_POINTS = 401


@dataclass(frozen=True, eq=False, repr=False)
class Subpopulations(Displayed):
    """The rates along one covariate, written as f_j = f* w_j.

    Attributes
    ----------
    rates : DataArray, (chain, draw, value, risk)
        Draws of f_j(beta, X) at each value of the covariate.
    estimate : DataArray, (value, risk)
        The rates at the mode for a MAP fit, and otherwise their posterior mean.
    observed : Series
        The covariate in the training data.
    """

    rates: xr.DataArray
    estimate: xr.DataArray
    observed: pd.Series

    @property
    def total(self) -> xr.DataArray:
        """f*, the sum of the rates: (chain, draw, value)."""
        return self.rates.sum("risk", skipna=False).rename("total")

    @property
    def weights(self) -> xr.DataArray:
        """w_j, each risk's share of the total: (chain, draw, value, risk)."""
        return (self.rates / self.total).rename("weight")

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The estimate and equal-tailed interval of each weight and of f*, at each value."""

        def table(estimate: xr.DataArray, draws: xr.DataArray) -> pd.DataFrame:
            lower, upper = holding(estimate.to_numpy(), *interval(_stacked(draws), prob))
            columns = {"estimate": estimate.to_numpy(), "lower": lower, "upper": upper}
            return pd.DataFrame(columns, self.rates["value"].values)

        total = self.estimate.sum("risk")
        estimates, draws = self.estimate / total, self.weights
        tables = {
            f"w[{risk}]": table(estimates.sel(risk=risk), draws.sel(risk=risk))
            for risk in self.rates["risk"].values
        }
        tables["f*"] = table(total, self.total)
        return pd.concat(tables, names=["quantity", self.observed.name])

    def crossing(
        self, first: str | None = None, second: str | None = None, prob: float = 0.95
    ) -> pd.Series:
        """The highest value of the covariate at which two risks' weights cross.

        Parameters
        ----------
        first, second : str, optional
            By default the first and last risk.
        prob : float

        Returns
        -------
        Series
            Where the estimated weights cross, an interval over the draws in which the weights
            do, and the share of such draws. What does not exist is NaN.
        """
        risks = list(self.rates["risk"].values)
        first, second = first or risks[0], second or risks[-1]
        if first == second or first not in risks or second not in risks:
            raise ValueError(f"Name two different risks from {[str(risk) for risk in risks]}.")
        values = self.rates["value"].to_numpy()
        estimate, draws = (
            _last_zero(values, _stacked(rates.sel(risk=first) - rates.sel(risk=second)))
            for rates in (self.estimate, self.rates)
        )
        found = draws[np.isfinite(draws)]
        lower, upper = interval(found, prob) if len(found) else (np.nan, np.nan)
        row = {"estimate": estimate.item(), "lower": lower, "upper": upper}
        return pd.Series(row | {"probability": len(found) / len(draws)}, name=self.observed.name)

    def plot(self, prob: float = 0.95, ax: Axes | None = None) -> Figure:
        """The weights and their bands over a rug of the data, as in the paper's Figure 2."""
        risks, table = list(self.rates["risk"].values), self.summary(prob)
        crossing = self.crossing()["estimate"] if len(risks) == 2 else np.nan
        weights = {risk: table.loc[f"w[{risk}]"] for risk in risks}
        return plot_weights(weights, crossing, self.observed, ax)

    def _shown(self) -> list[Shown]:
        values = self.rates["value"].values[:: (_POINTS - 1) // 4]
        return [self.summary().loc[:, values, :].sort_index()]


def subpopulations(fit: Fit, along: str, at: Mapping[str, Any] | None = None) -> Subpopulations:
    """How a GANTR fit weighs its risks along one covariate (equation 9).

    Parameters
    ----------
    fit : Fit
    along : str
        A numeric column of the formula. It runs over its range in the training data.
    at : dict, optional
        Values for the other columns. By default, their medians or commonest levels.

    Returns
    -------
    Subpopulations
    """
    model, posterior = fit.model, fit.posterior
    if model.causes:
        raise ValueError("subpopulations does not take Causes(). Fit one cause with Surv().")
    if not isinstance(model, GANTR):
        raise ValueError(f"Only GANTR has latent risks, and this is a {type(model).__name__}.")
    grid = _grid(model.sample, along, at or {})
    rows = model.sample.design.encode(grid)
    coords = {"value": grid[along].to_numpy(), "risk": list(model.risk_names)}
    rates = posterior.label(model.likelihood.rates(posterior.draws, rows), **coords)
    estimate = rates.mean(("chain", "draw"), skipna=False)
    if posterior.mode is not None:
        estimate = estimate.copy(data=model.likelihood.rates(posterior.mode, rows)[0])
    return Subpopulations(rates, estimate, model.sample.frame[along])


def _grid(sample: Sample, along: str, at: Mapping[str, Any]) -> pd.DataFrame:
    frame = sample.frame[list(sample.design.inputs)]
    numeric = list(frame.select_dtypes("number"))
    if along not in numeric:
        raise ValueError(f"along must be one of the formula's numeric columns, {numeric}.")
    if unknown := [name for name in at if name not in frame or name == along]:
        raise ValueError(f"at cannot set {unknown}. The formula has {list(frame)}.")
    typical = {
        name: column.quantile(interpolation="lower") if name in numeric else column.mode().iloc[0]
        for name, column in frame.items()
    }
    values = np.linspace(frame[along].min(), frame[along].max(), _POINTS)
    return pd.DataFrame({**typical, **at, along: values})


def _stacked(values: xr.DataArray) -> np.ndarray:
    return values.to_numpy().reshape(-1, values.sizes["value"])


def _last_zero(values: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Where each row last changes sign, by linear interpolation, or NaN."""
    changes = (curves[:, :-1] > 0) != (curves[:, 1:] > 0)
    at, rows = changes.shape[1] - 1 - changes[:, ::-1].argmax(axis=1), np.arange(len(curves))
    left, right = curves[rows, at], curves[rows, at + 1]
    share = np.divide(left, left - right, out=np.full(len(at), np.nan), where=changes.any(axis=1))
    return values[at] + share * (values[at + 1] - values[at])
