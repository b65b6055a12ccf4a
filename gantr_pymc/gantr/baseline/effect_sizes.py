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


def effect_sizes(pilot: Cox) -> np.ndarray | None:
    """The prior sd of each term's effect, or None for one throughout.

    It is never below the pilot's estimate, so a strong effect is hardly shrunk, as under heavy tails.
    """
    coding = pilot.coding
    term = coding.term[: len(coding.root)]
    found = np.sqrt(np.bincount(term, pilot.slopes[:, 0] ** 2) / np.bincount(term))
    sizes = np.maximum(found, np.sqrt(_FREE_TERMS / max(len(found), _FREE_TERMS))).round(2)
    return None if (sizes == 1).all() else sizes


def departure_scales(pilot: Cox, windows: Windows) -> np.ndarray | None:
    """The scale of each term's change over time, or None for the full one throughout.

    It is the posterior mean under a spike and a slab, given the score for the windows' shapes.
    """
    terms = len(pilot.coding.labels)
    free = max(_FREE_TERMS, pilot.bins.events.sum() / _EVENTS_EACH)
    if terms <= free:
        return None
    shapes, evidence = windows.hats(pilot.bins.middles) @ windows.shapes().T, np.zeros(terms)
    for term, residuals, variances in zip(
        pilot.coding.term, *(x.T for x in pilot.residuals()), strict=True
    ):
        centred = shapes - np.average(shapes, 0, variances + 1e-12)
        information, axes = np.linalg.eigh(centred.T * variances @ centred)
        scores = residuals @ centred @ axes
        for sign, scale in (1, ORDERED_SCALE), (-1, _IDLE_SCALE):
            gains = scores**2 / (information + scale**-2) - np.log1p(scale**2 * information)
            evidence[term] += sign * gains.sum() / 2
    chances = expit(evidence + np.log(free / (terms - free)))
    return (_IDLE_SCALE + (ORDERED_SCALE - _IDLE_SCALE) * chances).round(2)
