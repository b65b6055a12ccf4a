"""How much the strata's baselines differ, which sets how far their prior lets them.

With hundreds of small strata, a prior that is too wide fits their noise and inflates the
coefficients. A learned scale would make the joint mode degenerate, so it is estimated beforehand.
"""

import numpy as np
from scipy.special import gammaln, polygamma

# The estimate is averaged with a variance of one, which counts as this many strata.
_PRIOR_STRATA = 4
# The grid for the gamma frailty's shape, whose reciprocal is its variance.
_FRAILTY_SHAPES = np.geomspace(0.2, 1e3, 60)[:, None]
# A Student-t with four degrees of freedom is nearest a normal at this share of its variance.
_T_SHARE = 0.7


def strata_scales(events: np.ndarray, exposure: np.ndarray) -> tuple[float, float]:
    """Scales for the strata's levels and shapes, from two tables (strata, bins)."""
    observed, frailties = events.sum(axis=1), np.ones(len(events))
    for _ in range(20):  # the EM algorithm for gamma frailties
        expected = exposure * events.sum(axis=0) / (frailties @ exposure)
        expected_totals, a = expected.sum(axis=1), _FRAILTY_SHAPES
        log_likelihoods = gammaln(a + observed) - gammaln(a) + a * np.log(a)
        log_likelihoods -= (a + observed) * np.log(a + expected_totals)
        shape = a[log_likelihoods.sum(axis=1).argmax(), 0]
        frailties = (shape + observed) / (shape + expected_totals)

    # Shapes show in how each stratum's events are split between early and late.
    early = events.sum(axis=0).cumsum() <= observed.sum() / 2
    share = expected[:, early].sum(axis=1) / np.maximum(expected_totals, 1e-300)
    variance = observed * share * (1 - share)
    excess = ((events[:, early].sum(axis=1) - observed * share) ** 2 - variance).sum()
    tilt = max(excess, 0) / (variance @ variance + 1)

    def shrunk_sd(estimate: float) -> float:
        shrunk = (len(observed) * estimate + _PRIOR_STRATA) / (len(observed) + _PRIOR_STRATA)
        return round(float(np.sqrt(shrunk)), 3)

    return shrunk_sd(_T_SHARE * polygamma(1, shape)), shrunk_sd(min(tilt, 4)) / 2
