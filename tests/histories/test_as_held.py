"""Histories as people hold them: inclusive days, day zero, nested subjects, and very many rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat, made_up_fit, rates_of, study
from numpy.testing import assert_allclose, assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.data import read_sample, risk_set_sizes

SPLIT = "Surv(start, stop, event) ~ 1"
RECURRENT = {"id": "id", "recurrent": True}


@pytest.fixture
def weekly():
    """A row for each week, on (start, stop]."""
    days = np.random.default_rng(0).integers(1, 40, 50)
    rows = [
        (who, at, min(at + 7, day), day) for who, day in enumerate(days) for at in range(0, day, 7)
    ]
    data = pd.DataFrame(rows, columns=["id", "start", "stop", "day"])
    return data.assign(event=1 * (data["stop"] == data.pop("day")))


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("unit", [1, 1 / 365.25])
def test_inclusive_days_are_refused_and_both_mends_work(weekly, unit):
    days = weekly.assign(start=(weekly["start"] + 1) * unit, stop=weekly["stop"] * unit)
    with pytest.raises(ValueError, match="take one day off every start"):
        read_sample(SPLIT, days, id="id")
    mended = read_sample(SPLIT, days.assign(start=days["start"] - unit), id="id").outcome
    assert mended.exposure == pytest.approx(unit * weekly.eval("stop - start").sum())
    gaps = days.query("stop > start")
    gaps = pd.concat([gaps, gaps.assign(start=gaps["stop"], event=0)])
    assert read_sample(SPLIT, gaps, id="id").outcome.exposure < 0.9 * mended.exposure


@pytest.mark.parametrize(
    "recorded",
    [lambda t: (t / 30.4).round(2), lambda t: np.float32(t / 30.4), lambda t: t + (t > 20) / 24],
)
def test_inclusive_days_show_through_rounding_and_summer_time(weekly, recorded):
    days = weekly.assign(start=recorded(weekly["start"] + 1), stop=recorded(weekly["stop"]))
    with pytest.raises(ValueError, match="include their first day"):
        read_sample(SPLIT, days, id="id")


@pytest.mark.parametrize(("length", "pause"), [(1, 1), (28, 14)])
def test_long_pauses_on_a_schedule_are_real(length, pause):
    who, cycle = np.divmod(np.arange(30), 3)
    data = pd.DataFrame({"id": who, "start": cycle * (length + pause), "event": cycle == 2})
    outcome = read_sample(SPLIT, data.assign(stop=data["start"] + length), id="id").outcome
    assert outcome.exposure == 30 * length


def test_inclusive_days_without_an_id_are_not_separate_people(weekly):
    with pytest.raises(ValueError, match="Pass id='id'"):
        read_sample(SPLIT, weekly.eval("start = start + 1").query("stop > start"))


def test_a_fixed_pause_after_each_row_is_a_real_gap(weekly):
    paused = weekly.eval("start = start + 3").query("stop > start")
    assert read_sample(SPLIT, paused, id="id").is_dynamic


def test_a_weight_holds_for_all_of_a_subject_s_rows(weekly):
    uneven = weekly.assign(w=1 - weekly["event"] * (weekly["start"] > 0))
    with pytest.raises(ValueError, match="has different weights"):
        read_sample(SPLIT, uneven, id="id", weights="w")
    prior = gantr.prior_predictive(Weibull(SPLIT, uneven, id="id"), 5)
    with pytest.raises(ValueError, match="has different weights"):
        prior.survival_at(gantr.standardise(weights="w"), 5)
    whole = weekly.assign(w=weekly["id"] % 2)
    assert read_sample(SPLIT, whole, id="id", weights="w").outcome.headcount == 25


@pytest.mark.parametrize("term", ["centre/id", "centre) + (1 | patient", "centre/number"])
def test_recurring_subjects_may_be_nested_or_named_in_another_way(term):
    cgd = gantr.datasets.load("cgd").eval("patient = id + 1000")
    cgd["number"] = cgd.groupby("centre")["id"].rank("dense")
    effects = read_sample(f"{SPLIT} + (1 | {term})", cgd, **RECURRENT).design.random_effects
    assert [(len(x.levels), x.is_frailty) for x in effects] == [(13, False), (128, True)]


def test_each_subject_is_at_risk_once_on_day_zero():
    rows = [("a", 0, 0, 1), ("a", 0, 4, 0), ("b", 0, 0, 0), ("b", 0, 2, 1), ("c", 0, 4, 0)]
    data = pd.DataFrame(rows, columns=["id", "start", "stop", "event"])
    outcome = read_sample(SPLIT, data, **RECURRENT).outcome
    assert_array_equal(risk_set_sizes(outcome, np.array([0, 2])), [3, 3])
    with pytest.raises(ValueError, match="'a' goes on after an event"):
        read_sample(SPLIT, data, id="id")


@pytest.mark.slow
def test_recurrent_events_on_day_zero_are_counted():
    cgd = gantr.datasets.load("cgd")
    first = cgd.drop_duplicates("id")[::4].assign(stop=0, event=1)
    fit = gantr.GANTR(SPLIT, pd.concat([cgd, first]), **RECURRENT).fit("map", random_seed=1)
    counts = fit.mean_count(gantr.standardise(), [0, 300]).summary()
    plain = gantr.KaplanMeier(fit.model.sample.outcome)
    expected = np.interp([0, 300], plain.times, plain.mean_counts())
    assert expected[0] == 0.25
    assert fit.diagnose().passed
    assert np.all(abs(counts["estimate"] - expected) < counts["sd"])


def test_a_value_that_is_replaced_at_once_never_holds():
    data = study().assign(start=0.0, id=range(300))
    data = pd.concat([data.assign(time=0.0, event=False, age=9.0), data])
    fit = made_up_fit(data, "Surv(start, time, event) ~ age", id="id")
    found, expected = (fit.survival_at(gantr.standardise(over=x), 1) for x in (data, data[300:]))
    assert_allclose(flat(found), flat(expected))


def long_history(rows):
    edges = np.linspace(0, 3, rows + 1)
    return pd.DataFrame(
        {"id": 1, "start": edges[:-1], "time": edges[1:], "age": np.sin(9 * edges[1:])}
    )


def test_long_histories_add_up_their_rows_in_little_memory():
    fit = made_up_fit(
        study().assign(start=0, id=range(300)), "Surv(start, time, event) ~ age", id="id"
    )
    new = pd.concat(
        [long_history(1100), long_history(30).assign(id=2), long_history(1).assign(id=3)]
    )
    times = np.array([2.5, 0, 1, 4, 1])
    ends = np.where(new["time"] == 3, np.inf, new["time"])[:, None]
    spent = np.clip(times, new[["start"]].to_numpy(), ends) - new[["start"]].to_numpy()
    hazards = np.add.reduceat(rates_of(fit, new)[..., None] * spent, [0, 1100, 1130], axis=1)
    assert_allclose(np.concatenate(fit.survival(new, times).values), np.exp(-hazards), rtol=1e-9)
    assert peak_megabytes(lambda: fit.survival(new, times)) < 50


def test_a_population_s_incidence_of_many_causes_takes_little_memory():
    data = study(1000).assign(status=lambda d: d["event"] * (d.index % 8 + 1))
    model = Weibull("Causes(time, status, censored=0) ~ age", data)
    prior = gantr.prior_predictive(model, 300, random_seed=1)
    assert peak_megabytes(lambda: prior.cumulative_incidence(gantr.standardise(), 3, cause=1)) < 800
