"""Subjects who have several rows: ordering their rows, and joining those that continue."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.rows import Rows


def neighbours(outcome: Outcome, among: np.ndarray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of each of these rows that its subject follows up, and of the next row."""
    order = in_order(outcome)
    order = order[among[order]]
    same = np.diff(outcome.owner[order]) == 0
    return order[:-1][same], order[1:][same]


def count_once(outcome: Outcome, covariates: pd.DataFrame) -> NDArray[np.int64]:
    """Weights under which each subject's values count once, however its rows are cut.

    A row that is censored at its entry does not count.
    """
    counted = outcome.informative.copy()
    if outcome.subject is not None:
        codes = [outcome.subject, *(pd.factorize(x)[0] for _, x in covariates.items())]
        counted[counted] = ~pd.DataFrame(np.transpose(codes)[counted]).duplicated().to_numpy()
    return outcome.counts * counted


def join_rows(
    outcome: Outcome, rows: Rows | None = None
) -> tuple[Outcome, NDArray[np.intp], NDArray[np.intp]]:
    """Join each row to the one that it continues, if their encoded ``rows`` are the same.

    Returns the joined outcome, the position of each one's first row, and each row's place in it.
    """
    if outcome.subject is None:
        return outcome, np.arange(len(outcome)), np.arange(len(outcome))
    order = in_order(outcome)
    before, after = outcome[order[:-1]], outcome[order[1:]]
    continues = (before.subject == after.subject) & (before.time == after.entry) & ~before.event
    continues &= before.weights == after.weights
    if rows is not None:
        continues &= ~np.diff(rows.identity()[order], axis=0).any(axis=1)
    return _joined(outcome, order, continues)


def whole_follow_up(outcome: Outcome) -> tuple[Outcome, NDArray[np.intp]]:
    """Each subject from its first entry to its last exit, and the position of its first row."""
    # A row of no length after the event must not be taken for the last.
    order = in_order(outcome)
    followed = np.bincount(outcome.owner, outcome.informative)[outcome.owner] > 0
    order = order[(outcome.informative | ~followed)[order]]
    joined, first, _ = _joined(outcome, order, np.diff(outcome.owner[order]) == 0)
    return replace(joined, subject=None), first


def in_order(outcome: Outcome) -> NDArray[np.intp]:
    """The rows' positions by subject, and then by time."""
    return np.lexsort([outcome.time, outcome.entry, outcome.owner])


def _joined(
    outcome: Outcome, order: np.ndarray, continues: np.ndarray
) -> tuple[Outcome, NDArray[np.intp], NDArray[np.intp]]:
    opens, places = np.append(True, ~continues), np.zeros(len(outcome), np.intp)
    places[order] = np.cumsum(opens) - 1
    first, last = order[opens], order[np.roll(opens, -1)]
    return replace(outcome[last], entry=outcome.entry[first]), first, places
