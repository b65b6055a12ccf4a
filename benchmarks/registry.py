"""A simulated registry of any size, for the benchmarks of speed."""

import resource

import numpy as np
import pandas as pd


def registry(n: int) -> tuple[str, pd.DataFrame]:
    """A formula, and untied times: a treatment whose effect fades, and nine other covariates."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 9))).add_prefix("x")
    risk = np.exp(data @ np.linspace(-0.4, 0.4, 9))
    data["treated"] = rng.integers(0, 2, n)
    death = 4 * (rng.exponential(size=n) / risk) ** np.where(data["treated"], 1 / 1.4, 1)
    limit, formula = rng.uniform(0, 10, n), f"Surv(time, event) ~ {' + '.join(data)}"
    return formula, data.assign(time=np.minimum(death, limit), event=death <= limit)


def peak_gigabytes() -> float:
    """The most memory that this process has held so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
