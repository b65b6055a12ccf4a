"""Whom an average is over: the population's sampling, late entry, and covariates that change."""

import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat, made_up_fit, rates_of, study
from numpy.testing import assert_allclose
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.results.diagnostics.averages import check_averages
from gantr_pymc.results.estimand import averaging

LATE = "Surv(entry, time, event) ~ arm + age"
AGES = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)


def true_curve(arm, time):
    return np.exp(-0.5 * 0.5**arm * np.exp(0.8 * AGES) * time).mean()


def late_entrants(rows, seed=0):
    rng, data = np.random.default_rng(seed), study(rows, seed)
    entry = rng.uniform(0, 3, rows) * (rng.random(rows) < 0.8)
    return data.assign(entry=entry).query("time > entry")


def ageing(subjects, seed=0):
    """`study`'s model, but age rises by a half in each unit of time."""
    rng = np.random.default_rng(seed)
    who, entry = np.arange(subjects).repeat(4), np.tile(np.arange(4.0), subjects)
    rows = pd.DataFrame({"id": who, "entry": entry, "arm": np.where(who % 2, "b", "a")})
    rows["age"] = rng.normal(-1, 1, subjects)[who] + entry / 2
    wait = rng.exponential(2 * 2.0 ** (who % 2) * np.exp(-0.8 * rows["age"]))
    rows = rows.assign(time=entry + wait.clip(max=1), event=wait < 1)
    return rows[rows.groupby("id")["event"].cumsum() == rows["event"]]


def true_ageing_curve(arm, time):
    ages = AGES[:, None] - 1 + np.arange(4) / 2
    exposure = np.clip(time - np.arange(4), 0, 1)
    return np.exp(-0.5 * 0.5**arm * np.exp(0.8 * ages) @ exposure).mean()


def assert_centred(estimand, truth):
    """The parameters are the true ones, so the draws vary only as the population's sample does."""
    draws = flat(estimand)
    assert np.all(np.abs(draws.mean(axis=0) - truth) < 4 * draws.std(axis=0))
    assert draws.std(axis=0).max() < 0.01


@pytest.mark.parametrize("copies", [1, 3])
def test_the_training_population_is_a_sample_and_a_given_one_is_fixed(copies):
    data = study(100)
    fit = made_up_fit(data, draws=2000, spread=0, weights=np.full(100, copies))
    curves = np.exp(-rates_of(fit, data)[0])
    draws = flat(fit.survival_at(gantr.standardise(), 1))
    # The variance of a Dirichlet mean. That of 4,000 draws' variance is a share of 2 / 4,000.
    assert draws.var() == pytest.approx(curves.var() / (100 * copies + 1), rel=4 * 0.0224)
    assert_allclose(flat(fit.survival_at(gantr.standardise(over=data), 1)), curves.mean())


def test_separate_groups_are_separate_samples_and_settings_share_one():
    fit = made_up_fit(study(200), spread=0)
    own, everyone = (gantr.standardise(by="arm"), gantr.standardise("arm"))
    apart, shared = (
        np.corrcoef(flat(fit.survival_at(x, 1))[..., 0].T)[0, 1] for x in (own, everyone)
    )
    assert abs(apart) < 4 / np.sqrt(1000)
    assert shared > 0.9


def test_late_entrants_stand_for_those_who_did_not_live_to_enter():
    data = late_entrants(30_000)
    fit, times = made_up_fit(data, LATE, draws=100, spread=0), [0.5, 2, 3.5]
    truth = [[true_curve(arm, time) for time in times] for arm in (0, 1)]
    for population in gantr.standardise("arm"), gantr.standardise(by="arm"):
        assert_centred(fit.survival_at(population, times), truth)
    assert flat(fit.survival_at(gantr.standardise("arm", over=data), 2))[0, 0] > truth[0][1] + 0.03


def test_covariates_that_change_are_followed_unless_they_are_set():
    fit, times = made_up_fit(ageing(20_000), LATE, draws=100, spread=0, id="id"), [0.5, 2, 3.5]
    truth = [[true_ageing_curve(arm, time) for time in times] for arm in (0, 1)]
    for population in gantr.standardise("arm"), gantr.standardise(by="arm"):
        assert_centred(fit.survival_at(population, times), truth)
    held = fit.survival_at(gantr.standardise({"age": 0, "arm": "a"}), times)
    assert_allclose(flat(held)[:, 0], np.tile(np.exp(-0.5 * np.array(times)), (200, 1)))


@pytest.fixture(params=["plain", "late", "changing"])
def fit(request):
    if request.param == "changing":
        return made_up_fit(ageing(120), LATE, draws=100, id="id")
    return made_up_fit(late_entrants(200), *[LATE] * (request.param == "late"), draws=100)


def test_a_table_and_its_plot_agree(fit):
    lines = [x.get_xydata() for x in fit.plot_survival("arm").axes[0].lines if x.get_lw() == 2]
    for arm, line in zip("ab", lines, strict=True):
        times, drawn = line[line[:, 0] < 3][::20].T
        table = fit.survival_at(gantr.standardise(by="arm"), times).summary().loc[arm]
        assert_allclose(table["estimate"], drawn, atol=1e-9)


def test_an_average_does_not_depend_on_the_other_times(fit):
    alone, among = (flat(fit.survival_at(gantr.standardise("arm"), x)) for x in (1.7, [0, 1.7, 3]))
    assert_allclose(alone[..., 0], among[..., 1], atol=1e-12)


@pytest.mark.parametrize("changing", [False, True])
def test_a_sample_of_a_large_cohort_stands_for_it(changing, monkeypatch):
    data, options = (ageing(3000), {"id": "id"}) if changing else (late_entrants(5000), {})
    fit = made_up_fit(data, LATE, draws=500, spread=0.03, **options)
    some = flat(fit.survival_at(gantr.standardise("arm"), [1, 3]))
    monkeypatch.setattr(averaging, "_LITTLE_WORK", 10**12)
    whole = flat(fit.survival_at(gantr.standardise("arm"), [1, 3]))
    assert not np.allclose(some, whole)
    # Four Monte Carlo standard errors, were the two sets of 1,000 draws independent.
    assert np.all(np.abs(some.mean(axis=0) - whole.mean(axis=0)) < 0.18 * whole.std(axis=0))
    assert_allclose(some.std(axis=0), whole.std(axis=0), rtol=0.13)


@pytest.mark.parametrize("changing", [False, True])
def test_a_cohort_s_survival_incidences_and_hazards_add_up(changing):
    data, options = (ageing(60), {"id": "id"}) if changing else (late_entrants(100), {})
    data["status"] = data["event"] * (1 + np.arange(len(data)) % 2)
    model = Weibull("Causes(entry, time, status, censored=0) ~ arm + age", data, **options)
    prior, arms = gantr.prior_predictive(model, 20, random_seed=0), gantr.standardise("arm")
    each = [flat(prior.cumulative_incidence(arms, [0.5, 2], cause=cause)) for cause in (1, 2)]
    assert_allclose(sum(each) + flat(prior.survival_at(arms, [0.5, 2])), 1, atol=1e-9)
    each = [flat(prior.hazard(arms, 0.2, cause=cause)) for cause in (1, 2)]
    assert_allclose(sum(each), flat(prior.hazard(arms, 0.2)), rtol=1e-6)


def test_the_check_passes_a_right_average_and_names_a_wrong_one(monkeypatch):
    fit = made_up_fit(late_entrants(12_000), LATE, spread=0.001)
    assert [check.passed for check in check_averages(fit.posterior)] == [True]
    monkeypatch.setattr(averaging.Population, "_is_cohort", lambda *_: False)
    [check] = check_averages(fit.posterior)
    assert not check.passed
    assert "Kaplan-Meier estimate" in check.advice


def test_the_check_does_not_trust_kaplan_meier_where_the_frail_drop_out():
    data = study(20_000)
    limit = np.random.default_rng(1).exponential(np.exp(-1.5 * data["age"]))
    data = data.assign(
        time=np.minimum(data["time"], limit), event=data["event"] & (data["time"] < limit)
    )
    fit = made_up_fit(data, spread=0.001)
    average = flat(fit.survival_at(gantr.standardise(), 2)).mean()
    assert gantr.kaplan_meier(data["time"], data["event"])(2) > average + 0.05
    assert all(check.passed for check in check_averages(fit.posterior))
