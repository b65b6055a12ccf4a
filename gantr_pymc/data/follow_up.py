"""How far the data speak for each kind of row: follow-up ends separately for each factor's levels.

Some level is always the first to run out, by chance or because its members have had their events.
Its follow-up counts as shorter only if several of them would still be at risk, had they been
followed as the others were. The same goes for a late start.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.data.coding import factor_levels
from gantr_pymc.data.design import Design
from gantr_pymc.data.events import event_counts, risk_set_sizes
from gantr_pymc.data.histories import Histories
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.rows import Rows
from gantr_pymc.guards.messages import listing

# Where so many are expected, none is seen once in twenty times. More levels raise the bar.
_MISSED = 3.0
# A question may overstep a level's follow-up by this share of the whole.
_GRACE = 0.05
# An average is extrapolated once this share of its members is.
_SHARE = 0.25


class _Level(NamedTuple):
    """The values of some columns of `Rows.identity`, and when such rows were followed."""

    label: str
    columns: np.ndarray
    values: np.ndarray
    start: float
    end: float


class FollowUp:
    """The follow-up of any rows, given the training rows and the ``frame`` that they came from."""

    def __init__(self, outcome: Outcome, rows: Rows, design: Design, frame: pd.DataFrame) -> None:
        self._outcome, table = outcome.unweighted(), _table(rows)
        factors = list(_factors(rows, design, frame))
        self._missed = _MISSED + np.log(max(sum(codes.max() for _, codes, _ in factors), 1))
        self._short = []
        for columns, codes, describe in factors:
            for members in pd.Series(codes).groupby(codes).indices.values():
                if (span := self.of_subgroup(members)) != (outcome.origin, outcome.end):
                    label, values = describe(members[0]), table[members[0], columns]
                    self._short.append(_Level(label, columns, values, *span))

    def of_subgroup(self, members: np.ndarray) -> tuple[float, float]:
        """When the training rows at these positions were followed."""
        whole, own = self._outcome, self._outcome[members]
        start, end = whole.origin, whole.end
        late, early = np.array([own.origin - start, end - own.end]) > _GRACE * (end - start)
        if not (late or early) or not own.informative.any():
            return start, end
        others = whole[np.setdiff1d(np.arange(len(whole)), members, assume_unique=True)]
        odds = own.headcount / max(others.headcount, 1)
        if late and odds * others.weights @ (others.entry < own.origin) > self._missed:
            start = own.origin
        beyond = odds * risk_set_sizes(others, np.nextafter([own.end], np.inf)).item()
        if early and beyond * _survival(own, own.end) / _survival(others, own.end) > self._missed:
            end = own.end
        return start, end

    def of_rows(self, rows: Rows) -> np.ndarray:
        """The first and last time for each subject: (2, subject)."""
        spans = np.repeat([[self._outcome.origin], [self._outcome.end]], len(rows), axis=1)
        for level, own in self._levels_among(rows):
            spans[0, own] = np.maximum(spans[0, own], level.start)
            if not isinstance(rows, Histories):
                spans[1, own] = np.minimum(spans[1, own], level.end)
        if isinstance(rows, Histories):  # a level matters only while the history is at it
            spells = rows.spells
            ends = self.of_rows(spells.rows)[1]
            ends = np.where(ends < spells.stop, np.maximum(ends, spells.start), np.inf)
            spans[1] = np.minimum(spans[1], [ends[first:last].min() for first, last in rows.span])
        return spans

    def of_average(self, rows: Rows, weights: np.ndarray) -> tuple[float, float]:
        """The first and last time for these rows' weighted average."""
        start, end = (
            np.quantile(times, level, weights=weights, method="inverted_cdf").item()
            for times, level in zip(self.of_rows(rows), (1 - _SHARE, _SHARE), strict=True)
        )
        return start, end

    def refuse_outside(self, spans: np.ndarray, first: ArrayLike, last: ArrayLike) -> None:
        """Refuse times from ``first`` to ``last`` that leave any of the ``spans``, (2, any)."""
        whole = self._outcome.origin, self._outcome.end
        start, end = (spans + np.array([[-1], [1]]) * _GRACE * np.ptp(whole)).clip(*whole)
        left = spans[:, (start > first) | (end < last)]
        if left.size:
            start, end = left[0].max(), left[1].min()
            limits = {start, end} - {*whole}
            named = [each.label for each in self._short if limits & {each.start, each.end}]
            whom = f"the rows with {listing(named)}" if named else "these rows"
            raise ValueError(
                f"Follow-up of {whom} runs only from {start:.12g} to {end:.12g}. Outside that, "
                "their curves come from the other rows and the prior. Ask for times in that range, "
                "or pass extrapolate=True."
            )

    def _levels_among(self, rows: Rows) -> Iterator[tuple[_Level, np.ndarray]]:
        table = _table(rows) if self._short else np.empty(0)
        return ((x, np.isclose(table[:, x.columns], x.values).all(axis=1)) for x in self._short)


def _table(rows: Rows) -> np.ndarray:
    return np.column_stack([rows.strata, rows.matrix])


def _factors(rows: Rows, design: Design, frame: pd.DataFrame) -> Iterator[tuple]:
    """Each one's columns in `_table`, the rows' levels, and a function that names a row's level."""
    if design.strata:
        yield np.zeros(1, int), rows.strata, lambda at: f"stratum {design.strata[rows.strata[at]]}"
    for term, span in design.terms.items():
        if (codes := factor_levels(rows.matrix[:, span])) is not None:
            names = sorted(design.reads[term])

            def describe(at: int, term: str = term, names: list[str] = names) -> str:
                return " and ".join(f"{name} = {frame[name].iloc[at]}" for name in names) or term

            yield 1 + np.arange(span.start, span.stop), codes, describe


def _survival(outcome: Outcome, time: float) -> float:
    """Kaplan-Meier with one more at risk, so that a last event does not take it to zero."""
    times, events = event_counts(replace(outcome, event=outcome.absorbed))
    shares = (events / (risk_set_sizes(outcome, times) + 1))[times <= time]
    return float(np.prod(1 - shares))
