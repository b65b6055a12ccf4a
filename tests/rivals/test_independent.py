"""The likelihood of each model with independent subjects is that of its own curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from prior_points import log_likelihood, prior_points, rows_of, small_trial

import gantr_pymc as gantr
from gantr_pymc.inference.density import LogDensity

FORMULA = "Surv(entry, time, event) ~ group + dose"
VARIANTS = [
    (gantr.LDDP, {}),
    (gantr.GPHazard, {}),
    (gantr.GPHazard, {"link": "log"}),
    (gantr.LogisticGP, {}),
    (gantr.ErlangMixture, {}),
    (gantr.ErlangMixture, {"effects": "rate", "predictor": "gp"}),
    (gantr.ErlangMixture, {"effects": "weights", "predictor": "gp"}),
    (gantr.ErlangMixture, {"mixing": "geometric", "effects": "rate"}),
    (gantr.ErlangMixture, {"mixing": "negative-binomial", "order": 3, "predictor": "gp"}),
]


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_each_subject_adds_what_its_curve_says(kind, options):
    data = small_trial(30)
    data.loc[:1, ["entry", "time", "event"]] = [[0, 0, True], [0, 0, False]]
    data.loc[2, ["entry", "time", "event"]] = [5, 5, False]
    model = kind(FORMULA, data, weights="count", **options)
    draws, first = prior_points(model), data.loc[data["time"] > 0, "time"].min()

    rows, times = model.sample.rows, np.arange(data["time"].max() + 1)
    logs = model.log_survival(draws, rows, times)
    densities = model.log_density(draws, rows, times[1:])
    expected = []
    for at, (entry, time, event) in enumerate(data[["entry", "time", "event"]].to_numpy(int)):
        if event and time == 0:
            expected.append(np.log(1e-300 - np.expm1(logs[:, at, int(first)])))
        else:
            end = densities[:, at, time - 1] if event else logs[:, at, time]
            expected.append(end - logs[:, at, entry])
    terms = model.leave_one_out(draws)
    assert_allclose(terms.T, expected, rtol=1e-4, atol=1e-4)

    # Central differences show that the density is the slope of the curve.
    before, after = (model.survival(draws, rows, times[1:] + step) for step in (-1e-5, 1e-5))
    assert_allclose(np.exp(densities), (before - after) / 2e-5, rtol=1e-5, atol=1e-9)
    assert_allclose(terms @ data["count"], log_likelihood(model, draws), rtol=1e-10)


@pytest.mark.parametrize("kind", [gantr.LDDP, gantr.LogisticGP, gantr.ErlangMixture])
def test_chunks_change_nothing(kind, monkeypatch):
    model = kind(FORMULA, small_trial())
    draws, times = prior_points(model), np.array([3.0, 20])
    rows = rows_of(model, group=[0, 1, 1], dose=[40, 50, 60])
    whole = model.log_survival(draws, rows, times)
    monkeypatch.setattr("gantr_pymc.backend.batches._CHUNK_ELEMENTS", 1)
    assert_allclose(model.log_survival(draws, rows, times), whole, rtol=1e-10)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (gantr.LDDP, "many modes"),
        (gantr.GPHazard, "'amplitude', 'lengthscale', 'b', 'b_lengthscale'"),
        (gantr.LogisticGP, "fix each of them"),
        (gantr.ErlangMixture, "'walk', 'b'"),
    ],
)
def test_map_is_refused_with_a_reason(kind, reason):
    with pytest.raises(ValueError, match=f"MAP makes no sense.*{reason}"):
        kind(FORMULA, small_trial()).fit("map")


def test_fixed_flexibility_lifts_the_objection_to_map():
    model = gantr.ErlangMixture(FORMULA, small_trial())
    assert model.replace(priors={"walk": 0.5, "b": 0.1}).guidance().objection is None
    assert model.replace(mixing="geometric").guidance().objection is None


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (gantr.LDDP, {"components": 1}, "from 2 to 100"),
        (gantr.GPHazard, {"link": "logit"}, r"\['logistic', 'log'\]"),
        (gantr.LogisticGP, {"cells": 2.5}, "whole number"),
        (gantr.ErlangMixture, {"order": 2}, "only for"),
        (gantr.ErlangMixture, {"mixing": "geometric", "phases": 5}, "are exact"),
        (gantr.ErlangMixture, {"predictor": "gp"}, "more than two values"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind("Surv(time, event) ~ group", small_trial(), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [gantr.BetaStacy, gantr.LDDP, gantr.GPHazard, gantr.LogisticGP, gantr.ErlangMixture]
)
def test_one_compiled_gradient_is_right_for_any_number_of_columns(kind):
    functions = set()
    for terms in ("group", "group * dose"):
        model = kind(f"Surv(time, event) ~ {terms}", small_trial()).pymc_model
        density = LogDensity(model)
        point = density.start + np.random.default_rng(0).uniform(-0.5, 0.5, len(density.start))
        expected = model.compile_dlogp(mode="FAST_COMPILE")(density.unravel(point))
        assert_allclose(density(point)[1], expected, rtol=1e-8, atol=1e-8)
        functions.add(density.function)
    assert len(functions) == 1
