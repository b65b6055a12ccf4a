"""Following each subject along its rows: the state that it is in, and when it dies."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from gantr_pymc.data.columns import as_labels, select
from gantr_pymc.data.formula.parsing import SurvivalFormula
from gantr_pymc.data.labels import as_label, find_labels, refuse_lookalikes
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.subject_checks import refuse_sequence
from gantr_pymc.data.subjects import in_order, neighbours
from gantr_pymc.data.transitions import ARROW, RECURRENCE_WITH_DEATH, Transitions
from gantr_pymc.guards.limits import MAX_TRANSITIONS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows

#: In place of a subject's state at the origin: the mix of those who were followed from there.
AS_OTHERS = -1
_DEATH = re.compile(
    r"(?<![a-z])(?<!not )(dead|death|died|deceased)(?![a-z])(?!.(free|donor))", re.I
)
# A state is final if follow-up ends there for this share of so many or more. A lower share would
# catch more slips, and refuse more states whose subjects were merely lost.
_MOSTLY, _FEWEST_ENTRIES = 0.8, 5


def with_states(
    formula: SurvivalFormula, outcome: Outcome, frame: pd.DataFrame, ids: pd.Series, wary: bool
) -> Outcome:
    """The outcome of ``States()``, from one whose causes are the states that its rows enter."""
    stated = _stated_states(formula, frame)
    names = pd.Index([*stated.unique(), *outcome.causes]).unique().sort_values()
    if wary:
        refuse_lookalikes(pd.Series(names, dtype="category", name="state"))
    given = names.get_indexer(stated)
    target = np.append(names.get_indexer(outcome.causes), -1)[outcome.transition]
    opener, is_first = _sojourns(outcome)
    source = np.where(is_first, given[opener], target[opener])

    earlier, later = neighbours(outcome, outcome.informative)
    # A column may hold each row's own state, or repeat the subject's first.
    by_row = bool((given[earlier] != given[later]).any())
    mend = f"Add the move between them, or correct {stated.name!r} or the state that was entered."
    teleports = by_row & (given[later] != source[later])
    refuse_sequence(ids, earlier, later, teleports, "changes its state with no transition", mend)
    mend = (
        "Its state after the gap is unknown. Start each row where the last stopped, or give "
        "each row's state at its start in a column, as in States(..., initial=column)."
    )
    # The row that follows an event at zero starts a moment later.
    reach = np.where(
        outcome.time > 0, outcome.time, outcome.time[outcome.time > 0].min(initial=1) / 2
    )
    gaps = (not by_row) & (outcome.entry[later] > reach[earlier])
    refuse_sequence(ids, earlier, later, gaps, "has a gap in its follow-up", mend)

    final = _final_states(formula, names, target, source[outcome.informative], earlier)
    leaves = final[source[later]]
    fault = f"goes on from the final state {listing(names[source[later][leaves]], 1)}"
    mend = (
        "Remove the later rows, or correct their order. If that state can be left, name the "
        "final ones, as in States(..., final=['death'])."
    )
    refuse_sequence(ids, earlier, later, leaves, fault, mend)
    fault, mend = "A subject starts in a final state", "Correct those rows, or leave them out."
    refuse_rows(final[source] & outcome.informative, frame.index, fault, mend)

    again = outcome.event & (source == target)
    if again.sum() >= _FEWEST_ENTRIES and not again[earlier].any():
        fault = "Follow-up ends by entering the state that the subject was already in"
        mend = "If that means censoring, give those rows a code of their own, in censored=."
        refuse_rows(again, frame.index, fault, mend)

    order = _in_turn(outcome, source, target, is_first, final)
    place = np.argsort(order)
    source, target = place[source], np.where(outcome.event, place[target], -1)
    pairs, cause = np.unique(
        source[outcome.event] * len(names) + target[outcome.event], False, True
    )
    refuse_over(len(pairs), MAX_TRANSITIONS, "transitions", "Merge some states.")
    states, moves = tuple(names[order]), tuple(divmod(each, len(names)) for each in pairs.tolist())
    labels = tuple(states[one] + ARROW + states[other] for one, other in moves)
    table = Transitions(states, moves, tuple(np.flatnonzero(final[order]).tolist()), labels)
    causes = np.full(len(outcome), -1)
    causes[outcome.event] = cause
    outcome = replace(outcome, cause=causes, transitions=table)
    if not source[outcome.informative].any() and final[order][table.targets].all():
        return replace(outcome, kind="Causes")
    # Whoever is first seen in a later state, after the origin, entered it at an unknown time.
    at_first = np.where((source == 0) | (outcome.entry[opener] == 0), 0, np.nan)
    entered = np.where(is_first, at_first, outcome.time[opener])
    return replace(outcome, state=source, entered=entered)


def _stated_states(formula: SurvivalFormula, frame: pd.DataFrame) -> pd.Series:
    if not (columns := formula.initial_columns):
        return pd.Series(as_label(formula.initial), frame.index, name="initial")
    mend = "Every row needs the state that it starts in."
    return as_labels(select(frame, columns).iloc[:, 0], mend).astype(str)


def _sojourns(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The row whose event began each row's stay, or else its subject's first row, and which."""
    order = in_order(outcome)
    first = np.diff(outcome.owner[order], prepend=-1) != 0
    opens = first | np.roll(outcome.event[order], 1)
    latest = np.maximum.accumulate(np.where(opens, np.arange(len(order)), 0))
    back = np.argsort(order)
    return order[latest - ~first[latest]][back], first[latest][back]


def _final_states(
    formula: SurvivalFormula,
    names: pd.Index,
    target: np.ndarray,
    occupied: np.ndarray,
    followed: np.ndarray,
) -> np.ndarray:
    """Which states are final: those that are named, or in which nobody should be followed."""
    if formula.final is not None:
        stated = (
            Transitions(tuple(names)).find_states("final", formula.final) if formula.final else []
        )
        return np.isin(np.arange(len(names)), stated)
    entries = np.bincount(target + 1, minlength=len(names) + 1)[1:]
    onward = np.bincount(target[followed] + 1, minlength=len(names) + 1)[1:]
    final = (entries > 0) & ~np.isin(np.arange(len(names)), occupied) & (onward == 0)
    mostly = (entries >= _FEWEST_ENTRIES) & (onward <= (1 - _MOSTLY) * entries + 1e-9)
    return final | mostly | [bool(_DEATH.search(name)) for name in names]


def _in_turn(
    outcome: Outcome, source: np.ndarray, target: np.ndarray, first: np.ndarray, final: np.ndarray
) -> np.ndarray:
    """The states in order: the usual first one, others by when they are entered, final ones."""
    count, early = len(final), first & _is_early(outcome)
    usual = np.bincount(source[early], outcome.weights[early], count).argmax()
    times = pd.Series(outcome.time).groupby(target).median().reindex(range(count), fill_value=0)
    return np.lexsort([times.to_numpy() * ~final, final, np.arange(count) != usual])


def _is_early(outcome: Outcome) -> np.ndarray:
    """Which rows were entered before anyone moved."""
    return outcome.start < outcome.time[outcome.event].min()


def states_at_origin(outcome: Outcome) -> np.ndarray | None:
    """That of each row's subject, or `AS_OTHERS` for a late one. None if all start alike."""
    early = _is_early(outcome) & outcome.informative
    if not outcome.source[early].any():
        return None
    found = np.full(outcome.owner.max() + 1, AS_OTHERS)
    found[outcome.owner[early]] = outcome.source[early]
    return found[outcome.owner]


def read_first_states(
    formula: SurvivalFormula, table: Transitions, frame: pd.DataFrame
) -> np.ndarray:
    """The same for new rows, if they have the column."""
    if not set(formula.initial_columns) <= set(frame.columns):
        return np.full(len(frame), AS_OTHERS)
    stated = _stated_states(formula, frame)
    found = find_labels(stated, table.states)
    mend = f"Use one of {listing(table.states, 40)}."
    refuse_rows(found < 0, frame.index, f"{stated.name!r} is no state of the model", mend)
    return found


def refuse_other_starts(formula: SurvivalFormula, table: Transitions, frame: pd.DataFrame) -> None:
    """Where every training subject began in one state, a new one cannot begin in another."""
    other = read_first_states(formula, table, frame) > 0
    entry = formula.entry.columns if formula.entry else ()
    if len(entry) == 1 and entry[0] in frame:  # a late entrant has had time to move
        other &= frame[entry[0]].to_numpy() == 0
    fault = f"All the fitted subjects start in {table.states[0]!r}, but another state is given"
    refuse_rows(other, frame.index, fault, "Leave out that column, and ask with entering=.")


def with_deaths(outcome: Outcome, died: pd.Series, ids: pd.Series) -> Outcome:
    """Recurrent events, and the rows at whose stop ``died`` says that follow-up ends in death.

    The flag may also stand on all of a subject's rows, or on a last row of no length.
    """
    owner, flags = outcome.owner, died.to_numpy(bool)
    if not flags.any():
        raise ValueError(f"Nobody dies: {died.name!r} is never true. Leave out terminal=.")
    earlier, later = neighbours(outcome, outcome.informative)
    if (flags[earlier] != flags[later]).any():
        mend = f"{died.name!r} must be true on a subject's last row alone, or on all of them."
        refuse_sequence(ids, earlier, later, flags[earlier], "goes on after its death", mend)
    is_last = outcome.informative & ~np.isin(np.arange(len(outcome)), earlier)
    terminal = is_last & np.isin(owner, owner[flags])
    # Without any follow-up, a death at zero is still one.
    terminal |= flags & (outcome.time == 0) & ~np.isin(owner, owner[outcome.informative])
    return replace(outcome, kind="terminal", transitions=RECURRENCE_WITH_DEATH, terminal=terminal)


def count_transitions(outcome: Outcome) -> pd.DataFrame:
    """How many moves there were from each state to each, and how many stays were censored."""
    outcome, table = outcome.unweighted(), outcome.transitions
    counts = np.zeros((len(table.states),) * 2, int)
    for at, move in enumerate(table.moves):
        counts[move] = outcome.of_cause(at).events
    lost = outcome.informative & ~outcome.absorbed
    lost[neighbours(outcome, outcome.informative)[0]] = False
    last = np.where(outcome.event, table.targets[outcome.transition], outcome.source)
    censored = np.bincount(last[lost], outcome.weights[lost], len(counts)).astype(int)
    found = pd.DataFrame(np.c_[counts, censored], table.states, [*table.states, "(censored)"])
    return found.loc[found.any(axis=1), found.any()].rename_axis(index="from", columns="to")
