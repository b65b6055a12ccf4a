"""Sweeps of a prior and tipping points, by reweighting and by refitting."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat, study
from numpy.testing import assert_allclose
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc import Prior
from gantr_pymc.core.parameters import Parameter

QUIET = {"random_seed": 1, "progressbar": False}
FORMULA = "Surv(time, event) ~ arm + age"


def test_a_ratio_of_priors_allows_for_correlated_defaults():
    root, values = np.array([[2, 0], [1, 0.5]]), np.random.default_rng(0).normal(size=(5, 2))
    old = Parameter({}, coords={"covariate": ("x", "y")}, root=root)
    new = old.with_prior("beta", {"y": Prior("StudentT", nu=3, mu=0, sigma=0.2)})
    ratios = stats.t(3, scale=0.2).logpdf(values[:, 1]) - stats.norm(0, 1.25**0.5).logpdf(
        values[:, 1]
    )
    assert np.ptp(new.log_ratio(old, values) - ratios) < 1e-9
    assert old.with_prior("beta", {"y": 0}).log_ratio(old, values) is None
    assert Parameter(Prior("Normal")).log_ratio(Parameter(Prior("Uniform")), values[:, 0]) is None


def test_a_ratio_of_priors_allows_for_the_departures_that_a_prior_binds():
    """With no data, reweighted draws of one prior must have the other's moments."""
    wide, narrow = (
        gantr.GANTR(
            FORMULA, study(), risks=3, priors={"beta": {"arm[T.b]": Prior("Normal", sigma=x)}}
        )
        for x in (0.5, 0.4)
    )
    priors = (gantr.prior_predictive(x, 2000, random_seed=0) for x in (wide, narrow))
    before, after = (each.posterior.draws for each in priors)
    weights = np.exp(narrow.log_prior_ratio(wide, before))
    weights /= weights.sum()
    for name in "beta", "b":
        old, new = (x[name].to_numpy().reshape(2000, -1)[:, 0] ** 2 for x in (before, after))
        error = np.sqrt(weights**2 @ (old - weights @ old) ** 2 + new.var() / 2000)
        assert abs(weights @ old - new.mean()) < 4 * error < old.mean() - new.mean()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_a_sweep_gives_the_conjugate_posteriors():
    data, person = study(40), pd.DataFrame(index=[0])
    fit = Weibull("Surv(time, event) ~ 1", data).fit(**QUIET)
    sweep = fit.sweep(
        lambda shape: {"rate": Prior("Gamma", alpha=shape, beta=2)},
        [1, 4, 40],
        lambda each: each.hazard(person, 1),
        progressbar=False,
    )
    methods = sweep.assumptions()["method"].str.split().str[0]
    assert methods.iloc[1:].tolist() == ["reweighted", "reweighted", "fit(method='nuts',"]
    assert sweep.assumptions().loc["4", "changes"] == "rate ~ Gamma(alpha=4, beta=2)"
    for name, shape in sweep.values.items():
        true = stats.gamma(shape + data["event"].sum(), scale=1 / (2 + data["time"].sum()))
        assert abs(flat(sweep.estimands[name]).mean() - true.mean()) < 4 * true.std() / np.sqrt(500)
    assert sweep.plot().axes[0].get_xlabel() == "shape"


@pytest.mark.slow
def test_a_tipping_point_by_reweighting_agrees_with_one_by_refitting(tmp_path):
    fit = gantr.GANTR(FORMULA, study(200)).fit(**QUIET)
    quick, slow = (fit.tipping_point("arm", reweight=x, progressbar=False) for x in (True, False))
    reweighted = quick.assumptions()["method"].str.startswith("reweighted")
    assert reweighted.sum() >= 3
    for name in reweighted.index[reweighted].intersection(slow.estimands):
        one, other = (np.log(each.estimands[name].draws) for each in (quick, slow))
        error = other.std() * np.sqrt(1 / 800 + 1 / az.ess(other[..., 0]))
        assert abs(one.mean() - other.mean()) < 4 * error
    # Each interval's end is known to 0.1 sd, and moves about 1.5 sd for each unit of log sd.
    assert_allclose(np.log(quick.sd), np.log(slow.sd), atol=3 * np.sqrt(2) * 0.1 / 1.5)

    fit.report(tmp_path / "fit.html", scenarios=quick, validation=fit.validate(study(seed=1)))
    text = (tmp_path / "fit.html").read_text(encoding="utf-8")
    for words in quick.verdict, "beta[arm[T.b]] ~ Normal(mu=0", "Kallioinen", "Validation on 300":
        assert words in text
    assert "conflict" not in text
    with pytest.raises(ValueError, match="Name one coefficient"):
        fit.tipping_point("sex")
    with pytest.raises(ValueError, match="one contrast"):
        fit.tipping_point("arm", lambda each: each.rmst(gantr.standardise("arm"), 1))
