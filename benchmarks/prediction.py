"""Five-fold Brier scores on the public data sets, against Cox regression."""

import argparse
import warnings

import numpy as np
import pandas as pd
import real_data
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import gantr_pymc as gantr

# The short chains are enough for a mean curve, though not for the checks on convergence.
OPTIONS = {"map": {"draws": 200}, "nuts": {"chains": 2, "tune": 200, "draws": 150, "cores": 1}}


def cox(training: pd.DataFrame, test: pd.DataFrame, times: np.ndarray) -> list[np.ndarray]:
    """scikit-survival's Cox regression on every covariate, with Efron's rule for ties."""
    covariates = pd.concat([training, test]).drop(columns=["time", "event", "fold"])
    matrix = pd.get_dummies(covariates, drop_first=True).to_numpy(float)
    outcome = Surv.from_arrays(training["event"] == 1, training["time"])
    model = CoxPHSurvivalAnalysis(ties="efron").fit(matrix[: len(training)], outcome)
    return [curve(times) for curve in model.predict_survival_function(matrix[len(training) :])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["GANTR"])
    parser.add_argument("--data", nargs="+", default=real_data.WITH_FOLDS)
    parser.add_argument("--method", choices=list(OPTIONS), default="nuts")
    given = parser.parse_args()
    warnings.simplefilter("ignore", gantr.FitWarning)

    for name in given.data:
        formula, data = real_data.load(name)
        models = {kind: getattr(gantr, kind)(formula, data) for kind in given.models}
        options = {"method": given.method, "random_seed": 1, **OPTIONS[given.method]}
        comparison = gantr.compare(models | {"Cox": cox}, "fold", progressbar=False, **options)
        table = comparison.summary("Cox")[["brier", "brier_diff_se", "seconds"]]
        table["over Cox"] = table["brier"] / table.loc["Cox", "brier"]
        print(table.rename_axis(name).round(4).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
