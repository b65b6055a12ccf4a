"""Finding the modes of a log density, by L-BFGS-B from several starts."""

import warnings
import weakref
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import optimize

from gantr_pymc.backend.batches import end_if_stopped, run_all
from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, building
from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.guards.progress import waiting
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.laplace import Laplace, Spread

#: A mode this far below the highest, in log density, has negligible posterior mass.
NEGLIGIBLE = 12.0
# Iterations before the Hessian is taken as a preconditioner, and its finite-difference step.
# More iterations give a better one, but are themselves slow.
_ROUGH_STEPS, _STEP = 40, 1e-4


@dataclass
class Mode:
    """A local maximum, and the number of starts from which the optimiser reached it."""

    point: np.ndarray
    log_density: float
    starts: int = 1


def optimise(
    density: LogDensity, start: np.ndarray, maxiter: int, spread: Spread | None = None
) -> Mode:
    """Maximise the density with ``pm.find_MAP``, preconditioned by a `Laplace.spread`.

    Given the model itself, that would compile it again and leave out the Jacobian. So it gets a
    model whose only term is the compiled density.
    """
    if start.size == 0:
        return follow(density, start, maxiter)
    with (
        building(mode=NUMPY_MODE),
        arviz_defaults(),
        warnings.catch_warnings(),
        pm.Model(model=None),
    ):
        # The fit judges convergence itself, by the distance left to the mode.
        warnings.filterwarnings("ignore", "The optimizer did not converge")
        objective = _Objective(density, start, spread)
        pm.Potential("density", _ObjectiveOp(objective)(pm.Flat("move", shape=start.shape))[0])
        options = {"jitter": False, "progressbar": False, **objective.limits(maxiter)}
        end = pm.find_MAP(return_inferencedata=True, **options)["optimizer_result"]
    return Mode(objective.point(end["x"].to_numpy()), -end["fun"].item())


def follow(
    density: LogDensity, start: np.ndarray, maxiter: int, spread: Spread | None = None
) -> Mode:
    """`optimise` by the same L-BFGS-B, but with no graph to build, for many quick trials."""
    objective = _Objective(density, start, spread)
    if start.size == 0:
        return Mode(start, -objective.loss(start)[0])
    limits = objective.limits(maxiter)
    end = optimize.minimize(objective.loss, 0 * start, jac=True, method="L-BFGS-B", options=limits)
    return Mode(objective.point(end.x), -end.fun)


def explore(density: LogDensity, starts: int, jitter: float, maxiter: int) -> list[Mode]:
    """The distinct modes reached from the initial point and around it, the highest first."""
    # The jitter is fixed so that the mode does not depend on the seed.
    shifts = np.random.default_rng(0).uniform(-jitter, jitter, (starts, len(density.start)))
    start, others, spread = density.start, density.start + shifts[1:] * ~density.local, None
    with waiting("Optimising"):
        if density.is_large:
            # Large data make the Hessian ill-conditioned, so the optimiser needs a preconditioner.
            start = follow(density, start, min(maxiter, _ROUGH_STEPS)).point
            spread = Laplace.at(density, start, _STEP).spread
        ends = [optimise(density, start, maxiter, spread)]
    trial = partial(follow, density, maxiter=maxiter, spread=spread)
    if density.is_large:
        return _distinct(density, ends + run_all(trial, others, "Trying other starts"))
    return _distinct(density, [*ends, *map(trial, others)])


def carry_over(
    modes: list[Mode], source: LogDensity, density: LogDensity, maxiter: int
) -> list[Mode]:
    """The modes of ``density`` that are reached from those of a ``source`` that is much like it."""
    ends = []
    with waiting("Optimising"):
        for mode in modes:
            spread = Laplace.at(source, mode.point, _STEP).spread
            ends.append(replace(optimise(density, mode.point, maxiter, spread), starts=mode.starts))
    return _distinct(density, ends)


def non_negligible(modes: list[Mode]) -> list[Mode]:
    """The modes whose log density is within `NEGLIGIBLE` of the first's."""
    return [each for each in modes if each.log_density >= modes[0].log_density - NEGLIGIBLE]


def _distinct(density: LogDensity, ends: list[Mode]) -> list[Mode]:
    modes: list[Mode] = []
    for end in sorted(ends, key=lambda end: -end.log_density):
        same = next((each for each in modes if not _are_separate(density, end, each)), None)
        if same is None:
            modes.append(end)
        else:
            same.starts += end.starts
    return modes


def _are_separate(density: LogDensity, lower: Mode, higher: Mode) -> bool:
    """Whether the log density dips below both modes on the straight line between them."""
    close = np.allclose(lower.point, higher.point, rtol=0, atol=0.01)
    between = np.linspace(lower.point, higher.point, 3 if close else 10)[1:-1]
    return any(not density(point)[0] > lower.log_density - 0.02 for point in between)


class _Objective:
    """Minus the density and its gradient, as functions of a move from ``start``."""

    def __init__(self, density: LogDensity, start: np.ndarray, spread: Spread | None) -> None:
        self.density, self.start, self.spread = density, start, spread

    def point(self, move: np.ndarray) -> np.ndarray:
        return self.start + (move if self.spread is None else move @ self.spread)

    def limits(self, maxiter: int) -> dict[str, float]:
        """In whitened coordinates, the gradient is the distance left in standard deviations."""
        gtol = 1e-4 if self.spread is None else 3e-3
        return {"maxiter": maxiter, "maxcor": 50, "ftol": 1e-13, "gtol": gtol}

    def loss(self, move: np.ndarray) -> tuple[float, np.ndarray]:
        end_if_stopped()
        value, gradient = self.density(self.point(move))
        if not np.isfinite(value + gradient.sum()):
            return 1e30, 0 * move  # an infinite value would end a line search
        return -value, -(gradient if self.spread is None else gradient @ self.spread)


class _ObjectiveOp(Op):
    """Minus an `_Objective`'s loss, and its gradient."""

    def __init__(self, objective: _Objective) -> None:
        # PyTensor's rewriters remember every Op for good, and would keep the model's data with it.
        self.objective = weakref.proxy(objective)

    def make_node(self, point: Tensor) -> Apply:
        return Apply(self, [point], [pt.dscalar(), point.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = (np.asarray(-x) for x in self.objective.loss(inputs[0]))

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [cotangents[0] * outputs[1]]
