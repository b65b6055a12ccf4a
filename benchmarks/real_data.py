"""The public data sets in ``data/``, and the formula that the benchmarks fit to each."""

from pathlib import Path

import pandas as pd

WITH_FOLDS = ["veteran", "melanoma", "kidney", "gbsg", "bfeed", "flchain"]


def load(name: str) -> tuple[str, pd.DataFrame]:
    """The formula with every covariate as a main effect, and the data."""
    data = pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")
    outcome = [column for column in ("entry", "time", "event") if column in data]
    covariates = data.columns.drop([*outcome, "fold"], errors="ignore")
    return f"Surv({', '.join(outcome)}) ~ {' + '.join(covariates)}", data
