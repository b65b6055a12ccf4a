"""Stretching each axis of a whitened mode until its tails are about a normal's.

NUTS takes short paths on a density that is nearly normal, and those seldom reach a heavy tail, such
as a Student-t prior leaves. So it moves in z, and the whitened coordinate is `stretch` of that.
"""

import numpy as np
from scipy import special

from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace, unit_vectors

# A stretch sets in about this far out.
_ONSET = 2.0
# Where the density is evaluated along each axis, in standard deviations. Each costs a gradient.
_PLACES = np.array([-16, -7, -3, 0, 3, 7, 16.0])
# The tails are matched at this normal quantile. The gain is capped, lest one axis be far off.
_LEVEL, _MOST_GAIN = 2.5, 2.0


def stretch(
    z: np.ndarray, left: np.ndarray | float, right: np.ndarray | float
) -> tuple[np.ndarray, ...]:
    """A map whose slope is 1 at zero and 1 + ``left`` or ``right`` far out, and two derivatives.

    The slope is bounded because a tail ends where the likelihood takes over, and a sinh would turn
    that into a wall.
    """
    gain, near = left + (right - left) * (z > 0), _ONSET**2 / (z * z + _ONSET**2)
    far = 1 - near
    bend = 2 * gain * z * near**2 * (4 * near - 1) / _ONSET**2
    return z * (1 + gain * far), 1 + gain * far * (1 + 2 * near), bend


def fit_tails(density: LogDensity, peak: Laplace) -> np.ndarray:
    """The left and right gains, (2, axis), that match the tails of the density along each axis.

    Random effects are left as they are.
    """
    axes, gains = unit_vectors(~density.local) @ peak.spread, np.zeros((2, len(peak.point)))
    points = peak.point + _PLACES[_PLACES != 0, None, None] * axes
    falls = density(peak.point)[0] - density.at(points.reshape(-1, len(peak.point)))[0]
    falls = np.clip(np.nan_to_num(falls, nan=np.inf), 0, 1e4).reshape(len(points), -1)
    # The signed root deviance is a straight line for a normal, and bends gently for others.
    roots = np.sign(_PLACES)[:, None] * np.sqrt(2 * np.insert(falls, len(falls) // 2, 0, axis=0))
    grid, ends, found = np.linspace(_PLACES[0], _PLACES[-1], 321), np.array([-_LEVEL, _LEVEL]), []
    for root in roots.T:
        pdf = np.exp(-(np.interp(grid, _PLACES, root) ** 2) / 2)
        cdf = (pdf.cumsum() - pdf / 2) / pdf.sum()
        found.append(np.interp(special.ndtr(ends), cdf, grid))
    gains[:, ~density.local] = ((found - ends) / (stretch(ends, 1, 1)[0] - ends)).T
    return np.clip(gains, 0, _MOST_GAIN)
