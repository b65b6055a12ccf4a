"""K-fold cross-validation of any model's survival curves."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.data import Sample
from gantr_pymc.fit.fit import Fit
from gantr_pymc.guards.limits import read_seed
from gantr_pymc.outcomes import kind_of
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.workflow.folds import make_folds, scoring_times
from gantr_pymc.workflow.held_out import CrossValidation
from gantr_pymc.workflow.refits import Refit, Task, report_problems, run_refits, tabulate

#: A model from elsewhere: ``predict(training_frame, test_frame, times)`` gives (row, time).
type Predictor = Callable[[pd.DataFrame, pd.DataFrame, np.ndarray], ArrayLike]
type Candidate = SurvivalModel | Fit | Predictor

_MAP_DRAWS = 200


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
    by_row = kind_of(sample.outcome).scored_by_row or any(
        model.sample.is_dynamic for model in models
    )
    throughout = by_row or not kind_of(sample.outcome).has_risk_sets
    grid = scoring_times(whole.outcome, split, times, throughout)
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
        labels = coords | {"cause": causes}
        incidence = xr.DataArray(curves[first, 1:], labels, dims, "incidence") if causes else None
        table = tabulate(dict(zip(split.labels, parts, strict=True)), "fold")
        return CrossValidation(
            survival, scored.outcome, table, seed, incidence=incidence, by_row=by_row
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
    is_predictor = callable(candidate) and not isinstance(candidate, type)
    if not (is_predictor or isinstance(candidate, SurvivalModel)):
        raise ValueError(
            f"{name!r} must be a model such as GANTR(formula, data), a fit, or a function "
            f"predict(training, test, times), not a {type(candidate).__name__}."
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
    kind = kind_of(test.outcome)
    if isinstance(model, SurvivalModel):
        if options.get("method") == "map":  # the curves are the mode's, so draws serve only checks
            options = options | {"draws": min(options.get("draws", _MAP_DRAWS), _MAP_DRAWS)}
        fit = model.replace(data=training).fit(progressbar=False, **options)
        curves = kind.predictions(fit.posterior, test, times)
        diagnosis = fit.diagnose()
    else:
        given = model(training.repeated().frame, test.frame.copy(), times.copy())
        curves = kind.predicted_curves(np.asarray(given, float), len(test.rows), len(times))
    if not np.all((curves >= -1e-9) & (curves <= 1 + 1e-9)):
        raise ValueError("The curves must be probabilities, with no NaN.")
    return curves, diagnosis
