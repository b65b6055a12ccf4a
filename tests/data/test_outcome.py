import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gantr_pymc.data import read_sample
from gantr_pymc.data.times import merge_near_ties

PLAIN = "Surv(time, event) ~ age"
DELAYED = "Surv(entry, time, event) ~ 1"


def outcome_of(time, event=1, entry=0):
    return read_sample(
        DELAYED, pd.DataFrame({"entry": entry, "time": time, "event": event})
    ).outcome


@pytest.mark.parametrize("dtype", [bool, float, object, "boolean", "Int8", "Float32", "category"])
def test_event_types(trial, assert_same, dtype):
    assert_same(read_sample(PLAIN, trial.astype({"event": dtype})), read_sample(PLAIN, trial))


@pytest.mark.parametrize(
    ("codes", "shown"), [([1, 2], "1, 2"), (["alive", "dead"], "'alive', 'dead'")]
)
def test_other_event_codes_need_a_comparison(trial, assert_same, codes, shown):
    frame = trial.assign(status=np.take(codes, trial.event))
    mend = f"Surv(time, status == {codes[1]!r})"
    with pytest.raises(ValueError, match=shown) as error:
        read_sample("Surv(time, status) ~ age", frame)
    assert mend in str(error.value)
    assert_same(read_sample(f"{mend} ~ age", frame), read_sample(PLAIN, trial))


@pytest.mark.parametrize("name", ["CNSR", "censored"])
def test_a_censoring_flag_is_refused(trial, name):
    with pytest.raises(ValueError, match=rf"Surv\(time, {name} == 0\)"):
        read_sample(f"Surv(time, {name}) ~ 1", trial.rename(columns={"event": name}))


def test_a_missing_status_is_not_read_as_censored(trial):
    frame = trial.assign(status=["dead"] * 59 + [None])
    with pytest.raises(ValueError, match=r"'status' is missing.* row 59"):
        read_sample("Surv(time, status == 'dead') ~ 1", frame)


def test_no_events_shows_the_values(trial):
    with pytest.raises(ValueError, match=r"no events.*'control', 'test'"):
        read_sample("Surv(time, arm == 'dead') ~ 1", trial)


@pytest.mark.parametrize("bad", [-1.0, np.inf, np.nan, "n/a"])
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_bad_times(bad, missing):
    frame = pd.DataFrame({"days": [1.0, bad, 3.0], "event": 1}, index=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"'days'.* in row 'b'"):
        read_sample("Surv(days, event) ~ 1", frame, missing=missing)


def test_events_at_zero_are_legal():
    outcome = outcome_of([0, 2, 5])
    assert (outcome.origin, outcome.end, outcome.events, outcome.exposure) == (0, 5, 3, 7)


def test_dates_and_timedeltas(trial):
    start = pd.Timestamp("2020-01-01")
    frame = trial.assign(start=start, span=pd.to_timedelta(trial.time, "D"))
    frame["stop"] = start + frame.span
    for time in ["span", "stop - start"]:
        outcome = read_sample(f"Surv({time}, event) ~ 1", frame).outcome
        assert_array_equal(outcome.time, trial.time)
        assert (outcome.unit, outcome.label) == ("days", f"{time} (days)")
    assert outcome.query(pd.Timedelta(hours=36)).tolist() == [1.5]
    assert outcome.query(pd.to_timedelta([3, 2], "D")).tolist() == [3, 2]
    assert outcome.query(np.timedelta64(2, "D")).tolist() == [2]

    weeks = read_sample("Surv(span / 7, event) ~ 1", frame).outcome
    assert_allclose(weeks.time, trial.time / 7)
    with pytest.raises(ValueError, match=r"unit .* is unknown"):
        weeks.query(pd.Timedelta(days=1))
    with pytest.raises(ValueError, match="Subtract the origin"):
        read_sample("Surv(stop, event) ~ 1", frame)
    with pytest.raises(ValueError, match="Only one of"):
        read_sample("Surv(grade, span, event) ~ 1", frame)


def test_impossible_entries():
    with pytest.raises(ValueError, match="after the exit 'time' in row 1"):
        outcome_of([2, 3], entry=[1, 4])
    with pytest.raises(ValueError, match="falls on the entry 'entry' in row 1"):
        outcome_of([2, 0.1 + 0.2], entry=[1, 0.3])


def test_a_row_censored_at_entry_adds_nothing():
    frame = pd.DataFrame(
        {"entry": [1, 2, 3, 9], "time": [1, 5, 6, 9], "event": [0, 1, 0, 0], "x": [50, 1, 3, 70]}
    )
    sample = read_sample("Surv(entry, time, event) ~ x", frame)
    assert (sample.outcome.origin, sample.outcome.end, sample.outcome.exposure) == (2, 6, 6)
    assert (sample.design.center[0], sample.design.scale[0]) == (2, 1)


def test_entry_zero_is_no_entry(trial, assert_same):
    delayed = read_sample("Surv(entry, time, event) ~ age", trial.assign(entry=0))
    assert_same(delayed, read_sample(PLAIN, trial))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("offset", [20, 2040])
def test_differences_of_large_numbers_keep_their_ties(bfeed, unit, offset):
    start = offset + np.random.default_rng(2).uniform(0, 20, len(bfeed))
    times = ((start + bfeed.time.to_numpy() / 52) - start) * unit
    merged = merge_near_ties(times)
    assert len(set(times)) > len(set(merged)) == bfeed.time.nunique()
    assert_allclose(merged, times, rtol=1e-9)
    assert_array_equal(merge_near_ties(times[::-1])[::-1], merged)


def test_distinct_times_stay_distinct():
    times = np.append(np.random.default_rng(3).exponential(size=5000), 1e12)
    assert_array_equal(merge_near_ties(times), times)


def test_rounding_error_around_zero():
    assert outcome_of([0.3 - (0.1 + 0.2), 1e-17, 1, 2]).time.tolist() == [0, 0, 1, 2]


def test_single_precision_times():
    times = np.array([0.1, np.nextafter(np.float32(0.1), np.float32(1)), 0.7], dtype=np.float32)
    assert len(set(merge_near_ties(times))) == 2
    outcome = outcome_of(times)
    assert outcome.time.tolist() == [0.1, 0.1, 0.7]
    assert outcome.query(times).tolist() == [0.1, 0.1, 0.7]


def test_query_snaps_and_keeps_the_order():
    outcome = outcome_of([0.1 + 0.2, 0.7 + 0.1])
    assert outcome.query([0.8, 0.3, 0.5, 0]).tolist() == [0.7 + 0.1, 0.1 + 0.2, 0.5, 0]
    assert outcome.query(0.5).tolist() == [0.5]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([3, np.nan], "missing"),
        (None, "missing"),
        (-1, "negative"),
        (1, "extrapolate=True"),
        (7, "from 2 to 6"),
        ([], "at least one"),
        ([[3, 4]], "flat"),
        ("3 years", "holds text"),
    ],
)
def test_query_refusals(times, message):
    with pytest.raises(ValueError, match=message):
        outcome_of([5, 6], entry=[2, 3]).query(times, extrapolate=False)


def test_query_extrapolates_on_request():
    assert outcome_of([5, 6], entry=[2, 3]).query([7, 1], extrapolate=True).tolist() == [7, 1]
