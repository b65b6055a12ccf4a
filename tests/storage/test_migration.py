"""Fits that earlier releases saved, one of each kind, with the answers that they gave then."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from prior_points import log_likelihood

import gantr_pymc as gantr
from gantr_pymc.backend.graphs import batched
from tests.storage.write_saved_fit import FOLDER

OLD = FOLDER / "format_1"
ANSWERS = json.loads((OLD / "expected.json").read_text())
DATA = pd.read_csv(OLD / "data.csv")
TIMES = DATA["time"].quantile([0.2, 0.5, 0.8]).to_numpy()

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")]


def mean_life(fit):
    """Over the training rows as a fixed population, which is what an average then was."""
    sample = fit.model.sample
    rows = gantr.standardise(by="group", over=sample.frame, weights=sample.outcome.weights)
    return fit.rmst(rows, TIMES[-1])


@pytest.mark.parametrize("kind", ANSWERS)
def test_it_answers_as_it_did_and_so_does_a_copy_in_the_new_format(kind, tmp_path):
    old, expected = gantr.load(OLD / f"{kind}.nc"), ANSWERS[kind]
    old.save(tmp_path / "copy.nc", keep="group")
    copy = gantr.load(tmp_path / "copy.nc")
    assert (repr(copy.model), copy.diagnose()) == (repr(old.model), old.diagnose())
    for fit in (old, copy):
        curves = fit.survival(DATA[:3], TIMES).mean(("chain", "draw"))
        assert_allclose(np.ravel(curves), expected["survival"], rtol=1e-6)
        assert_allclose(
            np.ravel(fit.mean_survival(DATA[:3], TIMES)), expected["mean_survival"], 1e-6
        )
        # The quadrature's cells now end at more of the ties.
        assert_allclose(mean_life(fit).summary()["estimate"], expected["rmst"], rtol=1e-3)
    assert "Misfit over time (sd)" in old.diagnose().table().index


@pytest.mark.parametrize("kind", ["default", "lddp", "erlang", "gp_hazard", "logistic_gp"])
def test_it_is_the_model_whose_densities_were_saved(kind):
    fit = gantr.load(OLD / f"{kind}.nc")
    joint = fit.idata["sample_stats"]["joint_log_likelihood"].to_numpy().ravel()
    assert_allclose(log_likelihood(fit.model, fit.posterior.draws), joint, rtol=1e-9)


def test_arviz_s_loo_is_not_misled_by_the_joint_value_that_it_held():
    fit = gantr.load(OLD / "default.nc")
    [terms] = fit.idata["log_likelihood"].data_vars.values()
    own = fit.model.leave_one_out(fit.posterior.draws)
    assert_allclose(terms.mean(("chain", "draw")), own.mean(axis=0))
    assert list(fit.idata["posterior"].data_vars) == ["beta", "delta", "log_alpha", "gamma"]


def test_its_priors_are_those_that_were_saved():
    fit = gantr.load(OLD / "default.nc")
    draws, graph = fit.posterior.draws, fit.model.pymc_model
    raw = ["beta_standardised", "b_raw", "spline_steps"]
    terms = [each.sum() for each in graph.logp([graph[name] for name in raw], sum=False)]
    outputs = [*terms, *graph.replace_rvs_by_values([graph["beta"], graph["b"]])]
    evaluate = batched([graph.rvs_to_values[graph[name]] for name in raw], outputs)
    found = evaluate(fit.posterior.count, *(draws[name].to_numpy() for name in raw))
    saved = [fit.idata["log_prior"][name].to_numpy().ravel() for name in ("beta", "b", "spline")]
    for ours, theirs in zip(found, [*saved, draws["beta"], draws["b"]], strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "expected"), json.loads((FOLDER / "format_2/expected.json").read_text()).items()
)
def test_a_fit_in_format_2_answers_as_it_did_and_so_does_its_copy(kind, expected, tmp_path):
    data, old = (
        pd.read_csv(FOLDER / "format_2/data.csv"),
        gantr.load(FOLDER / f"format_2/{kind}.nc"),
    )
    old.save(tmp_path / "copy.nc")
    question = data[:3], data["time"].quantile([0.2, 0.5, 0.8])
    answers = {
        "sd of beta": lambda fit: fit.summary()["sd"].filter(regex=r"^beta\[(\w+, )?x\]"),
        "survival": lambda fit: fit.survival(*question).mean(("chain", "draw")),
        "mean_survival": lambda fit: fit.mean_survival(*question),
        "incidence": lambda fit: fit.cumulative_incidence(*question, cause="relapse").summary()[
            "estimate"
        ],
    }
    for fit in old, gantr.load(tmp_path / "copy.nc"):
        for name, values in expected.items():
            assert_allclose(np.ravel(answers[name](fit)), values, rtol=1e-3)


def test_a_scenario_changes_only_what_it_names():
    fit = gantr.load(OLD / "strata.nc")
    study = fit.scenarios({"same": {"variance": 0.1}}, mean_life, progressbar=False)
    before, after = study.summary()["estimate"].to_numpy().reshape(2, -1)
    assert_allclose(after, before, rtol=1e-4)


def test_a_scenario_cannot_bring_today_s_defaults_with_another_structure():
    with pytest.raises(ValueError, match="saved under earlier defaults"):
        gantr.load(OLD / "default.nc").scenarios({"two": {"risks": 2}}, mean_life)


def test_another_structure_takes_today_s_defaults_and_says_so():
    model = gantr.load(OLD / "default.nc").model
    assert "defaults are as saved" in repr(model)
    assert "b = 0.2887" in repr(model.replace(priors={"gamma": 1}))
    with pytest.warns(UserWarning, match="earlier defaults"):
        other = model.replace(risks=2)
    assert repr(other) == repr(gantr.GANTR(model.sample.formula, DATA, risks=2))


def test_labels_that_format_2_took_for_one_stay_one_in_its_fits(tmp_path):
    """Its data had Z00.0 beside the censoring code Z00, I21.0 beside I21, and 18-digit codes."""
    old = gantr.load(FOLDER / "format_2/merged_labels.nc")
    old.save(tmp_path / "copy.nc")
    for fit in old, gantr.load(tmp_path / "copy.nc"):
        sample = fit.model.sample
        assert [len(each.levels) for each in sample.design.random_effects] == [6, 3]
        found = fit.cumulative_incidence(sample.frame[:3], 1, cause="K70").summary()["estimate"]
        assert_allclose(found, [0.1117844, 0.1412937, 0.1065292], rtol=1e-5)
