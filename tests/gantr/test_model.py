import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import VETERAN

import gantr_pymc as gantr
from benchmarks.designs import DESIGNS
from gantr_pymc.inference.density import LogDensity

pytestmark = pytest.mark.slow

GROUP = "Surv(time, event) ~ group"


def quick(model):
    return model.fit("map", draws=200, random_seed=0)


def test_the_default_fit_converges_and_is_labelled(veteran_fit, veteran):
    table = veteran_fit.summary()
    assert list(table.index[-3:]) == ["delta", "log_alpha", "gamma"]
    assert (table["r_hat"] <= 1.01).all()
    assert (table["ess_bulk"] >= 400).all()
    assert not veteran_fit.idata["sample_stats"]["diverging"].any()
    # Per point of Karnofsky score, Cox regression gives -0.033 with a standard error of 0.0055.
    assert table.loc["beta[karno]", "2.5%"] < -0.033 < table.loc["beta[karno]", "97.5%"] < -0.01
    curves = veteran_fit.survival(veteran.iloc[[5, 2]], [100, 10, 50])
    assert curves.sizes == {"chain": 4, "draw": 1000, "subject": 2, "time": 3}
    assert list(curves["subject"]) == [5, 2]
    assert list(curves["time"]) == [100, 10, 50]


@pytest.mark.parametrize("name", ["melanoma", "kidney", "gbsg"])
def test_default_nuts_converges_on_the_bundled_data(name):
    data = gantr.datasets.load(name)
    formula = "Surv(time, event) ~ " + " + ".join(data.columns[2:])
    fit = gantr.GANTR(formula, data).fit(random_seed=1, progressbar=False)
    assert fit.diagnose().passed, fit.diagnose()


def exact_arguments(model, draw):
    """The public functions' arguments at one draw, rebuilt as printing the model says."""
    values = {name: draw[name].values[0] for name in draw.data_vars}
    profile, risks, outcome = model.structure.profile, len(model.risk_names), model.sample.outcome
    steps = profile.values(values, risks)
    scores = gantr.delta_lognormal_nodes(values["delta"], 2, model.likelihood.node_count)
    scores = scores[..., np.arange(risks) % 2]
    jump = np.log1p(scores.eval(mode="FAST_COMPILE").mean() / values["alpha"])
    return {
        "time": outcome.time,
        "event": outcome.event,
        "entry": outcome.entry,
        "rates": model.likelihood.rates(draw, model.sample.rows)[0],
        "scores": scores,
        "alpha": values["alpha"],
        "gamma": np.log(2) / (values["median"] * jump),
        "profile": (profile.cuts, steps),
    }


@pytest.mark.parametrize("alpha", [0.05, 5, 500])
def test_a_fits_fast_curves_agree_with_the_exact_ones(veteran_map, alpha):
    model, times = veteran_map.model, np.array([1, 8, 30.5, 100, 400, 999])
    mode = veteran_map.posterior.mode
    draw = mode.assign(alpha=0 * mode["alpha"] + alpha)
    given, rows = exact_arguments(model, draw), model.sample.rows[::20]
    rates = model.likelihood.rates(draw, rows)[0]
    first, second = (gantr.mean_survival(**given, new_rates=k * rates, times=times) for k in (1, 2))
    np.testing.assert_allclose(model.mean_survival(draw, rows, times), first, atol=1e-3)

    many = draw.isel(sample=np.zeros(4000, int))
    paths = model.survival(
        many.merge(model.latent_draws(many, np.random.default_rng(0))), rows, times
    )
    for values, moment in ((paths, first), (paths**2, second)):
        # Four Monte Carlo standard errors, beside the 0.001 that the grid is allowed.
        assert (np.abs(values.mean(0) - moment) < 4 * values.std(0) / np.sqrt(4000) + 1e-3).all()


def test_map_bands_carry_parameter_uncertainty(veteran_fit, veteran_map, veteran):
    nuts, laplace = (
        fit.survival(veteran, [30, 100]).std(("chain", "draw"))
        for fit in (veteran_fit, veteran_map)
    )
    assert 0.85 < (laplace / nuts).median() < 1.15


def test_the_same_seed_gives_the_same_fit(veteran):
    model = gantr.GANTR(VETERAN, veteran)
    with warnings.catch_warnings(action="ignore", category=gantr.FitWarning):
        for method, options in (("map", {}), ("nuts", {"tune": 50, "progressbar": False})):
            one, two, other = (
                model.fit(method, draws=20, random_seed=seed, **options).survival(veteran[:2], 100)
                for seed in (3, 3, 4)
            )
            assert one.equals(two)
            assert not one.equals(other)


def test_poor_fits_say_so(veteran):
    model = gantr.GANTR(VETERAN, veteran)
    with pytest.warns(gantr.FitWarning, match="(?s)Do not trust.*Bulk ESS"):
        model.fit(draws=30, tune=30, random_seed=0, progressbar=False)
    with pytest.warns(gantr.FitWarning, match="Distance to the mode"):
        model.fit("map", draws=20, maxiter=2, random_seed=0)


def test_pymcs_own_sampler_agrees(veteran):
    model = gantr.GANTR("Surv(time, event) ~ karno", veteran, risks=1, base="homogeneous")
    options = {"chains": 2, "cores": 1, "draws": 600, "random_seed": 0, "progressbar": False}
    with warnings.catch_warnings(action="ignore", category=gantr.FitWarning):
        own, nutpie = (
            model.fit(nuts_sampler=name, **options).summary().loc["beta[karno]"]
            for name in ("pymc", "nutpie")
        )
    error = np.hypot(*(row["sd"] / np.sqrt(row["ess_bulk"]) for row in (own, nutpie)))
    assert abs(own["mean"] - nutpie["mean"]) < 4 * error


def test_crossing_curves_are_about_as_close_as_kaplan_meier():
    design, errors = DESIGNS["unequal, crossing"], []
    for seed in range(6):
        data = design.draw(2000, seed)
        times = np.linspace(0, data["time"].quantile(0.95), 40)
        ours = quick(gantr.GANTR(GROUP, data)).mean_survival(design.subjects, times).values
        theirs = [
            gantr.kaplan_meier(g["time"], g["event"])(times) for _, g in data.groupby("group")
        ]
        errors.append([np.sqrt(np.mean((x - design.survival(times)) ** 2)) for x in (ours, theirs)])
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 1.3 * theirs


def test_the_curve_stays_flat_along_a_cure_plateau():
    rng = np.random.default_rng(0)
    time = np.where(rng.random(400) < 0.4, np.inf, rng.uniform(0, 2, 400))
    limit = rng.uniform(1, 10, 400)
    data = pd.DataFrame({"time": np.minimum(time, limit), "event": time <= limit})
    data["group"] = np.arange(400) % 2
    curve = quick(gantr.GANTR(GROUP, data)).mean_survival(data[:2], [2, 9.5])
    assert (curve[:, 0] - curve[:, 1] < 0.02).all()
    np.testing.assert_allclose(curve[:, 1], 0.4, atol=3 * np.sqrt(0.4 * 0.6 / 200))


def test_delayed_entry_follows_kaplan_meier_from_the_first_entry(channing):
    data = channing
    fit = quick(gantr.GANTR("Surv(entry, time, event) ~ sex", data))
    times = np.array([900, 950, 1000, 1050, 1100])
    ours = fit.mean_survival(data, [733, 870, *times]).mean("subject").values
    theirs = gantr.kaplan_meier(data["time"], data["event"], data["entry"])([733, 870, *times])
    assert ours[0] == 1
    # Few are at risk before 870 months, so the two are compared closely only from there on.
    np.testing.assert_allclose(ours[2:] / ours[1], theirs[2:] / theirs[1], atol=0.03)
    np.testing.assert_allclose(ours, theirs, atol=0.12)
    with pytest.raises(ValueError, match="extrapolate=True"):
        fit.survival(data, 700)


def test_row_order_units_and_weights_give_the_same_curves(veteran, veteran_map):
    times, rows = np.array([8, 100, 400]), veteran.iloc[::30]
    expected = veteran_map.mean_survival(rows, times).values

    def rescaled(frame):
        return frame.assign(time=frame["time"] / 365.25, age=frame["age"] * 12 + 1000)

    other = quick(gantr.GANTR(VETERAN, rescaled(veteran.sample(frac=1, random_state=0))))
    np.testing.assert_allclose(
        other.mean_survival(rescaled(rows), times / 365.25), expected, atol=1e-4
    )

    counts = np.arange(len(veteran)) % 3
    weighted = LogDensity(gantr.GANTR(VETERAN, veteran, weights=counts).pymc_model)
    repeated = LogDensity(
        gantr.GANTR(VETERAN, veteran.loc[veteran.index.repeat(counts)]).pymc_model
    )
    point = weighted.start + 0.1
    assert weighted(point)[0] == pytest.approx(repeated(point)[0], rel=1e-10)


def test_a_row_alone_gives_the_same_numbers_as_in_a_batch(veteran_map, veteran):
    for method in (veteran_map.survival, veteran_map.mean_survival):
        batch = method(veteran, [10, 250.5, 900]).sel(subject=[7], time=[250.5])
        np.testing.assert_allclose(method(veteran.loc[[7]], 250.5), batch, rtol=1e-9)


def test_a_group_with_no_events_fits_and_says_why():
    data = DESIGNS["no effect"].draw(200, 0)
    data.loc[data["group"] == 1, "event"] = False
    with pytest.warns(UserWarning, match="prior drives"):
        fit = quick(gantr.GANTR(GROUP, data))
    curves = fit.mean_survival(pd.DataFrame({"group": [0, 1]}), 1.5)
    assert curves[0] < 0.5 < 0.9 < curves[1]


@pytest.mark.parametrize("times", [[5.0], [0.0], [0.0, 3.0]], ids=str)
def test_very_few_distinct_event_times(times):
    data = pd.DataFrame({"time": np.resize([*times, 8.0], 60), "group": np.arange(60) // 30})
    data["event"] = data["time"] < 8
    model = gantr.GANTR(GROUP, data)
    assert len(model.risk_names) == len(times)
    assert np.isfinite(model.pymc_model.compile_logp(mode="FAST_COMPILE")(initial_point(model)))


def initial_point(model):
    return pm.initial_point.make_initial_point_fn(model=model.pymc_model)(0)


def test_too_few_nodes_are_reported_or_raised():
    data = DESIGNS["paper, l = 0.1"].draw(3000, 0)
    data["time"] = np.ceil(400 * data["time"] / data["time"].max())
    settings = {"base": "homogeneous", "priors": {"variance": 1}}
    with pytest.warns(gantr.FitWarning, match="Score-node error"):
        quick(gantr.GANTR("Surv(time, event) ~ strata(group)", data, nodes=32, **settings))
    with warnings.catch_warnings(action="ignore", category=gantr.FitWarning):
        fit = quick(gantr.GANTR("Surv(time, event) ~ strata(group)", data, **settings))
    assert fit.model.likelihood.node_count > 32


def test_printing_shows_rows_events_risks_and_priors(veteran):
    text = repr(gantr.GANTR(VETERAN, veteran, priors={"delta": 0.2, "alpha": pm.Gamma.dist(2, 4)}))
    for part in (
        "137 rows, 128 events",
        "Risks: risk 1, risk 2",
        "delta = 0.2",
        "beta[karno] ~ Normal",
    ):
        assert part in text
    assert "alpha ~ Gamma(alpha=2, beta=4)" in text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base": "flat"}, "learned"),
        ({"risks": 0}, "whole number"),
        ({"nodes": 30}, "power of two"),
        ({"knots": [100, 10]}, "rising order"),
        ({"risks": 2, "windows": [1, 2, 3]}, "one time for each risk"),
        ({"base": "homogeneous", "knots": [0, 10]}, "learned base"),
        ({"recipe": "paper", "base": "learned"}, "homogeneous"),
        ({"regression": len}, "Custom"),
        ({"priors": {"aplha": 1}}, "'alpha'"),
        ({"priors": {"gamma": 1, "median": 100}}, "Unknown priors"),
    ],
)
def test_bad_settings_are_named(veteran, settings, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(VETERAN, veteran, **settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vi"}, "nuts"),
        ({"chians": 2}, "chains"),
        ({"method": "map", "tune": 5}, "starts"),
    ],
)
def test_bad_fit_options_are_named(veteran, options, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(VETERAN, veteran).fit(**options)


def test_the_gradient_of_a_whole_model_matches_differences():
    """With strata, a factor, a heap at zero, and risks that take turns at the scores."""
    data = DESIGNS["deaths at zero"].draw(300, 0, steps=100)
    data = data.assign(site=np.arange(300) % 2, grade=np.arange(300) % 3)
    density = LogDensity(gantr.GANTR(f"{GROUP} + C(grade) + strata(site)", data).pymc_model)
    point, *moves = np.random.default_rng(0).normal(0, 0.3, (4, len(density.start)))
    point += density.start
    for move in moves:
        rise = density(point + 1e-5 * move)[0] - density(point - 1e-5 * move)[0]
        assert density(point)[1] @ move == pytest.approx(rise / 2e-5, rel=1e-5)


def test_other_knots_windows_and_terms_need_no_new_code(veteran):
    one = gantr.GANTR("Surv(time, event) ~ karno", veteran)
    other = gantr.GANTR("Surv(time, event) ~ group + age", DESIGNS["scans"].draw(500, 0), risks=3)
    assert LogDensity(one.pymc_model).function is LogDensity(other.pymc_model).function


@pytest.mark.parametrize(
    ("terms", "options", "risks"),
    [
        ("arm + karno", {"base": "homogeneous"}, 3),
        ("1", {"base": "homogeneous"}, 1),
        ("strata(celltype)", {"risks": 2}, 2),
        ("karno", {"score": gantr.LogNormalScore(np.ones(3), 0.1 * np.eye(3))}, 3),
    ],
)
def test_the_number_of_risks(veteran, terms, options, risks):
    assert len(gantr.GANTR(f"Surv(time, event) ~ {terms}", veteran, **options).risk_names) == risks
