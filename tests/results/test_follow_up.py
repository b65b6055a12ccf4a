"""Answers from outside the follow-up of the rows that they speak of."""

import numpy as np
import pandas as pd
import pytest
from closed_form import made_up_fit, study

import gantr_pymc as gantr

ROWS = pd.DataFrame({"arm": ["a", "b"], "age": 0.0}, index=["a", "b"])
ARMS = gantr.standardise("arm")


@pytest.fixture(scope="module")
def fit():
    """Arm b is followed until time 1, and arm a until 4."""
    data = study(600)
    limit = np.where(data["arm"] == "b", 1, 4)
    event = data["event"] & (data["time"] <= limit)
    return made_up_fit(data.assign(time=np.minimum(data["time"], limit), event=event), draws=50)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit, **x: fit.survival_at(ROWS, 2, **x),
        lambda fit, **x: fit.rmst(ARMS, 2, **x),
        lambda fit, **x: fit.rmst(gantr.standardise(by="arm"), 2, **x),
        lambda fit, **x: fit.survival_at(gantr.standardise(), 2, **x),
        lambda fit, **x: fit.hazard(ROWS, 2, **x),
        lambda fit, **x: fit.hazard_ratio(ARMS, [0, 1, 2], **x),
        lambda fit, **x: fit.survival(ROWS, 2, **x),
        lambda fit, **x: fit.mean_survival(ROWS, 2, **x),
    ],
)
def test_each_question_needs_leave(fit, ask):
    with pytest.raises(ValueError, match=r"'arm = b' runs only from 0 to 1\..*extrapolate=True"):
        ask(fit)
    assert ask(fit, extrapolate=True) is not None


def test_the_other_arm_needs_none(fit):
    for newdata in ROWS[:1], gantr.standardise({"arm": "a"}):
        assert "extrapolated by" not in fit.rmst(newdata, 4).summary()


def test_tables_and_plots_are_marked(fit):
    curves = fit.survival_at(ROWS, [0.5, 3, 5], extrapolate=True)
    assert curves.summary()["extrapolated by"].tolist() == [0, 0, 1, 0, 2, 4]
    assert curves.difference().summary()["extrapolated by"].tolist() == [0, 2, 4]
    assert "extrapolated" in curves.plot().axes[0].get_ylabel()
    assert "extrapolated" in fit.rmst(ARMS, 2, extrapolate=True).plot().axes[0].get_xlabel()
    [dashed] = [line for line in fit.plot_survival().axes[0].lines if line.get_ls() == "--"]
    assert dashed.get_xdata()[np.isfinite(dashed.get_ydata())].min() == pytest.approx(1, abs=0.05)


def test_defaults_stay_within_every_group_s_follow_up(fit):
    assert fit.hazard_ratio(ARMS).points.right.max() <= 1
    assert fit.median(ROWS).summary()["P(not reached)"].tolist() == [0, 1]
    further = fit.median(ROWS, extrapolate=True).summary()
    assert further["extrapolated by"].tolist() == [0, further["estimate"]["b"] - 1]


def test_a_group_that_the_model_does_not_name_has_its_own_follow_up(fit):
    blind = made_up_fit(fit.model.sample.frame, "Surv(time, event) ~ age", draws=5)
    with pytest.raises(ValueError, match="runs only from 0 to 1"):
        blind.survival_at(gantr.standardise(by="arm"), 2)


def test_a_level_that_enters_late_has_no_curve_from_the_origin():
    data = study(600).assign(entry=lambda rows: 1.0 * (rows["arm"] == "b")).query("time > entry")
    fit = made_up_fit(data, "Surv(entry, time, event) ~ arm + age", draws=5)
    with pytest.raises(ValueError, match="'arm = b' runs only from 1 to 4"):
        fit.survival_at(ARMS, 2)
    assert len(fit.survival_at(ARMS, 2, given=1).summary()) == 2


def test_a_level_that_dies_out_or_ends_first_by_chance_is_seldom_held_back():
    refused = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        level = rng.choice(5, 150, p=[0.4, 0.3, 0.15, 0.1, 0.05])
        death, limit = rng.exponential(3.0 ** (1 - level % 3)), rng.uniform(0, 6, 150)
        data = pd.DataFrame({"time": np.minimum(death, limit), "event": death < limit, "x": level})
        sample = gantr.data.read_sample("Surv(time, event) ~ C(x)", data)
        refused += sample.follow_up.of_rows(sample.rows)[1].min() < sample.outcome.end
    # One in twenty is the aim, and this is two binomial standard errors more.
    assert refused <= 6
