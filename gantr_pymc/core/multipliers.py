"""What multiplies a row's whole hazard in any model: its offset, random effects and entry.

Random effect k has the variables ``group_k``, which are Normal(0, sd[k]), and ``group_k_centre``.
Hazards are multiplied by exp(effect - centre), so that the baseline is that of a typical training
group, and is not confounded with the effects' mean.

Where effects clearly follow their groups' size or mean covariates, so does their prior mean
(Mundlak, 1978). Otherwise a coefficient would not be the effect within a group, and large groups
would stand for all. ``group_k_spread`` is then the effects' whole standard deviation.

A random slope is a further effect, times a centred covariate. Given its group's intercept u, it is
Normal(``group_k_follows`` u, ``group_k_spread``). Its centre is zero, so that the coefficient is
the mean slope of all groups, and has that uncertainty.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.parameters import NON_NEGATIVE, Given, Parameter
from gantr_pymc.core.pilot import contextual_terms
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Design, Rows, Sample
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.guards.messages import listing
from gantr_pymc.inference.shrinking import Guess, normal_effects

#: The multiple of a subject's frailty that acts on its death, and c in `clocks`.
ASSOCIATION, ENTRY_EFFECT = "association", "entry_effect"
# Stands for an sd that is fixed at zero, at which the effects would have no density.
_LEAST_SD = 1e-6


def multiplier_parameters(sample: Sample) -> dict[str, Parameter]:
    """``sd``, the standard deviation of each random effect, and whichever others there are."""
    effects, found = sample.design.random_effects, {}
    if any(each.borrowed for each in effects):
        found[ASSOCIATION] = Parameter(Prior("Normal", mu=0, sigma=1))
    if names := tuple(each.name for each in effects):
        slopes = tuple(each.name for each in effects if each.slope)
        prior = Prior("HalfNormal", sigma=[1 / each.unit for each in effects] if slopes else 1)
        found["sd"] = Parameter(prior, NON_NEGATIVE, {"random_effect": names})
        if slopes:
            prior = Prior("Uniform", lower=-1, upper=1)
            found["correlation"] = Parameter(prior, (-1, 1), {"random_slope": slopes})
    if sample.rows.entered is not None:
        found[ENTRY_EFFECT] = Parameter(Prior("Normal", mu=0, sigma=0.5))
    return found


def effect_names(design: Design) -> list[str]:
    """The variable of each random effect."""
    return [f"group_{at}" for at in range(len(design.random_effects))]


def declare_effects(
    variables: Variables,
    sample: Sample,
    guesses: list[Guess],
    context: list[list[int]],
    given: Given,
) -> dict[str, Tensor]:
    """Add the groups' effects to the current PyMC model, each with its `GroupPilot.context`."""
    declared: dict[str, Tensor] = {}
    design, model = sample.design, pm.modelcontext(None)
    intercepts = intercept_sd = pt.zeros(())
    for at, (name, guess) in enumerate(zip(effect_names(design), guesses, strict=True)):
        dim, sd = f"{name}_level", pt.maximum(variables["sd"][at], _LEAST_SD)
        mean, centre = as_data(np.zeros(len(guess.shares))), f"{name}_centre"
        model.add_coord(dim, range(len(guess.shares)))
        if name in given:
            declared[name] = pm.Deterministic(name, given[name](variables), dims=dim)
            declared[centre] = pm.Deterministic(centre, given[centre](variables))
        elif design.random_effects[at].slope:
            before = sum(bool(each.slope) for each in design.random_effects[:at])
            correlation = variables["correlation"][before]
            follows = pm.Deterministic(f"{name}_follows", correlation * sd / intercept_sd)
            rest = pt.maximum(sd * pt.sqrt(1 - correlation**2), _LEAST_SD)
            pm.Deterministic(f"{name}_spread", rest)
            declared[name] = normal_effects(name, follows * intercepts, rest, guess, dim)
            declared[centre] = pm.Data(centre, 0.0)
        else:
            if context[at]:
                model.add_coord(f"{name}_term", context[at])
                terms = as_data(contextual_terms(sample.group_traits[at])[:, context[at]])
                mean = pt.dot(terms, pm.Normal(f"{name}_context", dims=f"{name}_term"))
                pm.Deterministic(f"{name}_spread", pt.sqrt(sd**2 + (mean**2).mean()))
            declared[name] = own = normal_effects(name, mean, sd, guess, dim)
            declared[centre] = pm.Deterministic(centre, (as_data(guess.shares) * own).sum())
            intercepts, intercept_sd = own - mean, sd
    return declared


def is_slope(draws: xr.Dataset, at: int) -> bool:
    """Whether that random effect is a slope, of the last intercept before it."""
    return f"group_{at}_follows" in draws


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
    for at, (name, codes) in enumerate(_memberships(rows)):
        own = (variables[name] - variables[f"{name}_centre"])[
            as_data(codes.clip(0), f"rows.{name}")
        ]
        own = own * as_data(codes >= 0) if codes.min() < 0 else own  # a registry is typical
        shifts += own if rows.loadings is None else own * as_data(rows.loadings[:, at])
    if rows.entered is not None:
        shifts += variables[ENTRY_EFFECT] * as_data(rows.entered, "rows.entered")
    return shifts


def multipliers(draws: xr.Dataset, rows: Rows) -> np.ndarray:
    """(draws, row). An effect that is to be averaged over stands at zero."""
    offset = 0.0 if rows.offset is None else rows.offset
    logs = intercepts = np.full((draws.sizes["sample"], len(rows)), offset)
    for at, (name, codes) in enumerate(_memberships(rows)):
        effects, new = draws[name].to_numpy()[:, codes.clip(0)] * (codes >= 0), codes < ANY_GROUP
        if new.any():
            spread = draws.get(f"{name}_spread", draws["sd"][:, at]).to_numpy()[:, None]
            effects[:, new] = spread * random_normals(draws, codes[new])
            if is_slope(draws, at):
                effects[:, new] += draws[f"{name}_follows"].to_numpy()[:, None] * intercepts[:, new]
        intercepts = intercepts if is_slope(draws, at) else effects
        logs += effects if rows.loadings is None else effects * rows.loadings[:, at]
        logs -= draws[f"{name}_centre"].to_numpy()[:, None]
    if rows.entered is not None:
        logs += draws[ENTRY_EFFECT].to_numpy()[:, None] * rows.entered
    return fast_exp(logs)


def random_normals(draws: xr.Dataset, codes: np.ndarray) -> np.ndarray:
    """A standard normal for each draw and code, from its `random_bits`."""
    return special.ndtri(((random_bits(draws, codes) >> 12) + 0.5) / 2**52)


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
