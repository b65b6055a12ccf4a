"""Random effects and offsets."""

import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat, study
from event_histories import Weibulls, centres
from numpy.testing import assert_allclose, assert_array_equal
from prior_points import log_likelihood, prior_points
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.data import read_sample
from gantr_pymc.inference import laplace
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.peaks import follow

CENTRES = "Surv(time, event) ~ arm + (1 | centre)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return study(200).assign(centre=rng.integers(1, 5, 200), ward=rng.choice(["x", "y"], 200))


@pytest.fixture(scope="module")
def prior(data):
    return gantr.prior_predictive(
        gantr.GANTR(CENTRES, data, priors={"alpha": 1000}), 2000, random_seed=0
    )


def test_numbers_and_names_are_the_same_groups(data):
    named = data.assign(centre=data["centre"].map(dict(enumerate("ABCD", 1))))
    models = [gantr.GANTR(CENTRES, x) for x in (data, data.astype({"centre": float}), named)]
    assert "centre, 4 groups" in repr(models[0])
    assert models[0].sample.design.names == ("arm[T.b]",)
    draws = prior_points(models[0])
    assert np.ptp([log_likelihood(each, draws) for each in models], axis=0).max() < 1e-9


@pytest.mark.parametrize(
    ("term", "sizes"),
    [
        ("(1|centre)", {"centre": 4}),
        ("( 1 || `centre` )", {"centre": 4}),
        ("(1 | centre) + (1 | ward)", {"centre": 4, "ward": 2}),
        ("(1 | centre:ward)", {"centre:ward": 8}),
        ("(1 | centre/ward) + (1 | centre)", {"centre": 4, "centre:ward": 8}),
        ("I((centre == 1) | (ward == 'x'))", {}),
    ],
)
def test_the_forms_that_work(data, term, sizes):
    design = read_sample(f"Surv(time, event) ~ {term} + arm", data).design
    assert {each.name: len(each.levels) for each in design.random_effects} == sizes


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("(0 + age | centre)", "is not supported"),
        ("(1 | C(centre))", "is not supported"),
        ("1 | centre", "needs brackets"),
        ("arm * (1 | centre)", "A random effect must be a term of its own"),
        ("arm:offset(age)", r"offset\(\) must be a term of its own"),
        ("(1 | age)", "a group for every subject"),
        ("(1 | time)", "cannot be on the right side"),
        ("offset(100 * age)", r"offset\(log\(x\)\)"),
    ],
)
def test_other_forms_are_refused_by_name(data, term, message):
    with pytest.raises(ValueError, match=message):
        read_sample(f"Surv(time, event) ~ {term}", data)


def test_a_model_that_does_not_provide_for_them_refuses_them(data):
    with pytest.raises(ValueError, match=r"Weibull does not take \(1 \| group\)"):
        Weibull(CENTRES, data)


def logs(prior, *centres):
    """Log cumulative hazards: (draws, row)."""
    rows = pd.DataFrame({"arm": "a", "centre": pd.Series(centres, dtype=object)})
    draws, model = prior.posterior.draws, prior.model
    return np.log(
        -model.survival(draws, model.sample.read_new(rows), np.array([4.0]), log=True)[..., 0]
    )


def test_a_known_group_has_its_own_effect(prior):
    effects = flat(prior.group_effects())
    assert_allclose(np.diff(logs(prior, 1, 2.0, "3", 4)), np.diff(effects), atol=1e-9)


def test_a_new_group_is_drawn_from_the_population_and_shared_by_its_rows(prior):
    known, new, again, other = logs(prior, 1, 9, 9, "far").T
    assert_array_equal(new, again)
    assert_allclose(logs(prior, 9)[:, 0], new, atol=1e-12)
    own, sd = flat(prior.group_effects())[:, 0], prior.posterior.draws["sd"].values[:, 0]
    first, second = ((each - known + own) / sd for each in (new, other))
    assert stats.kstest(first, "norm").pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 4 / np.sqrt(len(sd))
    assert "1 new group of centre" in prior.median(pd.DataFrame({"arm": ["a"], "centre": 9})).title


def test_the_average_is_over_the_population(prior):
    known, averaged = logs(prior, 1, gantr.AVERAGED).T
    own, sd = flat(prior.group_effects())[:, 0], prior.posterior.draws["sd"].values[:, 0]
    for at in range(10):
        true = stats.norm(0, sd[at]).expect(
            lambda u, at=at: np.exp(-np.exp(min(known[at] - own[at] + u, 9)))
        )
        assert np.exp(-np.exp(averaged[at])) == pytest.approx(true, abs=1e-4)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column 'centre'"),
        ({"centre": np.nan}, "'centre' is missing.*AVERAGED"),
        ({"centre": "01"}, "nearly a known group"),
        ({"centre": "1 "}, "nearly a known group"),
    ],
)
def test_a_missing_or_misspelt_group_is_refused(prior, columns, message):
    with pytest.raises(ValueError, match=message):
        prior.survival_at(pd.DataFrame({"arm": ["a"]} | columns), 1)


@pytest.mark.parametrize("kind", [gantr.GANTR, gantr.BetaStacy, gantr.GPHazard])
def test_an_offset_is_a_coefficient_of_one(data, kind):
    data = data.assign(x=np.log(2) * (data["arm"] == "b"))
    options = {"risks": 1, "knots": [0, 1, 4]} if kind is gantr.GANTR else {}
    model = kind("Surv(time, event) ~ offset(x)", data, **options)
    assert "beta" not in model.parameters
    draws, rows = prior_points(model), model.sample.read_new(pd.DataFrame({"x": [0, np.log(2)]}))
    plain, doubled = model.survival(draws, rows, np.array([1, 3]), log=True).transpose(1, 0, 2)
    assert_allclose(doubled, 2 * plain)
    with pytest.raises(ValueError, match="no column 'x'"):
        model.sample.read_new(data[["arm"]])
    if kind is not gantr.GPHazard:  # whose coefficients act through a link
        fixed = kind("Surv(time, event) ~ x", data, priors={"beta": 1}, **options)
        assert_allclose(log_likelihood(model, draws), log_likelihood(fixed, draws))


@pytest.mark.slow
def test_the_sampler_s_coordinates_keep_the_density():
    model = centres(Weibulls(True), np.random.default_rng(0), 80, groups=5).model
    density, rng = LogDensity(model.pymc_model), np.random.default_rng(0)
    point, size = density.start + rng.normal(0, 0.5, len(density.start)), len(density.start)
    steps = 1e-6 * np.eye(size)[density.local]
    here, *moved = density.constrain(np.vstack([point, point + steps])[None])["group_0"].values[0]
    sd = density.constrain(point[None, None])["sd"].item()
    jacobian = np.linalg.slogdet((moved - here) / 1e-6)[1]
    logp = model.pymc_model.compile_logp(model.pymc_model["group_0"], mode="FAST_COMPILE")
    true = stats.norm(0, sd).logpdf(here).sum() + jacobian
    assert logp(density.unravel(point)) == pytest.approx(true, abs=1e-4)


@pytest.mark.slow
def test_a_few_directions_give_the_whole_curvature(monkeypatch):
    model = centres(Weibulls(False), np.random.default_rng(0), 1500, groups=300).model
    density = LogDensity(model.pymc_model).averaged()
    peak, identity = follow(density, density.start, 1000).point, np.eye(len(density.start))
    few = laplace.Laplace.at(density, peak, 1e-4).spread
    monkeypatch.setattr(laplace, "FEW_LOCALS", 1000)
    whole = laplace.Laplace.at(density, peak, 1e-4).spread
    ratios = np.linalg.norm(identity @ few, axis=1) / np.linalg.norm(whole, axis=1)
    assert isinstance(few, laplace.LowRank)
    assert_allclose(ratios[~density.local], 1, atol=0.03)
    assert_allclose(ratios[density.local], 1, atol=0.1)


@pytest.mark.slow
def test_map_agrees_with_nuts_among_many_small_groups():
    model = centres(Weibulls(False), np.random.default_rng(1), 1200, groups=300).model
    rows = pd.DataFrame({"arm": [0, 1], "centre": gantr.AVERAGED, "dose": 0})
    fits = [model.fit(method, random_seed=1, progressbar=False) for method in ("nuts", "map")]
    for draws in (
        [flat(fit.survival_at(rows, [0.3, 1])) for fit in fits],
        [fit.posterior.draws["sd"].values for fit in fits],
    ):
        # Four Monte Carlo standard errors of the difference, at 400 effective draws each.
        assert np.all(
            abs(draws[0].mean(axis=0) - draws[1].mean(axis=0)) < 0.28 * draws[0].std(axis=0)
        )
        assert_allclose(draws[1].std(axis=0), draws[0].std(axis=0), rtol=0.2)


def test_the_mean_curve_of_a_history_in_a_new_group_is_that_of_its_draws(data):
    rows = data.reset_index(names="id").assign(start=0)
    model = gantr.GANTR("Surv(start, time, event) ~ arm + (1 | centre)", rows, id="id")
    posterior = gantr.prior_predictive(model, 50, random_seed=0).posterior
    history = pd.DataFrame(
        {"id": 0, "start": [0, 1], "time": [1, 2], "arm": ["a", "b"], "centre": 9}
    )
    request = model.sample.read_new(history), np.array([0.5, 2])
    assert_allclose(posterior.mean(*request), posterior.survival(*request).mean(axis=0))
