"""Ctrl-C, other libraries' settings, other processes, and what a fit leaves in memory."""

import gc
import signal
import subprocess
import sys
import threading
import time
import weakref

import arviz as az
import numpy as np
import pandas as pd
import pytensor
import pytest
import xarray as xr
from closed_form import Weibull, study

import gantr_pymc as gantr
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.workflow.refits import run_refits

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")]
SHORT = {"draws": 20, "tune": 20, "chains": 1, "random_seed": 0, "progressbar": False}


@pytest.fixture(autouse=True)
def keyboard():
    """A process that is started in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press():
    signal.raise_signal(signal.SIGINT)


def disguise():
    """As compiled code does."""
    try:
        press()
    except KeyboardInterrupt as error:
        raise SystemError("returned a result with an exception set") from error


def swallow():
    """As samplers do."""
    try:
        press()
    except KeyboardInterrupt:
        return


@pytest.mark.parametrize("work", [press, disguise, swallow])
def test_ctrl_c_ends_the_call_whatever_a_library_makes_of_it(work):
    with pytest.raises(KeyboardInterrupt), interruptible():
        work()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_work_that_goes_on_regardless_is_interrupted_again():
    finished = []

    def work():
        swallow()
        for _ in range(6000):
            time.sleep(0.01)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt), interruptible():
        work()
    assert not finished


def test_ctrl_c_is_not_taken_for_a_failed_refit():
    reached = []
    with pytest.raises(KeyboardInterrupt):
        run_refits({"first": disguise, "second": lambda: reached.append(1)}, None, False)
    assert not reached


@pytest.mark.parametrize("raised", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_a_programs_own_handler_ends_a_fit_after_some_chains_are_done(sampler, raised):
    calls, once = [], threading.Lock()

    def handler(*_):
        calls.append(1)
        raise raised

    def press_when(late):
        if late and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def progress(chains):
        press_when(chains[1].finished_draws > 100)

    options = {"draws": 20_000, "nuts": {"progress_callback": progress, "progress_rate": 1}}
    if sampler == "pymc":
        options = {"draws": 50, "callback": lambda trace, draw: press_when(draw.chain == 1)}
    options = SHORT | options | {"chains": 40, "cores": 1, "nuts_sampler": sampler}
    signal.signal(signal.SIGINT, handler)
    with pytest.raises(raised):
        Weibull("Surv(time, event) ~ 1", study(40)).fit(**options)
    assert (calls, signal.getsignal(signal.SIGINT)) == ([1], handler)


def test_a_handler_that_raises_nothing_lets_the_work_go_on():
    calls = []
    signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    with interruptible():
        press()
        press()
    assert calls == [1, 1]


@pytest.mark.parametrize("kind", [gantr.GANTR, gantr.BetaStacy, gantr.GPHazard])
def test_single_precision_in_pytensor_changes_no_prior_curve(kind, veteran):
    def curves():
        model = kind("Surv(time, event) ~ celltype + karno", veteran)
        return (
            gantr.prior_predictive(model, 5, random_seed=0).survival_at(veteran[:3], [30, 90]).draws
        )

    expected = curves()
    with pytensor.config.change_flags(floatX="float32"):
        np.testing.assert_allclose(curves(), expected, rtol=1e-12)


@pytest.mark.parametrize("options", [{"method": "map", "draws": 20, "random_seed": 0}, SHORT])
def test_nor_a_fit(options, veteran):
    def curves():
        fit = gantr.GANTR("Surv(time, event) ~ celltype + karno", veteran).fit(**options)
        return fit.survival_at(veteran[:3], [30, 90]).summary()

    expected = curves()
    with pytensor.config.change_flags(floatX="float32"):
        np.testing.assert_allclose(curves(), expected, rtol=1e-12)


ODD_ARVIZ = {
    "data.index_origin": 1,
    "data.sample_dims": ["sample"],
    "data.save_warmup": True,
    "plot.backend": "none",
    "plot.max_subplots": 1,
    "stats.ci_kind": "hdi",
    "stats.ci_prob": 0.5,
    "stats.ic_compare_method": "pseudo-bma",
    "stats.ic_pointwise": False,
    "stats.ic_scale": "deviance",
    "stats.round_to": 0,
}


@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_arviz_s_own_settings_change_nothing(sampler, tmp_path):
    def results():
        model = Weibull("Surv(time, event) ~ age", study(40))
        options = SHORT | {"draws": 100, "chains": 2, "nuts_sampler": sampler}
        fit, other = model.fit(**options), model.with_priors({"rate": 0.3}).fit(**options)
        fit.report(tmp_path / "fit.html")
        prior = gantr.prior_predictive(model, 5, random_seed=0)
        return [
            fit.summary(),
            fit.diagnose().table(),
            fit.sensitivity(),
            fit.idata["sample_stats"]["lp"].to_pandas(),
            gantr.compare_loo({"free": fit, "fixed": other}),
            model.fit("map", draws=20, random_seed=0).summary(),
            prior.survival_at(gantr.standardise(), 1).summary(),
        ]

    expected = results()
    with az.rc_context(ODD_ARVIZ), xr.set_options(arithmetic_broadcast=False):
        before, found = az.rcParams.copy(), results()
        assert az.rcParams.copy() == before
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair)


@pytest.mark.parametrize("options", [{"method": "map", "draws": 20, "random_seed": 0}, SHORT])
def test_a_fit_that_is_dropped_frees_its_model(options, veteran):
    fit = gantr.GANTR("Surv(time, event) ~ celltype + karno", veteran).fit(**options)
    held = [fit.model, fit.model.pymc_model, fit.model.sample.rows.matrix]
    held += [x.get_value(borrow=True) for x in fit.model.pymc_model.data_vars]
    references = [*map(weakref.ref, held)]
    del fit, held
    gc.collect()
    assert not any(each() is not None for each in references)


CUT_POINT = """
import gantr_pymc as gantr
data = gantr.datasets.competing_risks(40, random_seed=0)
model = gantr.GANTR("Surv(time, event) ~ z", data, regression=gantr.Threshold(), recipe="paper")
short = {"draws": 20, "tune": 20, "chains": 2, "cores": 2, "random_seed": 1, "progressbar": False}
"""
IN_DASK = """
if __name__ == "__main__":
    import joblib, dask.distributed
    cluster = dask.distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address=None)
    with cluster, joblib.parallel_config(backend="dask"):
        print(gantr.cross_validate(model, 2, n_jobs=2, **short) and "done")
"""


@pytest.mark.parametrize(
    "ending",
    [
        "print('done')\nmodel.fit(**short)",
        "print(gantr.cross_validate(model, 2, n_jobs=2, **short) and 'done')",
        IN_DASK,
    ],
    ids=["script", "joblib", "dask"],
)
def test_a_cut_point_is_fitted_once_in_a_plain_script_or_in_workers(ending, tmp_path):
    (script := tmp_path / "script.py").write_text(CUT_POINT + ending)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert "Error" not in done.stderr
