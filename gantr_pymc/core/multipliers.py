"""What multiplies a row's whole hazard in any model: its offset, and its groups' random effects.

Random effect k has the variables ``group_k``, which are Normal(0, sd[k]), and ``group_k_centre``.
Hazards are multiplied by exp(effect - centre), so that the baseline is that of a typical training
group, and is not confounded with the effects' mean.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.group_pilot import guess_effects
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Design, Rows, Sample
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.inference.shrinking import normal_effects

# The trapezoid rule over a standard normal. A curve's error is under 0.0001 up to an sd of two.
_NODES = np.linspace(-5, 5, 21)
_MASSES = np.exp(-(_NODES**2) / 2)
# Stands for an sd that is fixed at zero, at which the effects would have no density.
_LEAST_SD = 1e-6


def scale_parameters(design: Design) -> dict[str, Parameter]:
    """``sd``, the standard deviation of each random effect's log hazard ratios."""
    names = tuple(each.name for each in design.random_effects)
    prior = Prior("HalfNormal", sigma=1)
    return {"sd": Parameter(prior, NON_NEGATIVE, {"random_effect": names})} if names else {}


def effect_names(design: Design) -> list[str]:
    """The variable of each random effect."""
    return [f"group_{at}" for at in range(len(design.random_effects))]


def declare_effects(variables: Variables, sample: Sample) -> dict[str, Tensor]:
    """Add the groups' effects to the current PyMC model."""
    names = effect_names(sample.design)
    declared: dict[str, Tensor] = {}
    for at, guess in enumerate(guess_effects(sample) if names else ()):
        dim, sd = f"{names[at]}_level", pt.maximum(variables["sd"][at], _LEAST_SD)
        pm.modelcontext(None).add_coord(dim, range(len(guess.shares)))
        declared |= {each.name: each for each in normal_effects(names[at], sd, guess, dim)}
    return declared


def training_shifts(variables: Variables, sample: Sample) -> Tensor:
    """The log multiplier of each pooled training row, as an expression."""
    rows = sample.pooled.rows
    shifts = 0.0 if rows.offset is None else as_data(rows.offset, "rows.offset")
    for name, codes in _memberships(rows):
        shifts += (variables[name] - variables[f"{name}_centre"])[as_data(codes, f"rows.{name}")]
    return shifts


def multipliers(draws: xr.Dataset, rows: Rows) -> np.ndarray:
    """(draws, row). An effect that is to be averaged over stands at its median."""
    logs = np.zeros((draws.sizes["sample"], len(rows))) + (
        0 if rows.offset is None else rows.offset
    )
    for at, (name, codes) in enumerate(_memberships(rows)):
        known, new = codes >= 0, codes < ANY_GROUP
        logs[:, known] += draws[name].to_numpy()[:, codes[known]]
        logs[:, new] += draws["sd"].to_numpy()[:, [at]] * _normals(draws, codes[new])
        logs -= draws[f"{name}_centre"].to_numpy()[:, None]
    return fast_exp(logs)


def averaged_over_groups(draws: xr.Dataset, rows: Rows, logs: np.ndarray) -> np.ndarray:
    """log S over the population of groups for the rows that ask for it, from that at its median."""
    if rows.groups is None or not (some := (rows.groups == ANY_GROUP).any(axis=1)).any():
        return logs
    variances = draws["sd"].to_numpy() ** 2 @ (rows.groups[some] == ANY_GROUP).T
    sd, own = np.sqrt(variances)[..., None], logs[:, some]
    total = sum(m * fast_exp(own * np.exp(sd * x)) for x, m in zip(_NODES, _MASSES, strict=True))
    with np.errstate(divide="ignore"):
        logs[:, some] = np.minimum(np.log(total / sum(_MASSES)), 0)
    return logs


def mean_multipliers(draws: xr.Dataset, rows: Rows) -> tuple[np.ndarray, ...]:
    """The mean of the effects that are averaged over, against their median: each (draws, row).

    The first is that of a normal. A count is as sensitive to that shape as a mean is to a tail, so
    the second is that of the training groups, with its sampling error.
    """
    normal, found = np.ones((2, draws.sizes["sample"], len(rows)))
    for at, (name, codes) in enumerate(_memberships(rows)):
        if (some := codes == ANY_GROUP).any():
            ratios = fast_exp(draws[name].to_numpy())
            mean = ratios.mean(axis=1, keepdims=True)
            variance = np.log1p(ratios.var(axis=1, keepdims=True) / mean**2 / ratios.shape[1])
            noise = np.sqrt(variance) * _normals(draws, np.array([at])) - variance / 2
            found[:, some] *= mean * np.exp(noise)
            normal[:, some] *= np.exp(draws["sd"].to_numpy()[:, [at]] ** 2 / 2)
    return normal, found


def _memberships(rows: Rows) -> list[tuple[str, np.ndarray]]:
    columns = () if rows.groups is None else rows.groups.T
    return [(f"group_{at}", codes) for at, codes in enumerate(columns)]


def _normals(draws: xr.Dataset, codes: np.ndarray) -> np.ndarray:
    """A standard normal for each draw and code, the same in any batch and any version of NumPy."""
    bits = draws["sample"].to_numpy().astype(np.uint64)[:, None] + np.uint64(1)
    bits = bits * np.uint64(0x9E3779B97F4A7C15) + codes.astype(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return special.ndtri(((bits >> 12) + 0.5) / 2**52)
