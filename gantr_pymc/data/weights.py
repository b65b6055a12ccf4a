"""Weights that count repeats of a row, and sampling weights, which have no scale of their own."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data.columns import as_numbers, per_row, read_columns, select
from gantr_pymc.data.events import event_counts, risk_set_sizes
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.guards.messages import refuse_rows

# Fractional weights are multiples of this, so that their sums are exact in any order and scale.
_GRAIN = 2.0**-24


def read_weights(
    weights: str | ArrayLike | None,
    frame: pd.DataFrame,
    filled: NDArray[np.bool_],
    *,
    sampling: bool = False,
) -> NDArray:
    """Each row's count or ``sampling`` weight, which is zero unless the row is ``filled``."""
    found = filled.astype(float if sampling else np.int64)
    if weights is None:
        return found
    given = per_row("sampling_weights" if sampling else "weights", weights, frame)[filled]
    plain = read_columns(select(given.to_frame(), [given.name]), "Give every row a weight.")
    column = as_numbers(plain.iloc[:, 0])
    if sampling:
        refuse_rows(column < 0, column.index, f"{column.name!r} is negative", "Give zero or more.")
    else:
        refuse_rows(
            (column < 0) | (column > 2**53 / max(len(frame), 1)) | (column != column.round()),
            column.index,
            f"{column.name!r} is not a whole number of subjects",
            "A weight counts repeats of its row: 0, 1, 2 or more. For sampling or propensity "
            "weights, use sampling_weights=.",
        )
    found[filled] = column.to_numpy()
    return found


def discounted(outcome: Outcome, shares: ArrayLike) -> Outcome:
    """The outcome with each subject counting only for this share of one."""
    weights = np.maximum(np.round(outcome.weights * np.asarray(shares) / _GRAIN), 1) * _GRAIN
    return replace(outcome, weights=weights, repeats=outcome.counts)


def with_sampling_weights(outcome: Outcome, weights: np.ndarray) -> Outcome:
    """The outcome under these weights, scaled to the information that they leave.

    With martingale residuals M, the scale makes sum(w M^2) = sum(w^2 M^2). That is Kish's effective
    size, but among those who tell of the hazard, so it suits case-cohort samples too.
    """
    relative = discounted(outcome, weights / weights.mean())
    times, events = event_counts(relative)
    totals = np.append(0, np.cumsum(events / risk_set_sizes(relative, times)))
    first, last = totals[times.searchsorted([outcome.start, outcome.time], "right")]
    terms = relative.weights * ((outcome.event - (last - first)) ** 2 + 1e-9)
    return discounted(outcome, relative.weights / np.average(relative.weights, weights=terms))
