import pickle

import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gantr_pymc.data import read_sample


@pytest.mark.parametrize(
    "terms",
    [
        "arm * age + site",
        "arm:site",
        "age:arm",
        "(age + dose + arm) ** 2",
        "C(site, contr.sum) + C(grade, contr.treatment(base=2))",
        "C(arm, Treatment('test')) + np.log(dose) + {age ** 2}",
        "C(site, levels=['west', 'north', 'south'])",
        "bs(age, df=5) + poly(dose, 2):arm",
        "scale(log(age)) + center(dose)",
    ],
)
def test_columns_agree_with_formulaic(trial, terms):
    sample = read_sample(f"Surv(time, event) ~ {terms}", trial)
    expected = formulaic.model_matrix(terms, trial).iloc[:, 1:]
    assert sample.design.names == tuple(expected.columns)
    assert_allclose(sample.rows.matrix, expected, atol=1e-12)


@pytest.mark.parametrize("terms", ["site", "0 + site", "site - 1", "1 + site"])
def test_there_is_never_an_intercept(trial, terms):
    design = read_sample(f"Surv(time, event) ~ {terms}", trial).design
    assert design.names == ("site[T.south]", "site[T.west]")
    assert design.terms == {"site": slice(0, 2)}


def test_no_covariates(trial):
    sample = read_sample("Surv(time, event) ~ 1", trial)
    assert sample.rows.matrix.shape == (60, 0)
    assert sample.design.encode(trial[[]].iloc[:2]).matrix.shape == (2, 0)
    assert sample.columns == ("time", "event")


@pytest.mark.parametrize(
    "name",
    ["age at entry", "a-b", "mg/dl", "âge", "class", "it's", "center", "1", "Intercept", "a:b"],
)
def test_any_name_works_in_backticks(trial, name):
    frame = trial.rename(columns={"age": name, "time": "days to event"})
    terms = f"`{name}` + center(log(`{name}`))"
    sample = pickle.loads(
        pickle.dumps(read_sample(f"Surv(`days to event`, event) ~ {terms}", frame))
    )
    expected = np.column_stack([trial.age, np.log(trial.age) - np.log(trial.age).mean()])
    assert_allclose(sample.design.encode(frame[:3]).matrix, expected[:3])
    assert sample.design.inputs == (name,)
    assert sample.design.names[0].strip("`") == name
    assert sample.outcome.label == "days to event"


def test_names_with_dots_need_no_backticks(trial):
    frame = trial.rename(columns={"grade": "ph.ecog"})
    design = read_sample("Surv(time, event) ~ C(ph.ecog)", frame).design
    assert design.names == ("C(ph.ecog)[T.2]", "C(ph.ecog)[T.3]")


@pytest.mark.parametrize(
    "condition",
    ["grade in [1, 3]", "(grade == 1) | (grade == 3)", "grade < 2 or grade > 2", "not grade == 2"],
)
def test_conditions(trial, condition):
    outcome = read_sample(f"Surv(time / 7, {condition}) ~ 1", trial).outcome
    assert_array_equal(outcome.event, trial.grade != 2)
    assert_allclose(outcome.time, trial.time / 7)


@pytest.mark.parametrize(
    "template",
    [
        "Surv({}, event) ~ age",
        "Surv(time, event) ~ I({})",
        "Surv(time, event) ~ strata({})",
        "Surv(time, event) ~ bs(age, df={})",
    ],
)
@pytest.mark.parametrize(
    "code",
    [
        "open(PATH, 'w')",
        "__import__('os').mkdir(PATH)",
        "np.savetxt(PATH, age)",
        "age.to_csv(PATH)",
        "[open(PATH, 'w') for _ in age]",
        "(lambda: open(PATH, 'w'))()",
    ],
)
def test_code_is_refused_before_any_data_are_seen(tmp_path, template, code):
    formula = template.format(code.replace("PATH", repr(str(tmp_path / "made"))))
    with pytest.raises(ValueError, match="not allowed in a formula"):
        read_sample(formula, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("time ~ age", "Write Surv"),
        ("age + arm", "Write Surv"),
        ("Surv(time) ~ age", "Write Surv"),
        ("Surv(time, event, type='left') ~ age", "Write Surv"),
        ("Surv(time, event) ~ age | site", "needs brackets"),
        ("Surv(time, event) ~ log(age", "Cannot read"),
        ("Surv(time, event) ~ .", "Name each covariate"),
        ("Surv(time, event) ~ Age", "no column 'Age'. Did you mean 'age'.*'dose'"),
        ("Surv(time, event) ~ lg(age)", "Did you mean 'log'"),
        ("Surv(time, event) ~ bs(age, dof=4)", "dof"),
        ("Surv(time, event) ~ log(age, 2)", "log takes 1"),
        ("Surv(time, event) ~ I(age - age.mean())", "not allowed"),
        ("Surv(time, event) ~ age:strata(site)", "term of its own"),
        ("Surv(time, event) ~ C(arm, Treatment('tset'))", "tset"),
        ("Surv(time, grade == 1 | grade == 2) ~ age", "brackets"),
        ("Surv(time, grade == '1') ~ age", "leave out the quotes"),
        ("Surv(time, arm == 1) ~ age", "'arm' holds text"),
    ],
)
def test_mistakes_are_explained(trial, formula, message):
    with pytest.raises(ValueError, match=message):
        read_sample(formula, trial)
