import arviz as az
import numpy as np
import pytest
from limits import CASES
from scipy import special, stats

import gantr_pymc as gantr
from gantr_pymc.inference.laplace import Laplace
from gantr_pymc.inference.skew import draw_near

EVENTS, DRAWS = np.full(30, 3.0), 4000


class LogGammas:
    """Thirty log hazards with three events each. Their sum is exactly Gamma(90)."""

    def __init__(self, data_size):
        self.data_size, self.local = data_size, np.zeros(30, bool)

    def unaveraged(self):
        return self

    def __call__(self, point):
        return EVENTS @ point - np.exp(point).sum(), EVENTS - np.exp(point)

    def at(self, points):
        return None, EVENTS - np.exp(points)


def draws(data_size):
    normal = Laplace(np.log(EVENTS), np.diag(EVENTS**-0.5), 0.0, 3.0)
    return draw_near(LogGammas(data_size), normal, DRAWS, np.random.default_rng(0))


@pytest.mark.parametrize("level", [0.025, 0.975])
def test_the_chain_has_the_true_tails(level):
    hazards = np.exp(draws(100))
    for values, shape in ((hazards[:, 0], 3), (hazards.sum(axis=1), 90)):
        below = 1.0 * (values < stats.gamma(shape).ppf(level))
        assert abs(below.mean() - level) < 4 * az.mcse(below[None])


def test_on_large_data_the_normal_is_moved_to_the_mean():
    shift = special.digamma(3) - np.log(3)
    # The shift is averaged over 32 pairs of points, each with a relative error of root two.
    error = np.sqrt((2 * shift**2 / 32 + 1 / 3 / DRAWS) / len(EVENTS))
    assert abs(draws(10**7).mean() - special.digamma(3)) < 4 * error < abs(shift) / 2


@pytest.mark.slow
def test_the_draws_of_a_wide_model_lie_around_kaplan_meier():
    """The noise of a thousand coefficients raises the mean hazard by many standard errors."""
    model, _ = CASES["columns"][0](100)
    fit, times = model.fit("map", draws=200, random_seed=1), [0.2, 1.5]
    draws = fit.survival_at(gantr.standardise(), times).draws.to_numpy().reshape(-1, 2)
    gaps = draws.mean(axis=0) - gantr.KaplanMeier(model.sample.outcome).at(times)
    assert np.all(abs(gaps) < draws.std(axis=0))
