import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc import Prior

FORMULA = "Surv(time, event) ~ arm + karno"


def prior_draws(data, name, priors):
    model = gantr.GANTR(FORMULA, data, priors=priors).pymc_model
    return pm.draw(model[name], 2000, random_seed=0, mode="FAST_COMPILE")


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("beta", Prior("Normal", mu=0.5, sigma=2), stats.norm(0.5, 2)),
        ("beta", Prior("Normal", tau=4), stats.norm(0, 0.5)),
        ("beta", pm.StudentT.dist(5, mu=1, sigma=3), stats.t(5, 1, 3)),
        ("beta", {"karno": pm.Laplace.dist(-1, 0.1)}, stats.laplace(-1, 0.1)),
        ("alpha", pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5)),
        ("gamma", {"dist": "Exponential", "kwargs": {"lam": 50}}, stats.expon(scale=0.02)),
        ("delta", pm.Beta.dist(2, 5), stats.beta(2, 5)),
    ],
)
def test_a_users_prior_is_on_the_users_scale(veteran, name, given, expected):
    draws = prior_draws(veteran, name, {name: given}).reshape(2000, -1)[:, -1]
    assert stats.kstest(draws, expected.cdf).pvalue > 1e-4


def test_one_coefficient_can_be_fixed_while_the_rest_keep_their_default(veteran):
    draws = prior_draws(veteran, "beta", {"beta": {"arm[T.test]": 0.25}})
    assert (draws[:, 0] == 0.25).all()
    assert stats.kstest(draws[:, 1] * veteran["karno"].std(ddof=0), "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"alpha": 0}, "must be positive"),
        ({"alpha": Prior("Normal", mu=5, sigma=1)}, "must be positive"),
        ({"delta": Prior("Gamma", alpha=2, beta=9)}, "between 0 and 1"),
        ({"delta": np.nan}, "between 0 and 1"),
        ({"alpha": {"dist": "LogNormal", "kwargs": {"sd": 1}}}, "takes mu, sigma"),
        ({"alpha": Prior("LogNormal", mu=0, sigma=-1)}, "valid"),
        ({"alpha": "wide"}, "Cannot read"),
        ({"beta": [1, 2, 3]}, "shape"),
        ({"beta": {"Karno": 0}}, "karno"),
        ({"beta": pm.Normal.dist(pm.Normal.dist())}, "hierarchy"),
    ],
)
def test_bad_priors_are_named(veteran, priors, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(FORMULA, veteran, priors=priors)


def test_a_prior_with_two_sets_of_arguments_is_refused():
    with pytest.raises(ValueError, match="Give one"):
        gantr.Prior("Gamma", alpha=2, beta=1, mu=5, sigma=1)


def test_a_series_is_never_paired_by_position(veteran):
    slopes = pd.Series({"karno": -0.03, "arm[T.test]": 0.2})
    assert prior_draws(veteran, "beta", {"beta": slopes})[0].tolist() == [0.2, -0.03]
    with pytest.raises(ValueError, match="lose its labels"):
        Prior("Normal", mu=slopes, sigma=1)
