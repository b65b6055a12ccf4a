"""Writing a simulated outcome into the columns from which a formula's left side reads it."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from gantr_pymc.data.columns import as_numbers, read_columns, select
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import Expression
from gantr_pymc.data.response import read_outcome
from gantr_pymc.data.sample import ONE_SUBJECT_EACH, Sample
from gantr_pymc.guards.limits import MAX_CAUSES


def with_outcome(
    sample: Sample, frame: pd.DataFrame, entry: np.ndarray, time: np.ndarray, event: np.ndarray
) -> pd.DataFrame:
    """The subjects in ``frame`` with this outcome, laid out so that the sample's model can refit.

    The outcome is in the formula's own columns, and also in ``entry``, ``time`` and ``event`` where
    the formula leaves those names free. Columns that cannot be worked back from the outcome are
    left out, so that no real outcome can pass for a simulated one.
    """
    formula, inputs = sample.design.formula, sample.design.inputs
    plain = {"entry": entry} if entry.any() else {}
    plain |= {"time": time, "event": event.astype(int)}
    if taken := plain.keys() & set(inputs):
        raise ValueError(f"The simulated outcome would overwrite the covariates {sorted(taken)}.")
    stale = [name for name in ("entry", *formula.outcome_columns) if name not in inputs]
    written = _inverted(sample, frame, entry, time, event)
    if written is None and (clash := plain.keys() & set(formula.outcome_columns)):
        raise ValueError(
            f"The formula's left side could not read a simulated outcome from {sorted(clash)}. "
            "Compute the time and the event as columns, and name those in the formula."
        )
    columns = plain | (written or {})
    return _as_study(sample, frame, columns, stale)


def with_histories(sample: Sample, frame: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The same for `draw_histories`' rows of those subjects, in the formula's own columns alone."""
    outcome, formula = sample.outcome, sample.design.formula
    frame = frame.iloc[rows["who"]].reset_index(drop=True)
    # Each row takes its codes from a training row that ends alike, of a survivor if there is one.
    ends = (
        outcome.transition
        if outcome.terminal is None
        else np.where(outcome.terminal, 1 + outcome.event, outcome.transition)
    )
    order = np.argsort(np.isin(outcome.owner, outcome.owner[outcome.absorbed]), kind="stable")
    examples = pd.Series(order, ends[order]).groupby(level=0).first().reindex(rows["transition"])
    times, columns = rows[["start", "stop"]].to_numpy().T, None
    if examples.notna().all():
        chosen = examples.to_numpy(int)
        columns = _inverted(sample, frame, times[0], times[1], outcome.event[chosen], chosen)
    if columns is None:
        raise ValueError(
            "The formula's left side could not read the simulated rows. Name plain columns in it, "
            "and give data in which some rows are censored."
        )
    for name in formula.initial_columns:
        columns[name] = np.array(outcome.transitions.states)[rows["source"]]
    if sample.id and sample.id not in sample.design.inputs:
        columns[sample.id] = rows["who"].to_numpy()
    return _as_study(sample, frame, columns, [])


def _as_study(sample: Sample, frame: pd.DataFrame, columns: dict, stale: list[str]) -> pd.DataFrame:
    inputs = sample.design.inputs
    if isinstance(sample.weighting, str) and sample.weighting not in inputs:
        columns[sample.weighting] = np.ones(len(frame), int)  # each row is now one subject
    if sample.id and sample.id not in frame:
        columns.setdefault(sample.id, np.arange(len(frame)))
    dropped = [name for name in stale if name not in columns]
    study = frame.drop(columns=dropped, errors="ignore").assign(**columns)
    study.attrs[ONE_SUBJECT_EACH] = True
    return study


def _inverted(
    sample: Sample,
    frame: pd.DataFrame,
    entry: np.ndarray,
    time: np.ndarray,
    event: np.ndarray,
    examples: np.ndarray | None = None,
) -> dict | None:
    """Values of the left side's columns from which it reads this outcome, if any are found."""
    formula, fixed = sample.design.formula, set(sample.design.inputs)
    coded = examples is not None
    if examples is None:
        # Each subject starts as a training row of the same status, which has the right code for it.
        examples = np.where(event, sample.outcome.event.argmax(), sample.outcome.event.argmin())
    trial = select(sample.frame, formula.outcome_columns).iloc[examples].reset_index(drop=True)
    covariates = [name for name in trial if name in fixed]
    trial[covariates] = select(frame, covariates).reset_index(drop=True)
    if formula.event and not coded and (name := formula.event.column(formula.event.tree)):
        trial[name] = event.astype(bool if trial[name].dtype == bool else int)
    elif (
        formula.event and not coded
    ):  # a code that no subject drew would be taken for a slip in the formula
        for name in set(formula.event.columns) - fixed:
            codes = sample.frame[name].dropna().drop_duplicates()
            if trial[name].nunique() < len(codes) <= MAX_CAUSES and codes.dtype != "category":
                trial[name] = pd.Categorical(trial[name], codes.sort_values(), ordered=True)
    try:
        for part, target in (formula.entry, entry), (formula.time, time):
            if part:
                trial = _solved(part, trial, target, fixed)
                fixed |= set(part.columns)
        found = read_outcome(formula, trial, np.ones(len(trial), int), wary=False)
    except ValueError:
        return None
    pairs: list[tuple[np.ndarray, np.ndarray]] = [(found.time, time), (found.event, event)]
    if formula.entry:
        pairs.append((found.entry, entry))
    if not all(np.allclose(*pair, rtol=1e-6, atol=1e-9 * time.max()) for pair in pairs):
        return None
    return {name: x.array for name, x in trial.items() if name not in covariates}


def _solved(
    part: Expression, frame: pd.DataFrame, target: np.ndarray, fixed: Collection[str]
) -> pd.DataFrame:
    """Move one column so that ``part`` is ``target``, by a secant step: exact if it is linear."""

    def value(rows: pd.DataFrame) -> np.ndarray:
        columns = read_columns(rows[list(part.columns)], "")
        return as_numbers(Evaluator(part, columns).column()).to_numpy()

    name = next((name for name in part.columns if name not in fixed), None)
    if name is None:
        return frame
    start = read_columns(frame[[name]], "")[name]
    unit = pd.Timedelta(days=1).as_unit("ns") if start.dtype.kind in "mM" else 1.0
    start = start if start.dtype.kind == "M" else pd.Series(0 * unit, frame.index)
    low, high = (value(frame.assign(**{name: start + step * unit})) for step in (0, 1))
    if not np.all(np.isfinite(high - low) & (high != low)):
        return frame
    return frame.assign(**{name: start + pd.Series((target - low) / (high - low)) * unit})
