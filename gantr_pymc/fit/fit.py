"""The result of fitting any model."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.fit.curves import group_curves
from gantr_pymc.fit.parameters import summarise_parameters
from gantr_pymc.fit.saving import save
from gantr_pymc.fit.versions import current_versions
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.plots import plot_curves


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. `SurvivalModel.fit` makes one.

    With delayed entry, every curve is conditional on survival to the first entry.

    Attributes
    ----------
    method : {"nuts", "map"}
    random_seed : int
        The seed that gives this fit again.
    options : dict
        The other arguments that ``fit`` was called with.
    versions : dict
        The versions of Python and of the packages that made this fit.
    """

    posterior: Posterior
    _diagnosis: Diagnosis
    method: str
    random_seed: int
    options: dict[str, Any]
    versions: dict[str, str] = field(default_factory=current_versions)

    @property
    def model(self) -> SurvivalModel:
        """The model that was fitted."""
        return self.posterior.model

    @property
    def idata(self) -> xr.DataTree:
        """The draws, ready for ArviZ. For a MAP fit they are from the Laplace approximation."""
        return self.posterior.idata

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The main parameters, with equal-tailed intervals and, for NUTS, R-hat and ESS.

        Coefficients are per unit of their covariate. A fixed parameter shows its value.
        """
        return summarise_parameters(self.posterior, prob)

    def diagnose(self) -> Diagnosis:
        """The checks that were made on this fit, and their verdict."""
        return self._diagnosis

    def survival(
        self, newdata: pd.DataFrame, times: ArrayLike, *, extrapolate: bool = False
    ) -> xr.DataArray:
        """Posterior draws of each row's survival curve. For GANTR these are Theorem 1's paths.

        Parameters
        ----------
        newdata : DataFrame
            One row for each subject, with the columns that the formula's right side uses.
        times : array_like
        extrapolate : bool
            Whether to accept times past the last follow-up, where only the prior speaks, or
            before the first entry, where the curve is one.

        Returns
        -------
        DataArray, (chain, draw, subject, time)
        """
        rows = self.model.sample.design.encode(newdata)
        times = self.model.sample.outcome.query(times, extrapolate=extrapolate)
        draws = self.posterior.survival(rows, times)
        return self._named(self.posterior.label(draws, subject=_labels(rows.index), time=times))

    def mean_survival(
        self, newdata: pd.DataFrame, times: ArrayLike, *, extrapolate: bool = False
    ) -> xr.DataArray:
        """Each row's posterior mean curve. For GANTR this is Corollary 1, averaged over draws.

        A MAP fit gives the curve at the mode.

        Parameters
        ----------
        newdata, times, extrapolate
            As in `survival`.

        Returns
        -------
        DataArray, (subject, time)
        """
        rows = self.model.sample.design.encode(newdata)
        times = self.model.sample.outcome.query(times, extrapolate=extrapolate)
        coords = {"subject": _labels(rows.index), "time": times}
        return self._named(xr.DataArray(self.posterior.mean(rows, times), coords, list(coords)))

    def plot_survival(
        self,
        by: str | None = None,
        *,
        until: float | None = None,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot fitted curves and bands over Kaplan-Meier, with the numbers at risk.

        Parameters
        ----------
        by : str, optional
            A column of the training data. Each group's curve is the average over its own rows,
            so it estimates what the group's Kaplan-Meier curve does.
        until : float, optional
            Where the time axis ends. By default each curve ends with its group's follow-up.
        prob : float
            The probability inside the pointwise band.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        curves = group_curves(self.posterior, by, until, prob)
        return plot_curves(curves, by, self.model.sample.outcome, prob, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one netCDF file, which `gantr_pymc.load` and ArviZ can read.

        The file holds the training data, with all its columns. If writing fails, a file that
        was at ``path`` stays as it was.
        """
        save(self, path)

    def refit_options(self, **changes: Any) -> dict[str, Any]:
        """The arguments of `SurvivalModel.fit` that gave this fit, with some changed."""
        # One method's options mean nothing to the other.
        kept = self.options if changes.get("method", self.method) == self.method else {}
        return {"method": self.method, "random_seed": self.random_seed, **kept, **changes}

    def _named(self, curves: xr.DataArray) -> xr.DataArray:
        outcome = self.model.sample.outcome
        curves["time"].attrs = {"long_name": outcome.label}
        return curves.rename("survival").assign_attrs(origin=outcome.origin)

    def __repr__(self) -> str:
        method = "NUTS" if self.method == "nuts" else "MAP with a Laplace approximation"
        heading = f"{type(self.model).__name__} fit: {self.model.sample.formula}"
        draws = f"{method}, {self.posterior.count} draws, seed {self.random_seed}"
        table = self.summary().to_string(float_format="{:.4g}".format)
        return f"{heading}\n{draws}\n\n{table}\n\n{self._diagnosis.verdict}"


def _labels(index: pd.Index) -> np.ndarray:
    return index.to_flat_index().to_numpy()
