import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from closed_form import Weibull, made_up_fit, study
from scipy import stats
from scipy.special import gammaln, softmax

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
    expected = posterior.model.likelihood.measure().log_likelihood(
        posterior.draws.isel(sample=range(20))
    )
    stored = veteran_fit.idata["log_likelihood"]["outcome"].sum("subject")
    assert np.ptp(stored.values[0, :20] - expected) < 1e-8
    found = az.psense_summary(veteran_fit.idata)
    assert found.loc["log_alpha"].tolist() == veteran_fit.sensitivity().loc["log_alpha"].tolist()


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


def test_a_scenario_may_drop_a_term_that_had_a_prior():
    fit = made_up_fit(DATA, priors={"beta": {"age": 0.8, "arm[T.b]": -0.7}})
    fewer = {"fewer": {"formula": "Surv(time, event) ~ arm"}}
    result = fit.scenarios(
        fewer,
        lambda each: each.hazard_ratio(
            DATA.assign(age=0).groupby("arm").head(1).set_index("arm", drop=False),
            [0, 1],
            reference="a",
        ),
        method="map",
    )
    np.testing.assert_allclose(result.summary()["estimate"], np.exp(-0.7))


def test_mistakes_in_scenarios_show_before_any_refit(fit):
    with pytest.raises(ValueError, match=r"scenario 'typo': Unknown priors \['rte'\]"):
        fit.scenarios({"typo": {"rte": 1}}, survival)
    with pytest.raises(ValueError, match="lambda fit"):
        fit.scenarios({"vague": gamma_prior(1, 1)}, survival(fit))


def test_the_plot_follows_the_exact_power_scaled_posteriors(fit):
    lines = {line.get_label(): line for line in fit.plot_sensitivity().axes[0].lines}
    exact = {
        "prior": lambda p: stats.gamma(19 * p + 1 + EVENTS, scale=1 / (10 * p + EXPOSURE)),
        "likelihood": lambda p: stats.gamma(20 + p * EVENTS, scale=1 / (10 + p * EXPOSURE)),
    }
    # Weights at these powers keep over a third of the effective draws.
    error = np.sqrt(3) * az.mcse(fit.idata, method="median")["rate"].item()
    for part, posterior in exact.items():
        powers, medians = lines[part].get_data()
        assert len(powers) == 5
        assert np.abs(medians - posterior(powers).median()).max() < 4 * error


@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_one_study_varies_the_structure_for_several_estimands():
    fit = made_up_fit(DATA, priors={"beta": {"age": gantr.Prior("Normal", mu=0, sigma=2)}})

    def both(each):
        return {"mean": each.rmst(EVERYONE, 2), "alive": each.survival_at(EVERYONE, [1, 2])}

    scenarios = {
        "bare": {"formula": "Surv(time, event) ~ 1", **gamma_prior(1, 1)},
        "steep": {"shape": 2.0},
    }
    result = fit.scenarios(scenarios, both, progressbar=False, method="map")
    table = result.summary()["estimate"]
    # With the Jacobian, the mode of a gamma posterior is its mean.
    rate = (1 + EVENTS) / (1 + EXPOSURE)
    assert table["alive", "bare", "All, time 2"] == pytest.approx(np.exp(-2 * rate), rel=1e-4)
    steep = fit.model.replace(shape=2.0).fit("map").rmst(EVERYONE, 2).summary()["estimate"]
    assert table["mean", "steep", "All"] == pytest.approx(steep.item())
    assert [len(ax.get_yticklabels()) for ax in result.plot().axes] == [3, 6]


MIXTURE = [(0.7, 40, 50), (0.3, 1, 1)]


@pytest.mark.parametrize(
    "prior",
    [
        gantr.Prior.mixture(
            [gantr.Prior("Gamma", alpha=a, beta=b) for _, a, b in MIXTURE], [0.7, 0.3]
        ),
        pm.Mixture.dist([0.7, 0.3], [pm.Gamma.dist(40, 50), pm.Gamma.dist(1, 1)]),
        pm.Mixture.dist([0.7, 0.3], pm.Gamma.dist([40, 1], [50, 1])),
    ],
)
def test_a_mixture_prior_gives_its_conjugate_posterior(prior, tmp_path):
    model = Weibull("Surv(time, event) ~ 1", DATA, priors={"rate": prior})
    fit = model.fit(random_seed=1, progressbar=False)
    w, a, b = np.transpose(MIXTURE)
    evidence = (
        gammaln(a + EVENTS) - gammaln(a) + a * np.log(b) - (a + EVENTS) * np.log(b + EXPOSURE)
    )
    exact = softmax(np.log(w) + evidence) @ ((a + EVENTS) / (b + EXPOSURE))
    assert abs(fit.summary().loc["rate", "mean"] - exact) < 4 * az.mcse(fit.idata)["rate"].item()
    fit.save(tmp_path / "fit.nc")
    assert "0.7 Gamma(alpha=40, beta=50) + 0.3" in repr(
        gantr.load(tmp_path / "fit.nc", classes=[Weibull]).model
    )
    with pytest.raises(ValueError, match="several modes"):
        model.fit("map")


@pytest.mark.parametrize("whole", [True, False])
def test_a_mixture_on_a_coefficient_is_in_its_own_unit(veteran, whole):
    prior = pm.NormalMixture.dist([0.8, 0.2], mu=[-0.03, 0], sigma=[0.005, 0.1])
    priors = {"beta": prior if whole else {"karno": prior}}
    graph = gantr.GANTR("Surv(time, event) ~ arm + karno", veteran, priors=priors).pymc_model
    draws = pm.draw(graph["beta"], 1000, random_seed=0, mode="FAST_COMPILE")[:, 1]
    parts = stats.norm([-0.03, 0], [0.005, 0.1])
    assert stats.kstest(draws, lambda x: parts.cdf(x[:, None]) @ [0.8, 0.2]).pvalue > 1e-4


def test_a_mixture_that_is_not_a_distribution_is_refused():
    normal, positive = gantr.Prior("Normal"), gantr.Prior("HalfNormal")
    with pytest.raises(ValueError, match="summing to 1"):
        gantr.Prior.mixture([normal, normal], [80, 20])
    with pytest.raises(ValueError, match="two or more"):
        gantr.Prior.mixture([normal], [1])
    for other in positive, 0.0:
        with pytest.raises(ValueError, match="components must be distributions"):
            gantr.Prior.mixture([normal, other], [0.5, 0.5])
    with pytest.raises(ValueError, match="must be positive"):
        Weibull(
            "Surv(time, event) ~ 1",
            DATA,
            priors={"rate": gantr.Prior.mixture([normal] * 2, [0.5] * 2)},
        )
