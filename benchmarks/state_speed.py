"""Illness and death beside a plain fit with as many rows, in one run, once compiled."""

import argparse

import numpy as np
import pandas as pd
from registry import peak_gigabytes
from speed import QUIET, timed

import gantr_pymc as gantr

TERMS = "arm + x + y + z"
STATES = f"States(start, stop, state, censored='censored') ~ {TERMS}"


def people(n: int) -> pd.DataFrame:
    """About half relapse, after which the hazard of death falls on a clock that is reset."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=[*"xyz"]).assign(
        arm=rng.integers(2, size=n)
    )
    relapse = rng.exponential(2 * np.exp(data.eval("0.4 * arm - 0.4 * x - 0.3 * y")))
    death = rng.exponential(5 * np.exp(-0.3 * data["z"]))
    death = np.where(
        relapse < death, relapse + rng.weibull(0.7, n) * np.exp(-0.3 * data["x"]), death
    )
    time = np.minimum(death, rng.uniform(2, 5, n))
    return data.assign(
        relapse=np.where(relapse < time, relapse, np.nan), time=time, died=death == time
    )


def fit_states(n: int, method: str) -> tuple[float, gantr.Fit]:
    rows = gantr.to_states(people(n), {"relapse": "relapse", "death": ("time", "died")})
    return timed(lambda: gantr.GANTR(STATES, rows, id="id").fit(method, **QUIET))


def fit_plain(n: int, method: str) -> float:
    data = people(n)
    return timed(lambda: gantr.GANTR(f"Surv(time, died) ~ {TERMS}", data).fit(method, **QUIET))[0]


def occupancy(fit: gantr.Fit) -> float:
    return timed(fit.occupancy, gantr.standardise("arm"), [1, 2, 4], state="relapse")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nuts", nargs="*", type=int, default=[300, 1000])
    parser.add_argument("--map", nargs="*", type=int, default=[1000, 100_000])
    given = parser.parse_args()
    occupancy(fit_states(200, "nuts")[1])  # compiles
    fit_plain(200, "map")
    for method, n in [*(("nuts", n) for n in given.nuts), *(("map", n) for n in given.map)]:
        seconds, fit = fit_states(n, method)
        rows, gigabytes = len(fit.model.sample.rows), peak_gigabytes()
        plain = fit_plain(rows, method)
        print(
            f"{method}, {n} subjects on {rows} rows: {seconds:.1f} s, {seconds / plain:.2f} plain",
            f"fits, {gigabytes:.1f} GB.",
            f"Occupancy {occupancy(fit):.2f} s." if n <= 10_000 else "",  # else it takes minutes
            *fit.diagnose().failures,
            flush=True,
        )


if __name__ == "__main__":
    main()
