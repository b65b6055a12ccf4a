"""The shared wording of errors and warnings: what is wrong, in which rows, and how to fix it."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_OWN_FRAMES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py"))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the user's own line."""
    warnings.warn(message, category, skip_file_prefixes=_OWN_FRAMES)


def listing(values: Iterable[object], limit: int = 5) -> str:
    """List the first few values, quoting text so that stray spaces show."""
    items = [value.item() if isinstance(value, np.number) else value for value in values]
    shown = ", ".join(repr(item) if isinstance(item, str) else str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Offer the valid name nearest to a misspelt one, if any is near."""
    folded = {candidate.casefold(): candidate for candidate in valid}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def refuse_rows(faulty: ArrayLike, index: pd.Index, fault: str, mend: str) -> None:
    """Raise a ValueError that names the faulty rows, if there are any."""
    labels = index[np.asarray(faulty, dtype=bool)]
    if len(labels):
        rows = "row" if len(labels) == 1 else "rows"
        raise ValueError(f"{fault} in {rows} {listing(labels)}. {mend}")


class FitWarning(UserWarning):
    """A fit failed one of its checks."""


@contextlib.contextmanager
def silenced(name: str) -> Iterator[None]:
    """Keep another library's log, errors aside, out of the user's output."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
