"""The cross-validated scores of event histories, against their formulas written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gantr_pymc.data import read_sample
from gantr_pymc.outcomes.metrics import brier_terms, intensity_terms, interval_terms, log_terms

TIMES = np.array([0, 1, 2, 4.0])


def outcome(left, columns, rows, **options):
    return read_sample(
        f"{left} ~ 1", pd.DataFrame(rows, columns=columns.split()), **options
    ).outcome


def test_intervals_at_a_constant_hazard():
    rows = [(0, 0.5), (0.5, 3), (3, np.nan), (1.5, 1.5), (3, 6)]
    found = interval_terms(
        outcome("Interval(a, b)", "a b", rows), np.exp(-TIMES * np.ones((5, 1))), TIMES
    )
    ends = np.array([(0, 0.5), (0.5, 3), (3, np.inf), (1, 2), (3, 6)])
    assert_allclose(np.exp(found), np.exp(-ends) @ [1, -1])


def test_rows_are_judged_only_while_they_hold():
    rows = [("a", 0, 1.5, 0), ("a", 1.5, 3, 1), ("b", 0, 9, 1)]
    seen = outcome("Surv(start, stop, event)", "id start stop event", rows, id="id")
    found = intensity_terms(seen, np.outer([1, 2, 3], np.diff(TIMES)), TIMES)
    assert_allclose(found, [-1.5, np.log(2 * 2) - 2 * 1.5, -3 * 4])


def test_causes_are_scored_as_a_multinomial():
    seen = outcome("Causes(time, status, censored=0)", "time status", [(0.5, 1), (1.5, 2), (9, 0)])
    incidence = np.tile([[0.1, 0.3], [0.2, 0.5]], (3, 1, 1))
    survival, times = 1 - incidence.sum(axis=1), np.array([1, 2])
    assert_allclose(np.exp(log_terms(seen, survival, times, incidence)), [0.1, 0.3, 0.2])
    happened = np.array([[[1, 1], [0, 0]], [[0, 0], [0, 1]], [[0, 0], [0, 0]]])
    found = brier_terms(seen, survival, times, incidence=incidence)
    assert found == pytest.approx(((happened - incidence) ** 2).sum(axis=1))


def test_the_true_chance_in_each_period_scores_best():
    periods = [
        (n, k, k + 1, k == n - 1)
        for n, count in [(1, 8), (2, 4)]
        for k in range(n)
        for _ in range(count)
    ]
    periods += [(3, k, k + 1, False) for k in range(2) for _ in range(4)]
    seen = outcome("Surv(start, stop, event)", "n start stop event", periods, id=False)
    chances = np.linspace(0.3, 0.7, 41)
    scores = [
        intensity_terms(seen, np.full((24, 2), -np.log1p(-p)), TIMES[:3]).sum() for p in chances
    ]
    assert_allclose(scores, 12 * np.log(chances * (1 - chances)))
