"""Reading a formula and a data frame into everything that a model needs."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data import response, states, subject_checks
from gantr_pymc.data.additions import about, read_additions, read_cure
from gantr_pymc.data.columns import (
    Frame,
    as_frame,
    empty_rows,
    is_text,
    is_unusable,
    keep_rows,
    read_columns,
    select,
)
from gantr_pymc.data.design import Design, learn_design
from gantr_pymc.data.external import read_counts
from gantr_pymc.data.formula import slips
from gantr_pymc.data.formula.parsing import SurvivalFormula, parse_flag, parse_formula
from gantr_pymc.data.identifiability import check_within_strata, prior_notes, refuse_copied_times
from gantr_pymc.data.labels import refuse_strays
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.sample import Sample
from gantr_pymc.data.subjects import count_once
from gantr_pymc.data.transitions import RECURRENCE, Transitions
from gantr_pymc.data.weights import discounted, read_weights, with_sampling_weights
from gantr_pymc.guards.messages import listing, warn


class _Read(NamedTuple):
    """A frame's kept rows, their outcome, the weights of all, and how many were incomplete."""

    frame: pd.DataFrame
    outcome: Outcome
    weights: np.ndarray
    dropped: int


@dataclass(frozen=True)
class _Reader:
    """How a model reads any frame. Unless it is ``wary``, likely slips are let through."""

    formula: SurvivalFormula
    inputs: tuple[str, ...]
    missing: str
    id: str | Literal[False] | None
    recurrent: bool
    wary: bool

    @property
    def columns(self) -> tuple[str, ...]:
        named = (*self.formula.outcome_columns, *self.inputs, *([self.id] if self.id else []))
        return tuple(dict.fromkeys(named))

    def read(self, frame: pd.DataFrame, weights: str | ArrayLike | None, sampling: bool) -> _Read:
        parsed, id = self.formula, self.id
        select(frame, self.columns)
        # Among nothing but bounds, an empty row may be a subject whose bounds are both missing.
        only_bounds = parsed.lower is not None and {*frame.columns} == {*parsed.outcome_columns}
        filled = np.full(len(frame), only_bounds) | ~empty_rows(frame)
        given = read_weights(weights, frame, filled, sampling=sampling)
        if id and weights is not None and not sampling:
            subject_checks.refuse_uneven_weights(select(frame, [id])[id][filled], given[filled])
        incomplete = np.zeros(len(frame), dtype=bool)
        if self.missing == "drop":
            # A subject's state, and its death, follow from all its rows.
            whole = frame[id] if id and (parsed.kind == "States" or parsed.terminal) else None
            incomplete = _find_incomplete(select(frame, self.inputs), given > 0, whole)
        if not (keep := (given > 0) & ~incomplete).any():
            raise ValueError("No rows are left to fit. Give complete rows with weights above zero.")
        kept = keep_rows(frame, keep, parsed.outcome_columns)
        counts = np.ones(len(kept), np.int64) if sampling else given[keep]
        outcome = _read_histories(parsed, kept, counts, id, self.recurrent, wary=self.wary)
        outcome = with_sampling_weights(outcome, given[keep]) if sampling else outcome
        return _Read(kept, outcome, given, int(incomplete.sum()))


def read_sample(
    formula: str,
    frame: Frame,
    *,
    weights: str | ArrayLike | None = None,
    sampling_weights: str | ArrayLike | None = None,
    missing: Literal["raise", "drop"] = "raise",
    id: str | Literal[False] | None = None,
    recurrent: bool = False,
    terminal: str | None = None,
    saved: bool = False,
    **additions: Any,
) -> Sample:
    """Read and check survival data.

    Parameters
    ----------
    formula, id, recurrent, terminal, **additions
        As for `GANTR`. The last are those in `additions.ADDITIONS`.
    frame : DataFrame
        Never changed. Wholly empty rows are ignored.
    weights, sampling_weights : str or array_like, optional
        A column's name, or values. A Series is matched by its index, anything else by position.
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
    if (sampling := sampling_weights is not None) and weights is not None:
        raise ValueError("Give weights= for counts of repeats, or sampling_weights=, not both.")
    weights = sampling_weights if sampling else weights
    parsed, frame = parse_formula(formula), as_frame(frame)
    if terminal is not None:
        parsed = replace(parsed, terminal=parse_flag("terminal", terminal, frame.columns))
    if not saved:
        slips.refuse_lost_terms(formula, frame)
        slips.refuse_outcome_as_covariate(parsed)
    subject_checks.refuse_clashes(parsed, id, recurrent)
    additions = read_additions(additions, parsed, recurrent, sampling)
    cure = read_cure(parsed, additions["cure"]) if "cure" in additions else None
    background = additions.get("background")
    inputs = tuple(dict.fromkeys(k for x in (parsed, cure, background) if x for k in x.inputs))

    reader = _Reader(parsed, inputs, missing, id, recurrent, wary=not saved)
    parts = [own := reader.read(frame, weights, sampling)]
    if "earlier" in additions:
        with about("earlier"):
            parts.append(_read_earlier(reader, own, as_frame(additions["earlier"]), weights))
    design, rows, notes = _learn(reader, parts, cure, background)

    weighting = weights if isinstance(weights, str) else weights is not None
    series = pd.Series(own.weights, frame.index) if weighting is True else None
    reading = own.dropped, notes, weighting, missing, id, series, terminal
    sample = Sample(formula, own.frame, reader.columns, own.outcome, design, rows[0], *reading)
    outside = {}
    if "earlier" in additions:
        additions["earlier"] = parts[1].frame
        if additions["power"]:
            outcome = discounted(parts[1].outcome, additions["power"])
            outside["earlier"] = replace(
                sample, frame=parts[1].frame, outcome=outcome, rows=rows[1]
            )
    if "external" in additions:
        additions["external"] = as_frame(additions["external"]).copy()
        with about("external"):
            outside["external"] = read_counts(sample, additions["external"])
    return replace(sample, sampling=sampling, additions=additions, outside=outside)


def read_new_outcomes(sample: Sample, newdata: Frame) -> Sample:
    """Other subjects with their outcomes, under a sample's design and its table of transitions."""
    design, frame = sample.design, as_frame(newdata)
    id = sample.id and (sample.id if sample.id in frame else None)
    if not id and (sample.is_dynamic or sample.outcome.state is not None):
        select(frame, [str(sample.id)])
    weights = cast(str, sample.weighting) if sample.weighting in frame.columns else None
    reader = _Reader(design.formula, design.inputs, "raise", id, sample.outcome.recurrent, True)
    kept, outcome, *_ = reader.read(frame, weights, sample.sampling and weights is not None)
    outcome = _in_table(outcome, sample.outcome.transitions)
    rows = replace(design.encode(kept), state=states.states_at_origin(outcome))
    return replace(
        sample,
        frame=kept,
        outcome=outcome,
        rows=rows,
        id=id,
        outside={},
        sampling=outcome.repeats is not None,
    )


def _read_earlier(reader: _Reader, own: _Read, frame: pd.DataFrame, weights: Any) -> _Read:
    counted = isinstance(weights, str) and weights in frame and own.outcome.repeats is None
    found = reader.read(frame, weights if counted else None, sampling=False)
    read_columns(select(found.frame, reader.inputs), 'Fill it in, or pass missing="drop".')
    if found.outcome.unit != own.outcome.unit:
        raise ValueError("Give times of the same type as the data's: timedeltas, or numbers.")
    return found._replace(outcome=_in_table(found.outcome, own.outcome.transitions))


def _learn(
    reader: _Reader, parts: list[_Read], cure: SurvivalFormula | None, background: Any
) -> tuple[Design, list[Rows], tuple[str, ...]]:
    """One design for these frames together, the rows of each, and notes on their effects."""
    parsed, id = reader.formula, reader.id
    frame, outcome = parts[0].frame, Outcome.stacked([each.outcome for each in parts])
    if parts[1:]:
        frame = pd.concat([select(each.frame, reader.columns) for each in parts])
    if reader.wary:
        slips.refuse_absent_values(parsed, frame)
        for name in (*reader.inputs, *filter(None, [id])):
            if is_text(frame[name]):
                refuse_strays(frame[name])

    once = np.concatenate([count_once(x.outcome, select(x.frame, parsed.inputs)) for x in parts])
    asked = outcome.state is not None and (id,) in parsed.random_effects
    recurring = id if id and (reader.recurrent or asked) else None
    subjects = sum(each.outcome.headcount for each in parts)
    design, rows, groups = learn_design(parsed, frame, once, subjects, recurring)
    notes = _notes(outcome, groups, _numeric_columns(design, rows, groups))
    if reader.wary:
        refuse_copied_times(rows.matrix, design.names, outcome)
    if reader.wary and design.strata:
        notes += check_within_strata(rows.matrix, rows.strata, _crossed_columns(design))

    curing = learn_design(cure, frame, once, subjects, None)[0] if cure else None
    design = replace(design, inputs=reader.inputs, cure=curing, background=background)
    rows = design.completed(rows, frame)
    ends = pairwise(np.cumsum([0, *(len(each.frame) for each in parts)]))
    split = [
        replace(rows[first:last], index=x.frame.index, state=states.states_at_origin(x.outcome))
        for x, (first, last) in zip(parts, ends, strict=True)
    ]
    for part, own in zip(parts, split, strict=True) if background else ():
        demography = np.asarray(own.demography)
        background.refuse_other_units(demography, part.outcome, own.index)
        subject_checks.refuse_changing_demography(demography, part.outcome, own.index)
    notes += background.notes(split[0].demography, parts[0].outcome) if background else ()
    return design, split, notes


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
    counts = read_weights(None if weights is None else "weights", frame, ~empty_rows(frame))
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
