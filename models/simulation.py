"""The simulation study of the paper's section 5.1: Figure 1, and with --table, Table 1."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gantr_pymc as gantr
from gantr_pymc.datasets import competing_risks, competing_risks_survival

FORMULA = "Surv(time, event) ~ z"
SUBJECTS = pd.DataFrame({"z": [0.66, 1.44]})
MESHES = {0.1: np.arange(211) / 60, 0.9: np.arange(251) / 50}
PUBLISHED = {
    "GANTR MCMC": [0.278, 0.404, 0.272, 0.258],
    "GANTR MAP": [0.193, 0.551, 0.253, 0.24],
    "LDDP": [0.33, 0.619, 0.38, 0.824],
}


def build(data: pd.DataFrame, paper: bool = True) -> gantr.GANTR:
    """A threshold on z, under the paper's recipe with alpha = gamma = 1, or under our defaults."""
    recipe = {"recipe": "paper", "priors": {"alpha": 1, "gamma": 1}} if paper else {}
    return gantr.GANTR(FORMULA, data, regression=gantr.Threshold(), **recipe)


def fit_all(data: pd.DataFrame, rival: bool, **sampling: int) -> dict[str, gantr.Fit]:
    """Each method's fit to one data set."""
    sampling |= {"random_seed": 1, "progressbar": False}
    fits = {
        "GANTR MCMC": build(data).fit(**sampling),
        "GANTR MAP": build(data).fit("map", random_seed=1),
        "Our default, MAP": build(data, paper=False).fit("map", random_seed=1),
    }
    return fits | ({"LDDP": gantr.LDDP(FORMULA, data).fit(**sampling)} if rival else {})


def curves(data: pd.DataFrame, fits: dict[str, gantr.Fit], shared: float) -> dict[str, np.ndarray]:
    """Each method's two curves on the paper's mesh."""
    mesh = MESHES[shared]
    found = {
        k: fit.mean_survival(SUBJECTS, mesh, extrapolate=True).values for k, fit in fits.items()
    }
    groups = data[data["z"] <= 1], data[data["z"] > 1]
    known = [gantr.kaplan_meier(group["time"], group["event"])(mesh) for group in groups]
    return found | {"Kaplan-Meier, groups known": np.array(known)}


def distances(estimates: dict[str, np.ndarray], shared: float) -> pd.DataFrame:
    """The Euclidean distance from the true curves, as in Table 1."""
    truth = competing_risks_survival(SUBJECTS["z"], MESHES[shared], shared)
    rows = {name: np.linalg.norm(curve - truth, axis=1) for name, curve in estimates.items()}
    return pd.DataFrame(rows, [f"l = {shared}, z = {z}" for z in SUBJECTS["z"]]).T


def figure_1(fit: gantr.Fit, estimates: dict[str, np.ndarray]) -> plt.Figure:
    """The true and estimated curves for l = 0.1, with the band from MCMC."""
    mesh = MESHES[0.1]
    bands = fit.survival(SUBJECTS, mesh, extrapolate=True).quantile(
        [0.025, 0.975], ("chain", "draw")
    )
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for at, (ax, z) in enumerate(zip(axes, SUBJECTS["z"], strict=True)):
        ax.fill_between(mesh, *bands[:, at], color="C0", alpha=0.15, lw=0, label="95% band, MCMC")
        for name, curve in estimates.items():
            style = {"color": "0.5", "lw": 0.8} if name.startswith("Kaplan") else {}
            ax.plot(mesh, curve[at], label=name, **style)
        ax.plot(mesh, competing_risks_survival(z, mesh)[0], "k--", label="Truth")
        ax.set(title=f"z = {z}", xlabel="Time", xlim=(0, 3.5))
    axes[0].set_ylabel("Survival probability")
    axes[1].legend(frameon=False)
    return figure


def table_1(datasets: int, rival: bool) -> None:
    """Print the median and range over many data sets. Chains are short, for the curve alone."""
    tables, parameters, doubted = [], [], []
    for shared in MESHES:
        errors = []
        for seed in range(datasets):
            data = competing_risks(200, shared, seed)
            fits = fit_all(data, rival, chains=2, tune=200, draws=200)
            errors.append(distances(curves(data, fits, shared), shared))
            mode = fits["GANTR MAP"].summary()["mode"]
            parameters.append({"l": shared, "cut": mode["cut"], "delta": mode["delta"]})
            doubted.append({name: not fit.diagnose().passed for name, fit in fits.items()})
        by_method = pd.concat(errors).groupby(level=0, sort=False)
        tables.append(by_method.agg(lambda x: f"{x.median():.2f} ({x.min():.2f} to {x.max():.2f})"))
    print(pd.concat(tables, axis=1).to_string())
    print(pd.DataFrame(parameters).groupby("l").agg(["median", "min", "max"]).round(2))
    print("Fits that failed a check:", pd.DataFrame(doubted).sum().to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=int, nargs="?", const=20, help="number of data sets")
    parser.add_argument("--rival", action="store_true", help="add the LDDP")
    arguments = parser.parse_args()
    columns = [f"l = {shared}, z = {z}" for shared in MESHES for z in SUBJECTS["z"]]
    print("The paper's Table 1:", pd.DataFrame(PUBLISHED, columns).T.to_string(), "", sep="\n")
    if arguments.table:
        table_1(arguments.table, arguments.rival)
        return

    data = competing_risks(200, 0.1, random_seed=0)
    fits = fit_all(data, arguments.rival)
    print("The paper has cut = 1.02 and delta = 0.19 by MCMC, and 1.01 and 0.18 by MAP.\n")
    for name, fit in fits.items():
        print(name, fit, "", sep="\n")
    estimates = curves(data, fits, 0.1)
    print(distances(estimates, 0.1).round(3))
    Path("output").mkdir(exist_ok=True)
    figure_1(fits["GANTR MCMC"], estimates).savefig("output/figure1.png", dpi=110)


if __name__ == "__main__":
    main()
