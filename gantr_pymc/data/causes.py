"""Competing causes: reading them, and finding the one that a user names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.labels import as_label, find_labels
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.guards.limits import MAX_CAUSES, refuse_over
from gantr_pymc.guards.messages import listing, suggestion

ONE_KIND = (
    "This model has one kind of event. For competing causes, write its left side as "
    'Causes(time, status, censored="code").'
)


def read_causes(status: pd.Series, censored: Sequence[str]) -> tuple[NDArray[np.int64], tuple]:
    """Each label's cause, which is -1 for the ``censored`` ones, and the causes' names."""
    labels = status.array
    causes = tuple(each for each in labels.categories if each not in censored)
    if len(causes) < 2:
        raise ValueError(
            f"Causes needs two or more kinds of event in {status.name!r}. Its values are "
            f"{listing(labels.categories, 20)}. For one kind, write Surv(time, status == value)."
        )
    refuse_over(len(causes), MAX_CAUSES, f"causes in {status.name!r}", "Merge the rare ones.")
    return find_labels(labels.categories, causes)[labels.codes], causes


def find_cause(outcome: Outcome, cause: object) -> int:
    """The position of the cause that a user names."""
    if not outcome.causes:
        raise ValueError(ONE_KIND)
    if (name := as_label(cause)) not in outcome.causes:
        fault = "Say which cause." if cause is None else f"There is no cause {cause!r}."
        hint = "" if cause is None else suggestion(name, outcome.causes)
        raise ValueError(f"{fault}{hint} Choose cause= from {listing(outcome.causes, MAX_CAUSES)}.")
    return outcome.causes.index(name)
