"""How far the ends of MAP's intervals lie from NUTS's, in posterior standard deviations."""

import argparse
import warnings

import numpy as np
import pandas as pd
import real_data

import gantr_pymc as gantr

TREATMENTS = {"veteran": "arm", "melanoma": "ulcer", "kidney": "sex", "gbsg": "hormon"}


def intervals(fit: gantr.Fit, data: pd.DataFrame, treatment: str) -> pd.DataFrame:
    """Estimands of every kind, with the skewed ones of the earliest and latest times."""
    times = np.quantile(data.query("event == 1")["time"], [0.02, 0.1, 0.5, 0.9, 0.98])
    arms, subjects = gantr.standardise(treatment), data.iloc[:: len(data) // 8]
    mean = fit.rmst(arms, times[3])
    estimands = {
        "survival of subjects": fit.survival_at(subjects, times),
        "survival of arms": fit.survival_at(arms, times),
        "restricted mean difference": mean.difference(),
        "restricted mean ratio": mean.ratio(),
        "first tenth": fit.quantile(arms, 0.1),
        "hazard ratio": fit.hazard_ratio(arms),
    }
    tables = {name: each.summary().reset_index(drop=True) for name, each in estimands.items()}
    beta = fit.summary().filter(like="beta", axis=0).reset_index(drop=True)
    return pd.concat(tables | {"beta": beta.rename(columns={"2.5%": "lower", "97.5%": "upper"})})


def gaps(found: pd.DataFrame, reference: pd.DataFrame) -> np.ndarray:
    ends = ["lower", "upper"]
    distances = (found[ends] - reference[ends]).abs().div(reference["sd"], axis=0).to_numpy()
    return distances[np.isfinite(distances)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=list(TREATMENTS))
    parser.add_argument("--draws", type=int, nargs="+", default=[1000, 10_000], help="for MAP")
    given = parser.parse_args()
    warnings.simplefilter("ignore", gantr.FitWarning)
    rows = {}
    for name in given.data:
        formula, data = real_data.load(name)
        model = gantr.GANTR(formula, data)
        long = model.fit(draws=4000, random_seed=1, progressbar=False)
        reference = intervals(long, data, TREATMENTS[name])
        fits = {f"MAP, {n} draws": model.fit("map", draws=n, random_seed=2) for n in given.draws}
        # As many draws by NUTS show how much of a gap is Monte Carlo error.
        fits["NUTS, 1000 draws"] = model.fit(draws=250, random_seed=2, progressbar=False)
        for label, fit in fits.items():
            found = gaps(intervals(fit, data, TREATMENTS[name]), reference)
            rows[name, label] = {"ends": len(found), "mean": found.mean(), "largest": found.max()}
            rows[name, label]["within a quarter"] = (found <= 0.25).mean()
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
