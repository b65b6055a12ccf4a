"""Formulas and codings that could be fitted, but not as they were meant."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gantr_pymc.data import read_sample


def read(terms, frame, outcome="time, event"):
    return read_sample(f"Surv({outcome}) ~ {terms}", frame)


@pytest.mark.parametrize(
    ("terms", "mend"),
    [
        ("age^2", "I(age ** 2)"),
        ("arm + log(age)**3", "I(log(age) ** 3)"),
        ("age*age", "I(age ** 2)"),
        ("arm + age:age", "I(age ** 2)"),
        ("age - dose", "I(age - dose)"),
        ("dose/age", "I(dose / age)"),
        ("arm + 1/age", "I(1 / age)"),
        ("(age + dose)/2", "I((age + dose) / 2)"),
        ("log(age)/dose", "I(log(age) / dose)"),
        ("`mg/dl`^2", "I(`mg/dl` ** 2)"),
        ("age + age-group", "`age-group`"),
        ("mg/dl", "`mg/dl`"),
        ("factor(grade)", "C(grade)"),
        ("as.factor(grade)", "C(grade)"),
        ("ns(age, df=3)", "cr(age, df=4)"),
        ("rcs(age, 4)", "cr(age, df=4)"),
        ("pspline(age)", "cr(age, df=4)"),
        ("cluster(site)", "(1 | site)"),
        ("frailty(site)", "(1 | site)"),
        ("tt(age)", "age"),
        ("C(arm, 'test')", "C(arm, Treatment('test'))"),
    ],
)
def test_the_message_shows_a_spelling_that_works(trial, terms, mend):
    frame = trial.assign(**{"age-group": trial.grade, "mg/dl": trial.dose})
    with pytest.raises(ValueError, match=re.escape(mend)):
        read(terms, frame)
    design = read(mend, frame).design
    assert design.names or design.strata or design.random_effects


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("(age + dose) ** 2", 3),
        ("(age + dose + arm) ** 2 - dose:age", 5),
        ("arm * age - arm", 2),
        ("arm/age", 3),
        ("age - 1", 1),
        ("C(grade)/age", 5),
        ("strata(site) + arm * site", 5),
        ("-1 + age", 1),
        ("I(age - dose) + I(age / dose)", 2),
        ("strata(arm) + age + arm:age", 2),
    ],
)
def test_operators_that_are_meant_for_terms_still_work(trial, terms, columns):
    assert len(read(terms, trial).design.names) == columns


@pytest.mark.parametrize(
    ("outcome", "terms", "message"),
    [
        ("time, arm != 'Test'", "1", "never 'Test'. Did you mean 'test'.*'control', 'test'"),
        ("time, 'Test' != arm", "1", "never 'Test'"),
        ("time, grade not in [0, 1]", "1", "never 0. Its values are 1, 2, 3"),
        ("time, (grade == 1) | (grade == 4)", "1", "never 4"),
        ("time, event", "I(site in ['north', 'South'])", "never 'South'"),
        ("time, event", "strata(site == 'east') + age", "never 'east'"),
        ("time, event", "log(time + 1)", "own 'time'"),
        ("time, event", "strata(event)", "own 'event'"),
        ("time, grade == 2", "C(grade)", "own 'grade'"),
        ("time, event", "strata(site, arm) + arm", "adds nothing within the strata"),
        ("time, event", "strata(site) + I(site == 'west')", "adds nothing within the strata"),
    ],
)
def test_slips_are_named(trial, outcome, terms, message):
    with pytest.raises(ValueError, match=message):
        read(terms, trial, outcome)


@pytest.mark.parametrize("outcome", ["age, age + time, event", "left - age, event"])
def test_the_origin_of_time_may_be_a_covariate(trial, outcome):
    assert read("age", trial.assign(left=trial.age + trial.time), outcome).design.names == ("age",)


@pytest.mark.parametrize(
    ("name", "censored", "events"),
    [
        ("status", [1], [2]),
        ("status", [0], [1, 2]),
        ("OS_CNSR", [1, 2], [0]),
        ("vital", ["LIVING"], ["DECEASED"]),
        ("OS_STATUS", ["0:LIVING"], ["1:DECEASED"]),
        ("status", ["survived"], ["died"]),
    ],
)
def test_the_first_mend_offered_gives_the_right_events(trial, name, censored, events):
    codes = np.where(trial.event, np.resize(events, 60), np.resize(censored, 60))
    frame = trial.assign(**{name: codes})
    with pytest.raises(ValueError, match="so it is not 0 or 1") as error:
        read("1", frame, f"time, {name}")
    mend = re.search(r"write Surv\((.*?)\)\.", str(error.value))[1]
    assert_array_equal(read("1", frame, mend).outcome.event, trial.event == 1)


@pytest.mark.parametrize(
    ("name", "codes"),
    [("alive", ["yes", "no"]), ("censor", [1, 2]), ("status", [1, 2, 3]), ("fate", ["A", "D"])],
)
def test_no_value_is_offered_where_custom_does_not_settle_it(trial, name, codes):
    with pytest.raises(ValueError, match=f"{name} == value"):
        read("1", trial.assign(**{name: np.resize(codes, 60)}), f"time, {name}")


@pytest.mark.parametrize("name", ["OS_CNSR", "PFSCNSR", "OSCensored", "is_alive"])
def test_other_names_of_reversed_flags_are_refused(trial, name):
    frame = trial.rename(columns={"event": name})
    with pytest.raises(ValueError, match="1 nearly always means no event"):
        read("1", frame, f"time, {name}")
    assert_array_equal(read("1", frame, f"time, {name} == 1").outcome.event, trial.event == 1)


@pytest.mark.parametrize("name", ["cens", "censor_flag"])
def test_names_that_custom_uses_both_ways_warn(trial, name):
    with pytest.warns(UserWarning, match="1 is read as an event"):
        read("1", trial.rename(columns={"event": name}), f"time, {name}")


@pytest.mark.parametrize(
    "labels",
    [
        ["<=20", "20-50", ">50"],
        ["0", "0", "0", "1-3", "4+"],
        ["<65", "≥65"],
        ["1", "2", "3", ">3"],
        ["<1%", "1-49%", ">=50%"],
        ["<$25,000", "$25,000+"],
        ["<-1", "-1 to 1", ">1"],
    ],
)
def test_labels_of_ranges_are_levels(trial, labels):
    names = read("band", trial.assign(band=np.resize(labels, 60))).design.names
    assert len(names) == len(set(labels)) - 1


@pytest.mark.parametrize("values", [["<0.1", "0.5", "1.25"], [*map(str, range(60, 90)), "90+"]])
def test_measurements_with_a_limit_are_not(trial, values):
    with pytest.raises(ValueError, match="holds text where numbers"):
        read("x", trial.assign(x=np.resize(values, 60)))


def test_the_exit_time_is_refused_under_another_name(trial):
    with pytest.raises(ValueError, match="'weeks' is the outcome's own time"):
        read("age + weeks", trial.assign(weeks=trial.time / 7))


def test_a_declared_category_may_be_absent(trial):
    frame = trial.assign(fate=pd.Categorical(["dead"] * 60, ["dead", "censored"]))
    assert read("1", frame, "time, fate != 'censored'").outcome.events == 60


MANY = [f"x{at}" for at in range(40)]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (" * ".join(MANY), "products in the formula"),
        (f"({' + '.join(MANY)}) ** 9", "products in the formula"),
        (f"({' + '.join(MANY[:20])}) ** 3", "terms in the formula"),
        ("x0 + " * 5000 + "x1", "characters in the formula"),
        (f"I({'-' * 5000}x0)", "nests too deeply"),
        ("bs(x0, df=10000000)", "columns in bs"),
        ("poly(x0, 100000)", "columns in poly"),
        ("C(x0):C(x1):C(x2)", "columns in the design"),
    ],
    ids=lambda value: value[:20],
)
def test_sizes_past_a_limit_are_refused(terms, message):
    frame = pd.DataFrame(np.random.default_rng(0).random((90, 40)), columns=MANY)
    with pytest.raises(ValueError, match=message):
        read(terms, frame.assign(time=1, event=1))
