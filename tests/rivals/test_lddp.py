import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from prior_points import prior_points, rows_of, small_trial
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.backend.graphs import NUMPY_MODE
from gantr_pymc.rivals.lddp import StickQuantiles

pytestmark = pytest.mark.slow

FORMULA = "Surv(time, event) ~ group + dose"


def test_curves_are_a_mixture_of_log_normal_regressions():
    model = gantr.LDDP(FORMULA, small_trial())
    draws, times = prior_points(model), np.array([0.5, 10, 80])
    x = np.array([1, 62]) - model.sample.design.center
    found = model.survival(draws, rows_of(model, group=[1], dose=[62]), times)[:, 0]
    for at, curve in enumerate(found):
        draw = {name: value.to_numpy() for name, value in draws.isel(sample=at).items()}
        means = draw["location"] + x @ draw["slopes"]
        parts = stats.lognorm.sf(times[:, None], draw["scale"], scale=np.exp(means))
        assert_allclose(curve, parts @ draw["weight"], rtol=1e-10)
        assert_allclose(means @ draw["weight"], np.log(draw["center"]) + x @ draw["beta"])


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_the_sticks_coordinates_are_independent_logistic_variables(alpha):
    with pm.Model() as model:
        weight = pm.StickBreakingWeights("w", alpha, 4, default_transform=StickQuantiles())
    point = np.array([-2.0, 0.3, 1.5, -0.4])
    found = model.compile_logp(mode=NUMPY_MODE)({"w_quantiles__": point})
    assert_allclose(found, stats.logistic.logpdf(point).sum())
    inputs, transform = weight.owner.inputs, StickQuantiles()
    back = transform.forward(transform.backward(pt.as_tensor(point), *inputs), *inputs)
    assert_allclose(back.eval(mode=NUMPY_MODE), point)


@pytest.mark.parametrize(("components", "passes"), [(3, False), (30, True)])
def test_reports_when_the_truncation_binds(components, passes):
    model = gantr.LDDP(FORMULA, small_trial(), components=components, priors={"concentration": 3})
    [check] = model.checks(gantr.prior_predictive(model, 1000, random_seed=0).posterior)
    assert check.passed == passes
    # What n breaks leave is a product of Beta(3, 1) variables.
    mean, square = (3 / 4) ** (components - 1), (3 / 5) ** (components - 1)
    assert abs(check.value - mean) < 4 * np.sqrt((square - mean**2) / 1000)


def test_recovers_crossing_curves_and_a_two_humped_density(fit_trial, assert_recovers):
    # One group is in two humps, with the other group's single hump between them.
    rng, group = np.random.default_rng(0), np.arange(300) % 2
    logs = group * rng.choice([-1, 1], 300) + 0.3 * rng.normal(size=300)
    fit = fit_trial(gantr.LDDP, np.exp(logs), group, 10, rng)
    rows, at = rows_of(fit.model, group=[0, 1]), np.array([-0.5, 0, 0.5])

    curves = fit.posterior.survival(rows, np.exp(at))
    humps = stats.norm.sf(at[:, None], [-1, 1], 0.3).mean(axis=1)
    assert_recovers(curves, [stats.norm.sf(at, 0, 0.3), humps], sd=0.06)
    gap = curves[:, 1] - curves[:, 0]
    assert np.mean((gap[:, 0] < 0) & (gap[:, 2] > 0)) > 0.99

    early, middle, late = fit.model.log_density(fit.posterior.draws, rows, np.exp(2 * at))[:, 1].T
    assert np.mean((early > middle) & (late > middle)) > 0.99
