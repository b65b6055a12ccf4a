"""Labelled draws, as ArviZ keeps them by chain and as models take them, end to end."""

import json
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import thin


@dataclass(frozen=True, eq=False)
class Draws:
    """The draws of one fit.

    Attributes
    ----------
    tree : DataTree
        Holds ``posterior``, and may hold ``internal`` (the variables that are not reported),
        ``constant_data`` (fixed parameters), ``latent`` (what the likelihood integrated out) and
        ``mode`` (for a MAP fit).
    """

    tree: xr.DataTree

    @cached_property
    def draws(self) -> xr.Dataset:
        """Every variable, with chains laid end to end along ``sample``."""
        return self.flatten("posterior", "internal", "latent")

    @cached_property
    def mode(self) -> xr.Dataset | None:
        """The mode as a single draw, for a MAP fit."""
        return self.flatten("mode") if "mode" in self.tree.children else None

    @property
    def count(self) -> int:
        """The number of draws over all chains."""
        return self.draws.sizes["sample"]

    @cached_property
    def fingerprint(self) -> int:
        """A number by which to tell that a result came from these draws."""
        variables = sorted(self.flatten("posterior", "internal").data_vars.items())
        return zlib.crc32(b"".join(values[:100].to_numpy().tobytes() for _, values in variables))

    @property
    def from_chains(self) -> bool:
        """Whether these are true posterior draws, which may be reweighted."""
        return "log_prior" in self.tree.children

    @property
    def discarded(self) -> tuple[str, ...]:
        """A sentence on each run that came before these draws, and was not kept."""
        return tuple(json.loads(self.tree.attrs.get("discarded", "[]")))

    def record_discarded(self, runs: list[str]) -> None:
        """Keep `discarded` with the draws, in a form that netCDF can hold."""
        self.tree.attrs["discarded"] = json.dumps(runs)

    def thinned(self, most: int) -> xr.Dataset:
        """At most so many of `draws`, evenly spread."""
        return self.draws.isel(sample=thin(self.count, most))

    def at_least(self, fewest: int) -> Self:
        """The same with every few draws only, but no fewer than these if there are so many."""
        if (step := self.count // fewest) < 2:
            return self
        return replace(self, tree=self.tree.isel(draw=slice(None, None, step)))

    def flatten(self, *groups: str) -> xr.Dataset:
        """These groups and the fixed parameters, along ``sample``."""
        found = [self.tree[name].to_dataset() for name in groups if name in self.tree.children]
        count = found[0].sizes["chain"] * found[0].sizes["draw"]
        flat = xr.Dataset(coords={"sample": np.arange(count)})
        for dataset in found:
            for name, value in dataset.transpose("chain", "draw", ...).data_vars.items():
                values = value.to_numpy().reshape(count, *value.shape[2:])
                flat[name] = (("sample", *value.dims[2:]), values)
            flat = flat.assign_coords(dataset.drop_dims(["chain", "draw"]).coords)
        if "constant_data" in self.tree.children:
            fixed = self.tree["constant_data"].to_dataset()
            for name, value in fixed.data_vars.items():
                flat[name] = value.variable.set_dims({"sample": count, **value.sizes})
        return flat

    def label(self, values: np.ndarray, **coords: object) -> xr.DataArray:
        """Turn (draws, ...) into (chain, draw, ...), with the further dimensions as given."""
        posterior = self.tree["posterior"]
        coords = {"chain": posterior["chain"].values, "draw": posterior["draw"].values, **coords}
        shape = (posterior.sizes["chain"], posterior.sizes["draw"], *values.shape[1:])
        return xr.DataArray(values.reshape(shape), coords=coords, dims=list(coords))

    def by_chain(self, draws: xr.Dataset) -> xr.Dataset:
        """Turn a dataset along ``sample`` into one along chain and draw."""
        chains = self.label(np.arange(self.count))
        # Reshaped and not indexed, since a copy of the paths of many strata takes gigabytes.
        found = draws.drop_dims("sample").assign_coords(chains.coords)
        for name, value in draws.data_vars.items():
            if "sample" in value.dims:
                values = value.transpose("sample", ...)
                shape = (*chains.shape, *values.shape[1:])
                found[name] = (*chains.dims, *values.dims[1:]), values.to_numpy().reshape(shape)
        return found
