"""The melanoma study of the paper's section 5.2.1: Figures 2 and 3."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gantr_pymc as gantr

FORMULA = "Surv(time, event) ~ thickness"
# Each thickness in Figure 3, and the patients whose Kaplan-Meier curve it is set against.
WINDOWS = {1.5: (1.255, 1.75), 3.4: (2.7, 4.1), 6.1: (4.1, 8.1)}


def build(paper: bool = True) -> gantr.GANTR:
    """Two risks weighted by a polynomial in thickness, under the paper's recipe or our defaults."""
    data, recipe = gantr.datasets.load("melanoma"), "paper" if paper else None
    return gantr.GANTR(FORMULA, data, regression=gantr.Lagrange(), recipe=recipe)


def figure_3(fits: dict[str, gantr.Fit]) -> plt.Figure:
    """Curves at three thicknesses."""
    data = gantr.datasets.load("melanoma")
    times = np.linspace(0, data["time"].max(), 300)
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
    for ax, (thickness, window) in zip(axes, WINDOWS.items(), strict=True):
        near = data[data["thickness"].between(*window)]
        seen = times[times <= near["time"].max()]
        estimate = gantr.kaplan_meier(near["time"], near["event"])
        ax.step(seen, estimate(seen), "0.5", where="post", lw=1, label="Kaplan-Meier")
        for name, fit in fits.items():
            ax.plot(
                times,
                fit.mean_survival(pd.DataFrame({"thickness": [thickness]}), times)[0],
                label=name,
            )
        title = f"{thickness} mm ({len(near)} patients from {window[0]} to {window[1]})"
        ax.set(title=title, xlabel="Days", ylim=(0, 1.02))
    axes[0].set_ylabel("Survival probability")
    axes[0].legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rival", action="store_true", help="add the LDDP")
    rival = parser.parse_args().rival
    Path("output").mkdir(exist_ok=True)

    print("The paper has delta = 0.00097, and the weights cross at 3.398 mm.\n")
    highest = build().fit("map", random_seed=1)
    commonest = highest.modes().nlargest(1, "starts").filter(like="beta").iloc[0]
    near = {"initvals": {"beta": commonest.clip(0.001, 0.999).to_numpy()}, "starts": 1}
    fits = {
        "Paper's recipe, highest mode": highest,
        "Paper's recipe, commonest mode": build().fit("map", random_seed=1, **near),
        "Our default, MAP": build(paper=False).fit("map", random_seed=1),
    }
    figure, axes = plt.subplots(1, 3, figsize=(13, 4), sharey=True, layout="constrained")
    for ax, (name, fit) in zip(axes, fits.items(), strict=True):
        weights = gantr.subpopulations(fit, "thickness")
        print(name, fit, "", "The weights cross at:", weights.crossing().round(3), "", sep="\n")
        print(fit.modes().head(6).round(4).to_string(), end="\n\n")
        weights.plot(prob=0.5, ax=ax)  # 95% bands would fill the panel
        ax.set_title(name)
    figure.savefig("output/figure2.png", dpi=110)

    if rival:
        data = gantr.datasets.load("melanoma")
        fits["LDDP"] = gantr.LDDP(FORMULA, data).fit(random_seed=1, progressbar=False)
    figure_3(fits).savefig("output/figure3.png", dpi=110)


if __name__ == "__main__":
    main()
