"""The one number from which a result's random draws follow."""

import secrets

import numpy as np

from gantr_pymc.data.limits import read_count

type Seed = int | np.random.Generator | np.random.RandomState | None


def read_seed(given: Seed) -> int:
    """A whole number that can be kept with the result. Without one, a new one is drawn."""
    if given is None:
        return secrets.randbits(31)
    if isinstance(given, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(given).integers(2**31))
    return read_count("random_seed", given, 0, 2**64 - 1)
