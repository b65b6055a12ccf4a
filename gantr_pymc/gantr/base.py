"""Base measures kappa_c: when in time each component's jumps tend to come.

With kappa(t) = t the model's centre is a constant hazard. Untied data push alpha to infinity,
where the model becomes its centre, so wide priors on alpha and gamma need a learned kappa.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline

from gantr_pymc.core.graphs import Parameters, Tensor, as_data
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter
from gantr_pymc.data import Outcome

_DEGREE = 3


class Base(ABC):
    """One measure over time for each component of the scores."""

    def parameters(self) -> dict[str, Parameter]:
        """The measure's parameters and their default priors."""
        return {}

    def declare(self, parameters: Parameters) -> dict[str, Tensor]:
        """Add any further variables to the PyMC model, and return those that `measure` reads."""
        return {}

    @abstractmethod
    def measure(
        self, parameters: Parameters, start: np.ndarray, end: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Increments over, and densities at the ends of, consecutive intervals."""


class Homogeneous(Base):
    """The paper's kappa(t) = t."""

    def measure(
        self, parameters: Parameters, start: np.ndarray, end: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        return as_data(end - start, "base.increments"), as_data(np.ones(len(end)), "base.densities")


@dataclass(frozen=True, eq=False)
class Spline(Base):
    """A positive cubic spline between the first and last knot, and one more level after that.

    Letting the spline run on past the last event would make survival fall along a plateau.
    """

    knots: np.ndarray

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.knots) + _DEGREE

    def parameters(self) -> dict[str, Parameter]:
        return {"spline": Parameter(0.6, NON_NEGATIVE, variable="spline_scale")}

    def _walk(self, name: str, scale: Tensor, *dims: str) -> Tensor:
        """Log coefficients as a heavy-tailed random walk, with mean zero over the spline's."""
        model = pm.modelcontext(None)
        model.add_coord("basis", range(self.size))
        model.add_coord("basis_step", range(self.size - 1))
        dims = (*dims, "basis_step")
        shape = tuple(len(model.coords[dim]) for dim in dims)
        steps = pm.StudentT(name, nu=4, dims=dims, shape=shape)
        sums = np.tri(self.size, self.size - 1, -1)
        sums[-1, -1] = 2  # what follows the last event may be quite different
        return scale * (steps[..., None, :] * (sums - sums[:-1].mean(axis=0))).sum(axis=-1)

    def _basis(self, times: np.ndarray) -> np.ndarray:
        """(times, size), with rows that sum to one."""
        first, last = self.knots[[0, -1]]
        padded = np.pad(self.knots, _DEGREE, mode="edge")
        spline = BSpline.design_matrix(np.clip(times, first, last), padded, _DEGREE).toarray()
        return np.column_stack([spline * (times <= last)[:, None], times > last])

    def _kinks(self) -> np.ndarray:
        return self.knots

    def _tabulate(self, start: np.ndarray, end: np.ndarray) -> tuple[Tensor, Tensor]:
        """The basis integrated over each interval, exactly, and its value at the end."""
        kinks = self._kinks()
        cuts = np.union1d(np.append(start[0], end), kinks[(start[0] < kinks) & (kinks < end[-1])])
        middle, half = (cuts[1:] + cuts[:-1]) / 2, np.diff(cuts) / 2
        values = self._basis(end)
        integrals = np.zeros_like(values)
        for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
            pieces = self._basis(middle + node * half).T * (weight * half)
            np.add.at(integrals, np.searchsorted(end, cuts[1:]), pieces.T)
        return (
            as_data(integrals.reshape(-1, self.size), "base.increments"),
            as_data(values.reshape(-1, self.size), "base.densities"),
        )


@dataclass(frozen=True, eq=False)
class WindowedSpline(Spline):
    """kappa_c' = the spline times a hat function that peaks at ``windows[c]``.

    The hats sum to one. They order the risks in time, so that their labels cannot switch.
    """

    windows: np.ndarray

    def declare(self, parameters: Parameters) -> dict[str, Tensor]:
        walk = self._walk("spline_steps", parameters["spline_scale"])
        return {"spline": pm.Deterministic("spline", pt.exp(walk), dims="basis")}

    def measure(
        self, parameters: Parameters, start: np.ndarray, end: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        increments, densities = (
            pt.dot(table, parameters["spline"]).reshape((-1, len(self.windows)))
            for table in self._tabulate(start, end)
        )
        return increments, densities

    def _basis(self, times: np.ndarray) -> np.ndarray:
        hats = [np.interp(times, self.windows, peak) for peak in np.eye(len(self.windows))]
        return np.column_stack(hats)[:, :, None] * super()._basis(times)[:, None, :]

    def _kinks(self) -> np.ndarray:
        return np.append(self.knots, self.windows)


@dataclass(frozen=True, eq=False)
class PooledSplines(Spline):
    """A spline for each risk: a shared shape, times a level and a shape of the risk's own."""

    risks: int

    def declare(self, parameters: Parameters) -> dict[str, Tensor]:
        scale = parameters["spline_scale"]
        level = pm.StudentT("spline_level", nu=4, dims="risk", shape=self.risks)
        own = self._walk("spline_own_steps", scale / 2, "risk") + level[:, None]
        logs = self._walk("spline_steps", scale) + own
        return {"spline": pm.Deterministic("spline", pt.exp(logs), dims=("risk", "basis"))}

    def measure(
        self, parameters: Parameters, start: np.ndarray, end: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        coefficients = parameters["spline"].T / self.risks
        increments, densities = (pt.dot(each, coefficients) for each in self._tabulate(start, end))
        return increments, densities


def default_knots(outcome: Outcome) -> np.ndarray:
    """From the origin to the last event, with inner knots at quantiles of the distinct times."""
    times = np.unique(outcome.time[outcome.event & (outcome.time > outcome.origin)])
    if len(times) == 0:
        return np.array([outcome.origin, outcome.end])
    spans = min(5, len(times))
    return np.unique([outcome.origin, *np.quantile(times, np.arange(1, spans + 1) / spans)])
