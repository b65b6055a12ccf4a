import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from gantr_pymc import datasets
from gantr_pymc.data import read_sample

FORMULA = (
    "Surv(time, event) ~ bs(age, df=5) + cr(scale(dose), df=2) + C(grade) + smoker + strata(arm)"
)


def test_the_frame_is_copied_whole(trial):
    before = trial.copy()
    sample = read_sample(FORMULA, trial)
    assert_frame_equal(sample.frame, before)
    sample.frame.loc[0, "age"] = -1
    assert_frame_equal(trial, before)


def test_empty_spreadsheet_rows_change_nothing(trial, assert_same):
    lines = trial.to_csv(index=False).splitlines()
    empty = "," * 7
    frame = pd.read_csv(io.StringIO("\n".join([*lines[:9], empty, *lines[9:], empty])))
    assert frame.smoker.dtype == object
    sample = read_sample(FORMULA, frame)
    assert_same(sample, read_sample(FORMULA, trial))
    assert_frame_equal(sample.frame.reset_index(drop=True), trial)
    assert sample.dropped == 0


@pytest.mark.parametrize(
    ("column", "gap"), [("dose", np.nan), ("dose", np.inf), ("arm", None), ("arm", " ")]
)
def test_missing_covariates(trial, assert_same, column, gap):
    trial.loc[[3, 8], column] = gap
    trial["unused"] = np.nan
    with pytest.raises(ValueError, match=f"'{column}' is missing.* rows 3, 8.*drop"):
        read_sample(FORMULA, trial)
    with pytest.warns(UserWarning, match=f"Dropped 2 of 60 rows.*'{column}'"):
        sample = read_sample(FORMULA, trial, missing="drop")
    assert sample.dropped == 2
    assert_same(sample, read_sample(FORMULA, trial.drop([3, 8])))


def test_row_order_and_labels_do_not_matter(trial, assert_same):
    order = np.random.default_rng(4).permutation(60)
    shuffled = read_sample(FORMULA, trial.iloc[order].set_axis(order % 7))
    assert_same(shuffled, read_sample(FORMULA, trial).subset(order))
    assert_array_equal(shuffled.rows.index, order % 7)


def test_weights_are_repeated_rows(trial):
    weights = np.random.default_rng(5).integers(0, 4, 60)
    trial.loc[weights == 0, ["arm", "dose", "time"]] = ["absent", np.nan, -1]
    weighted = read_sample(FORMULA, trial, weights=weights)
    repeated = read_sample(FORMULA, trial.loc[trial.index.repeat(weights)])
    matrix = weighted.rows.matrix.repeat(weighted.outcome.weights, axis=0)
    assert_allclose(matrix, repeated.rows.matrix, atol=1e-12)
    assert_allclose(weighted.design.center, repeated.design.center, atol=1e-12)
    assert_allclose(weighted.design.scale, repeated.design.scale)
    assert weighted.design.strata == ("control", "test")
    assert weighted.outcome.events == repeated.outcome.events
    assert weighted.outcome.exposure == repeated.outcome.exposure


def test_weights_by_name_or_by_label(trial):
    for weights in ("grade", trial.grade[::-1], trial.grade.tolist()):
        assert_array_equal(
            read_sample(FORMULA, trial, weights=weights).outcome.weights, trial.grade
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "dose"}, "'dose' is not a whole number"),
        ({"weights": [-1] + [1] * 59}, "not a whole number.* row 0"),
        ({"weights": [np.nan] + [1] * 59}, "missing.* row 0"),
        ({"weights": [1, 2]}, "60 rows"),
        ({"weights": pd.Series([1, 2])}, "index"),
        ({"weights": [0] * 60}, "No rows"),
        ({"weights": "grad"}, "Did you mean 'grade'"),
        ({"missing": "omit"}, '"raise" or "drop"'),
    ],
)
def test_bad_options(trial, options, message):
    with pytest.raises(ValueError, match=message):
        read_sample(FORMULA, trial, **options)


def test_a_subset_keeps_the_design(trial):
    sample = read_sample(FORMULA, trial)
    positions = np.flatnonzero(trial.grade == 1)
    fold = sample.subset(positions)
    assert fold.design is sample.design
    assert_array_equal(fold.rows.matrix, sample.rows.matrix[positions])
    assert_array_equal(fold.outcome.time, fold.frame.time)


@pytest.mark.parametrize(
    ("terms", "note"),
    [
        ("group", "No events where group = a: the prior drives that effect."),
        ("C(group, contr.sum)", "= a: the prior"),
        ("strata(group)", "No events where strata(group) = a"),
        ("I(group == 'a')", "= 1: the prior"),
        ("risk", "Every event has the highest risk"),
        ("marker", "those with the highest marker"),
    ],
)
def test_notes(trial, terms, note):
    frame = trial.assign(
        group=np.where((trial.event == 0) & trial.smoker, "a", "b"),
        risk=-np.log(trial.time),
        marker=trial.dose + 100 * trial.event,
    )
    (found,) = read_sample(f"Surv(time, event) ~ age + {terms}", frame).notes
    assert note in found


@pytest.mark.parametrize(
    ("name", "rows", "events"),
    [("gbsg", 686, 299), ("kidney", 863, 140), ("melanoma", 205, 57), ("veteran", 137, 128)],
)
def test_bundled_data_read_without_notes(name, rows, events):
    frame = datasets.load(name)
    sample = read_sample(f"Surv(time, event) ~ {' + '.join(frame.columns[2:])}", frame)
    assert (len(sample.rows), sample.outcome.events, sample.notes) == (rows, events, ())


def test_an_unknown_data_set():
    with pytest.raises(ValueError, match="gbsg, heart, kidney, melanoma"):
        datasets.load("lung")
