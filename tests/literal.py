"""The paper's formulas written out slowly, in high precision, for the tests to compare with."""

import math
from itertools import product

import mpmath as mp
import numpy as np


def lemma_1(b, a, copies):
    """Each term of Lemma 1's alternating sum: its factor, b plus its load, and its counts."""
    for taken in product(*(range(int(count) + 1) for count in copies)):
        ways = math.prod(math.comb(int(c), k) for c, k in zip(copies, taken, strict=True))
        load = mp.fsum(mp.mpf(x) * k for x, k in zip(a, taken, strict=True))
        yield -((-1) ** sum(taken)) * ways, mp.mpf(b) + load, taken


def tie_integral(b, a, copies, digits=400):
    """That sum, with enough digits to survive its cancellation."""
    with mp.workdps(digits):
        return mp.fsum(factor * mp.log(total) for factor, total, _ in lemma_1(b, a, copies))


def log_likelihood(time, event, rates, scores, alpha, gamma, entry=None, base=None):
    """Proposition 1, one break point and one node at a time. Scores are (components, M, d)."""
    components, count, _ = scores.shape
    entry = np.zeros(len(time)) if entry is None else entry
    points = np.unique(np.r_[time, entry[entry > 0]])
    start = np.r_[0, points[:-1]]
    shared = np.full((len(points), components), 1 / components)
    increments, densities = (
        base(start, points) if base else ((points - start)[:, None] * shared, shared)
    )
    total = mp.mpf(0)
    for j, t in enumerate(points):
        at_risk = ((entry < t) | (entry == 0)) & (time >= t)
        dying = at_risk & event & (time == t)
        intensity = mp.mpf(0)
        for c, m in product(range(components), range(count)):
            exposure = rates @ scores[c, m]
            total -= gamma * increments[j, c] / count * np.log1p(exposure[at_risk].sum() / alpha)
            if dying.any():
                b = alpha + exposure[at_risk & ~dying].sum()
                integral = tie_integral(b, exposure[dying], np.ones(dying.sum()))
                intensity += gamma * densities[j, c] / count * integral
        total += mp.log(intensity) if dying.any() else 0
    return float(total)
