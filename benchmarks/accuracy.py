"""The default model's curves and bands against the truth, and against Kaplan-Meier."""

import argparse
import itertools
import warnings
import zlib
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from designs import DESIGNS, Design
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr

CELL = ["design", "n", "steps", "terms"]


def peer_curves(design: Design, data: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Kaplan-Meier by group, or Cox regression where the covariate is continuous."""
    if design.share is None:
        outcome = Surv.from_arrays(data["event"], data["time"])
        cox = CoxPHSurvivalAnalysis(ties="efron").fit(data[["group"]], outcome)
        return np.array([curve(times) for curve in cox.predict_survival_function(design.subjects)])
    groups = [group for _, group in data.groupby("group")]
    return np.array([gantr.kaplan_meier(g["time"], g["event"], g["entry"])(times) for g in groups])


def measure(cell: tuple, seed: int, method: str) -> dict:
    """Fit one data set, and judge it up to the 95th percentile of follow-up."""
    name, n, steps, terms = cell
    design = DESIGNS[name]
    data = design.draw(n, seed, steps)
    tau, step = data["time"].quantile(0.95, interpolation="lower"), data.attrs["step"]
    times = np.linspace(0, tau, 41)[1:]
    times = np.unique(np.ceil(times / step - 1e-9)) * step if step else times
    truth = design.survival(times)

    with warnings.catch_warnings(action="ignore", category=gantr.FitWarning):
        model = gantr.GANTR(f"Surv(entry, time, event) ~ {terms}", data)
        options = {"cores": 1} if method == "nuts" else {"draws": 400}
        fit = model.fit(method, random_seed=seed, progressbar=False, **options)
    band = fit.survival_at(design.subjects, times).summary()
    curve, lower, upper = (
        band[k].to_numpy().reshape(2, -1) for k in ("estimate", "lower", "upper")
    )
    gain = fit.rmst(design.subjects, tau).difference().summary().iloc[0]
    fine = (np.arange(20_000) + 0.5) * tau / 20_000
    true_gain = tau * np.diff(design.survival(fine, step).mean(axis=1)).item()
    # Where the truth is all but zero or one, covering it says nothing about a band.
    inside = ((lower <= truth) & (truth <= upper))[(truth > 0.01) & (truth < 0.99)]
    return dict(zip(CELL, cell, strict=True)) | {
        "seed": seed,
        "error": np.sqrt(np.mean((curve - truth) ** 2)),
        "peer error": np.sqrt(np.mean((peer_curves(design, data, times) - truth) ** 2)),
        "band": inside.mean(),
        "rmst": 1.0 * (gain["lower"] <= true_gain <= gain["upper"]),
        "passed": 1.0 * fit.diagnose().passed,
    }


def summarise(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The ratio of mean errors and the coverages, each with its standard error over seeds."""
    runs = runs.assign(peer=runs.groupby(CELL)["peer error"].transform("mean"))
    runs["ratio"] = runs.groupby(CELL)["error"].transform("mean") / runs["peer"]
    runs["ratio"] += (runs["error"] - runs["ratio"] * runs["peer error"]) / runs["peer"]
    seeds = runs.groupby([*by, "seed"], sort=False)[["ratio", "band", "rmst", "passed"]].mean()
    return seeds.groupby(by, sort=False).agg(["mean", "sem"])


def plot(cells: pd.DataFrame) -> plt.Figure:
    """One point for each cell of the grid, with the targets shaded."""
    panels = {
        "ratio": ("Curve error over Kaplan-Meier's", (0, 1.3), 1),
        "band": ("Coverage of 95% bands for S(t)", (0.88, 1), 0.95),
        "rmst": ("Coverage of the RMST difference", (0.88, 1), 0.95),
    }
    figure, axes = plt.subplots(1, 3, figsize=(11, 4.2), sharey=True, layout="constrained")
    names = list(cells.index.unique("design"))
    for ax, (column, (title, target, ideal)) in zip(axes, panels.items(), strict=True):
        for shift, (n, part) in zip([-0.17, 0.17], cells.groupby("n"), strict=False):
            rows = [names.index(name) + shift for name in part.index.get_level_values("design")]
            ax.plot(part[column, "mean"], rows, "o", ms=5, alpha=0.6, label=f"n = {n:,}")
        ax.axvline(ideal, color="0.4", lw=0.8)
        ax.set(title=title, xlim=ax.get_xlim(), yticks=range(len(names)), yticklabels=names)
        ax.axvspan(*target, color="0.93", zorder=0)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["map", "nuts"], default="map")
    parser.add_argument("--seeds", type=int, default=20, help="data sets in each cell")
    parser.add_argument("--designs", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    parser.add_argument("--n", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--steps", type=int, nargs="+", default=[0, 400, 40], help="0: continuous")
    parser.add_argument("--terms", nargs="+", default=["group", "strata(group)"])
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()

    grid = itertools.product(given.designs, given.n, given.steps, given.terms)
    cells = [cell for cell in grid if DESIGNS[cell[0]].share or cell[3] == "group"]
    # The same seed in two cells would give nearly the same data, so every cell has its own.
    tasks = [
        joblib.delayed(measure)(cell, zlib.crc32(repr((cell, at)).encode()), given.method)
        for cell in cells
        for at in range(given.seeds)
    ]
    runs = pd.DataFrame(joblib.Parallel(given.jobs, verbose=1)(tasks))
    runs["seed"] = runs.groupby(CELL).cumcount()

    Path("output").mkdir(exist_ok=True)
    runs.to_csv(f"output/accuracy-{given.method}.csv", index=False)
    for by in (CELL, ["design"], ["n", "steps"], ["terms"], ["all"]):
        print(summarise(runs.assign(all="all"), by).round(3).to_string(), end="\n\n")
    plot(summarise(runs, CELL)).savefig(f"output/accuracy-{given.method}.png", dpi=100)


if __name__ == "__main__":
    main()
