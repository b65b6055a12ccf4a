"""Random slopes."""

import numpy as np
import pandas as pd
import pytest
from closed_form import flat
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.core.multipliers import multipliers

FORMULA = "Surv(time, event) ~ arm + (1 + arm | centre)"
COVARIANCE = np.array([[0.25, 0.15], [0.15, 0.36]])


def trial(centres, size=40):
    """Two equal arms in each centre, and each centre's true log hazard ratio."""
    rng = np.random.default_rng(0)
    effects = rng.multivariate_normal([0, -0.4], COVARIANCE, centres)
    centre, arm = np.arange(centres).repeat(size), np.arange(centres * size) % 2
    time = rng.exponential(np.exp(-effects[centre, 0] - (arm - 0.5) * effects[centre, 1]))
    data = pd.DataFrame({"time": time.clip(max=2), "event": time < 2, "arm": arm, "centre": centre})
    return data, effects[:, 1]


def prior(centres, draws):
    fixed = {"sd": {"centre": 0.5, "arm | centre": 0.6}, "correlation": 0.5}
    model = gantr.GANTR(FORMULA, trial(centres, 4)[0], priors=fixed, risks=1)
    return gantr.prior_predictive(model, draws, random_seed=0)


@pytest.mark.parametrize(
    "terms", ["(arm | centre)", "(1+arm|centre)", "(1 | centre) + (1 + arm | centre)"]
)
def test_the_spellings_agree(terms):
    model = gantr.GANTR(f"Surv(time, event) ~ arm + {terms}", trial(5)[0])
    assert model.parameters["sd"].coords["random_effect"] == ("centre", "arm | centre")


@pytest.mark.parametrize(
    ("family", "terms", "message"),
    [
        (gantr.GANTR, "(1 + arm | centre)", "add arm to the formula"),
        (gantr.GANTR, "arm + (0 + arm | centre)", "always has its intercept"),
        (gantr.GANTR, "arm + (1 + arm || centre)", '"correlation": 0'),
        (gantr.LDDP, "arm + (1 + arm | centre)", r"LDDP does not take \(1 \+ x \| group\)"),
    ],
)
def test_what_is_not_supported_is_refused(family, terms, message):
    with pytest.raises(ValueError, match=message):
        family(f"Surv(time, event) ~ {terms}", trial(5)[0])


def test_the_effects_have_the_bivariate_normal_density():
    graph, effects = prior(5, 4).model.pymc_model, np.random.default_rng(0).normal(size=(2, 5))
    plain = remove_value_transforms(graph)
    terms = sum(plain.logp([plain["group_0"], plain["group_1"]], sum=False))
    values = {plain.rvs_to_values[plain[f"group_{at}"]]: effects[at] for at in (0, 1)}
    true = stats.multivariate_normal(cov=COVARIANCE).logpdf(effects.T).sum()
    assert terms.eval(values, mode="FAST_COMPILE") == pytest.approx(true)


def test_a_new_centre_has_correlated_effects():
    answers = prior(5, 4000)
    draws, rows = answers.posterior.draws, pd.DataFrame({"arm": [0, 1], "centre": "new"})
    logs = np.log(multipliers(draws, answers.model.sample.read_new(rows)))
    level = logs.mean(axis=1) + draws["group_0_centre"].to_numpy()
    error = np.sqrt(2 / 4000) * 0.36
    assert_allclose(np.cov(level, logs[:, 1] - logs[:, 0]), COVARIANCE, atol=4 * error)


def test_the_average_over_centres_is_that_of_their_curves():
    answers = prior(60, 4)
    draws, model = answers.posterior.draws.copy(deep=True), answers.model
    for name in "group_0", "group_1":
        draws[name] -= draws[name].mean(draws[name].dims[1])
    for arm in 0, 1:
        rows = pd.DataFrame({"arm": arm, "centre": [gantr.AVERAGED, *range(60)]})
        curves = model.survival(draws, model.sample.read_new(rows), np.array([0.3, 1.0]))
        assert_allclose(curves[:, 0], curves[:, 1:].mean(axis=1), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "map"])
def test_a_fit_finds_the_centres_effects(method, tmp_path):
    data, true = trial(30)
    fit = gantr.GANTR(FORMULA, data, risks=1).fit(method, random_seed=1, progressbar=False)
    assert fit.diagnose().passed
    table = fit.summary()
    for name, value in {"beta[arm]": -0.4, "sd[arm | centre]": 0.6, "sd[centre]": 0.5}.items():
        assert abs(table.loc[name].iloc[0] - value) < 3 * table.loc[name, "sd"]
    # The mean effect is no surer than a mean of thirty centres can be.
    assert table.loc["beta[arm]", "sd"] > true.std() / np.sqrt(30)
    effects = fit.group_effects().summary()
    errors = (effects["estimate"][:-1] - true) / effects["sd"][:-1]
    assert abs(np.mean(errors**2) - 1) < 3 * np.sqrt(2 / 30)
    # A new centre's effect is the mean plus a normal deviate, to four Monte Carlo standard errors.
    draws = fit.idata["posterior"]["sd"].sel(random_effect="arm | centre")
    variance = (draws**2).mean().item() + table.loc["beta[arm]", "sd"] ** 2
    assert abs(effects.loc["(new)", "sd"] ** 2 / variance - 1) < 4 * np.sqrt(3 / draws.size)
    assert effects.loc["(new)", "sd"] > effects["sd"][:-1].max()
    assert fit.plot_group_effects("arm").axes[0].get_yticklabels()[-1].get_text() == "(new)"
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(*(flat(x.group_effects()) for x in (fit, gantr.load(tmp_path / "fit.nc"))))
