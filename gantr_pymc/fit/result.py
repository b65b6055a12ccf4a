"""What one fit shares with a pool of them: tables, validation, scenarios, the report and saving.

Methods that belong to the layers above, `workflow` and `storage`, import that package as their
first statement.
"""

# So that help() can show signatures which name the layer above.
from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.core.hazard import Coefficient
from gantr_pymc.fit.plotting import CurvePlots
from gantr_pymc.fit.summary import (
    summarise_hazard_ratios,
    summarise_variation,
)
from gantr_pymc.plots.display import Displayed, Shown, Verdict
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand

if TYPE_CHECKING:
    from gantr_pymc import workflow

_METHODS = {"nuts": "NUTS", "map": "MAP with draws around the mode", "vi": "Variational inference"}


class Result(CurvePlots, Displayed, ABC):
    """A `Fit` or a `PooledFit`."""

    @property
    @abstractmethod
    def fits(self) -> tuple[Any, ...]:
        """The fits that it is made of."""

    @abstractmethod
    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The main parameters."""

    @abstractmethod
    def diagnose(self) -> Diagnosis:
        """The checks, and their verdict."""

    @cached_property
    def _coefficients(self) -> tuple[dict[str, Coefficient], dict[str, str]]:
        hazards, draws = self.model.hazards, self.posterior.draws
        return hazards.log_hazard_ratios(draws), hazards.time_variation(draws)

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

        return workflow.validate([each.posterior for each in self.fits], newdata, times, censoring)

    def scenarios(
        self,
        priors: Mapping[str, Mapping[str, Any]],
        estimand: Callable[[Any], Estimand | Mapping[str, Estimand]],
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
            model's ``formula`` or options such as ``risks`` and ``external`` by theirs. A scenario
            may also set ``net``, ``wane``, ``control`` and ``discount`` for every estimand.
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

    def _shown(self) -> list[Shown]:
        (first, *others), diagnosis = self.fits, self.diagnose()
        heading = f"{type(self.model).__name__} fit: {self.model.sample.formula}"
        how = f"for each of {len(self.fits)} imputations" if others else f"seed {first.random_seed}"
        draws = f"{_METHODS[first.method]}, {first.posterior.count} draws, {how}"
        parts: list[Shown] = [heading, draws, *first.discarded, ""]
        if len(ratios := self.hazard_ratios()):
            parts += ["Hazard ratios", ratios, ""]
        verdict = Verdict(diagnosis.verdict, diagnosis.passed)
        return [*parts, "The model's parameters", self.summary(), "", verdict]
