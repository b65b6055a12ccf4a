"""Five public data sets: against R's survival package, and through every part of the workflow."""

import pickle
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gantr_pymc as gantr
from gantr_pymc.gantr import structure

pytestmark = pytest.mark.slow

QUIET = {"random_seed": 1, "progressbar": False}
MODELS = {
    "heart": ("Surv(start, stop, event) ~ age + year + surgery + transplant", {"id": "id"}),
    "cgd": ("Surv(start, stop, event) ~ I(treat == 'interferon')", {"id": "id", "recurrent": True}),
    "rats": ("Surv(time, event) ~ rx + sex + (1 | litter)", {}),
    "transplant": ("Causes(time, status, censored='censored') ~ sex + (1 | year)", {}),
    "bcdeter": ("Interval(left, right) ~ treat", {}),
}
BY = {"heart": "transplant", "cgd": "treat", "rats": "rx", "transplant": "sex", "bcdeter": "treat"}


@cache
def fitted(name, method="nuts", risks=None):
    formula, options = MODELS[name]
    model = gantr.GANTR(formula, gantr.datasets.load(name), risks=risks, **options)
    return model.fit(method, **QUIET)


def contrast(fit, name):
    groups, outcome = gantr.standardise(BY[name]), fit.model.sample.outcome
    if outcome.causes:
        return fit.cumulative_incidence(groups, 365, cause="death").difference()
    return (fit.mean_count if outcome.recurrent else fit.rmst)(
        groups, outcome.end * 0.8
    ).difference()


@pytest.mark.parametrize("method", ["nuts", "map"])
@pytest.mark.parametrize(
    ("name", "theirs", "errors"),
    [
        ("heart", [0.0272, -0.146, -0.637, -0.010], [0.0137, 0.070, 0.367, 0.314]),
        ("cgd", [-1.01], [0.30]),
        ("rats", [0.79, -3.10], [0.31, 0.74]),
        ("bcdeter", [0.95], [0.28]),
    ],
)
def test_coefficients_are_within_half_a_standard_error_of_r_s(name, theirs, errors, method):
    fit = fitted(name, method, risks=1)
    assert fit.diagnose().passed
    ours = fit.summary().filter(like="beta", axis=0).iloc[:, 0]
    assert np.all(abs(ours - theirs) < np.divide(errors, 2))


@pytest.mark.parametrize("method", ["nuts", "map"])
def test_incidences_are_within_a_standard_error_of_aalen_johansen(method):
    fit, times = fitted("transplant", method), [30, 180, 730]
    for cause, theirs, errors in [
        ("transplant", [0.121, 0.540, 0.789], [0.012, 0.018, 0.015]),
        ("death", [0.024, 0.058, 0.080], [0.005, 0.008, 0.010]),
    ]:
        ours = fit.cumulative_incidence(gantr.standardise(), times, cause=cause).summary()
        assert np.all(abs(ours["estimate"] - theirs) < errors)


def test_the_bands_hold_turnbull_s_values():
    table = fitted("bcdeter").survival_at(gantr.standardise("treat"), [10, 22, 28, 42]).summary()
    theirs = [0.83, 0.76, 0.67, 0.47, 0.92, 0.46, 0.33, 0.11]
    assert np.all((table["lower"] < theirs) & (table["upper"] > theirs))


def test_mean_counts_are_near_nelson_aalen():
    table = fitted("cgd").mean_count(gantr.standardise("treat"), 300).summary()
    data = gantr.datasets.load("cgd")
    for treat, rows in data.groupby("treat"):
        times = rows["stop"][(rows["event"] == 1) & (rows["stop"] <= 300)]
        theirs = sum(1 / ((rows["start"] < t) & (t <= rows["stop"])).sum() for t in times)
        ours = table.loc[treat].iloc[0]
        assert abs(ours["estimate"] - theirs) < ours["sd"]


@pytest.mark.parametrize("name", MODELS)
class TestEveryPart:
    def test_both_methods_pass_and_agree(self, name):
        fits = [fitted(name, method) for method in ("nuts", "map")]
        assert [fit.diagnose().failures for fit in fits] == ["", ""]
        nuts, mode = (contrast(fit, name).summary().iloc[0] for fit in fits)
        assert abs(nuts["estimate"] - mode["estimate"]) < nuts["sd"] / 2

    @pytest.mark.filterwarnings("ignore:LOO is unreliable", "ignore:Estimated shape parameter")
    def test_loo_goes_by_subject(self, name):
        fit = fitted(name)
        subjects = {"heart": 103, "cgd": 128, "rats": 300, "transplant": 795, "bcdeter": 95}[name]
        ours, arviz = fit.loo(), az.loo(fit.idata)
        assert ours.n_data_points == arviz.n_data_points == subjects
        assert ours.elpd == pytest.approx(arviz.elpd, abs=0.1)

    @pytest.mark.parametrize("method", ["nuts", "map"])
    def test_a_saved_fit_opens_whole(self, name, method, tmp_path):
        fit = fitted(name, method)
        fit.save(tmp_path / "fit.nc")
        for loaded in (gantr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
            assert_array_equal(contrast(loaded, name).draws, contrast(fit, name).draws)
            assert (repr(loaded), repr(loaded.model)) == (repr(fit), repr(fit.model))
            assert loaded.diagnose() == fit.diagnose()

    def test_the_report_and_the_plots(self, name, tmp_path):
        fit = fitted(name)
        fit.report(tmp_path / "report.html", by=BY[name], estimands=contrast(fit, name))
        plain = {"cgd": "Nelson-Aalen", "transplant": "Aalen-Johansen", "bcdeter": "Turnbull"}
        assert plain.get(name, "Kaplan-Meier") in (tmp_path / "report.html").read_text()
        assert len(fit.plot_hazard(BY[name]).axes[0].lines) == 2

    def test_sensitivity(self, name):
        assert np.isfinite(fitted(name).sensitivity(contrast(fitted(name), name))["prior"]).all()
        fit, changes = fitted(name, "map"), {"proportional": {"risks": 1}}
        study = fit.scenarios(changes, lambda fit: contrast(fit, name), progressbar=False)
        assert len(set(study.summary()["estimate"])) == 2

    def test_cross_validation_prefers_a_model_to_one_with_three_times_its_hazard(self, name):
        fit, everyone = fitted(name, "map"), gantr.standardise()

        def wrong(training, test, times):
            def mean(ask, **options):
                return ask(everyone, times, **options).summary()["estimate"].to_numpy()

            counts = fit.model.sample.outcome.recurrent
            curve = np.exp(-3 * mean(fit.mean_count)) if counts else mean(fit.survival_at) ** 3
            if causes := fit.model.causes:
                each = np.array([mean(fit.cumulative_incidence, cause=x) for x in causes])
                curve = (1 - curve) * each / each.sum(axis=0)
            return np.broadcast_to(curve, (len(test), *curve.shape))

        both = gantr.compare({"wrong": wrong, "ours": fit}, 3, **QUIET)
        table = both.summary()
        assert table.loc["wrong", "log_score_diff"] < -2 * table.loc["wrong", "log_score_diff_se"]
        assert len(both.plot().axes) == len(table.filter(like="_diff_se").columns)


def test_a_file_holds_no_subject_s_name(tmp_path):
    data = gantr.datasets.load("heart").assign(id=lambda x: "NHS " + x["id"].astype(str))
    fit = fitted("heart", "map").model.replace(data=data).fit("map", **QUIET)
    for keep, kept in [((), False), ("id", True)]:
        fit.save(tmp_path / "fit.nc", keep=keep)
        assert (b"NHS" in (tmp_path / "fit.nc").read_bytes()) == kept
        assert_allclose(
            *(contrast(x, "heart").draws for x in (fit, gantr.load(tmp_path / "fit.nc")))
        )


def test_curves_of_subjects_who_change_follow_their_kaplan_meier():
    fit = fitted("heart")
    for ax_line, (_, rows) in zip(
        [x for x in fit.plot_survival("transplant").axes[0].lines if x.get_linewidth() == 2],
        gantr.datasets.load("heart").groupby("transplant"),
        strict=True,
    ):
        theirs = gantr.kaplan_meier(rows["stop"], rows["event"], rows["start"])
        lower, upper = theirs.confidence(100, 0.68)[1:]
        assert lower < np.interp(100, *ax_line.get_data()) < upper


def test_causes_with_changing_covariates():
    data = gantr.datasets.load("heart")
    data["status"] = data["event"] * (1 + data["id"] % 2)
    model = gantr.GANTR("Causes(start, stop, status, censored=0) ~ age + transplant", data, id="id")
    fit = model.fit("map", **QUIET)
    history = pd.DataFrame(
        {"id": 1, "start": [0, 50], "stop": [50, 99], "age": 50, "transplant": [0, 1]}
    )
    early, late = fit.cumulative_incidence(history, [50, 300], cause=1).draws[0, :, 0].T
    assert_allclose(
        early, fit.cumulative_incidence(history[:1], 50, cause=1).draws[0, :, 0, 0], atol=2e-3
    )
    assert np.all(late >= early)
    for by, panels in (None, 1), ("transplant", len(fit.model.causes)):
        axes = fit.plot_incidence(by).axes
        assert [len(ax.collections) for ax in axes] == [2 if by else len(fit.model.causes)] * panels
        assert axes[0].texts[0].get_text() == "At risk"
    assert np.isfinite(gantr.cross_validate(fit, 2, **QUIET).summary()).all(axis=None)


@pytest.mark.parametrize("name", ["transplant", "bcdeter", "cgd"])
def test_a_saved_fit_outlives_a_change_of_defaults(name, tmp_path, monkeypatch):
    fit = fitted(name, "map")
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(structure, "_SIZES", ((0, 3),))
    loaded = gantr.load(tmp_path / "fit.nc")
    assert "The defaults are as saved" in repr(loaded.model)
    assert_array_equal(contrast(loaded, name).draws, contrast(fit, name).draws)
    again = loaded.model.with_priors({"spline": 0.5}).fit(
        **loaded.refit_options(), progressbar=False
    )
    assert_allclose(again.summary()["mode"], fit.summary()["mode"], atol=1e-3)
