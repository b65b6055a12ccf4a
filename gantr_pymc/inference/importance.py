"""Pareto-smoothed importance sampling (Vehtari and others, 2024), for any set of ratios."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import log_softmax

# ArviZ fits the largest fifth of the ratios, and needs five of them.
_FEWEST_DRAWS = 25
# Log ratios that differ by less are equal but for rounding.
_ROUNDING = 1e-9


def smoothed_weights(log_ratios: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """Normalised log weights, and the Pareto k of their tail. Above 0.7 they are unreliable.

    ``efficiency`` is the effective sample size over the number of draws. Ratios with no tail to
    fit stay as they are: k is then 0 if the largest are all equal, as under a flat prior, and
    infinite if they are too few.
    """
    if len(log_ratios) < _FEWEST_DRAWS:
        return log_softmax(log_ratios), np.inf
    if not np.ptp(log_ratios) > _ROUNDING:
        return log_softmax(log_ratios), 0.0
    try:
        with np.errstate(all="ignore"):
            weights, pareto_k = array_stats.psislw(-log_ratios, r_eff=efficiency)
    except ValueError:  # its tail is constant
        return log_softmax(log_ratios), 0.0
    if not np.isfinite(weights).all():
        return log_softmax(log_ratios), np.inf
    return weights, float(np.nan_to_num(pareto_k, nan=np.inf, posinf=np.inf))
