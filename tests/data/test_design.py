import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gantr_pymc.data import read_sample

RICH = "bs(age, df=4) + cr(dose, df=3) + arm * smoker + C(grade, contr.sum) + strata(site)"


def read(terms, frame):
    return read_sample(f"Surv(time, event) ~ {terms}", frame)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_types(trial, assert_same, dtype):
    assert_same(read(RICH, trial.astype({"arm": dtype, "site": dtype})), read(RICH, trial))


@pytest.mark.parametrize("dtype", [object, float, "Int64", "float32", "uint8"])
def test_number_types(trial, assert_same, dtype):
    terms = "I(age ** 2) + C(grade)"
    assert_same(read(terms, trial.astype({"age": dtype, "grade": dtype})), read(terms, trial))


def test_a_categorical_sets_the_reference_and_loses_unused_levels(trial):
    frame = trial.assign(arm=pd.Categorical(trial.arm, ["other", "test", "control"]))
    sample = read("arm", frame)
    assert sample.design.names == ("arm[T.control]",)
    assert_array_equal(sample.design.encode(trial).matrix[:, 0], trial.arm == "control")


def test_level_names_stay_as_typed(trial):
    frame = trial.replace({"site": {"north": "$a$", "south": "<b>", "west": "_c"}})
    assert read("site", frame).design.names == ("site[T.<b>]", "site[T._c]")
    with pytest.raises(ValueError, match="two underscores: '__c'"):
        read("site", frame.replace("_c", "__c"))


@pytest.mark.parametrize("stray", ["61", "1,5", "n/a"])
@pytest.mark.parametrize("terms", ["age", "log(age)", "bs(age, df=4)", "I(age > 50)"])
def test_numbers_held_as_text(trial, stray, terms):
    frame = trial.assign(age=[stray, *trial.age.astype(str)[1:]])
    with pytest.raises(ValueError, match=f"'age' holds text.*'{stray}'"):
        read(terms, frame)


def test_categories_can_be_asked_for(trial):
    assert read("C(grade)", trial.astype({"grade": str})).design.names[0] == "C(grade)[T.2]"


@pytest.mark.parametrize("twin", ["Test", "test ", "test."])
@pytest.mark.parametrize("terms", ["arm", "strata(arm)", "I(arm == 'test')"])
def test_lookalike_levels(trial, twin, terms):
    trial.loc[7, "arm"] = twin
    with pytest.raises(ValueError, match=f"case or outer spaces.*'{twin}' in row 7"):
        read(terms, trial)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("age + one", "Constant.*'one'"),
        ("age + word", "Constant.*'word'"),
        ("age + C(one)", "Constant.*one"),
        ("dose + age + months", "'months' is collinear with 'age' in"),
        ("log(age - age)", "undefined or infinite in rows 0, 1"),
        ("scale(log(grade - 1))", r"'log\(grade - 1\)' is undefined"),
    ],
)
def test_unusable_columns(trial, terms, message):
    with pytest.raises(ValueError, match=message):
        read(terms, trial.assign(one=0.1, word="a", months=12 * trial.age + 6))


@pytest.mark.parametrize(("terms", "limit"), [("id", 100), ("C(id)", 100), ("strata(id)", 1000)])
def test_identifiers_are_refused(terms, limit):
    frame = pd.DataFrame({"time": 1, "event": 1, "id": [f"p{i}" for i in range(limit + 1)]})
    with pytest.raises(ValueError, match=f"{limit + 1} levels.*limit is {limit}"):
        read(terms, frame)


def test_units_change_only_center_and_scale(trial):
    for factor in (1e-12, 1, 1e12):
        design = read("age", trial.assign(age=trial.age * factor)).design
        assert_allclose(design.center / factor, trial.age.mean())
        assert_allclose(design.scale / factor, trial.age.std(ddof=0))


def test_crossed_strata(trial):
    frame = trial.query("not (arm == 'test' and grade == 2)")
    sample = read("strata(arm, grade)", frame)
    labels = sample.design.strata
    assert labels == ("control, 1", "control, 2", "control, 3", "test, 1", "test, 3")
    assert_array_equal(np.take(labels, sample.rows.strata), frame.arm + ", " + frame.grade.map(str))
    assert sample.design.names == ()
    with pytest.raises(ValueError, match=r"unknown combination 'test, 2'.*'control, 1'"):
        sample.design.encode(trial)


def test_a_row_alone_encodes_as_in_a_batch(trial):
    sample = read(RICH, trial)
    design = pickle.loads(pickle.dumps(sample.design))
    new = trial[list(design.inputs)].set_axis(["same"] * 60)
    for positions in ([4], [9, 2, 9]):
        rows = design.encode(new.iloc[positions])
        assert_allclose(rows.matrix, sample.rows[positions].matrix, atol=1e-12)
        assert_array_equal(rows.strata, sample.rows[positions].strata)
        assert list(rows.index) == ["same"] * len(positions)


def test_splines_outside_the_training_range(trial):
    new = pd.DataFrame({"age": trial.age.max() + np.arange(3)})
    held = read("bs(age, df=4)", trial).design.encode(new).matrix
    assert_allclose(held, held[[0, 0, 0]])
    straight = read("cr(age, df=3)", trial).design.encode(new).matrix
    assert_allclose(straight[2] - straight[1], straight[1] - straight[0])


@pytest.mark.parametrize(
    ("terms", "value", "message"),
    [
        ("arm", {"arm": "new"}, "'new' in row 'x'.*'control', 'test'"),
        ("arm", {"arm": 1}, "'control', 'test'"),
        ("I(arm == 'test')", {"arm": "Test"}, "'control', 'test'"),
        ("C(grade)", {"grade": 4}, "levels: 1, 2, 3"),
        ("strata(site)", {"site": "east"}, "'north', 'south', 'west'"),
        ("age", {"age": np.nan}, "never drops"),
        ("age", {"age": "61"}, "holds text"),
        ("age", {"aeg": 61}, "no column 'age'"),
        ("log(age)", {"age": 0}, "undefined or infinite in row 'x'"),
    ],
)
def test_prediction_refusals(trial, terms, value, message):
    design = read(terms, trial).design
    with pytest.raises(ValueError, match=message):
        design.encode(pd.DataFrame(value, index=["x"]))
