import numpy as np
import pytest
from scipy import optimize, stats
from sksurv import metrics
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from gantr_pymc.data import read_arrays
from gantr_pymc.outcomes.metrics import (
    Metric,
    brier_terms,
    calibration_table,
    concordance,
    log_terms,
)

TIMES = np.array([0.5, 1.0, 2.0])


def simulate(rows, seed=0, decimals=12):
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(-0.5, 0.7, rows).round(1) + 0.1
    death, exit_ = (
        rng.exponential(1 / rates).round(decimals),
        rng.exponential(3, rows).round(decimals),
    )
    outcome = read_arrays(np.minimum(death, exit_), death <= exit_, None, None)
    return outcome, np.exp(-rates[:, None] * TIMES)


def one_fold(outcome, survival):
    return concordance(outcome, survival, TIMES, np.zeros(len(outcome)))


def test_the_brier_score_is_scikit_survival_s():
    outcome, survival = simulate(400)
    observed = Surv.from_arrays(outcome.event, outcome.time)
    expected = metrics.brier_score(observed, observed, survival, TIMES)[1]
    np.testing.assert_allclose(brier_terms(outcome, survival, TIMES).mean(axis=0), expected)


def test_with_heavy_ties_the_weights_give_back_kaplan_meier():
    outcome, _ = simulate(400, decimals=0)
    times, expected = kaplan_meier_estimator(outcome.event, outcome.time)
    for guess, error in (0, expected), (1, 1 - expected):
        found = brier_terms(outcome, np.full((400, len(times)), guess), times).mean(axis=0)
        np.testing.assert_allclose(found, error, atol=1e-12)


@pytest.mark.parametrize("decimals", [1, 12])
def test_concordance_is_harrell_s_when_curves_do_not_cross(decimals):
    outcome, survival = simulate(400, decimals=decimals)
    expected = metrics.concordance_index_censored(outcome.event, outcome.time, -survival[:, 0])[0]
    assert one_fold(outcome, survival).value == pytest.approx(expected)


def test_concordance_follows_crossing_curves_and_skips_those_not_yet_entered():
    outcome = read_arrays([0.4, 1.5, 3, 3], [1, 1, 0, 0], [0, 0, 0, 1], None)
    survival = np.array([[0.5, 0.5, 0.5], [0.9, 0.6, 0.1], [0.6, 0.5, 0.4], [0.1, 0.1, 0.05]])
    # The first event is rightly ranked against two others, and the second against one of two.
    assert one_fold(outcome, survival).value == 3 / 4


def test_standard_errors_match_the_spread_over_repeated_studies():
    found = []
    for seed in range(300):
        outcome, survival = simulate(150, seed)
        blurred = survival ** np.random.default_rng(seed).lognormal(0, 0.5, (150, 1))[::-1]
        logs = [log_terms(outcome, each, TIMES) for each in (survival, blurred)]
        gaps = [
            one_fold(outcome, survival) - one_fold(outcome, blurred),
            Metric.mean(logs[0], outcome.weights) - Metric.mean(logs[1], outcome.weights),
        ]
        found.append([(gap.value, gap.standard_error) for gap in gaps])
    values, errors = np.transpose(found)
    claimed = np.sqrt(np.mean(errors**2, axis=1))
    np.testing.assert_allclose(claimed, values.std(axis=1), rtol=4 / np.sqrt(2 * 300))


def test_the_log_score_without_censoring_is_the_probability_of_the_interval():
    outcome = read_arrays([0, 0.7, 2, 9], [1, 1, 1, 1], None, None)
    found = log_terms(outcome, np.tile([0.9, 0.7, 0.4], (4, 1)), TIMES)
    np.testing.assert_allclose(np.exp(found), [0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize("delayed", [False, True])
def test_the_true_hazard_has_the_best_log_score_under_heavy_censoring(delayed):
    def best_rate(seed):
        rng = np.random.default_rng(seed)
        entry = rng.uniform(0, 1.2, 2000) * delayed
        death, exit_ = entry + rng.exponential(size=(2, 2000))
        outcome = read_arrays(np.minimum(death, exit_), death <= exit_, entry, None)

        def loss(rate):
            return -log_terms(outcome, np.tile(np.exp(-rate * TIMES), (2000, 1)), TIMES).sum()

        return optimize.minimize_scalar(loss, bounds=(0.3, 3), options={"xatol": 1e-3}).x

    rates = [best_rate(seed) for seed in range(20)]
    assert abs(np.mean(rates) - 1) < 4 * stats.sem(rates)


def test_weights_count_as_repeated_rows():
    plain, survival = simulate(60, decimals=1)
    copies = np.tile([1, 2, 5], 20)
    rows = np.arange(60).repeat(copies)

    def scores(outcome, curves):
        terms = brier_terms(outcome, curves, TIMES).mean(axis=1), log_terms(outcome, curves, TIMES)
        found = [
            *(Metric.mean(each, outcome.weights) for each in terms),
            one_fold(outcome, curves),
        ]
        return [(each.value, each.standard_error) for each in found]

    weighted = read_arrays(plain.time, plain.event, None, copies)
    np.testing.assert_allclose(scores(weighted, survival), scores(plain[rows], survival[rows]))


def test_calibration_has_scikit_survival_s_estimates_and_intervals():
    outcome, _ = simulate(400, decimals=1)
    table = calibration_table(outcome, np.repeat([0.7, 0.2], 200), 1.0, 5, 0.9)
    assert table["subjects"].tolist() == [200, 200]
    low = outcome[200:]
    times, curve, band = kaplan_meier_estimator(
        low.event, low.time, conf_level=0.9, conf_type="log-log"
    )
    at = np.searchsorted(times, 1.0, side="right") - 1
    np.testing.assert_allclose(table.iloc[0, 1:], [0.2, curve[at], *band[:, at]])
