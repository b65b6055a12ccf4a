"""Extrapolation against survextrap's published values and against what really happened."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from real_data import WITH_FOLDS, load

import gantr_pymc as gantr

QUIET = {"random_seed": 1, "progressbar": False}


def appraisal() -> pd.DataFrame:
    """Restricted means in the cetuximab trial, beside those of survextrap 1.0.1."""
    trial, counts, table = (
        gantr.datasets.load(f"cetuximab{name}") for name in ("", "_registry", "_background")
    )
    model = gantr.GANTR("Surv(time, event) ~ arm", trial, external=counts)
    registry, arms = model.fit(**QUIET), gantr.standardise("arm")
    began = time.perf_counter()
    full = model.replace(background=table).fit(**QUIET)
    print(f"The full model took {time.perf_counter() - began:.1f} s. {full.diagnose().verdict}")

    def gain(**assumed):
        return full.rmst(arms, 20, extrapolate=True, **assumed).difference(reference="control")

    asked = {
        "controls to 20, registry": (registry.rmst(arms, 20, extrapolate=True), 5.77),
        "controls to 40, both": (full.rmst(arms, 40, extrapolate=True), 6.21),
        "gain to 20": (gain(), 1.04),
        "gain to 20, waning": (gain(wane=(5, 6)), 0.79),
    }
    found = pd.DataFrame(
        {k: {**x.summary().iloc[-1][:4], "theirs": y} for k, (x, y) in asked.items()}
    ).T
    return found.assign(gap=(found["estimate"] - found["theirs"]) / found["sd"])


def cut_short() -> pd.DataFrame:
    """Each data set is fitted to a third of its follow-up, and asked about the rest.

    Follow-up is taken to end when ten are left at risk, since Kaplan-Meier is noise after that.
    """
    sets = {name: load(name)[1] for name in WITH_FOLDS}
    sets["cetuximab"] = gantr.datasets.load("cetuximab")
    sets["transplant"] = gantr.datasets.load("transplant").eval("event = status != 'censored'")
    myeloid = gantr.datasets.load("myeloid_relapse").eval("time = stop").groupby("id")
    sets["myeloid, death"] = myeloid.last().eval("event = state == 'death'")
    sets["myeloid, any event"] = myeloid.first().eval("event = state != 'censored'")
    rows = {}
    for name, data in sets.items():
        end = data["time"].nlargest(10).min()
        early = data.assign(
            time=data["time"].clip(upper=end / 3), event=data["event"] * (data["time"] <= end / 3)
        )
        fit = gantr.GANTR("Surv(time, event) ~ 1", early).fit(**QUIET)
        found = fit.survival_at(gantr.standardise(), [2 * end / 3, end], extrapolate=True).summary()
        found["seen"] = gantr.kaplan_meier(data["time"], data["event"])([2 * end / 3, end])
        rows[name] = found[["estimate", "lower", "upper", "seen"]].droplevel(0)
    return pd.concat(rows).eval("held = lower <= seen <= upper")


def registry_speed(size: int = 100_000) -> pd.Series:
    """Seconds for MAP with and without a life table, once both are compiled."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(size, 5)), columns=[*"abcde"])
    data["age"], data["year"] = rng.uniform(50, 85, size), rng.uniform(1990, 2010, size)
    data["sex"], limit = rng.choice(["male", "female"], size), rng.uniform(2, 12, size)
    other = np.log1p(4.5 * rng.exponential(size=size) * np.exp(0.09 * (70 - data["age"]))) / 0.09
    death = np.minimum(8 * rng.weibull(0.8, size) * np.exp(-0.3 * data["a"]), other)
    data = data.assign(days=np.ceil(365.25 * np.minimum(death, limit)), event=death < limit)
    table = gantr.LifeTable(gantr.datasets.load("us_life_table"), time_unit="days")
    formula, seconds = "Surv(days, event) ~ a + b + c + d + e + age + sex", {}
    for name, background in {"plain": None, "life table": table}.items():
        for rows in data[:2000], data:
            began = time.perf_counter()
            fit = gantr.GANTR(formula, rows, background=background).fit("map", **QUIET)
            seconds[name] = time.perf_counter() - began
        print(name, fit.diagnose().verdict)
    return pd.Series(seconds)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (appraisal, cut_short, registry_speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts], help=", ".join(parts))
    warnings.simplefilter("ignore", gantr.FitWarning)
    for part in parser.parse_args().parts:
        print(parts[part]().round(3).to_string(), flush=True)
