"""Seconds and peak memory of every public call, for each family, at two sizes of unseen data.

Each family and size runs in a process of its own, after a small analysis has compiled everything.
The last column counts what was compiled again, which should be nothing.
"""

import argparse
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
from numba.core.event import install_recorder

import gantr_pymc as gantr

FAMILIES = ["GANTR", "BetaStacy", "LDDP", "ErlangMixture", "GPHazard", "LogisticGP"]
FORMULA = "Surv(days, died) ~ arm + age + stage + marker"
ASSUMED = {"wane": (1000, 2000), "control": {"arm": "old"}, "discount": 0.035}
QUIET = {"progressbar": False, "random_seed": 1}


def cohort(n: int) -> pd.DataFrame:
    """Log-logistic times in whole days, with a factor, a skewed covariate and staggered entry."""
    rng = np.random.default_rng(14)
    data = pd.DataFrame({"arm": rng.choice(["old", "new"], n), "age": rng.normal(62, 9, n).round()})
    data["stage"], data["marker"] = rng.choice(["I", "II", "III"], n), rng.gamma(3, 1, n)
    shift = 0.3 * (data["arm"] == "new") - 0.02 * (data["age"] - 62) - 0.1 * data["marker"]
    death = 900 * np.exp(shift - 0.4 * (data["stage"] == "III") + rng.logistic(0, 0.65, n))
    limit = rng.uniform(400, 2200, n)
    return data.assign(days=np.ceil(np.minimum(death, limit)), died=death <= limit)


def calls(
    family: str, data: pd.DataFrame, options: dict, folder: Path
) -> Iterator[tuple[str, Callable]]:
    """Each call by name. It is made before the next is asked for, and may serve later ones."""
    kept: dict[str, Any] = {}
    yield "build", lambda: kept.update(model=getattr(gantr, family)(FORMULA, data))
    model, arms, times = kept["model"], gantr.standardise("arm"), np.linspace(30, 1500, 50)
    yield "prior_predictive", lambda: gantr.prior_predictive(model).plot_survival("arm")
    yield "refit: fit", lambda: kept.update(fit=model.fit(**QUIET, **options))
    fit, some = kept["fit"], data[:100]

    def gain(fit: gantr.Fit) -> gantr.Estimand:
        return fit.rmst(arms, 1000).difference()

    yield "print", lambda: str(fit)
    yield "survival, 100 rows", lambda: fit.survival(some, times)
    yield "mean_survival, 100 rows", lambda: fit.mean_survival(some, times)
    yield "mean_survival, all rows", lambda: fit.mean_survival(data, times)
    yield "survival_at, 100 rows", lambda: fit.survival_at(some, times).summary()
    yield "survival_at, standardised", lambda: fit.survival_at(arms, times).plot(simultaneous=True)
    yield "rmst, 100 rows", lambda: fit.rmst(some, 1000).summary()
    yield "rmst, standardised", lambda: kept.update(gain=gain(fit))
    yield "median, 100 rows", lambda: fit.median(some).summary()
    yield "quantile, standardised", lambda: fit.quantile(arms, [0.25, 0.5]).summary()
    yield "hazard_ratio", lambda: fit.hazard_ratio(arms).plot()
    yield "plot_survival", lambda: fit.plot_survival("arm")
    ages = gantr.standardise({"age": range(40, 85, 5)})
    parts = gantr.standardise("arm", subgroups="stage")
    yield "effect", lambda: fit.effect("age").plot()
    yield "survival_at, over ages", lambda: fit.survival_at(ages, 1000).plot()
    yield "subgroup forest", lambda: fit.hazard_ratio(parts, [0, 1000]).plot()
    yield (
        "interaction",
        lambda: fit.rmst(gantr.standardise("arm", by="stage"), 1000).difference().difference(),
    )
    yield "hazard_ratios", lambda: (fit.hazard_ratios(), fit.time_variation())
    yield "validate", lambda: fit.validate(data).summary()
    yield "rmst, waning", lambda: fit.rmst(arms, 9000, extrapolate=True, **ASSUMED)
    yield "forecast", lambda: fit.forecast(recruits=100, accrual=365).time_of(20).summary()
    yield "pool", lambda: str(gantr.pool([fit] * 5))
    yield "posterior_predictive", fit.posterior_predictive
    yield "plot_predictive", lambda: fit.plot_predictive("arm")
    yield "diagnose", lambda: fit.diagnose().plot()
    if family == "GANTR":
        yield "simulate", lambda: gantr.simulate(fit, data[:20_000])
        yield "subpopulations", lambda: gantr.subpopulations(fit, "age").plot()
    if fit.method == "nuts":
        yield "loo", fit.loo
        yield "az.summary", lambda: az.summary(fit.idata)
        yield "sensitivity", lambda: (fit.sensitivity(), fit.sensitivity(kept["gain"]))
        yield "plot_sensitivity", lambda: fit.plot_sensitivity(kept["gain"])
    yield "report", lambda: fit.report(folder / "report.html", estimands=kept["gain"])
    yield "save", lambda: fit.save(folder / "fit.nc")
    yield "load", lambda: gantr.load(folder / "fit.nc")
    quick = {"method": "map"} if not model.guidance().objection else {"draws": 20, "tune": 20}
    yield "refit: cross_validate", lambda: gantr.cross_validate(model, **QUIET, **quick).summary()
    sceptic = {"sceptic": {"beta": gantr.Prior("Normal", mu=0, sigma=0.1)}}
    sceptic |= {"doubter": {"beta": gantr.Prior("Normal", mu=0, sigma=0.01)}}
    yield "refit: scenarios", lambda: fit.scenarios(sceptic, gain, **QUIET, **quick).plot()


def measure(call: Callable) -> dict[str, float]:
    """Memory is the most that the process held beyond what it did before, looked at every 10 ms."""
    process, done = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            held.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    with install_recorder("numba:compile") as compiled:
        call()
    seconds = time.perf_counter() - began
    done.set()
    plt.close("all")
    return {"s": seconds, "MB": (max(held) - held[0]) / 1e6, "compiled": len(compiled.buffer) // 2}


def analyse(family: str, n: int, options: dict, skipped: list[str]) -> pd.DataFrame:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls(family, cohort(150), {"draws": 100, "tune": 30}, Path(folder)):
            if not any(word in name for word in skipped):
                call()
        found = {
            name: measure(call)
            for name, call in calls(family, cohort(n), options, Path(folder))
            if not any(word in name for word in skipped)
        }
    return pd.DataFrame(found).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--method", default="nuts")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--skip", nargs="+", default=[], help="such as cross_validate scenarios")
    given = parser.parse_args()
    options = {"method": given.method, "draws": given.draws}
    for family in given.families:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            tables = {n: pool.submit(analyse, family, n, options, given.skip) for n in given.sizes}
            table = pd.concat({n: each.result() for n, each in tables.items()}, axis=1)
        print(family, table.round(1).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
