"""Every family with every kind of history, at draws from its prior."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from closed_form import flat
from event_histories import STUDIES, Weibulls
from numpy.testing import assert_allclose
from prior_points import log_likelihood, prior_points

import gantr_pymc as gantr

KINDS = ["start_stop", "causes", "recurrent", "intervals"]
RIVALS = [gantr.BetaStacy, gantr.LDDP, gantr.ErlangMixture, gantr.GPHazard, gantr.LogisticGP]


def build(family, name, terms, change=lambda data: data, **options):
    sample = STUDIES[name](Weibulls(True), np.random.default_rng(0), 120).model.sample
    data = sample.frame.assign(site=sample.outcome.owner % 5, n=1 + sample.outcome.owner % 3)
    options |= {"id": sample.id, "recurrent": sample.outcome.recurrent}
    return family(sample.formula + terms, change(data), **options)


def curve(answers, times=(0, 0.3, 1)):
    """One that rises from zero."""
    outcome, arms = answers.model.sample.outcome, gantr.standardise("arm")
    if outcome.causes:
        return flat(answers.cumulative_incidence(arms, times, cause="death"))
    if outcome.recurrent:
        return flat(answers.mean_count(arms, times))
    return 1 - flat(answers.survival_at(arms, times))


def joint(model, draws):
    parts = model.hazards.split(draws) if model.causes else [(model, draws)]
    return sum(log_likelihood(part, own) for part, own in parts)


@pytest.mark.parametrize(
    ("family", "name"),
    [x for x in product([gantr.GANTR, *RIVALS], KINDS) if x != (gantr.BetaStacy, "intervals")],
)
def test_groups_and_offsets_go_with_every_history(family, name):
    terms = " + (1 | site) + offset(limit)" + " + strata(n)" * (family is gantr.GANTR)
    model = build(family, name, terms)
    prior = gantr.prior_predictive(model, 4, random_seed=0)
    values = curve(prior)
    assert_allclose(values[..., 0], 0, atol=1e-12)
    assert np.diff(values).min() > -1e-12
    assert values[..., -1].max() > 0
    assert np.isfinite(joint(model, prior.posterior.draws)).all()


@pytest.mark.parametrize("name", ["start_stop", "causes", "intervals"])
def test_a_weight_counts_as_repeated_subjects(name):
    def repeated(data):
        data = data.reset_index(drop=True)
        data = data.loc[data.index.repeat(data["n"])]
        copy = data.groupby(level=0).cumcount()
        return data.assign(id=3 * data["id"] + copy) if "id" in data else data

    weighted, spelt_out = (
        build(gantr.GANTR, name, "", weights="n"),
        build(gantr.GANTR, name, "", repeated),
    )
    draws = prior_points(weighted)
    assert_allclose(joint(weighted, draws), joint(spelt_out, draws))
    priors = (gantr.prior_predictive(each, 4, random_seed=0) for each in (weighted, spelt_out))
    assert_allclose(*map(curve, priors), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "name", "risks"),
    [(gantr.BetaStacy, "recurrent", 1), (gantr.LDDP, "intervals", None)],
)
def test_a_rival_agrees_with_gantr(family, name, risks, tmp_path):
    """BetaStacy's hazards are proportional, so GANTR's are held so beside it."""
    ours = curve(build(gantr.GANTR, name, "", risks=risks).fit("map", random_seed=1))
    fit = build(family, name, "").fit(random_seed=1, progressbar=False)
    assert fit.diagnose().passed
    fit.save(tmp_path / "fit.nc")
    theirs = curve(gantr.load(tmp_path / "fit.nc"))
    assert np.all(abs(theirs.mean(axis=0) - ours.mean(axis=0)) <= 0.75 * ours.std(axis=0) + 1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_pymc_s_own_sampler_takes_random_effects():
    model = build(gantr.GANTR, "start_stop", " + (1 | site)", risks=1)
    options = {"chains": 1, "tune": 200, "nuts_sampler": "pymc", "random_seed": 1, "quiet": True}
    theirs = curve(model.fit_from(pm.sample(200, model=model.pymc_model, **options), random_seed=1))
    ours = curve(model.fit("map", random_seed=1))
    assert np.all(abs(theirs.mean(axis=0) - ours.mean(axis=0)) <= 0.5 * ours.std(axis=0) + 1e-12)
