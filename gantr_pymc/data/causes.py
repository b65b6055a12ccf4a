"""Competing causes: reading them, and the outcome that each one's model sees."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.columns import as_label, as_labels
from gantr_pymc.data.events import risk_set_sizes
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.guards.limits import MAX_CAUSES, refuse_over
from gantr_pymc.guards.messages import listing, suggestion, warn

ONE_KIND = (
    "This model has one kind of event. For competing causes, write its left side as "
    'Causes(time, status, censored="code").'
)
_NO_EVENT = re.compile(r"0|no|none|no.?event|event.?free|.*\b(cens\w*|alive|lost).*", re.I)
# A relative gap that is far above rounding error, and below that between any two distinct times.
_MOMENT = 1e-11
# The usual share of those at risk whom other causes take at the time of an event.
_HEAVY_TIES = 0.05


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


def precedence(outcome: Outcome) -> NDArray[np.intp]:
    """The order in which the causes act at a time that they share: the rarest first.

    Counts of several causes among those at risk are multinomial. That is a binomial for the first,
    another for the second among those who are left, and so on. So in any fixed order the causes'
    likelihoods are separate, and exact.
    """
    events = [outcome.of_cause(at) for at in range(len(outcome.causes))]
    lateness = [each.weights @ (each.event * each.time) for each in events]
    return np.lexsort(np.array([lateness, [each.events for each in events]]))


def tie_notes(outcome: Outcome) -> tuple[str, ...]:
    """Say so if the causes share times so heavily that their `precedence` shows in coefficients."""
    events = outcome[outcome.event]
    table = pd.DataFrame({"time": events.time, "cause": events.cause, "count": events.weights})
    everyone, own = (
        table.groupby(x)["count"].transform("sum") for x in ("time", ["time", "cause"])
    )
    others = (everyone - own) / risk_set_sizes(outcome, events.time)
    if np.average(others, weights=events.weights) < _HEAVY_TIES:
        return ()
    order = listing((outcome.causes[at] for at in precedence(outcome)), MAX_CAUSES)
    return (
        f"The causes often share a time, and there they act in the order {order}. So one cause's "
        "coefficients take on some of another's. Report cumulative_incidence or hazard_ratio.",
    )


def facing(outcome: Outcome, at: int) -> tuple[Outcome, NDArray[np.intp]]:
    """What one cause's model is fitted to, and the positions of those rows.

    The other causes are censoring. Those that take `precedence` leave just before a shared time.
    """
    assert outcome.cause is not None
    order, own = precedence(outcome).tolist(), outcome.of_cause(at)
    if not own.events:
        raise ValueError(f"These rows have no event of the cause {outcome.causes[at]!r}.")
    gone = np.isin(outcome.cause, order[: order.index(at)]) & np.isin(own.time, own.time[own.event])
    kept = np.flatnonzero(~gone | (own.time > 0))
    return replace(own, time=own.time * (1 - _MOMENT * gone))[kept], kept
