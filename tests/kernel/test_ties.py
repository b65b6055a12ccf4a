import literal
import mpmath as mp
import numba
import numpy as np
import pytest

from gantr_pymc.kernel import elementary
from gantr_pymc.kernel.lanes import WIDTH, load, splat, store
from gantr_pymc.kernel.ties import WORK_ROWS, tie_integral


@numba.njit
def integrate(b, a, copies):
    slopes, results = np.empty(a.shape), np.empty((3, WIDTH))
    log_j, mean, second = tie_integral(splat(b), a, copies, slopes, np.empty((WORK_ROWS, WIDTH)))
    store(results, (0,), log_j)
    store(results, (1,), mean)
    store(results, (2,), second)
    return results[:, 0], slopes[:, 0]


LARGE = pytest.param([400], marks=pytest.mark.slow)


@pytest.mark.parametrize("copies", [[2], [1, 1], [1, 1, 1], [1, 4], [20], [3, 30], LARGE], ids=str)
def test_ties_match_lemma_1_from_a_sliver_of_the_risk_set_to_all_of_it(copies):
    rng = np.random.default_rng(0)
    copies = np.array(copies, float)
    for share in np.r_[10.0 ** np.arange(-7, 10, 2), np.geomspace(0.02, 20, 16)]:
        a = share / copies.sum() * rng.lognormal(0, 1, len(copies))
        (log_j, mean, second), slopes = integrate(1.0, np.repeat(a[:, None], WIDTH, 1), copies)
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
            assert slopes[0] * a[0] == pytest.approx(float(a[0] * slope / value), rel=1e-8)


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
