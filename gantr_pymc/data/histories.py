"""Subjects to predict for whose covariates change over time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.columns import as_labels, read_columns, select
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import Expression
from gantr_pymc.data.formula.parsing import SurvivalFormula
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.subjects import join_rows, neighbours, starts_pair_off
from gantr_pymc.data.times import merge_near_ties
from gantr_pymc.guards.messages import listing, refuse_rows

# Each row is computed at the changes of all the others in its batch.
_ROWS_AT_ONCE = 128


class Spells(NamedTuple):
    """Rows that each hold on (start, stop]. A subject's first and last have no outer end."""

    rows: Rows
    start: NDArray[np.float64]
    stop: NDArray[np.float64]


@dataclass(frozen=True, eq=False, kw_only=True)
class Histories(Rows):
    """Each subject's first row, and the ``span``, (n, 2), of its rows among the ``spells``."""

    span: NDArray[np.intp]
    spells: Spells = field(compare=False)

    def by_changes(self) -> dict[tuple[float, ...], list[int]]:
        """The positions of the subjects whose covariates change at each set of times."""
        found: dict[tuple[float, ...], list[int]] = {}
        for at, (first, last) in enumerate(self.span):
            found.setdefault(tuple(self.spells.start[first + 1 : last]), []).append(at)
        return found

    def splice(
        self, curves: Callable[[Rows, np.ndarray], np.ndarray], times: np.ndarray
    ) -> np.ndarray:
        """Add up the rises of the rows' ``curves``, (draws, row, time), each over its own spell."""
        counts, (rows, start, stop) = np.diff(self.span).ravel(), self.spells
        batch = (np.cumsum(counts) - counts) // _ROWS_AT_ONCE
        found = []
        for subjects in np.split(np.arange(len(self)), np.flatnonzero(np.diff(batch)) + 1):
            own = np.concatenate([np.arange(*self.span[at]) for at in subjects])
            ends = np.clip(times, start[own, None], stop[own, None])
            points, places = np.unique(np.c_[start[own].clip(0), ends], return_inverse=True)
            values = np.take_along_axis(curves(rows[own], points), places[None], axis=2)
            rises = values[..., 1:] - np.where(start[own, None] < 0, 0, values[..., :1])
            found.append(np.add.reduceat(rises, np.cumsum(counts[subjects]) - counts[subjects], 1))
        return np.concatenate(found, axis=1)


def read_histories(
    rows: Rows, frame: pd.DataFrame, id: str, formula: SurvivalFormula, training: Outcome
) -> Rows:
    """One entry for each subject of the encoded ``frame``, in the order of their first rows."""
    clocks, dated = _clocks(formula, frame)
    if id not in frame:
        if dated and starts_pair_off(_read_spans(clocks, frame, training)):
            raise ValueError(
                "These rows continue one another. For one curve along their history, add the "
                f"column {id!r}. For a curve for each row, leave out their starts and stops."
            )
        return rows
    ids = select(frame, [id])[id]
    subject = pd.factorize(as_labels(ids, "Every row needs its subject."))[0]
    rows = replace(rows, index=pd.Index(ids))
    if not ids.duplicated().any():
        return rows
    if not dated:
        names = listing(name for part in clocks for name in part.columns)
        raise ValueError(
            f"In {id!r}, {listing(ids[ids.duplicated()].unique())} repeat. For a history, give the "
            f"columns {names} too. For a curve for each row, give each its own {id!r}."
        )

    spans = replace(_read_spans(clocks, frame, training), subject=subject)
    earlier, later = neighbours(spans, np.ones(len(spans), bool))
    refuse_rows(
        spans.entry[later] != spans.time[earlier],
        frame.index[later],
        "A history has a gap or an overlap",
        "To predict, covariates must be known throughout. Start each row where the last stopped.",
    )
    if rows.groups is not None:
        mixed = np.diff(rows.groups[[earlier, later]] == ANY_GROUP, axis=0)[0].any(axis=1)
        mend = "Average over the groups throughout a history, or not at all."
        refuse_rows(mixed, frame.index[later], "A history is averaged in part", mend)
    spans, opening, _ = join_rows(spans, rows)
    first = np.flatnonzero(np.diff(spans.owner, prepend=-1))
    if len(first) == len(spans):
        return rows[opening]
    span = np.column_stack([first, np.append(first[1:], len(spans))])
    start, stop = spans.entry.copy(), spans.time.copy()
    start[span[:, 0]], stop[span[:, 1] - 1] = -np.inf, np.inf
    spells = Spells(rows[opening], start, stop)
    return Histories(**vars(rows[opening[first]]), span=span, spells=spells)


def first_rows(
    frame: pd.DataFrame, id: str, formula: SurvivalFormula, training: Outcome
) -> NDArray[np.intp]:
    """The position of each subject's earliest row, or its topmost if the rows have no times."""
    clocks, dated = _clocks(formula, frame)
    order = np.arange(len(frame))
    if dated:
        order = np.argsort(_read_spans(clocks, frame, training).entry, kind="stable")
    subject = as_labels(select(frame, [id])[id], "Every row needs its subject.").codes
    return np.sort(order[np.unique(subject[order], return_index=True)[1]])


def _clocks(formula: SurvivalFormula, frame: pd.DataFrame) -> tuple[list[Expression], bool]:
    """The start and the stop, and whether the frame has both."""
    clocks = [part for part in (formula.entry, formula.time) if part]
    dated = len(clocks) == 2 and formula.lower is None
    return clocks, dated and all(name in frame for part in clocks for name in part.columns)


def _read_spans(clocks: list[Expression], frame: pd.DataFrame, training: Outcome) -> Outcome:
    """The rows' starts and stops, as an outcome with no events."""
    found = []
    for part in clocks:
        mend = "Every row needs a finite start and stop. The last holds on after its stop."
        plain = read_columns(select(frame, part.columns), mend)
        found.append(training.query(Evaluator(part, plain).column(), extrapolate=True))
    start, stop = merge_near_ties(found, tolerance=training.tolerance)
    refuse_rows(start > stop, frame.index, "The start is after the stop", "Correct those rows.")
    return Outcome(stop, np.zeros(len(frame), bool), start, np.ones(len(frame), np.int64))
