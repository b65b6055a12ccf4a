"""Time and peak memory of a whole analysis of a large registry, by MAP."""

import argparse
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

import gantr_pymc as gantr


def registry(n: int) -> pd.DataFrame:
    """A treatment whose effect fades and nine other covariates, with untied times."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 9))).add_prefix("x")
    risk = np.exp(data @ np.linspace(-0.4, 0.4, 9))
    data["treated"] = rng.integers(0, 2, n)
    death = 4 * (rng.exponential(size=n) / risk) ** np.where(data["treated"], 1 / 1.4, 1)
    limit = rng.uniform(0, 10, n)
    return data.assign(time=np.minimum(death, limit), event=death <= limit)


@contextmanager
def timed(task: str) -> Iterator[None]:
    """Print the seconds that a step took, and the process's peak memory so far (on Linux)."""
    began = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{task:45}{time.perf_counter() - began:7.1f} s{peak:7.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=100_000)
    data = registry(parser.parse_args().n)
    formula = "Surv(time, event) ~ " + " + ".join(data.columns[:10])
    with timed("Fit"):
        fit = gantr.GANTR(formula, data).fit("map", random_seed=1)
    with timed("Curves and bands: 1,000 subjects, 50 times"):
        fit.survival_at(data[:1000], np.linspace(0, 9, 50)).summary()
    with timed("Standardised RMST difference over all rows"):
        gain = fit.rmst(gantr.standardise("treated"), 5).difference().summary()
    print(gain, fit.diagnose(), sep="\n")


if __name__ == "__main__":
    main()
