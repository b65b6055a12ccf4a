import importlib
import warnings

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from prior_points import prior_points, rows_of, small_trial
from pytensor.gradient import verify_grad
from scipy import stats
from scipy.special import expit

import gantr_pymc as gantr
from gantr_pymc.rivals.phase_op import PhaseSums

pytestmark = pytest.mark.slow

FORMULA = "Surv(time, event) ~ group"
TIMES = np.array([0.01, 1, 5, 20, 60])
RATE, DELAY, BETA, BETA_WEIGHTS = 0.3, 8.0, 0.4, -1.1
FIXED = {"rate": RATE, "delay": DELAY, "beta_weights": BETA_WEIGHTS}
X = np.array([-0.5, 0.5])  # the two groups, centred


def curves(times=TIMES, **options):
    """Both groups' curves and hazards at one draw, and that draw."""
    model = gantr.ErlangMixture(FORMULA, small_trial(), **options)
    draws, rows = prior_points(model), rows_of(model, group=[0, 1])
    logs = model.log_survival(draws, rows, times)[0]
    return (
        np.exp(logs),
        np.exp(model.log_density(draws, rows, times)[0] - logs),
        draws.sel(sample=0),
    )


def erlang_sum(weights, rate):
    return stats.gamma.sf(TIMES[:, None], np.arange(len(weights)) + 1, scale=1 / rate) @ weights


def success(order):
    return expit(np.log(order / (RATE * DELAY)) + BETA_WEIGHTS * X)


def test_geometric_weights_give_the_constant_hazard_rate_times_first_weight():
    _, hazards, _ = curves(mixing="geometric", priors=FIXED | {"beta": BETA})
    expected = RATE * np.exp(BETA * X) * success(1)
    assert_allclose(hazards, np.tile(expected[:, None], len(TIMES)), rtol=1e-12)


def test_stick_breaking_without_its_walks_is_geometric():
    fixed = FIXED | {"beta": BETA}
    broken, _, _ = curves(phases=100, priors=fixed | {"walk": 0, "b": 0})
    assert_allclose(broken, curves(mixing="geometric", priors=fixed)[0], rtol=1e-10)


def test_stick_breaking_is_a_sum_of_erlang_curves():
    found, _, draw = curves(phases=8, priors=FIXED | {"beta": BETA})
    for x, curve in zip(X, found, strict=True):
        walks = draw["a"].to_numpy() + x / 0.5 * draw["b"].to_numpy()[0]
        breaks = np.append(expit(BETA_WEIGHTS * x - np.log(RATE * DELAY) + walks), 1)
        weights = breaks * np.cumprod(np.append(1, 1 - breaks[:-1]))
        assert_allclose(curve, erlang_sum(weights, RATE * np.exp(BETA * x)), rtol=1e-10)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_negative_binomial_weights_equal_the_endless_sum(order):
    found, _, _ = curves(mixing="negative-binomial", order=order, effects="weights", priors=FIXED)
    for w, curve in zip(success(order), found, strict=True):
        assert_allclose(curve, erlang_sum(stats.nbinom.pmf(np.arange(500), order, w), RATE))


def test_negative_binomial_curves_do_not_cross_but_hazards_are_not_proportional():
    options = {"mixing": "negative-binomial", "order": 3, "effects": "weights", "priors": FIXED}
    survival, hazards, _ = curves(np.geomspace(1e-6, 2500, 200), **options)
    assert np.all(survival[0] < survival[1])
    ratio, first = hazards[0] / hazards[1], success(3)[0] / success(3)[1]
    assert np.all(np.diff(ratio) < 0)
    assert_allclose(ratio[[0, -1]], [first**3, first], rtol=0.01)


def test_the_negative_binomial_mixture_is_gamma_only_if_phases_count_from_the_order():
    # A gamma hazard starts at zero or at infinity, unless it is constant. This one does neither.
    options = {"mixing": "negative-binomial", "order": 3, "effects": "weights", "priors": FIXED}
    _, hazards, _ = curves(np.array([1e-9, 1e-6, 2500]), **options)
    w = success(3)
    assert_allclose(hazards, RATE * np.column_stack([w**3, w**3, w]), rtol=0.01)

    from_three = stats.nbinom.pmf(np.arange(500) - 2, 3, w[0])
    assert_allclose(erlang_sum(from_three, RATE), stats.gamma.sf(TIMES, 3, scale=1 / (RATE * w[0])))


@pytest.mark.parametrize(("phases", "passes"), [(3, False), (60, True)])
def test_reports_when_the_truncation_binds(phases, passes):
    priors = {"rate": RATE, "delay": DELAY, "walk": 0}
    model = gantr.ErlangMixture(
        "Surv(time, event) ~ 1", small_trial(), phases=phases, priors=priors
    )
    [check] = model.checks(gantr.prior_predictive(model, 4, random_seed=0).posterior)
    assert check.passed == passes


def test_gaussian_processes_bend_the_log_rate():
    data, bends = small_trial(), {}
    for predictor in ("linear", "gp"):
        options = {"mixing": "geometric", "effects": "rate", "predictor": predictor}
        model = gantr.ErlangMixture("Surv(time, event) ~ dose", data, **options)
        logs = model.log_survival(prior_points(model), rows_of(model, dose=[35, 50, 65]), TIMES[:1])
        bends[predictor] = abs(np.diff(np.log(-logs[..., 0]), 2)).max()
    assert bends["linear"] < 1e-10 < 1e-2 < bends["gp"]


def test_recovers_a_rising_hazard_beside_a_constant_one(fit_trial, assert_recovers):
    rng, group = np.random.default_rng(0), np.arange(240) % 2
    shape, times = np.array([1, 4]), np.array([0.4, 1, 2])
    fit = fit_trial(gantr.ErlangMixture, rng.gamma(shape[group]) / shape[group], group, 6, rng)
    truth = stats.gamma.sf(times, shape[:, None], scale=1 / shape[:, None])
    assert_recovers(fit.posterior.survival(rows_of(fit.model, group=[0, 1]), times), truth, sd=0.06)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "JAX"])
@pytest.mark.parametrize("weights", [(1.0, 0.0), (1.0, 1.0), (0.0, 0.0)])
def test_phase_sums_are_the_written_out_series(weights, mode):
    # It gives JAX the devices that later tests' chains need, which is too late once JAX has run.
    importlib.import_module("pymc.sampling.jax")
    rng = np.random.default_rng(0)
    passing, row, x = rng.random((3, 5)), rng.integers(3, size=37), rng.gamma(2, size=(37, 2))
    own = np.c_[weights[0] - weights[1] * passing, np.ones(3)]
    own *= np.c_[np.ones(3), passing].cumprod(axis=1)
    expected = np.exp(x) * np.einsum(
        "in,itn->it", own[row], stats.poisson.pmf(range(6), x[..., None])
    )
    inputs = pt.dmatrix(), pt.lvector(), pt.dmatrix()
    sums = pytensor.function(inputs, PhaseSums(*weights)(*inputs), mode=mode)
    assert_allclose(sums(passing, row, x), expected, rtol=1e-12)
    assert_allclose(sums(passing, row, x[:, :1]), expected[:, :1], rtol=1e-12)


@pytest.mark.parametrize("weights", [(1.0, 0.0), (1.0, 1.0)])
def test_phase_sums_have_the_gradient_of_finite_differences(weights):
    rng = np.random.default_rng(0)
    row, point = pt.as_tensor([2, 0, 2, 1]), [rng.random((4, 5)), rng.gamma(2, size=(4, 2))]
    verify_grad(lambda chances, x: PhaseSums(*weights)(chances, row, x), point, rng=rng)


def test_the_longest_mixture_stays_finite_long_after_everyone_has_left():
    times = np.array([1.0, 300, 1e4, 1e9])
    found, _, _ = curves(times, phases=200, priors=FIXED | {"beta": 0, "walk": 0, "b": 0})
    assert_allclose(found, np.exp(-RATE * np.outer(success(1), times)), rtol=1e-9, atol=1e-250)


def test_a_fit_with_every_parameter_fixed_keeps_its_effects():
    options = {"mixing": "geometric", "priors": FIXED | {"beta": BETA}}
    with warnings.catch_warnings(action="ignore"):  # these values do not suit the data
        fit = gantr.ErlangMixture(FORMULA, small_trial(), **options).fit("map", draws=4)
    found = fit.mean_survival(pd.DataFrame({"group": [0, 1]}), TIMES[:4])
    assert_allclose(found, np.exp(-np.outer(RATE * np.exp(BETA * X) * success(1), TIMES[:4])))
