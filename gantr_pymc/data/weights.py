"""Weights that count repeats of a row, and sampling weights, which have no scale of their own."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data.columns import as_numbers, per_row, read_columns, select
from gantr_pymc.data.events import event_counts, risk_set_sizes
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.rows import Rows, distinct_rows
from gantr_pymc.guards.messages import refuse_rows

# Fractional weights are multiples of this, so that their sums are exact in any order and scale.
_GRAIN = 2.0**-24
# All but this share of the events count for at least so much of one, beside the prior.
_LIGHT_SHARE, _LEAST_WORTH = 0.1, 0.5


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
    """The outcome with its own weights times these, scaled to the information that they leave.

    With martingale residuals M, the scale makes sum(w M^2) = sum(w^2 M^2). That is Kish's effective
    size, but among those who tell of the hazard, so it suits case-cohort samples too.
    """
    relative = discounted(outcome, weights / weights.mean())
    times, events = event_counts(relative)
    totals = np.append(0, np.cumsum(events / risk_set_sizes(relative, times)))
    first, last = totals[times.searchsorted([outcome.start, outcome.time], "right")]
    terms = relative.weights * ((outcome.event - (last - first)) ** 2 + 1e-9)
    return discounted(relative, 1 / np.average(relative.weights / relative.counts, weights=terms))


def stabilised(outcome: Outcome, rows: Rows) -> Outcome:
    """Sampling weights without the part that the covariates predict (Robins and others, 2000).

    A group that was oversampled then counts for as many subjects as it has.
    """
    table = pd.DataFrame(np.column_stack([np.log(outcome.weights / outcome.counts), rows.matrix]))
    logs, *columns = (table - table.groupby(rows.strata).transform("mean")).to_numpy().T
    centred = np.reshape(columns, (-1, len(logs))).T
    unexplained = logs - centred @ np.linalg.lstsq(centred, logs)[0]
    return with_sampling_weights(outcome.unweighted(), np.exp(unexplained))


def for_likelihood(outcome: Outcome, rows: Rows) -> Outcome:
    """Sampling weights under which no group's data yield to the prior just for being oversampled.

    If each kind of row has a hazard of its own, stabilising does not change what is estimated.
    Otherwise it would, so all the weights are raised together until the light ones count.
    """
    stable = stabilised(outcome, rows)
    kinds = len(distinct_rows(rows.plain())[0])
    if kinds <= rows.matrix.shape[1] + len(np.unique(rows.strata)):
        return stable
    light = np.quantile((outcome.weights / stable.weights)[outcome.event], _LIGHT_SHARE)
    return discounted(outcome, max(_LEAST_WORTH / light, 1))
