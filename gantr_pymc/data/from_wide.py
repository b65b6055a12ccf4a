"""From a trial's usual table, with one row for each person, to the rows that ``States`` reads."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from gantr_pymc.data.codes import may_be_reversed
from gantr_pymc.data.columns import (
    Frame,
    as_frame,
    as_numbers,
    empty_rows,
    is_flag,
    read_columns,
    select,
)
from gantr_pymc.data.times import merge_near_ties, tolerance_for
from gantr_pymc.guards.messages import listing, refuse_rows

CENSORED = "censored"


def to_states(
    data: Frame,
    events: Mapping[str, tuple[str, str] | str],
    *,
    final: str | Sequence[str] | None = None,
    id: str | None = None,
    same_day: float = 0,
) -> pd.DataFrame:
    """Turn one row for each person, with a time and a flag for each event, into rows of states.

    A person is followed until a final event, or else until that event's time of censoring.

    Parameters
    ----------
    data : DataFrame
        Never changed.
    events : dict
        For each state's name, the columns of its time and of its flag, which is 1 if it happened.
        A time alone will do for an event whose time is empty where it did not happen.
    final : str or list of str, optional
        The states that end follow-up. By default, the last of the ``events``.
    id : str, optional
        The column that names each person. By default it is ``"id"``, and is made if need be.
    same_day : float
        The rule for two events at one time. By default the person goes straight to the one that
        is listed later, and a final one counts as later than any other. With a length of time, such
        as half a day, the earlier one is kept, that long before.

    Returns
    -------
    DataFrame
        ``start``, ``stop`` and ``state``, with ``"censored"`` for no event, beside the columns that
        ``events`` does not name.

    Examples
    --------
    >>> people = pd.DataFrame({"relapse": [3, None], "last": [5, 4], "died": [1, 0]})
    >>> rows = gantr.to_states(people, {"relapse": "relapse", "death": ("last", "died")})
    >>> rows.to_numpy().tolist()
    [[1, 0.0, 3.0, 'relapse'], [1, 3.0, 5.0, 'death'], [2, 0.0, 4.0, 'censored']]
    """
    frame, (names, is_final) = as_frame(data), _in_order(events, final)
    frame = frame[~empty_rows(frame)]
    if not same_day >= 0:
        raise ValueError(f"same_day must be a length of time, or zero, not {same_day!r}.")
    columns = [_columns(name, events[name]) for name in names]
    others = frame.drop(columns=select(frame, dict.fromkeys(chain(*columns))).columns)
    if taken := [name for name in ("start", "stop", "state") if name in others]:
        raise ValueError(f"The data already have the columns {listing(taken)}. Rename them.")
    select(frame, [id] if id else [])
    id = id or "id"
    others = others if id in others else others.assign(**{id: np.arange(len(frame)) + 1})
    fault, mend = f"{id!r} repeats", "Give one row for each person."
    refuse_rows(others[id].duplicated(), frame.index, fault, mend)

    times, happened = (np.array(x).T for x in zip(*(_read(frame, x) for x in columns), strict=True))
    known, tolerance = ~np.isnan(times), tolerance_for(*(frame[x[0]].dtype for x in columns))
    refuse_rows(~known.any(axis=1), frame.index, "Every time is empty", "Give a last follow-up.")
    times[known] = merge_near_ties(times[known], tolerance=tolerance)
    death = np.where(happened & is_final, times, np.inf).min(axis=1)
    for name, late in zip(names, (happened & (times > death[:, None])).T, strict=True):
        fault = f"{name!r} comes after the final event {listing(names[is_final])}"
        refuse_rows(late, frame.index, fault, "Correct its time, or name the final ones in final=.")

    # Another event's time of censoring may be a stand-in, and does not show that a person lived.
    telling = known & (happened | is_final | ~(known & is_final).any(axis=1, keepdims=True))
    end = np.where(np.isfinite(death), death, np.where(telling, times, 0).max(axis=1))
    who, which = np.nonzero(happened)
    moves = pd.DataFrame({"who": who, "stop": times[who, which], "state": names[which]})
    moves = _parted(moves.sort_values(["who", "stop"], kind="stable"), same_day)
    reached = moves.groupby("who")["stop"].max().reindex(range(len(end)), fill_value=-1)
    ends = pd.DataFrame({"who": range(len(end)), "stop": end, "state": CENSORED})[reached < end]
    rows = pd.concat([moves, ends]).sort_values(["who", "stop"], ignore_index=True)
    rows.insert(1, "start", rows.groupby("who")["stop"].shift(fill_value=0))
    people = others.iloc[rows.pop("who")].reset_index(drop=True)
    return pd.concat([people.pop(id), rows, people], axis=1)


def _in_order(events: Mapping, final: str | Sequence[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """The states, with the final ones last, and which those are."""
    if not isinstance(events, Mapping) or not events or CENSORED in events:
        raise ValueError('Give events such as {"relapse": ("rtime", "rflag"), "death": (...)}.')
    ending = [*events][-1:] if final is None else [final] if isinstance(final, str) else [*final]
    if unknown := [name for name in ending if name not in events]:
        raise ValueError(f"final= has {listing(unknown)}, and the events are {listing(events)}.")
    names = sorted(events, key=ending.__contains__)
    return np.array(names, object), np.array([name in ending for name in names])


def _columns(name: str, given: tuple[str, str] | str) -> list[str]:
    columns = [given] if isinstance(given, str) else [*given]
    if len(columns) not in (1, 2):
        raise ValueError(f"For {name!r}, give the columns (time, flag), not {given!r}.")
    return columns


def _read(frame: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """An event's times, which are NaN where they are empty, and where it happened."""
    known, times = frame[columns[0]].notna().to_numpy(), np.full(len(frame), np.nan)
    if known.any():
        given = read_columns(frame.loc[known, columns[:1]], "Leave it empty, or give a time.")
        times[known] = as_numbers(given.iloc[:, 0])
    refuse_rows(times < 0, frame.index, f"{columns[0]!r} is negative", "Count from the origin.")
    if len(columns) == 1:
        return times, known
    name, mend = columns[1], "Make a column that is 1 where the event happened, and 0 elsewhere."
    if may_be_reversed(name):
        raise ValueError(f"In a column called {name!r}, 1 may mean no event. {mend}")
    flag = read_columns(frame[[name]], mend)[name]
    refuse_rows(~is_flag(flag), frame.index, f"{name!r} is not 0 or 1", mend)
    happened = as_numbers(flag).to_numpy() == 1
    fault = f"{columns[0]!r} is empty where {name!r} is 1,"
    refuse_rows(happened & ~known, frame.index, fault, "Give every event its time.")
    return times, happened


def _parted(moves: pd.DataFrame, gap: float) -> pd.DataFrame:
    """Sorted events, no two of which share a person and a time. One with no room is left out."""
    later = moves.groupby(["who", "stop"]).cumcount(ascending=False)
    before = moves.groupby("who")["stop"].shift(fill_value=0)
    before = before.groupby([moves["who"], moves["stop"]]).transform("min")
    moved = moves["stop"] - gap * later
    return moves.assign(stop=moved)[(later == 0) | ((gap > 0) & (moved > before))]
