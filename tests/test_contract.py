"""What every public model promises. A new model is held to this without a change here."""

import re
import warnings
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from prior_points import log_likelihood, prior_points, rows_of, small_trial

import gantr_pymc as gantr
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.inference.density import LogDensity

pytestmark = pytest.mark.slow

PUBLIC = [getattr(gantr, name) for name in gantr.__all__]
MODELS = [each for each in PUBLIC if isinstance(each, type) and issubclass(each, SurvivalModel)]
MODELS.remove(gantr.BaselineHazard)  # a part of a user's model, which test_pymc.py tries
FORMULA = "Surv(entry, time, event) ~ group + dose"
NEW = pd.DataFrame({"group": [0, 1, 0.5]})
TIMES = np.array([0, 0.01, 1, 2.5, 7, 7.5, 20, 33])


@pytest.fixture(scope="module", params=MODELS, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def fit(kind):
    """Chains too short to pass their checks. Any other warning is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", gantr.FitWarning)
        model = kind("Surv(time, event) ~ group", small_trial(60))
        return model.fit(draws=60, tune=100, chains=2, cores=1, random_seed=1, progressbar=False)


def curves(model, draws, times=TIMES):
    return model.survival(draws, rows_of(model, group=[0, 1], dose=[45, 60]), times)


def assert_are_survival_curves(values):
    assert_array_equal(values[..., 0], 1)
    assert np.all((values >= 0) & (values <= 1))
    assert np.diff(values, axis=-1).max() <= 1e-12
    assert np.all(values[..., -1] < 1)


def test_all_six_models_are_found():
    names = {"GANTR", "LDDP", "ErlangMixture", "BetaStacy", "GPHazard", "LogisticGP"}
    assert {kind.__name__ for kind in MODELS} >= names


def test_curves_start_at_one_fall_and_stay_in_bounds(fit):
    times = np.linspace(0, fit.model.sample.outcome.end, 300)
    assert_are_survival_curves(fit.survival(NEW, times).to_numpy())
    assert_are_survival_curves(fit.mean_survival(NEW, times).to_numpy())


def test_curves_go_on_past_follow_up_only_if_asked(fit):
    times = fit.model.sample.outcome.end * np.array([0, 1, 1.001, 2, 10, 1000])
    with pytest.raises(ValueError, match="extrapolate=True"):
        fit.survival(NEW, times)
    assert_are_survival_curves(fit.survival(NEW, times, extrapolate=True).to_numpy())
    mean = fit.mean_survival(NEW, times, extrapolate=True).to_numpy()
    assert np.all(mean[:, 3] < mean[:, 1])


def test_curves_follow_the_data(fit):
    frame, times = fit.model.sample.frame, np.array([8.0, 16, 30])
    estimate = gantr.KaplanMeier(fit.model.sample.outcome)(times)
    fitted = fit.mean_survival(frame, times).mean("subject")
    assert np.all(abs(fitted - estimate) < 2 * np.sqrt(estimate * (1 - estimate) / len(frame)))


def test_a_sound_fit_expects_the_events_that_it_saw(fit):
    diagnosis = fit.diagnose()
    misfits = [check for check in diagnosis.checks if check.name.startswith("Misfit")]
    assert [check.passed for check in misfits] == [True] * 4
    events = fit.model.sample.outcome.events
    assert sum(diagnosis.tally.observed) == events
    assert abs(sum(diagnosis.tally.expected) - events) < np.sqrt(events)


def test_advice_names_only_keywords_that_the_model_has(kind):
    model = kind("Surv(time, event) ~ group", small_trial(60))
    remedies = model.guidance().remedies
    assert set(re.findall(r"(\w+)=", " ".join(astuple(remedies)))) <= {"priors", *model.options}


@pytest.mark.parametrize("method", ["survival", "mean_survival"])
def test_a_row_or_a_time_alone_is_as_in_a_batch(fit, method):
    predict = getattr(fit, method)
    batch = predict(NEW, TIMES)
    assert_allclose(predict(NEW.iloc[[1]], TIMES), batch.isel(subject=[1]), rtol=1e-10)
    for at in (0, 3, 4):
        assert_allclose(predict(NEW, TIMES[at]), batch.isel(time=[at]), rtol=1e-10)
    assert_allclose(predict(NEW, TIMES[::-1])[..., ::-1], batch, rtol=1e-10)


def test_a_saved_fit_loads_with_the_same_curves(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc")
    assert type(loaded.model) is type(fit.model)
    assert loaded.model.settings() == fit.model.settings()
    assert_array_equal(loaded.survival(NEW, TIMES), fit.survival(NEW, TIMES))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())


def test_the_median_is_where_the_curve_passes_one_half(fit):
    median = fit.median(NEW.iloc[[0]]).draws.to_numpy().ravel()[0]
    around = fit.survival(NEW.iloc[[0]], [0.98 * median, 1.02 * median])[0, 0, 0]
    assert around[0] >= 0.5 >= around[1]


def test_the_compiled_gradient_is_the_density_s(fit):
    density, rng = LogDensity(fit.model.pymc_model), np.random.default_rng(0)
    point = density.start + rng.uniform(-0.3, 0.3, len(density.start))
    up, down = (density.at(point + step * np.eye(len(point)))[0] for step in (1e-5, -1e-5))
    assert_allclose(density(point)[1], (up - down) / 2e-5, rtol=1e-5, atol=1e-6)


def test_the_units_of_time_and_covariates_change_nothing(kind):
    data = small_trial()
    other = data.assign(time=data["time"] / 365.25, entry=data["entry"] / 365.25)
    days = kind(FORMULA, data)
    years = kind("Surv(entry, time, event) ~ group + I(dose / 1000)", other)
    first, second = prior_points(days), prior_points(years)
    assert_allclose(curves(days, first), curves(years, second, TIMES / 365.25), atol=1e-8)
    # A density changes with the unit, but by the same factor at all parameters.
    assert np.ptp(log_likelihood(days, first) - log_likelihood(years, second)) < 1e-6


def test_row_order_changes_nothing(kind):
    data = small_trial()
    given, shuffled = kind(FORMULA, data), kind(FORMULA, data.sample(frac=1, random_state=0))
    first, second = prior_points(given), prior_points(shuffled)
    assert_allclose(curves(given, first), curves(shuffled, second), atol=1e-10)
    assert_allclose(log_likelihood(given, first), log_likelihood(shuffled, second), rtol=1e-10)


def test_a_weight_counts_as_repeated_rows(kind):
    data = small_trial()
    weighted = kind(FORMULA, data, weights="count")
    repeated = kind(FORMULA, data.loc[data.index.repeat(data["count"])])
    first, second = prior_points(weighted), prior_points(repeated)
    assert_allclose(curves(weighted, first), curves(repeated, second), atol=1e-10)
    assert_allclose(log_likelihood(weighted, first), log_likelihood(repeated, second), rtol=1e-10)


def test_no_covariates_and_a_late_origin(kind):
    data = small_trial().eval("entry = entry + 50\ntime = time + 50")
    model = kind("Surv(entry, time, event) ~ 1", data)
    draws = prior_points(model)
    assert np.isfinite(log_likelihood(model, draws)).all()
    assert_are_survival_curves(model.survival(draws, rows_of(model), 50 + TIMES))


def test_events_at_time_zero_are_possible(kind):
    data = small_trial()
    data.loc[:3, ["entry", "time", "event"]] = [[0, 0, True]] * 3 + [[0, 0, False]]
    model = kind(FORMULA, data)
    assert np.isfinite(log_likelihood(model, prior_points(model))).all()


def test_strata_are_used_or_refused(kind):
    try:
        model = kind("Surv(time, event) ~ strata(group)", small_trial())
    except ValueError as error:
        refusal = str(error)
    else:
        values = model.survival(prior_points(model), rows_of(model, group=[0, 1]), TIMES)
        assert not np.allclose(values[:, 0], values[:, 1])
        return
    assert "does not take strata()" in refusal


def test_priors_are_replaced_and_misspelt_ones_refused(kind):
    model = kind(FORMULA, small_trial(), priors={"beta": {"dose": 0.0125}})
    assert_allclose(prior_points(model)["beta"].sel(covariate="dose"), 0.0125)
    assert "beta[dose] = 0.0125" in repr(model.replace())
    with pytest.raises(ValueError, match=r"Unknown priors \['bata'\].*'beta'"):
        kind(FORMULA, small_trial(), priors={"bata": 0})
