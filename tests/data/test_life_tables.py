"""A life table against a literal sum over days, and the tables and counts that are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gantr_pymc as gantr

US = gantr.datasets.load("us_life_table")
PEOPLE = pd.DataFrame(
    {"age": [0, 49.3, 80, 104.5], "sex": ["male", "female"] * 2, "year": [1950, 1999.6, 2015, 1985]}
)


def literal(person, years):
    moments = (np.arange(40_000) + 0.5) / 40_000 * years
    ages = np.floor(person["age"] + moments).clip(max=109)
    calendar = np.floor(person["year"] + moments).clip(1960, 2020)
    cells = pd.MultiIndex.from_arrays([ages, [person["sex"]] * len(ages), calendar])
    return US.set_index(["age", "sex", "year"])["hazard"].reindex(cells).mean() * years


@pytest.mark.parametrize(("unit", "year"), [("years", 1), ("months", 12), ("days", 365.25)])
def test_the_cumulative_hazard_is_the_literal_sum(unit, year):
    table, years = gantr.LifeTable(US.sample(frac=1, random_state=0), unit), np.array([30, 0.4, 7])
    expected = [[literal(person, each) for each in years] for _, person in PEOPLE.iterrows()]
    np.testing.assert_allclose(table.cumulative(table.encode(PEOPLE), years * year), expected, 5e-4)


def test_the_hazard_is_the_slope_of_that():
    table, times = gantr.LifeTable(US, "days"), np.array([10.0, 5000, 900, 4000])
    ends = table.cumulative(table.encode(PEOPLE), np.column_stack([times - 0.01, times]))
    np.testing.assert_allclose(
        table.hazard(table.encode(PEOPLE), times), 100 * np.diff(ends)[:, 0], 1e-6
    )


def test_probabilities_and_dates_give_the_same():
    chances = US.assign(probability=-np.expm1(-US["hazard"])).drop(columns="hazard")
    first, second = gantr.LifeTable(US, "years"), gantr.LifeTable(chances, "years")
    dated = PEOPLE.assign(
        year=pd.to_datetime(["1950-01-01", "1999-08-08", "2015-01-01", "1985-01-01"])
    )
    times = np.array([20.0])
    expected = first.cumulative(first.encode(PEOPLE), times)
    np.testing.assert_allclose(second.cumulative(second.encode(dated), times), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (US.assign(hazard=US["hazard"] / 365.25), "too low for a year"),
        (US.assign(hazard=US["hazard"] * 1000), "not for 1,000"),
        (US.drop(columns="sex"), "repeats itself"),
        (US[1:], "combinations"),
        (US.assign(survivors=np.exp(-US["hazard"])), "Drop those columns"),
        (US.rename(columns={"hazard": "qx"}), "'probability' of death"),
    ],
)
def test_tables_that_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        gantr.LifeTable(table, time_unit="years")


@pytest.mark.parametrize(
    ("changes", "unit", "message"),
    [
        ({}, "years", "lives past 125"),
        ({"sex": "M"}, "days", "unknown level 'M'"),
        ({"year": 87}, "days", "four digits"),
        ({"age": 20_000}, "days", "age in years"),
    ],
)
def test_data_that_do_not_suit_the_table(changes, unit, message):
    data = gantr.datasets.load("kidney").assign(year=1987).assign(**changes)
    with pytest.raises(ValueError, match=message):
        gantr.GANTR("Surv(time, event) ~ 1", data, background=gantr.LifeTable(US, time_unit=unit))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"survived": 400}, "More survived than were at risk"),
        ({"survived": 0.9}, "holds shares"),
        ({"stop": 5}, "not after"),
        ({"stop": 9000}, "unit of the data"),
        ({"arm": "placebo"}, "In external=.*unknown level"),
    ],
)
def test_counts_that_are_refused(changes, message):
    counts = gantr.datasets.load("cetuximab_registry").assign(**changes)
    with pytest.raises(ValueError, match=message):
        gantr.GANTR("Surv(time, event) ~ arm", gantr.datasets.load("cetuximab"), external=counts)


@pytest.mark.parametrize("interval", [(0.05, 0.15), (0.001, 0.6), (0.9, 0.99)])
def test_an_experts_counts_give_back_the_interval(interval):
    [[at_risk, survived]] = gantr.expert(20, interval, prob=0.9)[["at_risk", "survived"]].to_numpy()
    assert stats.beta.interval(0.9, survived, at_risk - survived) == pytest.approx(interval, 1e-4)
