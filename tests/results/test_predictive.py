import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat, made_up_fit, rates_of, study
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.data import KaplanMeier
from gantr_pymc.results.estimand.replicates import replicate_curves

# A p-value below this is about four standard errors out.
RARE = 1e-4


def simulated(fit, *arguments, **options):
    tree = fit.posterior_predictive(*arguments, **options)
    return tree["posterior_predictive"]["time"].values[0]


def test_prior_curves_follow_the_prior_and_not_the_outcomes():
    prior = {"rate": gantr.Prior("Gamma", alpha=3, beta=7)}
    model = Weibull("Surv(time, event) ~ 1", study(), priors=prior)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        curves = gantr.prior_predictive(model, 2000, random_seed=0)
    rates = -np.log(flat(curves.survival_at(gantr.standardise(), 1))).ravel()
    assert stats.kstest(rates, stats.gamma(3, scale=1 / 7).cdf).pvalue > RARE
    np.testing.assert_allclose(curves.idata["prior"]["rate"].values.ravel(), rates)


def test_a_prior_on_median_survival_moves_the_prior_curves_there(veteran):
    priors = {"median": gantr.Prior.median_survival(390, 410), "alpha": 1e4, "spline": 0}
    priors["spline_power"] = 0
    model = gantr.GANTR("Surv(time, event) ~ 1", veteran, priors=priors)
    curves = gantr.prior_predictive(model, 200, random_seed=0)
    assert 390 < curves.median(gantr.standardise()).summary()["estimate"].item() < 410


def test_priors_from_intervals_have_those_intervals():
    ratio = gantr.Prior.hazard_ratio(0.8, 3, prob=0.9, per=10).kwargs
    limits = stats.norm(ratio["mu"], ratio["sigma"]).interval(0.9)
    np.testing.assert_allclose(np.exp(10 * np.array(limits)), [0.8, 3])
    median = gantr.Prior.median_survival(60, 240).kwargs
    limits = stats.lognorm(median["sigma"], scale=np.exp(median["mu"])).interval(0.95)
    np.testing.assert_allclose(limits, [60, 240])
    with pytest.raises(ValueError, match="positive and rising"):
        gantr.Prior.hazard_ratio(2, 0.5)


def test_event_times_follow_each_subject_s_curve_from_its_entry():
    data = study().assign(entry=np.linspace(1, 3, 300), time=lambda d: d["time"] + d["entry"])
    fit = made_up_fit(data, "Surv(entry, time, event) ~ arm + age", spread=0)
    waits = simulated(fit, 40, extrapolate=True) - data["entry"].values
    assert stats.kstest((waits * rates_of(fit, data)[0]).ravel(), "expon").pvalue > RARE
    assert "observed_data" not in fit.posterior_predictive(1).children


def test_arviz_draws_the_right_curves_despite_ties_and_survivors():
    data = study(400).assign(time=lambda d: np.ceil(d["time"]), copies=np.tile([1, 2], 200))
    fit = made_up_fit(data, stepped=True, spread=0, weights="copies")
    tree = fit.posterior_predictive(50)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        times, survival = az.generate_survival_curves(tree, "time")["time"].values
        observed = az.kaplan_meier(tree, "time")["time"].values
        az.plot_ppc_censored(tree, num_samples=5)
    np.testing.assert_allclose(observed[1], KaplanMeier(fit.model.sample.outcome)(observed[0]))
    for time in (1, 4):
        found = np.where(times <= time, survival, 1).min(axis=1)
        truth = np.average(np.exp(-time * rates_of(fit, data)[0]), weights=data["copies"])
        assert abs(found.mean() - truth) < 4 * stats.sem(found)


def test_simulated_studies_vary_as_real_ones_do():
    real = [made_up_fit(study(150, seed), draws=2).model.sample.outcome for seed in range(60)]
    spread = np.std([KaplanMeier(outcome)(3.5) for outcome in real], ddof=1)
    data = study(150)
    fit = made_up_fit(data, spread=0)
    [curve] = replicate_curves(fit.posterior, None, 400, 0.95, 0)
    at = np.searchsorted(curve.times, 3.5)
    found = curve.draws[:, 0, at]
    truth = np.exp(-curve.times[at] * rates_of(fit, data)[0]).mean()
    assert abs(found.mean() - truth) < 4 * stats.sem(found)
    assert found.std() == pytest.approx(spread, rel=3 * np.sqrt(1 / 120 + 1 / 800))


def test_the_check_exposes_a_covariate_that_the_model_left_out():
    data = study(2000)
    fit = made_up_fit(data.assign(hidden=data["arm"], arm=data["arm"].values[::-1]))

    def outside(by):
        curve = replicate_curves(fit.posterior, by, 50, 0.95, 0)[0]
        seen = KaplanMeier(curve.outcome)(curve.times)
        return np.mean((seen < curve.lower) | (seen > curve.upper))

    assert outside("hidden") > 0.5 > outside(None)


def test_too_many_simulated_times_are_refused_at_once():
    fit = made_up_fit(study(20), weights=pd.Series(10**7, range(20)))
    with pytest.raises(ValueError, match=r"200 draws x 200,000,000 subjects would take 298\.0 GB"):
        fit.posterior_predictive()


def test_prior_curves_need_no_free_parameter(veteran):
    priors = {"alpha": 2, "gamma": 0.02, "variance": 0}
    model = gantr.GANTR("Surv(time, event) ~ 1", veteran, base="homogeneous", priors=priors)
    prior = gantr.prior_predictive(model, 2000, random_seed=0)
    draws = flat(prior.survival_at(gantr.standardise(), 100))
    assert abs(draws.mean() - (2 / 3) ** 2) < 4 * draws.std() / np.sqrt(len(draws))


def test_the_predictive_plot_can_end_early():
    [ax] = made_up_fit(study()).plot_predictive("arm", until=2, draws=20).axes
    assert ax.get_xlim() == (0, 2)
