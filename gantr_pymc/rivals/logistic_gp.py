"""A parametric density reshaped by a Gaussian process."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.core.parameters import Parameter, coefficients
from gantr_pymc.rivals.anchor import anchor_parameters
from gantr_pymc.rivals.rival import TINY
from gantr_pymc.rivals.surface import Grid, SurfaceRival, pick


@dataclass(frozen=True)
class TiltedDensity:
    """f(t) is proportional to m(t) times the density of the curve exp(-risk H_0(t)).

    Between its values at the grid's edges, m is linear in that curve. The trapezoid rule is then
    exact, so f integrates to one on any grid.
    """

    grid: Grid
    log_risk: Tensor
    multiplier: Tensor

    def log_survival(self, row: Tensor, time: Tensor) -> Tensor:
        cell, log_anchor, multiplier, right = self._at(row, time)
        rest = pt.exp(log_anchor) - pick(self._anchor, row, cell + 1)
        beyond = pick(self._beyond, row, cell + 1) + pt.maximum(rest, 0) * (multiplier + right) / 2
        return pt.log(TINY + beyond) - self._log_total[row]

    def log_density(self, row: Tensor, time: Tensor) -> Tensor:
        _, log_anchor, multiplier, _ = self._at(row, time)
        log_hazard = self.grid.anchor.log_hazard(time) + self.log_risk[row]
        return log_hazard + log_anchor + pt.log(multiplier) - self._log_total[row]

    def _at(self, row: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The cell, the log of the anchor's curve, m(t), and m at the end of the cell."""
        cell, part, whole = self.grid.locate(time)
        risk, edges = pt.exp(self.log_risk)[row], self.grid.edges
        left, right = pick(self.multiplier, row, cell), pick(self.multiplier, row, cell + 1)
        multiplier = left + (right - left) * pt.expm1(-risk * part) / pt.expm1(-risk * whole)
        return cell, -risk * (edges[cell] - edges[0] + part), multiplier, right

    @cached_property
    def _anchor(self) -> Tensor:
        """The anchor's curve at each edge. It is zero at the last, which stands for infinity."""
        edges = self.grid.edges
        curve = pt.exp(-pt.exp(self.log_risk)[:, None] * (edges - edges[0]))
        return curve * (edges < edges[-1])

    @cached_property
    def _beyond(self) -> Tensor:
        """The mass after each edge, before normalising."""
        anchor, multiplier = self._anchor, self.multiplier
        masses = (anchor[:, :-1] - anchor[:, 1:]) * (multiplier[:, :-1] + multiplier[:, 1:])
        order = pt.arange(self.grid.edges.shape[0])
        return pt.dot(masses, pt.switch(order[:-1, None] >= order, np.float64(0.5), 0))

    @cached_property
    def _log_total(self) -> Tensor:
        return pt.log(self._beyond[:, 0])


class LogisticGP(SurfaceRival):
    """The logistic Gaussian process of Leonard and Lenk.

    f(t | x) is proportional to exp(f_0(t) + sum_i x_i f_i(t)) times the density of a Weibull
    regression, whose hazard is h_0(t) exp(x'beta). Each f is a Gaussian process with a
    squared-exponential kernel, and the priors pull them all to zero.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
    cells : int
        Steps of the rule that integrates the density. A fit checks it against a finer one.
    priors : dict, optional
        For ``beta``; ``median`` and ``shape`` of h_0; ``amplitude`` and ``lengthscale`` of f_0;
        and ``b`` and ``b_lengthscale``, the same for each f_i per standard deviation of x_i.
        Length scales are shares of follow-up, on a clock that slows with time.
    weights, missing, id, recurrent
        As for `GANTR`.

    Examples
    --------
    >>> list(gantr.LogisticGP("Surv(time, event) ~ 1", veteran).parameters)
    ['median', 'shape', 'amplitude', 'lengthscale']
    """

    def default_parameters(self) -> dict[str, Parameter]:
        parameters = coefficients(self.sample.design) | anchor_parameters(
            self.sample.pooled.outcome
        )
        return parameters | self.process_parameters(amplitude=1.0, departure=0.3)

    def lifetimes(self, variables: Variables, covariates: Tensor) -> TiltedDensity:
        multiplier = pt.exp(self.surface(variables, covariates))
        log_risk = self.linear_predictor(variables, covariates)
        return TiltedDensity(self.grid(variables), log_risk, multiplier)

    def describe(self) -> list[str]:
        return [f"Density: a Weibull one tilted by a Gaussian process, over {self.cells} cells"]
