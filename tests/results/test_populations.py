import tracemalloc

import numpy as np
import pandas as pd
import pytest
from closed_form import flat, made_up_fit, rates_of, study
from sksurv.nonparametric import kaplan_meier_estimator

import gantr_pymc as gantr
from gantr_pymc.results.estimand import condensing
from tests.conftest import VETERAN

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fit():
    return made_up_fit(study().assign(sex=np.tile(["f", "m"], 150)))


def average(fit, rows, time, weights=None):
    return np.average(np.exp(-rates_of(fit, rows) * time), axis=1, weights=weights)


def crossing_trial(rows, seed):
    """Veteran's columns, with continuous covariates and arms whose curves cross."""
    rng = np.random.default_rng(seed)
    data = gantr.datasets.load("veteran").sample(rows, replace=True, random_state=rng)
    data = data.assign(karno=rng.uniform(20, 95, rows), age=rng.normal(60, 10, rows))
    unit = rng.exponential(size=rows) / np.exp(-0.02 * (data["karno"] - 60))
    death, exit_ = (
        150 * unit ** np.where(data["arm"] == "test", 1.3, 0.8),
        rng.uniform(0, 900, rows),
    )
    return data.assign(time=np.minimum(death, exit_), event=death <= exit_)


def test_standardising_averages_curves_and_not_covariates(fit):
    data = fit.model.sample.frame
    found = flat(fit.survival_at(gantr.standardise("arm", over=data), 2))[..., 0]
    expected = np.column_stack([average(fit, data.assign(arm=arm), 2) for arm in "ab"])
    np.testing.assert_allclose(found, expected)


def test_contrasts_stay_within_the_levels_of_by(fit):
    data = fit.model.sample.frame
    found = fit.survival_at(gantr.standardise({"age": [0, 1]}, by="sex", over=data), 2).difference()
    assert found.summary().index.tolist() == [("f", "1 - 0", 2), ("m", "1 - 0", 2)]
    men = data[data["sex"] == "m"]
    expected = average(fit, men.assign(age=1), 2) - average(fit, men.assign(age=0), 2)
    np.testing.assert_allclose(found.draws.sel(group="m: 1 - 0").values.ravel(), expected)


def test_another_population_with_weights_and_without_the_set_column(fit):
    people = pd.DataFrame({"age": [-1.0, 2.0], "share": [0.9, 0.1]})
    over = gantr.standardise({"arm": "b"}, over=people, weights="share")
    survivors = [average(fit, people.assign(arm="b"), time, people["share"]) for time in (1, 3)]
    found = flat(fit.survival_at(over, 3, given=1)).ravel()
    np.testing.assert_allclose(found, survivors[1] / survivors[0])


def test_training_weights_count_as_repeated_rows():
    data = study(40).assign(copies=np.tile([1, 4], 20))
    fits = (
        made_up_fit(data, weights="copies"),
        made_up_fit(data.loc[data.index.repeat(data.copies)]),
    )
    np.testing.assert_allclose(*(flat(fit.rmst(gantr.standardise("arm"), 2)) for fit in fits))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"setting": "sex"}, "would change nothing"),
        ({"setting": "age"}, "Say which to set"),
        ({"setting": {"arm": ["a", "c"]}}, "known levels"),
        ({"setting": {"arm": []}}, "one or more different values"),
        ({"by": "age"}, "300 values"),
        ({"by": "sx"}, "Did you mean 'sex'"),
        ({"weights": "age"}, "negative"),
        ({"weights": [1, 2]}, "the data have 300 rows"),
        ({"setting": study(3)}, "over="),
    ],
)
def test_bad_populations_are_refused(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.rmst(gantr.standardise(**arguments), 1)


def test_a_contrast_over_100_000_rows_is_accurate_in_little_memory(veteran_fit):
    crowd, times = crossing_trial(100_000, 0), np.linspace(3, 360, 120)
    tracemalloc.start()
    try:
        found = flat(
            veteran_fit.survival_at(gantr.standardise("arm", over=crowd), times).difference()
        )
        assert tracemalloc.get_traced_memory()[1] < 1024**3
    finally:
        tracemalloc.stop()

    model, picks, some = veteran_fit.model, [11, 1234, 3210], slice(7, None, 25)
    draws = veteran_fit.posterior.draws.isel(sample=picks)
    standard, test = (
        model.survival(draws, model.sample.design.encode(crowd.assign(arm=arm)), times[some])
        for arm in ("standard", "test")
    )
    error = found[picks, 0, some] - (test - standard).mean(axis=1)
    assert np.all(np.abs(error) < condensing.TOLERANCE * found[:, 0, some].std(axis=0))


def test_every_row_is_used_when_no_subsample_is_good_enough(fit, monkeypatch):
    crowd = study(3000)
    monkeypatch.setattr(condensing, "_matches", lambda errors, most: np.eye(errors.shape[1])[:1])
    found = flat(fit.survival_at(gantr.standardise(over=crowd), 2)).ravel()
    np.testing.assert_allclose(found, average(fit, crowd, 2), rtol=1e-12)


def restricted_mean(rows, tau):
    """The area under Kaplan-Meier, and its standard error by Greenwood's formula."""
    times, survival = kaplan_meier_estimator(rows["event"], rows["time"])
    times, survival = times[times < tau], survival[times < tau]
    remaining = np.cumsum((survival * np.diff(times, append=tau))[::-1])[::-1]
    exposed = len(rows) - np.searchsorted(np.sort(rows["time"]), times)
    odds = np.append(1, survival[:-1]) / survival - 1
    return times[0] + remaining[0], np.sqrt(np.sum(remaining**2 * odds / exposed))


# The nodes are fixed because refitting with more of them would take minutes.
@pytest.mark.filterwarnings("ignore:(?s).*Score-node error")
def test_restricted_means_agree_with_kaplan_meier_and_narrow_with_the_sample():
    widths = []
    for rows in (2000, 8000):
        data = crossing_trial(rows, rows)
        fit = gantr.GANTR(VETERAN, data, nodes=32).fit("map", draws=1000, random_seed=1)
        table = fit.rmst(gantr.standardise(by="arm"), 365).summary()
        for arm, part in data.groupby("arm"):
            area, error = restricted_mean(part, 365)
            # Both come from the same data, so they should be closer than either is to the truth.
            assert abs(table.loc[arm, "estimate"] - area) < error
        widths.append(table["upper"] - table["lower"])
    # A 95% width from N normal draws has a relative Monte Carlo error of 0.96 / sqrt(N).
    np.testing.assert_allclose(widths[0] / widths[1], 2, rtol=4 * np.sqrt(2) * 0.96 / np.sqrt(1000))
