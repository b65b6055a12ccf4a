"""Credible intervals from draws."""

import numpy as np


def interval(draws: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """The equal-tailed interval over the first axis."""
    check_prob(prob)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return lower, upper


def check_prob(prob: float) -> None:
    """Refuse a percentage given in place of a probability."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob!r}.")
