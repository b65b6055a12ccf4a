"""What a request may hold: counts, choices, seeds, and limits on size well above real use.

A request is refused before any work is done.
"""

import math
import secrets

import numpy as np

MAX_ROWS = 20_000_000
#: Columns of the design, and rows times columns.
MAX_COLUMNS, MAX_NUMBERS = 1000, 250_000_000
MAX_LEVELS, MAX_STRATA = 100, 1000
MAX_CAUSES, MAX_TRANSITIONS, MAX_GROUPS = 20, 40, 200_000
MAX_FORMULA_LENGTH, MAX_TERMS = 20_000, 1000
#: Draws or tuning steps over all chains.
MAX_DRAWS = 1_000_000
#: An array of draws that is handed out whole.
MAX_BYTES = 2 * 1024**3
type Seed = int | np.random.Generator | np.random.RandomState | None


def refuse_over(count: float, most: int, what: str, mend: str) -> None:
    """Refuse more than ``most`` of something."""
    if count > most:
        raise ValueError(f"There are {count:,.0f} {what}, and the limit is {most:,}. {mend}")


def refuse_large(mend: str, **sizes: int) -> None:
    """Raise, before any work is done, if an array of doubles with these axes is too large."""
    if (size := 8 * math.prod(sizes.values())) > MAX_BYTES:
        shape = " x ".join(f"{count:,} {name}" for name, count in sizes.items())
        raise ValueError(
            f"{shape} would take {size / 1024**3:,.1f} GB, and the limit is "
            f"{MAX_BYTES // 1024**3} GB. {mend}"
        )


def read_count(name: str, given: object, fewest: int, most: int) -> int:
    """Check an option that counts something."""
    if type(given) is bool or not (isinstance(given, int | np.integer) and fewest <= given <= most):
        raise ValueError(f"{name} must be a whole number from {fewest} to {most:,}, not {given!r}.")
    return int(given)


def read_choice(name: str, given: str | None, *choices: str) -> str:
    """Check an option that names one of a few things."""
    if given is None or given not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {given!r}.")
    return given


def check_prob(prob: float) -> None:
    """Refuse a percentage given in place of a probability."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob!r}.")


def read_seed(given: Seed) -> int:
    """A whole number that can be kept with the result. Without one, a new one is drawn."""
    if given is None:
        return secrets.randbits(31)
    if isinstance(given, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(given).integers(2**31))
    return read_count("random_seed", given, 0, 2**64 - 1)
