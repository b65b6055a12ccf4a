"""Climbing a log density to its peaks, and fitting a normal distribution to each."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import optimize

from gantr_pymc.backend.batches import run_all
from gantr_pymc.inference.density import LogDensity

# In a direction with no curvature, the approximation is cut off at this standard deviation.
_WIDEST = 3.0
#: A peak this far below the highest, in log density, has no weight to speak of.
NEGLIGIBLE = 12.0


@dataclass
class Summit:
    """Where a climb ended, and how many climbs ended on the same hill."""

    point: np.ndarray
    height: float
    climbs: int = 1


@dataclass(frozen=True, eq=False)
class Laplace:
    """The normal distribution ``point + spread @ standard normal`` that matches a peak.

    Attributes
    ----------
    log_mass : float
        The log of the area under the peak, up to a constant.
    least_curvature : float
        Negative if the point is a saddle.
    """

    point: np.ndarray
    spread: np.ndarray
    log_mass: float
    least_curvature: float

    @classmethod
    def at(cls, density: LogDensity, point: np.ndarray, step: float) -> Self:
        """Measure the curvature by differences of the gradient over ``step``."""
        precision = density.precision(point, step)
        if not np.isfinite(precision).all():
            raise ValueError("The model is impossible at or beside its best point. Check priors.")
        curvatures, axes = np.linalg.eigh(precision)
        widths = np.maximum(curvatures, _WIDEST**-2) ** -0.5
        log_mass = density(point)[0] + np.log(widths).sum()
        return cls(point, axes * widths, log_mass, curvatures.min(initial=np.inf))

    def distance(self, density: LogDensity, point: np.ndarray) -> float:
        """How many standard deviations from a peak the point is, by what Newton's step gains.

        The gain is measured, not predicted, because the gradient does not vanish at a kink.
        """
        height, gradient = density(point)
        step = self.spread @ (gradient @ self.spread)
        best = np.nanmax([density(point + share * step)[0] for share in 0.5 ** np.arange(6)])
        return float(np.sqrt(2 * max(best - height, 0)))


def climb(density: LogDensity, start: np.ndarray, maxiter: int) -> Summit:
    """Go uphill as far as possible."""

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(point)
        if np.isfinite(value + gradient.sum()):
            return -value, -gradient
        return 1e30, np.zeros_like(point)  # an infinite value would end the line search

    if start.size == 0:
        return Summit(start, -loss(start)[0])
    limits = {"maxiter": maxiter, "maxcor": 50, "ftol": 1e-13, "gtol": 1e-4}
    end = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
    return Summit(end.x, -end.fun)


def explore(density: LogDensity, starts: int, jitter: float, maxiter: int) -> list[Summit]:
    """The distinct peaks reached from the initial point and around it, the highest first."""
    # The jitter is fixed so that the mode does not depend on the seed.
    shifts = np.random.default_rng(0).uniform(-jitter, jitter, (starts, len(density.start)))
    shifts[0] = 0
    climbs = (partial(climb, density, density.start + shift, maxiter) for shift in shifts)
    ends = run_all(climbs, heavy=density.is_large)
    summits: list[Summit] = []
    for end in sorted(ends, key=lambda end: -end.height):
        hill = next((each for each in summits if not _is_parted(density, end, each)), None)
        if hill is None:
            summits.append(end)
        else:
            hill.climbs += 1
    return summits


def _is_parted(density: LogDensity, lower: Summit, higher: Summit) -> bool:
    """Whether there is a valley on the straight line between two points."""
    between = np.linspace(lower.point, higher.point, 10)[1:-1]
    return any(not density(point)[0] > lower.height - 0.02 for point in between)
