"""The centre's cumulative hazards, sum_i f_i mu_i(t), where each mu_i is linear on each step.

``rates`` is (risk, row). ``totals`` and ``slopes``, both (step, risk), are mu where each step
starts and its slope there. ``place`` and ``share``, both (time, row), are the step in which each of
a row's times lies and how far into it.
"""

import numpy as np

from gantr_pymc.backend.jit import compiled


@compiled
def cumulative_hazards(
    rates: np.ndarray, totals: np.ndarray, slopes: np.ndarray, place: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """(time, row)."""
    found = np.empty(share.shape)
    for row in range(share.shape[1]):
        for time in range(len(share)):
            step, far, total = place[time, row], share[time, row], 0.0
            for risk in range(len(rates)):
                total += rates[risk, row] * (totals[step, risk] + far * slopes[step, risk])
            found[time, row] = total
    return found


@compiled
def cumulative_slopes(
    rates: np.ndarray,
    totals: np.ndarray,
    slopes: np.ndarray,
    place: np.ndarray,
    share: np.ndarray,
    outer: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The derivatives of sum(outer * `cumulative_hazards`) for its first three arguments."""
    d_rates = np.zeros(rates.shape)
    d_totals, d_slopes = np.zeros(totals.shape), np.zeros(totals.shape)
    for row in range(share.shape[1]):
        for time in range(len(share)):
            step, far, weight = place[time, row], share[time, row], outer[time, row]
            for risk in range(len(rates) if weight else 0):
                d_rates[risk, row] += weight * (totals[step, risk] + far * slopes[step, risk])
                d_totals[step, risk] += weight * rates[risk, row]
                d_slopes[step, risk] += weight * rates[risk, row] * far
    return d_rates, d_totals, d_slopes
