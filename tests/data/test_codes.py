"""Codes for censoring, for a missing status and for "never" are not read as causes or times."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from closed_form import study
from numpy.testing import assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.data import read_sample
from gantr_pymc.data.columns import XPORT_ZERO

pytestmark = pytest.mark.filterwarnings("error")
BOUNDS = "Interval(left, right) ~ treat"


def causes(values, censored, name="status"):
    data = study(60).assign(**{name: (values * 60)[:60]})
    return read_sample(f"Causes(time, {name}, censored={censored!r}) ~ 1", data).outcome


@pytest.mark.parametrize(
    "stray",
    [
        "alive",
        "Still alive",
        "still_alive",
        "RightCensored",
        "(Missing)",
        "N.A.",
        "Not reported",
        "Censored (end)",
        ".",
        ".a",
        "?",
        "n/a",
        "#N/A",
        "none*",
        "\ufeffnone",
        "death?",
    ],
)
def test_what_cannot_be_a_cause_is_refused_by_name(stray):
    with pytest.raises(ValueError, match=re.escape(repr(stray))):
        causes(["none", "death", "relapse", stray], "none")
    assert causes(["none", "death", "relapse", stray], ["none", stray]).causes == (
        "death",
        "relapse",
    )


@pytest.mark.parametrize("stray", ["0.0", "00", "O", "0*"])
def test_another_spelling_of_zero_is_refused(stray):
    with pytest.raises(ValueError, match=re.escape(repr(stray))):
        causes(["0", "1", "2", stray], 0)


@pytest.mark.parametrize(
    "word", ["lost to follow-up", "LTFU", "unknown", "99", "-1", "88", "0", "x"]
)
def test_what_could_be_a_cause_gets_a_warning(word):
    with pytest.warns(UserWarning, match=f"{word!r} is taken for an event"):
        causes(["3", "1", "2", word], 3)


def test_real_causes_pass_in_silence():
    real = [
        "<30 days",
        ">30 days",
        "Death-censored graft failure",
        "ER+",
        "ER-",
        "Z00",
        "discharged alive",
        "graft lost",
        "withdrawn",
    ]
    assert causes(["Z00.0", *real], "Z00.0").causes == tuple(real)


@pytest.mark.parametrize("censored", [0, ["C", "lost"]])
def test_a_code_that_never_occurs_is_refused(censored):
    with pytest.raises(ValueError, match="'status' is never"):
        causes(["C", "D", "R"], censored)


def test_the_zero_of_an_xport_file_is_zero():
    assert_array_equal(causes([XPORT_ZERO, 1, 2], 0).cause[:3], [-1, 0, 1])
    data = study().assign(flag=lambda d: np.where(d["event"], XPORT_ZERO, 1))
    assert_array_equal(read_sample("Surv(time, flag == 0) ~ 1", data).outcome.event, data["event"])


def test_cdisc_s_zero_is_never_taken_for_censoring_nor_advised():
    with pytest.raises(ValueError, match=r"0 is by custom the event.*CNSR == 0"):
        causes([0, 1, 2], 0, "CNSR")
    with pytest.raises(ValueError, match="CNSR == 0") as error:
        read_sample("Surv(time, CNSR) ~ 1", study().assign(CNSR=[0, 1, 2] * 100))
    assert "Causes" not in str(error.value)


@pytest.mark.parametrize("written", [" ", "Inf", "1e308", "3.4e38"])
def test_an_open_bound_may_be_a_space_or_the_largest_number(written):
    data = gantr.datasets.load("bcdeter")
    saved = pd.read_csv(io.StringIO(data.to_csv(index=False, na_rep=written)))
    assert_array_equal(*(read_sample(BOUNDS, x).outcome.identity() for x in (data, saved)))


@pytest.mark.parametrize("written", [99, 200, 999, 9999, 1e10, "."])
def test_a_stand_in_for_an_open_bound_is_refused_by_name(written):
    data = gantr.datasets.load("bcdeter").to_csv(index=False, na_rep=str(written))
    with pytest.raises(ValueError, match=rf"'right' .*{written}.*bound empty"):
        read_sample(BOUNDS, pd.read_csv(io.StringIO(data)))


def test_a_comparison_does_not_make_events_of_the_rest_in_silence():
    def events(left, values):
        return read_sample(
            f"Surv(time, {left}) ~ 1", study().assign(status=values * 100)
        ).outcome.events

    for stray in ".", "censored":
        with pytest.raises(ValueError, match=re.escape(repr(stray))):
            events("status != 'alive'", ["alive", "dead", stray])
    with pytest.warns(UserWarning, match="'9' is taken for an event"):
        events("status > 0", [0, 1, 9])
    assert events("status != 1", [0, 1, 1]) == 100
    assert events("status == 'censored'", ["alive", "dead", "censored"]) == 100


def test_a_stand_in_is_found_in_any_unit_and_can_be_vouched_for():
    visits = pd.DataFrame({"left": [0, 180, 365, 730], "right": [180, 365, 730, 999]})
    with pytest.raises(ValueError, match=r"'right' is 999.*I\(\)"):
        read_sample("Interval(left / 30.4, right / 30.4) ~ 1", visits)
    assert read_sample("Interval(left, I(right)) ~ 1", visits).outcome.events == 4


def test_a_last_visit_at_99_is_a_time_but_a_lone_9999_is_not():
    visits = pd.DataFrame({"left": [0, 12, 30, 99], "right": [99, 99, 99, None]})
    assert read_sample("Interval(left, right) ~ 1", visits).outcome.events == 3
    data = study().assign(time=lambda d: d["time"].where(d["event"], 9999))
    with pytest.raises(ValueError, match="'time' is 9999"):
        read_sample("Surv(time, event) ~ 1", data)


def test_times_may_be_held_as_categories():
    data = study().round({"time": 1})
    found = read_sample("Surv(time, event) ~ 1", data.astype({"time": "category"}))
    assert_array_equal(found.outcome.time, data["time"])
