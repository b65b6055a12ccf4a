"""A density in coordinates in which each of its peaks is round, and all lie on top of each other.

Peak k maps z to x_k = centre_k + spread_k z. With weights w_k(x) that sum to one everywhere, the
density of z is the sum over k of w_k(x_k) p(x_k) |spread_k|. Picking k in proportion to its term
then gives an exact draw of x, however poor the peaks' normals are. A sampler that moves in z thus
takes long steps, and passes between the peaks without crossing a valley. This is the Warp-U
transformation of Wang, Jones and Meng (2022). For one peak it is plain whitening.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import xarray as xr

from gantr_pymc.backend import nutpie_bridge
from gantr_pymc.backend.compiling import ARGUMENTS
from gantr_pymc.backend.jit import allocating, borrowing, inlined
from gantr_pymc.backend.linking import address_of, by_address, pack, unpacking
from gantr_pymc.backend.nutpie_bridge import IMPOSSIBLE, SUCCESS
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace, LowRank
from gantr_pymc.inference.tails import fit_tails, stretch

# The weights are those of a mixture of Student-t distributions, which change more gently than
# normals' would.
_FREEDOM = 10.0
_TABLE, _STACK = numba.float64[:, ::1], numba.float64[:, :, ::1]
_stretch = inlined(stretch)
_call = by_address(numba.float64, ARGUMENTS)
_unpack = unpacking(numba.types.Tuple([numba.intp[::1], *[_TABLE] * 4, _STACK, _STACK, _TABLE]))


class Whitening:
    """The whitening of a density's ``peaks``. With none, z is x itself.

    If there is one, and it is ``smooth``, its `tails` are stretched too. Chains begin at
    z = ``start`` if that is given, and otherwise more widely spread than the posterior is.
    """

    def __init__(
        self,
        density: LogDensity,
        peaks: Sequence[Laplace],
        *,
        smooth: bool = False,
        start: np.ndarray | None = None,
    ) -> None:
        self.density, self._given, size = density, start, len(density.start)
        self._centres = np.reshape([each.point for each in peaks], (-1, size))
        self._spreads = [each.spread for each in peaks]
        self._tails = fit_tails(density.averaged(), peaks[0]) if smooth else np.zeros((2, size))
        addresses = np.array([address_of(density.function, ARGUMENTS), density.address], np.intp)
        if peaks and isinstance(lone := peaks[0].spread, LowRank):
            logs, gains, matrices = np.zeros((2, 1)), lone.gains[None], [lone.axes[None].copy()] * 2
        else:
            spreads = np.reshape(np.array(self._spreads), (len(peaks), size, size))
            logs = np.array([[each.log_mass for each in peaks], np.linalg.slogdet(spreads)[1]])
            gains, matrices = np.zeros((0, 0)), [spreads, np.linalg.inv(spreads)]
        # A callback cannot raise, so it leaves here the x at which the density did.
        self._failure = np.full((1, size), np.nan)
        tables = self._centres, logs, self._tails.copy(), gains
        self._arrays = addresses, *tables, *matrices, self._failure
        self._packed = pack(self._arrays)

    def sample(self, **options: Any) -> xr.DataTree:
        """``nutpie.sample``. Its trace's one variable, ``point``, is z and each peak's term."""
        size = len(self.density.start)
        sizes = size, size + len(self._centres)
        start, watch = self._start, self._raise_failure
        try:
            return nutpie_bridge.sample(_callbacks(), self._packed, sizes, start, watch, **options)
        finally:
            watch()

    def restore(
        self, points: np.ndarray, logp: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws of x and their log density, from nutpie's ``points`` and theirs."""
        z, terms = np.split(points, [len(self.density.start)], axis=-1)
        if not len(self._centres):
            return z, logp
        picks = (terms + np.random.default_rng([seed, 4]).gumbel(size=terms.shape)).argmax(axis=-1)
        x, speed, _ = stretch(z, *self._tails)
        for at, (centre, spread) in enumerate(zip(self._centres, self._spreads, strict=True)):
            x[picks == at] = centre + x[picks == at] @ spread
        if len(self._centres) > 1:
            return x, self.density.at(x.reshape(logp.size, -1))[0].reshape(logp.shape)
        return x, logp - np.log(speed).sum(axis=-1)

    def _raise_failure(self) -> None:
        """If the density raised an error inside the sampler, make it raise that again here."""
        if not np.isnan(self._failure).all():
            self.density(self._failure[0])
            raise RuntimeError("The model's log density raised an error inside the sampler.")

    def _start(self, seed: int) -> np.ndarray:
        if self._given is not None:
            return self._given
        noise = np.random.default_rng(seed).uniform(-1, 1, len(self.density.start))
        return 2 * noise if len(self._centres) else self.density.start + noise


@borrowing
def _evaluate(x: np.ndarray, gradient: np.ndarray, address: int) -> float:
    """The density of x. If it raises, that is NaN, and the first such point is kept."""
    arrays = _unpack(address)
    (function, data), failure = arrays[0], arrays[-1]
    value, raised = _call(function, (x, gradient, data))
    if raised and np.isnan(failure[0, 0]):
        for i in range(len(x)):
            failure[0, i] = x[i]
    return np.nan if raised else value


@allocating
def _terms(z: np.ndarray, address: int, terms: np.ndarray, slopes: np.ndarray) -> None:
    """Each peak's log term, and its gradient in z."""
    _, centres, logs, tails, gains, spreads, inverses, _ = _unpack(address)
    work, jacobian = np.empty((7 + len(centres), len(z))), 0.0
    stretched, speed, bend = work[-1], work[-2], work[-3]
    for i in range(len(z)):
        stretched[i], speed[i], bend[i] = _stretch(z[i], tails[0, i], tails[1, i])
        jacobian += np.log(speed[i])
    x, slope, gap, weights = work[0], work[1], work[2], np.empty(len(centres))
    for k in range(len(centres)):
        _spread(spreads[k], gains, stretched, centres[k], x)
        terms[k] = _evaluate(x, slope, address) + jacobian
        if len(centres) > 1:
            for j in range(len(centres)):
                for i in range(len(z)):
                    gap[i], work[3 + j, i] = x[i] - centres[j, i], 0.0
                whitened, square = work[3 + len(centres)], _FREEDOM
                _affine(inverses[j], gap, 1.0, work[3 + j], whitened)
                for value in whitened:
                    square += value * value
                weights[j] = logs[0, j] - logs[1, j] - (_FREEDOM + len(z)) / 2 * np.log(square)
                _affine(
                    inverses[j], whitened, -(_FREEDOM + len(z)) / square, work[3 + j], work[3 + j]
                )
            terms[k] += logs[1, k] + weights[k] - _normalise(weights)
            for j in range(len(centres)):
                for i in range(len(z)):
                    slope[i] += ((j == k) - weights[j]) * work[3 + j, i]
        gap[:] = 0.0
        _spread(spreads[k], gains, slope, gap, slopes[k])
        for i in range(len(z)):
            slopes[k, i] = slopes[k, i] * speed[i] + bend[i] / speed[i]


@borrowing
def _spread(
    matrix: np.ndarray, gains: np.ndarray, x: np.ndarray, shift: np.ndarray, out: np.ndarray
) -> None:
    """``shift + x @ spread``. With ``gains``, the matrix holds the axes of a `LowRank`."""
    if not len(gains):
        return _affine(matrix, x, 1.0, shift, out)
    for i in range(len(out)):
        out[i] = shift[i] + x[i]
    for row in range(len(matrix)):
        scale = gains[0, row] * np.dot(matrix[row], x)
        for i in range(len(out)):
            out[i] += scale * matrix[row, i]


@borrowing
def _affine(
    matrix: np.ndarray, x: np.ndarray, factor: float, shift: np.ndarray, out: np.ndarray
) -> None:
    """``shift + factor * x @ matrix``."""
    for i in range(len(out)):
        out[i] = shift[i]
    for row in range(len(x)):
        scale = factor * x[row]
        for i in range(len(out)):
            out[i] += scale * matrix[row, i]


@borrowing
def _normalise(logs: np.ndarray) -> float:
    """Turn logarithms into shares, and return the logarithm of the sum."""
    top, total = -np.inf, 0.0
    for value in logs:
        top = max(top, value)
    for at in range(len(logs)):
        logs[at] = np.exp(logs[at] - top)
        total += logs[at]
    for at in range(len(logs)):
        logs[at] /= total
    return top + np.log(total)


def _log_density(size: int, point: Any, gradient: Any, value: Any, address: int) -> int:
    """nutpie's callback."""
    z, out = numba.carray(point, (size,)), numba.carray(gradient, (size,))
    count = len(_unpack(address)[1])
    if count:
        shares, slopes = np.empty(count), np.empty((count, len(z)))
        _terms(z, address, shares, slopes)
        value[0], out[:] = _normalise(shares), 0.0
        for k in range(count):
            for i in range(len(z) if shares[k] else 0):
                out[i] += shares[k] * slopes[k, i]
    else:
        value[0] = _evaluate(z, out, address)
    total = value[0]
    for slope in out:
        total += slope
    return SUCCESS if np.isfinite(total) else IMPOSSIBLE


def _record(size: int, width: int, point: Any, record: Any, address: int) -> int:
    z, out = numba.carray(point, (size,)), numba.carray(record, (width,))
    for i in range(len(out)):
        out[i] = z[i] if i < len(z) else 0.0
    if len(out) > len(z) + 1:
        _terms(z, address, out[len(z) :], np.empty((len(out) - len(z), len(z))))
    return SUCCESS


@cache
def _callbacks() -> nutpie_bridge.Callbacks:
    return nutpie_bridge.compile_callbacks(_log_density, _record)
