"""The result of fitting any model.

Its methods only read their arguments and pass them on. Those that belong to the layers above,
`workflow` and `storage`, import that package as their first statement.
"""

import os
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

from gantr_pymc.core.hazard import Coefficient
from gantr_pymc.data import Rows
from gantr_pymc.fit.plotting import CurvePlots
from gantr_pymc.fit.summary import (
    summarise_hazard_ratios,
    summarise_modes,
    summarise_parameters,
    summarise_variation,
)
from gantr_pymc.guards.limits import read_seed, refuse_large
from gantr_pymc.plots.curves import plot_drawn_curves
from gantr_pymc.plots.display import Displayed, Shown, Verdict
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.replicates import predictive_tree, replicate_curves

if TYPE_CHECKING:
    from gantr_pymc import workflow

_METHODS = {"nuts": "NUTS", "map": "MAP with draws around the mode", "vi": "Variational inference"}
_PACKAGES = "gantr-pymc pymc pytensor nutpie numba arviz numpy scipy pandas xarray formulaic"


def current_versions() -> dict[str, str]:
    """The versions of Python and of the packages that a fit's numbers depend on."""
    packages = {name: version(name) for name in _PACKAGES.split()}
    return {"python": platform.python_version(), **packages}


@dataclass(frozen=True, eq=False, repr=False)
class Fit(CurvePlots, Displayed):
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

    def hazard_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Each coefficient's hazard ratio, as its posterior median and interval.

        A ratio is per unit of its covariate, with the others held fixed. Where ``effect`` says that
        it varies in time, it is a geometric mean over the events. The table is empty for a model
        whose coefficients are not log hazard ratios: use `effect` there.

        Examples
        --------
        >>> fit.hazard_ratios().loc["karno", "hazard ratio"].round(2).item()
        0.97
        """
        return summarise_hazard_ratios(*self._coefficients, prob)

    def time_variation(self) -> pd.DataFrame:
        """For each term, whether its effect varies in time, and by how much.

        ``effect`` says that it does if a 95% band for all its departures at once leaves out zero
        somewhere. The numbers are for the ``coefficient`` that changes most: its lowest and highest
        hazard ratio with their times, and the probability that its trend is upward. The table is
        empty for a model whose risks are not ordered in time.
        """
        return summarise_variation(*self._coefficients)

    @cached_property
    def _coefficients(self) -> tuple[dict[str, Coefficient], dict[str, str]]:
        hazards, draws = self.model.hazards, self.posterior.draws
        return hazards.log_hazard_ratios(draws), hazards.time_variation(draws)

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

    def validate(
        self, newdata: pd.DataFrame, times: ArrayLike | None = None, *, censoring: str | None = None
    ) -> workflow.Validation:
        """Score this fit's curves on other subjects, with no refit.

        Parameters
        ----------
        newdata : DataFrame
            With the outcome's columns and the covariates, in the units of the training data.
        times : array_like, optional
            As in `cross_validate`.
        censoring : {"covariates", "independent"}, optional
            Whether the weights for censoring come from a Cox model of it on the covariates, or from
            Kaplan-Meier. By default the former, if a test at the 10% level finds a dependence.

        Returns
        -------
        Validation

        Examples
        --------
        >>> list(fit.validate(veteran, [30, 90, 180]).summary().index)
        ['brier', 'log_score', 'concordance', 'auc']
        """
        from gantr_pymc import workflow

        return workflow.validate(self.posterior, newdata, times, censoring)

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

    def scenarios(
        self,
        priors: Mapping[str, Mapping[str, Any]],
        estimand: Callable[[Fit], Estimand | Mapping[str, Estimand]],
        *,
        n_jobs: int | None = None,
        progressbar: bool = True,
        **options: Any,
    ) -> workflow.ScenarioStudy:
        """Refit under other priors or structures, and compute estimands under each.

        Parameters
        ----------
        priors : dict of str to dict
            For each scenario's name, what differs from this fit: priors by their names, and the
            model's ``formula`` or options such as ``risks`` and ``knots`` by theirs.
        estimand : callable
            Takes a fit, as in ``lambda fit: fit.rmst(newdata, 365).difference()``. It may return
            a dict of several estimands.
        n_jobs, progressbar
            As in `cross_validate`.
        **options
            Arguments of `SurvivalModel.fit` that differ from this fit's.

        Returns
        -------
        ScenarioStudy

        Examples
        --------
        >>> sceptic = {"beta": {"arm[T.test]": gantr.Prior.hazard_ratio(0.8, 1.25)}}
        >>> def gain(fit):
        ...     return fit.rmst(gantr.standardise("arm"), tau=365).difference()
        >>> study = fit.scenarios({"sceptic": sceptic}, gain, progressbar=False)
        >>> list(study.estimands)
        ['as fitted', 'sceptic']
        """
        from gantr_pymc import workflow

        return workflow.run_scenarios(self, priors, estimand, n_jobs, progressbar, options)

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

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        by: str | None = None,
        estimands: Sequence[Estimand] | Estimand = (),
        scenarios: Sequence[workflow.ScenarioStudy] | workflow.ScenarioStudy | None = None,
        validation: workflow.Validation | None = None,
    ) -> None:
        """Write one self-contained HTML page about this fit.

        Parameters
        ----------
        path : str or path
        by : str, optional
            The column that groups the curves. By default it is the first covariate with at
            most four values.
        estimands : sequence of Estimand
            Each gets a plot, a table and its prior sensitivity.
        scenarios : ScenarioStudy or sequence of them, optional
            From `scenarios`, `sweep` or `tipping_point`.
        validation : Validation, optional
        """
        from gantr_pymc import workflow

        workflow.write_report(self, path, by, estimands, scenarios or (), validation)

    def save(self, path: str | os.PathLike[str], *, keep: str | Sequence[str] = ()) -> None:
        """Write the fit to one netCDF file, which `gantr_pymc.load` and ArviZ can read.

        The file holds every training row's values in the columns that the model uses, and no row
        labels. Subjects' ids become numbers, unless the formula or ``keep`` names their column.
        If writing fails, a file that was at ``path`` stays as it was.

        Parameters
        ----------
        path : str or path
        keep : str or list of str
            Further columns to save, such as those for ``by=`` or ``folds=``.

        Examples
        --------
        >>> fit.save("fit.nc", keep="celltype")
        >>> list(gantr.load("fit.nc").model.sample.frame)
        ['time', 'event', 'arm', 'karno', 'celltype']
        """
        from gantr_pymc import storage

        storage.save(self, path, keep)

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

    def _shown(self) -> list[Shown]:
        heading = f"{type(self.model).__name__} fit: {self.model.sample.formula}"
        draws = f"{_METHODS[self.method]}, {self.posterior.count} draws, seed {self.random_seed}"
        parts: list[Shown] = [heading, draws, *self.discarded, ""]
        if len(ratios := self.hazard_ratios()):
            parts += ["Hazard ratios", ratios, ""]
        verdict = Verdict(self._diagnosis.verdict, self._diagnosis.passed)
        return [*parts, "The model's parameters", self.summary(), "", verdict]
