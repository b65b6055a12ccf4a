"""Ordinary studies that a careless average, or a default prior, would get wrong.

The truth must lie within three posterior standard deviations, and those must be small enough to
tell it from the fault that each test names.
"""

import numpy as np
import pandas as pd
import pytest
from designs import event_times
from scipy import stats

import gantr_pymc as gantr

pytestmark = pytest.mark.slow
ARMS = pd.DataFrame({"arm": [0, 1]})
NORMAL = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
PLAIN = "Surv(time, event) ~ arm"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def observe(death, limit, **columns):
    return pd.DataFrame({"time": np.minimum(death, limit), "event": death <= limit, **columns})


def fitted(formula, data, **options):
    fit = gantr.GANTR(formula, data, **options).fit("map", draws=400, random_seed=0)
    assert fit.diagnose().passed
    return fit


def assert_right(draws, truth, fault):
    draws = np.ravel(getattr(draws, "draws", draws))
    assert abs(draws.mean() - truth) < 3 * draws.std()
    assert abs(fault - truth) > 2 * draws.std()


def parameter(fit, name, **labels):
    return fit.idata["posterior"][name].sel(labels).to_numpy()


def test_a_constant_hazard_goes_on_past_the_last_event(rng):
    data = observe(rng.exponential(4, 1500), 2.5)
    fit = fitted("Surv(time, event) ~ 1", data)
    hazards = fit.hazard(gantr.standardise(), [2.7, 15], width=0.2, extrapolate=True)
    near, far = np.log(hazards.draws.to_numpy()[0, :, 0].T)
    assert_right(near, np.log(0.25), fault=np.log(0.05))
    assert far.std() > 2 * near.std()


def test_a_plateau_stays_flat(rng):
    death = np.where(rng.random(600) < 0.5, rng.uniform(0, 1, 600), np.inf)
    fit = fitted("Surv(time, event) ~ 1", observe(death, 5.0))
    assert fit.survival_at(gantr.standardise(), 5, given=1).summary()["estimate"].item() > 0.99


def test_simulating_past_follow_up_needs_leave_and_brings_the_events(rng):
    fit = fitted("Surv(time, event) ~ 1", observe(rng.exponential(4, 800), 2.0))
    living = pd.DataFrame(index=range(400))
    with pytest.raises(ValueError, match="extrapolate=True"):
        gantr.simulate(fit, living, entry=2, censoring=3)
    options = {"entry": 2, "censoring": 3, "extrapolate": True}
    deaths = [
        gantr.simulate(fit, living, **options, random_seed=s)["event"].sum() for s in range(30)
    ]
    assert_right(deaths, 400 * -np.expm1(-0.25), fault=20)


@pytest.fixture
def late_benefit(rng):
    arm = np.arange(4000) % 2
    death = event_times(
        lambda t: 0.25 * t - 0.15 * arm * (t - 1).clip(0), rng.exponential(size=4000)
    )
    return observe(death, 5.0, arm=arm)


@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_a_stated_hazard_ratio_holds_at_all_times_unless_b_frees_it(late_benefit):
    def ratios(**priors):
        fit = gantr.GANTR(PLAIN, late_benefit, priors=priors).fit("map", random_seed=0)
        return fit.hazard_ratio(ARMS, [0, 1, 5]).summary()["estimate"].to_numpy()

    sceptic = {"arm": gantr.Prior.hazard_ratio(0.98, 1.02)}
    early, late = ratios(beta=sceptic)
    # So many events move even this prior, but they move the whole curve, and not into harm.
    assert late < early < min(late + 1.02 - 0.98, 1)
    assert ratios(beta={"arm": 0}) == pytest.approx(1, abs=0.005)
    assert ratios(beta=sceptic, b={"arm": 0.7})[0] > 1.3


@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_b_follows_the_prior_through_changes_and_saving(late_benefit, tmp_path):
    model = gantr.GANTR(PLAIN, late_benefit[:300])
    sceptic = model.with_priors({"beta": {"arm": gantr.Prior("Normal", sigma=0.1)}})
    assert sceptic.stated_priors()["b[arm]"] == "= 0.05"
    sceptic.fit("map", draws=20, random_seed=0).save(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc").model
    assert loaded.stated_priors() == sceptic.stated_priors()
    vague = loaded.with_priors({"beta": {"arm": gantr.Prior("StudentT", nu=4, sigma=3)}})
    assert vague.stated_priors()["b"] == model.stated_priors()["b"]


def test_b_for_another_term_leaves_a_stated_prior_in_force(late_benefit):
    data = late_benefit[:300].assign(x=np.arange(300) % 7)
    null, held = {"beta": {"arm": 0}}, {"b": {"x": 0.5}}
    model = gantr.GANTR(PLAIN + " + x", data)
    for each in (
        model.with_priors(null | held),
        model.with_priors(held).with_priors(null).replace(data=data[:200]),
        model.with_priors(null).with_priors(held).with_priors({"b": {"x": 0.5}}),
    ):
        assert [each.stated_priors()[name] for name in ("b[arm]", "b[x]")] == ["= 0", "= 0.5"]


def test_thirty_covariates_inflate_no_coefficient():
    names, true, sizes = [f"x{at}" for at in range(30)], np.repeat([0.6, 0], [8, 22]), []
    for rng in np.random.default_rng(0).spawn(5):
        x = pd.DataFrame(rng.normal(size=(220, 30)), columns=names)
        data = observe(rng.exponential(3 * np.exp(-x @ true)), rng.uniform(1, 6, 220), **x)
        model = gantr.GANTR("Surv(time, event) ~ " + " + ".join(names), data)
        draws = parameter(model.fit("map", draws=200, random_seed=0), "beta")
        sizes.append(draws.ravel().reshape(-1, 30) @ true / (true @ true))
    assert_right(np.mean(sizes, axis=0), 1, fault=1.33)


def test_idle_terms_do_not_flatten_a_crossing(rng):
    arm, names = np.arange(500) % 2, [f"x{at}" for at in range(25)]
    hazard = lambda t: 0.3 * np.where(arm, 0.5 * t + 1.5 * np.minimum(t, 1), t)  # noqa: E731
    idle = pd.DataFrame(rng.normal(size=(500, 25)), columns=names)
    data = observe(event_times(hazard, rng.exponential(size=500)), 6.0, arm=arm, **idle)
    fit = fitted(" + ".join([PLAIN, *names]), data)
    ratios = fit.hazard_ratio(ARMS.assign(**dict.fromkeys(names, 0)), [0, 1, 6]).draws
    for logs, truth in zip(np.log(ratios.to_numpy()[0, :, 0].T), np.log([2, 0.5]), strict=True):
        assert_right(logs, truth, fault=0)


@pytest.fixture
def life_test(rng):
    stress = np.linspace(-1.5, 1.5, 4).repeat(25)
    return observe(np.exp(-stress) * rng.weibull(4, 100), 6.0, stress=stress)


def test_a_strong_effect_is_not_shrunk(life_test):
    assert_right(parameter(fitted("Surv(time, event) ~ stress", life_test), "beta"), 4, fault=3)


def test_a_default_prior_that_overrules_the_data_fails_its_check(life_test):
    model = gantr.GANTR("Surv(time, event) ~ stress", life_test[::2], windows=[1])
    with pytest.warns(gantr.FitWarning, match="Pull of a default prior.*larger beta"):
        model.fit("map", random_seed=0)


def test_a_vaccine_that_sets_in_and_wanes(rng):
    arm = np.arange(6000) % 2

    def hazard(t):
        return 6e-4 * (t - arm * (0.9 * (t.clip(14, 120) - 14) + 0.6 * (t - 120).clip(0)))

    data = observe(
        event_times(hazard, rng.exponential(size=6000)), rng.uniform(200, 300, 6000), arm=arm
    )
    logs = np.log(fitted(PLAIN, data).hazard_ratio(ARMS, [14, 120]).draws.to_numpy())
    assert_right(logs, np.log(0.1), fault=np.log(0.2))


def test_current_status_follows_a_second_wave(rng):
    def hazard(age):
        return -0.5 * np.expm1(-age / 3) + 0.9 * stats.norm.cdf(age, 20, 2) + 0.005 * age

    ages = rng.uniform(0.5, 60, 6000)
    ill = event_times(hazard, rng.exponential(size=6000)) < ages
    data = pd.DataFrame({"left": ages * ~ill, "right": np.where(ill, ages, np.inf)})
    fit = fitted("Interval(left, right) ~ 1", data)
    for age, fault in (16, -0.07), (24, 0.04):
        truth = np.exp(-hazard(age))
        assert_right(fit.survival_at(gantr.standardise(), age), truth, truth + fault)


def test_arms_that_differ_only_in_spread_have_one_mean_count(rng):
    arm = np.arange(1000) % 2
    shape = np.where(arm, 0.6, 3)
    who = np.arange(1000).repeat(rng.poisson(5 * rng.gamma(shape, 1 / shape)))
    stop = np.append(rng.uniform(0, 2, len(who)), np.full(1000, 2))
    rows = pd.DataFrame({"id": np.append(who, range(1000)), "stop": stop}).sort_values("stop")
    start = rows.groupby("id")["stop"].shift(fill_value=0)
    rows = rows.assign(start=start, event=rows["stop"] < 2, arm=rows["id"] % 2)
    fit = fitted("Surv(start, stop, event) ~ arm", rows, id="id", recurrent=True)
    for newdata in ARMS, gantr.standardise("arm"):
        assert_right(fit.mean_count(newdata, 2).ratio(), 1, fault=0.78)


def test_map_finds_the_spread_of_many_pairs(rng):
    pair, arm = np.divmod(np.arange(6000), 2)
    death = rng.exponential(5 * np.exp(0.7 * arm + rng.normal(0, 2, 3000)[pair]))
    data = observe(death, rng.uniform(1, 5, 3000)[pair], arm=arm, pair=pair)
    assert_right(parameter(fitted(PLAIN + " + (1 | pair)", data), "sd"), 2, fault=1.75)


def test_centres_that_are_bad_for_both_causes(rng):
    centre = np.arange(800).repeat(8)
    death = rng.exponential(2.5 * np.exp(rng.normal(size=800)[centre]))
    data = observe(death, 6.0, centre=centre)
    data["status"] = np.where(data["event"], rng.choice(["a", "b"], len(data)), "none")
    fit = fitted("Causes(time, status, censored='none') ~ (1 | centre)", data)
    truth = np.exp(-2 * np.exp(NORMAL)).mean()
    for newdata in pd.DataFrame({"centre": [gantr.AVERAGED]}), gantr.standardise():
        assert_right(fit.survival_at(newdata, 5), truth, fault=truth - 0.04)


def test_a_typical_group_where_size_tells_of_risk(rng):
    effects = rng.normal(0, 0.8, 600)
    group = np.arange(600).repeat(np.where(effects > 0, 2, 12))
    data = observe(rng.exponential(3 * np.exp(-effects[group])), 4.0, group=group)
    fit = fitted("Surv(time, event) ~ (1 | group)", data)
    assert "follow each group's 'size'" in repr(fit.model)
    truth = np.exp(-np.exp(0.8 * NORMAL)).mean()
    assert_right(fit.survival_at(pd.DataFrame({"group": [gantr.AVERAGED]}), 3), truth, truth + 0.05)


def test_a_coefficient_is_the_effect_within_families(rng, tmp_path):
    family = np.arange(1000).repeat(3)
    effects = rng.normal(size=1000)[family]
    arm = 1 * (rng.logistic(size=3000) < 1.5 * effects)
    data = observe(rng.exponential(3 * np.exp(-effects)), 4.0, arm=arm, family=family)
    fit = fitted(PLAIN + " + (1 | family)", data)
    assert_right(parameter(fit, "beta"), 0, fault=0.5)
    fit.save(tmp_path / "fit.nc")
    assert "follow each group's 'mean arm'" in repr(gantr.load(tmp_path / "fit.nc").model)


@pytest.mark.parametrize(("as_table", "first"), [(False, 1), (True, 1), (False, 0), (True, 0)])
def test_tied_causes_do_not_trade_effects(rng, as_table, first):
    arm = np.arange(10_000) % 2
    rates = np.array([np.full(10_000, 0.1), 0.4 * np.exp(arm)])
    times = rng.exponential(1 / rates)
    data = observe(np.floor(times.min(axis=0)) + first, 5 + first, arm=arm)
    data["status"] = np.where(data["event"], np.array(["a", "b"])[times.argmin(axis=0)], "none")
    data = data.value_counts().reset_index() if as_table else data.assign(count=1)
    fit = fitted("Causes(time, status, censored='none') ~ arm", data, weights="count")
    assert_right(parameter(fit, "beta", cause="a"), 0, fault=-0.3)
    assert_right(parameter(fit, "beta", cause="b"), 1, fault=1.1)
    truth = 0.1 / (0.1 + 0.4 * np.e) * -np.expm1(-3 * (0.1 + 0.4 * np.e))
    assert_right(fit.cumulative_incidence(ARMS[1:], 2 + first, cause="a"), truth, fault=1.3 * truth)
