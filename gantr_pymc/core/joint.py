"""Several hazards' variables side by side: in one PyMC model, and in one tree of draws.

Each hazard's variables and dimensions keep their own names behind a `prefix`.
"""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.hazard import HazardModel
from gantr_pymc.core.links import Links
from gantr_pymc.inference.nuts import JOINT

_ALONG_DRAWS = ("chain", "draw", "sample")
_ADDED_STATISTICS = ("energy", "lp", JOINT, "n_steps")
_WORST_STATISTICS = ("diverging", "tree_depth", "reached_max_treedepth")


def prefix(at: int) -> str:
    """It goes by position, since a file cannot hold every name."""
    return f"cause{at}_"


def add_jointly(parts: Sequence[HazardModel], links: Links) -> Tensor:
    """`HazardModel.add_to_model` for several. Nested models would share their dimensions' names."""
    joint = pm.modelcontext(None)
    declared: list[Variables] = []
    for at, part in enumerate(parts):
        with pm.Model(model=None) as own:
            part.add_to_model(links.given(parts, declared))
        declared.append(dict(own.named_vars))
        _absorb(joint, own, prefix(at))
    return sum(joint.potentials)


def _absorb(joint: pm.Model, own: pm.Model, start: str) -> None:
    joint.add_coords({start + dim: labels for dim, labels in own.coords.items()})
    for name, variable in [*own.named_vars.items()]:
        dims = tuple(start + dim for dim in own.named_vars_to_dims.get(name, ())) or None
        variable.name = start + name
        if variable in own.free_RVs:
            kept = {"default_transform": own.rvs_to_transforms[variable]}
            kept["initval"] = own.rvs_to_initial_values[variable]
            joint.register_rv(variable, variable.name, dims=dims, **kept)
        elif variable in own.data_vars:
            joint.register_data_var(variable, dims)
        else:
            add = pm.Potential if variable in own.potentials else pm.Deterministic
            add(variable.name, variable, dims=dims)


def own_part(dataset: xr.Dataset, at: int) -> xr.Dataset:
    """One hazard's variables under their own names, and those that belong to none."""
    names = [x for x in _names(dataset) if re.match(r"cause\d+_", x)]
    own = {name: name.removeprefix(prefix(at)) for name in names if name.startswith(prefix(at))}
    return dataset.drop_vars({*names} - {*own}, errors="ignore").rename(own)


def own_draws(draws: xr.Dataset, at: int, numbers: np.ndarray) -> xr.Dataset:
    """One hazard's variables, in draws with these numbers. Renaming them takes far longer."""
    start, coords = prefix(at), {"sample": xr.Variable("sample", numbers)}
    variables: dict[str, xr.Variable] = {}
    for name, each in draws.variables.items():
        if str(name).startswith(start):
            dims = [str(dim).removeprefix(start) for dim in each.dims]
            kind = variables if "sample" in dims else coords
            kind[str(name).removeprefix(start)] = xr.Variable(dims, each.values, fastpath=True)
    return xr.Dataset(variables, xr.Coordinates(coords, indexes={}))


def paired(models: Mapping[str, HazardModel], parts: Sequence[Draws], jointly: bool) -> xr.DataTree:
    """The hazards' draws as one tree, in which what they report runs along ``cause``.

    Log densities add up, unless the hazards were fitted ``jointly`` and each holds the total.
    """

    def gathered(*groups: str) -> xr.Dataset:
        found = [
            _prefixed(part.tree[name].to_dataset(), at)
            for at, part in enumerate(parts)
            for name in groups
            if name in part.tree.children
        ]
        return xr.merge(found, compat="override", join="exact")

    total = xr.Dataset.mean if jointly else xr.Dataset.sum
    groups = {name: gathered(name) for name in ("latent", "constant_data", "optimizer_result")}
    groups["internal"] = gathered("posterior", "internal")
    groups["posterior"] = parts[0].by_chain(_stacked(models, [part.draws for part in parts]))
    if parts[0].mode is not None:
        modes = _stacked(models, [part.flatten("mode") for part in parts])
        modes = modes.rename(sample="draw").expand_dims(chain=[0])
        best = _over_causes(parts, "peaks", ("log_density", "starts"), draw=[0])
        groups["mode"] = gathered("mode").assign(modes.data_vars)
        groups["peaks"] = modes.assign(
            {**total(best, "cause"), "starts": best["starts"].min("cause")}
        )
    if parts[0].from_chains:
        names = {name for part in parts for name in part.tree["log_prior"].data_vars}
        groups["log_prior"] = _over_causes(parts, "log_prior", names).sum("cause")
        added = total(_over_causes(parts, "sample_stats", _ADDED_STATISTICS), "cause")
        worst = _over_causes(parts, "sample_stats", _WORST_STATISTICS).max("cause")
        groups["sample_stats"] = added.assign(worst)
    return xr.DataTree.from_dict({name: x for name, x in groups.items() if x.variables})


def _stacked(models: Mapping[str, HazardModel], draws: Sequence[xr.Dataset]) -> xr.Dataset:
    stacked = xr.Dataset(coords={"sample": draws[0]["sample"]})
    for name in dict.fromkeys(name for x in models.values() for name in x.reported):
        pairs = zip(models.items(), draws, strict=True)
        found = {cause: own[name] for (cause, part), own in pairs if name in part.reported}
        dim = "cause" if len(found) == len(draws) else f"{name}_cause"
        joined = xr.concat(list(found.values()), dim, join="outer")
        stacked[name] = joined.assign_coords({dim: [*found]}).transpose("sample", dim, ...)
    return stacked


def _names(dataset: xr.Dataset) -> set[str]:
    return {str(name) for name in (*dataset.variables, *dataset.dims) if name not in _ALONG_DRAWS}


def _prefixed(dataset: xr.Dataset, at: int) -> xr.Dataset:
    return dataset.rename({name: prefix(at) + name for name in _names(dataset)})


def _over_causes(parts: Sequence[Draws], group: str, names: Container, **picks: Any) -> xr.Dataset:
    """Those of a group's variables that have these names, along ``cause``."""
    found = [part.tree[group].to_dataset().isel(picks) for part in parts]
    return xr.concat([x[[k for k in x if k in names]] for x in found], "cause", data_vars="all")
