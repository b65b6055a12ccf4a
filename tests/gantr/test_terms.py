"""What the default priors make of each term, however it is spelt."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import VETERAN
from scipy import stats

import gantr_pymc as gantr
from benchmarks import formulas
from benchmarks.designs import DESIGNS
from benchmarks.formulas import fitted
from gantr_pymc import Prior

pytestmark = pytest.mark.slow


def prior_draws(data, name, priors, formula=VETERAN):
    model = gantr.GANTR(formula, data, priors=priors).pymc_model
    return pm.draw(model[name], 2000, random_seed=0, mode="FAST_COMPILE")


def test_respelling_a_model_moves_no_curve():
    assert formulas.spelling(500, np.random.default_rng(0))["largest move of a curve"] < 1e-4


def test_an_interaction_survives_an_origin_far_from_zero():
    data = formulas.clinic(1200, np.random.default_rng(0))
    row = fitted("arm * sodium + site", data).summary().loc["beta[arm:sodium]"]
    assert abs(row["mode"] - 0.1) < 3 * row["sd"] < 0.07


def test_one_odd_level_keeps_its_own_shape():
    data = formulas.clinic(2000, np.random.default_rng(0))
    fit, odd = fitted("site", data), data.query("site == 'b'")
    plain = gantr.kaplan_meier(odd["time"], odd["event"])(0.4)
    assert abs(fit.mean_survival(odd[:1], 0.4).item() - plain) < 2 * np.sqrt(0.25 / len(odd))
    assert fit.time_variation().loc["site", "effect"] == "varies in time"


def test_idle_strata_and_centres_hardly_move_a_restricted_mean():
    assert max(formulas.idle(300, np.random.default_rng(0)).values()) < 1 / 3


def test_beta_is_cox_s_where_an_exposure_is_rare():
    found = formulas.rare_exposure(600, np.random.default_rng(0))
    assert found["sd over that with risks=1"] < 1.3
    assert found["distance from Cox, in standard errors"] < 0.5


def test_the_summary_says_which_effects_vary():
    data = DESIGNS["paper, l = 0.1"].draw(600, 0).assign(dose=np.arange(600) % 7)
    fit = fitted("group + age + dose", data, priors={"b": {"group": 1.0, "age": 0}})
    words, group = fit.time_variation()["effect"], fit.time_variation().loc["group"]
    assert words["group"] == "varies in time"
    assert group["lowest"] < 1 < group["highest"]
    assert group["lowest at"] < group["highest at"]
    assert list(words[["age", "dose"]]) == ["held proportional", "no clear change over time"]
    assert fit.hazard_ratios().loc["age", "effect"] == "held proportional"
    logs = np.log(
        -np.log(fit.survival(pd.DataFrame({"group": 0, "dose": 3, "age": [0, 1]}), [1, 2]))
    )
    beta = fit.idata["posterior"]["beta"].sel(covariate="age")
    assert abs(logs.diff("subject") - beta).max() < 1e-9


def test_b_goes_by_term(veteran):
    formula = "Surv(time, event) ~ arm + C(celltype) + karno + I(karno ** 2) + age"
    priors = {
        "b": {"arm[T.test]": 0, "celltype": 0, "karno": 0, "age": Prior("HalfNormal", sigma=1)}
    }
    varies = prior_draws(veteran, "b", priors, formula).any(axis=(0, 2))
    assert varies.tolist() == [False] * 6 + [True]
    with pytest.raises(ValueError, match=r"goes by term.*'C\(celltype\)'"):
        gantr.GANTR(formula, veteran, priors={"b": {"C(celltype)[T.large]": 0}})
    with pytest.raises(ValueError, match="is one effect"):
        gantr.GANTR(formula, veteran, priors={"b": {"karno": 0, "I(karno ** 2)": 1}})


def test_a_user_s_prior_stays_on_the_user_s_coefficient(veteran):
    given = {"beta": {"arm[T.test]": Prior("Laplace", mu=1, b=0.2)}}
    arm, _, slope = prior_draws(veteran, "beta", given, "Surv(time, event) ~ arm * karno").T
    assert stats.kstest(arm, stats.laplace(1, 0.2).cdf).pvalue > 1e-4
    # The rest have the default, given that: by the usual formula for a normal's conditionals.
    root = gantr.GANTR("Surv(time, event) ~ arm * karno", veteran).sample.design.coding.root
    cov = root @ root.T
    lean, spread = cov[2, 0] / cov[0, 0], np.sqrt(cov[2, 2] - cov[2, 0] ** 2 / cov[0, 0])
    assert stats.kstest((slope - lean * arm) / spread, "norm").pvalue > 1e-4


@pytest.mark.parametrize("base", ["learned", "homogeneous"])
def test_departures_have_the_stated_density(veteran, base):
    model = gantr.GANTR("Surv(time, event) ~ karno + poly(age, 2)", veteran, base=base, risks=3)
    raw = model.pymc_model["b_raw"]
    draws = pm.draw(raw, 2000, random_seed=0, mode="FAST_COMPILE")
    columns = [[at] for at in range(3)] if base == "learned" else [[0, 1]]
    groups = [(rows, some) for rows in ([0], [1, 2]) for some in columns]
    expected = 0
    for rows, some in groups:
        values, freedom = draws[:, rows][:, :, some].reshape(2000, -1), 3 * len(rows)
        expected += stats.multivariate_t(np.zeros(values.shape[1]), df=freedom).logpdf(values[0])
        radii = (values**2).mean(axis=1)
        assert stats.kstest(radii, stats.f(values.shape[1], freedom).cdf).pvalue > 1e-4
    assert pm.logp(raw, draws[0]).eval(mode="FAST_COMPILE") == pytest.approx(expected, rel=1e-6)


def test_a_term_held_proportional_leaves_no_heavy_tails_to_sample(veteran):
    raw = prior_draws(veteran, "b_raw", {"b": {"karno": 0}}, "Surv(time, event) ~ karno + age")
    assert stats.kstest(raw[:, 0].ravel(), "norm").pvalue > 1e-4
    assert stats.kstest(raw[:, 1].ravel(), stats.t(3).cdf).pvalue > 1e-4


def test_with_planned_windows_beta_is_their_plain_average(veteran):
    model = gantr.GANTR(VETERAN, veteran, windows=[10, 90, 365]).pymc_model
    departures = pm.draw(model["b"], 5, random_seed=0, mode="FAST_COMPILE")
    assert departures.all()
    np.testing.assert_allclose(departures.sum(axis=-1), 0, atol=1e-12)
