import literal
import mpmath as mp
import numba
import numpy as np
import pytest
from scipy import special

from gantr_pymc.backend import elementary
from gantr_pymc.backend.lanes import WIDTH, load, store
from gantr_pymc.kernel.jumps import empty_jump, weigh_jump
from gantr_pymc.kernel.risk_sets import link_rows
from gantr_pymc.kernel.timeline import lay_out


@numba.njit
def weigh(line, lowered):
    jump = empty_jump(line.offsets, 1)
    return weigh_jump(line, 0, np.zeros((1, 1)), lowered, jump), jump


def integrate(a, copies, lowered=False):
    """log J with b = 1, the moments of z, and one event's slope for each row."""
    zeros, one = np.zeros(len(a), int), np.ones((1, 1))
    sets = link_rows(zeros, zeros, zeros == 0, copies, zeros[:1])
    log_j, jump = weigh(lay_out(a[None], one[None], one, one, one, 1.0, 1.0, sets), lowered)
    return (log_j, jump.mean[0, 0], jump.second[0, 0]), jump.slopes[0, :, 0]


LARGE = pytest.param([400], marks=pytest.mark.slow)


@pytest.mark.parametrize("copies", [[2], [1, 1], [1, 1, 1], [1, 4], [20], [3, 30], LARGE], ids=str)
def test_ties_match_lemma_1_from_a_sliver_of_the_risk_set_to_all_of_it(copies):
    rng = np.random.default_rng(0)
    copies = np.array(copies, float)
    for share in np.r_[10.0 ** np.arange(-7, 10, 2), np.geomspace(0.02, 20, 16)]:
        a = share / copies.sum() * rng.lognormal(0, 1, len(copies))
        (log_j, mean, second), slopes = integrate(a, copies)
        # The terms cancel down to about the product of the rates.
        digits = 50 + int(copies.sum() * (1 + max(-np.log10(a.min()), 0)))
        with mp.workdps(digits):
            terms, value = (
                list(literal.lemma_1(1, a, copies)),
                literal.tie_integral(1, a, copies, digits),
            )
            first = -mp.fsum(factor / total for factor, total, _ in terms)
            curve = -mp.fsum(factor / total**2 for factor, total, _ in terms)
            slope = mp.fsum(factor * taken[0] / total for factor, total, taken in terms)
            assert log_j == pytest.approx(float(mp.log(value)), rel=1e-10, abs=1e-10)
            assert mean == pytest.approx(float(first / value), rel=1e-8)
            assert second == pytest.approx(float(curve / value), rel=1e-7)
            expected = float(a[0] * slope / value)
            assert copies[0] * slopes[0] * a[0] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("lowered", [False, True])
@pytest.mark.parametrize("spread", [0.0, 0.5, 2.0])
def test_ties_of_many_rows_match_a_fine_trapezoid_rule(spread, lowered):
    rng = np.random.default_rng(1)
    for share in (0.01, 0.5, 3.0, 100.0, 1e6):
        copies = rng.integers(1, 3, 600).astype(float)
        a = share / copies.sum() * rng.lognormal(0, spread, len(copies))
        u = np.arange(-9, 8, 0.002)
        z = np.exp(u)
        chances = -np.expm1(-np.outer(z, a))
        logs = np.log(chances) @ copies - z - lowered * u
        (log_j, *moments), slopes = integrate(a, copies, lowered)
        weights = special.softmax(logs)
        assert log_j == pytest.approx(special.logsumexp(logs) + np.log(0.002), rel=1e-10, abs=1e-7)
        np.testing.assert_allclose(moments, [weights @ z, weights @ z**2], rtol=1e-7)
        np.testing.assert_allclose(a * slopes, a * ((weights * z) @ (1 / chances - 1)), atol=1e-8)


@numba.njit
def apply_all(x):
    out = np.empty((4, len(x), WIDTH))
    for row in range(len(x)):
        value = load(x, (row,))
        store(out, (0, row), elementary.log(value))
        store(out, (1, row), elementary.log1p(value))
        store(out, (2, row), elementary.exp(0.0 - value))
        store(out, (3, row), elementary.expm1(value))
    return out


def test_elementary_functions_match_numpy():
    x = np.geomspace(1e-30, 590, 100 * WIDTH).reshape(-1, WIDTH)
    expected = [np.log(x), np.log1p(x), np.exp(-x), np.expm1(x)]
    np.testing.assert_allclose(apply_all(x), expected, rtol=2e-15)


@pytest.mark.parametrize("name", ["exp", "log", "expm1"])
@pytest.mark.parametrize("odd", [1.0, 0.0, -1.0, 1e-310, 709.5, -740.0, np.inf, -np.inf, np.nan])
def test_whole_arrays_match_numpy_whatever_they_hold(odd, name):
    x = np.linspace(0.1, 30, 2 * WIDTH + 3)
    x[[3, -1]] = odd
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    found = elementary.apply(getattr(elementary, name.upper()), x, np.empty_like(x))
    np.testing.assert_allclose(found, expected, rtol=2e-15)
