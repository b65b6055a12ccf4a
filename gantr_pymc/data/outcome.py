"""The left side of a formula: who was at risk when, and who had the event."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api.types import infer_dtype

from .columns import as_numbers, read_columns, select
from .evaluator import Evaluator
from .events import read_events
from .formula import SurvivalFormula
from .levels import find_levels
from .messages import listing, refuse_rows
from .times import DOUBLE_TOLERANCE, merge_near_ties, snap, tolerance_for


@dataclass(frozen=True, eq=False)
class Outcome:
    """Right-censored times, with delayed entry and case weights.

    A row is at risk on ``(entry, time]``, or on ``[0, time]`` if its entry is zero.

    Attributes
    ----------
    time : ndarray of float64, shape (n,)
        When each row had the event or was censored.
    event : ndarray of bool, shape (n,)
    entry : ndarray of float64, shape (n,)
        Zeros without delayed entry.
    weights : ndarray of int64, shape (n,)
        How many subjects each row stands for.
    unit : str or None
        ``"days"`` if the times came as timedeltas, and otherwise unknown.
    label : str
        A name for the time axis.
    tolerance : float
        The relative rounding error within which two times are one.
    """

    time: NDArray[np.float64]
    event: NDArray[np.bool_]
    entry: NDArray[np.float64]
    weights: NDArray[np.int64]
    unit: str | None = None
    label: str = "time"
    tolerance: float = DOUBLE_TOLERANCE

    def __len__(self) -> int:
        return len(self.time)

    @property
    def informative(self) -> NDArray[np.bool_]:
        """Which rows add something: all but those censored at their entry."""
        return self.event | (self.time > self.entry)

    @property
    def origin(self) -> float:
        """The first entry, or 0.0 without delayed entry."""
        return float(self.entry[self.informative].min(initial=self.end))

    @property
    def end(self) -> float:
        """The last follow-up."""
        return float(self.time[self.informative].max(initial=0.0))

    @property
    def events(self) -> int:
        """The weighted number of events."""
        return int(self.weights[self.event].sum())

    @property
    def exposure(self) -> float:
        """The weighted total time at risk."""
        return float(self.weights @ (self.time - self.entry))

    def subset(self, positions: ArrayLike | slice) -> "Outcome":
        """Take the rows at these positions."""
        rows = take_positions(len(self), positions)
        return replace(
            self,
            time=self.time[rows],
            event=self.event[rows],
            entry=self.entry[rows],
            weights=self.weights[rows],
        )

    def query(self, times: ArrayLike, *, extrapolate: bool | None = None) -> NDArray[np.float64]:
        """Read the times at which a user asks for a result.

        Parameters
        ----------
        times : scalar or array_like
            Numbers in the data's unit, or timedeltas if the data's times were timedeltas.
        extrapolate : bool, optional
            Whether to accept times before `origin` or beyond `end`. If the user had no say, they
            are refused with no mention of this option.

        Returns
        -------
        ndarray of float64, one-dimensional
            The times in their given order. One that differs from an observed time only by
            rounding error becomes that time, so that it falls on the right side of a jump.
        """
        if np.ndim(times) > 1 or np.size(times) == 0:
            raise ValueError("'times' must be one time or a flat list of at least one.")
        given = pd.Series(times if np.ndim(times) else np.atleast_1d(times), name="times")
        if infer_dtype(given) == "boolean":
            raise ValueError("'times' must hold numbers or timedeltas, not true and false.")
        column = read_columns(select(given.to_frame(), ["times"]), "Ask for finite times.")["times"]
        if column.dtype.kind == "m" and self.unit != "days":
            raise ValueError(
                f"'times' holds timedeltas, but the unit of {self.label!r} is unknown. "
                "Give numbers in the unit of the data."
            )
        tolerance = max(self.tolerance, tolerance_for(given.dtype))
        values = snap(as_numbers(column).to_numpy(), np.append(self.time, self.entry), tolerance)
        if (values < 0).any():
            raise ValueError(f"Times cannot be negative, but got {listing(values[values < 0])}.")
        outside = values[(values < self.origin) | (values > self.end)]
        if outside.size and not extrapolate:
            other = "" if extrapolate is None else ", or pass extrapolate=True"
            raise ValueError(
                f"Follow-up runs from {self.origin:.12g} to {self.end:.12g}, which leaves out "
                f"{listing(outside)}. Ask for times in that range{other}."
            )
        return values


def take_positions(length: int, positions: ArrayLike | slice) -> NDArray[np.intp]:
    """Turn a slice, a mask, one position or several into a flat array of positions."""
    if not isinstance(positions, slice) and np.size(positions) == 0:
        return np.empty(0, dtype=np.intp)
    key = positions if isinstance(positions, slice) else np.atleast_1d(positions)
    return np.arange(length)[key]


def read_outcome(
    formula: SurvivalFormula, frame: pd.DataFrame, weights: NDArray[np.int64]
) -> Outcome:
    """Compute and check the arguments of ``Surv``."""
    given = select(frame, formula.outcome_columns)
    plain = read_columns(
        given,
        "Every row needs its outcome. Fill it in, or leave out subjects who were never followed.",
    )
    clocks = [part for part in (formula.entry, formula.time) if part]
    columns = [Evaluator(part, plain).column() for part in clocks]
    tolerance = tolerance_for(*(given[name].dtype for part in clocks for name in part.columns))

    merged = merge_near_ties([_read_times(column) for column in columns], tolerance=tolerance)
    for column, values in zip(columns, merged, strict=True):
        mend = "Times count from an origin, so they must be zero or more."
        refuse_rows(values < 0, frame.index, f"{column.name!r} is negative", mend)
    time = merged[-1]
    entry = merged[0] if formula.entry else np.zeros_like(time)
    event = read_events(formula, plain)

    entry_name, time_name = columns[0].name, columns[-1].name
    in_days = columns[-1].dtype.kind == "m"
    if entry.any() and (columns[0].dtype.kind == "m") != in_days:
        raise ValueError(
            f"Only one of {entry_name!r} and {time_name!r} holds timedeltas. "
            "Give both as timedeltas, or both as numbers in one unit."
        )
    refuse_rows(
        entry > time,
        frame.index,
        f"The entry {entry_name!r} is after the exit {time_name!r}",
        "Correct those rows, and check the order: Surv(entry, time, event).",
    )
    refuse_rows(
        event & (entry == time) & (entry > 0),
        frame.index,
        f"An event at {time_name!r} falls on the entry {entry_name!r}",
        "A subject is at risk only after entry. If the row continues an earlier one, move the "
        "event to that. Otherwise make the entry a little earlier.",
    )
    unit, label = ("days", f"{time_name} (days)") if in_days else (None, str(time_name))
    return Outcome(time, event, entry, weights, unit, label, tolerance)


def _read_times(column: pd.Series) -> NDArray[np.float64]:
    if column.dtype == bool:
        raise ValueError(
            f"{column.name!r} holds true and false, not times. Check the order: Surv(time, event)."
        )
    values = as_numbers(column).to_numpy()
    fault = f"{column.name!r} is undefined or infinite"
    refuse_rows(~np.isfinite(values), column.index, fault, "Give every row a finite time.")
    return values


def require_events(formula: SurvivalFormula, frame: pd.DataFrame, outcome: Outcome) -> None:
    """Refuse an outcome that no model can be fitted to."""
    if not outcome.event.any():
        held = "".join(
            f" {name!r} holds {listing(find_levels(frame[name]), 10)}."
            for name in formula.event.columns
        )
        raise ValueError(
            f"There are no events: {formula.event.label!r} is 0 or false in every row.{held} "
            "Check how events are coded."
        )
    if outcome.exposure == 0:
        raise ValueError(f"Nobody is followed for any time: {outcome.label!r} is always zero.")
