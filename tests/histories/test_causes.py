"""Competing causes."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from closed_form import Weibull, flat
from numpy.testing import assert_allclose
from sksurv.nonparametric import cumulative_incidence_competing_risks

import gantr_pymc as gantr
from gantr_pymc.data import read_sample

NUMBERED = "Causes(time, status, censored=0) ~ 1"
NAMED = "Causes(time, status, censored='censored') ~ 1"
UNCENSORED = "Causes(time, status, censored=None) ~ 1"
ALTERNATING = [(1, "relapse"), (2, "death"), (3, "relapse"), (4, "death")]


@pytest.fixture
def transplant():
    return gantr.datasets.load("transplant")


def incidences(fit, times, subjects=None):
    """(cause, time), at the mode."""
    subjects = pd.DataFrame(index=[0]) if subjects is None else subjects
    found = (fit.cumulative_incidence(subjects, times, cause=each) for each in fit.model.causes)
    return np.array([each.summary()["estimate"] for each in found])


def test_aalen_johansen_is_that_of_scikit_survival(transplant):
    outcome = read_sample(NAMED, transplant).outcome
    times, theirs = cumulative_incidence_competing_risks(outcome.cause + 1, outcome.time)
    ours = gantr.KaplanMeier(outcome)
    assert_allclose(ours.incidences(), theirs[1:, times.searchsorted(ours.times)], atol=1e-12)


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ("Causes(time, status)", "State the code for censoring"),
        ("Causes(time, status, censored=censored)", "State the code for censoring"),
        ("Causes(time, status, censored='Censored')", "never 'Censored'. Did you mean 'censored'"),
        ("Causes(time, status, censored=0)", "never '0'.*Its values are"),
        ("Causes(time, status, censored=['censored', 'death', 'withdraw'])", "two or more kinds"),
        ("Surv(time, status)", r"For competing causes, write Causes\(time, status, censored="),
    ],
)
def test_the_censoring_code_is_stated_and_checked(transplant, left, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(f"{left} ~ 1", transplant)


def test_options_and_priors_may_go_by_cause(transplant):
    tight = gantr.Prior("Normal", mu=0, sigma=0.01)
    priors = {"beta": {"age": tight}, "death": {"beta": {"year": 0}}, "delta": 0.5}
    model = gantr.GANTR(f"{NAMED} + age + year", transplant, risks={"withdraw": 1}, priors=priors)
    assert [len(each.risk_names) > 1 for each in model.causes.values()] == [True, True, False]
    for kept in (model, model.replace(), model.with_priors({"death": {"alpha": 9}})):
        assert "beta[age] ~ Normal(mu=0, sigma=0.01)" in repr(kept)
        assert "beta[year], for death = 0" in repr(kept)
    with pytest.raises(ValueError, match=r"Unknown priors \['Death'\].*'death'"):
        model.replace(priors={"Death": {}})
    with pytest.raises(ValueError, match="no cause 'dead'"):
        model.replace(risks={"dead": 1})


def test_the_joint_density_is_the_sum_of_the_causes(transplant):
    model = Weibull(f"{NAMED} + sex", transplant, priors={"death": {"beta": 0.3}})
    graphs = [model.pymc_model, *(each.pymc_model for each in model.parts)]
    joint, *own = (x.compile_logp(mode="FAST_COMPILE")(x.initial_point()) for x in graphs)
    assert joint == pytest.approx(sum(own))


@pytest.mark.slow
def test_pymc_s_results_for_the_joint_model_make_a_fit(transplant):
    model = Weibull(f"{NAMED} + sex", transplant.eval("time = time / 500"))
    with model.pymc_model:
        mode = pm.find_MAP(jitter=False, progressbar=False, return_inferencedata=True)
        chains = pm.sample(500, tune=500, chains=4, random_seed=1, progressbar=False)
    with warnings.catch_warnings(action="ignore", category=gantr.FitWarning):  # hazards fall
        apart, *joint = model.fit("map"), model.fit_from(mode), model.fit_from(chains)
    assert_allclose(joint[0].modes()["log_density"], apart.modes()["log_density"], atol=1e-4)
    assert_allclose(joint[0].summary()["mode"], apart.summary()["mode"], atol=1e-3)
    table = joint[1].summary()
    assert np.all(abs(table["median"] - apart.summary()["mode"]) < table["sd"] / 2)
    assert_allclose(joint[1].idata["sample_stats"]["lp"], chains["sample_stats"]["logp"])


def test_constant_hazards_give_their_closed_form(transplant):
    model = Weibull(f"{NAMED} + sex", transplant.eval("time = time / 500"))
    prior, rows = (
        gantr.prior_predictive(model, 50, random_seed=0),
        transplant[:2].assign(sex=["f", "m"]),
    )
    parts = model.hazards.split(prior.posterior.draws)
    rates = np.array([x.rates(own, model.sample.design.encode(rows)) for x, own in parts])
    total, shares = rates.sum(axis=0), rates[0] / rates.sum(axis=0)
    found = flat(prior.cumulative_incidence(rows, 1.3, cause="death"))[..., 0]
    assert_allclose(found, shares * -np.expm1(-1.3 * total), rtol=1e-9)
    found = flat(prior.cumulative_incidence(rows, 1.3, cause="death", given=0.3))[..., 0]
    assert_allclose(found, shares * -np.expm1(-total), rtol=1e-6)
    found = flat(prior.time_lost(rows, 2, cause="death"))
    assert_allclose(found, shares * (2 + np.expm1(-2 * total) / total), rtol=1e-4)
    assert_allclose(flat(prior.hazard(rows, 1, cause="death"))[..., 0], rates[0], rtol=1e-9)
    ratios = flat(prior.hazard_ratio(rows, [0, 1], cause="withdraw")).ravel()
    assert_allclose(ratios, rates[2, :, 1] / rates[2, :, 0], rtol=1e-9)


@pytest.mark.slow
class TestTowardsAalenJohansen:
    def fit(self, formula, data):
        fit = gantr.GANTR(formula, data).fit("map", random_seed=1)
        assert fit.diagnose().passed
        return fit

    def test_causes_go_by_name(self, many, anyone):
        data = many("time status", ALTERNATING)
        fit = self.fit(UNCENSORED, data)
        assert_allclose(incidences(fit, [2, 4]), [[0.25, 0.5], [0.25, 0.5]], atol=0.005)
        ordered = data.astype({"status": pd.CategoricalDtype(["relapse", "censored", "death"])})
        assert_allclose(incidences(self.fit(NAMED, ordered), [1, 3]), incidences(fit, [1, 3]))
        for cause, message in [("Death", "Did you mean 'death'"), (None, "Say which cause")]:
            with pytest.raises(ValueError, match=f"{message}.*'death', 'relapse'"):
                fit.cumulative_incidence(anyone, 1, cause=cause)

    @pytest.mark.parametrize("swap", [False, True])
    def test_causes_that_share_a_time(self, many, swap):
        data = many("time status", [(1, 1), (1, 2), (2, 1), (3, 0)])
        data = data[::-1].replace({"status": {1: 2, 2: 1}}) if swap else data
        found = incidences(self.fit(NUMBERED, data), [1, 2])[:: -1 if swap else 1]
        assert_allclose(found, [[0.25, 0.5], [0.25, 0.25]], atol=0.005)

    def test_a_time_that_takes_everyone(self, many):
        fit = self.fit(UNCENSORED, many("time status", [(1, 1), (1, 2), (2, 1), (2, 1), (2, 2)]))
        assert_allclose(incidences(fit, [1, 2]), [[0.2, 0.6], [0.2, 0.4]], atol=0.005)

    def test_events_at_zero_and_the_other_times_asked_for(self, many):
        fit = self.fit(NUMBERED, many("time status", [(0, 1), (1, 2), (3, 1), (5, 0)]))
        found = incidences(fit, [0, 4])
        assert_allclose(found, [[0.25, 0.5], [0, 0.25]], atol=0.005)
        assert_allclose(incidences(fit, [4, 0.5, 3, 0])[:, [3, 0]], found, atol=1e-4)

    @pytest.mark.parametrize("copies", [1, 300])
    def test_all_add_up_to_one_in_every_draw(self, many, anyone, copies):
        data, times = many("time status", [(1, 1), (2, 2)], copies), np.linspace(0, 2, 41)
        fit = gantr.GANTR(UNCENSORED, data).fit("map", random_seed=1)
        each = [flat(fit.cumulative_incidence(anyone, times, cause=cause)) for cause in (1, "2")]
        assert_allclose(sum(each) + flat(fit.survival_at(anyone, times)), 1, atol=1e-12)
        assert np.diff(each).min() > -1e-12
        lost = sum(flat(fit.time_lost(anyone, 2, cause=cause)) for cause in (1, 2))
        assert_allclose(lost + flat(fit.rmst(anyone, 2)), 2)

    def test_coarse_times(self, transplant):
        data = transplant.assign(time=np.ceil(transplant["time"] / 180))
        fit = self.fit(f"{NAMED} + sex", data)
        theirs = gantr.KaplanMeier(fit.model.sample.outcome)
        ours, theirs = incidences(fit, theirs.times[:5], gantr.standardise()), theirs.incidences()
        error = np.sqrt(theirs * (1 - theirs) / len(data))
        assert np.all(abs(ours - theirs[:, :5]) < error[:, :5] / 2 + 1e-12)


def two_causes(n, seed=0):
    """The hazard of p is 0.3, and that of q is 0.3 times 3 ** x."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, n)
    p, q = rng.exponential(1 / 0.3, n), rng.exponential(1 / 0.3 / 3**x)
    data = pd.DataFrame({"time": np.minimum(p, q), "status": np.where(p < q, "p", "q"), "x": x})
    return data.assign(site=rng.integers(0, 10, n), id=range(n), start=0)


@pytest.mark.slow
def test_on_coarse_times_each_cause_has_its_own_hazard():
    data = two_causes(4000).assign(time=lambda x: np.ceil(x["time"]))
    fit = gantr.GANTR("Causes(time, status, censored=None) ~ x", data).fit("map", random_seed=1)
    for cause, truth in {"p": [0.3, 0.3], "q": [0.3, 0.9]}.items():
        table = fit.hazard(pd.DataFrame({"x": [0, 1]}), 1, cause=cause).summary()
        assert np.all(abs(table["estimate"] - truth) < 3 * table["sd"])


def test_a_new_group_has_an_independent_effect_on_each_cause():
    formula = "Causes(time, status, censored=None) ~ (1 | site)"
    model = gantr.GANTR(formula, two_causes(200), priors={"alpha": 1000, "sd": 1})
    draws = gantr.prior_predictive(model, 1000, random_seed=0).posterior.draws
    rows = model.sample.read_new(pd.DataFrame({"site": ["new", "newer"]}))
    effects = np.diff(np.log(-model.hazards.cause_logs(draws, rows, np.array([3.0]))[1])[..., 0])[
        ..., 0
    ]
    assert abs(np.corrcoef(effects)[0, 1]) < 4 / np.sqrt(1000)


def test_a_history_s_incidence_is_that_of_its_rows_in_turn():
    model = Weibull("Causes(start, time, status, censored=None) ~ x", two_causes(100), id="id")
    prior = gantr.prior_predictive(model, 50, random_seed=0)
    history = pd.DataFrame({"id": 0, "start": [0, 0.603], "time": [0.603, 9], "x": [0, 1]})
    for row, times, given in [(0, 0.603, None), (1, 0.7, 0.603)]:
        found = (
            flat(prior.cumulative_incidence(x, times, cause="q", given=given))
            for x in (history, history.iloc[[row]])
        )
        assert_allclose(*found, rtol=1e-6)


def test_a_cause_may_have_the_name_of_a_prior():
    data = two_causes(100).replace({"status": {"p": "a", "q": "b"}})
    model = gantr.GANTR("Causes(time, status, censored=None) ~ x", data, priors={"b": 0})
    assert "b = 0" in repr(model) == repr(model.replace())
