"""The default model's curves and bands against the truth, and against Kaplan-Meier."""

import argparse
import itertools
import warnings
import zlib
from dataclasses import replace
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from designs import AGES, DESIGNS, UNTUNED, Design, event_quantiles
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr

CELL = ["design", "n", "setting"]
MEASURES = ["ratio", "band", "early", "late", "rmst", "passed"]
#: The right side of the formula, and the steps to which times are rounded up.
SETTINGS = {
    "continuous": ("group", 0),
    "400 steps": ("group", 400),
    "40 steps": ("group", 40),
    "strata": ("strata(group)", 0),
    "strata, 100 steps": ("strata(group)", 100),
    "age and entry": ("group + age", 0),
}
# Shares of the events, within their first and last twentieth.
ENDS = [0.005, 0.02, 0.04, 0.96, 0.98, 0.995]


def adapted(name: str, setting: str) -> Design:
    """The design, given a prognostic covariate and delayed entry if the setting asks for them."""
    design = DESIGNS[name]
    if setting != "age and entry":
        return design
    return replace(
        design, age_effect=0.5, entry=design.entry or event_quantiles(design, 0.5).item() / 2
    )


def peer_curves(design: Design, data: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Kaplan-Meier by group, or Cox regression where the covariate is continuous."""
    if design.share is None:
        outcome = Surv.from_arrays(data["event"], data["time"])
        cox = CoxPHSurvivalAnalysis(ties="efron").fit(data[["group"]], outcome)
        return np.array([curve(times) for curve in cox.predict_survival_function(design.subjects)])
    groups = [group for _, group in data.groupby("group")]
    return np.array([gantr.kaplan_meier(g["time"], g["event"], g["entry"])(times) for g in groups])


def measure(cell: tuple, seed: int, method: str) -> dict:
    """Fit one data set, and judge it up to the 95th percentile of follow-up, and at both ends."""
    (name, n, setting), (terms, steps) = cell, SETTINGS[cell[2]]
    design = adapted(name, setting)
    # A step from the same sample would tie the times that are judged to that sample's tail.
    data = design.draw(n, seed, step=design.draw(2000, 0, steps).attrs["step"])
    tau, step = data["time"].quantile(0.95, interpolation="lower"), data.attrs["step"]
    times = np.append(event_quantiles(design, *ENDS), np.linspace(0, tau, 41)[1:])
    times = np.ceil(times / step - 1e-9) * step if step else times
    truth = design.survival(times)

    with warnings.catch_warnings(action="ignore"):
        model = gantr.GANTR(f"Surv(entry, time, event) ~ {terms}", data)
        options = {"cores": 1} if method == "nuts" else {"draws": 400}
        fit = model.fit(method, random_seed=seed, progressbar=False, **options)
    subjects = gantr.standardise("group", over=AGES) if design.age_effect else design.subjects
    band = fit.survival_at(subjects, times, extrapolate=True).summary()
    curve, lower, upper = (
        band[k].to_numpy().reshape(2, -1) for k in ("estimate", "lower", "upper")
    )
    gain = fit.rmst(subjects, tau, extrapolate=True).difference().summary().iloc[0]
    fine = (np.arange(20_000) + 0.5) * tau / 20_000
    true_gain = tau * np.diff(design.survival(fine, step).mean(axis=1)).item()

    def coverage(part: slice, margin: float) -> float:
        # Where the truth is all but zero or one, covering it says nothing about a band.
        judged = (np.abs(truth - 0.5) < 0.5 - margin)[:, part]
        inside = ((lower <= truth) & (truth <= upper))[:, part]
        return inside[judged].mean() if judged.any() else np.nan

    middle = slice(len(ENDS), None)
    ours, peer = (each - truth for each in (curve, peer_curves(design, data, times)))
    return dict(zip(CELL, cell, strict=True)) | {
        "error": np.sqrt(np.mean(ours[:, middle] ** 2)),
        "peer error": np.sqrt(np.mean(peer[:, middle] ** 2)),
        "band": coverage(middle, 0.01),
        "early": coverage(slice(3), 0.001),
        "late": coverage(slice(3, 6), 0.001),
        "rmst": 1.0 * (gain["lower"] <= true_gain <= gain["upper"]),
        "passed": 1.0 * fit.diagnose().passed,
        "failures": fit.diagnose().failures,
    }


def summarise(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The ratio of mean errors and the coverages, each with its standard error over seeds."""
    runs = runs.assign(peer=runs.groupby(CELL)["peer error"].transform("mean"))
    runs["ratio"] = runs.groupby(CELL)["error"].transform("mean") / runs["peer"]
    runs["ratio"] += (runs["error"] - runs["ratio"] * runs["peer error"]) / runs["peer"]
    seeds = runs.groupby([*by, "seed"], sort=False)[MEASURES].mean()
    return seeds.groupby(by, sort=False).agg(["mean", "sem"])


def plot(cells: pd.DataFrame) -> plt.Figure:
    """One point for each cell of the grid."""
    panels = {
        "ratio": ("Error over Kaplan-Meier's", 1),
        "band": ("Coverage of 95% bands", 0.95),
        "early": ("In the first twentieth of events", 0.95),
        "late": ("In the last twentieth", 0.95),
    }
    figure, axes = plt.subplots(1, 4, figsize=(12, 7), sharey=True, layout="constrained")
    names = list(cells.index.unique("design"))
    for ax, (column, (title, ideal)) in zip(axes, panels.items(), strict=True):
        for shift, (n, part) in zip([-0.17, 0.17], cells.groupby("n"), strict=False):
            rows = [names.index(name) + shift for name in part.index.get_level_values("design")]
            ax.plot(part[column, "mean"], rows, "o", ms=4, alpha=0.6, label=f"n = {n:,}")
        ax.axvline(ideal, color="0.4", lw=0.8)
        ax.set_title(title, fontsize="medium")
        ax.set_yticks(range(len(names)), names)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["map", "nuts"], default="map")
    parser.add_argument("--seeds", type=int, default=6, help="data sets in each cell")
    parser.add_argument("--designs", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    parser.add_argument("--n", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--settings", nargs="+", choices=list(SETTINGS), default=list(SETTINGS))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()

    grid = itertools.product(given.designs, given.n, given.settings)
    # Kaplan-Meier cannot serve a continuous covariate, and Cox's program takes no entry times.
    cells = [cell for cell in grid if DESIGNS[cell[0]].share or SETTINGS[cell[2]][0] == "group"]
    # The same seed in two cells would give nearly the same data, so every cell has its own.
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    tasks = [
        joblib.delayed(measure)(cell, zlib.crc32(repr((cell, at)).encode()), given.method)
        for cell in cells
        for at in seeds
    ]
    runs = pd.DataFrame(joblib.Parallel(given.jobs, verbose=1)(tasks))
    runs["seed"] = runs.groupby(CELL).cumcount()

    Path("output").mkdir(exist_ok=True)
    runs.to_csv(f"output/accuracy-{given.method}.csv", index=False)
    runs["kind"] = np.where(runs["design"].isin(UNTUNED), "untuned", "tuned")
    grouped = runs[[DESIGNS[name].share is not None for name in runs["design"]]].assign(all="all")
    for part, by in [(runs, CELL), (runs, ["design"])] + [
        (grouped, [by]) for by in ("n", "setting", "kind", "all")
    ]:
        print(summarise(part, by).round(3).to_string(), end="\n\n")
    plot(summarise(runs, CELL)).savefig(f"output/accuracy-{given.method}.png", dpi=100)


if __name__ == "__main__":
    main()
