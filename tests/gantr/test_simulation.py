import numpy as np
import pandas as pd
import pytest
from cases import CUTS, problem

import gantr_pymc as gantr
from gantr_pymc.data import read_arrays
from gantr_pymc.gantr.likelihood.marginal import break_points
from gantr_pymc.gantr.likelihood.op import kernel_arguments
from gantr_pymc.gantr.simulation import draw_event_times
from gantr_pymc.kernel.timeline import lay_out

RATES = np.array([[1.0, 0.2], [0.1, 2.0], [0.5, 0.5]])
PROFILE = np.array([[1.0, 0.2], [0.5, 2.0], [1.5, 0.7]])


def within_error(outcomes, chance):
    error = np.sqrt(chance * (1 - chance) / len(outcomes))
    return (np.abs(outcomes.mean(axis=0) - chance) < 4 * error).all()


@pytest.mark.parametrize("weight", [0, 1], ids=["prior", "posterior"])
def test_event_times_match_the_closed_form_singly_and_jointly(weight):
    given = problem(0, n=5, ties=True) | {"weights": np.full(5, weight)}
    outcome = read_arrays(given["time"], given["event"], None, given["weights"])
    points, sets = break_points(outcome, CUTS, [3.0])
    base = np.diff(points, prepend=0)[:, None], np.ones((len(points), 1))
    arrays = given["rates"].T, given["scores"].reshape(1, -1, 2), *base, PROFILE
    line = lay_out(*kernel_arguments([*arrays, given["alpha"], given["gamma"]], sets))
    rng, entry, limit = np.random.default_rng(0), np.array([0, 0, 0.4]), np.full(3, 3.0)
    drawn = np.array(
        [draw_event_times(line, points, RATES, entry, limit, rng) for _ in range(5000)]
    )

    times = np.array([0.5, 1.0, 2.5])
    given |= {"times": times, "profile": (CUTS, PROFILE)}
    alive = drawn[:, :, None] > times
    assert within_error(alive[:, :2], gantr.mean_survival(**given, new_rates=RATES[:2], origin=0))
    assert within_error(alive[:, 2], gantr.mean_survival(**given, new_rates=RATES[2], origin=0.4))
    both = gantr.mean_survival(**given, new_rates=RATES[:2].sum(axis=0), origin=0)
    assert within_error(alive[:, 0] & alive[:, 1], both)


def test_data_from_a_prior_have_its_mean_survival(veteran):
    priors = {"alpha": 30.0, "gamma": 0.2, "variance": 0, "beta": 0.5}
    model = gantr.GANTR(
        "Surv(time, event) ~ arm", veteran, risks=1, base="homogeneous", priors=priors
    )
    draws = [gantr.simulate(model, censoring=150, random_seed=seed) for seed in range(60)]
    alive = pd.DataFrame([1 - data.groupby("arm")["event"].mean() for data in draws])
    rates = np.exp(0.5 * (np.array([0, 1]) - (veteran["arm"] == "test").mean()))
    expected = np.exp(-0.2 * np.log1p(rates / 30) * 150)
    assert (np.abs(alive.mean() - expected) < 4 * alive.sem()).all()
    assert draws[0]["time"].max() == 150
    assert draws[0].attrs["parameters"]["alpha"] == 30


@pytest.mark.slow
def test_data_from_a_fit_resemble_its_training_data(veteran_fit, veteran):
    before = veteran.copy()
    draws = [gantr.simulate(veteran_fit, veteran, random_seed=seed) for seed in range(30)]
    alive = pd.Series([(data["time"] > 100).mean() for data in draws])
    assert abs(alive.mean() - veteran_fit.mean_survival(veteran, 100).mean()) < 4 * alive.sem()
    assert gantr.simulate(veteran_fit, veteran, random_seed=0).equals(draws[0])
    assert veteran.equals(before)


def spelt_out(trial):
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(trial["age"], "D")
    return trial.rename(columns={"time": "days", "event": "died"}).assign(
        status=trial["event"].map({1: "dead", 0: "alive"}),
        code=trial["event"] + 1,
        span=pd.to_timedelta(trial["time"], "D"),
        first=start,
        last=start + pd.to_timedelta(trial["time"], "D"),
        late=trial["time"] / 10,
        cause=trial["event"] * (1 + np.arange(len(trial)) % 2),
        copies=2,
        who=np.arange(len(trial)),
    )


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("days, died", {}),
        ("days, died", {"weights": "copies"}),
        ("days, died", {"weights": 1 + np.arange(137) % 3}),
        ("days, cause in [1, 2]", {}),
        ("days, cause != 0", {}),
        ("days, cause > 0", {}),
        ("days / 365.25, status == 'dead'", {}),
        ("span, code == 2", {}),
        ("last - first, died", {}),
        ("late, days, died", {"id": "who"}),
        ("late, late + days, died", {}),
    ],
)
def test_a_refit_reads_the_simulated_outcome(left, options, given, veteran):
    trial = spelt_out(veteran)
    model = gantr.GANTR(f"Surv({left}) ~ arm", trial, risks=1, **options)
    study = gantr.simulate(model, trial if given else None, random_seed=1)
    read = model.replace(data=study).sample.outcome
    np.testing.assert_allclose(read.time, study["time"], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(read.entry, study.get("entry", 0))
    np.testing.assert_array_equal(read.event, study["event"])
    assert read.headcount == len(study)


def test_a_formula_that_rescales_time_reads_the_simulated_time_on_its_own_scale(veteran):
    in_years = gantr.GANTR("Surv(time / 365, event) ~ arm", veteran, risks=1)
    study = gantr.simulate(in_years.fit("map", random_seed=1), censoring=0.5, random_seed=1)
    assert study["time"].max() == pytest.approx(365 / 2)
    assert in_years.replace(data=study).sample.outcome.end == pytest.approx(0.5)


def test_an_outcome_that_cannot_be_worked_back_never_leaves_the_real_one(veteran):
    trial = spelt_out(veteran)
    model = gantr.GANTR("Surv(sqrt(days), died) ~ arm", trial, risks=1)
    assert not {"days", "died"} & set(gantr.simulate(model, trial, random_seed=1))
    with pytest.raises(ValueError, match=r"could not read a simulated outcome from \['event', 'ti"):
        gantr.simulate(gantr.GANTR("Surv(sqrt(time), event) ~ arm", veteran), random_seed=1)
