"""Groups that run along the values of one numeric covariate, and so plot as curves against it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gantr_pymc.data.rows import PerRow
from gantr_pymc.plots.display import short_labels

# Up to this many values, each is better shown on a line or in a colour of its own.
_MOST_SEPARATE = 8
# More rows than this are a cohort, which it would be slow to search for a grid.
_MOST_POINTS = 5000


@dataclass(frozen=True, eq=False)
class NumericGrid(PerRow):
    """Where each of an estimand's groups lies on a plot against one covariate.

    Attributes
    ----------
    values : (group,)
    curves : (group,) of str
        The other settings, which tell one curve from another.
    name : str
    observed : Series
        The covariate in the training data, for the rug.
    """

    values: np.ndarray
    curves: np.ndarray
    name: str
    observed: pd.Series

    @classmethod
    def find(cls, settings: pd.DataFrame, training: pd.DataFrame) -> Self | None:
        """The grid in a table with a row for each group, if every curve has all its values."""
        counts = settings.select_dtypes("number").nunique()
        if counts.empty or counts.max() <= _MOST_SEPARATE:
            return None
        if len(settings) > _MOST_SEPARATE * counts.max() or len(settings) > _MOST_POINTS:
            return None
        name = counts.idxmax()
        others = settings.drop(columns=name).loc[:, lambda x: x.nunique() > 1]
        parts = [[f"{k} = {x}" for x in short_labels(pd.Index(own))] for k, own in others.items()]
        curves = [", ".join(row) for row in zip(*parts, strict=True)] or [""] * len(settings)
        if len(set(curves)) * counts.max() != len(settings) or settings.duplicated().any():
            return None
        observed = pd.to_numeric(training[name], errors="coerce")
        return cls(settings[name].to_numpy(float), np.array(curves, object), str(name), observed)
