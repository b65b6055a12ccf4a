"""Any set of models, side by side on the same folds and times."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gantr_pymc.outcomes.metrics import Metric
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.plots.validation import plot_comparison
from gantr_pymc.workflow.held_out import CrossValidation
from gantr_pymc.workflow.validation import Candidate, validate_all


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Several models' cross-validated scores. `compare` makes one.

    If a fit failed, every model is scored without that fold, so that the scores stay comparable.

    Attributes
    ----------
    validations : dict of str to CrossValidation
        Each model's held-out curves, calibration and refits.
    """

    validations: dict[str, CrossValidation]

    @property
    def refits(self) -> pd.DataFrame:
        """For each model and fold, whether the fit passed, what went wrong, and its seconds."""
        tables = {name: each.refits for name, each in self.validations.items()}
        return pd.concat(tables, names=["model"])

    def summary(self, reference: str | None = None) -> pd.DataFrame:
        """One row for each model, the best first: by Brier metric, or else by log score.

        Parameters
        ----------
        reference : str, optional
            The model that is subtracted from each. By default it is the best.

        Returns
        -------
        DataFrame
            For each score ``x``, the columns ``x``, ``x_diff`` and ``x_diff_se``. Then
            ``passed``, which says that every fold's fit passed its checks, and ``seconds``, the
            median time to fit and predict one fold.
        """
        baseline = self._metrics[self._reference(reference)]
        rows = {}
        for name in [*self._metrics, *(n for n in self.validations if n not in self._metrics)]:
            row: dict[str, Any] = {}
            for metric, estimate in self._metrics.get(name, {}).items():
                gap = estimate - baseline[metric]
                row[metric] = estimate.value
                row |= {f"{metric}_diff": gap.value, f"{metric}_diff_se": gap.standard_error}
            refits = self.validations[name].refits
            rows[name] = row | {"passed": refits.passed.all(), "seconds": refits.seconds.median()}
        return pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="model"))

    def plot(self, reference: str | None = None) -> Figure:
        """Plot each score's difference from ``reference``, with two standard errors each way.

        A hollow point is a model with a fold that failed its checks.
        """
        table, reference = self.summary(reference), self._reference(reference)
        return plot_comparison(table, list(self._metrics[reference]), reference)

    @cached_property
    def _metrics(self) -> dict[str, dict[str, Metric]]:
        usable = {name: each for name, each in self.validations.items() if each.predicted.any()}
        rows = np.all([each.predicted for each in usable.values()], axis=0)
        if not rows.any():
            raise ValueError("No fold was fitted by every model. See this result's refits.")
        metrics = {name: each.scores(rows) for name, each in usable.items()}

        def loss(name: str) -> float:
            own = metrics[name]
            return own["brier"].value if "brier" in own else -own["log_score"].value

        return {name: metrics[name] for name in sorted(metrics, key=loss)}

    def _reference(self, name: str | None) -> str:
        if name is not None and name not in self._metrics:
            raise ValueError(f"Unknown reference {name!r}. Choose from {list(self._metrics)}.")
        return next(iter(self._metrics)) if name is None else name

    def _shown(self) -> list[Shown]:
        first = next(iter(self.validations.values()))
        table = self.summary().rename_axis(None).round(4)
        note = f"Differences are each model minus {self._reference(None)}."
        lines: list[Shown] = [first.describe(), note, table]
        if first.no_brier:
            lines.append(first.no_brier)
        problems = self.refits["problem"].items()
        lines += [f"{name}, fold {fold}: {text}" for (name, fold), text in problems if text]
        return lines


def compare(
    models: Mapping[str, Candidate],
    folds: int | str | ArrayLike = 5,
    *,
    times: ArrayLike | None = None,
    random_seed: int | None = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    **options: Any,
) -> Comparison:
    """Cross-validate models on the same folds and times, and compare their scores.

    Parameters
    ----------
    models : dict of str to SurvivalModel, Fit or callable
        All on the same rows and outcome. A fit is refitted with its own method and options. A
        function ``predict(training, test, times)`` stands for a model from another library: it
        takes two data frames and returns the test rows' survival, (row, time). With competing
        causes it returns their incidences, (row, cause, time), with the causes sorted by name.
    folds, times, random_seed, n_jobs, progressbar, **options
        As in `cross_validate`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> models = {"karno": fit.model, "none": fit.model.replace(formula="Surv(time, event) ~ 1")}
    >>> both = gantr.compare(models, 3, method="map", random_seed=1, progressbar=False)
    >>> list(both.summary().index)
    ['karno', 'none']
    """
    if not isinstance(models, Mapping):
        raise ValueError('Give the models names, as in compare({"first": ..., "second": ...}).')
    return Comparison(validate_all(models, folds, times, random_seed, n_jobs, progressbar, options))
