"""Sampling weights and the power prior, against a literal weighted Cox model."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression

import gantr_pymc as gantr

QUIET = {"random_seed": 1, "progressbar": False}
FORMULA = "Surv(time, event) ~ hormon"


def weighted_cox(data, weights):
    """Breslow's estimate for one covariate, and Lin and Wei's robust standard error."""
    time, event, x = (data[name].to_numpy(float) for name in ("time", "event", "hormon"))
    at_risk, weights = time >= time[:, None], np.asarray(weights)

    def parts(beta):
        risks = at_risk * weights * np.exp(beta * x)
        shares = risks / risks.sum(axis=1, keepdims=True)
        return shares, shares @ x

    beta = optimize.brentq(lambda b: weights * event @ (x - parts(b)[1]), -3, 3)
    shares, means = parts(beta)
    information = weights * event @ (shares @ x**2 - means**2)
    scores = weights * event * (x - means) - weights * event @ (shares * (x - means[:, None]))
    return beta, np.sqrt(scores @ scores) / information


@pytest.fixture(scope="module")
def gbsg():
    data = gantr.datasets.load("gbsg")
    columns = data[["age", "size", "log_nodes"]]
    chance = LogisticRegression().fit(columns, data["hormon"]).predict_proba(columns)[:, 1]
    return data.assign(w=np.where(data["hormon"] == 1, 1 / chance, 1 / (1 - chance)))


def case_cohort(data):
    taken = (data["event"] == 1) | (np.arange(len(data)) % 6 == 0)
    return data.assign(w=6 - 5 * data["event"])[taken]


def uneven(data):
    """The treated weigh very unevenly, so that no one scale could give the right width."""
    return data.assign(w=np.where(data["hormon"] & (np.arange(len(data)) % 4 == 0), 12.0, 1.0))


@pytest.mark.parametrize("design", [lambda data: data, case_cohort, uneven])
def test_the_estimate_and_its_sd_are_those_of_a_weighted_cox_model(gbsg, design):
    data = design(gbsg)
    fit = gantr.GANTR(FORMULA, data, sampling_weights="w", risks=1).fit("map", draws=4000, **QUIET)
    (beta, se), row = weighted_cox(data, data["w"]), fit.summary().loc["beta[hormon]"]
    assert abs(row["mode"] - beta) < 0.2 * se
    assert row["sd"] == pytest.approx(se, rel=0.08)  # five Monte Carlo standard errors
    assert fit.diagnose().passed


def test_the_scale_of_the_weights_changes_nothing(gbsg):
    small, large = (
        gantr.GANTR(FORMULA, gbsg, sampling_weights=gbsg["w"] * scale).fit("map", **QUIET).summary()
        for scale in (1e-4, 3e5)
    )
    pd.testing.assert_frame_equal(small, large, rtol=1e-3)


def test_cutting_a_subject_into_rows_keeps_its_width(gbsg):
    data = uneven(gbsg).assign(id=range(len(gbsg)), start=0.0)
    first = data.assign(time=data["time"] / 2, event=0)
    rows = pd.concat([first, data.assign(start=first["time"], w=data["w"] * 1.001)])
    formula = "Surv(start, time, event) ~ hormon"
    whole, cut = (
        gantr.GANTR(formula, each, id="id", sampling_weights="w", risks=1).fit("map", **QUIET)
        for each in (data, rows)
    )
    assert len(cut.model.sample.pooled.rows) > len(data)
    assert cut.summary()["sd"].iloc[0] == pytest.approx(whole.summary()["sd"].iloc[0], rel=0.1)


def test_averages_are_weighted_and_counts_are_not(gbsg, tmp_path):
    data = gbsg.assign(w=np.exp(gbsg["log_nodes"] / 2))
    fit = gantr.GANTR("Surv(time, event) ~ log_nodes", data, sampling_weights="w").fit(
        "map", **QUIET
    )
    found = fit.survival_at(gantr.standardise(), 1000).summary()
    plain = gantr.kaplan_meier(data["time"], data["event"], weights=(1000 * data["w"]).round())
    unweighted = gantr.kaplan_meier(data["time"], data["event"])
    gap = abs(plain(1000) - unweighted(1000))
    assert abs(found["estimate"].item() - plain(1000)) < found["sd"].item() < gap / 2
    assert "686 rows, 299 events" in repr(fit.model)
    fit.save(tmp_path / "fit.nc")
    again = gantr.load(tmp_path / "fit.nc").model
    assert repr(again) == repr(fit.model)
    assert again.replace(data=data[:400]).sample.sampling


def test_rounded_times_give_a_curve_with_their_steps(gbsg):
    data = gbsg.assign(time=np.ceil(gbsg["time"] / 365), w=1.0)
    fit = gantr.GANTR("Surv(time, event) ~ 1", data, sampling_weights="w").fit("map", **QUIET)
    found = fit.survival_at(gantr.standardise(), [2, 2.9, 3]).summary()
    plain = gantr.kaplan_meier(data["time"], data["event"])([2, 2.9, 3])
    assert found["estimate"].iloc[0] == found["estimate"].iloc[1]
    assert (abs(found["estimate"] - plain) < found["sd"]).all()


@pytest.mark.parametrize("power", [0, 0.4, 1])
def test_a_power_prior_counts_each_earlier_patient_for_its_share(gbsg, power):
    now, before = gbsg[::3], gbsg.drop(gbsg.index[::3])
    fit = gantr.GANTR(FORMULA, now, earlier=before, power=power, risks=1).fit("map", **QUIET)
    weights = np.where(gbsg.index % 3, max(power, 1e-9), 1)
    beta, row = weighted_cox(gbsg, weights)[0], fit.summary().loc["beta[hormon]"]
    everyone = weighted_cox(gbsg, np.ones(len(gbsg)))[1]
    assert abs(row["mode"] - beta) < 0.2 * row["sd"]
    assert row["sd"] == pytest.approx(everyone / np.sqrt(weights.mean()), rel=0.15)
    assert fit.model.sample.outcome.headcount == len(now)


def test_earlier_controls_serve_a_trial_with_one_arm(gbsg, tmp_path):
    treated, controls = gbsg.query("hormon == 1"), gbsg.query("hormon == 0")
    fit = gantr.GANTR(FORMULA, treated, earlier=controls, power=1).fit("map", **QUIET)
    fit.save(tmp_path / "fit.nc")
    found = gantr.load(tmp_path / "fit.nc").survival_at(gantr.standardise("hormon"), 1000).summary()
    plain = gantr.kaplan_meier(controls["time"], controls["event"])(1000)
    assert abs(found["estimate"].iloc[0] - plain) < found["sd"].iloc[0]


def test_earlier_patients_who_fared_otherwise_fail_a_check(gbsg):
    before = gbsg[1::2].assign(time=lambda rows: rows["time"] / 2)
    with pytest.warns(gantr.FitWarning, match="Conflict with the outside evidence.*Lower power="):
        gantr.GANTR(FORMULA, gbsg[::2], earlier=before, power=0.3).fit("map", **QUIET)


@pytest.mark.parametrize(
    ("family", "terms", "options", "message"),
    [
        (gantr.GANTR, "", {"weights": "w"}, "use sampling_weights="),
        (gantr.GANTR, "", {"weights": "grade", "sampling_weights": "w"}, "not both"),
        (gantr.GANTR, "", {"sampling_weights": -np.ones(686)}, "is negative"),
        (gantr.GANTR, " + (1 | grade)", {"sampling_weights": "w"}, "with random effects"),
        (gantr.GANTR, "", {"power": 0.5}, "go together"),
        (gantr.GANTR, "", {"power": 50, "earlier": pd.DataFrame()}, "from 0 to 1"),
        (gantr.GANTR, "", {"power": 1, "earlier": pd.DataFrame({"time": [1]})}, "In earlier="),
        (gantr.LDDP, "", {"sampling_weights": "w"}, "does not take sampling_weights="),
    ],
)
def test_refusals(gbsg, family, terms, options, message):
    with pytest.raises(ValueError, match=message):
        family(FORMULA + terms, gbsg, **options)


@pytest.mark.parametrize("terms", ["arm * minority", "arm * minority + age"])
def test_an_oversampled_group_keeps_its_own_curve(terms):
    rng, arm, minority = np.random.default_rng(0), np.arange(1500) % 2, np.arange(1500) // 750
    death = np.where(arm & minority, 8 * rng.weibull(3, 1500), rng.exponential(8, 1500))
    data = pd.DataFrame({"time": death.clip(max=10), "event": death < 10, "arm": arm})
    data = data.assign(minority=minority, w=20 - 19 * minority, age=rng.normal(size=1500))
    fit = gantr.GANTR(f"Surv(time, event) ~ {terms}", data, sampling_weights="w").fit(
        "map", **QUIET
    )
    found = fit.survival_at(data[-1:].assign(age=0), [2, 4]).summary()
    own = data.query("arm == 1 and minority == 1")  # whose weights are equal
    plain = gantr.kaplan_meier(own["time"], own["event"])([2, 4])
    assert (abs(found["estimate"] - plain) < 2 * np.sqrt(plain * (1 - plain) / 375)).all()
    whole = fit.survival_at(gantr.standardise(), 2).summary()
    assert (
        abs(whole["estimate"].item() - (41 * np.exp(-1 / 4) + plain[0]) / 42)
        < 3 * whole["sd"].item()
    )
