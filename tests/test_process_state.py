"""Ctrl-C, a user's PyTensor settings, and sampler options."""

import signal
import time

import numpy as np
import pytensor
import pytest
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
