"""Reading a formula and a data frame into everything that a model needs."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .coding import Coding, learn_coding
from .columns import (
    Frame,
    as_frame,
    as_numbers,
    empty_rows,
    is_unusable,
    keep_rows,
    read_columns,
    select,
)
from .design import Design, Rows, learn_design
from .formula import parse_formula
from .identifiability import check_within_strata, prior_notes, refuse_copied_times
from .messages import listing, refuse_rows, warn
from .outcome import Outcome, read_outcome, require_events, take_positions
from .slips import refuse_absent_values, refuse_lost_terms, refuse_outcome_as_covariate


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

    def subset(self, positions: ArrayLike | slice) -> "Sample":
        """Take some rows under the same design, as cross-validation does.

        Nothing is learnt or checked again, so a fold may lack a level or hold a constant column.
        `dropped` and `notes` still describe the whole sample.
        """
        rows = take_positions(len(self.rows), positions)
        return replace(
            self,
            frame=self.frame.iloc[rows],
            outcome=self.outcome.subset(rows),
            rows=self.rows[rows],
        )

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
            own = whole.subset(self.rows.strata == at)
            extinct = own.events and own.event[own.time == own.end].all()  # nothing is left to say
            if (last > own.end and not extinct) or first < own.origin:
                spans.append(f"{self.design.strata[at]} ({own.origin:g} to {own.end:g})")
        if spans:
            warn(
                f"This reaches outside the follow-up of the strata {listing(spans)}. Their curves "
                "there come from the other strata and the prior. Ask for times within their "
                "follow-up, or pass extrapolate=True to accept that.",
            )

    def recoded(self, coding: Coding | None = None) -> "Sample":
        """The same sample with a saved `Coding`, or with one that is learnt from its rows."""
        design, weights = self.design, self.outcome.weights * self.outcome.informative
        coding = coding or learn_coding(self.rows.matrix, weights, design.terms, design.reads)
        return replace(self, design=replace(design, coding=coding))


def read_sample(
    formula: str,
    frame: Frame,
    *,
    weights: str | ArrayLike | None = None,
    missing: Literal["raise", "drop"] = "raise",
    saved: bool = False,
) -> Sample:
    """Read and check survival data.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms`` or ``Surv(entry, time, event) ~ terms``.
    frame : DataFrame
        Never changed. Wholly empty rows are ignored.
    weights : str or array_like, optional
        Whole numbers, or the name of a column of them. A row counts as that many repeated rows.
        A Series is matched to the rows by its index, anything else by position.
    missing : {"raise", "drop"}
        What to do with a row whose covariate or stratum is missing or infinite.
    saved : bool
        Whether the data come with a fit, which must open even if its formula has a slip.

    Returns
    -------
    Sample

    Raises
    ------
    ValueError
        If the formula or the data cannot be used. The message names the column, the first few
        rows and the mend.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    parsed = parse_formula(formula)
    frame = as_frame(frame)
    if not saved:
        refuse_lost_terms(formula, frame)
        refuse_outcome_as_covariate(parsed)
    columns = tuple(dict.fromkeys(parsed.outcome_columns + parsed.variables))
    select(frame, columns)

    counts = _read_weights(weights, frame)
    incomplete = np.zeros(len(frame), dtype=bool)
    if missing == "drop":
        incomplete = _find_incomplete(select(frame, parsed.variables), counts > 0)
    keep = (counts > 0) & ~incomplete
    if not keep.any():
        raise ValueError("No rows are left to fit. Give complete rows with weights above zero.")
    kept = keep_rows(frame, keep)

    outcome = read_outcome(parsed, kept, counts[keep])
    require_events(parsed, kept, outcome)
    if not saved:
        refuse_absent_values(parsed, frame[keep])
    # A row censored at its entry must not move the knots or the scaling either.
    design, rows, groups = learn_design(parsed, kept, outcome.weights * outcome.informative)
    notes = prior_notes(outcome, groups, _numeric_columns(design, rows, groups))
    if not saved:
        refuse_copied_times(rows.matrix, design.names, outcome)
    if not saved and design.strata:
        notes += check_within_strata(rows.matrix, rows.strata, _crossed_columns(design))
    weighting = weights if isinstance(weights, str) else weights is not None
    given = pd.Series(counts, frame.index) if weighting is True else None
    reading = int(incomplete.sum()), notes, weighting, missing, given
    return Sample(formula, kept, columns, outcome, design, rows, *reading)


def read_arrays(
    time: ArrayLike, event: ArrayLike, entry: ArrayLike | None, weights: ArrayLike | None
) -> Outcome:
    """Check an outcome given as arrays, by the same rules as a data frame's. Every row stays."""
    given = {"time": time, "event": event, "entry": entry, "weights": weights}
    columns = {name: values for name, values in given.items() if values is not None}
    for name, values in columns.items():
        if np.ndim(values) != 1 or np.shape(values) != np.shape(time):
            raise ValueError(f"{name!r} must be a flat array with one value for each subject.")
    refuse_unaligned(**columns)
    frame = pd.DataFrame({name: pd.Series(values).array for name, values in columns.items()})
    formula = parse_formula(f"Surv({'' if entry is None else 'entry, '}time, event) ~ 1")
    return read_outcome(
        formula, frame, _read_weights(None if weights is None else "weights", frame)
    )


def refuse_unaligned(**columns: Any) -> None:
    """Refuse pandas objects that would be paired by position, though their labels disagree."""
    labelled = {n: x.index for n, x in columns.items() if isinstance(x, pd.Series | pd.DataFrame)}
    for (first, index), (name, other) in pairwise(labelled.items()):
        if not other.equals(index):
            raise ValueError(
                f"The index of {name!r} does not match that of {first!r}. Put them in one order "
                "with .reindex(), or pass .to_numpy() to pair them by position."
            )


def _read_weights(weights: str | ArrayLike | None, frame: pd.DataFrame) -> NDArray[np.int64]:
    """Give the number of times that each row counts, which is zero for an empty row."""
    counts = (~empty_rows(frame)).astype(np.int64)
    if weights is None:
        return counts
    given = _weights_column(weights, frame)[counts > 0]
    column = as_numbers(
        read_columns(select(given.to_frame(), [given.name]), "Give every row a weight.").iloc[:, 0]
    )
    refuse_rows(
        (column < 0) | (column > 2**53 / max(len(frame), 1)) | (column != column.round()),
        column.index,
        f"{column.name!r} is not a whole number of subjects",
        "A weight counts repeats of its row: 0, 1, 2 or more. Sampling weights are not supported.",
    )
    counts[counts > 0] = column.to_numpy()
    return counts


def _weights_column(weights: str | ArrayLike, frame: pd.DataFrame) -> pd.Series:
    if isinstance(weights, str):
        return select(frame, [weights])[weights]
    if isinstance(weights, pd.Series):
        if weights.index.equals(frame.index):
            return weights.rename("weights")
        if not weights.index.is_unique or not frame.index.isin(weights.index).all():
            raise ValueError(
                "The index of 'weights' does not match the data's. "
                "Pass weights.to_numpy() to match them by position."
            )
        return weights.reindex(frame.index).rename("weights")
    if np.shape(weights) != (len(frame),):
        raise ValueError(
            f"'weights' has shape {np.shape(weights)}, but the data have {len(frame)} rows. "
            "Give one weight a row, or the name of a column."
        )
    return pd.Series(weights, index=frame.index, name="weights")


def _find_incomplete(covariates: pd.DataFrame, counted: NDArray[np.bool_]) -> NDArray[np.bool_]:
    gaps = {name: is_unusable(column) & counted for name, column in covariates.items()}
    incomplete = np.any([np.zeros_like(counted), *gaps.values()], axis=0)
    if incomplete.any():
        names = listing(name for name, gap in gaps.items() if gap.any())
        warn(
            f"Dropped {incomplete.sum()} of {counted.sum()} rows for missing or infinite values "
            f"in {names}: {listing(covariates.index[incomplete])}.",
        )
    return incomplete


def _crossed_columns(design: Design) -> dict[str, bool]:
    """For each column, whether its term is an interaction or lies beneath one."""
    products = [reads for term, reads in design.reads.items() if ":" in term]
    return {
        name: any(design.reads[term] <= reads for reads in products)
        for term, span in design.terms.items()
        for name in design.names[span]
    }


def _numeric_columns(
    design: Design, rows: Rows, groups: dict[str, pd.Categorical]
) -> dict[str, NDArray[np.float64]]:
    """Pick out the columns of all terms but lone categorical factors, which go by level."""
    return {
        design.names[position]: rows.matrix[:, position]
        for term, span in design.terms.items()
        if term not in groups
        for position in range(span.start, span.stop)
    }
