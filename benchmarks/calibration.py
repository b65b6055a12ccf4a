"""Simulation-based calibration: on data drawn from the prior, true values have uniform ranks."""

import argparse
import warnings

import joblib
import numpy as np
import pandas as pd
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc import Prior

SUBJECTS = pd.DataFrame({"group": np.arange(50) % 2})
CHECKED = ("beta", "delta", "log_alpha", "gamma")
KEPT, THINNING, BINS = 99, 8, 10


def build(data: pd.DataFrame) -> gantr.GANTR:
    """The default structure, with everything fixed that would otherwise follow the outcomes."""
    priors = {"median": Prior.median_survival(0.4, 2.5), "alpha": Prior("LogNormal", mu=2, sigma=1)}
    placed = {"knots": [0, 1, 3], "windows": [0.3, 1.5], "nodes": 8}
    return gantr.GANTR("Surv(time, event) ~ group", data, priors=priors, **placed)


def ranks(seed: int) -> dict[str, int]:
    """How many thinned posterior draws lie below each true value."""
    prior = build(SUBJECTS.assign(time=np.linspace(0.1, 3, len(SUBJECTS)), event=1))
    data = gantr.simulate(prior, random_seed=seed)
    if not data["event"].any():  # leaving out data sets by their data keeps the ranks uniform
        return {}
    with warnings.catch_warnings(action="ignore"):  # one chain fails the checks
        options = {"chains": 1, "random_seed": seed, "progressbar": False}
        fit = build(data).fit(draws=KEPT * THINNING, **options)
    draws, truth = fit.idata["posterior"].isel(draw=slice(0, None, THINNING)), data.attrs
    found = {name: (draws[name] < np.squeeze(truth["parameters"][name])).sum() for name in CHECKED}
    found["divergences"] = fit.idata["sample_stats"]["diverging"].sum()
    return {name: count.item() for name, count in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    runs = joblib.Parallel(given.jobs)(joblib.delayed(ranks)(seed) for seed in range(given.seeds))
    table = pd.DataFrame(filter(None, runs))
    print(f"{len(table)} data sets, {(table['divergences'] > 0).sum()} with divergences")
    for name in CHECKED:
        counts = np.bincount(table[name] * BINS // (KEPT + 1), minlength=BINS)
        print(f"{name:10}{counts}  chi-squared p = {stats.chisquare(counts).pvalue:.2f}")


if __name__ == "__main__":
    main()
