"""The result of fitting any model.

Its methods only read their arguments and pass them on. Those that belong to the layers above,
`workflow` and `storage`, import that package as their first statement.
"""

import os
import platform
from collections.abc import Callable, Hashable, Mapping, Sequence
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

from gantr_pymc.data import Rows, event_quantiles
from gantr_pymc.fit.summary import summarise_modes, summarise_parameters
from gantr_pymc.guards.limits import read_seed, refuse_large
from gantr_pymc.plots.curves import plot_curves, plot_drawn_curves
from gantr_pymc.plots.display import Displayed, Shown, Verdict
from gantr_pymc.plots.estimands import Caption, plot_ranked
from gantr_pymc.plots.incidence import plot_stacked
from gantr_pymc.plots.states import plot_occupancies
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.bands import group_curves, moves_subjects, plotted_span
from gantr_pymc.results.estimand.populations import standardise
from gantr_pymc.results.estimand.replicates import predictive_tree, replicate_curves
from gantr_pymc.results.questions import Curves

if TYPE_CHECKING:
    from gantr_pymc import workflow

_METHODS = {"nuts": "NUTS", "map": "MAP with draws around the mode", "vi": "Variational inference"}
_PACKAGES = "gantr-pymc pymc pytensor nutpie numba arviz numpy scipy pandas xarray formulaic"


def current_versions() -> dict[str, str]:
    """The versions of Python and of the packages that a fit's numbers depend on."""
    packages = {name: version(name) for name in _PACKAGES.split()}
    return {"python": platform.python_version(), **packages}


def _band(prob: float, simultaneous: bool) -> str:
    return f"{100 * prob:g}% {'simultaneous band' if simultaneous else 'band'}"


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Curves, Displayed):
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

    def time_variation(self) -> pd.Series:
        """For each term, in plain words, whether its effect varies in time.

        It is said to if a 95% band for all its departures at once leaves out zero somewhere. The
        result is empty for a model whose risks are not ordered in time.
        """
        found = self.model.hazards.time_variation(self.posterior.draws)
        return pd.Series(found, dtype=str, name="effect").rename_axis("term")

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

    def plot_survival(
        self,
        by: str | None = None,
        *,
        given: float | None = None,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot fitted curves and bands over Kaplan-Meier, with the numbers at risk.

        With intervals the plain estimate is Turnbull's. With competing causes the curves are those
        of no event at all.

        Parameters
        ----------
        by : str, optional
            A column of the training data. The curves are those of ``standardise(by=by)``, so each
            estimates what its group's Kaplan-Meier curve does.
        given : float, optional
            Start here, among those who survive so far. With delayed entry, choose a time when
            enough are at risk.
        until : float, optional
            Where the time axis ends. By default each curve ends with its group's follow-up.
        prob : float
            The probability inside the band.
        simultaneous : bool
            Whether the band holds the whole curve with that probability, or each point of it.
        ax : Axes, optional

        Returns
        -------
        Figure

        Examples
        --------
        >>> figure = fit.plot_survival(by="arm", until=500)
        >>> figure.savefig("arms.png")
        """
        given = self._read_time("given", given, None)
        curves = group_curves(
            self._curves("survival"), "survival", by, until, prob, simultaneous, given
        )
        labels = self._kind.view("survival").labels(given)
        return plot_curves(curves, by, labels, _band(prob, simultaneous), ax)

    def plot_incidence(
        self, by: str | None = None, *, until: float | None = None, ax: Axes | None = None
    ) -> Figure:
        """Stack the competing causes' fitted incidences, over Aalen and Johansen's estimates.

        Each group gets a panel. The arguments are as in `plot_survival`. For one cause with its
        band, plot `cumulative_incidence`.
        """
        curves = group_curves(self._curves("incidence"), "incidence", by, until, 0.95)
        return plot_stacked(curves, by, self.model.sample.outcome, ax)

    def plot_occupancy(
        self,
        by: str | None = None,
        *,
        state: Any = None,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each state's occupancy and band over Aalen-Johansen, with the numbers at risk.

        ``state`` picks some of the states, each of which gets a panel. The other arguments are as
        in `plot_survival`.
        """
        table, occupancy = self.model.sample.outcome.transitions, self._curves("occupancy")
        states = table.find_states("state", table.states if state is None else state)
        curves = group_curves(occupancy, "occupancy", by, until, prob, simultaneous)
        return plot_occupancies(curves, by, states, _band(prob, simultaneous), ax)

    def plot_states(self, *, ax: Axes | None = None) -> Figure:
        """Draw the states and their transitions, with the counts in the data."""
        return self.model.plot_states(ax=ax)

    def plot_mean_count(
        self,
        by: str | None = None,
        *,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot the mean number of recurrent events and its band, over Nelson and Aalen's estimate.

        With ``terminal=`` that is Ghosh and Lin's. The arguments are as in `plot_survival`.
        """
        curves = group_curves(
            self._curves("mean_count"), "mean_count", by, until, prob, simultaneous
        )
        return plot_curves(curves, by, self._kind.labels(None), _band(prob, simultaneous), ax)

    def plot_hazard(
        self,
        by: str | None = None,
        *,
        cause: Hashable = None,
        until: float | None = None,
        width: float | None = None,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each group's `hazard` with its band, by default until 98% of the events.

        ``cause`` and ``width`` are as in `hazard`, and the rest as in `plot_survival`. A covariate
        that changes within subjects is set to each of its levels for everyone.
        """
        outcome = self.model.sample.outcome
        last = event_quantiles(outcome, [0.98]).item() or outcome.end
        times = np.linspace(*plotted_span(outcome, None, last if until is None else until), 60)
        groups = standardise(by) if moves_subjects(self.model.sample, by) else standardise(by=by)
        hazards = self.hazard(groups, times, width=width, cause=cause, extrapolate=True)
        return hazards.plot(prob, ax=ax)

    def plot_group_effects(
        self,
        name: str | None = None,
        *,
        cause: Hashable = None,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot `group_effects` in order of size. Up to 30 groups are named, and subjects never."""
        effects = self.group_effects(name, cause=cause)
        caption = Caption(effects.title, f"{100 * prob:g}% interval", 0.0)
        is_frailty = [x.name for x in self.model.sample.design.random_effects if x.is_frailty]
        named = effects.groups.name not in is_frailty
        return plot_ranked(effects.summary(prob), named, caption, ax)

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

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        by: str | None = None,
        estimands: Sequence[Estimand] | Estimand = (),
        scenarios: workflow.ScenarioStudy | None = None,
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
        scenarios : ScenarioStudy, optional
        """
        from gantr_pymc import workflow

        workflow.write_report(self, path, by, estimands, scenarios)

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
        terms = "".join(f"  {term}: {words}\n" for term, words in self.time_variation().items())
        effects = [f"Effects over time\n{terms}"] if terms else []
        verdict = Verdict(self._diagnosis.verdict, self._diagnosis.passed)
        return [heading, draws, *self.discarded, "", self.summary(), "", *effects, verdict]
