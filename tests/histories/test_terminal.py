"""Recurrent events that death ends."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from closed_form import flat
from numpy.testing import assert_allclose, assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.core.multipliers import multipliers
from gantr_pymc.outcomes import kind_of

QUIET = {"random_seed": 1, "progressbar": False}
LEFT = "Surv(start, stop, state == 'recurrence')"
OPTIONS = {"id": "id", "recurrent": True, "terminal": "state == 'death'"}
EVERYONE = gantr.standardise()


def bladder(terms="treatment"):
    return gantr.GANTR(f"{LEFT} ~ {terms}", gantr.datasets.load("bladder"), **OPTIONS)


@cache
def fitted(method):
    fit = bladder().fit(method, **QUIET)
    assert fit.diagnose().passed
    return fit


def test_ghosh_and_lin_s_estimate_is_that_of_r():
    line = kind_of(bladder().sample.outcome).model_free(None)
    assert_allclose(
        line.values[line.times.searchsorted([24, 48], "right") - 1], [1.17, 2.05], atol=0.005
    )


def test_a_subject_s_effect_enters_both_hazards():
    model = bladder("treatment + (1 | id)")
    draws = gantr.prior_predictive(model, 5, random_seed=0).posterior.draws
    logs = [np.log(multipliers(own, model.sample.rows)) for _, own in model.hazards.split(draws)]
    assert_allclose(logs[1], draws["association"].to_numpy() * logs[0], atol=1e-12)


def test_a_subject_s_count_is_the_literal_sum():
    """The steps follow the data's events, so the hazards must be of about their size."""
    like_the_data = {
        "alpha": 1e4,
        "spline_power": 0,
        "recurrence": {"median": 12},
        "death": {"median": 80},
    }
    model = bladder("treatment + (1 | id)").replace(priors=like_the_data)
    prior, row = gantr.prior_predictive(model, 5, random_seed=0), model.sample.frame[:1]
    times = np.linspace(0, 48, 48_001)
    logs = model.hazards.cause_logs(prior.posterior.draws, model.sample.read_new(row), times)[1]
    true = (np.exp(logs[1, ..., :-1]) * -np.diff(logs[0])).sum(axis=-1)
    assert_allclose(flat(prior.mean_count(row, 48))[..., 0], true, rtol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "map"])
def test_mean_counts_are_within_a_standard_error_of_r(method):
    # The errors are those of a bootstrap of Ghosh and Lin's estimate.
    found = fitted(method).mean_count(EVERYONE, [24, 48]).summary()["estimate"]
    assert np.all(abs(found - [1.17, 2.05]) < [0.13, 0.26])
    rows = gantr.datasets.load("bladder").groupby("id").last()
    lower, upper = gantr.kaplan_meier(rows["stop"], rows["state"] == "death").confidence(36, 0.68)[
        1:
    ]
    assert lower < fitted(method).survival_at(EVERYONE, 36).summary()["estimate"].item() < upper


@pytest.mark.slow
def test_the_frail_who_die_first_are_not_counted_on():
    """With a gamma frailty on both hazards, each of rate one, the mean count is 1 - S(t)."""
    rng, rows = np.random.default_rng(0), []
    for who, frailty in enumerate(rng.gamma(2, 0.5, 1500)):
        end = rng.exponential(1 / frailty)
        stops = np.sort(rng.uniform(0, min(end, 2), rng.poisson(frailty * min(end, 2))))
        states = ["recurrence"] * len(stops) + ["death" if end < 2 else "censored"]
        rows += zip([who] * len(states), [0, *stops], [*stops, min(end, 2)], states, strict=True)
    data = pd.DataFrame(rows, columns=["id", "start", "stop", "state"])
    fit, times = (
        bladder().replace(formula=f"{LEFT} ~ 1", data=data).fit("map", **QUIET),
        np.array([0.5, 2]),
    )
    alive = (1 + times / 2) ** -2
    for found, true in (
        (fit.mean_count(EVERYONE, times), 1 - alive),
        (fit.survival_at(EVERYONE, times), alive),
    ):
        table = found.summary()
        assert np.all(abs(table["estimate"] - true) < 3 * table["sd"])
    assert fit.summary().loc["association[death]", "2.5%"] > 0


@pytest.mark.slow
def test_every_part_of_the_workflow(tmp_path):
    fit = fitted("nuts")
    ratio = fit.mean_count(gantr.standardise("treatment"), 36).ratio()
    assert np.isfinite(fit.sensitivity(ratio)["prior"]).all()
    fit.report(tmp_path / "report.html", estimands=ratio)
    assert "Ghosh-Lin" in (tmp_path / "report.html").read_text()
    fit.save(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc")
    assert_array_equal(*(flat(x.mean_count(EVERYONE, 36)) for x in (fit, loaded)))
    assert repr(loaded.model) == repr(fit.model)
    assert np.isfinite(gantr.cross_validate(fitted("map"), 2, **QUIET).summary()).all(axis=None)


@pytest.mark.slow
def test_simulated_histories_have_the_fitted_count():
    fit, rows = fitted("map"), pd.DataFrame({"treatment": ["placebo"] * 200})
    studies = [gantr.simulate(fit, rows, censoring=24, random_seed=seed) for seed in range(40)]
    counts = pd.Series([(each["state"] == "recurrence").sum() / 200 for each in studies])
    assert abs(counts.mean() - flat(fit.mean_count(rows[:1], 24)).mean()) < 4 * counts.sem()
    assert fit.model.replace(formula=f"{LEFT} ~ 1", data=studies[0]).sample.outcome.absorbed.any()
