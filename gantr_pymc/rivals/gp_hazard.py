"""A hazard shaped by a Gaussian process."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.core.parameters import POSITIVE, Parameter, coefficients
from gantr_pymc.core.priors import Prior
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.rivals.anchor import anchor_parameters
from gantr_pymc.rivals.layouts import Layout
from gantr_pymc.rivals.surface import Grid, SurfaceRival


@dataclass(frozen=True)
class ModulatedHazard:
    """h(t) = h_0(t) m(t), with m linear in H_0 between its values at the grid's edges.

    The trapezoid rule is exact for that m, so the density and the curve agree on any grid.
    """

    grid: Grid
    multiplier: Tensor

    def log_survival(self, at: Layout) -> Tensor:
        cell, part, whole = self.grid.locate(at.time)
        late = part**2 / (2 * whole)
        return at.blend(self.multiplier, -self._trapezoid_weights, cell, late - part, -late)

    def log_density(self, at: Layout) -> Tensor:
        cell, part, whole = self.grid.locate(at.time)
        left, right = at.pick(self.multiplier, cell), at.pick(self.multiplier, cell + 1)
        multiplier = left + (right - left) * part / whole
        return self.grid.anchor.log_hazard(at.time) + pt.log(multiplier) + self.log_survival(at)

    @cached_property
    def _trapezoid_weights(self) -> Tensor:
        """Edge j's weight in H at edge k: half the span between its neighbours, cut at edge k."""
        edges = self.grid.edges
        before, after = pt.join(0, edges[:1], edges[:-1]), pt.join(0, edges[1:], edges[-1:])
        order = pt.arange(edges.shape[0])
        spans = (edges - before)[:, None] * (order[:, None] <= order)
        return (spans + (after - edges)[:, None] * (order[:, None] < order)) / 2


@dataclass(eq=False, repr=False, kw_only=True)
class GPHazard(SurfaceRival):
    """The Gaussian-process hazard of Fernandez, Rivera and Teh.

    h(t | x) = h_0(t) sigmoid(offset + l(t, x)) / sigmoid(offset), with a Weibull h_0 and
    l = f_0(t) + sum_i x_i (beta_i + f_i(t)). So l has the kernel
    k_0(t, t') + sum_i x_i x_i' k_i(t, t'), where k_i is a constant plus a squared exponential.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
    link : {"logistic", "log"}
        With ``"log"``, h = exp(l) log(2) / median: a log-Gaussian process with a constant mean.
    cells : int
        Steps of the quadrature of the hazard. A fit checks it against a finer one.
    priors : dict, optional
        For ``beta``; ``median`` and ``shape`` of h_0; ``offset``; ``amplitude`` and
        ``lengthscale`` of f_0; and ``b`` and ``b_lengthscale``, the same for each f_i per standard
        deviation of x_i. Length scales are shares of follow-up, on a logarithmic time scale.
    weights, missing, id, recurrent
        As for `GANTR`.

    Examples
    --------
    >>> list(gantr.GPHazard("Surv(time, event) ~ 1", veteran, link="log").parameters)
    ['median', 'amplitude', 'lengthscale']
    """

    link: Literal["logistic", "log"] = "logistic"

    def default_parameters(self) -> dict[str, Parameter]:
        read_choice("link", self.link, "logistic", "log")
        outcome = self.sample.pooled.outcome
        parameters = coefficients(self.sample.design) | anchor_parameters(outcome)
        if self.link == "log":
            median = np.log(2) * outcome.exposure / outcome.events
            prior = Prior("LogNormal", mu=np.log(median), sigma=1.5)
            parameters["median"] = Parameter(prior, POSITIVE)
            del parameters["shape"]
        else:
            # At zero no hazard could pass twice the average, and real effects are often larger.
            parameters["offset"] = Parameter(Prior("Normal", mu=-2, sigma=1))
        return parameters | self.process_parameters()

    def lifetimes(self, variables: Variables, covariates: Tensor) -> ModulatedHazard:
        slopes = self.slopes(variables) if "beta" in variables else 0.0
        surface = self.surface(variables, covariates, slopes)
        if self.link == "log":
            return ModulatedHazard(self.grid(variables), pt.exp(surface))
        offset = variables["offset"]
        multiplier = pt.sigmoid(offset + surface) * (1 + pt.exp(-offset))
        return ModulatedHazard(self.grid(variables), multiplier)

    def describe(self) -> list[str]:
        form = "a Weibull hazard times a logistic" if self.link == "logistic" else "a log"
        return [f"Hazard: {form} Gaussian process, integrated over {self.cells} cells"]
