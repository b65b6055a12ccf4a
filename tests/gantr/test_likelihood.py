import json
from pathlib import Path

import literal
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import CONTINUOUS, CUTS, power_base, problem, value, value_and_gradient
from scipy import optimize
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr

REFERENCE = json.loads((Path(__file__).parents[1] / "likelihood_cases.json").read_text())
SHAPES = [{}, {"ties": True}, {"entry": True}, {"ties": True, "entry": True, "d": 3}]


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_reference_cases(case):
    given = {name: np.array(case[name]) for name in ("time", "event", *CONTINUOUS)}
    given["entry"] = case.get("entry")
    assert value(**given) == pytest.approx(case["log_likelihood"], rel=1e-9)
    query = {"new_rates": case["new_rates"], "times": case["new_times"], "origin": 0}
    curve = gantr.mean_survival(**given, **query)[0]
    np.testing.assert_allclose(curve, case["mean_survival"], rtol=1e-9)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matches_the_literal_formula_with_a_base_measure_for_each_component(shape):
    given = problem(1, **shape)
    given["base"] = power_base(np.linspace(0.7, 1.6, given["rates"].shape[1]))
    assert value(**given) == pytest.approx(literal.log_likelihood(**given), rel=1e-11)


def test_a_profile_is_a_mixture_of_rescaled_components_that_take_turns():
    given = problem(1, ties=True, entry=True)
    cuts, values = [0.5, 1.0], np.array([[1.0, 0.0], [0.3, 2.0], [1.5, 0.7]])

    def turns(start, end):
        on = np.eye(3)[np.searchsorted(cuts, end)]
        return on * (end - start)[:, None], on

    scores = given["scores"].reshape(1, -1, 2) * values[:, None, :]
    expected = literal.log_likelihood(**given | {"scores": scores}, base=turns)
    assert value(**given, profile=(cuts, values)) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(("d", "nodes"), [(1, 1), (2, 40), (3, 32), (6, 5)])
def test_large_risk_sets_match_the_closed_form(d, nodes):
    given = problem(2, n=6000, d=d, nodes=nodes)
    given["rates"][::500] *= 1e-14  # too faint for the expansion, which must stand aside
    order = np.argsort(-given["time"])
    time, event, rates = (given[name][order] for name in ("time", "event", "rates"))
    a = rates @ given["scores"].reshape(-1, d).T / given["alpha"]
    after = np.cumsum(np.vstack([0 * a[:1], a[:-1]]), axis=0)
    exponent = -np.diff(time, append=0) @ np.log1p(after + a).mean(axis=1)
    events = np.log(given["gamma"] * np.log1p(a / (1 + after)).mean(axis=1))[event].sum()
    assert value(**given) == pytest.approx(events - given["gamma"] * exponent, rel=1e-11)


@pytest.mark.parametrize(
    "shape",
    [*SHAPES, {"n": 3000, "d": 3}, {"n": 3000, "entry": True}, {"n": 3000, "ties": True}],
    ids=str,
)
def test_gradient_matches_finite_differences(shape):
    given, rng = problem(3, **shape), np.random.default_rng(0)
    given["weights"] = np.where(rng.random(len(given["time"])) < 0.1, 3, 1)
    function, risks = value_and_gradient(given, shaped=True), len(given["scores"])
    point = [given[name] for name in CONTINUOUS]
    point += [np.linspace(0.8, 1.5, risks), rng.lognormal(size=(len(CUTS) + 1, risks))]
    for at, slope in enumerate(function(*point)[1:]):
        step = 1e-5 * point[at] * rng.normal(size=np.shape(point[at]))
        up, down = ([*point[:at], point[at] + s * step, *point[at + 1 :]] for s in (1, -1))
        difference = (function(*up)[0] - function(*down)[0]) / 2
        assert np.sum(slope * step) == pytest.approx(difference, rel=1e-6, abs=1e-10)


def test_numba_backend_agrees_with_the_python_one():
    given = problem(4, ties=True, entry=True)
    point = [given[name] for name in CONTINUOUS]
    compiled, plain = (
        value_and_gradient(given, mode)(*point) for mode in ("NUMBA", "FAST_COMPILE")
    )
    for found, expected in zip(compiled, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_row_order_time_unit_and_weights_change_nothing(seed):
    given, rng = problem(seed, **SHAPES[seed % 4]), np.random.default_rng(seed)

    def take(rows):
        by_row = ("time", "event", "rates", "entry")
        return given | {k: given[k][rows] for k in by_row if given[k] is not None}

    assert value(**take(rng.permutation(25))) == pytest.approx(value(**given), rel=1e-12)

    weights = rng.integers(0, 4, 25)
    repeated = value(**take(np.repeat(np.arange(25), weights)))
    assert value(**given, weights=weights) == pytest.approx(repeated, rel=1e-11)

    # A density for each distinct event time, so the unit leaves a known constant.
    days = {k: 365.25 * given[k] for k in ("time", "entry") if given[k] is not None}
    constant = len(np.unique(given["time"][given["event"]])) * np.log(365.25)
    in_days = value(**given | days | {"gamma": given["gamma"] / 365.25})
    assert in_days + constant == pytest.approx(value(**given), rel=1e-11)


def test_times_that_differ_by_rounding_are_tied():
    given = {"event": [1, 1, 0], "rates": np.ones((3, 1)), "scores": np.ones((1, 1))}
    assert value(time=[0.1 + 0.2, 0.3, 1], **given) == value(time=[0.3, 0.3, 1], **given)


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("bad", [-1.0, 0.0, np.nan, np.inf])
def test_impossible_values_give_minus_infinity(name, bad):
    given = problem(5, ties=True)
    point = [np.full_like(given[k], bad) if k == name else given[k] for k in CONTINUOUS]
    total, *slopes = value_and_gradient(given)(*point)
    assert total == -np.inf
    assert all((slope == 0).all() for slope in slopes)


def test_extreme_values_never_give_nan():
    given, rng = problem(6, n=80, ties=True), np.random.default_rng(0)
    function = value_and_gradient(given)
    for _ in range(200):
        point = [given[k] * 10 ** rng.uniform(-150, 150, np.shape(given[k])) for k in CONTINUOUS]
        total, *slopes = function(*point)
        assert total < np.inf
        assert not any(np.isnan(slope).any() for slope in slopes)


def test_a_second_derivative_is_refused():
    alpha = pt.scalar()
    slope = pytensor.grad(gantr.marginal_log_likelihood(**problem(0) | {"alpha": alpha}), alpha)
    with pytest.raises(pytensor.gradient.NullTypeGradError):
        pytensor.grad(slope, alpha)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rates": np.ones((24, 2))}, "rates must be"),
        ({"scores": np.ones((4, 3))}, "scores must be"),
        ({"event": np.ones(3)}, "'event' must be a flat array"),
        ({"event": np.full(25, 2)}, "not 0 or 1"),
        ({"weights": np.full(25, 0.5)}, "whole number"),
        ({"time": np.full(25, -1.0)}, "negative"),
        ({"time": pt.vector()}, "'time' must be a flat array"),
        ({"base": lambda start, end: (np.ones((25, 5)),) * 2}, "one column per component"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        value(**problem(0) | change)


def test_huge_alpha_gives_the_exponential_model():
    given = problem(7, d=1, nodes=1) | {"scores": np.ones((1, 1)), "alpha": 1e12, "gamma": 0.8e12}
    hazard = 0.8 * given["rates"][:, 0]
    expected = np.log(hazard[given["event"]]).sum() - hazard @ given["time"]
    assert value(**given) == pytest.approx(expected, rel=1e-9)


def test_small_alpha_and_gamma_approach_cox_as_n_grows():
    def gap(n, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(n, 1))
        time, limit = rng.weibull(2, n) * np.exp(-0.35 * x[:, 0]), rng.uniform(0, 2, n)
        time, event = np.minimum(time, limit), time <= limit
        beta = pt.scalar()
        total = gantr.marginal_log_likelihood(time, event, pt.exp(x * beta), [[1.0]], 1e-3, 1e-3)
        loss = pytensor.function([beta], -total, mode="FAST_COMPILE")
        ours = optimize.minimize_scalar(loss, (0, 1)).x
        return abs(ours - CoxPHSurvivalAnalysis().fit(x, Surv.from_arrays(event, time)).coef_[0])

    small, large = (np.mean([gap(n, seed) for seed in range(3)]) for n in (100, 3000))
    # The gap is of order 1 / n, and Cox's own standard error at the larger n is about 0.03.
    assert large < small / 5
    assert large < 0.003


def test_fits_inside_a_users_own_model():
    rng = np.random.default_rng(8)
    x = rng.normal(size=400)
    time = rng.exponential(np.exp(-0.7 * x))
    with pm.Model(), pytensor.config.change_flags(mode="FAST_COMPILE"):
        beta, delta = pm.Normal("beta"), pm.Beta("delta", 2, 2)
        rates = pt.exp(beta * x)[:, None] * np.ones(2)
        scores = gantr.delta_lognormal_nodes(delta, 2)
        pm.Potential("gantr", gantr.marginal_log_likelihood(time, time > 0, rates, scores))
        found = pm.find_MAP(return_inferencedata=True, jitter=False, progressbar=False)
    assert found["posterior"]["beta"].item() == pytest.approx(0.7, abs=3 / np.sqrt(400))
