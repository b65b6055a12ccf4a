"""A default fit of every family converges, and ArviZ's plain calls work on it."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from closed_form import Weibull, study

import gantr_pymc as gantr
from gantr_pymc.core.model import SurvivalModel

KINDS = [
    gantr.GANTR,
    gantr.LDDP,
    gantr.ErlangMixture,
    gantr.BetaStacy,
    gantr.GPHazard,
    gantr.LogisticGP,
]
PLOTS = "trace rank dist energy forest prior_posterior psense_dist psense_quantities"
SAMPLING = {"random_seed": 1, "progressbar": False}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::FutureWarning:arviz"),
    pytest.mark.filterwarnings("ignore:LOO is unreliable", "ignore:Estimated shape"),
]


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: kind.__name__)
def fit(request):
    return request.param("Surv(time, event) ~ arm + karno", gantr.datasets.load("veteran")).fit(
        **SAMPLING
    )


def assert_loo_agrees(fit):
    plain, own = az.loo(fit.idata, pointwise=True), fit.loo()
    assert plain.n_data_points == own.n_data_points
    assert abs(plain.elpd - own.elpd) < 0.1
    # The standard error of an estimate of k from 4,000 draws is about 0.1.
    assert np.abs(plain.pareto_k.values - own.pareto_k.values).mean() < 0.1
    assert abs(plain.pareto_k.max() - own.pareto_k.max()) < 0.1


def test_default_chains_pass_every_check(fit):
    assert fit.diagnose().failures == ""
    assert {"R-hat of curves", "Divergences"} <= set(fit.diagnose().table().index)


def test_the_posterior_is_what_the_summary_shows(fit):
    own = fit.summary().query("sd > 0")
    plain = az.summary(fit.idata, round_to="none")
    assert list(plain.index) == list(own.index)
    np.testing.assert_allclose(plain["mean"], own["mean"])


@pytest.mark.parametrize("name", PLOTS.split())
def test_a_plot_needs_no_options(fit, name):
    assert getattr(az, f"plot_{name}")(fit.idata).viz["figure"].item().axes


def test_a_pair_plot_is_limited_only_by_arviz_s_cap_on_panels(fit):
    few = len(az.summary(fit.idata, kind="stats")) <= 6
    assert az.plot_pair(fit.idata, var_names=None if few else "beta").viz["figure"].item().axes


def test_power_scaling_is_the_fit_s_own(fit):
    parts = ["prior", "likelihood"]
    np.testing.assert_allclose(
        az.psense_summary(fit.idata)[parts], fit.sensitivity()[parts], atol=1.1e-3
    )
    assert len(az.psense_summary(fit.idata, prior_var_names=["beta"])) == len(fit.sensitivity())


def test_loo_is_the_fit_s_own(fit):
    assert_loo_agrees(fit)
    table = az.compare({"one": fit.idata, "other": fit.idata})
    assert table["elpd"].tolist() == pytest.approx([fit.loo().elpd] * 2, abs=5)


@pytest.mark.parametrize("times", ["untied", "heavily tied", "weighted, with entries"])
def test_loo_agrees_whatever_the_ties(times):
    data, options, outcome = study(90), {}, "time, event"
    if times != "untied":
        data["time"] = np.ceil(2 * data["time"])
    if "weighted" in times:
        data["entry"] = np.minimum(data["time"], np.arange(90) % 3) - data["event"] * 0.5
        data["entry"], outcome = data["entry"].clip(0), "entry, time, event"
        options = {"weights": 1 + np.arange(90) % 2}
    assert_loo_agrees(gantr.GANTR(f"Surv({outcome}) ~ arm + age", data, **options).fit(**SAMPLING))


def test_the_prior_group_is_the_prior(veteran_fit):
    logs = veteran_fit.idata["prior"]["log_alpha"].values
    assert abs(logs.mean() - 3) < 4 * 3 / np.sqrt(logs.size)
    assert veteran_fit.idata["prior"]["beta"].shape == (1, 1000, 6)


def test_terms_are_made_only_when_read_and_go_into_a_file(monkeypatch, tmp_path):
    calls, terms = [], Weibull.leave_one_out
    monkeypatch.setattr(Weibull, "leave_one_out", lambda *given: calls.append(1) or terms(*given))
    data = study(40).set_index(["arm", "age"], drop=False)
    idata = Weibull("Surv(time, event) ~ arm", data).fit(**SAMPLING).idata
    az.summary(idata), az.plot_trace(idata), repr(idata)
    assert not calls
    idata.to_netcdf(tmp_path / "idata.nc")
    assert az.loo(xr.load_datatree(tmp_path / "idata.nc")).elpd == az.loo(idata).elpd
    assert len(calls) == 1


@pytest.mark.parametrize("reason", ["too many", "none"])
def test_loo_fails_where_there_are_no_terms_but_power_scaling_works(reason, monkeypatch):
    if reason == "none":
        monkeypatch.setattr(Weibull, "leave_one_out", SurvivalModel.leave_one_out)
    else:
        monkeypatch.setattr("gantr_pymc.workflow.arviz_groups.MOST_TERMS", 1000)
    fit = Weibull("Surv(time, event) ~ arm", study(40)).fit(**SAMPLING)
    for tree in fit.idata, fit.idata_for(fit.rmst(gantr.standardise(), 2)):
        with pytest.raises(TypeError, match="no_terms_for_loo"):
            az.loo(tree)
    assert (
        az.psense_summary(fit.idata)["likelihood"].tolist()
        == fit.sensitivity()["likelihood"].tolist()
    )


def test_neither_a_map_fit_nor_a_saved_file_offers_arviz_a_likelihood(
    veteran_fit, veteran_map, tmp_path
):
    veteran_fit.save(tmp_path / "fit.nc")
    for tree in veteran_map.idata, xr.load_datatree(tmp_path / "fit.nc"):
        with pytest.raises(TypeError, match="log likelihood not found"):
            az.loo(tree)
