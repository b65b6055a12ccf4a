"""How often the check of a fit fails, by MAP: on models that suit their data, and on wrong ones."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import joblib
import numpy as np
import pandas as pd
from scipy import stats

import gantr_pymc as gantr

GRID = np.append(0, np.geomspace(1e-6, 1e3, 20_000))


def weibull(t: np.ndarray) -> np.ndarray:
    return 0.45 * t**1.2


def spiked(t: np.ndarray) -> np.ndarray:
    return 0.3 * t + 0.25 * stats.norm.cdf(t, 1, 0.05)


def stepped(t: np.ndarray) -> np.ndarray:
    """A hazard ratio of 1.6 until time 1, and 0.6 after."""
    return 0.6 * weibull(t) + weibull(np.minimum(t, 1))


def steady(t: np.ndarray) -> np.ndarray:
    """A hazard ratio that falls in a straight line from 1.6 to 0.6 at time 2, and stays there."""
    early = np.minimum(t, 2)
    return 0.6 * weibull(t) + weibull(early) * (1 - early * 3 / 11)


def slow(t: np.ndarray) -> np.ndarray:
    """A hazard ratio of 0.6 plus the other arm's survival, so that it never quite reaches 0.6."""
    return 0.6 * weibull(t) - np.expm1(-weibull(t))


@dataclass(frozen=True)
class Scenario:
    """Two arms with these cumulative hazards, times ``exp(effect(x))`` for each covariate x."""

    rows: int = 1000
    covariates: int = 0
    control: Callable = weibull
    treated: Callable | None = None  # by default, 0.7 times the control's
    effect: Callable = lambda x: 0.3 * x
    sites: tuple[str, int] | None = None  # a term for sites that do not matter, and how many
    step: float | None = None  # times are rounded up to multiples of this
    at_zero: float = 0.0
    entry: float = 0.0
    counted: bool = False  # equal rows become one, with a weight
    options: dict = field(default_factory=dict)

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        arm, x = np.arange(self.rows) % 2, rng.normal(size=(self.covariates, self.rows))
        target = rng.exponential(size=self.rows) / np.exp(self.effect(x).sum(axis=0))
        treated = self.treated(GRID) if self.treated else 0.7 * self.control(GRID)
        hazards = self.at_zero + self.control(GRID), 0.7 * self.at_zero + treated
        death = np.choose(arm, [np.interp(target, each, GRID) for each in hazards])
        entry = self.entry * rng.random(self.rows)
        limit = entry + rng.uniform(1, 5, self.rows)
        if self.step:
            death, limit = (self.step * np.ceil(t / self.step) for t in (death, limit))
        data = pd.DataFrame({"entry": entry, "time": np.minimum(death, limit), "arm": arm})
        data = data.assign(event=death <= limit, **{f"x{i}": each for i, each in enumerate(x)})
        if self.sites:
            data["site"] = [f"s{at}" for at in rng.integers(self.sites[1], size=self.rows)]
        data = data[(data["time"] > entry) | (entry == 0)]
        return data.value_counts().reset_index() if self.counted else data.assign(count=1)

    def model(self, seed: int) -> gantr.GANTR:
        terms = ["arm", *(f"x{i}" for i in range(self.covariates)), *(self.sites or ())[:1]]
        formula = f"Surv(entry, time, event) ~ {' + '.join(terms)}"
        data = self.draw(np.random.default_rng(seed))
        return gantr.GANTR(formula, data, weights="count", **self.options)


SOUND = {
    "50 rows": Scenario(50, 1),
    "1,000 rows": Scenario(),
    "10 terms": Scenario(covariates=9),
    "20,000 rows": Scenario(20_000, 2),
    "100 levels": Scenario(sites=("site", 100)),
    "100 strata": Scenario(sites=("strata(site)", 100)),
    "coarse ties": Scenario(covariates=2, step=0.5),
    "events at zero": Scenario(covariates=2, step=0.25, at_zero=0.1),
    "delayed entry": Scenario(covariates=2, entry=1.5),
    "life table": Scenario(1_000_000, step=5 / 365, counted=True),
    "crossing": Scenario(treated=steady),
    "proportional, risks=1": Scenario(covariates=2, options={"risks": 1}),
}
WRONG = {
    "sudden crossing, risks=1": Scenario(treated=stepped, options={"risks": 1}),
    "steady crossing, risks=1": Scenario(treated=steady, options={"risks": 1}),
    "slow crossing, risks=1": Scenario(treated=slow, options={"risks": 1}),
    "spike, two spans": Scenario(control=spiked, options={"knots": [0, 1.5, 5]}),
    "U shape, straight line": Scenario(covariates=1, effect=lambda x: 0.25 * (x**2 - 1)),
    "untied, alpha=5": Scenario(options={"priors": {"alpha": 5}}),
}


def failures(scenario: Scenario, seed: int) -> dict[str, bool]:
    """Which of the checks against the data fail on one data set."""
    with warnings.catch_warnings(action="ignore"):
        fit = scenario.model(seed).fit("map", draws=100, random_seed=seed, progressbar=False)
    checks = [check for check in fit.diagnose().checks if check.name.startswith("Misfit")]
    failed = {check.name[7:-5]: not check.passed for check in checks}
    return {"any": any(failed.values()), **failed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=[*SOUND, *WRONG], metavar="SCENARIO")
    given = parser.parse_args()
    for title, scenarios in (("False alarms", SOUND), ("Faults caught", WRONG)):
        print(f"{title}, in {given.seeds} data sets each")
        for name, scenario in scenarios.items():
            if given.only is None or name in given.only:
                tasks = (joblib.delayed(failures)(scenario, seed) for seed in range(given.seeds))
                rates = pd.DataFrame(joblib.Parallel(given.jobs)(tasks)).mean()
                shown = ", ".join(f"{check} {rate:.1%}" for check, rate in rates.items())
                print(f"  {name:27}{shown}", flush=True)


if __name__ == "__main__":
    main()
