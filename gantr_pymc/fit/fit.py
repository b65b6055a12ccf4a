"""The result of fitting any model.

Its methods only read their arguments and pass them on. Those that belong to `workflow`, the
layer above, import it as their first statement.
"""

# So that help() can show signatures which name the layer above.
from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gantr_pymc.data import Rows
from gantr_pymc.fit.result import Result
from gantr_pymc.fit.summary import (
    summarise_modes,
    summarise_parameters,
)
from gantr_pymc.guards.limits import read_seed, refuse_large
from gantr_pymc.plots.curves import plot_drawn_curves
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.replicates import predictive_tree, replicate_curves
from gantr_pymc.results.forecast import Forecast, make_forecast

if TYPE_CHECKING:
    from gantr_pymc import workflow

_PACKAGES = "gantr-pymc pymc pytensor nutpie numba arviz numpy scipy pandas xarray formulaic"


def current_versions() -> dict[str, str]:
    """The versions of Python and of the packages that a fit's numbers depend on."""
    packages = {name: version(name) for name in _PACKAGES.split()}
    return {"python": platform.python_version(), **packages}


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A fitted model. `SurvivalModel.fit` makes one.

    With delayed entry, every curve is conditional on survival to the first entry.

    Attributes
    ----------
    method : {"nuts", "map", "vi"}
        The last is an approximation from ``pm.fit``. Its refits use NUTS.
    random_seed : int
        The seed that gives this fit again.
    options : dict
        The other arguments that ``fit`` was called with.
    versions : dict
        The versions of Python and of the packages that made this fit.
    """

    _diagnosis: Diagnosis
    method: str
    random_seed: int
    options: dict[str, Any]
    versions: dict[str, str] = field(default_factory=current_versions)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The fit as ArviZ takes it. For a MAP fit the draws are from around the mode.

        ``posterior`` holds what `summary` shows, and ``internal`` the model's other variables.
        ``prior`` and ``log_likelihood`` are computed when they are first read.

        Examples
        --------
        >>> list(fit.idata["posterior"].data_vars)
        ['beta', 'delta', 'log_alpha', 'gamma']
        """
        from gantr_pymc import workflow

        return workflow.for_arviz(self.posterior, self.random_seed)

    @property
    def fits(self) -> tuple[Fit, ...]:
        """This fit alone, where a `PooledFit` has several."""
        return (self,)

    @property
    def discarded(self) -> tuple[str, ...]:
        """A sentence on each earlier run that fitting gave up, and why. Most fits have none."""
        return self.posterior.discarded

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The main parameters, with equal-tailed intervals and, for NUTS, R-hat and ESS.

        Coefficients are per unit of their covariate. A fixed parameter shows its value.

        Examples
        --------
        >>> fit.summary()["mode"].filter(like="beta").round(2).to_dict()
        {'beta[arm[T.test]]': -0.03, 'beta[karno]': -0.03}
        """
        return summarise_parameters(self.posterior, prob)

    def modes(self) -> pd.DataFrame:
        """A MAP fit's distinct modes, the highest first, and how many starts reached each."""
        return summarise_modes(self.posterior)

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
            With ``id=``, a subject may have a history of rows, each with its start and stop.
        times : array_like
        extrapolate : bool
            Whether to accept times past the follow-up of such rows, where only the prior speaks,
            or before the first entry, where the curve is one.

        Returns
        -------
        DataArray, (chain, draw, subject, time)

        Examples
        --------
        >>> dict(fit.survival(veteran[:3], [30, 365]).sizes)
        {'chain': 1, 'draw': 1000, 'subject': 3, 'time': 2}
        """
        rows, times = self._read_request(newdata, times, extrapolate)
        mend = "Ask for less, or for mean_survival or survival_at, which work in chunks."
        refuse_large(mend, draws=self.posterior.count, subjects=len(rows), times=len(times))
        draws = self._curves("survival").first(rows, times)
        return self._named(self.posterior.label(draws, subject=rows.labels, time=times))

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
        rows, times = self._read_request(newdata, times, extrapolate)
        coords = {"subject": rows.labels, "time": times}
        means = self._curves("survival").mean(rows, times)[:, 0]
        return self._named(xr.DataArray(means, coords, list(coords)))

    def posterior_predictive(
        self, draws: int = 200, *, extrapolate: bool = False, random_seed: int | None = None
    ) -> xr.DataTree:
        """New event times for the training subjects, laid out for ``az.plot_ppc_censored``.

        With delayed entry each time is given the subject's entry, and the observed times are
        left out, because ArviZ's Kaplan-Meier would ignore the entries. Use `plot_predictive`.

        Parameters
        ----------
        draws : int
            How many of the posterior's draws to use, at the most.
        extrapolate : bool
            Whether to follow subjects past the last follow-up, where only the prior speaks.
            Otherwise all who outlive it get a time just after it.
        random_seed : int, optional
            By default, the fit's.
        """
        seed = self.random_seed if random_seed is None else read_seed(random_seed)
        return predictive_tree(self.posterior, draws, extrapolate, seed)

    def plot_predictive(
        self,
        by: str | None = None,
        *,
        given: float | None = None,
        until: float | None = None,
        draws: int = 200,
        prob: float = 0.95,
        random_seed: int | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot Kaplan-Meier among those of studies simulated from the fit.

        The studies have the same subjects and entries, and are censored as the data were.

        Parameters
        ----------
        by, given, until, prob, ax
            As in `plot_survival`. The column need not be in the model.
        draws, random_seed
            As in `posterior_predictive`.
        """
        seed = self.random_seed if random_seed is None else read_seed(random_seed)
        given = self._read_time("given", given, None)
        curves = replicate_curves(self.posterior, by, draws, prob, seed, given, until)
        return plot_drawn_curves(curves, by, self._kind.labels(given), prob, ax, prior=False)

    def forecast(
        self,
        *,
        ongoing: str | ArrayLike | None = None,
        recruits: int = 0,
        accrual: ArrayLike | None = None,
        dropout: float = 0,
        cut: Any = None,
        time_unit: str | None = None,
        random_seed: int | None = None,
    ) -> Forecast:
        """Simulate the rest of a running trial, to tell when its further events will come.

        Parameters
        ----------
        ongoing : str or array_like, optional
            Flags the censored subjects who are still followed. By default all are, so give it if
            any have dropped out.
        recruits : int
            How many more will join. They are like those so far.
        accrual : float or array_like, optional
            The time over which they join at an even rate, or each one's time of joining.
        dropout : float
            The hazard of dropping out, for each unit of time.
        cut : date, optional
            The date of the data, from which the forecast's times run.
        time_unit : {"years", "months", "weeks", "days"}, optional
            That of the data, for dates, as in `rmst`.
        random_seed : int, optional
            By default, the fit's.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> fit.forecast(recruits=50, accrual=180).events([90, 365]).summary().shape
        (2, 4)
        """
        seed = self.random_seed if random_seed is None else read_seed(random_seed)
        plan = recruits, accrual, dropout
        return make_forecast(self.posterior, ongoing, plan, (cut, time_unit), seed)

    def loo(self, draws: int | None = None) -> Any:
        """Each subject's log predictive score given all the others, as ``az.compare`` takes it.

        Scores are comparable only within one model family. `compare_loo` sees to that.

        Parameters
        ----------
        draws : int, optional
            Thin to about this many. By default large fits are thinned as far as 1,000 draws,
            and refused if that is still too slow.

        Returns
        -------
        ELPDData
        """
        from gantr_pymc import workflow

        return workflow.loo_scores(self.posterior, draws)

    def sensitivity(self, estimand: Estimand | None = None) -> pd.DataFrame:
        """``az.psense_summary`` of the main parameters, or of an estimand from this fit.

        It cannot see the part of a prior that the likelihood integrates out. `scenarios` can.
        """
        from gantr_pymc import workflow

        return workflow.power_scale(self.posterior, estimand)

    def plot_sensitivity(self, estimand: Estimand | None = None, prob: float = 0.95) -> Figure:
        """Plot how an estimand, or the main parameters, move with the power of `sensitivity`.

        A level line means that the prior, or the likelihood, does not matter to that quantity.
        """
        from gantr_pymc import workflow

        return workflow.plot_power_scaling(self.posterior, estimand, prob)

    def idata_for(self, estimand: Estimand) -> xr.DataTree:
        """An estimand's draws as a posterior, for ArviZ's diagnostics and sensitivity plots."""
        from gantr_pymc import workflow

        return workflow.with_estimand(self.posterior, estimand)

    def sweep(
        self,
        priors: Callable[[float], Mapping[str, Any]],
        values: Sequence[float],
        estimand: Callable[[Fit], Estimand],
        *,
        reweight: bool = True,
        progressbar: bool = True,
        **options: Any,
    ) -> workflow.PriorSweep:
        """Compute an estimand as one prior varies over a grid.

        Parameters
        ----------
        priors : callable
            From a value to what differs from this fit, as in one of `scenarios`. The name of its
            argument labels the plot.
        values : sequence of float
        estimand : callable
            From a fit to one estimand.
        reweight : bool
            Whether to reweight NUTS draws in place of a refit, wherever that is reliable.
        progressbar, **options
            As in `scenarios`.

        Returns
        -------
        PriorSweep
        """
        from gantr_pymc import workflow

        return workflow.run_sweep(self, priors, values, estimand, reweight, progressbar, options)

    def tipping_point(
        self,
        coefficient: str,
        estimand: Callable[[Fit], Estimand] | None = None,
        *,
        prob: float = 0.95,
        reweight: bool = True,
        progressbar: bool = True,
        **options: Any,
    ) -> workflow.TippingPoint:
        """How sceptical a normal prior around no effect must be for a conclusion to go.

        Parameters
        ----------
        coefficient : str
            A row of `hazard_ratios`, or a term that has only one.
        estimand : callable, optional
            From a fit to one contrast. By default, the coefficient's hazard ratio.
        prob : float
            The conclusion is that the interval with this probability leaves out no effect.
        reweight, progressbar, **options
            As in `sweep`.

        Returns
        -------
        TippingPoint
        """
        from gantr_pymc import workflow

        asked = coefficient, estimand, prob, reweight, progressbar, options
        return workflow.find_tipping_point(self, *asked)

    def refit_options(self, **changes: Any) -> dict[str, Any]:
        """The arguments of `SurvivalModel.fit` that gave this fit, with some changed."""
        # One method's options mean nothing to the other.
        kept = self.options if changes.get("method", self.method) == self.method else {}
        method = "nuts" if self.method == "vi" else self.method
        return {"method": method, "random_seed": self.random_seed, **kept, **changes}

    def _read_request(
        self, newdata: pd.DataFrame, times: ArrayLike, extrapolate: bool
    ) -> tuple[Rows, np.ndarray]:
        sample = self.model.sample
        rows = sample.read_new(newdata)
        times = sample.outcome.query(times, extrapolate=extrapolate)
        if not extrapolate:
            spans = sample.follow_up.of_rows(rows)
            sample.follow_up.refuse_outside(spans, sample.outcome.origin, times.max())
        return rows, times

    def _named(self, curves: xr.DataArray) -> xr.DataArray:
        outcome = self.model.sample.outcome
        curves["time"].attrs = {"long_name": outcome.label}
        return curves.rename("survival").assign_attrs(origin=outcome.origin)
