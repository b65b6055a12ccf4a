"""Time profiles: how large each risk's jumps are at each time.

The measure is mu_i(dt) = s_i(t) nu_i(dt), where nu is the paper's homogeneous compound random
measure and s is the profile. With s = 1 the model's centre is a constant hazard. Untied data push
alpha to infinity, where the model becomes its centre, so a wide prior on alpha needs a learned s.

The profile scales the jumps' sizes, not how often they come. Rounding makes ties that grow with
the hazard, and whose make-up follows the hazard ratio at that time; only sizes can match that.
"""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtri

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter
from gantr_pymc.core.part import Part
from gantr_pymc.core.priors import Prior
from gantr_pymc.inference.density import separable

#: Changes in the log baseline are Student-t, with these degrees of freedom and default scale.
FREEDOM, BEND_SCALE = 4, 0.5


@dataclass(frozen=True, eq=False)
class Profile(Part):
    """A step function s_i(t) for each risk. This one is the paper's: one throughout.

    Attributes
    ----------
    cuts : (steps - 1,)
        The times at which the steps change.
    heaps : ndarray
        Times at which the measure has a fixed jump. Each ends a step that has no length.
    """

    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))
    heaps: np.ndarray = field(default_factory=lambda: np.empty(0))

    def parameters(self) -> dict[str, Parameter]:
        """The profile's parameters and their default priors."""
        return {}

    def declare(self, variables: Variables) -> dict[str, Tensor]:
        """Add any further variables to the PyMC model, and return those that `values` reads."""
        return {}

    def values(self, variables: Variables, risks: int, measures: int = 1) -> Tensor:
        """The value on each step, for one stratum's measure after another: (steps, risks)."""
        return as_data(np.ones((measures, risks)), "profile")

    def placement(self) -> dict[str, list[float]]:
        """The times at which the profile bends, by name."""
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Departures(Part):
    """How the baseline of each stratum, or of each risk, departs from the shared one.

    Attributes
    ----------
    dim : {"stratum", "risk"}
    shapes : (points, shapes)
        What each Student-t coefficient adds to the log baseline.
    shape_scale, level_scale : float
        Their default scales. There is no level where the regression has an intercept for each.
    mix : (strata, p), optional
        Each stratum's mean covariates, on which its level may lean. Without that, pooling the
        levels of small strata would bring back some of the confounding that strata remove.
    """

    dim: str
    shapes: np.ndarray
    shape_scale: float
    level_scale: float | None
    mix: np.ndarray | None = None

    def parameters(self) -> dict[str, Parameter]:
        """The scales of the departures."""
        scales = {"own_level": self.level_scale, "own_shape": self.shape_scale}
        return {name: Parameter(x, NON_NEGATIVE) for name, x in scales.items() if x is not None}

    def declare(self) -> list[Tensor]:
        """Add the departures' coefficients to the PyMC model."""
        model = pm.modelcontext(None)
        model.add_coord("own_step", range(self.shapes.shape[1]))
        declared = [pm.StudentT("spline_own_steps", nu=FREEDOM, dims=(self.dim, "own_step"))]
        if self.level_scale is not None:
            declared.append(pm.StudentT("spline_level", nu=FREEDOM, dims=self.dim))
        if self.dim == "stratum":  # each has a measure of its own
            declared = [*map(separable, declared)]
        if self.mix is not None:
            declared.append(pm.Normal("spline_mix", dims="covariate"))
        return declared

    def logs(self, variables: Variables) -> Tensor:
        """(strata or risks, points)."""
        steps = variables["spline_scale"] * variables["own_shape"] * variables["spline_own_steps"]
        logs = pt.dot(steps, as_data(self.shapes.T, "departures.shapes"))
        if self.level_scale is not None:
            logs += (variables["own_level"] * variables["spline_level"])[:, None]
        if self.mix is not None:
            logs += pt.dot(as_data(self.mix, "departures.mix"), variables["spline_mix"])[:, None]
        return logs


@dataclass(frozen=True, eq=False, kw_only=True)
class Baseline(Profile):
    """A learned baseline, times a hat function for each risk that peaks at its window.

    The hats sum to one. They order the risks in time, so that their labels cannot switch.

    Attributes
    ----------
    knots, windows : ndarray
        Where ``walk`` and ``hats`` bend.
    walk : (points, spans)
        What each Student-t coefficient adds to the log baseline, for each unit of ``spline``.
    log_time : (points,)
        What each unit of ``spline_power`` adds to it.
    power_scale : float
        The standard deviation of ``spline_power``.
    hats : (steps, risks)
    departures : Departures, optional
    future : (points, shapes), optional
        What each normal coefficient adds to it past follow-up, for each unit of its scale.
    drift : float, optional
        That scale as a factor which holds with 95% probability. By default it is ``spline``.
    """

    knots: np.ndarray
    windows: np.ndarray
    walk: np.ndarray
    log_time: np.ndarray
    power_scale: float
    hats: np.ndarray
    departures: Departures | None = None
    future: np.ndarray | None = None
    drift: float | None = None

    def parameters(self) -> dict[str, Parameter]:
        power = Parameter(Prior("Normal", mu=0, sigma=self.power_scale))
        spline = Parameter(BEND_SCALE, NON_NEGATIVE, variable="spline_scale")
        own = self.departures.parameters() if self.departures else {}
        return {"spline_power": power, "spline": spline, **own}

    def declare(self, variables: Variables) -> dict[str, Tensor]:
        pm.modelcontext(None).add_coord("basis_step", range(self.walk.shape[1]))
        declared = [pm.StudentT("spline_steps", nu=FREEDOM, dims="basis_step")]
        if self.future is not None:
            pm.modelcontext(None).add_coord("doubling", range(self.future.shape[1]))
            declared.append(pm.Normal("spline_future", dims="doubling"))
        declared += self.departures.declare() if self.departures else []
        return {each.name: each for each in declared}

    def curves(self, variables: Variables) -> Tensor:
        """The baseline on each step, after an axis for any departures."""
        steps = variables["spline_scale"] * variables["spline_steps"]
        logs = pt.dot(as_data(self.walk, "profile.walk"), steps)
        logs += variables["spline_power"] * as_data(self.log_time, "profile.log_time")
        if self.future is not None:
            stated = self.drift and as_data(np.log(self.drift) / ndtri(0.975), "profile.drift")
            future = variables["spline_future"] * (
                stated if self.drift else variables["spline_scale"]
            )
            logs += pt.dot(as_data(self.future, "profile.future"), future)
        return pt.exp(logs + self.departures.logs(variables) if self.departures else logs)

    def values(self, variables: Variables, risks: int, measures: int = 1) -> Tensor:
        # At a heap the jump's prior is about exp(-z) / z, which leaves its size to the data.
        heaped = as_data(np.append(np.isin(self.cuts, self.heaps), False), "profile.heaped")
        curves = self.curves(variables) * pt.where(heaped, variables["alpha"], 1.0)
        if self.departures and self.departures.dim == "risk":
            return curves.T
        values = curves[..., None] * as_data(self.hats, "profile.hats")
        return values.reshape((-1, values.shape[-1])) if self.departures else values

    def openings(self) -> np.ndarray:
        """The time after which each risk first acts, or minus infinity."""
        begun = self.hats[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
        return np.r_[-np.inf, self.cuts, np.inf][(~begun).sum(axis=0)]

    def placement(self) -> dict[str, list[float]]:
        times = {"knots": self.knots, "windows": self.windows, "heaps": self.heaps}
        fewest = {"knots": 1, "windows": 2, "heaps": 1}
        return {name: each.tolist() for name, each in times.items() if len(each) >= fewest[name]}
