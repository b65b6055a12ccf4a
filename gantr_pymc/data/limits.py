"""Limits on size, well above real use. Past them a request is refused before any work is done."""

import numpy as np

MAX_ROWS = 20_000_000
#: Columns of the design, and rows times columns.
MAX_COLUMNS, MAX_CELLS = 1000, 250_000_000
MAX_LEVELS, MAX_STRATA = 100, 1000
MAX_FORMULA_LENGTH, MAX_TERMS = 20_000, 1000
#: Draws or tuning steps over all chains.
MAX_DRAWS = 1_000_000


def read_count(name: str, given: object, fewest: int, most: int) -> int:
    """Check an option that counts something."""
    if (
        type(given) is bool
        or not isinstance(given, int | np.integer)
        or not fewest <= given <= most
    ):
        raise ValueError(f"{name} must be a whole number from {fewest} to {most:,}, not {given!r}.")
    return int(given)


def refuse_over(count: float, most: int, what: str, mend: str) -> None:
    """Refuse more than ``most`` of something."""
    if count > most:
        raise ValueError(f"There are {count:,.0f} {what}, and the limit is {most:,}. {mend}")
