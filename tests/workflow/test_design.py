"""Simulated trials and forecasts, against what an exponential hazard gives in closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.results.enrolment import Enrolment
from gantr_pymc.workflow.design import _Plan

QUIET = {"random_seed": 1, "progressbar": False}
RATES = {"control": 0.5, "drug": 0.25}


@pytest.fixture(scope="module")
def fit():
    """So many subjects that the rates are all but known."""
    arm = pd.Series([*RATES]).repeat(3000)
    death = -np.log(np.tile(np.arange(3000) + 0.5, 2) / 3000) / arm.map(RATES)
    data = pd.DataFrame({"years": np.minimum(death, 6), "event": death < 6, "arm": arm})
    data.iloc[::30, :2] = [1e-3, False]
    model = gantr.GANTR("Surv(years, event) ~ arm", data.reset_index(drop=True), risks=1)
    return model.fit("map", draws=400, **QUIET)


def seen_by(time, rate, dropout):
    return rate / (rate + dropout) * -np.expm1(-(rate + dropout) * time)


def plan(fit, events=None, acts_as=None):
    enrolment = Enrolment.read(fit.model.sample.outcome, 4000, 2, 0.1)
    return _Plan(fit.model, enrolment, 1, events, "arm", pd.Series([*RATES] * 2000), acts_as or {})


@pytest.mark.parametrize("acts_as", [None, {"arm": "control"}])
def test_a_trial_has_the_events_that_accrual_and_dropout_leave(fit, acts_as):
    data, events, end = plan(fit, None, acts_as).draw(
        fit.posterior.thinned(1), np.random.default_rng(0)
    )
    assert (events, end) == (data["event"].sum(), 3)
    for arm, share in data.groupby("arm")["event"].mean().items():
        expected = seen_by(np.linspace(1, 3, 999), RATES["control" if acts_as else arm], 0.1).mean()
        assert abs(share - expected) < 4 * np.sqrt(0.25 / 2000)


def test_an_analysis_at_so_many_events_leaves_out_those_who_join_later(fit):
    data, events, end = plan(fit, 300).draw(fit.posterior.thinned(1), np.random.default_rng(0))
    assert events == data["event"].sum() == 300
    assert abs(len(data) - 4000 * end / 2) < 4 * np.sqrt(1000)
    assert data["years"].max() < end < 2


@pytest.mark.slow
def test_the_chance_of_success_is_schoenfelds_power(fit):
    def rule(trial):
        harm = trial.hazard_ratios()["P(>1)"].item()
        return {"usual": harm < 0.025, "strict": harm < 0}

    design = {"treatment": "arm", "size": 120, "accrual": 1, "events": 50, "draws": 400}
    found = gantr.probability_of_success(fit, rule, **design, trials=40, **QUIET).summary()
    power = stats.norm.cdf(np.log(2) * np.sqrt(50 / 4) - 1.96)
    assert abs(found.loc["usual", "probability"] - power) < 3 * found.loc["usual", "mcse"]
    assert found.loc["strict", "probability"] == 0 < found.loc["strict", "mcse"]


def test_a_rule_that_gives_a_number_is_refused_at_once(fit):
    with pytest.raises(ValueError, match="one true or false"):
        gantr.probability_of_success(
            fit, lambda _: 0.3, treatment="arm", size=80, accrual=1, events=40
        )


def test_further_events_are_a_sum_of_independent_chances(fit):
    data = fit.model.sample.frame
    ongoing = data["years"] == 1e-3
    future = fit.forecast(ongoing=ongoing, recruits=100, accrual=1, dropout=0.1, cut="2027-01-01")
    rates = data["arm"][ongoing].map(RATES).to_numpy()
    later = seen_by(np.linspace(1, 2, 100), np.resize([*RATES.values()], 100), 0.1)
    chances, found = np.append(seen_by(2, rates, 0.1), later), future.events(2).summary()
    sd = np.sqrt(chances @ (1 - chances))
    assert abs(found["estimate"].item() - chances.sum()) < 0.3 * sd
    assert found["sd"].item() == pytest.approx(sd, rel=0.15)

    # The n-th event has come by a date just when the count has reached n.
    wait, count = future.time_of(100).draws, future.events(["2028-07-01"])
    np.testing.assert_array_equal(np.ravel(wait <= count.points[0]), np.ravel(count.draws >= 100))
    total = future.date_of(100 + data["event"].sum(), total=True)["estimate"].item()
    assert abs((total - pd.Timestamp("2027-01-01")).days - 365.25 * wait.median()) < 2
    assert future.date_of(300)["P(not reached)"].item() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recruits": 5}, "go together"),
        ({"dropout": 5}, "is a hazard"),
        ({"cut": "01/06/2027"}, "2027-06-01"),
        ({"ongoing": "arm"}, "flag"),
    ],
)
def test_a_forecasts_refusals(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.forecast(**options)
