"""NUTS on densities whose every quantile is known."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

from gantr_pymc.inference.mode import Search
from gantr_pymc.inference.nuts import JOINT, run_nuts
from gantr_pymc.inference.tails import stretch

pytestmark = pytest.mark.slow


def sample(model, **search):
    return run_nuts(model, 2000, 0, False, {}, {}, (), Search(**search))[0]


def assert_share(inside, chance):
    draws = 1.0 * inside.to_numpy()
    assert abs(draws.mean() - chance) < 4 * az.mcse(draws)
    assert az.rhat(draws, method="split") < 1.01


def test_the_stretch_has_the_derivatives_that_it_gives():
    z = np.linspace(-6, 6, 49)
    for order in (0, 1):
        up, down = (stretch(z + step, 0.4, 1.7)[order] for step in (1e-7, -1e-7))
        np.testing.assert_allclose(stretch(z, 0.4, 1.7)[order + 1], (up - down) / 2e-7, atol=1e-6)


def test_a_normal_is_not_merely_reflected():
    with pm.Model() as model:
        pm.Normal("x", [3.0, -1.0], [0.01, 50.0])
    x = sample(model)["posterior"]["x"]
    assert_share(abs(x[..., 0] - 3) < 0.01, 2 * stats.norm.cdf(1) - 1)
    assert az.ess(abs(x[..., 1] + 1).to_numpy()) > 1000


def test_heavy_and_skewed_tails_keep_their_weight():
    with pm.Model() as model:
        heavy, skewed = pm.StudentT("heavy", nu=3, shape=4), pm.Gamma("skewed", 1.5, 2.0)
        pm.Potential("likelihood", -3.0 * skewed + 0 * heavy.sum())
    tree = sample(model)
    draws = tree["posterior"]
    for level in (0.01, 0.3, 0.99):
        assert_share(draws["heavy"][..., 2] < stats.t(3).ppf(level), level)
        assert_share(draws["skewed"] < stats.gamma(1.5, scale=1 / 5).ppf(level), level)
    np.testing.assert_allclose(tree["sample_stats"][JOINT], -3 * draws["skewed"], atol=1e-9)


def test_chains_pass_between_far_peaks_in_proportion_to_their_masses():
    shares, means, widths = np.array([0.25, 0.75]), np.array([-6.0, 5.0]), np.array([0.1, 0.6])
    with pm.Model() as model:
        x, y = pm.Flat("x"), pm.Flat("y")
        peaks = pm.logp(pm.Normal.dist(means, widths), x) + pm.logp(pm.Gumbel.dist(means, 1), y)
        pm.Potential("likelihood", pt.logsumexp(np.log(shares) + peaks))
    tree = sample(model, starts=12, jitter=8.0)
    draws = tree["posterior"]
    assert_share(draws["x"] < 0, 0.25)
    for level in (0.05, 0.6, 0.97):
        quantile = optimize.brentq(
            lambda at, level=level: shares @ stats.gumbel_r(means).cdf(at) - level, -20, 20
        )
        assert_share(draws["y"] < quantile, level)
    x, y = (draws[name].to_numpy()[..., None] for name in "xy")
    expected = (stats.norm(means, widths).pdf(x) * stats.gumbel_r(means).pdf(y)) @ shares
    np.testing.assert_allclose(tree["sample_stats"][JOINT], np.log(expected), atol=1e-9)
