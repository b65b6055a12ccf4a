"""Gaussian processes on the unit interval, in PyMC's Hilbert-space basis."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor

#: The basis vanishes this far from the middle of the interval. Further is truer to long length
#: scales, and needs more basis functions for short ones.
HALF_WIDTH = 1.0


@dataclass(frozen=True)
class HilbertBasis:
    """The parts of ``pm.gp.HSGP`` with a squared-exponential kernel.

    This is the approximation of Solin and Sarkka (2020), by the Laplacian's eigenfunctions.
    A process of unit variance is ``basis(u) @ (basis.spectrum(lengthscale) * standard normals)``.
    Keeping the two apart lets many processes share one table, which is computed only once.
    """

    size: int

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """(points, size). A process is held level outside the interval."""
        centred = np.clip(points, 0, 1)[:, None] - 0.5
        return np.sin(self._frequencies * (centred + HALF_WIDTH)) / np.sqrt(HALF_WIDTH)

    def spectrum(self, lengthscale: Tensor) -> Tensor:
        """The standard deviation of each coefficient: (..., size)."""
        # The root of PyMC's spectral density has no gradient where that underflows.
        length = pt.as_tensor(lengthscale)[..., None]
        decay = pt.exp(-((self._frequencies * length) ** 2) / 4)
        return pt.sqrt(np.sqrt(2 * np.pi) * length) * decay

    @property
    def _frequencies(self) -> np.ndarray:
        """The roots of the Laplacian's eigenvalues."""
        return np.pi * np.arange(1, self.size + 1) / (2 * HALF_WIDTH)
