"""Reading whose row each is, and refusing rows that do not fit together."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gantr_pymc.data.columns import as_labels, is_text, is_unusable
from gantr_pymc.data.formula.parsing import USAGE, SurvivalFormula
from gantr_pymc.data.labels import fold_codes, refuse_lookalikes
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.subjects import neighbours
from gantr_pymc.guards.messages import listing, refuse_rows

# With so many starts, among times that are seldom tied, pairing off is no chance.
_MANY_STARTS, _SELDOM_TIED = 10, 3
_FEWEST_LINKS = 3
# How far rounding, in months for instance, may move a gap of one day.
_SLACK = 0.4
# A share of the first time above zero, which stands for just after zero.
_MOMENT = 1e-6


def refuse_clashes(formula: SurvivalFormula, id: object, recurrent: object) -> None:
    """Refuse an ``id=`` or a ``recurrent=`` that does not go with the rest."""
    if not (isinstance(id, str | None) or id is False):
        raise ValueError("id must be the name of the column that tells whose row each is.")
    if not isinstance(recurrent, bool | np.bool_):
        raise ValueError(f"recurrent must be True or False, not {recurrent!r}.")
    if recurrent and formula.kind != "Surv":
        raise ValueError(
            f"recurrent=True with {formula.kind}() is not supported. "
            "It takes Surv(start, stop, event), for one kind of event whose times are known. If "
            "death ends the events, name its column in terminal=."
        )
    if formula.terminal and not recurrent:
        raise ValueError("terminal= is for events that recur, so it needs recurrent=True.")
    if formula.kind == "States" and formula.entry and id is None:
        raise ValueError("States() needs id=, the column that tells whose row each is.")
    if recurrent and not id:
        raise ValueError("recurrent=True needs id=, the column that tells whose row each is.")


def read_ids(column: pd.Series) -> pd.Series:
    """The label of each row's subject. Keys may differ in case alone."""
    ids = as_labels(column, "Every row needs its subject.")
    if is_text(column):
        refuse_lookalikes(ids, case=False)
    return ids


def refuse_uneven_weights(ids: pd.Series, weights: np.ndarray) -> None:
    """Refuse weights that differ within a subject. A row of weight zero may lack its id."""
    known = ~is_unusable(ids)
    ids, own = read_ids(ids[known]), pd.Series(weights[known])
    uneven = (own != own.groupby(ids.array.codes).transform("first")).to_numpy()
    fault = f"{ids.name} {listing(ids[uneven].unique())} has different weights,"
    mend = "A weight counts for the whole subject. To leave out some of its rows, remove them."
    refuse_rows(uneven, ids.index, fault, mend)


def with_subjects(formula: SurvivalFormula, outcome: Outcome, ids: pd.Series) -> Outcome:
    """The outcome with each row's subject, once it is known that each one's rows fit together.

    ``ids`` is from `read_ids`.
    """
    labels = ids.array
    outcome = replace(outcome, subject=labels.codes.astype(np.int64))
    repeated = labels[labels.duplicated()].unique()
    if len(repeated) and outcome.lower is not None:
        raise ValueError(
            f"{formula.kind}() with several rows for a subject is not supported, and "
            f"{listing(repeated)} repeat. Give each one row, from the last visit without the event "
            "to the first with it."
        )
    if len(repeated) and formula.entry is None:
        call = USAGE[formula.kind].format("start, ").replace("time", "stop")
        raise ValueError(
            f"In {ids.name!r}, {listing(repeated)} repeat, so each row needs the time at which it "
            f"starts. Write {call}."
        )

    outcome = _once_at_zero(outcome)
    earlier, later = neighbours(outcome, outcome.informative)

    refuse = partial(refuse_sequence, ids, earlier, later)
    twice = outcome.event[earlier] & outcome.event[later] & (outcome.time[later] == 0)
    refuse(twice, "has two events at zero", "Give each event a time of its own.")
    mend = (
        "A subject's rows may touch or leave gaps. Start each at or after the stop before it. "
        "If centres use the same ids, make them unique."
    )
    refuse(outcome.start[later] < outcome.time[earlier], "has rows that overlap", mend)
    if outcome.recurrent and (outcome.weights > 1).any():
        raise ValueError(
            "recurrent=True with weights= is not supported, since each subject has an effect of "
            "its own. Repeat the rows, with another id for each copy."
        )
    return outcome


def refuse_later_rows(outcome: Outcome, ids: pd.Series) -> None:
    """Refuse a row that follows the end of its subject's follow-up."""
    earlier, later = neighbours(outcome, outcome.informative)
    mend = (
        "If events recur, pass recurrent=True, with terminal= if death ends them. If subjects move "
        "from state to state, write States(start, stop, state, censored=code). For the first event "
        "alone, leave out later rows."
    )
    refuse_sequence(ids, earlier, later, outcome.absorbed[earlier], "goes on after an event", mend)


def refuse_sequence(
    ids: pd.Series,
    earlier: np.ndarray,
    later: np.ndarray,
    faulty: np.ndarray,
    fault: str,
    mend: str,
) -> None:
    """Name the subject and the rows of the first ``faulty`` pair of `neighbours`, if any is."""
    if faulty.any():
        rows = [earlier[faulty][0], later[faulty][0]]
        first, *others = ids.iloc[later[faulty]].unique()
        more = f" So it is for {listing(others)}." if others else ""
        where = f"{ids.name} {first!r} {fault}, in rows {listing(ids.index[rows])}"
        raise ValueError(f"{where}.{more} {mend}")


def _once_at_zero(outcome: Outcome) -> Outcome:
    """Leave each subject one row at risk of the events at zero: its own event's, if it had one."""
    instant = outcome.time == 0
    if not (instant & outcome.event).any():
        return outcome
    owner, moment = outcome.owner, _MOMENT * outcome.time[~instant].min(initial=outcome.end)
    had_event = np.isin(owner, owner[instant & outcome.event])
    goes_on = np.isin(owner, owner[~instant])
    later = np.where(instant, ~outcome.event & (had_event | goes_on), had_event)
    entry = np.where(later & (outcome.entry == 0), moment, outcome.entry)
    return replace(outcome, entry=entry, time=np.maximum(outcome.time, entry))


def refuse_broken_histories(outcome: Outcome, ids: pd.Series) -> None:
    """Refuse rows that were meant to continue one another, and do not. See `read_ids`."""
    everyone, codes = np.ones(len(outcome), bool), ids.array.codes
    earlier, later = neighbours(replace(outcome, subject=codes), everyone)
    if (links := _inclusive_links(outcome, earlier, later)).any():
        rows = [earlier[links][0], later[links][0]]
        raise ValueError(
            f"Rows start a day after the last one stops, as in rows {listing(ids.index[rows])}, so "
            "they seem to include their first day. A row is at risk only after its start: take "
            "one day off every start above zero, before any change of unit. If nobody was at risk "
            "in those gaps, add a censored row of no length at each stop."
        )
    folded = pd.factorize(fold_codes(ids.cat.categories.to_series()))[0][codes]
    if folded.max() < codes.max():
        earlier, later = neighbours(replace(outcome, subject=folded), everyone)
        overlap = np.isin(folded, folded[later[outcome.entry[later] < outcome.time[earlier]]])
        other = (codes[earlier] != codes[later]) & ~overlap[later]
        parted = later[other & (outcome.entry[later] == outcome.time[earlier])]
        fault = f"{ids.name} {listing(ids.iloc[parted])} continues an id that is nearly the same,"
        mend = "If that is the same subject, spell it one way. If not, number the subjects."
        refuse_rows(np.isin(np.arange(len(ids)), parted), ids.index, fault, mend)


def _inclusive_links(outcome: Outcome, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The neighbours that are a day apart, if that is the rule. A day is the least step of time."""
    gaps = outcome.entry[later] - outcome.time[earlier]
    if (gaps > 0).sum() < _FEWEST_LINKS:
        return np.zeros(len(gaps), bool)
    day = np.quantile(gaps[gaps > 0], 0.2, method="lower")
    links = np.abs(gaps / day - 1) < _SLACK
    usual = links.sum() >= max(_FEWEST_LINKS, len(gaps) / 3, 2 * (gaps == 0).sum())
    step = np.quantile(np.diff(np.unique([outcome.entry, outcome.time])), 0.1)
    length = np.median((outcome.time - outcome.entry)[earlier]) / day
    # A pause that is about as long as the rows themselves is real.
    if abs(day - 1) < 0.05:
        return links & usual & (not 0.5 < length < 1.5)
    return links & usual & (day < 1.5 * step and not 0.5 < length < 2.5)


def refuse_split_rows(outcome: Outcome, others: pd.DataFrame) -> None:
    """Refuse rows that continue one another. ``others`` are columns that could say whose."""
    late = outcome.entry[outcome.entry > outcome.origin]
    if not np.isin([late, late - 1], outcome.time).any():
        return
    middle = np.median(outcome.time)
    at_once = int(((outcome.start < middle) & (middle <= outcome.time)).sum())
    name = next((name for name, x in others.items() if _links_rows(outcome, x, at_once)), None)
    if name is not None or starts_pair_off(outcome):
        hint = "id=, the column that tells whose row each is" if name is None else f"id={name!r}"
        raise ValueError(
            "Rows start just where others stop, so they seem to be parts of the same subjects. "
            f"Pass {hint}. If the rows are separate people, pass id=False."
        )


def starts_pair_off(outcome: Outcome) -> bool:
    """Whether each late start has a censored stop to itself, or among sparse times any stop."""
    outcome = outcome[outcome.informative]
    late = outcome[outcome.entry > outcome.origin]
    starts = pd.Series(late.weights).groupby(late.entry).sum()
    sparse = len(outcome) < _SELDOM_TIED * len(np.unique(outcome.time))
    ended = outcome if sparse and len(starts) >= _MANY_STARTS else outcome[~outcome.event]
    stops = pd.Series(ended.weights).groupby(ended.time).sum()
    return len(starts) > 0 and bool((starts <= stops.reindex(starts.index, fill_value=0)).all())


def _links_rows(outcome: Outcome, column: pd.Series, fewest: int) -> bool:
    """Whether the rows that share a value never overlap, and mostly touch, or nearly do."""
    codes, values = pd.factorize(column.astype(str) if column.dtype == object else column)
    if not fewest <= len(values) <= len(outcome) - _FEWEST_LINKS:  # most columns need no sorting
        return False
    trial = replace(outcome, subject=codes)
    earlier, later = neighbours(trial, outcome.informative & column.notna().to_numpy())
    gaps = outcome.entry[later] - outcome.time[earlier]
    touching = max((gaps == 0).sum(), (gaps == 1).sum())
    return bool((gaps >= 0).all() and touching >= max(_FEWEST_LINKS, len(gaps) / 2))


def refuse_changing_demography(demography: np.ndarray, outcome: Outcome, index: pd.Index) -> None:
    """Refuse an age or a year that is brought up to date along a subject's rows."""
    first = np.unique(outcome.owner, return_index=True)[1][outcome.owner]
    fault = "A column of the life table changes within a subject"
    mend = "Give its value at time zero in every row. Age and year advance by themselves."
    refuse_rows((demography != demography[first]).any(axis=1), index, fault, mend)
