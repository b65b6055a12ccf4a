"""Take each stated limit from a usual size to ten times that, under a cap on memory.

Each size runs in a process of its own: a default MAP fit, and then what a user would ask of it.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable

import matplotlib
import numpy as np
import pandas as pd

import gantr_pymc as gantr

CAP = 4 * 1024**3
PLAIN = "Surv(time, event) ~ arm + x0"
CASES: dict[str, tuple[Callable, tuple[int, ...]]] = {}


def case(*sizes: int) -> Callable:
    """Add a function of a size to the `CASES`. It gives a model, and perhaps more for `run`."""
    return lambda build: CASES.setdefault(build.__name__, (build, sizes))


def cohort(rows: int, covariates: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, covariates))).add_prefix("x")
    arm = rng.integers(2, size=rows)
    life, end = rng.exponential(np.exp(0.4 * arm - 0.5 * data["x0"])), rng.uniform(1, 3, rows)
    return data.assign(arm=arm, time=np.minimum(life, end), event=1 * (life < end))


def monitored(subjects: int, visits: int) -> pd.DataFrame:
    """A row for each visit, with a measurement that changes every time."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(subjects, visits))
    event = rng.random(x.shape) < np.exp(0.3 * x) / visits
    who, visit = np.nonzero(event.cumsum(axis=1) - event == 0)
    status = event[who, visit] * rng.integers(1, 3, len(who))
    times = {"start": 2 * visit / visits, "stop": 2 * (visit + 1) / visits}
    return pd.DataFrame({"id": who, **times, "status": status, "arm": who % 2, "x0": x[who, visit]})


def history(rows: int) -> pd.DataFrame:
    edges = np.linspace(0, 2, rows + 1)
    return pd.DataFrame(
        {"start": edges[:-1], "stop": edges[1:], "x0": np.sin(9 * edges[1:])}
    ).assign(id="new", arm=0)


@case(10_000, 100_000)
def rows(size):
    return gantr.GANTR(PLAIN, cohort(size)), {}


@case(10, 100)
def columns(size):
    terms = " + ".join(f"x{at}" for at in range(1, size - 1))
    return gantr.GANTR(f"{PLAIN} + {terms}", cohort(5000, size - 1)), {}


@case(10, 100)
def levels(size):
    return gantr.GANTR(f"{PLAIN} + C(site)", cohort(5000).assign(site=np.arange(5000) % size)), {}


@case(100, 1000)
def strata(size):
    data = cohort(10 * size).assign(site=np.arange(10 * size) // 10)
    return gantr.GANTR(f"{PLAIN} + strata(site)", data), {}


@case(2000, 20_000)
def groups(size):
    data = cohort(3 * size).assign(family=np.arange(3 * size) // 3)
    return gantr.GANTR(f"{PLAIN} + (1 | family)", data), {}


@case(2, 20)
def causes(size):
    data = cohort(1000).eval(f"status = event * (index % {size} + 1)")
    return gantr.GANTR("Causes(time, status, censored=0) ~ arm + x0", data), {}


@case(50, 500)
def knots(size):
    data = cohort(5000)
    places = data.query("event == 1")["time"].quantile(np.linspace(0, 1, size)[1:])
    return gantr.GANTR(PLAIN, data, knots=[0, *places]), {}


@case(1000, 10_000)
def draws(size):
    return gantr.GANTR(PLAIN, cohort(1000)), {"draws": size}


@case(1_000_000, 10_000_000)
def weights(size):
    people = cohort(size).round({"x0": 1}).assign(time=lambda d: np.ceil(12 * d["time"]) / 12)
    data = people.value_counts().reset_index()
    return gantr.GANTR("Surv(time, event) ~ arm + cr(x0, df=3)", data, weights="count"), {}


@case(200, 2000)
def monitored_subjects(size):
    return gantr.GANTR("Surv(start, stop, status > 0) ~ arm + x0", monitored(size, 50), id="id"), {}


@case(500, 5000)
def history_rows(size):
    formula = "Causes(start, stop, status, censored=0) ~ arm + x0"
    return gantr.GANTR(formula, monitored(300, 10), id="id"), {"newdata": history(size)}


def run(name: str, size: int) -> dict[str, float]:
    """The seconds of each step, and the process's peak memory."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    marks = [time.perf_counter()]
    model, options = CASES[name][0](size)
    newdata = options.pop("newdata", model.sample.frame[:10])
    fit = model.fit("map", random_seed=1, progressbar=False, **options)
    marks.append(time.perf_counter())
    for whom in newdata, gantr.standardise("arm"):
        if model.causes:
            fit.cumulative_incidence(whom, [0.5, 1], cause=1, extrapolate=True).summary()
        else:
            fit.survival_at(whom, [0.5, 1], extrapolate=True).summary()
        marks.append(time.perf_counter())
    (fit.plot_incidence if model.causes else fit.plot_survival)("arm")
    steps = ["fit", "rows", "population", "plot"]
    found = dict(zip(steps, np.diff([*marks, time.perf_counter()]), strict=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return found | {"MB": peak, "passed": fit.diagnose().passed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES], help=", ".join(CASES))
    parser.add_argument("--sizes", type=int, nargs="+", help="in place of each case's own")
    given = parser.parse_args()
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for name in given.cases:
            for size in given.sizes or CASES[name][1]:
                found = pool.apply(run, (name, size))
                figures = ", ".join(f"{step} {value:.1f}" for step, value in found.items())
                print(f"{name} {size:,}: {figures}", flush=True)


if __name__ == "__main__":
    main()
