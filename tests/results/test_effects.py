"""Effect curves, estimands along a covariate, interactions, and the table of hazard ratios."""

import numpy as np
import pandas as pd
import pytest
from closed_form import flat, made_up_fit, study
from numpy.testing import assert_allclose
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr

AGES = np.linspace(-2, 2, 12)


@pytest.fixture(scope="module")
def fit():
    data = study().assign(old=lambda d: d["age"] > 0, site=np.arange(300) % 3)
    return made_up_fit(data, draws=50)


def curves_of(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linewidth() == 2]


def test_an_effect_is_the_exponential_of_its_term(fit):
    arm, age = fit.posterior.draws["beta"].to_numpy().T
    found = fit.effect("age", AGES, reference=0.5, during=(1, 2))
    assert_allclose(flat(found), np.exp(np.outer(age, AGES - 0.5)))
    assert_allclose(flat(fit.effect("arm")), np.exp(np.outer(arm, [0, 1])))


def test_an_effect_plots_as_a_curve_over_a_rug(fit):
    effect = fit.effect("age")
    ax = effect.plot().axes[0]
    assert_allclose(curves_of(ax)[0], effect.summary()["estimate"].reset_index())
    marks = [each[0, 0] for each in ax.collections[-1].get_segments()]
    assert_allclose(marks, np.sort(fit.model.sample.frame["age"]))
    assert (ax.get_xlabel(), ax.get_yscale()) == ("age", "log")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariate": "site"}, "not among the model's covariates"),
        ({"covariate": "age", "values": [1, 1]}, "different values"),
        ({"covariate": "age", "during": (2, 1)}, "a later end"),
        ({"covariate": "age", "cause": "death"}, "Causes"),
    ],
)
def test_an_effect_that_makes_no_sense_is_refused(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.effect(**arguments)


@pytest.mark.parametrize(
    "newdata",
    [
        gantr.standardise({"arm": ["a", "b"], "age": AGES}),
        gantr.standardise({"age": AGES}, by="arm"),
        pd.DataFrame({"arm": np.repeat(["a", "b"], 12), "age": np.tile(AGES, 2)}),
    ],
)
def test_any_estimand_over_a_grid_plots_along_it(fit, newdata):
    areas = fit.rmst(newdata, 2)
    drawn = np.vstack(curves_of(areas.plot().axes[0]))
    assert_allclose(drawn, np.c_[np.tile(AGES, 2), areas.summary()["estimate"]])


def test_a_hazard_ratio_over_a_grid_has_a_curve_for_each_interval(fit):
    ratios = fit.hazard_ratio(gantr.standardise({"age": AGES}), [0, 1, 2])
    drawn = curves_of(ratios.plot().axes[0])
    assert [each[:, 0].tolist() for each in drawn] == [AGES[1:].tolist()] * 2


def test_a_hazard_ratio_over_one_interval_is_a_forest_with_several_labels(fit):
    ax = fit.hazard_ratio(gantr.standardise("arm", by="site"), [0, 2]).plot().axes[0]
    assert [each.get_text() for each in ax.get_yticklabels()] == ["0", "1", "2"]
    low, high = ax.get_xlim()
    assert sum(low <= tick <= high for tick in ax.get_xticks()) > 2


def test_a_second_contrast_is_the_interaction(fit):
    areas = fit.rmst(gantr.standardise("arm", by="old"), 2)
    young_a, young_b, old_a, old_b = flat(areas).T
    found = areas.difference().difference()
    assert found.labels == ["True - False: b - a"]
    assert_allclose(flat(found)[:, 0], old_b - old_a - (young_b - young_a))
    assert_allclose(flat(areas.ratio().ratio())[:, 0], old_b / old_a / (young_b / young_a))
    with pytest.raises(ValueError, match="ratio of differences"):
        areas.difference().ratio()
    with pytest.raises(ValueError, match="For an interaction"):
        fit.rmst(gantr.standardise("arm"), 2).difference().difference()


def test_subgroups_are_compared_within_their_own_column(fit):
    gains = fit.rmst(gantr.standardise("arm", subgroups=["old", "site"]), 2).difference()
    each = flat(gains)
    assert_allclose(flat(gains.difference()), each[:, [2, 4, 5]] - each[:, [1, 3, 3]])


def test_a_legend_stands_clear_of_the_curves(fit):
    ax = fit.survival_at(gantr.standardise("arm"), np.linspace(0, 3, 20)).plot().axes[0]
    ax.figure.canvas.draw()
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


@pytest.mark.slow
def test_a_printed_fit_leads_with_hazard_ratios_that_are_cox_s():
    data = study(1000)
    fit = gantr.GANTR("Surv(time, event) ~ arm + age", data).fit("map", random_seed=1)
    cox = CoxPHSurvivalAnalysis().fit(
        np.c_[data["arm"] == "b", data["age"]], Surv.from_dataframe("event", "time", data)
    )
    logs = np.log(fit.hazard_ratios().iloc[:, :3].to_numpy())
    errors = (logs[:, 2] - logs[:, 1]) / 3.92
    assert np.all(abs(logs[:, 0] - cox.coef_) < errors / 2)
    ratio = fit.effect("age", [1], reference=0).summary()["estimate"].item()
    assert abs(np.log(ratio) - cox.coef_[1]) < errors[1]
    assert repr(fit).index("hazard ratio") < repr(fit).index("log_alpha")


def test_a_product_that_was_made_by_hand_is_noticed(veteran):
    data = veteran.assign(square=veteran["karno"] ** 2)
    fit = gantr.GANTR("Surv(time, event) ~ karno + square", data).fit("map", random_seed=1)
    with pytest.warns(UserWarning, match="'square' is karno times karno"):
        fit.effect("karno")
