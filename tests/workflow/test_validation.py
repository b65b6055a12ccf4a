import os

import joblib
import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, study
from distributed import Client, LocalCluster
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score
from sksurv.util import Surv

import gantr_pymc as gantr
from gantr_pymc.workflow.folds import make_folds, scoring_times
from gantr_pymc.workflow.refits import run_refits

FORMULA = "Surv(time, event) ~ arm + age"
QUICK = {"method": "map", "draws": 20, "random_seed": 1, "progressbar": False}
DATA = study().assign(fold=np.tile(["x", "y", "z"], 100))


def cox(training, test, times):
    def matrix(rows):
        return np.column_stack([rows["arm"] == "b", rows["age"]])

    observed = Surv.from_arrays(training["event"], training["time"])
    model = CoxPHSurvivalAnalysis().fit(matrix(training), observed)
    return [curve(times) for curve in model.predict_survival_function(matrix(test))]


def coin(training, test, times):
    return np.full((len(test), len(times)), 0.5)


@pytest.fixture(scope="module")
def comparison():
    models = {"$coin$": coin, "right": Weibull(FORMULA, DATA), "Cox": cox}
    return gantr.compare(models, "fold", **QUICK)


def test_the_brier_score_matches_a_loop_written_with_scikit_survival(comparison):
    times = np.linspace(*np.percentile(DATA.loc[DATA["event"], "time"], [10, 90]), 30)
    curves = np.empty((300, 30))
    for _, test in DATA.groupby("fold"):
        curves[test.index] = cox(DATA.drop(test.index), test, times)
    observed = Surv.from_arrays(DATA["event"], DATA["time"])
    expected = brier_score(observed, observed, curves, times)[1]
    for events_first in (True, False):
        found = comparison.validations["Cox"].brier_by_time(events_first=events_first)
        np.testing.assert_allclose(found, expected)
    assert comparison.summary().loc["Cox", "brier"] == pytest.approx(expected.mean())


def test_held_out_curves_come_from_a_fit_that_did_not_see_them(comparison):
    result, held = comparison.validations["right"], DATA["fold"] == "y"
    fit = Weibull(FORMULA, DATA[~held]).fit(**QUICK)
    expected = fit.mean_survival(DATA[held], result.times)
    np.testing.assert_allclose(result.survival.values[held], expected, atol=1e-6)


def test_differences_are_paired_and_ranked(comparison):
    table = comparison.summary("right")
    assert table.index[-1] == "$coin$"
    assert table.loc["$coin$", "brier"] == pytest.approx(0.25)
    assert table.loc["$coin$", "brier_diff"] > 3 * table.loc["$coin$", "brier_diff_se"]
    alone = comparison.validations["Cox"].summary().loc["brier", "se"]
    assert table.loc["Cox", "brier_diff_se"] < alone / 3
    points = comparison.plot("right").axes[0].collections[-1].get_offsets()
    np.testing.assert_allclose(points[:, 0], table["brier_diff"])
    with pytest.raises(ValueError, match="Choose from"):
        comparison.summary("wrong")


@pytest.mark.parametrize("delayed", [False, True])
def test_a_right_model_is_calibrated(delayed):
    data = study(3000).assign(entry=np.linspace(0.1, 1, 3000) * delayed)
    data["time"] += data["entry"]
    model = Weibull("Surv(entry, time, event) ~ arm + age", data)
    result = gantr.cross_validate(model, 2, times=[0.7, 1.3, 2], **QUICK)
    table = result.calibration(2, prob=0.9999)
    assert table["predicted"].between(table["lower"], table["upper"]).all()
    plotted = result.plot_calibration(2).axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(plotted, table[["predicted", "observed"]])
    assert ("brier" in result.summary().index) != delayed
    if delayed:
        assert "no Brier score with delayed entry" in repr(result)
        with pytest.raises(ValueError, match="delayed entry"):
            result.brier_by_time()


def test_a_fit_is_refitted_in_its_own_way(veteran_map):
    result = gantr.cross_validate(veteran_map, 2, random_seed=1, progressbar=False, draws=50)
    score = result.summary().loc["concordance"]
    assert score["score"] > 0.5 + 3 * score["se"]
    assert result.refits["passed"].all()  # which 50 draws of NUTS would not


def test_default_times_are_covered_by_every_fold():
    data = DATA.assign(fold=(DATA["time"] > 1.5).astype(int))
    model = Weibull(FORMULA, data)
    outcome, folds = model.sample.outcome, make_folds(model.sample, "fold", 0)
    assert scoring_times(outcome, folds, None)[-1] == data.loc[data["fold"] == 0, "time"].max()
    with pytest.raises(ValueError, match=r"leaves out 2\.0"):
        gantr.cross_validate(model, "fold", times=[1, 2])


def test_random_folds_balance_events_and_ignore_the_order_of_rows():
    def labels(data):
        return pd.Series(make_folds(Weibull(FORMULA, data).sample, 7, 3).codes, data.index)

    pd.testing.assert_series_equal(labels(DATA.sample(frac=1)).sort_index(), labels(DATA))
    assert np.ptp(labels(DATA).value_counts()) == 1
    assert np.ptp(labels(DATA)[DATA["event"]].value_counts()) <= 1


def test_the_subjects_of_a_weighted_row_are_shared_among_folds():
    copies = np.tile([1, 8, 3], 100)
    sample = Weibull(FORMULA, DATA, weights=copies).sample
    folds = make_folds(sample, 4, 0)
    np.testing.assert_array_equal(np.bincount(folds.positions, folds.weights), copies)
    assert folds.weights[folds.positions == 1].tolist() == [2, 2, 2, 2]
    events = DATA["time"].repeat(copies * DATA["event"])
    times = scoring_times(folds.spread(sample).outcome, folds, None)
    np.testing.assert_allclose(times[[0, -1]], np.percentile(events, [10, 90]))


def test_one_failed_fold_is_reported_and_dropped_for_every_model():
    def fragile(training, test, times):
        if "y" in set(test["fold"]):
            raise RuntimeError("no luck")
        return cox(training, test, times)

    models = {"own": Weibull(FORMULA, DATA), "sound": cox, "fragile": fragile, "broken": print}
    with pytest.warns(gantr.FitWarning, match="fragile, fold y: RuntimeError: no luck"):
        result = gantr.compare(models, DATA["fold"].to_numpy(), **QUICK)
    table = result.summary("sound")
    assert table.loc["fragile", "brier_diff"] == 0
    assert np.isnan(table.loc["broken", "brier"])
    assert table.loc[list(models), "passed"].tolist() == [True, True, False, False]
    assert "no luck" in repr(result)


@pytest.mark.parametrize(
    ("others", "options", "message"),
    [
        ({"fewer": Weibull(FORMULA, DATA[1:])}, {}, "different outcomes"),
        ({"class": Weibull}, {}, "must be a model"),
        ({}, {"folds": 1}, "from 2 to 300"),
        ({}, {"folds": [1, 2]}, "the data have 300 rows"),
        ({}, {"folds": "fodl"}, "Did you mean 'fold'"),
        ({}, {"folds": "event"}, "holds every event"),
        ({}, {"folds": DATA["fold"][1:]}, "does not match the data"),
        ({}, {"start": 3}, "Unknown options"),
    ],
)
def test_bad_comparisons_are_refused(others, options, message):
    with pytest.raises(ValueError, match=message):
        gantr.compare({"own": Weibull(FORMULA, DATA), **others}, **QUICK, **options)


def test_the_same_calls_spread_over_a_dask_cluster(comparison):
    model = Weibull(FORMULA, DATA)
    fit, priors = model.fit(**QUICK), {"firm": {"beta": gantr.Prior.hazard_ratio(0.9, 1.1)}}

    def scenarios():
        return fit.scenarios(priors, lambda each: each.rmst(DATA[:2], 2), progressbar=False)

    settings = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **settings) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        place = run_refits({"where": lambda: (os.getpid(), None)}, None, False)["where"].value
        folds, remote = gantr.cross_validate(model, "fold", **QUICK), scenarios()
    assert place not in (None, os.getpid())
    np.testing.assert_allclose(folds.survival, comparison.validations["right"].survival, atol=1e-9)
    pd.testing.assert_frame_equal(remote.summary(), scenarios().summary())
