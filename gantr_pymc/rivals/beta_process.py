"""The beta-Stacy process Y = -log S given data, where a subject's curve is exp(-risk Y).

Its jumps z have intensity c h_0(t) exp(-c z) / (1 - exp(-z)). Those at risk tilt that by
exp(-R z), where R is their summed risk, and each event time holds one more jump.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.gradient import disconnected_grad
from scipy import special

from gantr_pymc.backend.graphs import Tensor, as_data
from gantr_pymc.backend.routines import fast, fast_exp
from gantr_pymc.data import Outcome
from gantr_pymc.rivals.anchor import Weibull
from gantr_pymc.rivals.rival import dated_times

# The trapezoid rule for a jump. A smaller step is more accurate, and needs more nodes.
_STEP = 0.3
_NODES = -4.6 + _STEP * np.arange(40)
# After this much cumulative hazard in one cell no curve is left, so the rest need not be random.
_MOST_HAZARD = 50.0
# Up to this share of the risk set, a subject's LOO term is a Taylor series. More is quicker, and
# less accurate.
_SMALL_SHARE = 0.1


class BreakPoints:
    """The times at which the risk set changes, and the rows' positions among them.

    Attributes
    ----------
    points : ndarray
        Those times, from the origin on, with any extra ones. Cell k ends at point k + 1.
    entry, last : ndarray, (row,)
        The point at which each row enters, and the last that it survives.
    dying, group : ndarray
        The rows with events, and the number of the event time of each.
    events : ndarray
        The point of each event time.
    """

    def __init__(self, outcome: Outcome, extra: ArrayLike = ()) -> None:
        time, kept = dated_times(outcome), outcome.informative
        points = np.unique(np.concatenate([time[kept], outcome.entry[kept], extra]))
        self.points = points[points >= outcome.origin]
        self.weights = outcome.weights * kept.astype(float)
        self.entry = np.searchsorted(self.points, outcome.entry) * kept
        exit_ = np.searchsorted(self.points, time) * kept
        self.last = exit_ - outcome.event
        self.dying = np.flatnonzero(outcome.event)
        self.events, self.group = np.unique(exit_[self.dying], return_inverse=True)


class Process:
    """The process at given parameters, conditional on the rows of ``line``.

    Attributes
    ----------
    precision : scalar tensor
        c.
    risk : tensor, (row,)
        exp(x'beta).
    log_levels : tensor, (event,)
        log(c h_0) at each event time.
    hazards, tilts : tensor, (cell,)
        The growth of H_0 over each cell, and c + R in it.
    """

    def __init__(self, line: BreakPoints, anchor: Weibull, precision: Tensor, risk: Tensor) -> None:
        self.line, self.precision, self.risk = line, precision, risk
        self._events = as_data(line.events)
        self._dying = as_data(line.dying)
        self._group = as_data(line.group)
        self._dying_risk = as_data(line.weights[line.dying]) * risk[self._dying]

        # c plus the summed risk of those who are at risk at each point and survive it.
        weighted = as_data(line.weights) * risk
        change = pt.zeros(as_data(len(line.points)))[as_data(line.last)].inc(weighted)
        change = change[as_data(line.entry)].inc(-weighted)
        self._surviving = precision + pt.maximum(pt.cumsum(change[::-1])[::-1], 0)

        self.log_levels = pt.log(precision) + anchor.log_hazard(as_data(line.points[line.events]))
        self.hazards = pt.diff(anchor.cumulative_hazard(as_data(line.points)))
        self.tilts = self._surviving[self._events].inc(self._by_event(self._dying_risk))[1:]

    def log_likelihood(self) -> Tensor:
        """The likelihood with the process integrated out."""
        precision = self.precision
        between = precision * self.hazards * (_digamma(self.tilts) - _digamma(precision))
        return (self.log_levels + pt.logsumexp(self.jumps()[1], axis=1)).sum() - between.sum()

    def jumps(self, shift: Tensor = 0.0) -> tuple[Tensor, Tensor]:
        """Nodes for the jump z at each event time, and their log weights: (event, node).

        The jump's density is proportional to exp(-(c + R) z) prod_i (1 - exp(-risk_i z)) over
        1 - exp(-z), with R summed over survivors and i over those who die. Expanding the product
        would cancel badly, so this is a trapezoid rule in log z around the mode. Its nodes move
        by ``shift`` steps.
        """
        line, tilt = self.line, self._surviving[self._events]
        deaths = as_data(np.bincount(line.group, line.weights[line.dying]))
        risk = self._by_event(self._dying_risk) / deaths
        log_ratio = pt.log1p((deaths - 1) * risk / tilt)
        mode = log_ratio / risk + 1 / tilt
        width = 1 / pt.sqrt(1 + tilt * log_ratio / risk * (1 + log_ratio / 2))
        # The integral does not depend on where its nodes are.
        mode, width = (disconnected_grad(each)[:, None] for each in (mode, width))

        # The map spreads the nodes to the left, where the tail in log z is only exponential.
        s = _NODES + _STEP * pt.as_tensor(shift)[..., None]
        z = mode * pt.exp(width * (0.85 * s - 0.15 * pt.expm1(-s)))
        steps = z * width * _STEP * (0.85 + 0.15 * pt.exp(-s))
        dying = -pt.expm1(-self.risk[self._dying][:, None] * z[self._group])
        logs = self._by_event(as_data(line.weights[line.dying])[:, None] * pt.log(dying))
        return z, logs - tilt[:, None] * z + pt.log(steps / -pt.expm1(-z))

    def log_mean_survival(self, risk: Tensor) -> Tensor:
        """log E exp(-risk Y) at each point: (subject, point)."""
        tilts, (z, logs) = self.tilts, self.jumps()
        cells = self.precision * self.hazards * (_digamma(tilts) - _digamma(tilts + risk[:, None]))
        jumps = pt.logsumexp(logs - risk[:, None, None] * z, axis=2) - pt.logsumexp(logs, axis=1)
        steps = pt.join(1, pt.zeros_like(cells[:, :1]), cells)
        return pt.cumsum(steps[:, self._events].inc(jumps), axis=1)

    def _by_event(self, values: Tensor) -> Tensor:
        """Sums over the rows that die at each event time."""
        # Through one flat index, which NumPy adds up several times as quickly.
        width = len(_NODES) if values.ndim > 1 else 1
        places = (width * self._group[:, None] + np.arange(width)).ravel()
        totals = pt.zeros(width * self._events.shape[0])[places].inc(values.ravel())
        return totals.reshape((-1, width)) if values.ndim > 1 else totals


def _digamma(x: Tensor) -> Tensor:
    """By recurrence and Stirling's series, to 1e-10. Numba cannot compile PyTensor's gradient."""
    far = x + 6
    small = 1 / far**2
    series = small * (1 / 12 - small * (1 / 120 - small * (1 / 252 - small / 240)))
    return pt.log(far) - 0.5 / far - series - sum(1 / (x + k) for k in range(6))


def draw_jumps(z: np.ndarray, logs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of the nodes of each of `Process.jumps`, picked by its weight."""
    totals = _normalise(logs)[0].cumsum(axis=-1)
    chosen = (totals < totals[..., -1:] * rng.random(totals[..., :1].shape)).sum(axis=-1)
    return np.take_along_axis(z, chosen[..., None], axis=-1)[..., 0]


def _normalise(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax of the nodes' log weights, and their log-sum-exp: each jump's log integral."""
    top = logs.max(axis=-1, keepdims=True)
    weights = fast_exp(logs - top)
    total = weights @ np.ones((logs.shape[-1], 1))
    weights *= 1 / total
    return weights, (top + np.log(total))[..., 0]


def draw_increments(
    precision: np.ndarray, hazards: np.ndarray, tilts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The growth of Y over cells, apart from the jumps at event times. Arguments broadcast.

    1 / (1 - exp(-z)) is 1 / z plus a term between a half and one. The first gives a gamma
    variable, and the second a few more jumps, which are drawn by thinning.
    """
    masses = precision * np.minimum(hazards, _MOST_HAZARD)
    masses, tilts = np.broadcast_arrays(masses, tilts)
    cell = np.repeat(np.arange(masses.size), rng.poisson(masses / tilts).ravel())
    z = rng.exponential(1 / tilts.ravel()[cell])
    kept = rng.random(len(z)) < -1 / np.expm1(-z) - 1 / z
    extra = np.bincount(cell, z * kept, masses.size).reshape(masses.shape)
    return (rng.gamma(masses) + precision * hazards - masses) / tilts + extra


def conditional_terms(
    line: BreakPoints,
    risk: np.ndarray,
    masses: np.ndarray,
    tilts: np.ndarray,
    jumps: list[np.ndarray],
) -> np.ndarray:
    """The LOO terms, log L(all) - log L(all but one subject of the row): (draws, row).

    For each draw, ``risk`` is by row, ``masses`` (c times the growth of H_0) and ``tilts`` by cell.
    ``jumps`` holds the nodes, their log weights, and the log of c h_0 at each event time.
    """
    z, logs, log_levels = jumps
    shares, integrals = _normalise(logs)
    weighted = shares * z
    mean, second = np.vecdot(shares, z), np.vecdot(weighted, z)
    third = np.vecdot(np.multiply(weighted, z, out=weighted), z)
    cumulants = [mean, second - mean**2, third - mean * (3 * second - 2 * mean**2)]

    def over_cell(k: int, r: np.ndarray) -> np.ndarray:
        return masses[:, [k]] * (special.psi(tilts[:, [k]]) - special.psi(tilts[:, [k]] - r))

    def over_jump(e: int, r: np.ndarray) -> np.ndarray:
        return np.log(fast_exp(r[..., None] * z[:, [e]]) @ shares[:, e, :, None])[..., 0]

    slopes = [masses * _abs_polygamma(k, tilts) for k in (1, 2, 3)]
    exits = line.last + np.isin(np.arange(len(line.last)), line.dying)
    survived = np.searchsorted(line.events, [line.entry, line.last], side="right")
    terms = -_taylor_sum(risk, slopes, 1 / tilts, (line.entry, exits), over_cell)
    terms -= _taylor_sum(risk, cumulants, np.sqrt(cumulants[1]), survived, over_jump)

    # An event alone brings its time's whole factor. A tied one brings 1 - exp(-risk z).
    alone = np.bincount(line.group, line.weights[line.dying])[line.group] == 1
    terms[:, line.dying[alone]] += (log_levels + integrals)[:, line.group[alone]]
    tied, group = line.dying[~alone], line.group[~alone]
    failure = -fast("expm1", -risk[:, tied, None] * z.take(group, axis=1))
    terms[:, tied] -= np.log(np.vecdot(shares.take(group, axis=1), 1 / failure))
    return terms


def _abs_polygamma(order: int, x: np.ndarray) -> np.ndarray:
    """|psi^(order)(x)|. SciPy's is slow, and past 100 Stirling's series has ten digits."""
    small, k = 1 / x, order
    series = 1 / k + small / 2 + (k + 1) / 12 * small**2 * (1 - (k + 2) * (k + 3) / 60 * small**2)
    found = math.factorial(k) * series * small**k
    found[x < 100] = np.abs(special.polygamma(k, x[x < 100]))
    return found


def _taylor_sum(
    risk: np.ndarray,
    derivatives: list[np.ndarray],
    scale: np.ndarray,
    spans: Any,
    exact: Callable[[int, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Each row's sum, over its span of steps, of a function of its risk that is zero at zero.

    A Taylor series in three ``derivatives`` serves where every risk times ``scale`` is small.
    """
    (first, last), total = spans, np.zeros_like(risk)
    large = (risk.max(axis=1, keepdims=True) * scale > _SMALL_SHARE).any(axis=0)
    for order, each in enumerate(derivatives, start=1):
        running = np.insert(np.cumsum(each * ~large, axis=1), 0, 0, axis=1)
        total += risk**order / math.factorial(order) * (running[:, last] - running[:, first])
    for step in np.flatnonzero(large).tolist():
        rows = (first <= step) & (step < last)
        total[:, rows] += exact(step, risk[:, rows])
    return total
