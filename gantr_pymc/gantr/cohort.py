"""Exact event times for new subjects who share one path of the measure.

A gamma process has infinitely many jumps, but only those that take somebody matter. With A the
living subjects' summed <f, V>, and b = 1 + <R_j, V> for the training data, those come at the rate
log1p(A / b) for each node V. So the simulation goes from one event time to the next.
"""

import numpy as np

from gantr_pymc.kernel.paths import add_jumps
from gantr_pymc.kernel.timeline import Timeline


def draw_event_times(
    line: Timeline,
    points: np.ndarray,
    rates: np.ndarray,
    entry: np.ndarray,
    limit: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each subject's event time after its ``entry``, or infinity if none comes by its ``limit``.

    ``line`` has one component, and its break ``points`` reach as far as the last limit.
    """
    nodes = line.nodes.transpose(0, 2, 1).reshape(-1, rates.shape[1])
    known_jumps = np.zeros((1, len(points), rates.shape[1]))
    add_jumps(line, np.arange(len(points)), known_jumps, True, rng)
    times, living = np.full(len(rates), np.inf), np.arange(len(rates))

    def strike(hit: np.ndarray, time: float) -> np.ndarray:
        """Record the events, and return who is left. A hit before entry is no event."""
        hit &= (entry[living] < time) | (entry[living] == 0)
        times[living[hit]] = time
        return living[~hit & (limit[living] >= time)]

    for j, (start, end) in enumerate(zip(np.append(0, points[:-1]), points, strict=True)):
        profile, b, now = line.profile[line.piece[j]], 1 + nodes @ line.at_risk[j], start
        while len(living):
            exposures = rates[living] * profile
            intensities = np.log1p(nodes @ exposures.sum(axis=0) / b)
            speed = line.density[j, 0] * intensities.sum()
            if speed == 0 or (now := now + rng.exponential() / speed) > end:
                break
            node = rng.choice(len(nodes), p=intensities / intensities.sum())
            living = strike(_who_falls(exposures @ nodes[node], intensities[node], rng), now)
        if known_jumps[0, j].any():
            living = strike(
                rng.exponential(size=len(living)) < rates[living] @ known_jumps[0, j], end
            )
    return np.where(times <= limit, times, np.inf)


def _who_falls(a: np.ndarray, intensity: float, rng: np.random.Generator) -> np.ndarray:
    """The subjects that a jump takes, given that it takes at least one.

    Subject l falls if the jump's size passes an exponential with rate a_l. Beyond the first of
    those, the size runs on for an exponential with the rate drawn here.
    """
    with np.errstate(divide="ignore"):
        thresholds = rng.exponential(size=len(a)) / a
    rate = a.sum() / np.expm1(rng.uniform() * intensity)
    return thresholds <= thresholds.min() + rng.exponential() / rate
