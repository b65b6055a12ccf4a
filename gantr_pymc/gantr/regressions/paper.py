"""The regression functions of the paper's three studies."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.parameters import UNIT_INTERVAL, Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Sample
from gantr_pymc.gantr.regressions.regression import Regression, own_stratum


@dataclass(frozen=True)
class GroupSlopes(Regression):
    """f_i(x) = 1{stratum = i} exp(intercept_i + x'beta_i), as in section 5.2.2.

    The formula needs ``strata(...)`` and at least one covariate. The priors are ``beta``, and
    ``level``, which is the log rate at the covariates' mean.
    """

    sets_levels = True
    derived = ("intercept",)

    def risks(self, sample: Sample) -> tuple[str, ...]:
        if not sample.design.strata or not sample.design.names:
            raise ValueError("GroupSlopes needs groups and a covariate, as in ~ strata(sex) + age.")
        return sample.design.strata

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        design = sample.design
        groups, slope = {"risk": design.strata}, Prior("Normal", mu=0, sigma=1 / design.scale)
        level = Parameter(Prior("Normal", mu=0, sigma=3), coords=groups)
        beta = Parameter(slope, coords=groups | {"covariate": design.names}, scale=design.scale)
        return {"level": level, "beta": beta}

    def declare(self, variables: Variables, sample: Sample) -> dict[str, Tensor]:
        shift = (variables["beta"] * as_data(sample.design.center, "design.center")).sum(axis=1)
        return {"intercept": pm.Deterministic("intercept", variables["level"] - shift, dims="risk")}

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        logs = variables["intercept"] + (matrix[:, None, :] * variables["beta"]).sum(axis=-1)
        return pt.where(own_stratum(strata, sample), pt.exp(logs), 0.0)


@dataclass(frozen=True)
class Threshold(Regression):
    """f_1 = 1{z <= cut} and f_2 = 1{z > cut}, with an unknown cut point, as in section 5.1.

    The formula's only covariate is z. The prior ``cut`` is uniform between its quartiles.
    """

    def risks(self, sample: Sample) -> tuple[str, ...]:
        _only_covariate(self, sample)
        return ("below", "above")

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        z = _only_covariate(self, sample)
        lowest, lower, _, upper, highest = _five_numbers(z, sample)
        if lower == upper:
            lower, upper = lowest, highest
        return {"cut": Parameter(Prior("Uniform", lower=lower, upper=upper))}

    def cut_points(self, sample: Sample) -> dict[str, np.ndarray]:
        return {"cut": np.unique(_only_covariate(self, sample))}

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        # The true gradient is zero, on which samplers and optimisers would fail in silence.
        above = pt.where(matrix[:, 0, None] > undefined_grad(variables["cut"]), 1.0, 0.0)
        return above * np.array([-1.0, 1.0]) + np.array([1.0, 0.0])


@dataclass(frozen=True)
class Lagrange(Regression):
    """f_1 = a polynomial in z clipped to [0, 1], and f_2 = 1 - f_1, as in section 5.2.1.

    The formula's only covariate is z. The polynomial is zero at its maximum, and equals ``beta``
    at its minimum and three quartiles. Each of those four values is uniform on (0, 1).
    """

    rugged = True

    def risks(self, sample: Sample) -> tuple[str, ...]:
        if len(np.unique(_five_numbers(_only_covariate(self, sample), sample))) < 5:
            raise ValueError("Lagrange needs a covariate whose extremes and quartiles all differ.")
        return ("low", "high")

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        knots = {"knot": ("minimum", "lower quartile", "median", "upper quartile")}
        return {"beta": Parameter(Prior("Uniform", lower=0, upper=1), UNIT_INTERVAL, knots)}

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        knots = _five_numbers(_only_covariate(self, sample), sample)
        # Past the data the polynomial would swing, so it stays at its value at the nearer end.
        z = pt.clip(matrix[:, 0, None, None], as_data(knots[0]), as_data(knots[-1]))
        others = np.array([np.delete(knots, at) for at in range(4)])
        spans = as_data(knots[:4, None] - others, varying=())
        basis = pt.prod((z - as_data(others, varying=())) / spans, axis=-1)
        polynomial = (basis * variables["beta"]).sum(axis=1, keepdims=True)
        return pt.clip(polynomial, 0, 1) * np.array([1.0, -1.0]) + np.array([0.0, 1.0])


def _only_covariate(regression: Regression, sample: Sample) -> np.ndarray:
    if len(sample.design.names) != 1 or sample.design.strata:
        raise ValueError(
            f"{type(regression).__name__} takes one numeric covariate and no strata, as in "
            "Surv(time, event) ~ z. For more, write the rates with Custom."
        )
    return sample.rows.matrix[:, 0]


def _five_numbers(z: np.ndarray, sample: Sample) -> np.ndarray:
    """The minimum, the three quartiles and the maximum."""
    return np.quantile(z, np.linspace(0, 1, 5), weights=sample.counts, method="inverted_cdf")
