"""The Laplace approximation: the normal with a log density's mode and its Hessian there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from gantr_pymc.inference.density import LogDensity

# In a direction with no curvature, the approximation is cut off at this standard deviation.
_WIDEST = 3.0
# With more random effects than this, only the directions in which they are linked are measured.
FEW_LOCALS = 150
# Rounds of block Lanczos, the least link that it follows, and how near one a standard deviation
# must be to be taken for one. Each trades the Hessian's accuracy for time.
_ROUNDS, _WEAK_LINK, _NEARLY_UNIT = 3, 0.05, 0.05


@dataclass(frozen=True, eq=False)
class LowRank:
    """The symmetric matrix I + axes' diag(gains) axes, for use on the right of ``@``."""

    axes: np.ndarray
    gains: np.ndarray

    __array_ufunc__ = None  # so that an array leaves the product to this class

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        return rows + (rows @ self.axes.T * self.gains) @ self.axes


type Spread = np.ndarray | LowRank


@dataclass(frozen=True, eq=False)
class Laplace:
    """The normal distribution ``point + standard normal @ spread`` that matches a mode.

    Attributes
    ----------
    spread : (size, size)
        Symmetric, so that each axis stays as near one variable as it can.
    log_mass : float
        The log of the posterior mass around the mode, up to a constant.
    least_curvature : float
        The least eigenvalue of minus the Hessian. It is negative if the point is a saddle.
    """

    point: np.ndarray
    spread: Spread
    log_mass: float
    least_curvature: float

    @classmethod
    def at(cls, density: LogDensity, point: np.ndarray, step: float) -> Self:
        """Estimate the Hessian by finite differences of the gradient over ``step``."""
        basis, products = _curvature(density, point, step)
        precision = products @ basis.T
        curvatures, axes = np.linalg.eigh((precision + precision.T) / 2)
        widths = np.maximum(curvatures, _WIDEST**-2) ** -0.5
        spread: Spread = axes * widths @ axes.T
        if density.local.sum() > FEW_LOCALS:
            odd = np.abs(widths - 1) > _NEARLY_UNIT
            spread = LowRank(axes.T[odd] @ basis, widths[odd] - 1)
        log_mass = density(point)[0] + np.log(widths).sum()
        return cls(point, spread, log_mass, curvatures.min(initial=np.inf))

    def distance(self, density: LogDensity, point: np.ndarray) -> float:
        """How many standard deviations from a mode the point is, by what Newton's step gains.

        The gain is measured, not predicted, because the gradient does not vanish at a kink.
        """
        log_density, gradient = density(point)
        step = gradient @ self.spread @ self.spread
        best = np.nanmax([density(point + share * step)[0] for share in 0.5 ** np.arange(6)])
        return float(np.sqrt(2 * max(best - log_density, 0)))


def unit_vectors(chosen: np.ndarray) -> np.ndarray:
    """The chosen rows of the identity."""
    return sparse.eye_array(len(chosen), format="csr")[np.flatnonzero(chosen)].toarray()


def _curvature(density: LogDensity, point: np.ndarray, step: float) -> tuple[np.ndarray, ...]:
    """Orthonormal directions, and minus the Hessian times each. In all others it is near one.

    Random effects are standard but for their links to the other values, which the block Lanczos
    method follows for a few rounds.
    """

    def measure(directions: np.ndarray) -> np.ndarray:
        if not np.isfinite(found := density.hessian_products(point, directions, step)).all():
            raise ValueError("The gradient is not finite at or beside the mode. Check the priors.")
        return found

    if density.local.sum() <= FEW_LOCALS:
        return np.eye(len(point)), _arrowhead(measure, density.blocks)
    basis = unit_vectors(~density.local)
    products = measure(basis)
    links = products / np.sqrt(np.abs((products * basis).sum(axis=1, keepdims=True)) + 1)
    for _ in range(_ROUNDS):
        _, sizes, axes = np.linalg.svd(links - links @ basis.T @ basis, full_matrices=False)
        if not len(axes := axes[sizes > _WEAK_LINK]):
            break
        links = measure(axes)
        basis, products = np.vstack([basis, axes]), np.vstack([products, links])
    return basis, products


def _arrowhead(measure: Callable[[np.ndarray], np.ndarray], blocks: np.ndarray) -> np.ndarray:
    """A symmetric matrix that links no two ``blocks``, from its products with a few directions.

    One direction serves an entry of every block at once (Curtis, Powell and Reid, 1974).
    """
    shared, found = blocks < 0, np.empty((len(blocks), len(blocks)))
    colours = pd.Series(blocks[~shared]).groupby(blocks[~shared]).cumcount().to_numpy()
    together = np.zeros((colours.max(initial=-1) + 1, len(blocks)))
    together[colours, np.flatnonzero(~shared)] = 1
    rows = measure(np.vstack([unit_vectors(shared), together]))
    found[shared] = rows[: shared.sum()]
    found[~shared] = rows[shared.sum() + colours] * (blocks[~shared, None] == blocks)
    found[np.ix_(~shared, shared)] = found[np.ix_(shared, ~shared)].T
    return found
