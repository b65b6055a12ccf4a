"""What multiplies a row's whole hazard in any model: its offset, and its groups' random effects.

Random effect k has the variables ``group_k``, which are Normal(0, sd[k]), and ``group_k_centre``.
Hazards are multiplied by exp(effect - centre), so that the baseline is that of a typical training
group, and is not confounded with the effects' mean.

Where effects clearly follow their groups' size or mean covariates, so does their prior mean
(Mundlak, 1978). Otherwise a coefficient would not be the effect within a group, and large groups
would stand for all. ``group_k_spread`` is then the effects' whole standard deviation.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter
from gantr_pymc.core.pilot import contextual_terms
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Design, Rows, Sample
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.guards.messages import listing
from gantr_pymc.inference.shrinking import Guess, normal_effects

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


def declare_effects(
    variables: Variables, sample: Sample, guesses: list[Guess], context: list[list[int]]
) -> dict[str, Tensor]:
    """Add the groups' effects to the current PyMC model, each with its `GroupPilot.context`."""
    declared: dict[str, Tensor] = {}
    for at, (name, guess) in enumerate(zip(effect_names(sample.design), guesses, strict=True)):
        dim, sd = f"{name}_level", pt.maximum(variables["sd"][at], _LEAST_SD)
        model, mean = pm.modelcontext(None), as_data(np.zeros(len(guess.shares)))
        model.add_coord(dim, range(len(guess.shares)))
        if context[at]:
            model.add_coord(f"{name}_term", context[at])
            terms = as_data(contextual_terms(sample.group_traits[at])[:, context[at]])
            mean = pt.dot(terms, pm.Normal(f"{name}_context", dims=f"{name}_term"))
            pm.Deterministic(f"{name}_spread", pt.sqrt(sd**2 + (mean**2).mean()))
        declared |= {each.name: each for each in normal_effects(name, mean, sd, guess, dim)}
    return declared


def describe_context(design: Design, context: list[list[int]]) -> list[str]:
    """A line for each random effect whose mean follows something."""
    labels = ["size", *(f"mean {name}" for name in design.names)]
    return [
        f"The effects of {effect.name} follow each group's {listing(labels[at] for at in own)}"
        for effect, own in zip(design.random_effects, context, strict=True)
        if own
    ]


def training_shifts(variables: Variables, sample: Sample) -> Tensor:
    """The log multiplier of each pooled training row, as an expression."""
    rows = sample.pooled.rows
    shifts = 0.0 if rows.offset is None else as_data(rows.offset, "rows.offset")
    for name, codes in _memberships(rows):
        shifts += (variables[name] - variables[f"{name}_centre"])[as_data(codes, f"rows.{name}")]
    return shifts


def multipliers(draws: xr.Dataset, rows: Rows) -> np.ndarray:
    """(draws, row). An effect that is to be averaged over stands at zero."""
    offset = 0.0 if rows.offset is None else rows.offset
    logs = np.full((draws.sizes["sample"], len(rows)), offset)
    for at, (name, codes) in enumerate(_memberships(rows)):
        known, new = codes >= 0, codes < ANY_GROUP
        logs[:, known] += draws[name].to_numpy()[:, codes[known]]
        if new.any():
            spread = draws.get(f"{name}_spread", draws["sd"][:, at]).to_numpy()[:, None]
            uniforms = ((random_bits(draws, codes[new]) >> 12) + 0.5) / 2**52
            logs[:, new] += spread * special.ndtri(uniforms)
        logs -= draws[f"{name}_centre"].to_numpy()[:, None]
    return fast_exp(logs)


def _memberships(rows: Rows) -> list[tuple[str, np.ndarray]]:
    columns = () if rows.groups is None else rows.groups.T
    return [(f"group_{at}", codes) for at, codes in enumerate(columns)]


def random_bits(draws: xr.Dataset, codes: np.ndarray) -> np.ndarray:
    """64 bits for each draw and code, the same in any batch and any version of NumPy."""
    bits = draws["sample"].to_numpy().astype(np.uint64)[:, None] + np.uint64(1)
    bits = bits * np.uint64(0x9E3779B97F4A7C15) + codes.astype(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return bits
