"""Held-out curves, with their scores and their calibration."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.data import Outcome
from gantr_pymc.outcomes import kind_of
from gantr_pymc.outcomes.metrics import (
    HeldOut,
    Metric,
    brier_terms,
    calibration_table,
    time_dependent_auc,
)
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.plots.validation import plot_auc, plot_calibration


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Displayed):
    """Curves for subjects whom their fit did not see, and their scores.

    Attributes
    ----------
    survival : DataArray, (subject, time)
        Each row's mean curve, or NaN if its fit failed. Where events recur, it is that of a
        Poisson process with the predicted mean count.
    outcome : Outcome
        What happened to those rows.
    incidence : DataArray, (subject, cause, time), optional
        The same for the competing causes.
    by_row : bool
        Whether covariates change or events recur, so that each row is scored on its own span.
    censoring : ndarray, (subject,), optional
        Each row's relative hazard of being censored, if the weights allow for one.
    """

    survival: xr.DataArray
    outcome: Outcome
    _: KW_ONLY
    incidence: xr.DataArray | None = None
    by_row: bool = False
    censoring: np.ndarray | None = None

    @property
    def no_brier(self) -> str:
        """Why there is no Brier score, if there is none."""
        reason = kind_of(self.outcome).why_no_brier(self.by_row)
        return f"There is no Brier score {reason}." if reason else ""

    @property
    def times(self) -> np.ndarray:
        """The times at which the curves are scored."""
        return self.survival["time"].to_numpy()

    @property
    def predicted(self) -> np.ndarray:
        """Which rows have a curve."""
        return ~np.isnan(self.survival.to_numpy()[:, 0])

    def summary(self) -> pd.DataFrame:
        """Each score and its standard error. Lower is better for ``brier``, else higher."""
        rows = {name: (each.value, each.standard_error) for name, each in self._metrics.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["score", "se"])

    def brier_by_time(self, *, events_first: bool = True) -> pd.Series:
        """The Brier score at each time. `summary` gives their average.

        Parameters
        ----------
        events_first : bool
            Whether an event precedes a censoring at the same time, which makes the weights
            unbiased. If not, they come from Kaplan-Meier with the event indicator flipped, as
            in many published scores. The two differ only where times are tied.
        """
        if self.no_brier:
            raise ValueError(f"{self.no_brier} Use the log score.")
        curves = self.survival.to_numpy()
        terms = brier_terms(
            self.outcome, curves, self.times, events_first, self._incidence, self.censoring
        )
        terms = terms[self.predicted]
        values = np.average(terms, axis=0, weights=self.outcome.weights[self.predicted])
        return pd.Series(values, pd.Index(self.times, name="time"), name="brier")

    def auc_by_time(self, cause: Hashable = None) -> pd.DataFrame:
        """The cumulative/dynamic AUC at each time, with its standard error.

        It is the chance that one who has had the event by then had a higher predicted risk of that
        than one who has not. With competing causes, name one: the others are among the controls.
        """
        rows = [(each.value, each.standard_error) for each in self._aucs(cause)]
        return pd.DataFrame(rows, pd.Index(self.times, name="time"), ["auc", "se"])

    def plot_auc(self, cause: Hashable = None, *, ax: Axes | None = None) -> Figure:
        """Plot `auc_by_time`, with two standard errors each way."""
        return plot_auc(self.auc_by_time(cause), self.outcome.label, ax)

    def _aucs(self, cause: Hashable) -> list[Metric]:
        if self.no_brier:
            raise ValueError(f"{self.no_brier.replace('Brier score', 'AUC')} Use the concordance.")
        outcome, risk = self.outcome[self.predicted], 1 - self.survival.to_numpy()
        cases = outcome.event
        if cause is not None or outcome.causes:
            at = outcome.transitions.find(cause)
            risk, cases = np.asarray(self._incidence)[:, at], outcome.transition == at
        return time_dependent_auc(outcome, risk[self.predicted], self.times, cases, self.censoring)

    def calibration(
        self, time: float | None = None, *, groups: int = 5, prob: float = 0.95
    ) -> pd.DataFrame:
        """Mean predicted survival against Kaplan-Meier, in groups of similar prediction.

        With delayed entry, both are given survival to the first of `times`.

        Parameters
        ----------
        time : float, optional
            One of `times`, by default the middle one.
        groups : int
        prob : float
            The level of Kaplan-Meier's confidence interval.
        """
        if self.by_row or not kind_of(self.outcome).has_risk_sets:
            raise ValueError(
                "Calibration is against Kaplan-Meier, so it does not take Interval(), recurrent "
                "events or covariates that change. Use fit.diagnose().plot()."
            )
        at = self._position(time)
        outcome, curves = self.outcome[self.predicted], self.survival.values[self.predicted]
        predicted, censoring = curves[:, at], self.censoring
        if self.outcome.entry.any():
            outcome = outcome.after(self.times[0])
            predicted = (predicted / np.maximum(curves[:, 0], 1e-300))[outcome.informative]
            outcome, censoring = outcome[outcome.informative], None
        return calibration_table(outcome, predicted, self.times[at], groups, prob, censoring)

    def plot_calibration(
        self,
        time: float | None = None,
        *,
        groups: int = 5,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot `calibration`, which takes the same arguments."""
        title = f"Survival at {self.outcome.label} = {self.times[self._position(time)]:.4g}"
        if self.outcome.entry.any():
            title += f", given {self.times[0]:.4g}"
        return plot_calibration(self.calibration(time, groups=groups, prob=prob), title, prob, ax)

    def scores(self, rows: np.ndarray) -> dict[str, Metric]:
        """The scores over some rows, with censoring weights that come from all of them."""
        curves = self.survival.to_numpy(), self._incidence
        held = HeldOut(*curves, self.times, self._folds, self.by_row, self.censoring)
        return kind_of(self.outcome).scores(held, rows)

    @property
    def _folds(self) -> np.ndarray:
        """A number for the fit that predicted each row."""
        return np.zeros(len(self.outcome), int)

    @property
    def _span(self) -> str:
        return f"at {len(self.times)} times from {self.times[0]:.4g} to {self.times[-1]:.4g}"

    @property
    def _incidence(self) -> np.ndarray | None:
        return None if self.incidence is None else self.incidence.to_numpy()

    @cached_property
    def _metrics(self) -> dict[str, Metric]:
        return self.scores(self.predicted)

    def _position(self, time: float | None) -> int:
        if time is None:
            return len(self.times) // 2
        matches = np.flatnonzero(np.isclose(self.times, self.outcome.query(time), 1e-9, 0))
        if not len(matches):
            raise ValueError(
                f"The curves were not held out at {time}. Choose one of this result's times, "
                "or put it among the times= that you ask for."
            )
        return int(matches[0])


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Predictions):
    """One model's held-out curves, and their scores. `cross_validate` makes one.

    Attributes
    ----------
    survival : DataArray, (subject, time)
        Each row's mean curve from the fit that did not see it, or NaN if that fit failed. The
        coordinate ``fold`` tells which fit that was.
    refits : DataFrame
        For each fold, whether its fit passed its checks, what went wrong, and its seconds.
    random_seed : int
    """

    refits: pd.DataFrame
    random_seed: int

    @property
    def _folds(self) -> np.ndarray:
        return pd.factorize(self.survival["fold"].to_numpy())[0]

    def describe(self) -> str:
        """The folds and times, in a line."""
        return f"{len(self.refits)}-fold cross-validation {self._span}, seed {self.random_seed}"

    def _shown(self) -> list[Shown]:
        lines = [self.describe(), self.summary().round(4)]
        lines += [self.no_brier] if self.no_brier else []
        lines += [f"Fold {at}: {text}" for at, text in self.refits["problem"].items() if text]
        return lines
