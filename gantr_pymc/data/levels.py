"""Categories: learnt once from the training rows, then held fixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .limits import MAX_LEVELS
from .messages import listing, refuse_rows


def find_levels(column: pd.Series) -> list[Any]:
    """List the values that occur: in a categorical's own order, and otherwise sorted."""
    levels = column.drop_duplicates().sort_values().tolist()
    # A level is called 2 whether its column arrived as integers or as floats.
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]


def as_categories(column: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """Recode a column as a categorical with the given levels, refusing any other value."""
    positions, values = pd.factorize(column)
    # Unlike a pandas index, a dictionary takes 1, 1.0 and True for the same level.
    known = {level: code for code, level in enumerate(levels)}
    codes = np.array([known.get(value, -1) for value in values], dtype=np.int64)[positions]
    unseen = codes < 0
    refuse_rows(
        unseen,
        column.index,
        f"{column.name!r} has the unknown level {listing(column[unseen].unique(), 3)}",
        f"Use one of the known levels: {listing(levels, MAX_LEVELS)}.",
    )
    categories = pd.Categorical.from_codes(codes, pd.Index(levels))
    return pd.Series(categories, index=column.index, name=column.name)
