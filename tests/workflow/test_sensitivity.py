import warnings

import arviz as az
import numpy as np
import pytest
from closed_form import Weibull, made_up_fit, study
from scipy import stats

import gantr_pymc as gantr

DATA = study(40)
EVENTS, EXPOSURE = DATA["event"].sum(), DATA["time"].sum()
EVERYONE = gantr.standardise()

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def gamma_prior(shape, rate):
    return {"rate": gantr.Prior("Gamma", alpha=shape, beta=rate)}


def survival(fit):
    return fit.survival_at(EVERYONE, 1)


@pytest.fixture(scope="module")
def fit():
    """The prior says 2 and the data about 0.4, and the posterior is a gamma distribution."""
    model = Weibull("Surv(time, event) ~ 1", DATA, priors=gamma_prior(20, 10))
    with warnings.catch_warnings(action="ignore", category=gantr.FitWarning):  # of that conflict
        return model.fit(random_seed=1, progressbar=False)


def test_arviz_needs_no_arguments_to_get_power_scaling_right(fit):
    def exact(seed):
        rates = np.random.default_rng(seed).gamma(20 + EVENTS, 1 / (10 + EXPOSURE), (4, 250))
        groups = {
            "posterior": {"rate": rates},
            "log_prior": {"rate": stats.gamma(20, scale=0.1).logpdf(rates)},
            "log_likelihood": {"all": EVENTS * np.log(rates) - EXPOSURE * rates},
        }
        return az.psense_summary(az.from_dict(groups)).iloc[0, :2].astype(float)

    # 1,000 independent draws are worth no more than the fit's 4,000, so their spread bounds its.
    assert az.ess(fit.idata)["rate"] > 1000
    repeats = np.array([exact(seed) for seed in range(12)])
    found = az.psense_summary(fit.idata).loc["rate"]
    assert np.all(np.abs(found.iloc[:2] - repeats.mean(axis=0)) < 4 * repeats.std(axis=0))
    assert found["diagnosis"] == "potential prior-data conflict"
    assert fit.sensitivity().loc["rate"].tolist() == found.tolist()


def test_gantr_s_log_likelihood_is_counted_once(veteran_fit):
    posterior = veteran_fit.posterior
    expected = posterior.model.measure().log_likelihood(posterior.draws.isel(sample=range(20)))
    stored = sum(veteran_fit.idata["log_likelihood"].data_vars.values())
    np.testing.assert_allclose(stored[0, :20], expected)
    found = az.psense_summary(veteran_fit.idata)
    assert found.loc["alpha"].tolist() == veteran_fit.sensitivity().loc["alpha"].tolist()


def test_an_estimand_s_sensitivity_is_that_of_its_draws(fit):
    by_hand = fit.idata.copy()
    by_hand["posterior"] = np.exp(-fit.idata["posterior"].to_dataset())
    expected = az.psense_summary(by_hand).iloc[0].tolist()
    assert fit.sensitivity(survival(fit)).iloc[0].tolist() == expected
    assert az.psense_summary(fit.idata_for(survival(fit))).iloc[0].tolist() == expected
    table = fit.sensitivity(fit.quantile(EVERYONE, [0.2, 0.9]))
    assert (table["diagnosis"] == "undefined").tolist() == [False, True]


def test_power_scaling_refuses_what_it_cannot_do(fit, veteran_map):
    with pytest.raises(ValueError, match="another fit"):
        fit.sensitivity(survival(made_up_fit(DATA)))
    with pytest.raises(ValueError, match="scenarios"):
        veteran_map.sensitivity()


def test_scenarios_give_each_prior_s_conjugate_answer(fit):
    priors = {"as fitted": (20, 10), "vague": (1, 1), "low": (5, 100)}
    scenarios = {name: gamma_prior(*priors[name]) for name in ("vague", "low")}
    with pytest.warns(gantr.FitWarning, match="low: Misfit of the total"):  # it defies the data
        result = fit.scenarios(scenarios, survival, progressbar=False)
    table = result.summary()
    for (name, (shape, rate)), found in zip(priors.items(), table["estimate"], strict=True):
        exact = (1 + 1 / (rate + EXPOSURE)) ** -(shape + EVENTS)
        assert abs(found - exact) < 4 * az.mcse(result.estimands[name].draws).item()
    assert table["problem"].str.fullmatch("|Misfit of the total[^;]*").all()
    assert table.loc["vague", "passed"].all()
    ax = result.plot().axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(priors)
    np.testing.assert_allclose(ax.collections[-1].get_offsets()[:, 0], table["estimate"])


def test_a_failed_scenario_is_reported_and_the_others_are_kept(fit):
    def fragile(each):
        if each.model.priors["rate"]["kwargs"]["alpha"] == 7:
            raise RuntimeError("no luck")
        return survival(each)

    scenarios = {"bad": gamma_prior(7, 1), "short": gamma_prior(1, 1)}
    with pytest.warns(gantr.FitWarning, match="of 3 refits"):
        result = fit.scenarios(scenarios, fragile, progressbar=False, draws=20)
    table = result.summary().droplevel([1, 2])
    assert table["estimate"].isna().tolist() == [False, True, False]
    assert table.loc["bad", "problem"] == "RuntimeError: no luck"
    assert "Bulk ESS" in table.loc["short", "problem"]
    assert not result.diagnoses["short"].passed
    assert "bad (failed)" in str(result.plot().axes[0].get_yticklabels())


def test_a_scenario_keeps_the_priors_that_it_does_not_name():
    own = {"beta": {"age": gantr.Prior("Normal", mu=1, sigma=2)}, **gamma_prior(3, 4)}
    fit, seen = made_up_fit(DATA, priors=own), []

    def record(each):
        seen.append((each.method, repr(each.model)))
        return survival(each)

    change = {"beta": {"arm[T.b]": gantr.Prior("Normal", mu=0, sigma=0.5)}}
    fit.scenarios({"firm": change}, record, progressbar=False, method="map")
    for text in ("Normal(mu=1, sigma=2)", "Gamma(alpha=3, beta=4)", "Normal(mu=0, sigma=0.5)"):
        assert text in seen[1][1]
    assert seen[2] == ("map", seen[0][1])  # the baseline is refitted by the same method


def test_mistakes_in_scenarios_show_before_any_refit(fit):
    with pytest.raises(ValueError, match=r"scenario 'typo': Unknown priors \['rte'\]"):
        fit.scenarios({"typo": {"rte": 1}}, survival)
    with pytest.raises(ValueError, match="lambda fit"):
        fit.scenarios({"vague": gamma_prior(1, 1)}, survival(fit))
