"""Reading the event indicator, without ever swapping events and censoring."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import as_numbers, is_text
from .evaluator import Evaluator
from .formula import SurvivalFormula
from .levels import find_levels
from .messages import listing, refuse_rows, warn

# Names of columns in which one tends to mean that there was no event.
_REVERSED = re.compile(
    r"(^|[ _.]|^is)(cnsr|cens|censor|censored|censoring|alive|living|survived)($|[ _.\d])", re.I
)
_DEATH = re.compile(r"(\d:)?(dead|death|died|deceased|event|failed|failure)", re.I)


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
