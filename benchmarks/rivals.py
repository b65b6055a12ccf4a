"""Five-fold Brier scores and fitting times of GANTR, its rivals and Cox regression.

    python benchmarks/rivals.py benchmarks/data
    python benchmarks/rivals.py benchmarks/data --models GANTR --page docs/rivals.md

Each result is kept in the output folder, and the tables show all that are there. So models can
be run one at a time.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr
from gantr_pymc.core.density import LogDensity
from gantr_pymc.data import read_sample
from gantr_pymc.results.scores import brier_terms

MODELS = ["GANTR", "LDDP", "ErlangMixture", "BetaStacy", "GPHazard", "LogisticGP", "Cox"]
DATA_SETS = ["veteran", "melanoma", "kidney", "gbsg"]
#: Enough for a mean curve, though not for the checks on convergence.
SHORT_CHAINS = {"chains": 2, "tune": 200, "draws": 150}
QUIETLY = {"cores": 1, "random_seed": 1, "progressbar": False}


def main_effects(data: pd.DataFrame) -> str:
    """The formula with every covariate."""
    return "Surv(time, event) ~ " + " + ".join(data.columns.drop(["time", "event", "fold"]))


def compiled(name: str, data: pd.DataFrame):
    """The model, with its density compiled so that timings leave that out."""
    model = getattr(gantr, name)(main_effects(data), data)
    density = LogDensity(model.pymc_model)
    density(density.start)
    return model


def cox_curves(data: pd.DataFrame, matrix: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Held-out curves of scikit-survival's Cox regression, with Efron's rule for ties."""
    outcome = Surv.from_arrays(data["event"] == 1, data["time"])
    curves = np.empty((len(data), len(times)))
    for fold in data["fold"].unique():
        held = (data["fold"] == fold).to_numpy()
        cox = CoxPHSurvivalAnalysis(ties="efron").fit(matrix[~held], outcome[~held])
        curves[held] = [curve(times) for curve in cox.predict_survival_function(matrix[held])]
    return curves


def score(name: str, data: pd.DataFrame) -> dict:
    """Each subject's held-out Brier score, and the CPU seconds for one fold."""
    sample = read_sample(main_effects(data), data)
    times = np.linspace(*np.quantile(data.loc[data["event"] == 1, "time"], [0.1, 0.9]), 30)
    model, problems = None if name == "Cox" else compiled(name, data), []
    began = time.process_time()
    if model is None:
        curves = cox_curves(data, sample.rows.matrix, times)
    else:
        result = gantr.cross_validate(model, "fold", times=times, **SHORT_CHAINS, **QUIETLY)
        curves, problems = result.survival.to_numpy(), result.refits["problem"].tolist()
    seconds = (time.process_time() - began) / data["fold"].nunique()
    terms = brier_terms(sample.outcome, curves, times).mean(axis=1)
    return {"terms": terms.tolist(), "seconds": seconds, "problems": problems}


def default_fit(name: str, data: pd.DataFrame) -> dict:
    """The CPU seconds and the checks of a fit with default settings."""
    model = compiled(name, data)
    began = time.process_time()
    checks = model.fit(**QUIETLY).diagnose().checks
    return {
        "seconds": time.process_time() - began,
        "checks": {check.name: check.value for check in checks},
        "failed": [check.name for check in checks if not check.passed],
    }


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """A table whose columns after the first are set to the right."""
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def tables(results: dict[str, dict], data_sets: list[str]) -> dict[str, str]:
    """The tables by name. Models without results are left out."""

    def brier(name: str, data_set: str) -> str:
        terms = np.array(results[f"{name}-{data_set}"]["terms"])
        if name == "Cox" or f"Cox-{data_set}" not in results:
            return f"{terms.mean():.4f}"
        gaps = terms - results[f"Cox-{data_set}"]["terms"]
        return f"{terms.mean():.4f} ({gaps.std(ddof=1) / np.sqrt(len(gaps)):.4f})"

    def seconds(name: str, data_set: str) -> str:
        value = results[f"{name}-{data_set}"]["seconds"]
        return f"{value:.2f}" if value < 1 else f"{value:.1f}"

    def by_data_set(cell) -> str:
        rows = [
            [name, *(cell(name, each) if f"{name}-{each}" in results else "" for each in data_sets)]
            for name in MODELS
        ]
        return markdown(["Model", *data_sets], [row for row in rows if any(row[1:])])

    defaults = [
        [
            name,
            f"{found['seconds']:.0f}",
            f"{found['checks']['R-hat of curves']:.3f}",
            f"{found['checks']['Bulk ESS of curves']:.0f}",
            ", ".join(found["failed"]) or "none",
        ]
        for name in MODELS
        if (found := results.get(f"{name}-defaults"))
    ]
    header = ["Model", "CPU seconds", "R-hat of curves", "ESS of curves", "Failed checks"]
    return {
        "brier": by_data_set(brier),
        "seconds": by_data_set(seconds),
        "defaults": markdown(header, defaults),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="CSV files with time, event and fold columns")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--data", nargs="*", default=DATA_SETS, help="files to score on")
    parser.add_argument("--defaults", nargs="?", default="veteran", help="file for a default fit")
    parser.add_argument("--output", type=Path, default=Path("output/rivals"))
    parser.add_argument("--page", type=Path, help="a page whose marked tables are rewritten")
    given = parser.parse_args()
    given.output.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", gantr.FitWarning)  # failed checks are kept with the results

    for name in given.models:
        runs = [(each, score, each) for each in given.data]
        if given.defaults and name != "Cox":
            runs.insert(0, ("defaults", default_fit, given.defaults))
        for label, run, data_set in runs:
            result = run(name, pd.read_csv(given.folder / f"{data_set}.csv"))
            (given.output / f"{name}-{label}.json").write_text(json.dumps(result))
            print(f"{name}, {label}: {result['seconds']:.1f} s", flush=True)

    results = {path.stem: json.loads(path.read_text()) for path in given.output.glob("*.json")}
    for label, table in tables(results, list(dict.fromkeys(DATA_SETS + given.data))).items():
        print(f"\n{table}")
        if given.page:
            marked = re.compile(f"(?<=<!-- {label} -->\n).*?(?=<!-- end -->)", re.DOTALL)
            given.page.write_text(marked.sub(f"\n{table}\n\n", given.page.read_text()))


if __name__ == "__main__":
    main()
