"""How often 95% intervals hold the truth, for each study of `event_histories`."""

import argparse
import itertools
import warnings

import joblib
import numpy as np
import pandas as pd
from event_histories import STUDIES, Weibulls


def trial(name: str, proportional: bool, seed: int, n: int, method: str) -> dict:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([seed, proportional, list(STUDIES).index(name)])
    study = STUDIES[name](Weibulls(proportional), rng, n)
    fit = study.model.fit(method, random_seed=seed, progressbar=False)
    held = []
    for estimand, truth in study.truths(fit):
        table = estimand.summary()
        held += [*((table["lower"] <= truth.ravel()) & (truth.ravel() <= table["upper"]))]
    cell = {"study": name, "proportional": proportional}
    return cell | {"covered": np.mean(held), "passed": fit.diagnose().passed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--n", type=int, default=500)
    parser.add_argument("--method", default="map")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    for name in given.studies:
        cells = itertools.product([name], [True, False], range(given.seeds))
        tasks = (joblib.delayed(trial)(*cell, given.n, given.method) for cell in cells)
        trials = pd.DataFrame(joblib.Parallel(given.jobs)(tasks)).groupby(["study", "proportional"])
        table = trials.agg(
            covered=("covered", "mean"), se=("covered", "sem"), passed=("passed", "mean")
        )
        print(table.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
