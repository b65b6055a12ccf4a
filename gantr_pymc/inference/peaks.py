"""Climbing a log density to its peaks, and fitting a normal distribution to each."""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import optimize

from gantr_pymc.backend.batches import run_all
from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, building
from gantr_pymc.inference.density import LogDensity

# In a direction with no curvature, the approximation is cut off at this standard deviation.
_WIDEST = 3.0
#: A peak this far below the highest, in log density, has no weight to speak of.
NEGLIGIBLE = 12.0
_ROUGH_STEPS = 60
_LIMITS = {"maxcor": 50, "ftol": 1e-13, "gtol": 1e-4}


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


def climb(
    density: LogDensity,
    starts: Sequence[np.ndarray],
    maxiter: int,
    spread: np.ndarray | None = None,
) -> list[Summit]:
    """Go uphill from each start with ``pm.find_MAP``.

    Given the model itself, that would compile it again and leave out the Jacobian. So it gets a
    model whose only term is the compiled density. With a `Laplace.spread`, it moves in the
    coordinates in which that normal is round.
    """
    if density.start.size == 0:
        return [Summit(start, _bounded(density, start)[0]) for start in starts]
    turn = threading.Lock()  # PyTensor's settings are shared, so only the densities run together
    over = threading.Event()

    axes = np.eye(len(density.start)) if spread is None else spread

    def evaluate(start: np.ndarray, move: np.ndarray) -> tuple[float, np.ndarray]:
        if over.is_set():  # Ctrl-C reaches only the main thread
            raise KeyboardInterrupt
        turn.release()
        try:
            value, gradient = _bounded(density, start + axes @ move)
            return value, gradient @ axes
        finally:
            turn.acquire()

    def from_start(start: np.ndarray) -> Summit:
        with turn, pm.Model(model=None):
            pm.Potential(
                "density", _Density(partial(evaluate, start))(pm.Flat("move", shape=start.shape))[0]
            )
            options = {"jitter": False, "progressbar": False, "maxiter": maxiter, **_LIMITS}
            end = pm.find_MAP(return_inferencedata=True, **options)
        result = end["optimizer_result"]
        return Summit(start + axes @ result["x"].to_numpy(), -result["fun"].item())

    with building(mode=NUMPY_MODE), warnings.catch_warnings(), ExitStack() as ending:
        ending.callback(over.set)
        # The fit judges convergence itself, by the distance left to the mode.
        warnings.filterwarnings("ignore", "The optimizer did not converge")
        return run_all((partial(from_start, start) for start in starts), heavy=density.is_large)


def follow(density: LogDensity, start: np.ndarray, maxiter: int) -> Summit:
    """`climb` from next to the peak, without the graph that costs more than so few steps do."""
    if start.size == 0:
        return climb(density, [start], maxiter)[0]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _bounded(density, point)
        return -value, -gradient

    options = {"maxiter": maxiter, **_LIMITS}
    end = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return Summit(end.x, -end.fun)


def explore(density: LogDensity, starts: int, jitter: float, maxiter: int) -> list[Summit]:
    """The distinct peaks reached from the initial point and around it, the highest first."""
    # The jitter is fixed so that the mode does not depend on the seed.
    shifts = np.random.default_rng(0).uniform(-jitter, jitter, (starts, len(density.start)))
    shifts[0] = 0
    spread = None
    if density.is_large:
        # Large data fix some directions far more tightly than others, and a plain climb crawls.
        [rough] = climb(density, [density.start], min(maxiter, _ROUGH_STEPS))
        spread = Laplace.at(density, rough.point, 1e-4).spread
    ends = climb(density, list(density.start + shifts), maxiter, spread)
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


def _bounded(density: LogDensity, point: np.ndarray) -> tuple[float, np.ndarray]:
    """An infinite value would end a line search."""
    value, gradient = density(point)
    return (value, gradient) if np.isfinite(value + gradient.sum()) else (-1e30, 0 * point)


class _Density(Op):
    """The value and gradient at a point."""

    def __init__(self, density: Callable[[np.ndarray], tuple[float, np.ndarray]]) -> None:
        self.density = density

    def make_node(self, point: Tensor) -> Apply:
        return Apply(self, [point], [pt.dscalar(), point.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, self.density(inputs[0]))

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [cotangents[0] * outputs[1]]
