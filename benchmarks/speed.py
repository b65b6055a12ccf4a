"""Whole fits beside their peers, in one run. Name some of the studies, or none for all."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import real_data
import xarray as xr
from piecewise import PiecewiseExponential
from registry import peak_gigabytes, registry
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr

#: What was timed, our figure, and what it is set against with that one's figure.
type Row = tuple[str, float, str, float]

QUIET = {"progressbar": False, "random_seed": 1}
RIVALS = ["BetaStacy", "LDDP", "ErlangMixture", "GPHazard", "LogisticGP"]


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - began, result


def fit_seconds(formula: str, data: pd.DataFrame, method: str, family: str = "GANTR") -> float:
    """From the data frame to a checked fit. A fit that fails a check warns."""
    return timed(lambda: getattr(gantr, family)(formula, data).fit(method, **QUIET))[0]


def trial() -> Iterator[Row]:
    """Milliseconds for each effective draw of S(t) on gbsg. Each peer gets its best settings."""
    formula, data = real_data.load("gbsg")
    model, rows = gantr.GANTR(formula, data), np.arange(0, len(data), 35)
    times = data.loc[data["event"] == 1, "time"].quantile([0.1, 0.3, 0.5, 0.7, 0.9]).to_numpy()
    model.fit("map")  # compiles

    def effective(curves: Any) -> float:
        return (
            az.ess(xr.DataArray(np.asarray(curves), dims=("chain", "draw", "row", "time")))
            .median()
            .item()
        )

    def ours(seed: int) -> np.ndarray:
        seconds, fit = timed(
            lambda: gantr.GANTR(formula, data).fit(**QUIET | {"random_seed": seed})
        )
        both = np.array([fit.idata["posterior"].attrs["sampling_time"], seconds])
        return np.append(1e3 * both / effective(fit.survival(data.iloc[rows], times)), seconds)

    def theirs(varying: bool) -> float:
        peer = PiecewiseExponential(model.sample, varying)
        compiled, costs = nutpie.compile_pymc_model(peer.model), {}
        for adaptation, tune in (("diag", 400), ("low_rank", 500)):
            for target in (0.8, 0.9):
                options = {"adaptation": adaptation, "tune": tune, "target_accept": target}
                runs = []
                for seed in range(3):
                    seconds, trace = timed(
                        nutpie.sample, compiled, chains=4, seed=seed, progress_bar=False, **options
                    )
                    runs.append(1e3 * seconds / effective(peer.survival(trace, rows, times)))
                costs[adaptation, target] = np.mean(runs)
        print("Effects vary:", varying, {key: round(each, 3) for key, each in costs.items()})
        return min(costs.values())

    model.fit(**QUIET)
    sampling, whole, seconds = np.mean([ours(seed) for seed in range(3)], axis=0)
    constant, varying = theirs(False), theirs(True)
    yield "gbsg, sampling, ms a draw", sampling, "piecewise exponential", constant
    yield "gbsg, whole fit, ms a draw", whole, "piecewise exponential", constant
    yield "gbsg, whole fit, ms a draw", whole, "the same with varying effects", varying
    yield "gbsg, whole fit, s", seconds, "", np.nan
    fit_seconds(*real_data.load("flchain"), "map")
    yield "flchain by NUTS, s", fit_seconds(*real_data.load("flchain"), "nuts"), "", np.nan


def _registry(n: int) -> tuple[float, float]:
    formula, data = registry(n)
    fit_seconds(formula, data[:3000], "map")  # compiles
    return fit_seconds(formula, data, "map"), peak_gigabytes()


def large() -> Iterator[Row]:
    """MAP with 1,000 draws and the checks, each size in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        (seconds, _), (more, peak) = pool.map(_registry, [100_000, 1_000_000])
    data = registry(100_000)[1]
    outcome = Surv.from_dataframe("event", "time", data)
    cox = timed(CoxPHSurvivalAnalysis().fit, data.drop(columns=["time", "event"]), outcome)[0]
    yield "100,000 rows, s", seconds, "scikit-survival's Cox", cox
    yield "1,000,000 rows, s", more, "100,000 rows", seconds
    yield "1,000,000 rows, GB", peak, "", np.nan


def ties() -> Iterator[Row]:
    """MAP for the same rows with other times."""
    formula, data = registry(50_000)
    times, few = data["time"], data[:4000]
    half = times.where(data.index % 2 == 0, np.ceil(12 * times) / 12)
    cut = few["time"][few["event"]].nsmallest(2000).max()
    cases = [
        ("50,000 rows on 12 times", data.assign(time=np.ceil(1.2 * times)), data),
        ("50,000 rows, half rounded", data.assign(time=half), data),
        ("one tie of 2,000", few.assign(time=few["time"].clip(lower=cut)), few),
    ]
    for name, tied, untied in cases:
        for each in (tied, untied):
            with warnings.catch_warnings(action="ignore"):  # only to compile
                gantr.GANTR(formula, each, nodes=8).fit("map", draws=4, starts=1)
        seconds = [fit_seconds(formula, each, "map") for each in (tied, untied)]
        yield f"{name}, s", seconds[0], "untied", seconds[1]


def readme() -> Iterator[Row]:
    """The whole process, first with nothing compiled."""
    script = Path(__file__).parents[1] / "models" / "veteran.py"
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        caches |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        options = {"cwd": folder, "env": os.environ | caches, "capture_output": True, "check": True}
        subprocess.run([sys.executable, "-c", "import gantr_pymc"], **options)  # as pip would
        seconds = [timed(subprocess.run, [sys.executable, script], **options)[0] for _ in range(3)]
    yield "README example, first run, s", seconds[0], "", np.nan
    yield "README example, later runs, s", np.mean(seconds[1:]), "", np.nan


def rivals() -> Iterator[Row]:
    """Default NUTS on veteran, once compiled."""
    formula, data = real_data.load("veteran")
    for family in RIVALS:
        with warnings.catch_warnings(action="ignore"):  # only to compile
            getattr(gantr, family)(formula, data).fit(draws=4, tune=1, chains=1, **QUIET)
        yield f"{family} on veteran, s", fit_seconds(formula, data, "nuts", family), "", np.nan


def main() -> None:
    studies = {each.__name__: each for each in (trial, large, ties, readme, rivals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(studies))
    rows = [row for name in parser.parse_args().studies or studies for row in studies[name]()]
    table = pd.DataFrame(rows, columns=["work", "ours", "against", "its figure"])
    table["ratio"] = table["ours"] / table["its figure"]
    print(table.round(2).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
