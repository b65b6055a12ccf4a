"""Ordinary data that a small fixed spline gets wrong."""

import numpy as np
import pandas as pd
import pytest
from registry import registry
from scipy import stats

import gantr_pymc as gantr
from benchmarks.designs import DESIGNS, event_times
from gantr_pymc.gantr.baseline.windows import Windows

EVERYONE = gantr.standardise()

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::gantr_pymc.FitWarning")]


def fitted(data, terms="group", **options):
    model = gantr.GANTR(f"Surv(time, event) ~ {terms}", data, **options)
    return model.fit("map", draws=300, random_seed=0)


def assert_follows_kaplan_meier(fit, data, times, errors):
    """Both are estimates from the same rows, so they should differ by less than either errs."""
    plain = gantr.kaplan_meier(data["time"], data["event"])(times)
    at_risk = (data["time"].to_numpy()[:, None] >= times).sum(axis=0)
    error = plain * np.sqrt((1 - plain) / at_risk)  # Peto's
    table = fit.survival_at(EVERYONE, times).summary()
    assert (np.abs(table["estimate"] - plain) < errors * error).all(), (table, plain)
    assert ((table["lower"] < plain) & (plain < table["upper"])).all(), (table, plain)


@pytest.mark.parametrize(
    ("name", "n", "times"),
    [
        ("late event", 400, [1, 2, 2.5]),
        ("long tail", 3000, [0.01, 1, 10, 25, 45]),
        ("early risk", 4000, [2.5e-5, 4e-4, 0.01, 1]),
        ("scans", 600, [0.9, 1.1, 1.4, 1.6, 1.9, 2.1]),
        ("incubation", 300, [2.3, 2.6, 3]),
        ("renewals", 1000, [0.999, 1, 1.999, 2]),
    ],
)
def test_curves_follow_the_data_at_both_ends_and_at_sharp_features(name, n, times):
    data = DESIGNS[name].draw(n, 0)
    assert_follows_kaplan_meier(fitted(data), data, np.array(times), 1)


def test_a_spike_in_one_arm_stays_in_that_arm():
    design, times = DESIGNS["spike in one arm"], np.array([1.1, 1.3])
    curves = fitted(design.draw(3000, 0)).mean_survival(design.subjects, times).to_numpy()
    truth = design.survival(times)
    found, expected = curves[:, 1] / curves[:, 0], truth[:, 1] / truth[:, 0]
    assert (np.abs(found - expected) < 4 * np.sqrt(expected * (1 - expected) / 1000)).all()


@pytest.mark.parametrize("terms", ["group", "strata(group)", "strata(group) + age"])
def test_deaths_at_time_zero_have_an_effect_of_their_own(terms):
    design = DESIGNS["deaths at zero"]
    data = design.draw(600, 0)
    share = (data.query("group == 1")["time"] == 0).mean()
    spared, struck = (
        fitted(data, terms).mean_survival(design.subjects.assign(age=0), 0).to_numpy().ravel()
    )
    assert spared > 1 - 2 / 300  # less than two deaths' worth
    assert abs(struck - (1 - share)) < np.sqrt(share * (1 - share) / 300)


def test_a_life_table_s_estimate_is_among_its_draws_every_day():
    days, rng = np.arange(1, 366), np.random.default_rng(0)
    alive = np.exp(-0.002 * np.r_[0, days] - 0.05 * -np.expm1(-np.r_[0, days] / 10))
    counts = rng.multinomial(1_000_000, np.r_[-np.diff(alive), alive[-1]])
    data = pd.DataFrame({"time": np.r_[days, 365], "event": np.r_[days > 0, False]})
    curve = fitted(data, "1", weights=counts).survival_at(EVERYONE, days)
    draws = curve.draws.to_numpy().reshape(-1, len(days))
    gaps = (curve.summary()["estimate"] - draws.mean(axis=0)) / draws.std(axis=0)
    assert np.abs(gaps).max() < 0.25 + 4 / np.sqrt(len(draws))  # a step left out, and chance


def test_an_interval_holds_a_mean_that_nearly_all_its_draws_pass():
    data = pd.DataFrame({"time": np.repeat([100.0, 200, 300], 30), "event": True})
    options = {"base": "homogeneous", "priors": {"alpha": 0.01, "gamma": 1e-4}}
    prior = gantr.prior_predictive(
        gantr.GANTR("Surv(time, event) ~ 1", data, **options), random_seed=0
    )
    early = prior.survival_at(EVERYONE, 10)
    row = early.summary(0.9).iloc[0]
    assert row["lower"] == row["estimate"] < early.draws.quantile(0.05)


def test_smooth_data_seldom_get_jumps():
    """The three searches together are meant to have about one chance in five."""
    jumps = 0
    for seed in range(20):
        data = DESIGNS["proportional"].draw(1000, seed)
        profile = gantr.GANTR("Surv(time, event) ~ group", data).structure.profile
        jumps += any((np.diff(times) == 0).any() for times in (profile.knots, profile.windows))
    assert jumps < stats.binom(20, 0.2).isf(1e-4)


def test_a_plan_makes_the_prior_blind_to_the_outcomes():
    plan = {"knots": [0, 0.5, 1, 1, 3], "windows": [0.2, 1, 2]}
    plan["priors"] = {"median": gantr.Prior.median_survival(0.5, 2)}
    one = DESIGNS["scans"].draw(600, 0)
    other = one.assign(time=event_times(np.sqrt, np.linspace(0.1, 2, 600)), event=True)
    first, second = (
        gantr.GANTR("Surv(time, event) ~ group", each, **plan) for each in (one, other)
    )
    assert first.settings() == second.settings()
    assert "knots at [0, 0.5, 1, 1, 3]" in repr(first)


@pytest.mark.parametrize("steps", [0, 40, 400])
@pytest.mark.parametrize("name", ["scans", "old age", "deaths at zero"])
def test_the_unit_of_time_does_not_move_a_knot_or_window(name, steps):
    data = DESIGNS[name].draw(1500, 1, steps)
    days = data.assign(time=365.25 * data["time"], entry=365.25 * data["entry"])
    one, other = (
        gantr.GANTR("Surv(entry, time, event) ~ group + age", each).structure.profile
        for each in (data, days)
    )
    for part in ("knots", "windows", "heaps", "cuts"):
        np.testing.assert_allclose(365.25 * getattr(one, part), getattr(other, part), rtol=1e-9)


def test_on_rounded_times_every_risk_has_events():
    formula, data = registry(50_000)
    profile = gantr.GANTR(formula, data.assign(time=np.ceil(1.2 * data["time"]))).structure.profile
    assert np.all(Windows(profile.windows).hats(np.arange(1.0, 13)).max(axis=0) > 0.1)
