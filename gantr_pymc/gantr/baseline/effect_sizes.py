"""The default priors' scales for each term, by empirical Bayes from a proportional hazards pilot.

With few terms these are constants. Many wide priors together would fit noise, which inflates every
coefficient, so then the scales shrink, but for the terms that the pilot shows to need them.
"""

import numpy as np
from scipy.special import expit

from gantr_pymc.gantr.baseline.windows import Cox, Windows
from gantr_pymc.gantr.regressions.latent_risks import ORDERED_SCALE

# So many terms get the full scales, and for departures one term for so many events.
_FREE_TERMS, _EVENTS_EACH = 5, 30
# The scale of departures for a term that shows none. Its tails are still heavy.
_IDLE_SCALE = 0.1
# The usual scale, and wider ones for an effect that comes and goes, with their prior odds.
_SLABS, _SLAB_ODDS = ORDERED_SCALE * np.array([1, 2, 4]), np.array([1, 0.3, 0.1])
# A strong effect's prior sd, against the pilot's estimate, which is itself shrunk.
_HEADROOM = 1.25


def effect_sizes(pilot: Cox) -> np.ndarray | None:
    """The prior sd of each term's effect, or None for one throughout.

    It grows with the pilot's estimate, so a strong effect is hardly shrunk, as under heavy tails.
    """
    coding = pilot.coding
    term = coding.term[: len(coding.root)]
    found = np.sqrt(np.bincount(term, pilot.slopes[:, 0] ** 2) / np.bincount(term))
    crowding = np.sqrt(_FREE_TERMS / max(len(found), _FREE_TERMS))
    sizes = (crowding * np.maximum(_HEADROOM * found, 1)).round(2)
    return None if (sizes == 1).all() else sizes


def departure_scales(pilot: Cox, windows: Windows) -> np.ndarray | None:
    """The scale of each term's change over time, or None for the usual one throughout.

    Each scale's evidence is the marginal likelihood of the score for the windows' shapes. The
    likeliest of the `_SLABS` is mixed with the idle scale, by its posterior inclusion probability,
    as under a spike-and-slab prior.
    """
    coding, scales = pilot.coding, np.append(_IDLE_SCALE, _SLABS)[:, None]
    shapes = windows.hats(pilot.bins.middles) @ windows.shapes().T
    evidence = np.zeros((len(coding.labels), len(scales)))
    by_direction = (each.T for each in pilot.residuals())
    for term, residuals, variances in zip(coding.term, *by_direction, strict=True):
        centred = shapes - np.average(shapes, 0, variances + 1e-12)
        information, axes = np.linalg.eigh(centred.T * variances @ centred)
        scores = residuals @ centred @ axes
        gains = scores**2 / (information + scales**-2) - np.log1p(scales**2 * information)
        evidence[term] += gains.sum(axis=1) / 2
    found = _SLABS[(evidence[:, 1:] + np.log(_SLAB_ODDS)).argmax(axis=1)]
    free = max(_FREE_TERMS, pilot.bins.events.sum() / _EVENTS_EACH)
    if len(found) > free:
        inclusion = expit(evidence[:, 1] - evidence[:, 0] + np.log(free / (len(found) - free)))
        found = (_IDLE_SCALE + (found - _IDLE_SCALE) * inclusion).round(2)
    return None if (found == ORDERED_SCALE).all() else found
