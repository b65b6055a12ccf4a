"""A Gaussian process over time and covariates, tabulated on a grid of times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.parameters import NON_NEGATIVE, POSITIVE, Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import event_quantiles
from gantr_pymc.guards.limits import read_count
from gantr_pymc.inference.checks import Check
from gantr_pymc.rivals.anchor import Weibull
from gantr_pymc.rivals.hilbert import HilbertBasis
from gantr_pymc.rivals.independent import IndependentRival
from gantr_pymc.rivals.rival import with_intercept

# More basis functions allow shorter length scales, and each adds a parameter per process.
_BASIS = HilbertBasis(24)


@dataclass(frozen=True)
class Grid:
    """Cells of time on the scale of an anchor's cumulative hazard. The last never ends.

    Attributes
    ----------
    anchor : Weibull
    starts : tensor, (cells + 1,)
        The time at which each cell starts.
    """

    anchor: Weibull
    starts: Tensor

    @cached_property
    def edges(self) -> Tensor:
        """H_0 at each start, then a nominal end for the last cell: (cells + 2,)."""
        hazards = self.anchor.cumulative_hazard(self.starts)
        return pt.join(0, hazards, 2 * hazards[-1:])

    def locate(self, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each time's cell, and the growth of H_0 from its start to that time and to its end."""
        cell = pt.maximum(pt.searchsorted(self.starts, time, side="right") - 1, 0)
        start = self.edges[cell]
        return cell, self.anchor.cumulative_hazard(time) - start, self.edges[cell + 1] - start


@dataclass(eq=False, repr=False, kw_only=True)
class SurfaceRival(IndependentRival):
    """A model built on l(t, x) = f_0(t) + sum_i x_i f_i(t), for independent processes f.

    Their input runs from 0 at the origin to 1 at the last follow-up, evenly in log(t + a), where a
    is the first quartile of the event times. Each f is centred over the events, so that levels
    and average effects stay with the model's other parameters.
    """

    cells: int = 32

    hyperparameters = ("amplitude", "lengthscale", "b", "b_lengthscale")
    # The processes can stand in for the anchor, so only their joint curves are well determined.
    unidentified = ("f", "f_raw", "b", "b_raw", "median", "shape", "amplitude")

    def set_up(self) -> None:
        read_count("cells", self.cells, 2, 1024)
        super().set_up()

    def process_parameters(self) -> dict[str, Parameter]:
        """Priors that shrink f_0 to zero, and the f_i more strongly."""
        length = Prior("LogNormal", mu=np.log(0.25), sigma=0.4)
        parameters = {
            "amplitude": Parameter(Prior("HalfNormal", sigma=1.0), NON_NEGATIVE),
            "lengthscale": Parameter(length, POSITIVE),
        }
        if names := self.sample.design.names:
            prior, coords = Prior("HalfNormal", sigma=0.3), {"covariate": names}
            parameters["b"] = Parameter(prior, NON_NEGATIVE, coords, variable="b_scale")
            parameters["b_lengthscale"] = Parameter(length, POSITIVE, coords)
        return parameters

    def declare(self, variables: Variables) -> dict[str, Tensor]:
        pm.modelcontext(None).add_coord("basis", range(_BASIS.size))

        def process(name: str, size: Tensor, length: Tensor, *dims: str) -> Tensor:
            raw = pm.Normal(f"{name}_raw", dims=(*dims, "basis"))
            values = size[..., None] * _BASIS.spectrum(length) * raw
            return pm.Deterministic(name, values, dims=(*dims, "basis"))

        declared = {"f": process("f", variables["amplitude"], variables["lengthscale"])}
        if "b_scale" in variables:
            size, length = variables["b_scale"], variables["b_lengthscale"]
            declared["b"] = process("b", size, length, "covariate")
        return declared

    def grid(self, variables: Variables) -> Grid:
        """The cells under these parameters' anchor."""
        return Grid(Weibull.of(variables), as_data(self._starts, "grid.starts"))

    def surface(self, variables: Variables, covariates: Tensor, slopes: Tensor = 0.0) -> Tensor:
        """l(t, x) + x'slopes at the grid's edges: (row, cells + 2)."""
        table = as_data(self._table, "grid.basis")
        effects = pt.dot(variables["f"], table)[None]
        if "b" in variables:
            effects = pt.join(0, effects, (pt.dot(variables["b"], table).T + slopes).T)
        return pt.dot(with_intercept(covariates), effects)

    def width(self, times: int) -> int:
        return 2 * (times + self.cells)

    def checks(self, posterior: Draws) -> list[Check]:
        draws = posterior.thinned(200)
        rows, times = self.sample.probe
        finer = self.replace()
        finer.cells = 4 * self.cells
        coarse, fine = (model.survival(draws, rows, times) for model in (self, finer))
        change = np.abs(coarse - fine).mean(axis=0).max()
        advice = f"The time grid is too coarse. Raise cells= above {self.cells}."
        return [Check.at_most("Change in curves on a finer grid", change, 0.005, advice)]

    @cached_property
    def _time_scale(self) -> tuple[float, float]:
        """The a and b of the processes' input, log1p((t - origin) / a) / b."""
        outcome = self.sample.outcome
        span = outcome.end - outcome.origin
        quartile = max(event_quantiles(outcome, [0.25])[0] - outcome.origin, span / 100)
        return quartile, np.log1p(span / quartile)

    @cached_property
    def _inputs(self) -> np.ndarray:
        """The input at each edge. Early cells are narrower, since h_0 may be infinite at zero."""
        even = np.arange(self.cells + 2) / self.cells
        return 1.2 * even**2 / (even + 0.2)

    @cached_property
    def _starts(self) -> np.ndarray:
        quartile, length = self._time_scale
        return self.sample.outcome.origin + quartile * np.expm1(length * self._inputs[:-1])

    @cached_property
    def _table(self) -> np.ndarray:
        """(basis, cells + 2). Its last two columns agree, so l stays level after follow-up."""
        outcome, (quartile, length) = self.sample.pooled.outcome, self._time_scale
        inputs = np.log1p((outcome.time[outcome.event] - outcome.origin) / quartile) / length
        centre = np.average(_BASIS(inputs), axis=0, weights=outcome.weights[outcome.event])
        return (_BASIS(self._inputs) - centre).T
