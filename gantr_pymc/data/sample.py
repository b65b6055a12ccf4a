"""Checked training data, and the views of them that models and checks take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data.coding import Coding, learn_coding
from gantr_pymc.data.columns import Frame, as_frame
from gantr_pymc.data.design import Design
from gantr_pymc.data.events import event_quantiles
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.rows import Rows, distinct_rows, take_positions
from gantr_pymc.guards.messages import listing, warn


class Pooled(NamedTuple):
    """The distinct rows in order of time, and the position among them of each given row."""

    outcome: Outcome
    rows: Rows
    inverse: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked training data.

    Attributes
    ----------
    formula : str
    frame : DataFrame
        A copy of the kept rows, with their index and all of the user's columns.
    columns : tuple of str
        The columns that the formula uses.
    outcome : Outcome
    design : Design
    rows : Rows
        The kept rows, encoded.
    dropped : int
        How many rows were left out for missing covariates.
    notes : tuple of str
        Sentences about effects that the data leave to the prior.
    weighting : str or bool
        The column of weights, or else whether any were given.
    missing : {"raise", "drop"}
    given_weights : Series, optional
        Weights that were not a column, for every row that was given.
    resolved : dict
        A saved model's `SurvivalModel.settings`, where today's defaults would give others.
    """

    formula: str
    frame: pd.DataFrame
    columns: tuple[str, ...]
    outcome: Outcome
    design: Design
    rows: Rows
    dropped: int
    notes: tuple[str, ...]
    weighting: str | bool = False
    missing: Literal["raise", "drop"] = "raise"
    given_weights: pd.Series | None = None
    resolved: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def pooled(self) -> Pooled:
        """Identical rows merged: less work, and the same arithmetic in any order of the rows."""
        first, inverse = distinct_rows(self.outcome, self.rows)
        weights = np.bincount(inverse, self.outcome.weights).astype(np.int64)
        return Pooled(replace(self.outcome[first], weights=weights), self.rows[first], inverse)

    @cached_property
    def probe(self) -> tuple[Rows, np.ndarray]:
        """A few rows and times, spread over covariates and events, that stand for all in checks."""
        first, _ = distinct_rows(self.rows)
        picks = np.unique((np.arange(6) + 0.5) / 6 * len(first) // 1).astype(int)
        return self.rows[first[picks]], event_quantiles(self.outcome, [0.1, 0.3, 0.5, 0.7, 0.9])

    def subset(self, positions: ArrayLike | slice) -> "Sample":
        """Take some rows under the same design, as cross-validation does.

        Nothing is learnt or checked again, so a fold may lack a level or hold a constant column.
        `dropped` and `notes` still describe the whole sample.
        """
        rows = take_positions(len(self.rows), positions)
        return replace(
            self,
            frame=self.frame.iloc[rows],
            outcome=self.outcome[rows],
            rows=self.rows[rows],
        )

    def repeated(self) -> "Sample":
        """One row for each subject, so that every weight is one."""
        subjects = self.subset(np.arange(len(self.rows)).repeat(self.outcome.weights))
        ones = np.ones(len(subjects.rows), np.int64)
        return replace(subjects, outcome=replace(subjects.outcome, weights=ones))

    def weights_for(self, data: Frame) -> str | np.ndarray | None:
        """The weights under which other data are read as these were."""
        if isinstance(self.weighting, str) or not self.weighting:
            return self.weighting or None
        index = as_frame(data).index
        if self.given_weights is not None and index.equals(self.given_weights.index):
            return self.given_weights.to_numpy()
        if not index.equals(self.frame.index):
            raise ValueError(
                "The model's weights are not a column, so they cannot follow other rows. "
                "Pass weights= too, or weights=None."
            )
        return self.outcome.weights

    def warn_outside_strata(self, strata: np.ndarray, first: float, last: float) -> None:
        """Say which of these strata were not followed over the times from ``first`` to ``last``."""
        whole, spans = self.outcome, []
        for at in np.unique(strata) if self.design.strata else ():
            own = whole[self.rows.strata == at]
            extinct = own.events and own.event[own.time == own.end].all()  # nothing is left to say
            if (last > own.end and not extinct) or first < own.origin:
                spans.append(f"{self.design.strata[at]} ({own.origin:g} to {own.end:g})")
        if spans:
            warn(
                f"This reaches outside the follow-up of the strata {listing(spans)}. Their curves "
                "there come from the other strata and the prior. Ask for times within their "
                "follow-up, or pass extrapolate=True to accept that.",
            )

    def as_saved(self, coding: Coding, resolved: Mapping[str, Any]) -> "Sample":
        """The same rows under the defaults that a saved model had."""
        return replace(self, design=replace(self.design, coding=coding), resolved=resolved)

    def as_new(self) -> "Sample":
        """The same rows under today's defaults."""
        design, weights = self.design, self.outcome.weights * self.outcome.informative
        return self.as_saved(
            learn_coding(self.rows.matrix, weights, design.terms, design.reads), {}
        )
