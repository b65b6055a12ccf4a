"""What a fit takes for speed, against the exact forms."""

import numpy as np
import pytest
from cases import problem

from gantr_pymc.data import read_arrays
from gantr_pymc.gantr.likelihood.marginal import break_points
from gantr_pymc.kernel.expectations import leave_one_out, log_mean_survival
from gantr_pymc.kernel.jumps import empty_jump
from gantr_pymc.kernel.likelihood import log_likelihood
from gantr_pymc.kernel.moments import increment_moments
from gantr_pymc.kernel.paths import draw_steps
from gantr_pymc.kernel.timeline import lay_out

# Three risks take turns at two coordinates.
CUTS, PROFILE = [0.5, 1.0], np.array([[1.0, 0.3, 0.0], [0.4, 1.0, 0.2], [0.0, 0.6, 1.5]])


def arguments(given, alpha, weights=None):
    outcome = read_arrays(given["time"], given["event"], given["entry"], weights)
    points, sets = break_points(outcome, CUTS)
    base = np.diff(points, prepend=0)[:, None], np.ones((len(points), 1))
    scores = given["scores"].reshape(1, -1, 3)[..., :2].copy()
    return given["rates"].T.copy(), scores, *base, PROFILE, alpha, alpha, sets


@pytest.mark.parametrize("alpha", [0.5, 3000.0])
@pytest.mark.parametrize("shape", [{}, {"entry": True}, {"ties": True}], ids=str)
def test_quick_paths_have_theorem_1s_means_and_covariances(shape, alpha):
    *values, sets = arguments(problem(0, n=1500, d=3, nodes=6, **shape), alpha)
    line, draws = lay_out(*values, sets), 4000
    means, covariances, _ = increment_moments(line, empty_jump(line.offsets, len(line.nodes)))
    cell = np.arange(len(means)) * 3 // len(means)
    steps, rng = np.zeros((draws, 3, 3)), np.random.default_rng(0)
    stacked = tuple(np.repeat([each], 500, axis=0) for each in values)
    for part in np.split(steps, draws // 500):
        draw_steps(stacked, sets, np.stack([cell, cell]), part, rng)
    for at in range(3):
        gaps = steps[:, at] - means[cell == at].sum(axis=0)
        excess = gaps[:, :, None] * gaps[:, None] - covariances[cell == at].sum(axis=0)
        for errors in (gaps, excess):
            assert (np.abs(errors.mean(axis=0)) <= 4.5 * errors.std(axis=0) / np.sqrt(draws)).all()


@pytest.mark.parametrize("n", [30, 200, 1000])
@pytest.mark.parametrize("entry", [False, True])
def test_leaving_one_out_of_heavy_ties_matches_two_likelihoods(n, entry):
    given = problem(1, n=n, d=3, ties=True, entry=entry)
    whole = arguments(given, 2.0)
    exact, quick = (leave_one_out(lay_out(*whole), whole[0], whole[-1], x) for x in (0.0, 0.04))
    for row in np.argsort(given["time"])[np.linspace(0, n - 1, 12).astype(int)]:
        rest = arguments(given, 2.0, weights=np.arange(n) != row)
        expected = log_likelihood(*whole)[0] - log_likelihood(*rest)[0]
        assert exact[row] == pytest.approx(expected, rel=1e-7, abs=1e-8)
        assert quick[row] == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("n", [30, 200, 1000])
def test_mean_curves_under_heavy_ties_stay_within_a_thousandth(n):
    whole = arguments(problem(2, n=n, d=3, ties=True), 2.0)
    line = lay_out(*whole)
    asked = line, whole[0][:, :30].copy(), np.arange(len(line.piece)), len(line.piece)
    exact, quick = (np.exp(log_mean_survival(*asked, x)) for x in (0.0, 0.04))
    assert 0 < np.abs(quick - exact).max() < 1e-3


def test_huge_rates_that_enter_late_leave_the_small_ones_whole():
    given = problem(3, n=60, d=3, entry=True)
    given["rates"] *= np.where(given["entry"] > 0.2, 1e9, 1e-9)[:, None]
    *values, sets = arguments(given, 1.0)
    points = np.arange(len(sets.piece))[:, None]
    expected = ((sets.start <= points) & (points < sets.stop)) @ given["rates"][:, 1]
    np.testing.assert_allclose(lay_out(*values, sets).plain[1], expected, rtol=1e-11, atol=1e-20)
