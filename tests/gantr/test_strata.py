import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from prior_points import log_likelihood, prior_points, small_trial

import gantr_pymc as gantr
from benchmarks import formulas
from benchmarks.designs import DESIGNS
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace

pytestmark = pytest.mark.slow

DATA = small_trial(60).assign(site=np.arange(60) % 3)
TIMES = np.array([3, 10.5, 25])


@pytest.fixture(scope="module")
def model():
    formula = "Surv(entry, time, event) ~ dose + strata(site)"
    priors = {"alpha": 4, "gamma": 0.3, "delta": 0.3, "spline_power": 0.3, "b": 0.3}
    return gantr.GANTR(formula, DATA, priors=priors, weights="count", knots=[0, 8, 20, 45])


def one_stratum(model, draw, site, weights=DATA["count"]):
    """The public functions' arguments for a stratum on its own."""
    values = {name: draw[name].values[0] for name in draw.data_vars}
    own, risks = (DATA["site"] == site).to_numpy(), len(model.risk_names)
    steps = model.structure.profile.values(values, risks, 3).eval(mode="FAST_COMPILE")
    scores = gantr.delta_lognormal_nodes(0.3, 2, model.likelihood.node_count).eval(
        mode="FAST_COMPILE"
    )
    return {name: DATA.loc[own, name] for name in ("time", "event", "entry")} | {
        "weights": weights[own],
        "rates": model.likelihood.rates(draw, model.sample.rows)[0, own],
        "scores": scores[..., np.arange(risks) % 2],
        "alpha": 4.0,
        "gamma": 0.3,
        "profile": (model.structure.profile.cuts, steps.reshape(3, -1, risks)[site]),
    }


def summed(model, draw, **changes):
    terms = [
        gantr.marginal_log_likelihood(**one_stratum(model, draw, at, **changes)) for at in range(3)
    ]
    return sum(term.eval(mode="FAST_COMPILE") for term in terms)


def test_the_likelihood_is_a_sum_over_the_strata(model):
    draw = prior_points(model).isel(sample=[0])
    assert log_likelihood(model, draw).item() == pytest.approx(summed(model, draw), rel=1e-10)
    for row in (0, 1, 5):
        fewer = DATA["count"] - (DATA.index == row)
        term = summed(model, draw) - summed(model, draw, weights=fewer)
        assert model.leave_one_out(draw)[0, row] == pytest.approx(term, rel=1e-3, abs=1e-3)


def test_each_stratum_has_its_own_curves_and_paths(model):
    draw, rows = (
        prior_points(model).isel(sample=[0]).drop_vars(["mu", "path_time", "path_stratum"]),
        model.sample.rows[[2, 0, 1]],
    )
    exact = [
        gantr.mean_survival(**one_stratum(model, draw, at), new_rates=rates, times=TIMES, origin=0)[
            0
        ]
        for at, rates in zip(rows.strata, model.likelihood.rates(draw, rows)[0], strict=True)
    ]
    assert_allclose(model.mean_survival(draw, rows, TIMES), exact, atol=1e-3)
    many = draw.isel(sample=np.zeros(4000, int))
    paths = model.survival(
        many.merge(model.latent_draws(many, np.random.default_rng(0))), rows, TIMES
    )
    assert (np.abs(paths.mean(axis=0) - exact) < 4 * paths.std(axis=0) / np.sqrt(4000) + 1e-3).all()


def test_strata_keep_their_shapes_and_leave_an_effect_free_to_vary(tmp_path):
    design = DESIGNS["paper, l = 0.1"]
    data = design.draw(1500, 0).assign(site=np.arange(1500) % 2)
    data["time"] = np.where(data["site"], 0.7 * data["time"] ** 1.5, data["time"])
    fit = formulas.fitted("group + strata(site)", data)
    assert fit.diagnose().passed
    assert fit.time_variation().loc["group", "effect"].startswith("varies")
    times = np.array([0.7, 1.3, 1.9])
    for site, own in enumerate([times, 0.7 * times**1.5]):
        curves = fit.mean_survival(design.subjects.assign(site=site), own)
        assert_allclose(curves, design.survival(times), atol=3 * np.sqrt(0.25 / 375))

    again = gantr.simulate(fit, random_seed=0)
    for site in (0, 1):  # two samples of 750
        pair = (each.loc[each["site"] == site, "time"] < 0.5 for each in (data, again))
        assert np.ptp([each.mean() for each in pair]) < 4 * np.sqrt(0.5 / 750)
    fit.save(tmp_path / "fit.nc")
    assert gantr.load(tmp_path / "fit.nc").survival(data[:4], 1).equals(fit.survival(data[:4], 1))


def test_two_hundred_confounded_strata_give_the_effect_within_them():
    found = formulas.many_strata(2000, np.random.default_rng(0))
    # Its standard error is 0.07. Ignoring the strata would give an effect above zero.
    assert abs(found["beta, truly -0.5"] - found["stratified Cox's"]) < 0.07


def test_a_fold_may_lack_a_stratum(model):
    without = model.replace(data=model.sample.subset(DATA["site"].to_numpy() != 1))
    draws = prior_points(without)
    assert np.isfinite(log_likelihood(without, draws)).all()
    assert (np.diff(without.mean_survival(draws, model.sample.rows[:3], TIMES)) < 0).all()


@pytest.mark.parametrize(
    ("terms", "options", "measures"),
    [
        ("strata(site)", {}, 1),
        ("strata(site) + dose", {"risks": 1}, 1),
        ("strata(site) + dose", {"base": "homogeneous"}, 1),
        ("strata(site) + dose", {"risks": 2}, 3),
        ("strata(ward)", {}, 30),
        ("strata(ward) + dose", {"base": "homogeneous"}, 30),
    ],
)
def test_the_paper_s_multiple_sample_model_serves_few_proportional_strata(terms, options, measures):
    data = pd.concat([DATA, DATA.assign(time=DATA["time"] + 1)]).assign(ward=np.arange(120) % 30)
    model = gantr.GANTR(f"Surv(time, event) ~ {terms}", data, **options)
    assert model.structure.measures == measures
    assert (model.risk_names == ("0", "1", "2")) == (measures == 1)
    assert np.isfinite(log_likelihood(model, prior_points(model))).all()


def many_strata(steps):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(1200) % 60, "x": rng.integers(2, size=1200)})
    life = rng.exponential(size=1200)
    life = np.where(data["x"] * (life > 0.4), 0.4 + (life - 0.4) / 6, life)
    data = data.assign(time=np.floor(life * steps) / steps, event=rng.random(1200) < 0.8)
    return gantr.GANTR("Surv(time, event) ~ x + strata(site)", data)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [10, 10**6])
def test_paths_that_are_kept_as_two_sums_give_the_same_curves(steps, monkeypatch):
    model = many_strata(steps)
    posterior = model.fit("map", draws=20, random_seed=1).posterior
    rows, times = model.sample.rows[:20], np.array([0, 0.1, 0.3, 0.4, 0.41, 0.5, 1, 3, 40])

    def curves():
        found = posterior.with_latent_draws(np.random.default_rng(0))
        return found.draws["mu"].shape[2], found.survival(rows, times)

    columns, folded = curves()
    monkeypatch.setattr("gantr_pymc.gantr.likelihood.integrated._MOST_UNFOLDED", 60)
    risks, whole = curves()
    assert columns == 2 < risks
    assert_allclose(folded, whole, atol=1e-4)


@pytest.mark.slow
def test_the_curvature_of_all_strata_is_measured_at_once():
    density = LogDensity(many_strata(10).pymc_model)
    assert density.blocks.max() == 59
    quick = Laplace.at(density, density.start, 1e-5)
    density.blocks[:] = -1
    assert_allclose(quick.spread, Laplace.at(density, density.start, 1e-5).spread, atol=2e-3)
