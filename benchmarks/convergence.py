"""The checks of NUTS fits with default settings."""

import argparse
import warnings

import pandas as pd
import real_data
from designs import DESIGNS

import gantr_pymc as gantr

DATA_SETS = [*real_data.WITH_FOLDS, "channing", "proportional"]


def measure(model_name: str, data_name: str, seed: int) -> dict:
    """One fit. "proportional" is 3,000 simulated rows with proportional hazards."""
    if data_name in DESIGNS:
        formula, data = "Surv(time, event) ~ group", DESIGNS[data_name].draw(3000, seed)
    else:
        formula, data = real_data.load(data_name)
    model = getattr(gantr, model_name)(formula, data)
    fit = model.fit(random_seed=seed, progressbar=False)
    checks = fit.diagnose().table()["value"]
    return {
        "model": model_name,
        "data": data_name,
        "steps": round(fit.idata["sample_stats"]["n_steps"].mean().item()),
        "R-hat": round(checks.filter(like="R-hat").max(), 3),
        "bulk ESS": round(checks.filter(like="Bulk ESS").min()),
        "divergences": round(checks["Divergences"]),
        "nodes": getattr(getattr(fit.model, "likelihood", None), "node_count", ""),
        "failed": fit.diagnose().failures,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["GANTR"])
    parser.add_argument("--data", nargs="+", default=DATA_SETS)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    warnings.simplefilter("ignore", gantr.FitWarning)  # the table has the failed checks
    rows = [measure(model, data, given.seed) for model in given.models for data in given.data]
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
