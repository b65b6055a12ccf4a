"""Reading the left side of a formula, without ever swapping events and censoring."""

import ast
import re
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from gantr_pymc.data import codes
from gantr_pymc.data.columns import (
    as_labels,
    as_numbers,
    declared_categories,
    is_blank,
    is_flag,
    is_unusable,
    read_columns,
    refuse_text,
    select,
)
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import Expression, function_name
from gantr_pymc.data.formula.parsing import USAGE, SurvivalFormula
from gantr_pymc.data.labels import as_label, find_labels, find_levels
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.times import merge_near_ties, tolerance_for
from gantr_pymc.data.transitions import Transitions
from gantr_pymc.guards.limits import MAX_CAUSES, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows

# The largest floats, which some programs write for infinity, are far above this.
_ENDLESS = 1e30
_MOST_CODES = 20
_ONE_EACH = " If a subject has several events at once, give each a row and a time of its own."
_DEATH = re.compile(r"(\d:)?(dead|death|died|deceased|event|failed|failure)", re.I)


def read_outcome(
    formula: SurvivalFormula, frame: pd.DataFrame, weights: NDArray[np.int64], *, wary: bool = True
) -> Outcome:
    """Compute and check the left side. Unless ``wary``, its `codes` are taken at their word."""
    given = select(frame, formula.outcome_columns)
    clocks = [part for part in (formula.entry, formula.lower, formula.time) if part]
    # A bound may be missing or infinite, which leaves its interval open.
    may_be_open = formula.lower is not None
    columns = [
        _read_bound(part, given, part is formula.time)
        if may_be_open and part is not formula.entry
        else _read(part, given)
        for part in clocks
    ]
    tolerance = tolerance_for(*(given[name].dtype for part in clocks for name in part.columns))
    times = np.array([_as_times(column, formula) for column in columns])
    if wary and function_name(formula.time.tree) != "I":
        written = given[formula.time.columns[0]] if len(formula.time.columns) == 1 else columns[-1]
        lower = times[-2] if may_be_open else None
        codes.refuse_endless_times(_without_spaces(written), times[-1], lower)
    times[np.isfinite(times)] = merge_near_ties(times[np.isfinite(times)], tolerance=tolerance)
    for column, values in zip(columns, times, strict=True):
        mend = "Times count from an origin, so they must be zero or more."
        refuse_rows(values < 0, frame.index, f"{column.name!r} is negative", mend)
    in_days = _share_a_unit(columns, times)

    entry = times[0] if formula.entry else np.zeros(len(frame))
    name = str(columns[-1].name)
    name = "time" if may_be_open or name.lower() in ("stop", "tstop") else name
    unit, label = ("days", f"{name} (days)") if in_days else (None, name)
    outcome = Outcome(times[-1], np.ones(len(frame), bool), entry, weights, unit, label, tolerance)
    return _READERS[formula.kind](formula, replace(outcome, kind=formula.kind), given, times, wary)


def refuse_bad_entries(formula: SurvivalFormula, outcome: Outcome, index: pd.Index) -> None:
    """Refuse rows that end before they have begun."""
    if formula.entry is None:
        return
    entry, time = formula.entry.label, formula.time.label
    fault = f"The entry {entry!r} is after the exit {time!r}"
    mend = f"Correct those rows, and check the order: {USAGE[formula.kind].format('entry, ')}."
    refuse_rows(outcome.entry > outcome.time, index, fault, mend)
    mend = (
        "A subject is at risk only after entry. If the row continues an earlier one, move the "
        "event to the row that ends at that time. Otherwise make the entry a little earlier."
    )
    if outcome.recurrent:
        mend += _ONE_EACH
    if formula.kind == "States":
        mend = (
            "Two moves cannot share a time. Keep only the later state, or make the earlier move a "
            "little sooner. gantr.to_states does either."
        )
    fault = f"An event at {time!r} falls on the entry {entry!r}"
    refuse_rows(outcome.event & (outcome.start == outcome.time), index, fault, mend)


def refuse_bounds_as_entries(formula: SurvivalFormula, outcome: Outcome) -> None:
    """Refuse ``Surv(left, right, event)``, in which no censored row would be followed at all."""
    censored = outcome[~outcome.event]
    if formula.entry and formula.event and len(censored) and not censored.informative.any():
        left, right = (part.source(part.tree) for part in (formula.entry, formula.time))
        raise ValueError(
            f"Every censored row has {left} equal to {right}, so these look like the bounds of "
            f"intervals and not like entries. Write Interval({left}, {right}), with {right} empty "
            "where there was no event. If they are entries, remove those rows, which add nothing."
        )


def _read(part: Expression, given: pd.DataFrame) -> pd.Series:
    mend = (
        "Every row needs its outcome. Fill it in, or leave out subjects who were never followed. "
        "For bounds that may be open, write Interval(left, right)."
    )
    column = Evaluator(part, read_columns(given[list(part.columns)], mend)).column()
    fault = f"{column.name!r} is undefined or infinite"
    refuse_rows(is_unusable(column), column.index, fault, "Give every row a finite value.")
    return column


def _with_causes(
    formula: SurvivalFormula, outcome: Outcome, given: pd.DataFrame, _: np.ndarray, wary: bool
) -> Outcome:
    """Every label of the status is a cause, but for the codes of censoring."""
    part, censored = cast(Expression, formula.event), [*map(as_label, formula.censored or ())]
    name = part.column(part.tree)
    status = as_labels(given[name] if name else _read(part, given), "Every row needs its status.")
    if wary:
        declared = declared_categories(given[[*part.columns]])
        codes.refuse_false_causes(status, censored, [*map(as_label, declared)])
    labels = status.array
    causes = tuple(each for each in labels.categories if each not in censored)
    if len(causes) < 2 and formula.kind == "Causes":
        raise ValueError(
            f"Causes needs two or more kinds of event in {status.name!r}. Its values are "
            f"{listing(labels.categories, 20)}. For one kind, write Surv(time, status == value)."
        )
    refuse_over(len(causes), MAX_CAUSES, f"causes in {status.name!r}", "Merge the rare ones.")
    cause = find_labels(labels.categories, causes)[labels.codes]
    table = Transitions.competing(causes)
    return replace(outcome, event=cause >= 0, cause=cause, transitions=table)


def _read_bound(part: Expression, given: pd.DataFrame, upper: bool) -> pd.Series:
    """A column that is missing wherever the bound is open."""
    given = pd.DataFrame({x: _without_spaces(given[x]).array for x in part.columns}, given.index)
    used, wrong = given.reset_index(drop=True), -np.inf if upper else np.inf
    fault, mend = f"{part.label!r} is {wrong}", "Leave a bound empty where its end is open."
    refuse_rows(used.astype(object).isin([wrong]).any(axis=1), given.index, fault, mend)
    known = ~np.any([np.zeros(len(used), bool), *(is_unusable(x) for _, x in used.items())], axis=0)
    column = _read(part, given[known].infer_objects()) if known.any() else pd.Series(dtype=float)
    spread = column.set_axis(used.index[known]).reindex(used.index)
    if upper and spread.dtype.kind == "f":
        spread = spread.mask(spread > _ENDLESS)
    return spread.set_axis(given.index).rename(part.label)


def _without_spaces(column: pd.Series) -> pd.Series:
    """SPSS writes a missing number as a space, which turns its whole column into text."""
    if infer_dtype(column) != "string":
        return column
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    stray = numbers.isna().to_numpy() & ~is_blank(column)
    mend = "Convert it with pd.to_numeric or pd.to_datetime, and leave an open bound empty."
    refuse_text(column[stray], mend)
    return numbers


def _share_a_unit(columns: list[pd.Series], times: np.ndarray) -> bool:
    """Whether the times are timedeltas, which all must be if any is. Zero has no unit."""
    kinds = {x.dtype.kind == "m" for x, own in zip(columns, times, strict=True) if (own > 0).any()}
    if len(kinds) > 1:
        raise ValueError(
            f"Only one of {' and '.join(repr(column.name) for column in columns)} holds "
            "timedeltas. Give both as timedeltas, or both as numbers in one unit."
        )
    return True in kinds


def _with_bounds(
    formula: SurvivalFormula, outcome: Outcome, given: pd.DataFrame, times: np.ndarray, _: bool
) -> Outcome:
    """The events in (left, right], which are the last two of the ``times``. NaN is an open end."""
    (left, right), index = times[-2:], given.index
    names = [part.label for part in formula.left_side[-2:]]
    mend = "Give each row at least one bound: when it was last free of the event, or first had it."
    refuse_rows(np.isnan(left) & np.isnan(right), index, "Both bounds are missing", mend)
    mend = "Correct those rows, and check the order: Interval(left, right)."
    refuse_rows(left > right, index, "{!r} is above {!r}".format(*names), mend)
    event = ~np.isnan(right)
    time = np.where(event, right, left)
    return replace(outcome, time=time, event=event, lower=np.fmax(left, outcome.entry))


def _as_times(column: pd.Series, formula: SurvivalFormula) -> NDArray[np.float64]:
    if infer_dtype(column) == "boolean":
        mend = f"Check the order: {USAGE[formula.kind].format('')}."
        raise ValueError(f"{column.name!r} holds true and false, not times. {mend}")
    return as_numbers(column).to_numpy()


def require_events(formula: SurvivalFormula, frame: pd.DataFrame, outcome: Outcome) -> None:
    """Refuse an outcome that no model can be fitted to."""
    if formula.event is None:
        if not outcome.event.any():
            raise ValueError(f"There are no events: {formula.time.label!r} is open in every row.")
    elif not outcome.event.any():
        held = "".join(
            f" {name!r} holds {listing(find_levels(frame[name]), 10)}."
            for name in formula.event.columns
        )
        raise ValueError(
            f"There are no events: {formula.event.label!r} is 0 or false in every row.{held} "
            "Check how events are coded."
        )
    if outcome.exposure == 0:
        raise ValueError(f"Nobody is followed for any time: {outcome.label!r} is always zero.")


def _with_events(
    formula: SurvivalFormula, outcome: Outcome, given: pd.DataFrame, _: np.ndarray, wary: bool
) -> Outcome:
    """The events of a flag that is 0 or 1."""
    event = cast(Expression, formula.event)
    column, name = _read(event, given), event.column(event.tree) or ""
    call = f"{formula.kind}({', '.join(part.source(part.tree) for part in formula.left_side)}"
    reversed_ = codes.may_be_reversed(name)

    miscoded = ~is_flag(column)
    if miscoded.any():
        values = find_levels(column)
        others = f" For competing causes, write Causes{call.removeprefix('Surv')}, censored=code)."
        others += _ONE_EACH if formula.entry else ""
        fault = f"The event {column.name!r} has the values {listing(values, 10)}"
        mend = _mend(call, values, reversed_) + (others if values[2:] and not reversed_ else "")
        refuse_rows(miscoded, column.index, f"{fault}, so it is not 0 or 1", mend)
    events = as_numbers(column).to_numpy() == 1
    if wary and name:
        codes.refuse_reversed_flag(name, call)
    elif wary and len(event.columns) == 1 and given[event.columns[0]].nunique() <= _MOST_CODES:
        status = as_labels(given[event.columns[0]], "")
        named = {as_label(x.value) for x in ast.walk(event.tree) if isinstance(x, ast.Constant)}
        counted = status[events].unique()
        unnamed = [each for each in counted if each not in named and len(counted) > 1]
        codes.refuse_false_events(status, unnamed, "list the events, as in status in [one, other]")
    return replace(outcome, event=events)


def read_deaths(part: Expression, frame: pd.DataFrame) -> pd.Series:
    """The flag of ``terminal=``."""
    column = _read(part, select(frame, part.columns))
    mend = "Say which value means death, as in terminal=\"status == 'dead'\"."
    if codes.may_be_reversed(part.column(part.tree) or ""):
        raise ValueError(f"In a column called {column.name!r}, 1 may mean no death. {mend}")
    refuse_rows(~is_flag(column), column.index, f"terminal={column.name!r} is not 0 or 1", mend)
    return as_numbers(column) == 1


def _mend(call: str, values: list, reversed_: bool) -> str:
    """Name a value only where custom settles it, and say what following the advice assumes."""
    deaths = [value for value in values if _DEATH.fullmatch(str(value))]
    if reversed_ and 0 in values:
        return f"If 0 means the event and the rest are kinds of censoring, write {call} == 0)."
    if len(values) == 2 and (len(deaths) == 1 or (values == [1, 2] and not reversed_)):
        event = deaths[0] if deaths else 2
        return f"If {event!r} means the event, write {call} == {event!r})."
    if values == [0, 1, 2]:
        return (
            f"If 0 alone means censored, write {call} != 0). "
            f"If 2 is the only event, and 1 should count as censored, write {call} == 2)."
        )
    return f"Say which values mean the event, as in {call} == value) or {call} in [one, other])."


#: For each left side, what completes an outcome that has only its times, (column, row), so far.
_READERS = {
    "Surv": _with_events,
    "Causes": _with_causes,
    "States": _with_causes,
    "Interval": _with_bounds,
}
