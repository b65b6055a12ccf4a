"""Credible intervals from draws."""

import numpy as np


def interval(draws: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """The equal-tailed interval over the first axis."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob!r}.")
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return lower, upper
