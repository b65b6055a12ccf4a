"""Subjects to predict for whose covariates change over time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.columns import read_columns, select
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import Expression
from gantr_pymc.data.formula.parsing import SurvivalFormula
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.subject_checks import read_ids, starts_pair_off
from gantr_pymc.data.subjects import join_rows, neighbours
from gantr_pymc.data.times import merge_near_ties
from gantr_pymc.guards.messages import listing, refuse_rows

# Each row is computed at the changes of all the others in its batch. So larger batches make fewer
# calls, and waste more work.
_ROWS_AT_ONCE = 24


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

    def with_columns(self, columns: NDArray[np.intp]) -> Self:
        spells = self.spells._replace(rows=self.spells.rows.with_columns(columns))
        return replace(super().with_columns(columns), spells=spells)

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
        rows, start, stop = self.spells
        asked, places = np.unique(times, return_inverse=True)
        counts = np.diff(self.span).ravel()
        owners = np.arange(len(self)).repeat(counts)
        spells = np.arange(len(owners)) + (self.span[:, 1] - counts.cumsum())[owners]
        begun = start[spells] < asked[-1]
        owners, spells = owners[begun], spells[begun]
        opens, closes = (asked.searchsorted(each, "right") for each in (start, stop))
        found = total = np.empty(0)
        for at in range(0, len(spells), _ROWS_AT_ONCE):
            batch = spells[at : at + _ROWS_AT_ONCE]
            ends = np.array([start[batch], stop[batch]]).clip(0, asked[-1])
            points = np.union1d(ends, asked[opens[batch].min() : closes[batch].max()])
            values, (first, last) = curves(rows[batch], points), points.searchsorted(ends)
            if not at:
                found = np.empty((len(values), len(self), len(asked)))
            for row, (owner, spell) in enumerate(zip(owners[at:], batch, strict=False)):
                # What the subject has gathered, less what this row's curve has by its start.
                shift = 0 if start[spell] < 0 else total - values[:, row, first[row], None]
                inside = slice(opens[spell], closes[spell])
                found[:, owner, inside] = shift + values[:, row, points.searchsorted(asked[inside])]
                total = shift + values[:, row, last[row], None]
        return found[..., places]


def read_histories(
    rows: Rows, frame: pd.DataFrame, id: str, formula: SurvivalFormula, training: Outcome
) -> Rows:
    """One entry for each subject of the encoded ``frame``, in the order of their first rows."""
    bounds, dated = _start_and_stop(formula, frame)
    if id not in frame:
        if dated and starts_pair_off(_read_spans(bounds, frame, training)):
            raise ValueError(
                "These rows continue one another. For one curve along their history, add the "
                f"column {id!r}. For a curve for each row, leave out their starts and stops."
            )
        return rows
    ids = select(frame, [id])[id]
    subject = pd.factorize(read_ids(ids))[0]
    rows = replace(rows, index=pd.Index(ids))
    if not (repeated := pd.Series(subject).duplicated().to_numpy()).any():
        return rows
    if not dated:
        names = listing(name for part in bounds for name in part.columns)
        raise ValueError(
            f"In {id!r}, {listing(ids[repeated].unique())} repeat. For a history, give the "
            f"columns {names} too. For a curve for each row, give each its own {id!r}."
        )

    spans = replace(_read_spans(bounds, frame, training), subject=subject)
    earlier, later = neighbours(spans, np.ones(len(spans), bool))
    fault = "A history has a gap or an overlap"
    mend = "To predict, covariates must be known throughout. Start each row where the last stopped."
    refuse_rows(spans.entry[later] != spans.time[earlier], frame.index[later], fault, mend)
    if rows.groups is not None:
        mixed = np.diff(rows.groups[[earlier, later]] == ANY_GROUP, axis=0)[0].any(axis=1)
        mend = "Average over the groups throughout a history, or not at all."
        fault = "A history switches between one group and the average over groups"
        refuse_rows(mixed, frame.index[later], fault, mend)
    if rows.groups is not None and rows.loadings is not None:
        moved = (rows.loadings[earlier] != rows.loadings[later]) & (rows.groups[later] == ANY_GROUP)
        fault = (
            "A covariate with a random slope changes, in a history that is averaged over groups,"
        )
        refuse_rows(moved.any(axis=1), frame.index[later], fault, "Name a group, or a new one.")
    # As in training, a value that is replaced at once never holds.
    held = np.setdiff1d(np.arange(len(spans)), earlier[~spans.informative[earlier]])
    rows = rows[held]
    spans, opening, _ = join_rows(spans[held], rows)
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
    """The position of each subject's earliest row of any length, or else of its topmost."""
    bounds, dated = _start_and_stop(formula, frame)
    order = np.arange(len(frame))
    if dated:
        spans = _read_spans(bounds, frame, training)
        order = np.lexsort([spans.entry, ~spans.informative])
    subject = read_ids(select(frame, [id])[id]).array.codes
    return np.sort(order[np.unique(subject[order], return_index=True)[1]])


def _start_and_stop(formula: SurvivalFormula, frame: pd.DataFrame) -> tuple[list[Expression], bool]:
    """The start and the stop, and whether the frame has both."""
    bounds = [part for part in (formula.entry, formula.time) if part]
    dated = len(bounds) == 2 and formula.lower is None
    return bounds, dated and all(name in frame for part in bounds for name in part.columns)


def _read_spans(bounds: list[Expression], frame: pd.DataFrame, training: Outcome) -> Outcome:
    """The rows' starts and stops, as an outcome with no events."""
    found = []
    for part in bounds:
        mend = "Every row needs a finite start and stop. The last holds on after its stop."
        plain = read_columns(select(frame, part.columns), mend)
        found.append(training.query(Evaluator(part, plain).column(), extrapolate=True))
    start, stop = merge_near_ties(found, tolerance=training.tolerance)
    refuse_rows(start > stop, frame.index, "The start is after the stop", "Correct those rows.")
    return Outcome(stop, np.zeros(len(frame), bool), start, np.ones(len(frame), np.int64))
