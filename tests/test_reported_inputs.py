"""Small inputs of kinds that have been reported against other survival software."""

import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import gantr_pymc as gantr

pytestmark = pytest.mark.slow


def trial(n=120):
    """120 subjects with 78 events. `sex` has no effect."""
    r = np.random.default_rng(0)
    d = pd.DataFrame({"arm": r.choice(["ctl", "trt"], n), "age": r.normal(60, 9, n).round()})
    d["grade"], d["sex"], d["site"] = (
        r.integers(1, 4, n),
        r.integers(1, 3, n),
        r.choice(list("xyz"), n),
    )
    t = r.exponential(
        10 / np.exp(-0.6 * (d.arm == "trt") + 0.04 * (d.age - 60) + 0.4 * (d.grade - 2))
    )
    c = r.uniform(5, 30, n)
    return d.assign(time=np.minimum(t, c).round(2) + 0.01, event=(t < c).astype(int))


def fitted(formula, data):
    return gantr.GANTR(formula, data).fit("map", draws=100, random_seed=1, progressbar=False)


def told(action, *arguments):
    """The result, and whatever the user was told by a ValueError or a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action(*arguments)
        except ValueError as error:
            return None, str(error)
    return result, " ".join(str(w.message) for w in caught if issubclass(w.category, UserWarning))


def reloaded(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "fit.nc")
        return gantr.load(Path(folder) / "fit.nc")


def test_bytes_outcome_is_the_same_after_loading():
    """pd.read_sas gives text as bytes."""
    d = trial().assign(status=lambda d: d.event.map({1: b"dead", 0: b"alive"}))
    fit = fitted("Surv(time, status != 'alive') ~ age", d)
    assert fit.model.sample.outcome.events == 78
    events = reloaded(fit).model.sample.outcome.events
    assert events == 78, events


def test_bytes_covariate_predicts_after_loading():
    d = trial().assign(arm=lambda d: d.arm.map(str.encode))
    fit = fitted("Surv(time, event) ~ arm + age", d)
    np.testing.assert_allclose(reloaded(fit).mean_survival(d[:2], 5), fit.mean_survival(d[:2], 5))


def test_a_compared_level_that_never_occurs_is_pointed_out():
    d = trial().assign(
        status=lambda d: np.where(d.event, np.where(d.sex == 1, "cancer", "other"), "alive")
    )
    for event, typo in [("status != 'Alive'", "Alive"), ("status in ['cancer', 'Other']", "Other")]:
        model, message = told(gantr.GANTR, f"Surv(time, {event}) ~ age", d)
        assert typo in message, f"{event}: {model.sample.outcome.events} events for 78, in silence"


def test_the_suggested_mend_does_not_swap_events_and_censoring():
    d = trial()
    cases = {
        "CNSR == 2": d.assign(CNSR=(1 - d.event) * d.sex),
        "vital == 'LIVING'": d.assign(vital=np.where(d.event, "DECEASED", "LIVING")),
    }
    for wrong, data in cases.items():
        _, message = told(gantr.GANTR, f"Surv(time, {wrong.split()[0]}) ~ age", data)
        assert message
        assert wrong not in message


def test_a_square_is_fitted_or_pointed_out():
    for square in ["age^2", "age**2"]:
        model, message = told(gantr.GANTR, f"Surv(time, event) ~ age + {square}", trial())
        assert message or len(model.sample.design.names) == 2, model.sample.design.names


def test_a_hyphenated_column_is_not_lost():
    d = trial().rename(columns={"grade": "age-group"})
    model, message = told(lambda: gantr.GANTR("Surv(time, event) ~ age + age-group", d))
    assert "group" in message or len(model.sample.design.names) == 2, model.sample.design.names


def test_the_exit_time_on_the_right_is_pointed_out():
    fit, message = told(lambda: fitted("Surv(time, event) ~ sex + sex:time", trial()))
    assert "time" in message, fit.summary().iloc[:2].round(2).to_dict("index")


def test_standardise_over_pd_cut_bands():
    d = trial().assign(band=lambda d: pd.cut(d.age, [0, 55, 65, 120]))
    fit = fitted("Surv(time, event) ~ band + arm", d)
    got = fit.survival_at(gantr.standardise("band"), 5).summary()["estimate"]
    everyone = [d.assign(band=pd.cut(np.full(120, age), [0, 55, 65, 120])) for age in (50, 60, 70)]
    np.testing.assert_allclose(got, [fit.mean_survival(x, 5).mean() for x in everyone], atol=1e-6)


def test_standardise_over_float32_levels():
    """pd.read_stata gives float32."""
    fit = fitted(
        "Surv(time, event) ~ C(dose) + age", trial().assign(dose=lambda d: np.float32(d.grade / 10))
    )
    want = fit.rmst(gantr.standardise({"dose": [0.1, 0.2, 0.3]}), 10).summary()
    pd.testing.assert_frame_equal(fit.rmst(gantr.standardise("dose"), 10).summary(), want)


def test_kaplan_meier_does_not_pair_unaligned_series_by_position():
    time, event = pd.Series([1.0, 2, 3, 4]), pd.Series([1, 1, 0, 0])
    curve, message = told(lambda: gantr.kaplan_meier(time, event.iloc[::-1]))
    assert message or curve(2) == 0.5, curve(2)


def test_kaplan_meier_reads_query_times_as_it_reads_the_data():
    time = np.float32([0.1, 0.7, 1])
    np.testing.assert_allclose(gantr.kaplan_meier(time, [1, 1, 0])(time), [2 / 3, 1 / 3, 1 / 3])
    assert gantr.kaplan_meier([0.1 + 0.2, 1], [1, 0])(0.3) == 0.5
    days = pd.to_timedelta([1, 2], "D")
    np.testing.assert_allclose(gantr.kaplan_meier(days, [1, 0])(days), [0.5, 0.5])


def test_a_covariate_that_repeats_the_strata_is_pointed_out():
    model, message = told(
        lambda: gantr.GANTR("Surv(time, event) ~ arm + age + strata(arm)", trial())
    )
    assert "arm" in message or any("arm" in note for note in model.sample.notes), "no error or note"


def test_times_past_a_stratum_s_follow_up_are_pointed_out():
    d = trial()
    late = (d.arm == "trt") & (d.time > 3)
    d.loc[late, ["time", "event"]] = 3, 0
    fit = fitted("Surv(time, event) ~ strata(arm)", d)
    result, message = told(lambda: fit.rmst(gantr.standardise("arm"), 20))
    assert "trt" in message, result.summary().round(2).loc["trt"].to_dict()


def test_a_bad_second_argument_of_c_is_a_value_error():
    for term in ["C(arm, 'trt')", "C(grade, 2)", "C(grade, sex)"]:
        model, message = told(gantr.GANTR, f"Surv(time, event) ~ {term}", trial())
        assert message or model


def test_by_with_two_columns_works_or_is_a_value_error():
    fit = fitted("Surv(time, event) ~ arm + age", trial())
    result, message = told(lambda: fit.rmst(gantr.standardise(by=["site", "arm"]), 10))
    assert message or len(result.summary()) == 6


def test_a_plot_does_not_advise_a_keyword_that_it_lacks():
    fit = fitted("Surv(time, event) ~ arm + age", trial())
    # Only the end of plot_survival can be extrapolated.
    for plot, limit in (
        (fit.plot_survival, "given"),
        (fit.plot_predictive, "given"),
        (fit.plot_predictive, "until"),
    ):
        with pytest.raises(ValueError, match=r"Ask for times in that range\.$"):
            plot(**{limit: 40})
    with pytest.raises(ValueError, match=r"Ask for times in that range\.$"):
        gantr.cross_validate(fit, times=[40])


def test_a_random_state_seed_works_or_is_a_value_error():
    model = gantr.GANTR("Surv(time, event) ~ arm + age", trial())
    fit, message = told(
        lambda: model.fit("map", random_seed=np.random.RandomState(1), progressbar=False)
    )
    assert fit or "random_seed" in message


def test_labels_of_ranges_are_categories():
    d = trial().assign(band=lambda d: np.select([d.age < 55, d.age <= 65], ["<55", "55-65"], ">65"))
    assert len(gantr.GANTR("Surv(time, event) ~ band", d).sample.design.names) == 2


def test_arrow_backed_text():
    d = trial().convert_dtypes(dtype_backend="pyarrow")
    assert len(gantr.GANTR("Surv(time, event) ~ arm + age", d).sample.design.names) == 2


def test_threads_get_their_own_answers():
    d = trial()
    fit = fitted("Surv(time, event) ~ arm + age", d)
    parts = [d[at : at + 20] for at in (0, 20, 40, 60)]
    want = [fit.survival(part, [2, 5]).values for part in parts]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda at: fit.survival(parts[at % 4], [2, 5]).values, range(2000)))
    assert all(np.array_equal(each, want[at % 4]) for at, each in enumerate(got))


def test_a_saved_fit_holds_no_identifiers(tmp_path):
    d = trial().assign(name=[f"Name-{at}" for at in range(120)])
    d.index = [f"Record-{at}" for at in range(120)]
    fitted("Surv(time, event) ~ arm", d).save(tmp_path / "fit.nc")
    contents = (tmp_path / "fit.nc").read_bytes()
    assert b"Name-17" not in contents
    assert b"Record-17" not in contents


def test_a_save_that_runs_out_of_room_raises_oserror(tmp_path):
    gantr.GANTR("Surv(time, event) ~ arm", trial()).fit("map", progressbar=False).save(
        tmp_path / "a.nc"
    )
    code = """
import resource, gantr_pymc as gantr
fit = gantr.load("a.nc")
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
try:
    fit.save("b.nc")
except OSError:
    print("refused")
"""
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "refused\n")
    assert [path.name for path in tmp_path.iterdir()] == ["a.nc"]


def test_replace_keeps_the_weights():
    d = trial()
    model = gantr.GANTR("Surv(time, event) ~ arm", d, weights="grade")
    assert model.replace(data=d).sample.outcome.weights.sum() == d.grade.sum()


def test_a_prior_is_never_read_in_part():
    for prior in [
        {"dist": "Normal", "kwargs": {"mu": -3, "sigma": 0.5}, "transform": "exp"},
        {"dist": "Normal", "mu": -3, "sigma": 0.5},
    ]:
        with pytest.raises(ValueError, match="Cannot use"):
            gantr.GANTR("Surv(time, event) ~ age", trial(), priors={"beta": {"age": prior}})


def test_delta_takes_its_own_family_from_pymc():
    priors = {"delta": pm.LogitNormal.dist(0.5, 2)}
    model = gantr.GANTR("Surv(time, event) ~ arm", trial(), priors=priors)
    assert "delta ~ LogitNormal(mu=0.5, sigma=2)" in repr(model)


def test_a_prior_s_hazard_ratios_are_numbers():
    prior = gantr.prior_predictive(
        gantr.GANTR("Surv(time, event) ~ arm + age", trial()), random_seed=1
    )
    assert (
        prior.hazard_ratio(gantr.standardise("arm"), [0, 4, 12, 20])
        .summary()["estimate"]
        .notna()
        .all()
    )
