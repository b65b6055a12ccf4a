"""The samplers' options, and what they make of models that they cannot simply sample."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from closed_form import Weibull, study
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.raise_op import Assert, CheckAndRaise

import gantr_pymc as gantr
from gantr_pymc.backend import nutpie_bridge
from gantr_pymc.backend.graphs import as_data
from gantr_pymc.inference import nuts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")]
SHORT = {"draws": 20, "tune": 20, "chains": 1, "random_seed": 0, "progressbar": False}
PLAIN = "Surv(time, event) ~ 1"


def test_an_option_never_switches_the_sampler_in_silence():
    model = Weibull("Surv(time, event) ~ 1", study(40))

    def library(**options):
        return model.fit(**SHORT, **options).idata["posterior"].attrs["inference_library"]

    assert library(initvals={"rate": 0.5}, cores=None) == "nutpie"
    with pytest.warns(UserWarning, match=r"takes \['init'\] here, so it runs in place of nutpie"):
        assert library(init="adapt_diag") == "pymc"
    with pytest.raises(ValueError, match=r"nutpie cannot take \['init'\]"):
        library(init="adapt_diag", nuts_sampler="nutpie")
    with pytest.raises(ValueError, match="target_accept once"):
        library(target_accept=0.99, nuts={"target_accept": 0.8})
    with pytest.raises(ValueError, match="max_tredepth"):
        library(nuts={"max_tredepth": 12})


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 10**9},
        {"tune": 10**9},
        {"chains": 10**6},
        {"draws": 500_000},
        {"method": "map", "starts": 10**9},
        {"random_seed": -1},
        {"random_seed": 1.5},
    ],
)
def test_options_past_a_limit_are_refused(options):
    with pytest.raises(ValueError, match=r"whole number|the limit is"):
        Weibull("Surv(time, event) ~ 1", study(40)).fit(**options)


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro"])
@pytest.mark.parametrize("name", ["seed", "chains", "draws", "tune", "num_draws", "num_chains"])
def test_nuts_cannot_hold_what_belongs_to_the_run(name, sampler):
    with pytest.raises(ValueError, match=f"'{name}' does not belong in nuts="):
        Weibull(PLAIN, study(40)).fit(nuts={name: 10**7}, nuts_sampler=sampler)


@pytest.mark.parametrize(
    "setting", [{"blocking": False}, {"sampler": "mclmc"}, {"maxdepth": -1}, {"maxdepth": "ten"}]
)
def test_a_setting_that_nutpie_cannot_use_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Weibull(PLAIN, study(40)).fit(nuts=setting)


@pytest.mark.parametrize("setting", [{"max_tredepth": 3}, {"maxdepth": 3}, {"max_treedepth": 0}])
def test_so_is_one_that_pymc_cannot(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Weibull(PLAIN, study(40)).fit(nuts=setting, nuts_sampler="pymc")


def test_pymc_s_sampler_sees_an_edit_to_a_user_s_op():
    def centre(shift):
        class Shifted(InPython):
            def pullback(self, inputs, outputs, cotangents):
                return cotangents

            def perform(self, node, inputs, outputs):
                outputs[0][0] = np.asarray(inputs[0] - shift)

        register_funcify_default_op_cache_key(Shifted)(
            lambda op, **_: numba_njit(lambda x: np.asarray(x - shift))
        )

        class Pulled(Weibull):
            def log_likelihood(self, variables):
                pull = 50 * Shifted()(pm.Normal("z", 0, 10)) ** 2
                return super().log_likelihood(variables) - pull

        fit = Pulled(PLAIN, study(40)).fit(**SHORT | {"tune": 200}, nuts_sampler="pymc")
        return fit.posterior.draws["z"].mean().item()

    assert [round(centre(shift)) for shift in (1.0, 3.0)] == [1, 3]


def test_a_fault_inside_nutpie_is_not_blamed_on_the_settings(monkeypatch):
    monkeypatch.setattr(nutpie_bridge.CompiledPyMCModel, "_make_model", lambda self, _: self.gone)
    with pytest.raises(AttributeError, match="gone"):
        Weibull(PLAIN, study(40)).fit(**SHORT)


class InPython(pt.basic.Op):
    __props__, itypes, otypes = (), (pt.dscalar,), (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        if inputs[0] > 0.55:
            raise ArithmeticError("too high")
        outputs[0][0] = np.zeros(())

    def pullback(self, inputs, outputs, cotangents):
        return [0 * cotangents[0]]


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("options", [{}, {"initvals": {"rate": 0.3}}])
@pytest.mark.parametrize(
    ("guard", "raised"),
    [
        (lambda rate: Assert("too high")(0 * rate + 1, rate < 0.55), AssertionError),
        (lambda rate: CheckAndRaise(ValueError, "too high")(rate, rate < 0.55), ValueError),
        (InPython(), ArithmeticError),
    ],
)
def test_an_error_in_the_density_is_raised_as_it_is(guard, raised, options):
    class Guarded(Weibull):
        def log_likelihood(self, variables):
            return super().log_likelihood(variables) + guard(variables["rate"])

    with pytest.raises(raised, match="too high"):
        Guarded(PLAIN, study(40)).fit(**SHORT | {"draws": 500, "chains": 2}, **options)


def test_a_discrete_variable_is_sampled_by_pymc_and_refused_by_name_elsewhere():
    class Switched(Weibull):
        def log_likelihood(self, variables):
            return super().log_likelihood(variables) + as_data(np.log(3)) * pm.Bernoulli("on", 0.5)

    model = Switched(PLAIN, study(40))
    on = model.fit(random_seed=1, progressbar=False).idata["internal"]["on"]
    assert on.mean() == pytest.approx(0.75, abs=4 * az.mcse(on.astype(float)).item())
    for options in {"method": "map"}, {"nuts_sampler": "nutpie"}, {"nuts_sampler": "numpyro"}:
        with pytest.raises(ValueError, match=r"'on' is discrete|discrete variable, such as 'on'"):
            model.fit(**options)


def test_a_fit_keeps_and_shows_the_runs_that_it_discarded(monkeypatch, tmp_path):
    model = Weibull(PLAIN, study(40))
    assert model.fit(random_seed=1, progressbar=False).discarded == ()
    monkeypatch.setattr(nuts, "sticks", lambda points: True)
    fit = model.fit(random_seed=1, progressbar=False)
    [line] = fit.discarded
    assert "tune=150 and target_accept=0.8 was discarded, because it stuck" in line
    assert fit.idata["posterior"].attrs["target_accept"] == 0.95
    fit.save(tmp_path / "fit.nc")
    fit.report(tmp_path / "fit.html")
    assert line in repr(gantr.load(tmp_path / "fit.nc", classes=[Weibull]))
    assert line in (tmp_path / "fit.html").read_text()


FLAT = {"rate": gantr.Prior("Uniform", lower=0, upper=3)}


@pytest.mark.parametrize(
    ("priors", "draws", "chains"), [(FLAT, 200, 2), (None, 4, 1), (None, 10, 2), (FLAT, 13, 2)]
)
def test_a_flat_prior_or_few_draws_still_give_every_result(priors, draws, chains, tmp_path):
    fit = Weibull(PLAIN, study(40), priors=priors).fit(**SHORT | {"draws": draws, "chains": chains})
    found = fit.sensitivity()
    assert found["likelihood"].item() > 0
    assert (found["prior"].item() == 0) == (priors is FLAT)
    scores = fit.loo()
    assert np.isfinite(scores.elpd)
    assert scores.warning == (draws < 200)
    fit.plot_sensitivity()
    fit.report(tmp_path / "fit.html")
