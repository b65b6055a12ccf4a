"""Small public survival data sets. README.md in this folder gives their columns and sources."""

from importlib.resources import files

import pandas as pd

from gantr_pymc.datasets.simulated import competing_risks, competing_risks_survival

__all__ = ["competing_risks", "competing_risks_survival", "load", "names"]


def names() -> tuple[str, ...]:
    """List the bundled data sets."""
    bundled = (path.name for path in files(__name__).iterdir())
    return tuple(sorted(name.removesuffix(".csv") for name in bundled if name.endswith(".csv")))


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    DataFrame
        A fresh copy.
    """
    if name not in names():
        raise ValueError(f"There is no data set {name!r}. Choose from {', '.join(names())}.")
    with (files(__name__) / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)
