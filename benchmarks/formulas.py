"""What the spelling of a formula, idle terms and many strata do to the default model's answers."""

import argparse
import time
import warnings

import joblib
import numpy as np
import pandas as pd
from designs import DESIGNS, event_times
from scipy import optimize

import gantr_pymc as gantr


def fitted(terms: str, data: pd.DataFrame, draws: int = 1000, **options) -> gantr.Fit:
    with warnings.catch_warnings(action="ignore"):
        model = gantr.GANTR(f"Surv(time, event) ~ {terms}", data, **options)
        return model.fit("map", draws=draws, random_seed=0)


def censored(death: np.ndarray, limit: np.ndarray, **columns) -> pd.DataFrame:
    return pd.DataFrame({"time": np.minimum(death, limit), "event": death <= limit, **columns})


def cox(data: pd.DataFrame, column: str, strata: str | None = None) -> tuple[float, float]:
    """Cox's estimate of one coefficient and its standard error, for untied times."""
    data = data.sort_values("time", ascending=False)
    x, event = data[column].astype(float), data["event"].to_numpy()

    def loss(beta: float) -> float:
        totals = np.exp(beta * x).groupby(data[strata] if strata else 0 * x).cumsum()
        return (np.log(totals) - beta * x)[event].sum()

    beta, step = optimize.minimize_scalar(loss).x, 1e-3
    return beta, step / np.sqrt(loss(beta + step) + loss(beta - step) - 2 * loss(beta))


def clinic(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Sodium changes the arm's effect by 0.1 a unit, and site b has early deaths and then few."""
    arm, z = rng.integers(0, 2, n), rng.normal(size=n)
    site = rng.choice(list("abcdefgh"), n, p=[0.03, 0.2, *[0.77 / 6] * 6])

    def hazard(t: np.ndarray) -> np.ndarray:
        baseline = np.where(site == "b", 0.2 * t + 1.1 * np.minimum(t, 0.4), 0.5 * t)
        return baseline * np.exp(0.2 * z + arm * (0.4 * z - 0.3))

    death, columns = event_times(hazard, rng.exponential(size=n)), {"arm": arm, "site": site}
    return censored(death, rng.uniform(1.5, 4, n), sodium=140 + 4 * z, **columns)


def spelling(n: int, rng: np.random.Generator) -> dict:
    """The most that any subject's curve moves, and whether intervals hold the two odd effects."""
    data, times = clinic(n, rng), np.linspace(0.05, 3, 30)
    spellings = [
        "arm * sodium + I(sodium ** 2) + site",
        "C(site, Treatment('b')) + poly(sodium, 2) + C(arm) + I((sodium - 140) / 4):arm",
        "I(2 - arm):sodium + I((sodium - 100) ** 2) + C(site, contr.sum) + sodium + I(2 - arm)",
    ]
    first, *others = [
        fitted(terms, data, 1000 if at == 0 else 4) for at, terms in enumerate(spellings)
    ]
    curves = [fit.mean_survival(data[:200], times, extrapolate=True) for fit in (first, *others)]
    odd = pd.DataFrame({"site": ["b"], "arm": 0, "sodium": 140})
    band, slope = (
        first.survival_at(odd, 0.3).summary().iloc[0],
        first.summary().loc["beta[arm:sodium]"],
    )
    return {
        "largest move of a curve": max(np.abs(each - curves[0]).max().item() for each in curves),
        "interaction, truly 0.1": slope["mode"],
        "its interval holds that": slope["2.5%"] < 0.1 < slope["97.5%"],
        "odd site's band holds the truth": band["lower"] < np.exp(-0.39) < band["upper"],
    }


def idle(n: int, rng: np.random.Generator) -> dict:
    """How far idle terms move a restricted-mean difference, in its standard deviations."""
    data = DESIGNS["harm, then benefit"].draw(n, rng.integers(2**31))
    # Randomised within regions and centres, so that adjusting has no imbalance to correct.
    order = data.groupby("group").cumcount()
    data = data.assign(region=order % 3, centre=order % 25, ward=order % (n // 10))
    extras = ["strata(region)", "C(centre)", "strata(centre)", "strata(ward)"]
    plain, *others = [
        fitted(terms, data).rmst(gantr.standardise("group"), 12).difference().summary().iloc[0]
        for terms in ["group", *(f"group + {extra}" for extra in extras)]
    ]
    moves = [abs(each["estimate"] - plain["estimate"]) / plain["sd"] for each in others]
    return dict(zip(extras, moves, strict=True))


def rare_exposure(n: int, rng: np.random.Generator) -> dict:
    """Proportional hazards with a tenth exposed: beta beside that with one risk, and Cox's."""
    data = DESIGNS["rare exposure"].draw(n, rng.integers(2**31))
    free, held = (fitted("group", data, **each).summary().iloc[0] for each in ({}, {"risks": 1}))
    estimate, error = cox(data, "group")
    return {
        "sd over that with risks=1": free["sd"] / held["sd"],
        "sd over Cox's standard error": free["sd"] / error,
        "distance from Cox, in standard errors": abs(free["mode"] - estimate) / error,
    }


def many_strata(n: int, rng: np.random.Generator) -> dict:
    """Strata of ten, whose levels and shapes differ. The sicker ones treat more often."""
    stratum = np.arange(n) // 10
    level, shape = rng.normal(size=(2, n // 10))[:, stratum]
    treated = rng.random(n) < 1 / (1 + np.exp(-level))
    death = (rng.exponential(size=n) / np.exp(level - 0.5 * treated)) ** np.exp(0.3 * shape)
    data = censored(death, rng.uniform(1, 4, n), treated=treated, stratum=stratum)
    began = time.perf_counter()
    beta = fitted("treated + strata(stratum)", data).summary().iloc[0]
    return {
        "beta, truly -0.5": beta["mode"],
        "stratified Cox's": cox(data, "treated", "stratum")[0],
        "its interval holds the truth": beta["2.5%"] < -0.5 < beta["97.5%"],
        "seconds": time.perf_counter() - began,
    }


def life_table(n: int, rng: np.random.Generator) -> dict:
    """Counts of deaths on 365 days, among a thousand people for each of ``n``."""
    days = np.arange(1, 366)
    alive = np.exp(-0.002 * np.r_[0, days] - 0.05 * (1 - np.exp(-np.r_[0, days] / 10)))
    counts = rng.multinomial(1000 * n, np.r_[-np.diff(alive), alive[-1]])
    data = pd.DataFrame({"time": np.r_[days, 365], "event": np.r_[days > 0, False]})
    curve = fitted("1", data, weights=counts).survival_at(gantr.standardise(), days)
    lower, upper = curve.draws.quantile([0.025, 0.975], ["chain", "draw", "group"]).to_numpy()
    estimate = curve.summary()["estimate"].to_numpy()
    return {
        "days with the estimate outside the draws' 95%": (
            (estimate < lower) | (estimate > upper)
        ).sum(),
        "coverage": ((lower < alive[1:]) & (alive[1:] < upper)).mean(),
    }


STUDIES = {each.__name__: each for each in (spelling, idle, rare_exposure, many_strata, life_table)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=list(STUDIES), default=list(STUDIES))
    parser.add_argument("--n", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    for name in given.studies:
        for n in given.n:
            streams = [np.random.default_rng([n, seed]) for seed in range(given.seeds)]
            runs = joblib.Parallel(given.jobs)(joblib.delayed(STUDIES[name])(n, r) for r in streams)
            table = pd.DataFrame(runs).astype(float).agg(["mean", "sem", "max"]).T
            print(
                f"{name}, n = {n}",
                table.to_string(float_format="{:.3g}".format),
                sep="\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
