"""Background mortality, outside counts, cure, waning and discounting."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg

import gantr_pymc as gantr
from gantr_pymc.data.transitions import Transitions

QUIET = {"random_seed": 1, "progressbar": False}
FORMULA, ARMS = "Surv(time, event) ~ arm", gantr.standardise("arm")
TRIAL, REGISTRY, POPULATION = (
    gantr.datasets.load(f"cetuximab{name}") for name in ("", "_registry", "_background")
)
ROWS = pd.DataFrame({"arm": ["cetuximab", "control"]})


@pytest.fixture(scope="module")
def full():
    return gantr.GANTR(FORMULA, TRIAL, external=REGISTRY, background=POPULATION).fit(**QUIET)


def near(found, published):
    return abs(found["estimate"] - published) < 0.5 * found["sd"]


def test_restricted_means_are_survextraps(full):
    assert full.diagnose().passed
    assert near(full.rmst(ARMS, 40, extrapolate=True).summary().loc["control"], 6.21)
    for assumed, gain in ({}, 1.04), ({"wane": (5, 6)}, 0.79):
        found = full.rmst(ARMS, 20, extrapolate=True, **assumed).difference(reference="control")
        assert near(found.summary().iloc[0], gain)
    alone = full.model.replace(background=None).fit(**QUIET)
    assert near(alone.rmst(ARMS, 20, extrapolate=True).summary().loc["control"], 5.77)


def test_all_causes_are_the_net_curve_times_the_expected_one(full):
    whole, net = (full.survival_at(ROWS, 20, net=x, extrapolate=True).draws for x in (False, True))
    np.testing.assert_allclose(whole / net, np.exp(-POPULATION["hazard"][:20].sum()))


def test_lifetime_areas_are_integrals_of_the_curves(full):
    times = np.linspace(0, 70, 14_001)
    curves = full.mean_survival(ROWS, times, extrapolate=True).to_numpy()
    totals = np.interp(
        times, [*POPULATION["time"], 99], np.r_[0, POPULATION["hazard"].cumsum()[:-1], 99]
    )
    for found, values in (
        (full.life_expectancy(ROWS), curves),
        (full.life_expectancy(ROWS, discount=0.035, time_unit="years"), curves / 1.035**times),
        (full.life_years_lost(ROWS, time_unit="years"), np.exp(-totals) - curves),
    ):
        np.testing.assert_allclose(
            found.summary()["estimate"], integrate.trapezoid(values, times), 2e-3
        )


def test_waning_takes_the_log_hazard_ratio_to_zero_in_a_line(full):
    breaks = [4, 6, 7.875, 8.125, 10, 12]
    plain, waned = (
        np.log(full.hazard_ratio(ROWS, breaks, net=True, extrapolate=True, wane=span).draws)
        for span in (None, (6, 10))
    )
    shares = (waned / plain).median(["chain", "draw"]).to_numpy().ravel()
    assert shares[[0, 2, 4]] == pytest.approx([1, 0.5, 0], abs=0.002)
    controls = (
        full.rmst(ROWS, 20, extrapolate=True, wane=x).draws[..., 1] for x in (None, (6, 10))
    )
    np.testing.assert_allclose(*controls)


def test_a_scenario_may_assume_without_a_refit_and_the_fit_can_be_saved(full, tmp_path):
    assumed = {"wane": (5, 6), "discount": 0.035, "time_unit": "years"}
    study = full.scenarios({"cautious": assumed}, lambda fit: fit.life_expectancy(ARMS))
    full.save(tmp_path / "fit.nc")
    expected = gantr.load(tmp_path / "fit.nc").life_expectancy(ARMS, **assumed).to_frame()
    pd.testing.assert_frame_equal(study.estimands["cautious"].to_frame(), expected)
    assert [*expected] == ["draw", "group", "life_expectancy"]
    assert "wane = (5, 6)" in study.assumptions().loc["cautious", "changes"]


def test_plots_mark_the_end_of_follow_up_and_show_the_population(full):
    for plot in full.plot_survival, full.plot_hazard:
        ax = plot("arm", until=40, extrapolate=True).axes[0]
        labels = [each.get_text() for each in ax.get_legend().texts]
        assert labels[-2:] == ["End of follow-up", "General population"]
        with pytest.raises(ValueError, match="extrapolate=True"):
            plot("arm", until=40)


def test_refusals(full, veteran_map):
    with pytest.raises(ValueError, match="time_unit="):
        full.rmst(ARMS, 5, discount=0.035)
    with pytest.raises(ValueError, match=r"such as 0\.035"):
        full.rmst(ARMS, 5, discount=3.5, time_unit="years")
    with pytest.raises(TypeError, match="Only an area"):
        full.survival_at(ARMS, 5, discount=0.035)
    with pytest.raises(ValueError, match="control="):
        veteran_map.rmst(gantr.standardise("celltype"), 100, wane=(10, 20))
    with pytest.raises(ValueError, match="background="):
        veteran_map.life_expectancy(ARMS)


def test_counts_that_conflict_with_the_trial_fail_a_check():
    counts = REGISTRY.assign(start=REGISTRY["start"] - 5, stop=REGISTRY["stop"] - 5)
    with pytest.warns(gantr.FitWarning, match="Conflict with the outside evidence"):
        gantr.GANTR(FORMULA, TRIAL, external=counts).fit("map", **QUIET)


def test_a_sure_expert_decides_the_late_curve():
    opinion = gantr.expert(20, (0.19, 0.21), arm="control")
    fit = gantr.GANTR(FORMULA, TRIAL, external=opinion).fit("map", **QUIET)
    found = fit.survival_at(ROWS[1:], 20, extrapolate=True).summary()
    assert [*found[["lower", "upper"]].iloc[0]] == pytest.approx([0.19, 0.21], abs=0.003)


def test_drift_is_the_factor_that_holds_over_one_doubling():
    def variance(drift):
        fit = gantr.GANTR(FORMULA, TRIAL, background=POPULATION, drift=drift).fit(**QUIET)
        times = TRIAL["time"].max() * np.array([2.4, 6])  # the middles of two steps
        hazards = fit.hazard(ROWS[1:], times, net=True, extrapolate=True).draws
        return np.log(hazards[..., 1] / hazards[..., 0]).var().item()

    doublings = (2 - np.log2(2.4)) ** 2 + (np.log2(6) - 2) ** 2
    expected = (np.log(10) / 1.96) ** 2 * doublings
    assert variance(10) - variance(1) == pytest.approx(expected, rel=0.12)  # four standard errors


@pytest.mark.parametrize("shape", [0.5, 2])
def test_a_hazard_goes_on_with_its_trend(shape):
    death = (-np.log((np.arange(3000) + 0.5) / 3000)) ** (1 / shape)
    data = pd.DataFrame({"time": death.clip(max=0.6), "event": death < 0.6})
    fit = gantr.GANTR("Surv(time, event) ~ 1", data).fit("map", **QUIET)
    found = fit.survival_at(data[:1], 1.2, extrapolate=True).summary()["estimate"].item()
    assert found == pytest.approx(
        np.exp(-(1.2**shape)), abs=0.015
    )  # a level hazard is 0.02 to 0.1 off


def pohar_perme(data, table, until):
    """On a fine grid, with each subject weighed by the inverse of its expected survival."""
    grid = np.linspace(0, until, 501)
    expected = table.cumulative(table.encode(data), grid)
    time, event = data[["years"]].to_numpy(), data[["event"]].to_numpy()
    lived = ((time - grid[:-1]) / np.diff(grid)).clip(0, 1)
    deaths = event * (grid[:-1] < time) * (time <= grid[1:])
    weights = np.exp(expected[:, :-1])
    excess = (weights * (deaths - lived * np.diff(expected))).sum(axis=0)
    return np.exp(-(excess / (weights * lived).sum(axis=0)).sum())


def test_net_survival_is_pohar_permes():
    rng, count = np.random.default_rng(0), 3000
    table = gantr.LifeTable(gantr.datasets.load("us_life_table"), time_unit="years")
    data = pd.DataFrame({"age": rng.uniform(55, 90, count), "year": rng.uniform(1990, 2005, count)})
    data["sex"], grid = rng.choice(["male", "female"], count), np.linspace(0, 12, 1201)
    totals = table.cumulative(table.encode(data), grid)
    other = [np.interp(rng.exponential(), each, grid) for each in totals]
    death = np.minimum(other, 9 * rng.weibull(0.7, count) * np.exp(-0.03 * (data["age"] - 70)))
    limit = rng.uniform(4, 11, count)
    data = data.assign(years=np.minimum(death, limit), event=death < limit)
    fit = gantr.GANTR("Surv(years, event) ~ age", data, background=table).fit("map", **QUIET)
    found = fit.survival_at(gantr.standardise(), [1, 5], net=True).summary()
    assert (
        abs(found["estimate"] - [pohar_perme(data, table, t) for t in (1, 5)]) < found["sd"]
    ).all()
    assert fit.survival_at(data[:1].assign(age=80), 40, extrapolate=True).draws.max() < 1e-4


def cured_study(end):
    rng, arm = np.random.default_rng(0), np.arange(1000) % 2
    death = np.where(rng.random(1000) < 0.25 + 0.25 * arm, np.inf, rng.weibull(1.3, 1000))
    data = pd.DataFrame({"time": np.minimum(death, end), "event": death < end, "arm": arm})
    return gantr.GANTR(FORMULA, data, cure="~ arm")


def test_the_cured_share_is_the_plateau():
    model = cured_study(end=7)
    found = model.fit("map", **QUIET).cured_share(ARMS).summary()
    plateau = 1 - model.sample.frame.groupby("arm")["event"].mean()
    np.testing.assert_allclose(found["estimate"], plateau, atol=0.005)
    np.testing.assert_allclose(found["sd"], np.sqrt(plateau * (1 - plateau) / 500), rtol=0.15)


def test_short_follow_up_cannot_tell_the_cured_share():
    with pytest.warns(gantr.FitWarning, match="too short to tell"):
        cured_study(end=0.8).fit("map", **QUIET)


def illness_and_death(count, background):
    """Constant hazards: 0.3 to relapse, 0.05 to death, and 0.4 after a relapse, all in excess."""
    rng = np.random.default_rng(0)
    relapse, death, later = rng.exponential(size=(3, count)) / [
        [0.3],
        [0.05 + background],
        [0.4 + background],
    ]
    first = pd.DataFrame({"id": range(count), "start": 0.0, "stop": np.minimum(relapse, death)})
    first["state"] = np.where(relapse < death, "relapse", "death")
    second = first.assign(start=relapse, stop=relapse + later, state="death")[relapse < death]
    rows = pd.concat([first, second]).query("start < 6")
    return rows.assign(
        state=rows["state"].where(rows["stop"] < 6, "censored"), stop=rows["stop"].clip(upper=6)
    )


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_background_mortality_acts_in_every_state(clock):
    formula = "States(start, stop, state, censored='censored') ~ 1"
    background = pd.DataFrame({"time": [0], "hazard": [0.15]})
    model = gantr.GANTR(
        formula, illness_and_death(1500, 0.15), id="id", background=background, clock=clock
    )
    fit, everyone = model.fit("map", draws=400, **QUIET), gantr.standardise()
    assert fit.diagnose().passed
    for net, extra in (True, 0), (False, 0.15):
        rates = np.array([[-0.35 - extra, 0.3], [0, -0.4 - extra]])
        reached = 0.3 / (0.35 + extra) * -np.expm1(3 * rates[0, 0])
        for found, truth in (
            (fit.survival_at(everyone, 3, net=net), linalg.expm(3 * rates)[0].sum()),
            (fit.occupancy(everyone, 3, state="relapse", net=net), linalg.expm(3 * rates)[0, 1]),
            (fit.cumulative_incidence(everyone, 3, cause="relapse", net=net), reached),
            (fit.hazard(everyone, 2, cause="relapse -> death", net=net), 0.4 + extra),
        ):
            assert (
                abs(found.summary()["estimate"].item() - truth) < 3 * found.summary()["sd"].item()
            )
    lifetime = fit.life_expectancy(everyone).summary()
    assert (
        abs(lifetime["estimate"].item() + np.linalg.inv(rates)[0].sum()) < 3 * lifetime["sd"].item()
    )


def test_background_mortality_adds_to_the_cause_called_death():
    data = illness_and_death(1500, 0.15).query("start == 0")
    background = pd.DataFrame({"time": [0], "hazard": [0.15]})
    model = gantr.GANTR("Causes(stop, state, censored='censored') ~ 1", data, background=background)
    fit, row = model.fit("map", draws=400, **QUIET), data[:1]
    each = [fit.cumulative_incidence(row, 3, cause=x).draws for x in ("death", "relapse")]
    np.testing.assert_allclose(sum(each) + fit.survival_at(row, 3).draws, 1)
    assert abs(each[0].mean() - 0.4 * -np.expm1(-1.5)) < 3 * each[0].std()
    whole, net = (fit.hazard(row, 2, cause="death", net=x).draws for x in (False, True))
    np.testing.assert_allclose(whole - net, 0.15)


def test_a_large_populations_lifetime_is_the_mean_of_its_members():
    rng, table = (
        np.random.default_rng(0),
        gantr.datasets.load("us_life_table").query("year == 2000"),
    )
    table = gantr.LifeTable(table.drop(columns="year"), time_unit="years")
    data = pd.DataFrame(
        {"age": rng.uniform(45, 85, 3000), "sex": "male", "arm": np.arange(3000) % 2}
    )
    death = rng.exponential(8, 3000)
    data = data.assign(time=death.clip(max=5), event=death < 5)
    fit = gantr.GANTR(FORMULA, data, background=table).fit("map", **QUIET)
    for ask in fit.life_expectancy, partial(fit.life_years_lost, given=2):
        whole = ask(gantr.standardise(over=data)).draws
        weights = fit.survival_at(data, 0 if ask == fit.life_expectancy else 2).draws[..., 0]
        members = (ask(data).draws * weights).sum("group") / weights.sum("group")
        assert abs(whole[..., 0] - members).max() < 0.1 * members.std()
    with pytest.raises(ValueError, match="are in years"):
        fit.life_expectancy(data[:1], discount=0.035, time_unit="days")


@pytest.mark.parametrize(
    ("causes", "chosen"),
    [
        (("died of cancer", "other causes"), 1),
        (("Other death", "death"), 0),
        (("other", "dead"), 1),
    ],
)
def test_the_populations_deaths_go_to_the_other_causes(causes, chosen):
    assert Transitions.competing(causes).deaths().tolist() == [at == chosen for at in range(2)]
