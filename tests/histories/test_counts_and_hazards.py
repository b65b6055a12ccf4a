"""Recurrent events, and the curves of hazards and rates."""

import numpy as np
import pandas as pd
import pytest
from closed_form import flat, made_up_fit, rates_of, study
from numpy.testing import assert_allclose

import gantr_pymc as gantr
from gantr_pymc.data import read_sample
from gantr_pymc.data.events import at_risk

SPLIT = "Surv(start, stop, event) ~ 1"
ROWS = [("a", 0, 1, 1), ("a", 1, 3, 1), ("a", 3, 4, 0), ("b", 0, 2, 1), ("b", 2, 4, 0)]


def test_subjects_stay_at_risk_after_their_events(many):
    data = many("id start stop event", ROWS, 1)
    outcome = read_sample(SPLIT, data, id="id", recurrent=True).outcome
    assert at_risk(outcome, [0, 1, 2, 3, 4]).tolist() == [2] * 5
    assert gantr.KaplanMeier(outcome).mean_counts().tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (SPLIT, {"id": "id"}, "goes on after an event.*recurrent=True"),
        (SPLIT, {"recurrent": True}, "needs id="),
        (SPLIT, {"id": "id", "recurrent": "yes"}, "True or False"),
        (SPLIT, {"id": "id", "recurrent": True, "weights": [2] * 5}, "with weights= is not"),
        ("Causes(start, stop, event, censored=0) ~ 1", {"id": "id", "recurrent": True}, "Causes"),
    ],
)
def test_recurrence_is_declared(many, formula, options, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(formula, many("id start stop event", ROWS, 1), **options)


@pytest.mark.slow
def test_a_jump_brings_each_subject_one_event_at_most(many, anyone, tmp_path):
    model = gantr.GANTR(SPLIT, many("id start stop event", ROWS), id="id", recurrent=True)
    fit = model.fit("map", random_seed=1)
    counts = fit.mean_count(anyone, [0.5, 1, 2, 4]).summary()
    assert_allclose(counts["estimate"], [0, 0.5, 1, 1.5], atol=0.02)
    assert fit.mean_count(anyone, 4, given=1).summary()["estimate"].item() == pytest.approx(1, 0.02)
    for call in (fit.survival, fit.mean_survival, fit.survival_at, fit.rmst):
        with pytest.raises(ValueError, match="Use mean_count"):
            call(anyone, 2)
    fit.report(tmp_path / "report.html")
    shown = [
        repr(fit),
        repr(model),
        repr(fit.hazard(anyone, 1)),
        (tmp_path / "report.html").read_text().partition("<h2>Methods")[0],  # titles of papers
    ]
    assert "survival" not in " ".join([*shown, fit.plot_mean_count().axes[0].get_ylabel()]).lower()


@pytest.mark.slow
def test_dependence_within_subjects_widens_the_interval():
    rng, n = np.random.default_rng(0), 200
    counts = rng.poisson(4 * rng.gamma(1, size=n))
    events = pd.DataFrame({"id": np.arange(n).repeat(counts), "stop": rng.random(counts.sum())})
    data = pd.concat(
        [events.assign(event=1), pd.DataFrame({"id": range(n), "stop": 1, "event": 0})]
    )
    data = data.sort_values(["id", "stop"])
    data["start"] = data.groupby("id")["stop"].shift(fill_value=0)
    fit = gantr.GANTR(SPLIT, data, id="id", recurrent=True).fit("map", random_seed=1)
    found, error = fit.mean_count(gantr.standardise(), 1).summary().iloc[0], counts.std() / n**0.5
    assert found["estimate"] == pytest.approx(counts.mean(), abs=error / 2)
    assert found["sd"] == pytest.approx(error, rel=0.25)  # Poisson's would be less than half


def test_the_hazard_is_the_average_over_the_stated_interval():
    fit, rows = made_up_fit(study(), shape=2.0), study()[:2]
    for width in (None, 0.5):
        hazard = fit.hazard(rows, [0, 0.1, 1, 4], width=width)
        start, end = hazard.summary()[["from", "to"]].to_numpy()[:4].T
        assert np.all(
            (start <= [0, 0.1, 1, 4]) & (end >= [0, 0.1, 1, 4]) & (start >= 0) & (end <= 4)
        )
        assert_allclose(flat(hazard), rates_of(fit, rows)[..., None] * (start + end))
    assert (start[2], end[2]) == (0.75, 1.25)


def test_on_whole_times_the_hazard_takes_whole_units():
    data = study(2000).assign(time=lambda x: np.ceil(x["time"]))
    fit = made_up_fit(data, stepped=True)
    found = flat(fit.hazard(data[:1], np.linspace(0, 4, 33)))
    assert_allclose(found / rates_of(fit, data[:1])[..., None], 1)


@pytest.mark.slow
@pytest.mark.parametrize("rounding", [None, 0.05])
def test_the_hazard_of_exponential_times(anyone, rounding):
    time = np.random.default_rng(0).exponential(size=3000)
    time = np.ceil(time / rounding) * rounding if rounding else time
    times, found = np.array([0, 1e-9, 0.001, 0.03, 0.5, 1, 2]), []
    for unit in (1, 365):
        data = pd.DataFrame({"time": unit * time, "event": 1})
        fit = gantr.GANTR("Surv(time, event) ~ 1", data).fit("map", random_seed=1)
        table = unit * fit.hazard(anyone, unit * times).summary()
        assert np.all((abs(table["estimate"] - 1) < 3 * table["sd"]) & (table["sd"] < 0.15))
        assert_allclose(*(flat(fit.hazard(anyone, unit * x))[..., -1] for x in (times, times[-1:])))
        everywhere = flat(
            fit.hazard(anyone, np.linspace(0, 2 * data["time"].max()), extrapolate=True)
        )
        assert np.all(everywhere >= 0)
        found.append(table["estimate"])
    assert_allclose(*found, rtol=1e-3)


def test_a_count_of_earlier_events_is_not_held_fixed_in_silence(many):
    data = many("id start stop event", ROWS, 5).eval("earlier = start > 0")
    model = gantr.GANTR(f"{SPLIT} + earlier", data, id="id", recurrent=True)
    with pytest.raises(ValueError, match="'earlier' changes at a subject's own events"):
        gantr.prior_predictive(model, 10).mean_count(gantr.standardise(over=data), 2)
