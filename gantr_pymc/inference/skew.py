"""Draws around a mode that follow the density's skew, which a normal approximation misses.

With few events a log hazard has a long lower tail. The mode's normal then sits too high, and the
errors of many coefficients add up in a curve.
"""

import numpy as np

from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace, Spread
from gantr_pymc.inference.variational import SkewedEffects

# Pairs of opposite points for the mean gradient. More cost time, and lessen its noise.
_PAIRS = 32
# In standard deviations. A longer step must prove itself, as when the noise of a hundred
# coefficients has raised the mean hazard, and the baseline has to make up for it.
_SAFE_STEP = 2
# The fewest steps are taken with which so many trial moves are accepted this often.
_TRIAL_MOVES, _LEAST_ACCEPTED = 25, 0.75
_STEP_COUNTS = (2, 3, 5, 8, 12)
# Numbers of data times steps for each draw. Data beyond this leave little skew.
_MOST_WORK = 300_000
# Up to this much, two moves for each draw make the draws nearly independent.
_LITTLE_WORK = 40_000


def draw_near(
    density: LogDensity,
    normal: Laplace,
    count: int,
    rng: np.random.Generator,
    effects: SkewedEffects | None = None,
) -> np.ndarray:
    """``count`` points: a Hamiltonian chain guided by the normal, or on large data, that moved.

    In the latter, random ``effects`` take their own shapes.
    """
    size = len(normal.point)
    if count * size == 0:
        return np.empty((count, size))
    centre = _recentred(density, normal, rng)
    chain = _Chain(density.unaveraged(), centre, normal.spread, rng)
    for steps in _STEP_COUNTS:
        if steps * density.data_size > _MOST_WORK or not np.isfinite(chain.logp):
            break
        accepted = np.mean([chain.move(steps) for _ in range(_TRIAL_MOVES)])
        if accepted >= _LEAST_ACCEPTED:
            return chain.run(count, steps)
    deviations = rng.standard_normal((count, size)) @ normal.spread
    return centre + (effects(deviations) if effects else deviations)


def _recentred(density: LogDensity, normal: Laplace, rng: np.random.Generator) -> np.ndarray:
    """The posterior mean to first order: Newton's step for the gradient's average over the normal.

    That average is quadratic in the spread, so it is taken at half of it, where no far draw can
    overflow. Opposite points cancel all but the skew.
    """
    # The density has been `averaged` over its random effects already.
    shifts = (rng.standard_normal((_PAIRS, len(normal.point))) * ~density.local) @ normal.spread / 2
    logp, kink = density(normal.point)

    def newton(centre: np.ndarray) -> np.ndarray:
        slope, slopes = density(centre)[1], density.at(centre + np.vstack([shifts, -shifts]))[1]
        return (slope - kink + 4 * (slopes.mean(axis=0) - slope)) @ normal.spread

    step = np.nan_to_num(newton(normal.point))
    if np.abs(step).max() > _SAFE_STEP:
        centre = normal.point + step @ normal.spread
        if np.linalg.norm(rest := newton(centre)) < np.linalg.norm(step) / 2:
            # Only the large parts: in heavy tails, further steps would overshoot.
            return centre + np.where(np.abs(rest) > 0.5, rest, 0) @ normal.spread
    # Where the mode lies on a curved ridge, the expansion fails, and its step leads off a cliff.
    for share in 0.5 ** np.arange(8):
        centre = normal.point + share * step.clip(-_SAFE_STEP, _SAFE_STEP) @ normal.spread
        if density(centre)[0] > logp - max(len(step[~density.local]), 10):
            return centre
    return normal.point


class _Chain:
    """Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014).

    It follows the normal exactly, and takes leapfrog steps only for the remainder. A short run of
    NUTS gives more effective draws, but takes up to twice as long.
    """

    def __init__(
        self, density: LogDensity, centre: np.ndarray, spread: Spread, rng: np.random.Generator
    ) -> None:
        self._density, self._centre, self._spread, self._rng = density, centre, spread, rng
        self._position = np.zeros(len(centre))
        self.logp, self._gradient = self._at(self._position)

    def run(self, count: int, steps: int) -> np.ndarray:
        """``count`` points of the chain."""
        positions = np.empty((count, len(self._position)))
        for row in positions:
            for _ in range(2 if steps * self._density.data_size < _LITTLE_WORK else 1):
                self.move(steps)
            row[:] = self._position
        return self._centre + positions @ self._spread

    def move(self, steps: int) -> float:
        """Try about a quarter turn, which for a normal gives a fresh draw. Returns its chance."""
        momentum = self._rng.standard_normal(len(self._position))
        angle = self._rng.uniform(0.8, 1.4) * np.pi / 2 / steps
        position, gradient = self._position, self._gradient
        before = self.logp - momentum @ momentum / 2
        cos, sin = np.cos(angle), np.sin(angle)
        with np.errstate(all="ignore"):
            for _ in range(steps):
                momentum = momentum + angle / 2 * gradient
                turned = cos * position + sin * momentum
                position, momentum = turned, cos * momentum - sin * position
                logp, gradient = self._at(position)
                momentum += angle / 2 * gradient
            gain = logp - momentum @ momentum / 2 - before
        acceptance = float(np.exp(np.minimum(gain, 0))) if np.isfinite(gain) else 0.0
        if self._rng.random() < acceptance:
            self._position, self.logp, self._gradient = position, logp, gradient
        return acceptance

    def _at(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        logp, slope = self._density(self._centre + position @ self._spread)
        return logp, slope @ self._spread + position
