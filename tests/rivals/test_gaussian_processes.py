"""`GPHazard` and `LogisticGP`, and the basis and grid that they share."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from prior_points import prior_points, rows_of, small_trial
from scipy import integrate, stats
from scipy.special import expit

import gantr_pymc as gantr
from gantr_pymc.backend.graphs import NUMPY_MODE
from gantr_pymc.rivals.hilbert import HilbertBasis

pytestmark = pytest.mark.slow

FORMULA = "Surv(time, event) ~ group"
TIMES = np.array([0.5, 4, 15, 40, 90])


@pytest.mark.parametrize("lengthscale", [0.1, 0.25])
def test_the_basis_gives_pymcs_squared_exponential_kernel(lengthscale):
    basis, points = HilbertBasis(24), np.linspace(0, 1, 9)
    factor = basis(points) * basis.spectrum(lengthscale).eval(mode=NUMPY_MODE)
    kernel = pm.gp.cov.ExpQuad(1, ls=lengthscale)(points[:, None]).eval(mode=NUMPY_MODE)
    assert_allclose(factor @ factor.T, kernel, atol=1e-3)


def literal_surface(model, draw, x, times):
    """f_0(t) + x f_1(t) with no grid, for x in standard deviations."""
    outcome, basis = model.sample.outcome, HilbertBasis(24)
    events = outcome.time[outcome.event]
    quartile = np.quantile(events, 0.25, method="inverted_cdf")

    def table(times):
        return basis(np.log1p(times / quartile) / np.log1p(outcome.end / quartile))

    return (table(times) - table(events).mean(axis=0)) @ (draw["f"] + x * draw["b"][0])


def literal_curve(model, draw):
    """Group 1's curve at `TIMES`, by Simpson's rule on 60,000 steps of log time."""
    logs, beta = np.linspace(-60, 30, 60_001), 0.5 * draw["beta"].item()
    times, shape = np.exp(logs), draw.get("shape", 1)
    surface = literal_surface(model, draw, 1, times)
    anchor = np.log(2) * (times / draw["median"]) ** shape
    if isinstance(model, gantr.LogisticGP):
        rate = np.exp(surface - np.exp(beta) * anchor)
    elif model.link == "log":
        rate = np.exp(surface + beta)
    else:
        rate = expit(draw["offset"] + surface + beta) / expit(draw["offset"])
    total = integrate.cumulative_simpson(shape * anchor * rate, x=logs, initial=0)
    curve = 1 - total / total[-1] if isinstance(model, gantr.LogisticGP) else np.exp(-total)
    return np.interp(np.log(TIMES), logs, curve)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(gantr.GPHazard, {}), (gantr.GPHazard, {"link": "log"}), (gantr.LogisticGP, {})],
)
def test_the_quadrature_agrees_with_a_finer_rule(kind, options):
    model = kind(FORMULA, small_trial(), priors={"amplitude": 1, "b": 0.5}, **options)
    draws, rows = prior_points(model), rows_of(model, group=[1])
    each = [{k: v.to_numpy() for k, v in draws.isel(sample=at).items()} for at in range(4)]
    expected = [literal_curve(model, draw) for draw in each]
    assert_allclose(model.survival(draws, rows, TIMES)[:, 0], expected, atol=5e-3)
    # The rule is of second order, so sixteen times the cells leave a 256th of that.
    assert_allclose(
        model.replace(cells=512).survival(draws, rows, TIMES)[:, 0], expected, atol=2e-5
    )


@pytest.mark.parametrize("kind", [gantr.GPHazard, gantr.LogisticGP])
@pytest.mark.parametrize(("cells", "passes"), [(3, False), (64, True)])
def test_reports_a_grid_that_is_too_coarse(kind, cells, passes):
    model = kind(FORMULA, small_trial(), cells=cells, priors={"amplitude": 1})
    [check] = model.checks(gantr.prior_predictive(model, 20, random_seed=0).posterior)
    assert check.passed == passes


@pytest.mark.parametrize(
    ("kind", "options"), [(gantr.GPHazard, {"link": "log"}), (gantr.LogisticGP, {})]
)
def test_without_its_processes_the_model_is_its_anchor(kind, options):
    model = kind(FORMULA, small_trial(), priors={"amplitude": 0, "b": 0}, **options)
    draws = prior_points(model)
    beta, median = draws["beta"].to_numpy(), draws["median"].to_numpy()[:, None]
    shape = draws["shape"].to_numpy()[:, None] if "shape" in draws else 1
    expected = 0.5 ** (np.exp(0.5 * beta) * (TIMES / median) ** shape)
    found = model.survival(draws, rows_of(model, group=[1]), TIMES)[:, 0]
    assert_allclose(found, expected, rtol=1e-9, atol=1e-200)


@pytest.mark.parametrize("cells", [4, 32])
def test_the_logistic_density_integrates_to_one_on_any_grid(cells):
    model = gantr.LogisticGP(FORMULA, small_trial(), cells=cells, priors={"amplitude": 2, "b": 1})
    logs = np.linspace(-60, 30, 90_001)
    density = model.log_density(prior_points(model), rows_of(model, group=[0, 1]), np.exp(logs))
    assert_allclose(integrate.simpson(np.exp(density + logs), x=logs), 1, atol=1e-5)


def test_recovers_a_bathtub_hazard_and_a_time_varying_effect(fit_trial, assert_recovers):
    def hazard(t, group):
        return (1.2 * np.exp(-4 * t) + 0.12 + 0.05 * t**3) * np.exp(group * (1.2 - 0.8 * t))

    rng, group, grid = np.random.default_rng(0), np.arange(400) % 2, np.linspace(0, 5, 5001)
    totals = integrate.cumulative_trapezoid(hazard(grid, np.array([[0], [1]])), grid, initial=0)
    lifetimes = np.array([np.interp(rng.exponential(), totals[g], grid) for g in group])
    fit = fit_trial(gantr.GPHazard, lifetimes, group, 4.99, rng)

    at = fit.posterior.draws, rows_of(fit.model, group=[0, 1]), np.array([0.1, 1, 3])
    logs = fit.model.log_density(*at) - fit.model.log_survival(*at)
    assert_recovers(logs, np.log(hazard(at[2], np.array([[0], [1]]))), sd=0.5)
    early, middle, late = logs[:, 0].T
    assert np.mean((early > middle) & (late > middle)) > 0.99
    effect = logs[:, 1] - logs[:, 0]
    assert np.mean((effect[:, 0] > 0) & (effect[:, 2] < effect[:, 0])) > 0.99


def test_recovers_a_two_humped_density_under_censoring(fit_trial, assert_recovers):
    rng, group, peaks = np.random.default_rng(0), np.arange(300) % 2, np.array([1.0, 3.5])
    lifetimes = rng.choice(peaks, 300) * np.exp(0.2 * rng.normal(size=300))
    fit = fit_trial(gantr.LogisticGP, lifetimes, group, 8, rng)
    assert fit.model.sample.outcome.event.mean() < 0.8

    rows, times = rows_of(fit.model, group=[0, 1]), np.array([1, 1.9, 3.4])
    truth = stats.lognorm.sf(times[:, None], 0.2, scale=peaks).mean(axis=1)
    assert_recovers(fit.posterior.survival(rows, times), truth, sd=0.06)
    early, middle, late = fit.model.log_density(fit.posterior.draws, rows, times).T
    assert np.mean((early > middle) & (late > middle)) > 0.99
