"""Reading the left side of a formula, without ever swapping events and censoring."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.columns import as_numbers, find_levels, is_text, read_columns, select
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.parsing import SurvivalFormula
from gantr_pymc.data.outcome import Outcome, at_risk_after
from gantr_pymc.data.times import merge_near_ties, tolerance_for
from gantr_pymc.guards.messages import listing, refuse_rows, warn

# Names of columns in which one tends to mean that there was no event.
_REVERSED = re.compile(
    r"(^|[ _.]|^is)(cnsr|cens|censor|censored|censoring|alive|living|survived)($|[ _.\d])", re.I
)
_DEATH = re.compile(r"(\d:)?(dead|death|died|deceased|event|failed|failure)", re.I)


def read_outcome(
    formula: SurvivalFormula, frame: pd.DataFrame, weights: NDArray[np.int64]
) -> Outcome:
    """Compute and check the arguments of ``Surv``."""
    given = select(frame, formula.outcome_columns)
    plain = read_columns(
        given,
        "Every row needs its outcome. Fill it in, or leave out subjects who were never followed.",
    )
    clocks = [part for part in (formula.entry, formula.time) if part]
    columns = [Evaluator(part, plain).column() for part in clocks]
    tolerance = tolerance_for(*(given[name].dtype for part in clocks for name in part.columns))

    merged = merge_near_ties([_read_times(column) for column in columns], tolerance=tolerance)
    for column, values in zip(columns, merged, strict=True):
        mend = "Times count from an origin, so they must be zero or more."
        refuse_rows(values < 0, frame.index, f"{column.name!r} is negative", mend)
    time = merged[-1]
    entry = merged[0] if formula.entry else np.zeros_like(time)
    event = read_events(formula, plain)

    entry_name, time_name = columns[0].name, columns[-1].name
    in_days = columns[-1].dtype.kind == "m"
    if entry.any() and (columns[0].dtype.kind == "m") != in_days:
        raise ValueError(
            f"Only one of {entry_name!r} and {time_name!r} holds timedeltas. "
            "Give both as timedeltas, or both as numbers in one unit."
        )
    refuse_rows(
        entry > time,
        frame.index,
        f"The entry {entry_name!r} is after the exit {time_name!r}",
        "Correct those rows, and check the order: Surv(entry, time, event).",
    )
    refuse_rows(
        event & (at_risk_after(entry) == time),
        frame.index,
        f"An event at {time_name!r} falls on the entry {entry_name!r}",
        "A subject is at risk only after entry. If the row continues an earlier one, move the "
        "event to that. Otherwise make the entry a little earlier.",
    )
    unit, label = ("days", f"{time_name} (days)") if in_days else (None, str(time_name))
    return Outcome(time, event, entry, weights, unit, label, tolerance)


def _read_times(column: pd.Series) -> NDArray[np.float64]:
    if column.dtype == bool:
        raise ValueError(
            f"{column.name!r} holds true and false, not times. Check the order: Surv(time, event)."
        )
    values = as_numbers(column).to_numpy()
    fault = f"{column.name!r} is undefined or infinite"
    refuse_rows(~np.isfinite(values), column.index, fault, "Give every row a finite time.")
    return values


def require_events(formula: SurvivalFormula, frame: pd.DataFrame, outcome: Outcome) -> None:
    """Refuse an outcome that no model can be fitted to."""
    if not outcome.event.any():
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


def read_events(formula: SurvivalFormula, plain: pd.DataFrame) -> NDArray[np.bool_]:
    """Which rows end in an event."""
    column = Evaluator(formula.event, plain).column()
    parts = (formula.entry, formula.time, formula.event)
    call = f"Surv({', '.join(part.source(part.tree) for part in parts if part)}"
    name = formula.event.column(formula.event.tree) or ""
    reversed_ = bool(_REVERSED.search(name))

    miscoded = np.ones(len(column), bool) if is_text(column) else ~as_numbers(column).isin([0, 1])
    if miscoded.any():
        values = find_levels(column)
        refuse_rows(
            miscoded,
            column.index,
            f"The event {column.name!r} has the values {listing(values, 10)}, so it is not 0 or 1",
            _mend(call, values, reversed_),
        )
    if reversed_:
        warn(
            f"In {column.name!r}, 1 is read as an event. If it means censored, write {call} == 0).",
        )
    return as_numbers(column).to_numpy() == 1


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
