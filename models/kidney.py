"""The kidney transplant study of the paper's section 5.2.2: Table 2 and Figure 4."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import optimize

import gantr_pymc as gantr

FORMULA = "Surv(time, event) ~ strata(sex, race) + age"
PUBLISHED_DELTA = 0.3731
PUBLISHED = pd.DataFrame(
    {"intercept": [-2.6801, -3.8825, -4.6746, -5.2504], "slope": [0.00002, 0.0155, 0.0331, 0.0521]},
    ["female, black", "female, white", "male, black", "male, white"],
)
SUBJECTS = pd.DataFrame(
    [("male", "white", 40), ("male", "white", 65), ("male", "black", 50), ("female", "black", 50)],
    columns=["sex", "race", "age"],
)


def build(paper: bool = True) -> gantr.GANTR:
    """An intercept and an age slope for each group, under the paper's recipe or our defaults."""
    # For these data the paper's first stage gives alpha a mean of 1 and a variance of 0.01.
    alpha = gantr.Prior("LogNormal", mu=-np.log(1.01) / 2, sigma=np.sqrt(np.log(1.01)))
    recipe = {"recipe": "paper", "priors": {"alpha": alpha}} if paper else {}
    data = gantr.datasets.load("kidney")
    return gantr.GANTR(FORMULA, data, regression=gantr.GroupSlopes(), **recipe)


def estimates(fit: gantr.Fit) -> tuple[pd.DataFrame, float]:
    """The mode in the layout of Table 2, and delta."""
    mode = fit.idata["mode"].to_dataset().squeeze()
    table = {"intercept": mode["intercept"].to_series(), "slope": mode["beta"].to_series()}
    return pd.DataFrame(table), mode["delta"].item()


def objective(model: gantr.GANTR, table: pd.DataFrame, delta: float) -> dict[str, float]:
    """The log-likelihood and log posterior density at a point, under the paper's recipe."""
    table = table.loc[list(model.risk_names)]
    level = table["intercept"] + table["slope"] * model.sample.design.center.item()
    point = {"level": level.to_numpy(), "beta": table[["slope"]].to_numpy(), "delta": delta}
    at_point = model.replace(priors=model.priors | point).pymc_model
    likelihood = at_point.potentiallogp.eval(mode="FAST_COMPILE").item()
    priors = {name: model.parameters[name].prior for name in point}
    terms = [pm.logp(getattr(pm, p.dist).dist(**p.kwargs), point[k]) for k, p in priors.items()]
    prior = sum(term.eval(mode="FAST_COMPILE").sum() for term in terms)
    return {"log-likelihood": likelihood, "objective": likelihood + prior}


def cox_curves(data: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Cox regression on sex, race, their interaction and age, with Breslow's ties and baseline."""

    def encode(rows: pd.DataFrame) -> np.ndarray:
        male, white = rows["sex"] == "male", rows["race"] == "white"
        return np.column_stack([male, white, male & white, rows["age"]])

    x, deaths = encode(data), data[data["event"] == 1]
    at_risk = data["time"].to_numpy() >= deaths[["time"]].to_numpy()

    def loss(beta: np.ndarray) -> float:
        return (np.log(at_risk @ np.exp(x @ beta)) - encode(deaths) @ beta).sum()

    beta = optimize.minimize(loss, np.zeros(4)).x
    baseline = (deaths["time"].to_numpy() <= times[:, None]) @ (1 / (at_risk @ np.exp(x @ beta)))
    return np.exp(-np.outer(np.exp(encode(SUBJECTS) @ beta), baseline))


def figure_4(fits: dict[str, gantr.Fit]) -> plt.Figure:
    """Four subjects' curves, each over Kaplan-Meier for its group within five years of its age."""
    data = gantr.datasets.load("kidney")
    times = np.linspace(0, data["time"].max(), 300)
    curves = {
        name: fit.mean_survival(SUBJECTS, times, extrapolate=True).values
        for name, fit in fits.items()
    }
    curves["Cox"] = cox_curves(data, times)
    figure, axes = plt.subplots(
        2, 2, figsize=(10, 6.5), sharex=True, sharey=True, layout="constrained"
    )
    for ax, (at, sex, race, age) in zip(axes.flat, SUBJECTS.itertuples(), strict=True):
        near = data[(data["sex"] == sex) & (data["race"] == race) & (abs(data["age"] - age) <= 5)]
        seen = times[times <= near["time"].max()]
        estimate = gantr.kaplan_meier(near["time"], near["event"])
        ax.step(seen, estimate(seen), "0.5", where="post", lw=1, label="Kaplan-Meier")
        for name, curve in curves.items():
            ax.plot(times, curve[at], label=name, ls=":" if name == "Cox" else "-")
        ax.set(title=f"{race} {sex}, age {age} ({len(near)} patients near)", ylim=(0, 1.02))
    figure.supxlabel("Days")
    figure.supylabel("Survival probability")
    axes[0, 0].legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rival", action="store_true", help="add the LDDP")
    rival = parser.parse_args().rival

    fits = {
        "Paper's recipe, MAP": build().fit("map", random_seed=1),
        "Our default, MAP": build(paper=False).fit("map", random_seed=1),
    }
    points = {"Table 2": (PUBLISHED, PUBLISHED_DELTA)} | {k: estimates(v) for k, v in fits.items()}
    print(
        pd.concat({name: table for name, (table, _) in points.items()}, axis=1).round(4).to_string()
    )
    print("\ndelta:", {name: round(delta, 3) for name, (_, delta) in points.items()}, end="\n\n")
    model = fits["Paper's recipe, MAP"].model
    print(model, end="\n\n")
    print(
        pd.DataFrame({name: objective(model, *points[name]) for name in list(points)[:2]}).round(2)
    )

    if rival:
        lddp = gantr.LDDP("Surv(time, event) ~ sex * race + age", gantr.datasets.load("kidney"))
        fits["LDDP"] = lddp.fit(random_seed=1, progressbar=False)
    Path("output").mkdir(exist_ok=True)
    figure_4(fits).savefig("output/figure4.png", dpi=110)


if __name__ == "__main__":
    main()
