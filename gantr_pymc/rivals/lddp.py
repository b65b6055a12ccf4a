"""The linear dependent Dirichlet process: a mixture of log-normal regressions."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.model import Guidance
from gantr_pymc.core.parameters import NON_NEGATIVE, POSITIVE, Parameter, coefficients
from gantr_pymc.core.priors import Prior
from gantr_pymc.guards.limits import read_count
from gantr_pymc.inference.checks import Check
from gantr_pymc.rivals.anchor import rough_weibull
from gantr_pymc.rivals.independent import IndependentRival
from gantr_pymc.rivals.layouts import Layout
from gantr_pymc.rivals.rival import TINY, with_intercept


@dataclass(frozen=True)
class LogNormalMixture:
    """log T ~ sum_k weight[k] Normal(design[row] @ effects[:, k], scale[k])."""

    design: Tensor
    weight: Tensor
    effects: Tensor
    scale: Tensor

    def log_survival(self, at: Layout) -> Tensor:
        return _log_sum(self.weight / 2, pt.erfc(self._standardised(at)))

    def log_density(self, at: Layout) -> Tensor:
        heights = self.weight / (np.sqrt(2 * np.pi) * self.scale)
        return _log_sum(heights, pt.exp(-pt.sqr(self._standardised(at)))) - pt.log(at.time)

    def _standardised(self, at: Layout) -> Tensor:
        """(log t - mean) / (scale sqrt 2), with the components along the last axis but one."""
        unit = 1 / (np.sqrt(2) * self.scale[:, None])
        return unit * pt.log(at.time) - pt.matmul(unit * self.effects.T, at.own(self.design))


def _log_sum(weights: Tensor, terms: Tensor) -> Tensor:
    """log sum_k weights[k] terms[..., k, :]."""
    return pt.log(TINY + pt.matmul(weights[None], terms)[..., 0, :])


@dataclass(eq=False, repr=False, kw_only=True)
class LDDP(IndependentRival):
    """The linear dependent Dirichlet process of De Iorio, Johnson, Mueller and Rosner.

    log T | x ~ sum_k w_k Normal(m_k + x'(beta + b_k), sigma_k), with stick-breaking weights w_k
    and the allocations summed out. With ``~ 1`` it is a Dirichlet process mixture of log-normals.
    Components are centred under their weights, so E[log T | x] = log(center) + x'beta whatever
    their labels, and a positive beta means a longer life.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
    components : int
        Where the stick-breaking stops. A fit checks that little weight is left for the last one.
    priors : dict, optional
        For ``beta``; ``center`` and ``sigma``, the geometric means of T and of the sigma_k;
        ``concentration``; ``spread`` and ``b``, the standard deviations of the m_k and of the b_k
        per standard deviation of x; and ``relative_sigma``, to which the sigma_k are proportional.
    weights, missing, id, recurrent
        As for `GANTR`.

    Examples
    --------
    >>> model = gantr.LDDP("Surv(time, event) ~ arm + karno", veteran)
    >>> model.describe()
    ['Mixture: 10 log-normal components']
    """

    components: int = 10

    # One wide component and two narrow ones can make the same curve, so sigma is among these.
    unidentified = (
        *("weight", "location", "slopes", "scale", "location_raw", "b_raw", "relative_sigma"),
        *("sigma", "b_scale", "concentration"),
    )

    def default_parameters(self) -> dict[str, Parameter]:
        read_count("components", self.components, 2, 100)
        median, shape = rough_weibull(self.sample.pooled.outcome)
        sd = np.pi / np.sqrt(6) / shape  # of log T under that curve
        labels = {"component": tuple(str(k + 1) for k in range(self.components))}
        parameters = coefficients(self.sample.design, sd)
        if parameters:
            prior = Prior("HalfNormal", sigma=0.3 * sd)
            parameters["b"] = Parameter(prior, NON_NEGATIVE, variable="b_scale")
        return parameters | {
            "center": Parameter(Prior("LogNormal", mu=np.log(median), sigma=sd), POSITIVE),
            "sigma": Parameter(Prior("LogNormal", mu=np.log(0.7 * sd), sigma=0.5), POSITIVE),
            "concentration": Parameter(Prior("Gamma", alpha=4, beta=6), POSITIVE),
            "spread": Parameter(0.8 * sd, NON_NEGATIVE),
            # Its thin lower tail stops a component from collapsing onto tied times.
            "relative_sigma": Parameter(Prior("InverseGamma", alpha=8, beta=8), POSITIVE, labels),
        }

    def declare(self, variables: Variables) -> dict[str, Tensor]:
        count, columns = self.components, len(self.sample.design.names)
        weight = pm.StickBreakingWeights(
            "weight",
            alpha=variables["concentration"],
            K=count - 1,
            dims="component",
            shape=count,
            default_transform=StickQuantiles(),
        )

        # Centring leaves what the data identify best in parameters that have no labels to switch.
        def centred(values: Tensor) -> Tensor:
            return values - (values * weight).sum(axis=-1, keepdims=True)

        raw = pm.Normal("location_raw", dims="component", shape=count)
        location = pt.log(variables["center"]) + variables["spread"] * centred(raw)
        scale = variables["sigma"] * pt.exp(centred(pt.log(variables["relative_sigma"])))
        declared = {
            "weight": weight,
            "location": pm.Deterministic("location", location, dims="component"),
            "scale": pm.Deterministic("scale", scale, dims="component"),
        }
        if columns:
            dims = ("covariate", "component")
            raw = pm.Normal("b_raw", dims=dims)
            root = as_data(self.sample.design.coding.root, "coding.root")
            slopes = variables["beta"][:, None] + variables["b_scale"] * pt.dot(root, centred(raw))
            declared["slopes"] = pm.Deterministic("slopes", slopes, dims=dims)
        return declared

    def lifetimes(self, variables: Variables, covariates: Tensor) -> LogNormalMixture:
        effects = variables["location"][None]
        if "slopes" in variables:
            effects = pt.join(0, effects, self.slopes(variables, "slopes"))
        design = with_intercept(covariates)
        return LogNormalMixture(design, variables["weight"], effects, variables["scale"])

    def width(self, times: int) -> int:
        return times * self.components + len(self.sample.design.names)

    def guidance(self) -> Guidance:
        objection = "A mixture has many modes, and no one of them stands for the posterior."
        return Guidance(nuts={"target_accept": 0.97}, objection=f"{objection} Use NUTS.")

    def checks(self, posterior: Draws) -> list[Check]:
        last = posterior.draws["weight"].to_numpy()[:, -1].mean()
        advice = f"There are too few components. Raise components= above {self.components}."
        return [Check.at_most("Weight of the last component", last, 0.02, advice)]

    def describe(self) -> list[str]:
        return [f"Mixture: {self.components} log-normal components"]


class StickQuantiles(Transform):
    """Maps ``pm.StickBreakingWeights`` to the logits of the breaks' prior quantiles.

    These are independent of each other and of the concentration alpha. Under PyMC's simplex
    transform the coordinates form a random walk whose steps grow as 1 / alpha, which is a funnel.
    """

    name = "quantiles"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        left = pt.log(pt.cumsum(value[..., ::-1], axis=-1)[..., ::-1])
        return pt.log(pt.expm1(_alpha(inputs) * (left[..., :-1] - left[..., 1:])))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        kept = _log_kept(value, inputs)
        left, one = pt.exp(pt.cumsum(kept, axis=-1)), pt.ones_like(value[..., :1])
        broken = pt.concatenate([-pt.expm1(kept), one], axis=-1)
        return pt.concatenate([one, left], axis=-1) * broken

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        left = pt.cumsum(_log_kept(value, inputs), axis=-1)
        return (left + pt.log(pt.sigmoid(value) / _alpha(inputs))).sum(axis=-1)


def _alpha(inputs: tuple[Tensor, ...]) -> Tensor:
    *_, alpha, _breaks = inputs
    return alpha


def _log_kept(value: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    """log(1 - v) for each break v ~ Beta(1, alpha)."""
    return pt.log(pt.sigmoid(-value)) / _alpha(inputs)
