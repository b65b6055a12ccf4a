"""Labels of any type and spelling stay apart, and give the answers that plain numbers give."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from closed_form import Weibull, flat, made_up_fit, study
from numpy.testing import assert_allclose, assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.data import read_sample

LONG = 10**17
# Each is in rising order, so that a relabelled study also gets the same random numbers.
SPELLINGS = {
    "long": lambda k: LONG + k,
    "longer": lambda k: 10**24 + k,
    "decimal": lambda k: Decimal(LONG + k),
    "fine decimal": lambda k: Decimal(f"1.{k + 1:025}"),
    "tenths": lambda k: 1.1 + k,
    "diagnosis": lambda k: f"I{k // 3:03}{('', '.0', '.00')[k % 3]}",
    "padded": lambda k: f"{k // 2:03}{('.1', '.10')[k % 2]}",
    "punctuated": lambda k: f"{k // 2:03}:a, 'b'{':c' * (k % 2)}",
    "nul": lambda k: f"a\0{k:03}",
    "bytes": lambda k: f"é{k:03}".encode(),
    "date": lambda k: datetime.date(2020, 1, 1) + datetime.timedelta(k),
}
TYPES = {
    "inferred": lambda values: pd.Series(values),
    "object": lambda values: pd.Series(values, dtype=object),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "category": lambda values: pd.Series(values).astype("category"),
}
KINDS = [(x, y) for x in SPELLINGS for y in TYPES if (x, y) != ("longer", "arrow")]
CAUSES = "Causes(start, stop, status, censored={}) ~ C(arm) + (1 | site/ward)"


def histories(rng):
    """Sixty subjects with two rows each, in three sites of four wards."""
    who = np.arange(60).repeat(2)
    ends = rng.exponential(size=(60, 2)).cumsum(axis=1)
    rows = {
        "id": who,
        "start": (ends[:, :1] * [0, 1]).ravel(),
        "stop": ends.ravel(),
        "status": (rng.permutation(60) % 4)[who] * np.tile([0, 1], 60),
        "arm": rng.integers(3, size=120),
        "site": who % 3,
        "ward": who % 4,
    }
    return pd.DataFrame(rows).sample(frac=1, random_state=rng, ignore_index=True)


def relabelled(data, spell, cast):
    columns = [name for name in data if name not in ("start", "stop")]
    return data.assign(**{name: cast([*map(spell, data[name].tolist())]) for name in columns})


def code(value):
    return repr(value.decode() if isinstance(value, bytes) else str(value))


@pytest.mark.parametrize(("spelling", "kind"), KINDS)
def test_relabelled_data_are_read_as_the_same_study(spelling, kind):
    data, spell = (
        histories(np.random.default_rng(KINDS.index((spelling, kind)))),
        SPELLINGS[spelling],
    )
    other = relabelled(data, spell, TYPES[kind])
    censored = code(spell(0))
    plain = read_sample(CAUSES.format(0), data, id="id")
    found = read_sample(CAUSES.format(censored), other, id="id")
    assert_array_equal(found.outcome.cause, plain.outcome.cause)
    assert_array_equal(found.outcome.subject, plain.outcome.subject)
    assert_array_equal(found.rows.identity(), plain.rows.identity())
    retyped = relabelled(data, spell, TYPES["object"])
    assert_array_equal(found.design.encode(retyped).identity(), plain.rows.identity())
    stratified = "Surv(stop, start == 0) ~ strata(site, ward)"
    assert_array_equal(*(read_sample(stratified, x).rows.strata for x in (data, other)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
@pytest.mark.parametrize("seed", range(4))
def test_a_relabelled_study_has_the_same_answers_and_keeps_them_when_saved(seed, tmp_path):
    rng = np.random.default_rng(seed)
    data, other, spellings = histories(rng), {}, {}
    for name in data.columns.drop(["start", "stop"]):
        spelling, kind = KINDS[rng.integers(len(KINDS))]
        spelling = "nul" if seed == 0 else spelling
        other[name], spellings[name] = (
            relabelled(data[[name]], SPELLINGS[spelling], TYPES[kind])[name],
            SPELLINGS[spelling],
        )

    def answers(fit, frame):
        cause = [*fit.model.causes][1]
        asked = frame.query("id == id.iloc[0]"), gantr.standardise("arm", by=["site", "ward"])
        found = [fit.cumulative_incidence(x, 1, cause=cause, extrapolate=True) for x in asked]
        found.append(fit.group_effects("site:ward", cause=cause))
        return np.concatenate([each.summary()["estimate"] for each in found])

    def fitted(frame, censored):
        model = gantr.GANTR(CAUSES.format(censored), frame, id="id", risks=1)
        return model.fit("map", draws=20, random_seed=1, progressbar=False)

    other = data.assign(**other)
    expected, fit = answers(fitted(data, 0), data), fitted(other, code(spellings["status"](0)))
    fit.save(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc")
    assert loaded.summary().index.equals(fit.summary().index)
    for each in fit, loaded:
        assert_allclose(answers(each, other), expected, rtol=1e-9)


def test_an_open_band_is_a_level_and_not_a_missing_value():
    data = study().assign(band=lambda d: pd.cut(d["age"], [-np.inf, -1, 1, np.inf]))
    assert len(read_sample("Surv(time, event) ~ band", data, missing="drop").rows) == len(data)


def test_a_gap_does_not_round_the_long_codes_of_an_arrow_table():
    table = pa.table(study()).append_column("site", [[None, *(LONG + k % 9 for k in range(299))]])
    with pytest.warns(UserWarning, match="Dropped 1 of 300"):
        sample = read_sample("Surv(time, event) ~ strata(site)", table, missing="drop")
    assert len(sample.design.strata) == 9


def test_stata_s_missing_value_is_not_a_group():
    data = study().assign(site=[1, 2, pd.io.stata.StataMissingValue(101)] * 100)
    with pytest.raises(ValueError, match="as SAS and Stata write a missing value"):
        read_sample("Surv(time, event) ~ (1 | site)", data)


@pytest.mark.parametrize("kind", ["int64", "category", "object"])
def test_a_long_code_is_compared_exactly(kind):
    data = study().assign(status=lambda d: (LONG + d["event"]).astype(kind))
    found = read_sample(f"Surv(time, status == {LONG + 1}) ~ 1", data)
    assert_array_equal(found.outcome.event, data["event"])


@pytest.mark.parametrize("terms", ["(1 | code)", "C(code)", "strata(code)"])
def test_codes_that_floats_have_already_rounded_are_refused(terms):
    data = study().assign(code=lambda d: 1.0 * LONG + d.index % 50)
    with pytest.raises(ValueError, match="'code' has codes too long for its type"):
        read_sample(f"Surv(time, event) ~ {terms}", data)


def test_crossed_labels_that_would_read_alike_stay_apart():
    data = study().assign(site=["a, b", "a"] * 150, ward=["c", "b, c"] * 150)
    assert len({*read_sample("Surv(time, event) ~ strata(site, ward)", data).design.strata}) == 2
    found = made_up_fit(data).survival_at(gantr.standardise(by=["site", "ward"]), 1)
    assert flat(found).shape[1] == 2
    data = data.assign(site=data["site"].str.replace(", ", ":"), ward=["c", "b:c"] * 150)
    [effect] = read_sample("Surv(time, event) ~ (1 | site:ward)", data).design.random_effects
    assert effect.levels.tolist() == ["'a':'b:c'", "'a:b':'c'"]


@pytest.mark.parametrize(
    ("known", "given"), [("02", 2), ("1.10", 1.1), ("7", "7.0"), ("East", "east "), (2, "002")]
)
@pytest.mark.parametrize("term", ["ward", "site/ward", "ward:site"])
def test_a_near_miss_is_not_a_new_group(term, known, given):
    data = study().assign(site=["A", "B", "C"] * 100, ward=[known, "other"] * 150)
    design = read_sample(f"Surv(time, event) ~ (1 | {term})", data).design
    with pytest.raises(ValueError, match="nearly a known group"):
        design.encode(pd.DataFrame({"site": ["A"], "ward": [given]}))
    assert design.encode(pd.DataFrame({"site": ["A"], "ward": [55]})).groups[0, -1] < -1


def test_case_tells_keys_apart_and_is_a_slip_in_words():
    keys, words = ["7Qx0a", "7Qx0A", "8Rb1c"] * 100, ["Leeds", "leeds", "York"] * 100
    formula = "Surv(time, event) ~ (1 | site)"
    assert len(read_sample(formula, study().assign(site=keys)).design.random_effects[0].levels) == 3
    with pytest.raises(ValueError, match="differ only in case"):
        read_sample(formula, study().assign(site=words))


def test_ids_that_differ_in_case_are_two_people_unless_one_continues_the_other():
    def subjects(rows):
        data = pd.DataFrame(rows, columns=["id", "start", "stop", "event"])
        return Weibull("Surv(start, stop, event) ~ 1", data, id="id").sample.outcome.headcount

    assert subjects([("a", 0, 2, 0), ("a", 2, 3, 1), ("A", 0, 2, 0), ("A", 2, 4, 0)]) == 2
    with pytest.raises(ValueError, match="'A' continues an id that is nearly the same"):
        subjects([("a", 0, 2, 0), ("A", 2, 3, 1), ("b", 0, 2, 0)])


@pytest.mark.parametrize(
    "marked", ["<b>a</b>&nbsp;", "\x1b[32ma\x1b[0m", "**a**", "a\nsee notes", "a\u200b"]
)
@pytest.mark.parametrize(
    "formula", ["Causes(time, arm, censored=None) ~ 1", "Surv(time, event) ~ arm"]
)
def test_markup_does_not_make_another_label(formula, marked):
    data = study()
    data.loc[7, "arm"] = marked
    with pytest.raises(ValueError, match=r"'arm' has .* in row 7"):
        read_sample(formula, data)


@pytest.mark.parametrize("kind", TYPES)
def test_the_word_inf_is_a_label_and_not_infinity(kind):
    data = study().assign(reason=TYPES[kind](["inf", "other"] * 150))
    assert len(read_sample("Surv(time, event) ~ reason", data, missing="drop").rows) == len(data)
