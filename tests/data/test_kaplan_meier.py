import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sksurv.nonparametric import kaplan_meier_estimator

from gantr_pymc.data import KaplanMeier, read_sample
from gantr_pymc.data.events import at_risk


def outcome_of(frame, **options):
    frame = pd.DataFrame(frame)
    entry = "entry, " if "entry" in frame else ""
    return read_sample(f"Surv({entry}time, event) ~ 1", frame, **options).outcome


def test_weighted_ties_agree_with_scikit_survival(bfeed):
    weights = np.random.default_rng(6).integers(0, 4, len(bfeed))
    repeated = bfeed.loc[bfeed.index.repeat(weights)]
    times, expected = kaplan_meier_estimator(repeated.event == 1, repeated.time)
    assert_allclose(KaplanMeier(outcome_of(bfeed, weights=weights))(times), expected)


def test_delayed_entry_agrees_with_scikit_survival(channing):
    # Ages are whole months, so a later entry by half of one leaves no tie to interpret.
    rows = channing.query("time > entry")
    times, expected = kaplan_meier_estimator(rows.event == 1, rows.time, rows.entry + 0.5)
    assert_allclose(KaplanMeier(outcome_of(channing))(times), expected)


def test_the_curve_is_right_continuous_from_zero():
    curve = KaplanMeier(outcome_of({"time": [0, 2, 2, 5], "event": [1, 1, 0, 0]}))
    assert curve.times.tolist() == [0, 2]
    assert_allclose(curve([0, 1.9, 2, 9]), [0.75, 0.75, 0.5, 0.5])


def test_a_subject_is_at_risk_at_its_own_exit():
    outcome = outcome_of({"time": [6, 6, 12], "event": [1, 0, 1]})
    assert at_risk(outcome, [0, 6, 7, 12, 13]).tolist() == [3, 3, 1, 1, 0]


def test_counts_rise_with_delayed_entry():
    outcome = outcome_of({"entry": [2, 2, 4, 4], "time": [4, 2, 8, 9], "event": [1, 0, 1, 0]})
    assert at_risk(outcome, [1, 2, 4, 5]).tolist() == [0, 1, 1, 2]
