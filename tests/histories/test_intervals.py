"""Left and interval censoring."""

import numpy as np
import pandas as pd
import pytest
from event_histories import Weibulls, intervals, scheduled
from numpy import inf, nan
from numpy.testing import assert_allclose
from prior_points import log_likelihood, prior_points
from scipy import optimize, special

import gantr_pymc as gantr
from gantr_pymc.data import Turnbull, read_sample

BOUNDS = "Interval(left, right) ~ 1"
UNIT_HAZARD = {"median": np.log(2), "spline": 0, "spline_power": 0}


def bounds(*rows, columns="left right"):
    return pd.DataFrame(rows, columns=columns.split())


def terms(formula, data):
    model = gantr.GANTR(formula, data, priors=UNIT_HAZARD)
    return model.leave_one_out(prior_points(model))[0]


def test_each_kind_of_row_has_its_term():
    found = terms(BOUNDS, bounds((0, 2), (nan, 2), (4, inf), (4, nan), (2, 2)))
    assert_allclose(found, [np.log1p(-np.exp(-2))] * 2 + [-4, -4, -2])


def test_an_interval_is_given_the_entry():
    data = bounds((1, nan, 2), (1, 0, 2), (1, 3, nan), columns="entry left right")
    assert_allclose(
        np.exp(terms("Interval(entry, left, right) ~ 1", data)), [0.632121] * 2 + [0.135335], 1e-5
    )


def test_bounds_that_are_very_close_or_very_late():
    data = bounds((0.3, 0.1 + 0.2), (800, 801))
    assert read_sample(BOUNDS, data).outcome.interval_censored.tolist() == [False, True]
    assert_allclose(terms(BOUNDS, data), [-0.3, -800.458675])


@pytest.mark.parametrize(
    ("formula", "row", "message"),
    [
        (BOUNDS, (0, nan, nan), "Both bounds are missing in row 1"),
        (BOUNDS, (0, nan, inf), "Both bounds are missing in row 1"),
        (BOUNDS, (0, 3, 2), "'left' is above 'right' in row 1"),
        (BOUNDS, (0, -1, 2), "'left' is negative in row 1"),
        (BOUNDS, (0, inf, 2), "'left' is inf in row 1"),
        (BOUNDS, (0, 1, -inf), "'right' is -inf in row 1"),
        ("Interval(entry, left, right) ~ 1", (2, nan, 2), "falls on the entry"),
        ("Interval(entry, left, right) ~ 1", (3, 1, 2), "is after the exit"),
        ("Interval(left, right) ~ left", (0, 1, 3), "cannot be on the right side"),
    ],
)
def test_impossible_bounds_are_refused(formula, row, message):
    with pytest.raises(ValueError, match=message):
        read_sample(formula, bounds((0, 1, 2), row, columns="entry left right"))


def test_a_row_with_nothing_but_two_missing_bounds_is_not_dropped():
    with pytest.raises(ValueError, match="Both bounds are missing"):
        read_sample(BOUNDS, bounds((1, 2), (nan, nan)))


@pytest.mark.parametrize("open_end", [lambda data: data["left"], lambda data: nan])
def test_bounds_are_not_read_as_entries(open_end):
    data = gantr.datasets.load("bcdeter").eval("event = right == right")
    data["right"] = data["right"].fillna(open_end(data))
    with pytest.raises(ValueError, match=r"Interval\(left, right\)"):
        read_sample("Surv(left, right, event) ~ 1", data)
    with pytest.raises(ValueError, match=r"Interval\(left, right\)"):
        read_sample("Surv(left, right, event) ~ 1", data.reset_index(), id="index")


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype("Int64"),
        lambda x: x.astype("float32"),
        lambda x: x.astype(object).where(x.notna(), None),
        lambda x: x.convert_dtypes(dtype_backend="pyarrow"),
        lambda x: pd.to_timedelta(x, "D"),
    ],
)
def test_bounds_in_any_type(convert):
    data = gantr.datasets.load("bcdeter")
    other = data.assign(left=convert(data["left"]), right=convert(data["right"]))
    assert_allclose(*(read_sample(BOUNDS, x).outcome.identity() for x in (data, other)))


def test_turnbull_has_the_values_of_r():
    data = gantr.datasets.load("bcdeter")
    found = [
        Turnbull(read_sample(BOUNDS, x).outcome).at([10, 22, 28, 42])
        for _, x in data.groupby("treat")
    ]
    assert_allclose(found, [[0.83, 0.76, 0.67, 0.47], [0.92, 0.46, 0.33, 0.11]], atol=0.005)


def test_turnbull_has_the_greatest_likelihood_with_entries():
    rng = np.random.default_rng(0)
    entry = rng.integers(0, 3, 60)
    left = entry + rng.integers(0, 4, 60)
    data = pd.DataFrame({"entry": entry, "left": left, "right": left + rng.choice([1, 2, inf], 60)})

    def loss(survival):
        at = np.append(survival, np.zeros(9))
        return -np.log((at[left] - at[data["right"].clip(upper=9).astype(int)]) / at[entry]).sum()

    best = optimize.minimize(lambda x: loss(np.cumprod([1, *special.expit(x)])), np.ones(7))
    found = Turnbull(read_sample("Interval(entry, left, right) ~ 1", data).outcome).at(range(8))
    assert loss(found) == pytest.approx(best.fun, abs=1e-3)


@pytest.mark.parametrize(
    "kind", [gantr.GANTR, gantr.LDDP, gantr.GPHazard, gantr.ErlangMixture, gantr.LogisticGP]
)
@pytest.mark.parametrize("more", ["", " + offset(limit) + (1 | site)"])
def test_the_likelihood_is_that_of_the_model_s_own_curves(kind, more):
    data = intervals(Weibulls(False), np.random.default_rng(0), 60).model.sample.frame
    data = data.assign(site=np.arange(60) % 4, entry=data["left"] * (np.arange(60) % 3) / 3)
    model = kind(f"Interval(entry, left, right) ~ arm{more}", data)
    draws, exact, step = prior_points(model, 20), (data["left"] == data["right"]).to_numpy(), 1e-6

    def curve(times):
        found = model.survival(draws, model.sample.rows, times.clip(upper=9).to_numpy())
        return np.diagonal(found, axis1=1, axis2=2) * np.isfinite(times.to_numpy())

    chances = curve(data["left"] - step * exact) - curve(data["right"])
    usable = chances > 1e-10  # elsewhere that difference has too few digits
    theirs = (chances / np.where(exact, step, 1))[usable] / curve(data["entry"])[usable]
    assert usable.any(axis=0).all()
    assert_allclose(model.leave_one_out(draws)[usable], np.log(theirs), atol=1e-3)
    assert_allclose(log_likelihood(model, draws), model.leave_one_out(draws).sum(axis=1))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (gantr.BetaStacy, {}, r"BetaStacy does not take Interval\(\)"),
        (gantr.GANTR, {"recipe": "paper"}, r"Interval\(\) with recipe"),
        (gantr.GANTR, {"base": "homogeneous"}, r"Interval\(\) with a homogeneous base"),
        (gantr.GANTR, {"id": "treat"}, r"Interval\(\) with several rows"),
        (gantr.GANTR, {"id": "treat", "recurrent": True}, r"recurrent=True with Interval\(\)"),
    ],
)
def test_what_does_not_go_with_intervals_is_refused_by_name(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(BOUNDS, gantr.datasets.load("bcdeter"), **options)


@pytest.mark.slow
def test_an_interval_holds_its_upper_end(many, anyone):
    model = gantr.GANTR(BOUNDS, many("left right", [(2, 2), (3, 3), (3, 3), (1, 3)]))
    assert "smooth centre" in repr(model)
    fit = model.fit("map", random_seed=1)
    assert fit.diagnose().passed
    assert_allclose(fit.mean_survival(anyone, [1.9, 2.5, 3])[0], [1, 2 / 3, 0], atol=0.01)


@pytest.mark.slow
def test_the_check_sees_crossing_hazards_through_intervals():
    model = intervals(Weibulls(False), np.random.default_rng(0), 3000).model
    assert model.fit("map", random_seed=1).diagnose().passed
    with pytest.warns(gantr.FitWarning, match="The effect of arm changes over time"):
        model.replace(risks=1).fit("map", random_seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["map", "nuts"])
def test_scheduled_visits_are_not_taken_for_spikes(method):
    study = scheduled(Weibulls(False), np.random.default_rng(0), 2000)
    knots = study.model.structure.profile.knots
    assert len(knots) == len(set(knots)) <= 7
    fit = study.model.fit(method, random_seed=1, progressbar=False)
    estimand, truth = next(study.truths(fit))
    table = estimand.summary()
    assert fit.diagnose().passed
    assert np.all(abs(table["estimate"] - truth.ravel()) < 3.5 * table["sd"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 39])
def test_turnbull_at_the_edge_of_a_visit_raises_no_alarm(seed):
    """In these studies it is 0.2 from the fitted curve at one bound."""
    study = scheduled(Weibulls(True), np.random.default_rng([seed, 1, 6]), 500)
    assert study.model.fit("map", random_seed=seed, progressbar=False).diagnose().passed


@pytest.mark.slow
def test_draws_that_fall_off_a_ridge_do_not_pass():
    data = bounds(
        (0, 1, 0, 4000),
        (1, nan, 0, 6000),
        (0, 1, 1, 3000),
        (1, nan, 1, 7000),
        columns="left right arm n",
    )
    with pytest.warns(gantr.FitWarning, match="Depth of the draws"):
        gantr.GANTR(f"{BOUNDS} + arm", data, weights="n").fit("map", random_seed=1)


def test_a_late_origin_only_moves_turnbull():
    data = gantr.datasets.load("bcdeter").assign(entry=0)
    late = data[["entry", "left", "right"]] + 5000
    early, moved = (
        Turnbull(read_sample("Interval(entry, left, right) ~ 1", x).outcome) for x in (data, late)
    )
    assert_allclose(moved.survival, early.survival, atol=1e-6)
