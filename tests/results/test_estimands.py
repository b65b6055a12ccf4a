import pickle

import numpy as np
import pandas as pd
import pytest
from closed_form import flat, made_up_fit, rates_of, study
from scipy.special import gamma, gammainc

import gantr_pymc as gantr

PAIR = pd.DataFrame({"arm": ["a", "b"], "age": 0.0}, index=["control", "treated"])
EXTREMES = pd.DataFrame({"arm": "a", "age": [-3.0, 0.0, 3.0, 5.0]})


@pytest.fixture(scope="module")
def fit():
    return made_up_fit(study())


def test_survival_given_an_earlier_time(fit):
    found = fit.survival_at(PAIR, [1, 3], given=1)
    np.testing.assert_allclose(flat(found), np.exp(-rates_of(fit, PAIR)[..., None] * [0, 2]))
    assert found.draws.dims == ("chain", "draw", "group", "time")
    assert found.summary().index.tolist() == [(g, t) for g in PAIR.index for t in (1, 3)]
    assert "given survival to 1" in repr(found)


def test_conditioning_survives_underflow(fit):
    doomed = pd.DataFrame({"arm": ["a"], "age": [12.0]})
    found = flat(fit.survival_at(doomed, 3.0001, given=3))[..., 0]
    np.testing.assert_allclose(found, np.exp(-rates_of(fit, doomed) * 1e-4), rtol=1e-6)


@pytest.mark.parametrize("shape", [0.6, 1, 3])
def test_restricted_means_and_quantiles_of_smooth_curves(shape):
    fit = made_up_fit(study(5000, shape=shape), shape=shape, draws=20)
    rates = rates_of(fit, EXTREMES)
    area = gamma(1 + 1 / shape) * gammainc(1 / shape, rates * 2**shape) / rates ** (1 / shape)
    np.testing.assert_allclose(flat(fit.rmst(EXTREMES, 2)), area, rtol=1e-3)
    times = (-np.log1p(-np.array([0.25, 0.5])) / rates[..., None]) ** (1 / shape)
    found = flat(fit.quantile(EXTREMES, [0.25, 0.5], extrapolate=True))
    np.testing.assert_allclose(found, times, rtol=5e-3, atol=1e-3)


def test_restricted_means_and_medians_of_step_curves_are_exact():
    data = study(2000)
    fit = made_up_fit(data.assign(time=np.ceil(data["time"])), stepped=True)
    rates = rates_of(fit, EXTREMES)
    area = 1 + np.exp(-rates) + np.exp(-2 * rates) + 0.3 * np.exp(-3 * rates)
    np.testing.assert_allclose(flat(fit.rmst(EXTREMES, 3.3)), area, rtol=1e-12)
    median = np.ceil(np.log(2) / rates)
    np.testing.assert_array_equal(flat(fit.median(EXTREMES)), np.where(median > 4, np.inf, median))


def test_delayed_entry_starts_everything_at_the_first_entry():
    data = study().assign(entry=10.0, time=lambda d: d["time"] + 10)
    fit = made_up_fit(data, "Surv(entry, time, event) ~ arm + age")
    rates, rmst = rates_of(fit, PAIR), fit.rmst(PAIR, 12)
    np.testing.assert_allclose(flat(rmst), -np.expm1(-2 * rates) / rates, rtol=1e-6)
    assert "from 10 to 12, given survival to 10" in rmst.title
    np.testing.assert_allclose(flat(fit.median(PAIR))[:, 0], 10 + np.log(2) / rates[:, 0])
    later = fit.rmst(PAIR, 12, given=11)
    np.testing.assert_allclose(flat(later), -np.expm1(-rates) / rates, rtol=1e-6)
    with pytest.raises(ValueError, match="extrapolate=True"):
        fit.survival_at(PAIR, 5)


def test_timedeltas_ask_the_same_question(fit):
    data = study()
    other = made_up_fit(data.assign(time=pd.to_timedelta(data["time"], unit="D")))
    found = other.rmst(PAIR, pd.Timedelta(hours=48), given=pd.Timedelta(days=1))
    np.testing.assert_allclose(flat(found), flat(fit.rmst(PAIR, 2, given=1)), rtol=1e-6)


def test_contrasts_use_joint_draws_and_show_their_direction(fit):
    rmst = fit.rmst(PAIR, 3)
    gap = flat(rmst)[:, 0] - flat(rmst)[:, 1]
    row = rmst.difference("control", "treated").summary().loc["control - treated"]
    assert row["estimate"] == pytest.approx(gap.mean())
    assert np.mean(gap < row["lower"]) == pytest.approx(0.025, abs=1.5 / len(gap))
    assert np.mean(gap > row["upper"]) == pytest.approx(0.025, abs=1.5 / len(gap))
    assert row["P(>0)"] == np.mean(gap > 0)
    assert "treated - control" in repr(rmst.difference())
    assert rmst.ratio().summary().loc["treated / control", "P(>1)"] == np.mean(gap < 0)
    np.testing.assert_array_equal(flat(pickle.loads(pickle.dumps(rmst))), flat(rmst))


def test_a_proportional_model_has_one_hazard_ratio_in_every_interval(fit):
    found = fit.hazard_ratio(PAIR)
    expected = np.exp(fit.posterior.draws["beta"].values[:, :1])
    np.testing.assert_allclose(flat(found)[:, 0], expected.repeat(5, axis=1))
    reverse = fit.hazard_ratio(PAIR, [0, 1], reference="treated")
    np.testing.assert_allclose(flat(reverse)[:, 0], 1 / expected)


def test_a_median_that_is_not_reached_is_reported_with_its_probability(fit):
    rows = pd.DataFrame({"arm": "a", "age": [0, -1.25, -4]})
    late = np.log(2) / rates_of(fit, rows) > 4
    median = fit.median(rows)
    table = median.summary()
    np.testing.assert_array_equal(table["P(not reached)"], late.mean(axis=0))
    assert 0.1 < late[:, 1].mean() < 0.5
    assert np.isfinite(table["estimate"]).tolist() == [True, True, False]
    assert np.isinf(table["upper"]).tolist() == [False, True, True]
    assert table["lower"][2] == 4
    assert "Not reached means later than 4" in repr(median)

    # The true difference is known here, and the bounds must hold whatever it is.
    truth = flat(fit.median(rows, extrapolate=True).difference())
    contrast = median.difference().summary()
    assert np.all(contrast["lower"] <= np.quantile(truth, 0.025, axis=0))
    assert np.isfinite(contrast["lower"]).all()
    assert np.isnan(contrast["estimate"].iloc[1])
    assert contrast["P(>0)"].tolist() == [1, 1]


def test_a_simultaneous_band_holds_whole_curves(veteran_fit):
    curves = veteran_fit.survival_at(gantr.standardise("arm"), np.linspace(0, 400, 30)).difference()
    draws = flat(curves)[:, 0]

    def inside(table):
        return np.all((table["lower"].values <= draws) & (draws <= table["upper"].values), 1).mean()

    assert inside(curves.summary()) < 0.9
    assert 0.95 <= inside(curves.summary(simultaneous=True)) < 0.96


def test_a_map_fit_gives_the_value_at_the_mode(veteran_map, veteran):
    found = veteran_map.survival_at(gantr.standardise(), [50, 200])
    expected = veteran_map.mean_survival(veteran, [50, 200]).mean("subject")
    np.testing.assert_allclose(found.summary()["estimate"], expected)
    assert "at the mode" in repr(found)


def test_a_row_alone_gives_what_it_does_in_a_batch(veteran_fit, veteran):
    batch, alone = (veteran_fit.rmst(rows, 365).summary() for rows in (veteran[::-9], veteran[-1:]))
    pd.testing.assert_frame_equal(batch.iloc[[0]], alone)


def test_a_huge_request_is_lazy_and_its_array_is_refused(veteran_fit, veteran):
    crowd, times = veteran.sample(100_000, replace=True, random_state=0), np.linspace(1, 900, 120)
    size = "4,000 draws x 100,000 .* x 120 times would take 357.6 GB"
    with pytest.raises(ValueError, match=size):
        veteran_fit.survival(crowd, times)
    curves = veteran_fit.survival_at(crowd, times)
    with pytest.raises(ValueError, match=size):
        curves.draws  # noqa: B018
    assert "The first 60 of 12,000,000" in repr(curves)


def test_summaries_in_chunks_equal_those_of_the_whole(fit, monkeypatch):
    rows = study(30)
    whole = fit.median(rows).difference().summary()
    monkeypatch.setattr("gantr_pymc.results.estimand.estimand._AT_ONCE", 3000)
    pd.testing.assert_frame_equal(fit.median(rows).difference().summary(), whole)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.rmst(PAIR, 5), "extrapolate=True"),
        (lambda fit: fit.rmst(PAIR, 0), "tau must be a time after 0"),
        (lambda fit: fit.rmst(PAIR, [1, 2]), "single time"),
        (lambda fit: fit.survival_at(PAIR, [1, 2], given=1.5), "before given"),
        (lambda fit: fit.quantile(PAIR, 50), "between 0 and 1"),
        (lambda fit: fit.hazard_ratio(PAIR, [2, 1]), "rising order"),
        (lambda fit: fit.rmst(PAIR, 1).summary(95), "such as 0.95"),
        (lambda fit: fit.rmst(PAIR, 1).difference("tested"), "Choose from 'control', 'treated'"),
        (lambda fit: fit.rmst(PAIR[:1], 1).difference(), "two different groups"),
        (lambda fit: fit.rmst(PAIR.set_axis([7, 7]), 1).ratio(), "2 rows have the label"),
        (lambda fit: fit.rmst(PAIR.assign(arm="c"), 1), "known levels"),
    ],
)
def test_bad_questions_are_refused(fit, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(fit)
