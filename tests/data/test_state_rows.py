"""Reading rows of states and deaths, and making them from one row for each person."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.data import read_sample
from gantr_pymc.data.aalen_johansen import aalen_johansen
from gantr_pymc.data.states import count_transitions

STATES = "States(start, stop, state, censored='none') ~ 1"
BY_ROW = "States(start, stop, state, censored='none', initial=was) ~ 1"
ROWS = [
    ("a", 0, 1, "ill", "well"),
    ("a", 1, 4, "death", "ill"),
    ("b", 0, 2, "death", "well"),
    ("c", 0, 1, "none", "well"),
    ("c", 1, 3, "ill", "well"),
    ("c", 3, 5, "well", "ill"),
    ("c", 5, 6, "none", "well"),
    ("d", 0, 6, "none", "well"),
]


def table(*more):
    return pd.DataFrame([*ROWS, *more], columns=["id", "start", "stop", "state", "was"])


@pytest.mark.parametrize("seed", range(3))
def test_each_row_has_its_state_and_when_that_began_in_any_order(seed):
    data = table().sample(frac=1, random_state=seed)
    outcome = read_sample(BY_ROW, data, id="id").outcome
    assert outcome.causes == ("well -> ill", "well -> death", "ill -> well", "ill -> death")
    assert np.take(outcome.transitions.states, outcome.source).tolist() == data["was"].tolist()
    assert_array_equal(outcome.entered, np.take([0, 1, 0, 0, 0, 3, 5, 0], data.index))
    counts = count_transitions(outcome)
    assert counts.to_numpy().tolist() == [[0, 2, 1, 2], [1, 0, 1, 0]]


def test_aalen_johansen_by_hand():
    times, found = aalen_johansen(read_sample(BY_ROW, table(), id="id").outcome)
    assert times.tolist() == [1, 2, 3, 4, 5]
    assert_allclose(4 * found, [[4, 3, 2, 1, 1, 2], [0, 1, 1, 2, 1, 0], [0, 0, 1, 1, 2, 2]])


def test_aalen_johansen_is_that_of_r():
    formula = STATES.replace("none", "censored")
    outcome = read_sample(formula, gantr.datasets.load("myeloid"), id="id").outcome
    times, found = aalen_johansen(outcome)
    states = outcome.transitions.find_states("state", ["response", "transplant"])
    theirs = [[0.563, 0.275, 0.178], [0.006, 0.341, 0.272]]
    assert_allclose(
        found[states][:, times.searchsorted([60, 365, 1095], "right")], theirs, atol=1e-3
    )


@pytest.mark.parametrize(
    ("formula", "more", "message"),
    [
        (STATES, [("b", 2, 3, "ill", "")], "id 'b' goes on from the final state 'death'.*Remove"),
        (STATES, [("b", 2, 3, "none", "")], "id 'b' goes on from the final state 'death'"),
        (STATES, [("d", 5, 7, "ill", "")], "id 'd' has rows that overlap"),
        (STATES, [("d", 7, 8, "ill", "")], "id 'd' has a gap.*initial=column"),
        (STATES, [("d", 6, 6, "ill", "")], "Two moves cannot share a time.*to_states"),
        (BY_ROW, [("d", 6, 8, "death", "ill")], "id 'd' changes its state with no transition"),
        (BY_ROW, [("e", 0, 8, "none", "death")], "starts in a final state"),
        (BY_ROW, [("e", 0, 8, "none", "Well")], "differ only in case"),
        (STATES.replace(", censored='none'", ""), [], r"as in States\(time, status, censored="),
        (STATES.replace(")", ", final='dead')"), [], "no state 'dead'.*Did you mean 'death'"),
        (STATES.replace(")", ", first='a')"), [], "not first="),
    ],
)
def test_rows_that_cannot_be_are_refused(formula, more, message):
    with pytest.raises(ValueError, match=message):
        read_sample(formula, table(*more), id="id")


def test_a_state_is_final_if_nearly_all_stop_there_unless_told_otherwise():
    ends = [(f"e{at}", 0, 2, "home", "") for at in range(9)]
    data = table(*ends, ("e0", 2, 3, "death", ""))
    with pytest.raises(ValueError, match=r"id 'e0' goes on from the final state 'home'.*final="):
        read_sample(STATES, data, id="id")
    told = read_sample(STATES.replace(")", ", final='death')"), data, id="id")
    assert "home -> death" in told.outcome.causes


def test_a_gap_is_allowed_where_the_state_is_stated():
    outcome = read_sample(BY_ROW, table(("d", 7, 8, "death", "well")), id="id").outcome
    assert outcome.exposure == 19


def test_a_missing_covariate_drops_the_whole_subject():
    data = table().assign(x=[np.nan, 1, 2, 3, 3, 3, 3, 1])
    with pytest.warns(UserWarning, match="Dropped 2 of 8 rows"):
        sample = read_sample(f"{STATES} + x", data, id="id", missing="drop")
    assert "a" not in set(sample.frame["id"])


@pytest.mark.parametrize("spelling", ["last row", "every row", "no length", "comparison"])
def test_the_ways_to_flag_a_death_agree(spelling):
    rows = [("a", 0, 2, 1, 0), ("a", 2, 5, 1, 1), ("b", 0, 3, 1, 0), ("b", 3, 9, 0, 0)]
    data, terminal = pd.DataFrame(rows, columns=["id", "start", "stop", "event", "died"]), "died"
    if spelling == "every row":
        data["died"] = data["id"] == "a"
    if spelling == "no length":
        data.loc[1, "died"], data.loc[4] = 0, ("a", 5, 5, 0, 1)
    if spelling == "comparison":
        data["died"], terminal = data["died"].map({0: "no", 1: "yes"}), "died == 'yes'"
    options = {"id": "id", "recurrent": True, "terminal": terminal}
    outcome = read_sample("Surv(start, stop, event) ~ 1", data, **options).outcome
    assert np.flatnonzero(outcome.absorbed).tolist() == [1]
    assert outcome.events == 3


@pytest.mark.parametrize(
    ("died", "options", "message"),
    [
        ([1, 0, 0], {}, "id 'a' goes on after its death"),
        ([0, 0, 0], {}, "Nobody dies"),
        ([0, 2, 1], {}, "not 0 or 1"),
        ([0, 1, 0], {"recurrent": False}, "needs recurrent=True"),
        ([0, 1, 0], {"terminal": True}, "must be a column's name"),
    ],
)
def test_deaths_that_cannot_be_are_refused(died, options, message):
    data = pd.DataFrame({"id": [*"aab"], "start": [0, 2, 0], "stop": [2, 5, 3], "event": [1, 0, 0]})
    options = {"id": "id", "recurrent": True, "terminal": "died"} | options
    with pytest.raises(ValueError, match=message):
        read_sample("Surv(start, stop, event) ~ 1", data.assign(died=died), **options)


EVENTS = {"relapse": ("rtime", "relapsed"), "death": ("time", "died")}


def people(*rows):
    return pd.DataFrame(rows, columns=["rtime", "relapsed", "time", "died"])


@pytest.mark.parametrize(
    ("person", "same_day", "rows"),
    [
        ((3, 1, 5, 1), 0, [[0, 3, "relapse"], [3, 5, "death"]]),
        ((3, 1, 5, 0), 0, [[0, 3, "relapse"], [3, 5, "censored"]]),
        ((5, 0, 5, 1), 0, [[0, 5, "death"]]),
        ((np.nan, 0, 5, 0), 0, [[0, 5, "censored"]]),
        ((5, 1, 5, 0), 0, [[0, 5, "relapse"]]),
        ((0, 1, 5, 1), 0, [[0, 0, "relapse"], [0, 5, "death"]]),
        ((0.1 + 0.2, 1, 0.3, 1), 0, [[0, 0.3, "death"]]),
        ((5, 1, 5, 1), 0.5, [[0, 4.5, "relapse"], [4.5, 5, "death"]]),
        ((0, 1, 0, 1), 0.5, [[0, 0, "death"]]),
    ],
)
def test_one_person_s_rows(person, same_day, rows):
    found = gantr.to_states(people(person).assign(arm="A"), EVENTS, same_day=same_day)
    assert list(found) == ["id", "start", "stop", "state", "arm"]
    assert found[["start", "stop", "state"]].to_numpy().tolist() == rows


@pytest.mark.parametrize(
    ("person", "message"),
    [
        ((6, 1, 5, 1), "'relapse' comes after the final event 'death' in row 0"),
        ((np.nan, 1, 5, 1), "'rtime' is empty where 'relapsed' is 1"),
        ((3, 2, 5, 1), "'relapsed' is not 0 or 1"),
        ((-1, 1, 5, 1), "'rtime' is negative"),
    ],
)
def test_a_person_who_cannot_be_is_refused(person, message):
    with pytest.raises(ValueError, match=message):
        gantr.to_states(people(person), EVENTS)


def test_a_trial_s_rows_come_back_from_its_table():
    rows = gantr.datasets.load("myeloid_relapse")
    wide = (
        rows.groupby("id").last().eval("died = state == 'death'").drop(columns=["start", "state"])
    )
    wide = wide.rename(columns={"stop": "time"}).assign(
        relapse=rows.query("state == 'relapse'").set_index("id")["stop"]
    )
    found = gantr.to_states(wide.reset_index(), {"relapse": "relapse", "death": ("time", "died")})
    pd.testing.assert_frame_equal(found, rows, check_dtype=False)


def test_a_stand_in_time_does_not_lengthen_follow_up_and_a_relapse_may_be_at_zero():
    table = pd.DataFrame(
        {"rtime": [9999, 0, 2], "relapsed": [0, 1, 1], "time": [4, 5, 6], "died": [0, 0, 1]}
    )
    events = {"relapse": ("rtime", "relapsed"), "death": ("time", "died")}
    rows = gantr.to_states(table.reindex([0, 9, 1, 2]), events)  # with an empty row
    assert rows["stop"].tolist() == [4, 0, 5, 2, 6]
    sample = read_sample("States(start, stop, state, censored='censored') ~ 1", rows, id="id")
    assert sample.outcome.source.tolist() == [0, 0, 1, 0, 1]
    with pytest.raises(ValueError, match="patient"):
        gantr.to_states(table, events, id="patient")


def test_censoring_that_repeats_the_state_is_refused():
    rows = gantr.datasets.load("myeloid_relapse")
    rows["state"] = rows["state"].mask(rows.eval("state == 'censored' and start > 0"), "relapse")
    with pytest.raises(ValueError, match="already in"):
        read_sample("States(start, stop, state, censored='censored') ~ 1", rows, id="id")
