import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from prior_points import log_likelihood, prior_points, rows_of, small_trial

import gantr_pymc as gantr
from gantr_pymc.data import KaplanMeier

pytestmark = pytest.mark.slow

MEDIAN, SHAPE = 14.0, 1.4
TIMES = np.array([0.5, 3, 7.5, 12, 20, 31])


def anchor_hazard(time):
    return np.log(2) * (time / MEDIAN) ** SHAPE


def fixed(formula, data, precision, **options):
    """A model with the anchor and precision fixed, so that only the process is random."""
    priors = {"median": MEDIAN, "shape": SHAPE, "precision": precision}
    if not formula.endswith("1"):
        priors["beta"] = gantr.Prior("Normal", mu=0.9, sigma=1e-9)
    return gantr.BetaStacy(formula, data, priors=priors, **options)


def without_paths(model, count=4):
    draws = prior_points(model).drop_dims("path_point")
    return draws.isel(sample=np.zeros(count, int)).assign_coords(sample=np.arange(count))


def with_paths(model, count):
    draws = without_paths(model, count)
    return draws.merge(model.latent_draws(draws, np.random.default_rng(0)))


def literal_log_likelihood(data, risk, c):
    """The closed form, with each tie's product expanded in enough digits to survive that."""
    weights, total, start = data["count"].to_numpy(), 0, 0
    for time in np.union1d(data["time"], data.loc[data["entry"] > 0, "entry"]):
        at_risk = ((data["entry"] < time) & (time <= data["time"])).to_numpy()
        dying = at_risk & ((data["time"] == time) & data["event"]).to_numpy()
        gap = mpmath.digamma(c + weights[at_risk] @ risk[at_risk]) - mpmath.digamma(c)
        total -= c * (anchor_hazard(time) - anchor_hazard(start)) * gap
        if dying.any():
            terms = {mpmath.mpf(c) + (weights * risk)[at_risk & ~dying].sum(): 1}
            for each in risk[dying].repeat(weights[dying]):
                more = {tilt + each: -count for tilt, count in terms.items()}
                terms = {tilt: terms.get(tilt, 0) + more.get(tilt, 0) for tilt in terms | more}
            jump = -sum(count * mpmath.digamma(tilt) for tilt, count in terms.items())
            total += mpmath.log(c * SHAPE * anchor_hazard(time) / time * jump)
        start = time
    return float(total)


@pytest.mark.parametrize(("precision", "repeats"), [(0.05, 1), (0.05, 12), (3.0, 1), (500.0, 4)])
def test_the_likelihood_matches_the_closed_form(precision, repeats):
    data = small_trial().eval(f"count = count * {repeats}")
    model = fixed("Surv(entry, time, event) ~ group", data, precision, weights="count")
    draws = without_paths(model, 1)
    risk = np.exp(draws["beta"].item() * (data["group"].to_numpy() - model.sample.design.center))
    with mpmath.workdps(200):
        expected = literal_log_likelihood(data, risk, precision)
    assert_allclose(log_likelihood(model, draws), expected, rtol=0, atol=1e-3)


def test_tends_to_kaplan_meier_as_the_precision_goes_to_zero():
    model = fixed("Surv(entry, time, event) ~ 1", small_trial(), 1e-8, weights="count")
    found = model.mean_survival(without_paths(model, 1), rows_of(model), TIMES)[0]
    assert_allclose(found, KaplanMeier(model.sample.outcome)(TIMES), rtol=1e-5)


def test_tends_to_the_anchor_as_the_precision_grows():
    model = fixed("Surv(entry, time, event) ~ group", small_trial(), 1e9)
    rows, times = rows_of(model, group=[0, 1]), np.append(TIMES, 400)
    anchor = np.exp(-np.exp([[-0.45], [0.45]]) * anchor_hazard(times))
    assert_allclose(model.mean_survival(without_paths(model, 1), rows, times), anchor, atol=1e-5)
    assert_allclose(model.survival(with_paths(model, 1), rows, times)[0], anchor, atol=1e-4)


@pytest.mark.parametrize("precision", [0.3, 20.0])
def test_paths_average_to_the_exact_mean(precision):
    model = fixed("Surv(entry, time, event) ~ group", small_trial(), precision)
    rows, times = rows_of(model, group=[-1, 0, 2]), np.unique(model.sample.outcome.time)[:-4:4]
    paths = model.survival(with_paths(model, 4000), rows, times)
    exact = model.mean_survival(without_paths(model, 1), rows, times)
    assert np.all(abs(paths.mean(axis=0) - exact) < 4 * paths.std(axis=0) / np.sqrt(4000))


def test_prior_paths_have_the_mean_and_variance_of_the_process():
    model, c = fixed("Surv(time, event) ~ 1", small_trial(), 2.0), 2.0
    times = model.sample.outcome.end * np.array([0.1, 0.3, 0.6])
    paths = model.survival(prior_points(model, 4000), rows_of(model), times)[:, 0]
    for power, rate in [(1, 1), (2, 1 + c / (c + 1))]:
        values, expected = paths**power, np.exp(-rate * anchor_hazard(times))
        assert np.all(abs(values.mean(axis=0) - expected) < 4 * values.std(axis=0) / np.sqrt(4000))


def test_an_event_at_zero_comes_before_the_first_positive_time():
    data = pd.DataFrame({"time": [0, 2, 3, 4], "event": [1, 0, 1, 0]})
    model = fixed("Surv(time, event) ~ 1", data, 1e-8)
    found = model.mean_survival(without_paths(model, 1), rows_of(model), np.array([0, 1.999]))
    assert_allclose(found[0], [1, 3 / 4], rtol=1e-5)


def test_map_recovers_a_proportional_effect(assert_recovers):
    rng, group = np.random.default_rng(0), np.arange(400) % 2
    time = np.ceil(20 * (rng.exponential(size=400) / np.exp(0.7 * group)) ** (1 / 1.5))
    data = pd.DataFrame({"time": np.minimum(time, 30), "event": time <= 30, "group": group})
    fit = gantr.BetaStacy("Surv(time, event) ~ group", data).fit("map", random_seed=1)
    assert_recovers(fit.posterior.draws["beta"].to_numpy(), 0.7, sd=0.13)
    rows, times = rows_of(fit.model, group=[0, 1]), np.array([5.0, 12, 25])
    truth = np.exp(-np.exp([[0], [0.7]]) * (times / 20) ** 1.5)
    paths = fit.posterior.survival(rows, times)
    assert_recovers(paths, truth, sd=0.04)
    assert np.all(abs(fit.posterior.mean(rows, times) - truth) < 4 * paths.std(axis=0))


@pytest.mark.parametrize("precision", [1.5, 300.0])
def test_loo_terms_are_the_likelihood_with_one_subject_left_out(precision):
    data = small_trial(30)
    model = fixed("Surv(entry, time, event) ~ group", data, precision, weights="count")
    risk = np.exp(
        0.9 * (data["group"] - np.average(data["group"], weights=data["count"]))
    ).to_numpy()
    with mpmath.workdps(60):
        whole = literal_log_likelihood(data, risk, precision)
        fewer = [data.assign(count=data["count"] - one) for one in np.eye(30, dtype=int)]
        expected = [
            float(
                whole - literal_log_likelihood(x[x["count"] > 0], risk[x["count"] > 0], precision)
            )
            for x in fewer
        ]
    # Small steps are expanded to third order.
    assert_allclose(model.leave_one_out(without_paths(model, 1))[0], expected, atol=1e-3)
