"""The polynomial of a lifetime that passes through exponential phases, for Erlang mixtures.

A subject who finishes phase n goes on with probability q_n, and never after the last. With x the
rate times the time, it is in phase n with probability exp(-x) q_0 ... q_(n-1) x^n / n!. The sums
here weigh these by ``level - slope * q_n``, and the last by one. They leave out the exp(-x).
"""

import numpy as np

from gantr_pymc.backend.jit import compiled

# Items taken together. More hide the latency of each step, until they outgrow the cache.
_BLOCK = 16


@compiled
def phase_sums(
    passing: np.ndarray, row: np.ndarray, x: np.ndarray, level: float, slope: float
) -> np.ndarray:
    """By Horner's rule, for ``x``, (item, time), and each item's ``row`` of the q_n."""
    found = np.ones(x.shape)
    # Each step waits for the one before it, so several items take theirs together.
    for first in range(0, len(x), _BLOCK):
        for n in range(passing.shape[1] - 1, -1, -1):
            share = 1.0 / (n + 1)
            for item in range(first, min(first + _BLOCK, len(x))):
                chance = passing[row[item], n]
                weight, factor = level - slope * chance, chance * share
                if x.shape[1] == 1:  # as in a likelihood, where a loop would cost the most
                    found[item, 0] = weight + factor * x[item, 0] * found[item, 0]
                    continue
                for at in range(x.shape[1]):
                    found[item, at] = weight + factor * x[item, at] * found[item, at]
    return found


@compiled
def phase_slopes(
    passing: np.ndarray,
    row: np.ndarray,
    x: np.ndarray,
    level: float,
    slope: float,
    outer: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of the total of ``outer`` times the sums, in ``passing`` and in ``x``."""
    by_chance, by_x = np.zeros(passing.shape), np.zeros(x.shape)
    count = passing.shape[1]
    shares, before = 1.0 / np.arange(1, count + 1), np.empty(count)
    for item in range(len(x)):
        own = row[item]
        for at in range(x.shape[1]):
            value, product, tail, rise = x[item, at], outer[item, at], 1.0, 0.0
            for n in range(count):
                before[n] = product
                product *= passing[own, n] * shares[n] * value
            for n in range(count - 1, -1, -1):
                chance = passing[own, n]
                by_chance[own, n] += before[n] * (shares[n] * value * tail - slope)
                rise += before[n] * chance * shares[n] * tail
                tail = level - slope * chance + chance * shares[n] * value * tail
            by_x[item, at] = rise
    return by_chance, by_x
