import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from gantr_pymc.inference.checks import check_chains, check_sampler, sticks
from gantr_pymc.results.diagnostics import Diagnosis

NOISE = np.random.default_rng(0).normal(size=(4, 1000))
STICKY = lfilter([1], [1, -0.99], NOISE)


def draws(**variables):
    return xr.Dataset({name: (("chain", "draw"), values) for name, values in variables.items()})


def failed(checks):
    return [check.name for check in checks if not check.passed]


def test_independent_draws_pass_with_the_textbook_error():
    checks = check_chains("curves", draws(x=0.1 * NOISE, fixed=0 * NOISE), on_unit_scale=True)
    assert failed(checks) == []
    # The effective size of 4,000 independent draws is itself estimated to about 5%.
    assert checks[-1].value == pytest.approx(0.1 / np.sqrt(4000), rel=4 * 0.05 / 2)


@pytest.mark.parametrize("scale", [1, 1e-20])
def test_slow_chains_fail_on_any_scale_and_are_named(scale):
    checks = check_chains("parameters", draws(quick=NOISE, slow=scale * STICKY))
    assert len(failed(checks)) == 4
    assert "The worst is in slow" in Diagnosis(tuple(checks)).verdict


def test_tail_ess_is_that_of_the_reported_quantiles():
    values = lfilter([1], [1, -0.5], NOISE)
    [tail] = [check for check in check_chains("x", draws(x=values)) if "Tail" in check.name]
    ends = [az.ess(values, method="quantile", prob=prob) for prob in (0.025, 0.975)]
    assert tail.value == pytest.approx(min(ends))
    assert tail.value != pytest.approx(az.ess(values, method="tail", prob=(0.05, 0.95)))


def test_a_chain_that_rests_in_a_tail_sticks_and_a_short_one_does_not():
    resting = NOISE.copy()
    resting[0, 500:550] = 3.0
    assert sticks(np.dstack([NOISE, resting]))
    assert not sticks(NOISE[..., None])
    assert not sticks(NOISE[:, :50, None])


def test_undefined_draws_fail():
    assert failed(check_chains("curves", draws(x=np.where(NOISE > 3, np.nan, NOISE))))


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ({"diverging": NOISE > 3}, "Divergences"),
        ({"reached_max_treedepth": NOISE > 1}, "Share of draws at the deepest tree"),
        ({"energy": STICKY}, "Energy mixing (E-BFMI)"),
    ],
)
def test_each_fault_of_the_sampler_fails_its_own_check(fault, name):
    sound = {"diverging": NOISE > 9, "reached_max_treedepth": NOISE > 9, "energy": NOISE}
    assert failed(check_sampler(draws(**sound | fault))) == [name]


def test_a_real_fit_gets_every_check(veteran_fit):
    names = " ".join(veteran_fit.diagnose().table().index)
    kinds = ("R-hat", "Bulk ESS", "Tail ESS", "Monte Carlo error")
    wanted = [f"{kind} of {what}" for kind in kinds for what in ("parameters", "curves")]
    wanted += ["Divergences", "deepest tree", "Energy", "node error"]
    assert [name for name in wanted if name not in names] == []
