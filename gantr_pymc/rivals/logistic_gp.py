"""A parametric density reshaped by a Gaussian process."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.core.parameters import Parameter, coefficients
from gantr_pymc.rivals.anchor import anchor_parameters
from gantr_pymc.rivals.layouts import Layout
from gantr_pymc.rivals.rival import TINY
from gantr_pymc.rivals.surface import Grid, SurfaceRival


@dataclass(frozen=True)
class TiltedDensity:
    """f(t) is proportional to m(t) times the density of the curve exp(-risk H_0(t)).

    Between its values at the grid's edges, m is linear in that curve. The trapezoid rule is then
    exact, so f integrates to one on any grid.
    """

    grid: Grid
    log_risk: Tensor
    multiplier: Tensor

    def log_survival(self, at: Layout) -> Tensor:
        cell, anchor, multiplier = self.grid.locate(at.time)[0], self._anchor, self.multiplier
        # Rounding may leave nothing of a cell that has almost no mass.
        gaps = (1 + 1e-15) * anchor[:, :-1] - anchor[:, 1:] + 1e-150
        half_slopes = (multiplier[:, :-1] - multiplier[:, 1:]) / (2 * gaps)
        rest = pt.maximum(pt.exp(self._log_anchor(at)) - at.pick(anchor, cell + 1), 0)
        within = rest * (at.pick(multiplier, cell + 1) + rest * at.pick(half_slopes, cell))
        return pt.log(TINY + at.pick(self._tail, cell + 1) + within) - at.own(self._log_total)

    def log_density(self, at: Layout) -> Tensor:
        (cell, part, whole), risk = self.grid.locate(at.time), at.own(pt.exp(self.log_risk))
        left, right = at.pick(self.multiplier, cell), at.pick(self.multiplier, cell + 1)
        multiplier = left + (right - left) * pt.expm1(-risk * part) / pt.expm1(-risk * whole)
        log_hazard = self.grid.anchor.log_hazard(at.time) + at.own(self.log_risk)
        return log_hazard + self._log_anchor(at) + pt.log(multiplier) - at.own(self._log_total)

    def _log_anchor(self, at: Layout) -> Tensor:
        since = self.grid.edges[0] - self.grid.anchor.cumulative_hazard(at.time)
        return at.own(pt.exp(self.log_risk)) * since

    @cached_property
    def _anchor(self) -> Tensor:
        """The anchor's curve at each edge. It is zero at the last, which stands for infinity."""
        edges = self.grid.edges
        curve = pt.exp(-pt.exp(self.log_risk)[:, None] * (edges - edges[0]))
        return curve * (edges < edges[-1])

    @cached_property
    def _tail(self) -> Tensor:
        """The mass after each edge, before normalising."""
        anchor, multiplier = self._anchor, self.multiplier
        masses = (anchor[:, :-1] - anchor[:, 1:]) * (multiplier[:, :-1] + multiplier[:, 1:])
        order = pt.arange(self.grid.edges.shape[0])
        return pt.dot(masses, pt.switch(order[:-1, None] >= order, np.float64(0.5), 0))

    @cached_property
    def _log_total(self) -> Tensor:
        return pt.log(self._tail[:, 0])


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
        Steps of the quadrature of the density. A fit checks it against a finer one.
    priors : dict, optional
        For ``beta``; ``median`` and ``shape`` of h_0; ``amplitude`` and ``lengthscale`` of f_0;
        and ``b`` and ``b_lengthscale``, the same for each f_i per standard deviation of x_i.
        Length scales are shares of follow-up, on a logarithmic time scale.
    weights, missing, id, recurrent
        As for `GANTR`.

    Examples
    --------
    >>> list(gantr.LogisticGP("Surv(time, event) ~ 1", veteran).parameters)
    ['median', 'shape', 'amplitude', 'lengthscale']
    """

    def default_parameters(self) -> dict[str, Parameter]:
        anchor = anchor_parameters(self.sample.pooled.outcome)
        return coefficients(self.sample.design) | anchor | self.process_parameters()

    def lifetimes(self, variables: Variables, covariates: Tensor) -> TiltedDensity:
        multiplier = pt.exp(self.surface(variables, covariates))
        log_risk = self.linear_predictor(variables, covariates)
        return TiltedDensity(self.grid(variables), log_risk, multiplier)

    def describe(self) -> list[str]:
        return [f"Density: a Weibull one tilted by a Gaussian process, over {self.cells} cells"]
