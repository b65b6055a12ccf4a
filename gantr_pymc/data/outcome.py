"""Who was at risk when, and who had the event."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api.types import infer_dtype

from gantr_pymc.data.columns import as_numbers, read_columns, select
from gantr_pymc.data.rows import PerRow
from gantr_pymc.data.times import DOUBLE_TOLERANCE, snap, tolerance_for, unit_named
from gantr_pymc.data.transitions import RECURRENCE, Transitions
from gantr_pymc.guards.messages import listing


@dataclass(frozen=True, eq=False)
class Outcome(PerRow):
    """When each row was at risk and how that ended, with case weights.

    A row is at risk on ``(entry, time]``, or on ``[0, time]`` if its entry is zero.

    Attributes
    ----------
    time : ndarray of float64, shape (n,)
        When each row had the event or was censored. For an interval, its upper end.
    event : ndarray of bool, shape (n,)
    entry : ndarray of float64, shape (n,)
        Zeros without delayed entry.
    weights : ndarray, shape (n,)
        What each row counts for. Without ``repeats``, that is a whole number of subjects.
    unit : str or None
        ``"days"`` if the times came as timedeltas, and otherwise unknown.
    label : str
        A name for the time axis.
    tolerance : float
        The relative rounding error within which two times are one.
    subject : ndarray of int64, shape (n,), optional
        With ``id=``, a number for whose row each is.
    kind : str
        The function on the formula's left side, or ``"recurrent"``. `outcomes.kind_of` reads it.
    transitions : Transitions
    cause : ndarray of int64, shape (n,), optional
        Where there are several transitions, the position of each row's, and -1 for no event.
    state, entered : ndarray, shape (n,), optional
        With ``States``, the state that each row is in, and the time at which its subject entered
        that, which is NaN if it is unknown.
    terminal : ndarray of bool, shape (n,), optional
        Which rows end in the death that stops a recurrence. They may end in an event too.
    lower : ndarray of float64, shape (n,), optional
        With ``Interval``, the last time at which the event had not happened. It is ``time`` where
        that is exact or censored.
    repeats : ndarray of int64, shape (n,), optional
        How many subjects each row stands for, where the weights are fractions.
    """

    time: NDArray[np.float64]
    event: NDArray[np.bool_]
    entry: NDArray[np.float64]
    weights: NDArray = field(compare=False)
    unit: str | None = None
    label: str = "time"
    tolerance: float = DOUBLE_TOLERANCE
    subject: NDArray[np.int64] | None = field(default=None, compare=False)
    kind: str = "Surv"
    transitions: Transitions = field(default_factory=Transitions)
    cause: NDArray[np.int64] | None = None
    state: NDArray[np.int64] | None = None
    entered: NDArray[np.float64] | None = field(default=None, compare=False)
    terminal: NDArray[np.bool_] | None = None
    lower: NDArray[np.float64] | None = None
    repeats: NDArray[np.int64] | None = field(default=None, compare=False)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Several as one, in which every row is its own subject."""
        if parts[1:]:
            bounded = any(each.lower is not None for each in parts)
            parts = [
                replace(x, lower=x.left if bounded else None, repeats=x.counts, subject=None)
                for x in parts
            ]
        return super().stacked(parts)

    @property
    def counts(self) -> NDArray[np.int64]:
        """How many subjects each row stands for."""
        return self.weights if self.repeats is None else self.repeats

    def with_counts(self, counts: NDArray[np.int64]) -> Self:
        """The same rows for so many subjects each, who weigh what they did."""
        if self.repeats is None:
            return replace(self, weights=counts)
        return replace(self, weights=self.weights / self.repeats * counts, repeats=counts)

    def unweighted(self) -> Self:
        """The same rows, with each subject counting for one."""
        return replace(self, weights=self.counts, repeats=None)

    def tempered(self) -> Self:
        """The same with its heavier subjects counting for about one, for tests that assume that."""
        each = self.weights / self.counts.clip(1)
        heavy = np.sqrt(self.counts @ each**4 / max(self.counts @ each**2, 1e-300))
        if self.repeats is None or heavy <= 1:
            return self
        # By a short binary fraction, so that sums of weights stay exact.
        return replace(self, weights=self.weights * np.ceil(256 / heavy) / 256)

    @property
    def time_unit(self) -> str | None:
        """The unit of the times, if their type or their name gives it."""
        return self.unit or unit_named(self.label)

    @property
    def causes(self) -> tuple[str, ...]:
        """The names of the transitions, if there are several."""
        return self.transitions.names

    @property
    def recurrent(self) -> bool:
        """Whether a subject goes on after an event, as it was before."""
        return self.kind in ("recurrent", "terminal")

    @property
    def transition(self) -> NDArray[np.int64]:
        """The position of the transition in which each row ends, or -1."""
        return self.event - 1 if self.cause is None else self.cause

    @property
    def absorbed(self) -> NDArray[np.bool_]:
        """Which rows end in a final state."""
        if self.terminal is not None:
            return self.terminal
        table = self.transitions
        return self.event & np.isin(table.targets, table.final)[self.transition]

    @property
    def source(self) -> NDArray[np.int64]:
        """The state that each row is in."""
        return np.zeros(len(self), np.int64) if self.state is None else self.state

    @property
    def left(self) -> NDArray[np.float64]:
        """The lower bound of each row's time, which is that time unless it is interval-censored."""
        return self.time if self.lower is None else self.lower

    @property
    def owner(self) -> NDArray[np.int64]:
        """Each row's subject, numbered from zero with no gaps. Without ``id=``, each is its own."""
        if self.subject is None:
            return np.arange(len(self))
        return np.unique(self.subject, return_inverse=True)[1]

    @property
    def headcount(self) -> int:
        """The number of subjects."""
        if self.subject is None:
            return int(self.counts.sum())
        return int(self.counts[np.unique(self.subject, return_index=True)[1]].sum())

    @property
    def interval_censored(self) -> NDArray[np.bool_]:
        """Which rows have an event that is only known to lie in an interval."""
        return self.left < self.time

    @property
    def start(self) -> NDArray[np.float64]:
        """Each row is at risk strictly after this time. See `at_risk_after`."""
        return at_risk_after(self.entry)

    @property
    def informative(self) -> NDArray[np.bool_]:
        """Which rows add something: all but those censored at their entry."""
        ends = self.event if self.terminal is None else self.event | self.terminal
        return ends | (self.time > self.entry)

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
        """The weighted number of events, rounded up."""
        return int(np.ceil(self.weights[self.event].sum()))

    @property
    def exposure(self) -> float:
        """The weighted total time at risk."""
        return float(self.weights @ (self.time - self.entry))

    def after(self, landmark: float | None) -> Self:
        """The same rows, followed from ``landmark`` only. Those who left before it add nothing."""
        if landmark is None:
            return self
        entry = np.minimum(np.maximum(self.entry, landmark), self.time)
        later = self.time > landmark
        terminal = None if self.terminal is None else self.terminal & later
        return replace(self, entry=entry, event=self.event & later, terminal=terminal)

    def of_cause(self, at: int) -> Self:
        """The same rows, in which only that one of the causes is an event."""
        plain = replace(self, cause=None, state=None, entered=None, terminal=None)
        if self.terminal is not None and at == 0:
            return replace(plain, kind="recurrent", transitions=RECURRENCE)
        event = self.transition == at if self.terminal is None else self.terminal
        return replace(plain, event=event, kind="Surv", transitions=Transitions())

    def at_risk_of(self, at: int) -> NDArray[np.intp]:
        """The positions of the rows that are in the state which that transition leaves."""
        return np.flatnonzero(self.source == self.transitions.sources[at])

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
        observed = np.concatenate([self.time, self.entry, self.left[self.interval_censored]])
        values = snap(as_numbers(column).to_numpy(), observed, tolerance)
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


def at_risk_after(entry: ArrayLike) -> NDArray[np.float64]:
    """The entry, or minus infinity for an entry of zero, which is at risk of events at zero."""
    return np.where(np.greater(entry, 0), entry, -np.inf)
