"""Reading a formula and a data frame into everything that a model needs."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data import response, states, subject_checks
from gantr_pymc.data.columns import (
    Frame,
    as_frame,
    as_numbers,
    empty_rows,
    is_text,
    is_unusable,
    keep_rows,
    per_row,
    read_columns,
    select,
)
from gantr_pymc.data.design import Design, learn_design
from gantr_pymc.data.formula import slips
from gantr_pymc.data.formula.parsing import SurvivalFormula, parse_flag, parse_formula
from gantr_pymc.data.identifiability import check_within_strata, prior_notes, refuse_copied_times
from gantr_pymc.data.labels import refuse_strays
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.sample import Sample
from gantr_pymc.data.subjects import count_once
from gantr_pymc.data.transitions import RECURRENCE, Transitions
from gantr_pymc.guards.messages import listing, refuse_rows, warn


def read_sample(
    formula: str,
    frame: Frame,
    *,
    weights: str | ArrayLike | None = None,
    missing: Literal["raise", "drop"] = "raise",
    id: str | Literal[False] | None = None,
    recurrent: bool = False,
    terminal: str | None = None,
    saved: bool = False,
) -> Sample:
    """Read and check survival data.

    Parameters
    ----------
    formula, id, recurrent, terminal
        As for `SurvivalModel`.
    frame : DataFrame
        Never changed. Wholly empty rows are ignored.
    weights : str or array_like, optional
        Whole numbers, or the name of a column of them. A row counts as that many repeated rows.
        A Series is matched to the rows by its index, anything else by position.
    missing : {"raise", "drop"}
        What to do with a row whose covariate or stratum is missing or infinite.
    saved : bool
        Whether the data come with a fit, which must open even if its formula has a slip.

    Returns
    -------
    Sample

    Raises
    ------
    ValueError
        If the formula or the data cannot be used. The message names the column, the first few
        rows and the mend.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    parsed = parse_formula(formula)
    frame = as_frame(frame)
    if terminal is not None:
        parsed = replace(parsed, terminal=parse_flag("terminal", terminal, frame.columns))
    if not saved:
        slips.refuse_lost_terms(formula, frame)
        slips.refuse_outcome_as_covariate(parsed)
    subject_checks.refuse_clashes(parsed, id, recurrent)
    columns = tuple(dict.fromkeys(parsed.outcome_columns + parsed.inputs + ((id,) if id else ())))
    select(frame, columns)

    # Among nothing but bounds, an empty row may be a subject whose bounds are both missing.
    only_bounds = parsed.lower is not None and set(frame.columns) == set(parsed.outcome_columns)
    filled = np.full(len(frame), only_bounds) | ~empty_rows(frame)
    counts = _read_weights(weights, frame, filled)
    if id and weights is not None:
        subject_checks.refuse_uneven_weights(select(frame, [id])[id][filled], counts[filled])
    incomplete = np.zeros(len(frame), dtype=bool)
    if missing == "drop":
        # A subject's state, and its death, follow from all its rows.
        whole = frame[id] if id and (parsed.kind == "States" or terminal) else None
        incomplete = _find_incomplete(select(frame, parsed.inputs), counts > 0, whole)
    keep = (counts > 0) & ~incomplete
    if not keep.any():
        raise ValueError("No rows are left to fit. Give complete rows with weights above zero.")
    kept = keep_rows(frame, keep, parsed.outcome_columns)

    outcome = _read_histories(parsed, kept, counts[keep], id, recurrent, wary=not saved)
    if not saved:
        slips.refuse_absent_values(parsed, frame[keep])
        for name in (*parsed.inputs, *filter(None, [id])):
            if is_text(kept[name]):
                refuse_strays(kept[name])
    once = count_once(outcome, select(kept, parsed.inputs))
    asked = outcome.state is not None and (id,) in parsed.random_effects
    recurring = id if id and (recurrent or asked) else None
    design, rows, groups = learn_design(parsed, kept, once, outcome.headcount, recurring)
    rows = replace(rows, state=states.states_at_origin(outcome))
    notes = _notes(outcome, groups, _numeric_columns(design, rows, groups))
    if not saved:
        refuse_copied_times(rows.matrix, design.names, outcome)
    if not saved and design.strata:
        notes += check_within_strata(rows.matrix, rows.strata, _crossed_columns(design))
    weighting = weights if isinstance(weights, str) else weights is not None
    given = pd.Series(counts, frame.index) if weighting is True else None
    reading = int(incomplete.sum()), notes, weighting, missing, id, given
    return Sample(formula, kept, columns, outcome, design, rows, *reading, terminal)


def read_new_outcomes(sample: Sample, newdata: Frame) -> Sample:
    """Other subjects with their outcomes, under a sample's design and its table of transitions."""
    formula, frame = sample.design.formula, as_frame(newdata)
    select(frame, [name for name in sample.columns if name != sample.id])
    id = sample.id and (sample.id if sample.id in frame else None)
    if not id and (sample.is_dynamic or sample.outcome.state is not None):
        select(frame, [str(sample.id)])
    weights = sample.weighting if sample.weighting in frame.columns else None
    counts = _read_weights(cast(str | None, weights), frame, ~empty_rows(frame))
    kept = keep_rows(frame, counts > 0, formula.outcome_columns)
    reading = counts[counts > 0], id, sample.outcome.recurrent
    outcome = _read_histories(formula, kept, *reading, wary=True)
    outcome = _in_table(outcome, sample.outcome.transitions)
    rows = replace(sample.design.encode(kept), state=states.states_at_origin(outcome))
    return replace(sample, frame=kept, outcome=outcome, rows=rows, id=id)


def _in_table(outcome: Outcome, table: Transitions) -> Outcome:
    """The outcome with its states and transitions numbered as in another table."""
    own = outcome.transitions
    if own.states == table.states and own.moves == table.moves:
        return replace(outcome, transitions=table)
    place = {name: at for at, name in enumerate(table.states)}
    renamed = np.array([place.get(name, -1) for name in own.states])
    moves = [(renamed[a], renamed[b]) for a, b in own.moves]
    for move, (a, b) in zip(moves, own.moves, strict=True):
        if move not in table.moves:
            raise ValueError(
                f"The new data go from {own.states[a]!r} to {own.states[b]!r}, which the fit never "
                f"saw. It has {listing(table.names or table.states, 40)}."
            )
    cause = np.array([*map(table.moves.index, moves), -1])[outcome.transition]
    state = None if outcome.state is None else renamed[outcome.state]
    return replace(outcome, transitions=table, cause=cause, state=state)


def _read_histories(
    formula: SurvivalFormula,
    frame: pd.DataFrame,
    weights: NDArray[np.int64],
    id: str | Literal[False] | None,
    recurrent: bool,
    *,
    wary: bool,
) -> Outcome:
    """The rows' outcomes, each with its subject and its place in that subject's history."""
    outcome = response.read_outcome(formula, frame, weights, wary=wary)
    ids = subject_checks.read_ids(frame[id]) if id else pd.Series(range(len(frame)), frame.index)
    if wary and id:
        subject_checks.refuse_broken_histories(outcome, ids)
    if wary and (not id or ids.is_unique):
        response.refuse_bounds_as_entries(formula, outcome)
    if recurrent:
        outcome = replace(outcome, kind="recurrent", transitions=RECURRENCE)
    response.refuse_bad_entries(formula, outcome, frame.index)
    response.require_events(formula, frame, outcome)
    if id:
        outcome = subject_checks.with_subjects(formula, outcome, ids)
    elif id is None and wary:
        subject_checks.refuse_split_rows(outcome, frame.drop(columns=[*formula.outcome_columns]))
    if formula.kind == "States":
        return states.with_states(formula, outcome, frame, ids, wary)
    if formula.terminal:
        return states.with_deaths(outcome, response.read_deaths(formula.terminal, frame), ids)
    if id:
        subject_checks.refuse_later_rows(outcome, ids)
    return outcome


def read_arrays(
    time: ArrayLike, event: ArrayLike, entry: ArrayLike | None, weights: ArrayLike | None
) -> Outcome:
    """Check an outcome given as arrays, by the same rules as a data frame's. Every row stays."""
    given = {"time": time, "event": event, "entry": entry, "weights": weights}
    columns = {name: values for name, values in given.items() if values is not None}
    for name, values in columns.items():
        if np.ndim(values) != 1 or np.shape(values) != np.shape(time):
            raise ValueError(f"{name!r} must be a flat array with one value for each subject.")
    refuse_unaligned(**columns)
    frame = pd.DataFrame({name: pd.Series(values).array for name, values in columns.items()})
    formula = parse_formula(f"Surv({'' if entry is None else 'entry, '}time, event) ~ 1")
    counts = _read_weights(None if weights is None else "weights", frame, ~empty_rows(frame))
    outcome = response.read_outcome(formula, frame, counts, wary=False)
    response.refuse_bad_entries(formula, outcome, frame.index)
    return outcome


def refuse_unaligned(**columns: Any) -> None:
    """Refuse pandas objects that would be paired by position, though their labels disagree."""
    labelled = {n: x.index for n, x in columns.items() if isinstance(x, pd.Series | pd.DataFrame)}
    for (first, index), (name, other) in pairwise(labelled.items()):
        if not other.equals(index):
            raise ValueError(
                f"The index of {name!r} does not match that of {first!r}. Put them in one order "
                "with .reindex(), or pass .to_numpy() to pair them by position."
            )


def _notes(
    outcome: Outcome, groups: dict[str, pd.Categorical], numbers: dict[str, NDArray[np.float64]]
) -> tuple[str, ...]:
    """Which effects the data leave to the prior, for each cause if there are several."""
    if not outcome.causes:
        return prior_notes(outcome, groups, numbers)
    return tuple(
        f"For the cause {name}: {note[0].lower()}{note[1:]}"
        for at, name in enumerate(outcome.causes)
        for note in prior_notes(outcome.of_cause(at), groups, numbers)
    )


def _read_weights(
    weights: str | ArrayLike | None, frame: pd.DataFrame, filled: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Give the number of times that each row counts, which is zero unless it is ``filled``."""
    counts = filled.astype(np.int64)
    if weights is None:
        return counts
    given = per_row("weights", weights, frame)[counts > 0]
    plain = read_columns(select(given.to_frame(), [given.name]), "Give every row a weight.")
    column = as_numbers(plain.iloc[:, 0])
    refuse_rows(
        (column < 0) | (column > 2**53 / max(len(frame), 1)) | (column != column.round()),
        column.index,
        f"{column.name!r} is not a whole number of subjects",
        "A weight counts repeats of its row: 0, 1, 2 or more. Sampling weights are not supported.",
    )
    counts[counts > 0] = column.to_numpy()
    return counts


def _find_incomplete(
    covariates: pd.DataFrame, counted: NDArray[np.bool_], subject: pd.Series | None
) -> NDArray[np.bool_]:
    gaps = {name: is_unusable(column) & counted for name, column in covariates.items()}
    incomplete = np.any([np.zeros_like(counted), *gaps.values()], axis=0)
    if subject is not None:
        incomplete = counted & subject.isin(subject[incomplete]).to_numpy()
    if incomplete.any():
        names = listing(name for name, gap in gaps.items() if gap.any())
        warn(
            f"Dropped {incomplete.sum()} of {counted.sum()} rows for missing or infinite values "
            f"in {names}: {listing(covariates.index[incomplete])}.",
        )
    return incomplete


def _crossed_columns(design: Design) -> dict[str, bool]:
    """For each column, whether its term is an interaction or lies beneath one."""
    products = [reads for term, reads in design.reads.items() if ":" in term]
    return {
        name: any(design.reads[term] <= reads for reads in products)
        for term, span in design.terms.items()
        for name in design.names[span]
    }


def _numeric_columns(
    design: Design, rows: Rows, groups: dict[str, pd.Categorical]
) -> dict[str, NDArray[np.float64]]:
    """Pick out the columns of all terms but lone categorical factors, which go by level."""
    return {
        design.names[position]: rows.matrix[:, position]
        for term, span in design.terms.items()
        if term not in groups
        for position in range(span.start, span.stop)
    }
