"""Competing causes: reading them, and finding the one that a user names."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.columns import as_label, as_labels
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.guards.limits import MAX_CAUSES, refuse_over
from gantr_pymc.guards.messages import listing, suggestion, warn

ONE_KIND = (
    "This model has one kind of event. For competing causes, write its left side as "
    'Causes(time, status, censored="code").'
)
_NO_EVENT = re.compile(r"0|no|none|no.?event|event.?free|.*\b(cens\w*|alive|lost).*", re.I)


def read_causes(column: pd.Series, codes: tuple[Any, ...]) -> tuple[NDArray[np.int64], tuple]:
    """Each row's cause, which is -1 for one of the censoring ``codes``, and the causes' names."""
    labels, censored = as_labels(column, ""), [as_label(code) for code in codes]
    causes = tuple(each for each in labels.categories if each not in censored)
    values = f"Its values are {listing(labels.categories, 20)}."
    for code in (code for code in censored if code not in labels.categories):
        hint = suggestion(code, causes)
        if hint or any(map(_NO_EVENT.fullmatch, causes)):
            raise ValueError(f"{column.name!r} is never {code!r}.{hint} {values}")
        warn(
            f"{column.name!r} is never {code!r}, so each of {listing(causes, 20)} is taken for a "
            "cause. If that is right, leave the code out of censored=, or write censored=None."
        )
    if len(causes) < 2:
        raise ValueError(
            f"Causes needs two or more kinds of event in {column.name!r}. {values} "
            "For one kind, write Surv(time, status == value)."
        )
    refuse_over(len(causes), MAX_CAUSES, f"causes in {column.name!r}", "Merge the rare ones.")
    return pd.Index(causes).get_indexer(labels.categories)[labels.codes], causes


def find_cause(outcome: Outcome, cause: object) -> int:
    """The position of the cause that a user names."""
    if not outcome.causes:
        raise ValueError(ONE_KIND)
    if (name := as_label(cause)) not in outcome.causes:
        fault = "Say which cause." if cause is None else f"There is no cause {cause!r}."
        hint = "" if cause is None else suggestion(name, outcome.causes)
        raise ValueError(f"{fault}{hint} Choose cause= from {listing(outcome.causes, MAX_CAUSES)}.")
    return outcome.causes.index(name)
