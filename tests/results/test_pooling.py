"""A pool of fits against Rubin's rules."""

import numpy as np
import pandas as pd
import pytest

import gantr_pymc as gantr

FORMULA, ARMS = "Surv(time, event) ~ arm + karno", gantr.standardise("arm")


@pytest.fixture(scope="module")
def fits():
    data, rng = gantr.datasets.load("veteran"), np.random.default_rng(0)
    imputed = (data["karno"].where(data.index % 4 > 0, rng.normal(60, 20, 137)) for _ in range(5))
    models = (gantr.GANTR(FORMULA, data.assign(karno=each)) for each in imputed)
    return [each.fit("map", random_seed=at, progressbar=False) for at, each in enumerate(models)]


def rubin(draws):
    draws = np.reshape(draws, (len(draws), -1))
    between = draws.mean(axis=1).var(ddof=1) * (1 + 1 / len(draws))
    return draws.mean(), np.sqrt(draws.var(axis=1).mean() + between)


def test_estimands_and_coefficients_follow_rubins_rules(fits):
    pooled, row = gantr.pool(fits), pd.DataFrame({"arm": ["test"], "karno": [30]})
    found = pooled.rmst(row, 300).draws
    expected = rubin([fit.rmst(row, 300).draws for fit in fits])
    assert (found.mean(), found.std()) == pytest.approx(expected, rel=1e-3)
    slopes = [fit.idata["posterior"]["beta"].sel(covariate="karno") for fit in fits]
    found = pooled.summary().loc["beta[karno]", ["mean", "sd"]]
    assert [*found] == pytest.approx(rubin(slopes), rel=1e-3)


def test_defaults_that_follow_the_data_are_the_same_for_all(fits):
    pooled = gantr.pool(fits)
    assert pooled.effect("karno").groups.equals(fits[0].effect("karno").groups)
    assert pooled.hazard_ratio(ARMS).draws.sizes["chain"] == len(fits)
    assert pooled.median(ARMS).difference().draws.size == 5000


def test_the_plotted_curve_is_the_pooled_one(fits):
    pooled = gantr.pool(fits)
    line = next(x for x in pooled.plot_survival().axes[0].lines if x.get_linewidth() == 2)
    expected = pooled.survival_at(gantr.standardise(), 200).summary()["estimate"].item()
    assert np.interp(200, *line.get_data()) == pytest.approx(expected, abs=1e-3)


def test_saving_validation_and_the_report(fits, veteran, tmp_path):
    pooled = gantr.pool(fits)
    pooled.save(tmp_path / "pool.nc")
    assert str(gantr.load(tmp_path / "pool.nc")) == str(pooled)
    validation = pooled.validate(veteran, [30, 90])
    each = [fit.validate(veteran, [30, 90]).survival for fit in fits]
    np.testing.assert_allclose(validation.survival, np.mean(each, axis=0))
    pooled.report(tmp_path / "pool.html", estimands=pooled.rmst(ARMS, 300), validation=validation)
    assert "pooled over 5 imputations" in (tmp_path / "pool.html").read_text("utf-8")


def test_too_few_imputations_for_their_differences_fail_a_check(fits, veteran):
    unlike = veteran.assign(karno=veteran["karno"].to_numpy()[::-1])
    other = fits[0].model.replace(data=unlike).fit("map", random_seed=1, progressbar=False)
    assert "Impute more often" in gantr.pool([fits[0], other]).diagnose().verdict
    assert gantr.pool(fits).diagnose().passed


def test_refusals(fits, veteran_map):
    with pytest.raises(ValueError, match="two or more fits"):
        gantr.pool(fits[:1])
    with pytest.raises(ValueError, match="differ in their formula"):
        gantr.pool([fits[0], veteran_map])
    with pytest.raises(AttributeError, match=r"each of its \.fits"):
        gantr.pool(fits).loo()
