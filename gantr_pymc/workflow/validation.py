"""K-fold cross-validation of any model's survival curves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, Sample
from gantr_pymc.fit.fit import Fit
from gantr_pymc.guards.limits import read_seed
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.plots.validation import plot_calibration
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand.curves import usual_curves
from gantr_pymc.workflow.folds import make_folds, scoring_times
from gantr_pymc.workflow.metrics import (
    Metric,
    brier_terms,
    calibration_table,
    concordance,
    intensity_terms,
    interval_terms,
    log_terms,
)
from gantr_pymc.workflow.refits import Refit, Task, report_problems, run_refits, tabulate

#: A model from elsewhere: ``predict(training_frame, test_frame, times)`` gives (row, time).
type Predictor = Callable[[pd.DataFrame, pd.DataFrame, np.ndarray], ArrayLike]
type Candidate = SurvivalModel | Fit | Predictor

# In shorter intervals a step curve such as Cox's often gives an event no chance at all.
_LOG_SCORE_TIMES = 6
_MAP_DRAWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Displayed):
    """One model's held-out curves, and their scores. `cross_validate` makes one.

    Attributes
    ----------
    survival : DataArray, (subject, time)
        Each row's mean curve from the fit that did not see it, or NaN if that fit failed. The
        coordinate ``fold`` tells which fit that was. Where events recur, it is that of a
        Poisson process with the predicted mean count.
    outcome : Outcome
        What happened to those rows.
    refits : DataFrame
        For each fold, whether its fit passed its checks, what went wrong, and its seconds.
    random_seed : int
    incidence : DataArray, (subject, cause, time), optional
        The same for the competing causes.
    by_row : bool
        Whether covariates change or events recur, so that each row is scored on its own span.
    """

    survival: xr.DataArray
    outcome: Outcome
    refits: pd.DataFrame
    random_seed: int
    incidence: xr.DataArray | None = None
    by_row: bool = False

    @property
    def no_brier(self) -> str:
        """Why there is no Brier score, if there is none."""
        if self.by_row:
            reason = "where covariates change or events recur"
        elif self.outcome.lower is not None:
            reason = "with intervals: it needs each subject's state at every time"
        elif self.outcome.entry.any():
            reason = "with delayed entry: it needs every subject seen from the start"
        else:
            return ""
        return f"There is no Brier score {reason}."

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
        terms = brier_terms(self.outcome, curves, self.times, events_first, self._incidence)
        terms = terms[self.predicted]
        values = np.average(terms, axis=0, weights=self.outcome.weights[self.predicted])
        return pd.Series(values, pd.Index(self.times, name="time"), name="brier")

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
        if self.by_row or self.outcome.lower is not None:
            raise ValueError(
                "Calibration is against Kaplan-Meier, so it does not take Interval(), recurrent "
                "events or covariates that change. Use fit.diagnose().plot()."
            )
        at = self._position(time)
        outcome, curves = self.outcome[self.predicted], self.survival.values[self.predicted]
        predicted = curves[:, at]
        if self.outcome.entry.any():
            outcome = outcome.after(self.times[0])
            predicted = (predicted / np.maximum(curves[:, 0], 1e-300))[outcome.informative]
            outcome = outcome[outcome.informative]
        return calibration_table(outcome, predicted, self.times[at], groups, prob)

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
        curves, weights = self.survival.to_numpy(), self.outcome.weights[rows]
        if self.outcome.lower is not None:
            terms = interval_terms(self.outcome, curves, self.times)
            return {"log_score": Metric.mean(terms[rows], weights)}
        folds = pd.factorize(self.survival["fold"].to_numpy()[rows])[0]
        if self.by_row:
            return self._scores_by_row(rows, folds)
        found, incidence = {}, self._incidence
        if not self.no_brier:
            terms = brier_terms(self.outcome, curves, self.times, incidence=incidence).mean(axis=1)
            found["brier"] = Metric.mean(terms[rows], weights)
        ends = thin(len(self.times), _LOG_SCORE_TIMES)
        incidence = None if incidence is None else incidence[..., ends]
        terms = log_terms(self.outcome, curves[:, ends], self.times[ends], incidence)
        found["log_score"] = Metric.mean(terms[rows], weights)
        pairs = concordance(self.outcome[rows], curves[rows], self.times, folds)
        return found | {"concordance": pairs}

    def _scores_by_row(self, rows: np.ndarray, folds: np.ndarray) -> dict[str, Metric]:
        """Each event is set against the hazards that the rows at risk had at its time."""
        outcome, curves = self.outcome[rows], self.survival.to_numpy()[rows]
        rises = -np.diff(np.log(np.maximum(curves, 1e-300)))
        incidence = None if self._incidence is None else self._incidence[rows]
        terms = np.bincount(outcome.owner, intensity_terms(outcome, rises, self.times, incidence))
        # Rounded, so that rows with one hazard are tied whatever came before.
        pairs = concordance(outcome, -rises.round(12), self.times[1:], folds).by_subject(
            outcome.owner
        )
        return {"log_score": Metric.mean(terms, pairs.weights), "concordance": pairs}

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
                "or put it among the times= of the cross-validation."
            )
        return int(matches[0])

    def describe(self) -> str:
        """The folds and times, in a line."""
        span = f"{len(self.times)} times from {self.times[0]:.4g} to {self.times[-1]:.4g}"
        return f"{len(self.refits)}-fold cross-validation at {span}, seed {self.random_seed}"

    def _shown(self) -> list[Shown]:
        lines = [self.describe(), self.summary().round(4)]
        lines += [self.no_brier] * bool(self.no_brier)
        lines += [f"Fold {at}: {text}" for at, text in self.refits["problem"].items() if text]
        return lines


def cross_validate(
    model: SurvivalModel | Fit,
    folds: int | str | ArrayLike = 5,
    *,
    times: ArrayLike | None = None,
    random_seed: int | None = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    **options: Any,
) -> CrossValidation:
    """Refit a model without each fold in turn, and score its curves for the rows left out.

    Parameters
    ----------
    model : SurvivalModel or Fit
        A fit is refitted with its own method and options.
    folds : int, str or array_like
        A number of random folds with like shares of events, the name of a column of labels, or
        one label for each row. With ``id=``, subjects are held out whole.
    times : array_like, optional
        By default, 30 from the 10th to the 90th percentile of the event times, kept within the
        follow-up of every fold's training data. With intervals, recurrent events or covariates
        that change, they cover all of that follow-up.
    random_seed : int, optional
        Sets the folds and the fits.
    n_jobs : int, optional
        As in joblib. By default the fits run here one by one, or wherever
        ``joblib.parallel_config`` says.
    progressbar : bool
    **options
        Arguments of `SurvivalModel.fit`, such as ``method="map"``.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> result = gantr.cross_validate(fit, folds=3, random_seed=1, progressbar=False)
    >>> result.summary()["score"].round(2).to_dict()
    {'brier': 0.15, 'log_score': -1.51, 'concordance': 0.71}
    """
    found = validate_all({"model": model}, folds, times, random_seed, n_jobs, progressbar, options)
    return found["model"]


def validate_all(
    candidates: Mapping[str, Candidate],
    folds: int | str | ArrayLike,
    times: ArrayLike | None,
    seed: int | None,
    n_jobs: int | None,
    progressbar: bool,
    options: dict[str, Any],
) -> dict[str, CrossValidation]:
    """Cross-validate every candidate on the same folds and times, as one batch of fits."""
    refitted = {name: _to_refit(name, each, options) for name, each in candidates.items()}
    sample = shared_sample({name: model for name, (model, _) in refitted.items()})
    seed = read_seed(seed)
    split = make_folds(sample, folds, seed)
    whole = split.spread(sample)
    models = [model for model, _ in refitted.values() if isinstance(model, SurvivalModel)]
    by_row = any(model.sample.is_dynamic for model in models)
    throughout = by_row or sample.outcome.lower is not None
    grid = scoring_times(whole.outcome, split, times, throughout)
    if throughout and len(grid) < 2:
        raise ValueError("These scores are of the spans between the times, so give two or more.")
    # Unless rows are scored, a subject's first stands for all, and has the subject's outcome.
    scored, first = (whole, slice(None)) if by_row else (whole.subjects, whole.first_rows(None))

    tasks: dict[tuple[str, int], Task] = {}
    for name, (model, settings) in refitted.items():
        own = split.spread(model.sample) if isinstance(model, SurvivalModel) else whole
        for code in range(len(split.labels)):
            arguments = (model, own, split.codes == code, grid, {**settings, "random_seed": seed})
            tasks[name, code] = partial(_hold_out, *arguments)
    refits = run_refits(tasks, n_jobs, progressbar)
    report_problems({f"{name}, fold {split.labels[at]}": r for (name, at), r in refits.items()})

    def collect(parts: list[Refit]) -> CrossValidation:
        causes = list(sample.outcome.causes)
        curves = np.full((len(split.codes), 1 + len(causes), len(grid)), np.nan)
        for code, refit in enumerate(parts):
            if not refit.error:
                curves[split.codes == code] = refit.value
        coords = {"subject": scored.rows.labels, "time": grid}
        survival = xr.DataArray(curves[first, 0], coords, list(coords), name="survival")
        survival["fold"] = ("subject", pd.Index(split.labels).to_numpy()[split.codes[first]])
        dims = ("subject", "cause", "time")
        incidence = xr.DataArray(curves[first, 1:], coords | {"cause": causes}, dims, "incidence")
        table = tabulate(dict(zip(split.labels, parts, strict=True)), "fold")
        return CrossValidation(
            survival, scored.outcome, table, seed, incidence if causes else None, by_row
        )

    codes = range(len(split.labels))
    return {name: collect([refits[name, code] for code in codes]) for name in candidates}


def shared_sample(models: Mapping[str, Any]) -> Sample:
    """The first model's sample, once it is known that the others have the same outcomes."""
    samples = {name: m.sample for name, m in models.items() if isinstance(m, SurvivalModel)}
    if not samples:
        raise ValueError("Give at least one of this package's models, which brings the data.")
    (first, sample), *others = samples.items()
    for name, other in others:
        tables = (np.c_[x.identity(), x.weights, x.owner] for x in (sample.outcome, other.outcome))
        if not np.array_equal(*tables):
            raise ValueError(
                f"{first!r} ({len(sample.rows)} rows) and {name!r} ({len(other.rows)} rows) have "
                "different outcomes, so their scores are not comparable. Give them the same rows "
                "in the same order and time unit, with the same id=, and drop incomplete rows "
                "beforehand."
            )
    return sample


def _to_refit(name: str, candidate: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What to fit on each fold, and the arguments to fit it with."""
    if isinstance(candidate, Fit):
        return candidate.model, candidate.refit_options(**options)
    if isinstance(candidate, type) or not (
        isinstance(candidate, SurvivalModel) or callable(candidate)
    ):
        raise ValueError(
            f"{name!r} must be a model such as GANTR(formula, data), a fit, or a function "
            f"predict(training, test, times), not {candidate!r}."
        )
    return candidate, options


def _hold_out(
    model: SurvivalModel | Predictor,
    sample: Sample,
    held: np.ndarray,
    times: np.ndarray,
    options: dict[str, Any],
) -> tuple[np.ndarray, Diagnosis | None]:
    training, test, diagnosis = sample.subset(~held), sample.subset(held), None
    if isinstance(model, SurvivalModel):
        if options.get("method") == "map":  # the curves are the mode's, so draws serve only checks
            options = options | {"draws": min(options.get("draws", _MAP_DRAWS), _MAP_DRAWS)}
        fit = model.replace(data=training).fit(progressbar=False, **options)
        curves, diagnosis = _predicted(fit.posterior, test, times), fit.diagnose()
    else:
        repeated = training.repeated().frame
        curves = np.asarray(model(repeated, test.frame.copy(), times.copy()), float)
        if test.outcome.causes and curves.ndim == 3:
            curves = np.concatenate([1 - curves.sum(axis=1, keepdims=True), curves], axis=1)
    layers = (1 + len(test.outcome.causes),) * bool(test.outcome.causes)
    shape = (len(test.rows), *layers, len(times))
    if curves.shape != shape or not np.all((curves >= -1e-9) & (curves <= 1 + 1e-9)):
        raise ValueError(f"The curves must be probabilities of shape {shape}, with no NaN.")
    return curves.reshape(len(curves), -1, len(times)), diagnosis


def _predicted(posterior: Posterior, test: Sample, times: np.ndarray) -> np.ndarray:
    """Each row's mean curve, (row, time), or with competing causes (row, 1 + cause, time)."""
    rows = test.as_population(test.rows)
    curves = usual_curves(posterior).mean(rows, times)
    if test.outcome.causes:
        return curves.reshape(len(rows), -1, len(times))
    return np.exp(-curves) if test.outcome.recurrent else curves
