"""PyMC's own functions on our models, and our baseline in a user's model."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from closed_form import Weibull, study

import gantr_pymc as gantr

FORMULA = "Surv(time, event) ~ arm + karno"
ARMS = gantr.standardise("arm")
QUIET = {"random_seed": 1, "progressbar": False}
CHAINS = {"chains": 2, "tune": 400, "draws": 500, "target_accept": 0.9, "quiet": True, **QUIET}
POINT = {"jitter": False, "progressbar": False, "return_inferencedata": True}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")]


def gain(fit):
    return fit.rmst(ARMS, 365).difference()


@pytest.fixture(scope="module")
def model():
    return gantr.GANTR(FORMULA, gantr.datasets.load("veteran"))


@pytest.fixture(scope="module")
def reference(model):
    return gain(model.fit(**QUIET)).draws


@pytest.fixture(scope="module")
def point(model):
    return pm.find_MAP(model=model.pymc_model, **POINT)


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro", "blackjax"])
def test_every_sampler_gives_the_same_answer(model, reference, sampler, tmp_path):
    idata = pm.sample(model=model.pymc_model, nuts_sampler=sampler, cores=1, **CHAINS)
    fit = model.fit_from(idata, random_seed=1)
    with pytest.raises(ValueError, match="its data or priors"):
        model.replace(priors={"median": gantr.Prior.median_survival(10, 500)}).fit_from(idata)
    draws = gain(fit).draws
    for method, statistic in ("mean", np.mean), ("sd", np.std):
        error = np.hypot(*(az.mcse(each, method=method).item() for each in (draws, reference)))
        assert abs(statistic(draws) - statistic(reference)) < 4 * error
    assert {"Divergences", "Energy mixing (E-BFMI)"} <= set(fit.diagnose().table().index)
    fit.save(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc")
    assert gain(loaded).summary().equals(gain(fit).summary())
    assert np.isfinite(loaded.sensitivity(gain(loaded))["prior"]).all()
    if sampler == "numpyro":
        loaded.report(tmp_path / "fit.html")
        assert "fit_from(" in (tmp_path / "fit.html").read_text("utf-8")


def test_fit_takes_a_jax_sampler_too(model):
    fit = model.fit(nuts_sampler="numpyro", chains=1, tune=20, draws=20, **QUIET)
    assert fit.idata["posterior"].attrs["inference_library"] == "numpyro"


def test_pymc_s_own_climb_reaches_the_mode_on_the_natural_scale(model, point):
    ours = model.fit("map", jacobian=False, random_seed=1)
    beta = ours.summary().filter(like="beta", axis=0)
    assert point["optimizer_result"]["success"]
    assert (abs(point["posterior"]["beta"].values.ravel() - beta["mode"]) < 0.05 * beta["sd"]).all()


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_mode_gives_the_map_fit(model, point, as_dict):
    values = {name: x.values[0, 0] for name, x in point["posterior"].data_vars.items()}
    fit = model.fit_from(values if as_dict else point, random_seed=1)
    ours = gain(model.fit("map", random_seed=1)).summary()
    assert fit.diagnose().passed
    assert abs(gain(fit).summary() - ours)["estimate"].item() < 0.05 * ours["sd"].item()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"priors": {"spline": 0.3}}, "'spline_scale'"),
        ({"priors": {"alpha": gantr.Prior("LogNormal", mu=1, sigma=1)}}, "data or priors"),
        ({"formula": "Surv(time, event) ~ arm + age"}, "its values of 'b'"),
        ({"formula": "Surv(time, event) ~ arm + karno + age"}, "'b_raw' has shape"),
        ({"risks": 1}, "this one has no 'b_raw', 'delta'"),
        ({"formula": "Surv(time, event) ~ arm + celltype"}, "lacks 'b_raw_reference'"),
    ],
)
def test_another_model_s_result_is_refused_by_name(model, point, changes, named):
    with pytest.raises(ValueError, match=f"belongs to another model.*{named}"):
        model.replace(**changes).fit_from(point)


def test_a_result_for_other_outcomes_is_refused():
    one, other = (Weibull("Surv(time, event) ~ 1", study(30, seed)) for seed in (0, 1))
    result = pm.find_MAP(model=one.pymc_model, **POINT)
    with pytest.raises(ValueError, match="its data or priors are not this one's"):
        other.fit_from(result)
    with pytest.raises(ValueError, match="not a Fit"):
        one.fit_from(one.fit("map"))


def test_an_approximation_passes_only_if_it_is_near_the_posterior():
    # An uncentred age ties its slope to the rate, which a mean-field approximation cannot follow.
    data = study(400).assign(age=lambda d: d["age"] + 3)
    model = Weibull("Surv(time, event) ~ age", data)
    exact = model.fit(**QUIET).summary()
    options = {"model": model.pymc_model, "random_seed": 1, "start": {"rate": 0.04, "beta": [0.7]}}

    def optimised(inference):
        for rate in 0.05, 0.005, 0.0005:
            steps = pm.adam(learning_rate=rate, beta2=0.99)
            approximation = inference.fit(5000, obj_optimizer=steps, progressbar=False)
        return approximation

    full, plain = optimised(pm.FullRankADVI(**options)), optimised(pm.ADVI(**options))
    good, poor, unknown = (
        model.fit_from(each, random_seed=1) for each in (full, plain, full.sample(200))
    )
    assert good.diagnose().passed
    assert (abs(good.summary()["mean"] - exact["mean"]) < 0.25 * exact["sd"]).all()
    assert (poor.summary()["sd"] < 0.5 * exact["sd"]).all()
    assert all("Pareto k" in each.diagnose().failures for each in (poor, unknown))
    with pytest.raises(ValueError, match="true posterior draws"):
        good.loo()


def test_the_block_with_a_linear_predictor_is_the_proportional_model(veteran):
    data = veteran.assign(treated=1.0 * (veteran["arm"] == "test"))
    formula, knots = "Surv(time, event) ~ treated", [0, 20, 60, 150, 999]
    with pm.Model():
        slope = pm.Normal("slope", 0, 0.5)
        centre = data["treated"].mean()
        block = gantr.BaselineHazard(
            formula, data, lambda x: slope * (x["treated"] - centre), knots=knots
        )
        fit = block.fit_from(pm.sample(**CHAINS), random_seed=1)
    priors = {"beta": gantr.Prior("Normal", mu=0, sigma=0.5)}
    whole = gantr.GANTR(formula, data, risks=1, knots=knots, priors=priors).fit(**QUIET)
    one, other = (
        x.survival_at(gantr.standardise("treated"), [10, 100, 400]).draws for x in (fit, whole)
    )
    for method in "mean", "sd":
        error = np.hypot(*(az.mcse(each, method=method) for each in (one, other)))
        gap = np.subtract(
            *(getattr(x, method.replace("sd", "std"))(("chain", "draw")) for x in (one, other))
        )
        assert (abs(gap) < 4 * error).all()
    assert fit.summary().index[0] == "slope"


def test_the_block_takes_a_hierarchy_and_other_data(tmp_path):
    rng = np.random.default_rng(0)
    effects, site = np.array([-1, -0.4, 0, 0.5, 0.9]), np.arange(300) % 5
    times = (rng.exponential(size=300) / np.exp(effects[site])) ** (1 / 1.5)
    data = pd.DataFrame({"time": times, "event": 1, "site": site})
    with pm.Model(coords={"place": list("abcde")}):
        effect = pm.Normal("effect", 0, pm.HalfNormal("spread", 1), dims="place")
        pm.Normal("marker", effect, 0.3, observed=effects, dims="place")
        block = gantr.BaselineHazard(
            "Surv(time, event) ~ site", data, lambda x: effect[x["site"].astype(int)]
        )
    fit = block.fit(**QUIET)
    table = fit.survival_at(pd.DataFrame({"site": range(5)}), 0.8).summary()
    assert fit.diagnose().failures == ""
    assert (abs(table["estimate"] - np.exp(-np.exp(effects) * 0.8**1.5)) < 4 * table["sd"]).all()
    assert abs(az.loo(fit.idata).elpd - fit.loo().elpd) < 0.1
    with pytest.raises(ValueError, match="cannot be saved"):
        fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="cannot be refitted"):
        fit.scenarios({"stiff": {"spline": 0.1}}, lambda fit: fit.rmst(data[:1], 1))


def test_draws_under_another_family_of_prior_or_of_no_known_model_are_refused():
    priors = gantr.Prior("Normal", mu=0, sigma=0.1), gantr.Prior("Laplace", mu=0, b=0.1)
    one, other = (Weibull("Surv(time, event) ~ age", study(60), priors={"beta": x}) for x in priors)
    idata = pm.sample(model=one.pymc_model, **CHAINS)
    with pytest.raises(ValueError, match="its data or priors"):
        other.fit_from(idata)
    with pytest.raises(ValueError, match="lost the digest"):
        one.fit_from(idata.drop_nodes("constant_data"))
    with pytest.raises(ValueError, match="keep its dimension"):
        one.fit_from(idata.sel(chain=0))
    idata["posterior"] = idata["posterior"].to_dataset().isel(draw=slice(1, None, 5))
    assert one.fit_from(idata).posterior.count == 200


def test_a_fit_from_a_mode_can_be_refitted_with_other_variables():
    model = Weibull("Surv(time, event) ~ age", study(60))
    fit = model.fit_from(pm.find_MAP(model=model.pymc_model, **POINT))
    result = fit.scenarios({"held": {"beta": 0.8}}, lambda x: x.rmst(gantr.standardise(), 2))
    assert result.summary()["passed"].all()


def test_the_block_s_curves_come_from_the_function_and_data_that_were_fitted(veteran):
    new = pd.DataFrame({"karno": [30, 90]})
    with pm.Model():
        slope, middle = pm.Normal("slope", 0, 0.05), pm.Data("middle", 60.0)
        with pytest.raises(ValueError, match="its own columns alone"):
            gantr.BaselineHazard(
                FORMULA, veteran, lambda x: slope * (x["karno"] - x["karno"].mean())
            )
        block = gantr.BaselineHazard(
            "Surv(time, event) ~ karno", veteran, lambda x: slope * (x["karno"] - middle)
        )
        with pytest.raises(ValueError, match="room for one"):
            gantr.BaselineHazard(FORMULA, veteran, lambda x: slope)
    slope = None
    fit = block.fit("map", random_seed=1)
    before = fit.survival(new, 100)
    middle.set_value(0.0)
    assert fit.survival(new, 100).equals(before)
    ratio = np.log(before.isel(subject=1)) / np.log(before.isel(subject=0))
    np.testing.assert_allclose(ratio.squeeze(), np.exp(60 * fit.idata["posterior"]["slope"][0]))
