"""Subjects with several rows, and covariates that change."""

import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat, made_up_fit, rates_of, study
from numpy.testing import assert_allclose, assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.data import read_sample
from gantr_pymc.data.events import at_risk
from gantr_pymc.workflow.folds import make_folds

SPLIT = "Surv(start, stop, event) ~ 1"
ROWS = [("a", 0, 4, 0), ("a", 4, 5, 1), ("b", 0, 3, 1), ("c", 0, 4, 0), ("c", 4, 6, 0)]


def rows(*given):
    return pd.DataFrame(given or ROWS, columns=["id", "start", "stop", "event"])


def cut(data, every):
    """Each row in pieces of this length, shuffled."""
    pieces = np.ceil(data["time"] / every).astype(int).clip(1)
    found = data.reset_index(names="id").iloc[np.arange(len(data)).repeat(pieces)]
    start = every * found.groupby("id").cumcount()
    stop = np.minimum(start + every, found["time"])
    found = found.assign(start=start, stop=stop, event=found["event"] * (stop == found["time"]))
    return found.drop(columns="time").sample(frac=1, random_state=0)


def test_subjects_are_counted_and_not_rows():
    model = Weibull(SPLIT, rows(), id="id")
    outcome = model.sample.outcome
    assert (outcome.headcount, outcome.exposure) == (3, 14)
    assert "5 rows for 3 subjects, 2 events" in repr(model)
    assert_allclose(gantr.KaplanMeier(outcome)([3, 5]), [2 / 3, 1 / 3])
    assert at_risk(outcome, [0, 4, 5]).tolist() == [3, 2, 2]


def test_each_subject_weighs_the_same_in_an_average():
    data = rows().assign(age=[0, 0, 1, 2, 2])
    fit = made_up_fit(data, "Surv(start, stop, event) ~ age", id="id")
    each = np.exp(-rates_of(fit, pd.DataFrame({"age": [0, 1, 2]}))).mean(axis=1)
    assert_allclose(flat(fit.survival_at(gantr.standardise(over=data[::-1]), 1)).ravel(), each)
    noise = flat(fit.survival_at(gantr.standardise(), 1)).ravel() - each
    assert abs(noise.mean()) < 4 * noise.std() / np.sqrt(len(noise))


def test_subjects_are_held_out_whole():
    sample = read_sample("Surv(start, stop, event) ~ age", cut(study(50), 0.5), id="id")
    folds = make_folds(sample, 5, 0)
    table = pd.crosstab(sample.frame["id"].to_numpy()[folds.positions], folds.codes) > 0
    assert (table.sum(axis=1) == 1).all()
    assert (table.sum() == 10).all()
    with pytest.raises(ValueError, match="A subject changes its fold"):
        make_folds(sample, np.arange(len(sample.rows)) % 2, 0)


@pytest.mark.parametrize(
    ("formula", "given", "options", "message"),
    [
        ("Surv(stop, event) ~ 1", ROWS, {"id": "id"}, r"'a', 'c' repeat.*Surv\(start, stop, event"),
        (SPLIT, ROWS, {}, "Pass id=.*id=False"),
        (SPLIT, [("a", 0, 4, 0), ("a", 2, 5, 1)], {"id": "id"}, "'a' has rows that overlap.*0, 1"),
        (SPLIT, [("a", 0, 3, 0), ("a", 3, 3, 1)], {"id": "id"}, "move the event to the row"),
        (SPLIT, [("a", 0, 3, 1), ("a", 3, 4, 0)], {"id": "id"}, "after an event.*recurrent=True"),
        (SPLIT, ROWS, {"id": "id", "weights": [1, 2, 1, 1, 1]}, "'a' has different weights"),
        (SPLIT, [("a", 0, 3, 1), (None, 0, 4, 0)], {"id": "id"}, "Every row needs its subject"),
        (SPLIT, [("a", 0, 3, 0), ("a ", 3, 4, 1)], {"id": "id"}, "differ only in outer spaces"),
        (SPLIT, ROWS, {"id": "patient"}, "no column 'patient'"),
        (SPLIT, ROWS, {"id": list("aabcc")}, "id must be the name of the column"),
    ],
)
def test_rows_that_do_not_fit_together_are_refused(formula, given, options, message):
    with pytest.raises(ValueError, match=message):
        read_sample(formula, rows(*given), **options)


def test_gaps_and_separate_people_are_legal():
    sample = read_sample(SPLIT, rows(("a", 4, 5, 1), ("a", 0, 3, 0)), id="id")
    assert (sample.outcome.exposure, sample.is_dynamic) == (4, True)
    assert read_sample(SPLIT, rows(), id=False).outcome.headcount == 5


def test_long_identifiers_stay_apart():
    data = rows().assign(id=2**60 + np.array([0, 0, 1, 2, 2]))
    assert read_sample(SPLIT, data, id="id").outcome.headcount == 3


@pytest.mark.parametrize("name", ["heart", "cgd"])
@pytest.mark.parametrize("change", ["as it is", "no id", "on the scale of age"])
def test_public_histories_ask_for_their_id(name, change):
    data = gantr.datasets.load(name)
    if change == "no id":
        data = data.drop(columns="id")
    if change == "on the scale of age":
        data[["start", "stop"]] = data[["start", "stop"]].add(365.25 * data["age"], axis=0)
    with pytest.raises(ValueError, match="Pass id=" + "'id'" * ("id" in data)):
        read_sample(SPLIT, data)


@pytest.mark.parametrize("seed", range(20))
def test_true_delayed_entry_still_builds(channing, seed):
    rng = np.random.default_rng(seed)
    years = channing.assign(entry=channing["entry"] // 12, time=channing["time"] // 12 + 1)
    for data in (channing, years):
        part = data.sample(rng.integers(30, 462), random_state=rng)
        assert read_sample("Surv(entry, time, event) ~ 1", part).outcome.headcount == len(part)


@pytest.fixture
def fit():
    """The hazard is 0.5 in every draw, times exp(0.8 age)."""
    return made_up_fit(cut(study(50), 0.5), "Surv(start, stop, event) ~ age", spread=0, id="id")


def history(**columns):
    ages = np.log([2, 4]) / 0.8
    return pd.DataFrame({"id": "x", "start": [0, 0.5], "stop": [0.5, 1], "age": ages} | columns)


def test_a_history_gives_one_curve(fit):
    times = [0, 0.25, 0.5, 1, 2]
    for given in (history(), history()[::-1]):
        curve = fit.mean_survival(given, times)
        assert curve["subject"].values.tolist() == ["x"]
        assert_allclose(curve[0], np.exp([0, -0.25, -0.5, -1.5, -3.5]))
    assert_allclose(flat(fit.median(history())), 0.5 + (np.log(2) - 0.5) / 2)
    assert_allclose(flat(fit.survival_at(history(), 1, given=0.5)), np.exp(-1))


def test_histories_in_a_batch_are_as_alone(fit):
    rng = np.random.default_rng(0)
    batch = cut(study(150), 0.3).assign(age=lambda data: rng.normal(size=len(data)))
    together = fit.mean_survival(batch, [0.4, 3])
    assert together["subject"].values.tolist() == batch["id"].unique().tolist()
    for name, own in batch.sort_values("start").groupby("id"):
        ends = np.append(own["start"], np.inf)
        hazards = np.diff(np.minimum(ends, [[0.4], [3]])) @ (0.5 * np.exp(0.8 * own["age"]))
        assert_allclose(together.sel(subject=name), np.exp(-hazards))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (history(start=[0, 0.6]), "gap or an overlap"),
        (history(start=[0, 0.4]), "gap or an overlap"),
        (history().drop(columns="id"), "add the column 'id'"),
        (history().drop(columns="start"), "For a history, give the columns 'start', 'stop'"),
    ],
)
def test_an_unclear_history_is_refused(fit, given, message):
    with pytest.raises(ValueError, match=message):
        fit.survival_at(given, 1)


@pytest.mark.slow
def test_splitting_rows_changes_nothing(veteran):
    terms, quiet = "arm + cr(karno, df=3)", {"random_seed": 1, "progressbar": False}
    whole = gantr.GANTR(f"Surv(time, event) ~ {terms}", veteran).fit(**quiet)
    split = gantr.GANTR(f"Surv(start, stop, event) ~ {terms}", cut(veteran, 30), id="id")
    draws = whole.posterior.draws.isel(sample=slice(5))
    assert_allclose(
        split.likelihood.measure().log_likelihood(draws),
        whole.model.likelihood.measure().log_likelihood(draws),
    )
    terms = split.sample.by_subject(split.leave_one_out(draws))
    assert_allclose(terms, whole.model.leave_one_out(draws))

    fits = [each.fit("map", **quiet) for each in (whole.model, split)]
    medians = [each.median(gantr.standardise("arm")).summary()["estimate"] for each in fits]
    assert_allclose(*medians, rtol=1e-4)
    scores = [gantr.cross_validate(each, 3, **quiet) for each in fits]
    assert_array_equal(*(each.survival["subject"] for each in scores))
    assert scores[0].outcome.headcount == scores[1].outcome.headcount == 137
    assert list(scores[1].summary().index) == ["brier", "log_score", "concordance"]


@pytest.mark.slow
def test_a_fit_approaches_kaplan_meier(many, anyone):
    fit = gantr.GANTR(SPLIT, many("id start stop event", ROWS), id="id").fit("map", random_seed=1)
    assert_allclose(fit.mean_survival(anyone, [3, 5])[0], [2 / 3, 1 / 3], atol=0.005)
