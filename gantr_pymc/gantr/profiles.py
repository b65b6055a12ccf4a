"""Time profiles: how large each risk's jumps are at each time.

The measure is mu_i(dt) = s_i(t) nu_i(dt), where nu is the paper's homogeneous compound random
measure and s is the profile. With s = 1 the model's centre is a constant hazard. Untied data push
alpha to infinity, where the model becomes its centre, so a wide prior on alpha needs a learned s.

The profile scales the jumps' sizes, not how often they come. Rounding makes ties that grow with
the hazard, and whose make-up follows the hazard ratio at that time; only sizes can match that.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline
from scipy.linalg import block_diag

from gantr_pymc.core.graphs import Parameters, Tensor, as_data
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter
from gantr_pymc.data import Outcome

_DEGREE = 3
_STEPS_PER_SPAN = 8


class Profile:
    """A step function s_i(t) for each risk. This one is the paper's: one throughout."""

    @property
    def cuts(self) -> np.ndarray:
        """The times at which the steps change."""
        return np.empty(0)

    def parameters(self) -> dict[str, Parameter]:
        """The profile's parameters and their default priors."""
        return {}

    def declare(self, parameters: Parameters) -> dict[str, Tensor]:
        """Add any further variables to the PyMC model, and return those that `values` reads."""
        return {}

    def values(self, parameters: Parameters, risks: int) -> Tensor:
        """The value on each step: (cuts + 1, risks)."""
        return np.ones((1, risks))

    def placement(self) -> dict[str, list[float]]:
        """The arguments of `GANTR` that fix where the profile bends."""
        return {}


@dataclass(frozen=True, eq=False)
class Spline(Profile, ABC):
    """A positive cubic spline on short steps up to the last knot, and one more level after that.

    Letting the spline run on past the last event would make survival fall along a plateau.
    """

    knots: np.ndarray

    @cached_property
    def _edges(self) -> np.ndarray:
        spans = len(self.knots) - 1
        places = np.linspace(0, spans, _STEPS_PER_SPAN * spans + 1)
        return np.interp(places, np.arange(spans + 1), self.knots)

    @property
    def cuts(self) -> np.ndarray:
        return self._edges[1:]

    @property
    def _middles(self) -> np.ndarray:
        """The middle of each step. The last step has no end."""
        return np.append((self._edges[1:] + self._edges[:-1]) / 2, np.inf)

    def parameters(self) -> dict[str, Parameter]:
        return {"spline": Parameter(0.8, NON_NEGATIVE, variable="spline_scale")}

    @abstractmethod
    def declare(self, parameters: Parameters) -> dict[str, Tensor]: ...

    def placement(self) -> dict[str, list[float]]:
        return {"knots": self.knots.tolist()}

    def _walk(self, name: str, scale: Tensor, *dims: str) -> Tensor:
        """Log coefficients as a heavy-tailed random walk, with mean zero over the spline's."""
        model, size = pm.modelcontext(None), len(self.knots) + _DEGREE
        model.add_coord("basis", range(size))
        model.add_coord("basis_step", range(size - 1))
        dims = (*dims, "basis_step")
        steps = pm.StudentT(name, nu=4, dims=dims, shape=[len(model.coords[dim]) for dim in dims])
        sums = np.tri(size, size - 1, -1)
        sums[-1, -1] = 2  # what follows the last event may be quite different
        return scale * (steps[..., None, :] * (sums - sums[:-1].mean(axis=0))).sum(axis=-1)

    def _curves(self, coefficients: Tensor) -> Tensor:
        """(steps, curves), from coefficients (curves, basis)."""
        padded = np.pad(self.knots, _DEGREE, mode="edge")
        basis = block_diag(BSpline.design_matrix(self._middles[:-1], padded, _DEGREE).toarray(), 1)
        return (as_data(basis, "profile.basis", varying=[0])[:, None] * coefficients).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class WindowedSpline(Spline):
    """One spline, times a hat function for each risk that peaks at its entry in ``windows``.

    The hats sum to one. They order the risks in time, so that their labels cannot switch.
    """

    windows: np.ndarray

    def declare(self, parameters: Parameters) -> dict[str, Tensor]:
        walk = self._walk("spline_steps", parameters["spline_scale"])
        return {"spline": pm.Deterministic("spline", pt.exp(walk), dims="basis")}

    def values(self, parameters: Parameters, risks: int) -> Tensor:
        hats = [np.interp(self._middles, self.windows, peak) for peak in np.eye(risks)]
        spline = self._curves(parameters["spline"][None, :])
        return spline * as_data(np.column_stack(hats), "profile.windows", varying=[0])

    def placement(self) -> dict[str, list[float]]:
        windows = {"windows": self.windows.tolist()} if len(self.windows) > 1 else {}
        return super().placement() | windows


@dataclass(frozen=True, eq=False)
class PooledSplines(Spline):
    """A spline for each risk: a shared shape, times a level and a shape of the risk's own."""

    levels: bool

    def declare(self, parameters: Parameters) -> dict[str, Tensor]:
        scale, risks = parameters["spline_scale"], len(pm.modelcontext(None).coords["risk"])
        logs = self._walk("spline_steps", scale) + self._walk("spline_own_steps", scale / 2, "risk")
        if self.levels:
            logs += pm.StudentT("spline_level", nu=4, dims="risk", shape=risks)[:, None]
        return {"spline": pm.Deterministic("spline", pt.exp(logs), dims=("risk", "basis"))}

    def values(self, parameters: Parameters, risks: int) -> Tensor:
        return self._curves(parameters["spline"])


def default_knots(outcome: Outcome, spans: int) -> np.ndarray:
    """From the origin to the last event, with inner knots at quantiles of the distinct times."""
    times = np.unique(outcome.time[outcome.event & (outcome.time > outcome.origin)])
    if len(times) == 0:
        return np.array([outcome.origin, outcome.end])
    even = np.linspace(0, 1, min(spans, len(times)) + 1)[1:]
    # Closer together at both ends, where hazards tend to bend most.
    levels = (even + np.sin(np.pi / 2 * even) ** 2) / 2
    return np.unique([outcome.origin, *np.quantile(times, levels)])
