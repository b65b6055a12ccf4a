import warnings

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from cases import value
from scipy import optimize

import gantr_pymc as gantr
from gantr_pymc import Prior
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.datasets import competing_risks, competing_risks_survival
from models import kidney, melanoma, simulation

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")]


@pytest.fixture(scope="module")
def study():
    return competing_risks(200, 0.1, random_seed=0)


@pytest.fixture(scope="module")
def threshold_map(study):
    return simulation.build(study).fit("map", initvals={"cut": 0.67}, random_seed=0)


def test_the_generator_matches_its_true_curves():
    data, times = competing_risks(40_000, 0.3, random_seed=0), [0.5, 1.2, 2]
    for z, rows in ((0.5, data["z"] <= 1), (1.5, data["z"] > 1)):
        truth = competing_risks_survival(z, times, 0.3)[0]
        seen = (data.loc[rows, ["time"]].to_numpy() > times).mean(axis=0)
        assert (np.abs(seen - truth) < 4 * np.sqrt(truth * (1 - truth) / rows.sum())).all()


def assert_no_cut_is_better(fit, others):
    data, mode = fit.model.sample.frame, fit.summary()["mode"]
    scores = gantr.delta_lognormal_nodes(mode["delta"], 2, fit.model.likelihood.node_count)
    scores = scores.eval(mode="FAST_COMPILE")

    def height(cut):
        rates = 1.0 * np.column_stack([data["z"] <= cut, data["z"] > cut])
        return value(time=data["time"], event=data["event"], rates=rates, scores=scores)

    assert height(mode["cut"]) >= max(map(height, others))


def test_map_leaves_a_bad_start_for_the_best_cut_of_all(threshold_map):
    mode = threshold_map.summary()["mode"]
    assert mode["cut"] == pytest.approx(1, abs=0.15)
    assert mode["delta"] < 0.5
    # The recipe's shared jumps pull the groups together, which only the check of fit objects to.
    assert threshold_map.diagnose().table().query("not passed").index.str.startswith("Misfit").all()
    assert_no_cut_is_better(threshold_map, np.linspace(0.7, 1.35, 30))


def test_mcmc_leaves_a_bad_start_and_agrees_with_the_mixture_over_cuts(study, threshold_map):
    options = {"chains": 2, "cores": 1, "tune": 200, "draws": 500, "progressbar": False}
    fit = simulation.build(study).fit(initvals={"cut": 0.67}, random_seed=0, **options)
    sampled, mixed = fit.summary().loc["cut"], threshold_map.idata["posterior"]["cut"]
    assert sampled["median"] == pytest.approx(1, abs=0.15)
    error = sampled["sd"] * np.sqrt(1 / sampled["ess_bulk"] + 1 / mixed.size)
    assert abs(sampled["mean"] - mixed.mean()) < 4 * error


def test_the_search_narrows_down_among_thousands_of_cuts():
    fit = simulation.build(competing_risks(3000, 0.1, 1)).fit("map", draws=50, random_seed=0)
    z = fit.model.sample.frame["z"]
    assert_no_cut_is_better(fit, z[z.between(0.99, 1.05)])


def test_weights_cross_at_the_threshold(threshold_map):
    weights = gantr.subpopulations(threshold_map, "z")
    np.testing.assert_allclose(weights.weights.sum("risk"), 1)
    crossing = weights.crossing()
    assert crossing["estimate"] == pytest.approx(
        threshold_map.summary().loc["cut", "mode"], abs=0.005
    )
    assert crossing["probability"] == 1
    assert weights.summary().loc["f*", "estimate"].eq(1).all()
    assert "crossing at" in weights.plot().axes[0].get_legend().get_texts()[-1].get_text()


def test_the_first_stage_maximises_the_gamma_process_posterior():
    data = gantr.datasets.load("melanoma")
    found = [melanoma.build().parameters[name].prior for name in ("alpha", "gamma")]
    times, counts = np.unique(data["time"], return_counts=True)
    at_risk = counts[::-1].cumsum()[::-1]
    deaths = data.groupby("time")["event"].sum().to_numpy()
    assert deaths.max() == 1

    def log_prior(x, mean, variance):
        spread = np.log1p(variance / mean**2)
        return -np.log(x) - (np.log(x / mean) + spread / 2) ** 2 / (2 * spread)

    def loss(logs):
        alpha, gamma = np.exp(logs)
        total = deaths @ np.log(gamma * np.log1p(1 / (alpha + at_risk - deaths)))
        total -= gamma * np.diff(times, prepend=0) @ np.log1p(at_risk / alpha)
        return -total - log_prior(alpha, 1, 0.1) - log_prior(gamma, 205 / data["time"].sum(), 1e-3)

    np.testing.assert_allclose(found, np.exp(optimize.minimize(loss, [0, -6]).x), rtol=1e-3)


def test_lagrange_interpolates_and_reports_several_modes():
    fit = melanoma.build().fit("map", draws=100, random_seed=0)
    thickness = fit.model.sample.frame["thickness"].quantile([0, 0.25, 0.5, 0.75, 1, 1])
    rows = fit.model.sample.design.encode(pd.DataFrame({"thickness": thickness + np.eye(6)[5]}))
    rates, beta = (
        fit.model.likelihood.rates(fit.posterior.mode, rows)[0],
        fit.posterior.mode["beta"][0],
    )
    np.testing.assert_allclose(
        rates, np.column_stack([[*beta, 0, 0], [*(1 - beta), 1, 1]]), atol=1e-9
    )
    modes = fit.modes()
    assert len(modes) > 1
    assert modes["log_density"].is_monotonic_decreasing
    assert modes["starts"].sum() == 48


def test_our_kidney_optimum_is_at_least_as_high_as_the_published_one():
    fit = kidney.build().fit("map", draws=100, random_seed=0)
    ours = kidney.objective(fit.model, *kidney.estimates(fit))
    published = kidney.objective(fit.model, kidney.PUBLISHED, kidney.PUBLISHED_DELTA)
    assert ours["objective"] >= published["objective"]
    assert ours["log-likelihood"] >= published["log-likelihood"]


def test_plain_ntr_is_the_gamma_process_in_closed_form():
    data = pd.DataFrame({"time": [1.0, 2.0, 3.0], "event": [1, 0, 1]})
    priors = {"alpha": 2, "gamma": 0.5, "variance": 0}
    fit = gantr.GANTR("Surv(time, event) ~ 1", data, base="homogeneous", priors=priors).fit("map")
    drift = 0.5 * (np.log(6 / 5) + 0.5 * np.log(5 / 4))
    expected = np.exp(-drift) * np.log(6 / 5) / np.log(5 / 4)
    assert fit.mean_survival(data[:1], 1.5).item() == pytest.approx(expected, rel=1e-9)


def test_a_collapse_to_a_constant_hazard_is_reported(study):
    wide = {name: Prior("LogNormal", mu=0, sigma=4) for name in ("alpha", "gamma")}
    model = gantr.GANTR("Surv(time, event) ~ 1", study, base="homogeneous", priors=wide)
    with pytest.warns(gantr.FitWarning, match="collapsed toward a constant hazard"):
        model.fit("map", draws=100, random_seed=0)
    coarse = model.replace(data=study.assign(time=np.ceil(study["time"] * 4)))
    assert coarse.fit("map", draws=100, random_seed=0).diagnose().passed


def test_general_lognormal_nodes_have_the_given_moments(study):
    mean, covariance = [1.0, 0.5], [[0.2, -0.05], [-0.05, 0.1]]
    nodes = gantr.lognormal_nodes(mean, covariance, 2, 8192).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(nodes.mean(axis=0), mean, rtol=2e-3)
    np.testing.assert_allclose(np.cov(nodes.T), covariance, rtol=0.02)
    with pytest.raises(ValueError, match="No log-normal"):
        simulation.build(study).replace(score=gantr.LogNormalScore(mean, [[1, 2], [2, 1]]))


def blend(columns, middle, width):
    above = pt.sigmoid((columns["z"] - middle) / width)
    return [1 - above, above]


def step(columns, cut):
    return [columns["z"] <= cut, columns["z"] > cut]


def test_a_users_own_function_fits_predicts_and_is_asked_for_on_loading(study, tmp_path):
    priors = {"middle": Prior("Normal", mu=0.7, sigma=0.5), "width": 0.02}
    score = gantr.LogNormalScore([1, 1], [[0.5, -0.2], [-0.2, 0.5]])
    regression = gantr.Custom(blend, ["low", "high"], priors)
    model = gantr.GANTR(simulation.FORMULA, study, regression=regression, score=score)
    fit = model.fit("map", draws=100, random_seed=0)
    assert fit.summary().loc["middle", "mode"] == pytest.approx(1, abs=0.15)
    curves = fit.mean_survival(simulation.SUBJECTS, [0.8, 2])
    truth = competing_risks_survival(simulation.SUBJECTS["z"], [0.8, 2])
    np.testing.assert_allclose(curves, truth, atol=3 * 0.5 / np.sqrt(100))

    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="function"):
        gantr.load(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc", function=blend)
    assert loaded.mean_survival(simulation.SUBJECTS, [0.8, 2]).equals(curves)


def test_a_users_own_threshold_must_be_declared(study, threshold_map):
    priors = {"cut": threshold_map.model.parameters["cut"].prior}
    with pytest.raises(ValueError, match="thresholds="):
        simulation.build(study).replace(regression=gantr.Custom(step, ["a", "b"], priors))
    model = simulation.build(study).replace(
        regression=gantr.Custom(step, ["a", "b"], priors, thresholds={"cut": "z"})
    )
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "Do not trust this fit yet.\n- Misfit")
        mode = model.fit("map", draws=50, random_seed=0).summary()["mode"]
    np.testing.assert_allclose(mode, threshold_map.summary()["mode"], rtol=1e-3)


@pytest.mark.parametrize(
    ("right", "regression", "message"),
    [
        ("z + I(z**2)", gantr.Threshold(), "one numeric covariate"),
        ("z", gantr.GroupSlopes(), "strata"),
        ("I(z > 1)", gantr.Lagrange(), "quartiles"),
        ("z", gantr.Custom(lambda columns: [columns["y"]], ["a"], {}), "It gives"),
        ("z", gantr.Custom(lambda columns: [columns["z"]], ["a", "b"], {}), "shape"),
        ("z", gantr.Custom(lambda columns: [1 - columns["z"]], ["a"], {}), "negative"),
        ("z", gantr.Custom(lambda columns, alpha: [alpha], ["a"], {"alpha": 1}), "Rename"),
    ],
)
def test_a_regression_that_does_not_suit_is_refused(study, right, regression, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(f"Surv(time, event) ~ {right}", study, regression=regression)


@pytest.mark.parametrize("name", ["alpha", "gamma", "spline"])
def test_a_score_cannot_take_one_of_the_model_s_names(veteran, name):
    class Clashing(gantr.LogNormalScore):
        def parameters(self, risks):
            return {name: Parameter(1.0)}

    with pytest.raises(ValueError, match=f"already has \\['{name}'\\]. Rename the score's"):
        gantr.GANTR("Surv(time, event) ~ arm", veteran, score=Clashing([1], [[0.1]]))
