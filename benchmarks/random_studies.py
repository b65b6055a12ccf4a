"""Fit the default model to a random study for each seed, and hold every answer to the truth."""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from study_answers import QUESTIONS, Analysis
from study_features import FEATURES, draw_study
from study_samples import collect

import gantr_pymc as gantr

#: An answer is wrong if it is further than this from the truth, in its own standard deviations.
WRONG = 4
_FEWEST_STUDIES, _LISTED = 15, 12


def analyse(seed: int, method: str) -> Analysis:
    """The seed's study, fitted."""
    study, rng = draw_study(seed), np.random.default_rng(seed)
    (formula, reading), (imputations, more) = study.call, collect(study, rng)
    options = {"cores": 1} if method == "nuts" else {"draws": 400}
    models = (gantr.GANTR(formula, data, **reading, **more) for data in imputations)
    fits = [each.fit(method, random_seed=seed, progressbar=False, **options) for each in models]
    return Analysis(study, gantr.pool(fits) if study.gaps else fits[0], rng)


def score(seed: int, method: str) -> pd.DataFrame:
    """A row for each answer, or one row that says why the study was refused."""
    about, began = {"seed": seed, **draw_study(seed).features}, time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        try:
            analysis = analyse(seed, method)
        except ValueError as error:
            return pd.DataFrame([about | {"kind": "refused", "failures": str(error)}])
        about["seconds"] = time.perf_counter() - began
        answers = pd.concat([each for question in QUESTIONS for each in question(analysis)])
    verdict = analysis.fit.diagnose()
    return answers.assign(**about, passed=verdict.passed, failures=verdict.failures)


def coverage(answers: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The share of intervals that hold the truth. Studies count equally, and give its error."""
    studies = answers.groupby([*by, "seed"])["covered"].mean().astype(float)
    return studies.groupby(by).agg(["mean", "sem", "size"])


def by_features(answers: pd.DataFrame, count: int) -> pd.DataFrame:
    """`coverage` at each combination of the levels of so many features."""
    tables = []
    for names in itertools.combinations(FEATURES, count):
        table = coverage(answers, [*names])
        levels = table.index.to_frame().astype(str).agg(", ".join, axis=1)
        tables.append(table.set_axis(f"{', '.join(names)}: " + levels))
    return pd.concat(tables).query("size >= @_FEWEST_STUDIES").sort_values("mean")


def report(runs: pd.DataFrame) -> None:
    """Print the targets' figures, the weakest features and the worst seeds."""
    answers = runs.dropna(subset="covered").reset_index(drop=True)
    worst = answers.loc[answers["z"].abs().fillna(0).groupby(answers["seed"]).idxmax()]
    wrong, passed = worst["z"].abs() > WRONG, worst["passed"].astype(bool)
    main = answers["seed"][(answers["z"].abs() > WRONG) & ~answers["kind"].str.startswith("row")]
    even = answers["seed"][answers["even_z"].abs() > WRONG]
    errors = runs.query("kind == 'curve error'")
    ratios, overall = errors["estimate"] / errors["truth"], coverage(answers.assign(all=0), ["all"])
    shown = ["seed", "kind", "entry", "truth", "estimate", "z", "passed", *FEATURES]
    parts = {
        "Studies, and answers": f"{len(worst)}, {len(answers)}",
        "Refused": runs.query("kind == 'refused'")[["seed", "failures"]],
        "Coverage": "{:.4f} ± {:.4f}".format(*overall.iloc[0]),
        "Passed, with a wrong answer": f"{(wrong & passed).sum()} of {passed.sum()}",
        "The same, single rows' curves aside": f"{(worst['seed'].isin(main) & passed).sum()}",
        "The same, with chances as log odds": f"{(worst['seed'].isin(even) & passed).sum()}",
        "Failed, with no wrong answer": f"{(~wrong & ~passed).sum()} of {len(worst)}",
        "Curve error over the model-free estimate's": f"{ratios.mean():.3f} ± {ratios.sem():.3f}",
        "The same by outcome": ratios.groupby(errors["outcome"].to_numpy()).agg(["mean", "sem"]),
        "Coverage by answer": coverage(answers, ["kind"]),
        "Coverage by feature": by_features(answers, 1),
        "The weakest pairs of features": by_features(answers, 2)[:_LISTED],
        "The worst seeds": worst.sort_values("z", key=abs, ascending=False)[shown][: 2 * _LISTED],
        "Failed checks": worst.loc[~passed, ["seed", "z", "outcome", "failures"]],
    }
    for title, part in parts.items():
        text = f" {part}" if isinstance(part, str) else f"\n{part.round(3).to_string()}\n"
        print(f"{title}:{text}")


def compare(first: pd.DataFrame, second: pd.DataFrame) -> None:
    """Print how far two methods' answers lie apart, in the second's standard deviations."""
    first, second = (x.assign(place=x.groupby("seed").cumcount()) for x in (first, second))
    both = first.merge(second, on=["seed", "place"]).dropna(subset=["z_x", "z_y"])
    sd = (both["upper_y"] - both["lower_y"]) / 3.92
    gaps = {x: (both[f"{x}_x"] - both[f"{x}_y"]).abs() / sd for x in ("estimate", "lower", "upper")}
    gaps["width ratio"] = (both["upper_x"] - both["lower_x"]) / 3.92 / sd
    print(pd.DataFrame(gaps).describe(percentiles=[0.05, 0.5, 0.95, 0.99]).round(3))
    print("Coverage:", both[["covered_x", "covered_y"]].mean().round(3).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["map", "nuts"], default="map")
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--where", default="index == index", help="such as: outcome == 'causes'")
    parser.add_argument("--against", type=Path, help="another run's file, to compare with this")
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()

    seeds = range(given.first_seed, given.first_seed + given.studies)
    chosen = pd.DataFrame([draw_study(seed).features for seed in seeds], seeds).query(given.where)
    tasks = (joblib.delayed(score)(seed, given.method) for seed in chosen.index)
    runs = pd.concat(joblib.Parallel(given.jobs, verbose=5)(tasks), ignore_index=True)
    Path("output").mkdir(exist_ok=True)
    runs.to_csv(f"output/random-studies-{given.method}-{given.first_seed}.csv", index=False)
    report(runs)
    if given.against:
        compare(pd.read_csv(given.against), runs)


if __name__ == "__main__":
    main()
