"""A variational approximation for many random effects, in which each has its own skew.

A small group's likelihood is skewed. Over thousands of groups, what a standard normal misses of
that adds up, and their standard deviation comes out too low. Here effect g is

    z_g = m_g + s_g (exp(k_g e_g) - 1) / k_g,    e_g standard normal,

and m, s, k and the other parameters maximise the evidence lower bound, E log p + sum_g log s_g.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize
from scipy.special import exprel

from gantr_pymc.backend.batches import end_if_stopped
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace

# Three-point Gauss-Hermite quadrature, with equal weights. Each effect has its own order of nodes.
_NODES = np.sqrt(3) * np.array([-1, 0, 0, 1, 0, 0])
# Iterations of the optimiser, which trade accuracy for time, and a bound on k, past which three
# nodes would miss too much of the tail.
_MOST_STEPS, _MOST_SKEW = 40, 0.6


@dataclass(frozen=True, eq=False)
class SkewedEffects:
    """The ``scales`` s and ``skews`` k of the entries of a point that are ``local``."""

    local: np.ndarray
    scales: np.ndarray
    skews: np.ndarray

    def __call__(self, deviations: np.ndarray) -> np.ndarray:
        """Deviations from the centre, (any, size), in which the effects' are no longer normal."""
        found, normals = deviations.copy(), deviations[:, self.local]
        found[:, self.local] = self.scales * normals * exprel(self.skews * normals)
        return found


def fit_effects(density: LogDensity, normal: Laplace) -> tuple[Laplace, SkewedEffects]:
    """The normal, moved to the bound's maximum, and the effects' shapes around its centre."""
    local, size, count = density.local, len(normal.point), density.local.sum()
    # By rank, so that the groups' names play no part.
    ranks = normal.point[local].round(6).argsort(kind="stable").argsort()
    nodes = np.zeros((len(_NODES), size))
    nodes[:, local] = _NODES[(np.arange(len(_NODES))[:, None] + ranks) % len(_NODES)]
    own = nodes[:, local]

    def unpacked(values: np.ndarray) -> tuple[np.ndarray, SkewedEffects]:
        step, logs, skews = np.split(values, [size, size + count])
        return normal.point + step @ normal.spread, SkewedEffects(local, np.exp(logs), skews)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        end_if_stopped()
        centre, effects = unpacked(values)
        deviations = effects(nodes)
        log_densities, gradients = density.at(centre + deviations)
        if not np.isfinite(log_densities).all():
            return np.inf, np.zeros_like(values)
        by_scale = (gradients * deviations)[:, local].mean(axis=0) + 1
        at = effects.skews * own
        slopes = effects.scales * own**2 * (exprel(at + 1e-5) - exprel(at - 1e-5)) / 2e-5
        by_skew = (gradients[:, local] * slopes).mean(axis=0)
        gradient = np.r_[gradients.mean(axis=0) @ normal.spread, by_scale, by_skew]
        return -log_densities.mean() - np.log(effects.scales).sum(), -gradient

    limits = np.repeat([np.inf, 2, _MOST_SKEW], [size, count, count])
    start, box = np.zeros(len(limits)), optimize.Bounds(-limits, limits)
    stop = {"maxiter": _MOST_STEPS, "gtol": 0.02, "ftol": 0}
    with np.errstate(all="ignore"):
        end = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=box, options=stop)
    centre, effects = unpacked(end.x)
    return replace(normal, point=centre), effects
