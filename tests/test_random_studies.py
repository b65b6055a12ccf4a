"""The benchmark of random studies: that its data follow its truth, and that it runs."""

import numpy as np
import pytest
from random_studies import score
from studies import EDGES
from study_features import FEATURES, draw_study

import gantr_pymc as gantr
from gantr_pymc.data import KaplanMeier, Turnbull


def first_seed(**wanted):
    return next(seed for seed in range(5000) if wanted.items() <= draw_study(seed).features.items())


@pytest.mark.parametrize("outcome", FEATURES["outcome"][1])
def test_a_large_study_has_its_true_curves(outcome):
    plain = {"groups": "none", "censoring": "at_the_end", "covariates": "few", "strength": "weak"}
    plain |= {"clock": "none", "death": "none"}
    study, rng = draw_study(first_seed(outcome=outcome, **plain)), np.random.default_rng(0)
    formula, reading = study.call
    sample = gantr.data.read_sample(formula, study.draw(rng, 10_000), **reading)
    people = study.people(rng, 40_000, grouped=False)
    truth = study.curves(people, np.ones((1, 40_000)))[0, :, EDGES.searchsorted(0.5 - 1e-9)]
    # Four standard errors of a share of 10,000, or of the 300 whose visits are near that time.
    if study.visits:
        bounds = Turnbull(sample.outcome, 300)
        at = bounds.times[np.abs(bounds.times - 0.5).argmin()]
        true = np.interp(at, EDGES, study.curves(people, np.ones((1, 40_000)))[0, 0])
        assert bounds.at(at) == pytest.approx(true, abs=0.115)
        return
    steps = KaplanMeier(sample.outcome)
    last = steps.times.searchsorted(0.5, "right") - 1
    if outcome == "recurrent":
        assert steps.mean_counts()[last] == pytest.approx(
            truth[0], abs=0.04 * np.sqrt(truth[0] + 4 * truth[0] ** 2)
        )
    else:
        assert steps.survival[last] == pytest.approx(truth[0], abs=0.02)
    if outcome == "causes":
        assert steps.incidences()[:, last] == pytest.approx(truth[1:], abs=0.02)


@pytest.mark.parametrize(
    "history", [{"clock": "forward"}, {"clock": "reset"}, {"death": "dependent"}]
)
def test_a_large_study_of_histories_has_its_true_curves(history):
    plain = {"groups": "none", "entry": "none", "censoring": "at_the_end", "strength": "weak"}
    study, rng = draw_study(first_seed(**history, **plain)), np.random.default_rng(0)
    data, people = study.draw(rng, 20_000), study.people(rng, 40_000, grouped=False)
    truth = study.curves(people, np.ones((1, 40_000)))[0, :2, EDGES.searchsorted(0.5 - 1e-9)]
    past = data[data["stop"] <= 0.5].groupby("id")
    if study.has_terminal:
        each = [past["event"].sum(), 1 - past["died"].sum()]
    else:
        each = [past["status"].last() != "b", past["status"].last() == "a"]
    for values, rest, true in zip(
        each, (0, 1) if study.has_terminal else (1, 0), truth, strict=True
    ):
        values = values.astype(float).reindex(data["id"].unique(), fill_value=rest)
        assert abs(values.mean() - true) < 4 * values.sem()


@pytest.mark.slow
def test_a_study_is_scored_on_every_kind_of_answer():
    answers = score(
        first_seed(outcome="causes", size="small", groups="none", frailty="none", clock="none"),
        "map",
    )
    assert {"row curve", "contrast", "row incidence", "plotted line"} <= set(answers["kind"])
    assert answers["covered"].mean() > 0.5
