import numpy as np
import pytest
from cases import CUTS, power_base, problem, value

import gantr_pymc as gantr
from gantr_pymc.gantr.scores import normal_points

NEW = np.array([[1.0, 0.2], [0.0, 2.0]])
TIMES = [0.5, 0.25, 1.0, 6.0]
SHAPED = {
    "base": power_base(np.array([0.8, 1.5])),
    "profile": (CUTS, np.array([[1.0, 0.2], [0.5, 2.0], [1.5, 0.7]])),
}


@pytest.mark.parametrize("shape", [{}, {"ties": True}, {"ties": True, "entry": True}], ids=str)
def test_mean_is_the_ratio_of_likelihoods_with_and_without_one_more_subject(shape):
    given = problem(1, **shape) | SHAPED
    curves = gantr.mean_survival(**given, new_rates=NEW, times=TIMES, origin=0)
    for (subject, at), found in np.ndenumerate(curves):
        extra = {"time": [TIMES[at]], "event": [False], "rates": NEW[[subject]], "entry": [0]}
        more = {k: np.concatenate([given[k], v]) for k, v in extra.items() if given[k] is not None}
        assert np.log(found) == pytest.approx(value(**given | more) - value(**given), rel=1e-9)


@pytest.mark.parametrize("shape", [{}, {"ties": True}, {"ties": True, "entry": True}], ids=str)
def test_paths_have_the_exact_first_and_second_moments(shape):
    given = problem(2, n=14, **shape) | SHAPED | {"times": TIMES}
    new = NEW / 8  # a curve near zero is so skewed that its mean's error is far from normal
    paths = gantr.survival_paths(**given, new_rates=new, draws=40_000, random_seed=0)
    moments = [
        (paths, new),
        (paths**2, 2 * new),
        (paths[:, :1] * paths[:, 1:], new.sum(axis=0)),  # one path serves both subjects
    ]
    for draws, rates in moments:
        # The standard error is exact too: far in the tail, the draws miss most of their variance.
        mean, square = (gantr.mean_survival(**given, new_rates=k * rates) for k in (1, 2))
        error = np.sqrt((square - mean**2) / len(draws))
        assert (np.abs(draws.mean(axis=0) - mean) < 4 * error).all()


def test_jump_is_exact_when_everyone_dies_together():
    given = {"time": np.ones(6), "event": np.ones(6), "rates": np.ones((6, 1)), "scores": [[1.0]]}
    given |= {"alpha": 1e-3, "gamma": 1e-6, "new_rates": [[1.0], [0.01]], "times": [1]}
    paths = gantr.survival_paths(**given, draws=40_000, random_seed=0)
    error = paths.mean(axis=0) - gantr.mean_survival(**given)
    assert (np.abs(error) < 4 * paths.std(axis=0) / np.sqrt(len(paths))).all()


def test_curves_start_from_the_first_entry():
    given = problem(3) | {"entry": np.full(25, 0.04), "new_rates": NEW}
    from_zero = gantr.mean_survival(**given, times=[0.04, 1], origin=0)
    found = gantr.mean_survival(**given, times=[0.04, 1])
    np.testing.assert_allclose(found, from_zero / from_zero[:, :1])


def test_impossible_parameters_have_no_curves():
    with pytest.raises(ValueError, match="impossible"):
        gantr.mean_survival(**problem(0) | {"alpha": -1}, new_rates=NEW, times=TIMES)
    with pytest.raises(ValueError, match="new_rates"):
        gantr.mean_survival(**problem(0), new_rates=[1.0], times=TIMES)


def test_nodes_have_the_moments_of_definition_4():
    nodes = gantr.delta_lognormal_nodes(0.5, 3, 4096).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(nodes.mean(axis=1), np.where(np.eye(3), 1, 0.505), rtol=1e-3)
    np.testing.assert_allclose(nodes.var(axis=1), 0.1, rtol=0.02)
    assert np.abs(np.corrcoef(normal_points(4096, 3).T) - np.eye(3)).max() < 0.01


@pytest.mark.parametrize("delta", [-0.1, 1.1])
def test_delta_outside_the_unit_interval_is_impossible(delta):
    assert value(**problem(0) | {"scores": gantr.delta_lognormal_nodes(delta, 2)}) == -np.inf
