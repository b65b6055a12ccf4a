"""The competing-risks example of the paper's section 5.1."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import truncnorm

# Weibull scale and shape of the shared risk, and of the risks below and above z = 1.
_SHARED, _BELOW, _ABOVE = (1.75, 2.2), (2.2, 1.2), (1.5, 5.3)
# The paper calls this a variance, but its authors' program uses it as a standard deviation.
_SPREAD = 0.75


def competing_risks(
    n: int = 200, shared: float = 0.1, random_seed: int | np.random.Generator | None = None
) -> pd.DataFrame:
    """Draw uncensored times for two subpopulations, which meet at z = 1.

    Parameters
    ----------
    n : int
    shared : float
        The paper's l, in (0, 1): the weight of the risk that both subpopulations have.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        With ``time``, ``event`` and ``z``.
    """
    if not 0 < shared < 1:
        raise ValueError(f"shared must be between 0 and 1, not {shared!r}.")
    rng = np.random.default_rng(random_seed)
    z = truncnorm.rvs(-1 / _SPREAD, 1 / _SPREAD, 1, _SPREAD, size=n, random_state=rng)
    risks = (_SHARED, shared), (_BELOW, 1 - shared), (_ABOVE, 1 - shared)
    common, below, above = (
        scale * (rng.exponential(size=n) / weight) ** (1 / shape)
        for (scale, shape), weight in risks
    )
    time = np.minimum(common, np.where(z <= 1, below, above))
    return pd.DataFrame({"time": time, "event": 1, "z": z})


def competing_risks_survival(z: ArrayLike, times: ArrayLike, shared: float = 0.1) -> np.ndarray:
    """The true curves behind `competing_risks`: (values of z, times)."""
    times, is_below = np.asarray(times, float), np.atleast_1d(z)[:, None] <= 1
    common, below, above = ((times / scale) ** shape for scale, shape in (_SHARED, _BELOW, _ABOVE))
    return np.exp(-shared * common - (1 - shared) * np.where(is_below, below, above))
