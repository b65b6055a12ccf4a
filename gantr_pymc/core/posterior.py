"""A model joined with its draws: the source of every curve."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from gantr_pymc.core.graphs import chunks
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.data import Rows, event_quantiles
from gantr_pymc.results.sizes import refuse_large


@dataclass(frozen=True, eq=False)
class Posterior:
    """Survival draws for any rows and times, computed in chunks.

    Attributes
    ----------
    model : SurvivalModel
    idata : DataTree
        Holds ``posterior``, and may hold ``constant_data`` (fixed parameters), ``latent``
        (what the likelihood integrated out) and ``mode`` (for a MAP fit).
    """

    model: SurvivalModel
    idata: xr.DataTree

    @cached_property
    def draws(self) -> xr.Dataset:
        """Every variable, with chains laid end to end along ``sample``."""
        return self.flatten("posterior", "latent")

    @cached_property
    def mode(self) -> xr.Dataset | None:
        """The mode as a single draw, for a MAP fit."""
        return self.flatten("mode") if "mode" in self.idata.children else None

    @property
    def count(self) -> int:
        """The number of draws over all chains."""
        return self.draws.sizes["sample"]

    @cached_property
    def fingerprint(self) -> int:
        """A number by which to tell that a result came from these draws."""
        variables = sorted(self.idata["posterior"].data_vars.items())
        return zlib.crc32(b"".join(values[0].to_numpy().tobytes() for _, values in variables))

    def reported(self, draws: xr.Dataset | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """The label and draws of each entry of the variables that the model reports."""
        for name in self.model.reported:
            variable = (self.draws if draws is None else draws)[name]
            labels = [variable[dim].to_numpy() for dim in variable.dims[1:]]
            for at in np.ndindex(variable.shape[1:]):
                entry = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
                yield f"{name}[{entry}]" if at else name, variable.to_numpy()[:, *at]

    def with_latent_draws(self, rng: np.random.Generator, *, prior: bool = False) -> "Posterior":
        """Add draws of what the likelihood integrated out.

        They are kept with the others, since a seed alone would not survive a change in NumPy.
        """
        idata, latent = self.idata.copy(), self.model.latent_draws(self.draws, rng, prior=prior)
        if latent.data_vars:
            idata["latent"] = self.by_chain(latent)
        return Posterior(self.model, idata)

    def flatten(self, *groups: str) -> xr.Dataset:
        """These groups and the fixed parameters, along ``sample``."""
        found = [self.idata[name].to_dataset() for name in groups if name in self.idata.children]
        count = found[0].sizes["chain"] * found[0].sizes["draw"]
        flat = xr.Dataset(coords={"sample": np.arange(count)})
        for dataset in found:
            for name, value in dataset.transpose("chain", "draw", ...).data_vars.items():
                values = value.to_numpy().reshape(count, *value.shape[2:])
                flat[name] = (("sample", *value.dims[2:]), values)
            flat = flat.assign_coords(dataset.drop_dims(["chain", "draw"]).coords)
        if "constant_data" in self.idata.children:
            fixed = self.idata["constant_data"].to_dataset()
            for name, value in fixed.data_vars.items():
                flat[name] = value.variable.set_dims({"sample": count, **value.sizes})
        return flat

    def label(self, values: np.ndarray, **coords: object) -> xr.DataArray:
        """Turn (sample, ...) into (chain, draw, ...), with the further dimensions as given."""
        posterior = self.idata["posterior"]
        coords = {"chain": posterior["chain"].values, "draw": posterior["draw"].values, **coords}
        shape = (posterior.sizes["chain"], posterior.sizes["draw"], *values.shape[1:])
        return xr.DataArray(values.reshape(shape), coords=coords, dims=list(coords))

    def by_chain(self, draws: xr.Dataset) -> xr.Dataset:
        """Turn a dataset along ``sample`` into one along chain and draw."""
        chains = self.label(np.arange(self.count))
        return draws.isel(sample=chains).drop_vars("sample", errors="ignore")

    def survival(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Every draw of S(t): (sample, subject, time)."""
        mend = "Ask for less, or for mean_survival or survival_at, which work in chunks."
        refuse_large(mend, draws=self.count, subjects=len(rows), times=len(times))
        result = np.empty((self.count, len(rows), len(times)))
        for part, curves in self._by_draws(rows, times):
            result[part] = curves
        return result

    def log_survival(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Every draw of log S(t) for a few rows, which stays finite where S(t) underflows."""
        origin = self.model.sample.outcome.origin
        padded = np.append(np.maximum(times, origin), origin)
        parts = chunks(self.count, len(rows) * max(len(padded), 16))
        logs = np.concatenate(
            [self.model.log_survival(self.draws.isel(sample=part), rows, padded) for part in parts]
        )
        return logs[..., :-1] - (logs[..., -1:] if origin else 0)

    def average(self, rows: Rows, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Every draw of the subjects' weighted average curve: (sample, time)."""
        distinct, inverse = distinct_rows(rows)
        shares = np.bincount(inverse, weights) / weights.sum()
        result = np.zeros((self.count, len(times)))
        for some in chunks(len(distinct), 8 * len(times)):
            for part, curves in self._by_draws(distinct[some], times):
                result[part] += shares[some] @ curves
        return result

    def mean(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The posterior mean curve, or that at the mode for a MAP fit: (subject, time)."""
        distinct, inverse = distinct_rows(rows)
        draws = self.draws if self.mode is None else self.mode
        return self.model.mean_survival(draws, distinct, times)[inverse]

    def average_mean(self, rows: Rows, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The subjects' weighted average of `mean`: (time,)."""
        parts = chunks(len(rows), len(times))
        totals = [weights[part] @ self.mean(rows[part], times) for part in parts]
        return np.sum(totals, axis=0) / weights.sum()

    def _by_draws(self, rows: Rows, times: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for part in chunks(self.count, len(rows) * max(len(times), 16)):
            yield part, self.model.survival(self.draws.isel(sample=part), rows, times)

    @cached_property
    def probe(self) -> xr.DataArray:
        """Curves that stand for all the others in checks: (chain, draw, subject, time)."""
        rows, times = probe_points(self.model)
        return self.label(self.survival(rows, times), subject=np.arange(len(rows)), time=times)


def distinct_rows(rows: Rows) -> tuple[Rows, np.ndarray]:
    """The different rows in a fixed order, and the position among them of each given row."""
    table = np.column_stack([rows.strata, rows.matrix])
    _, first, inverse = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return rows[first], inverse


def probe_points(model: SurvivalModel) -> tuple[Rows, np.ndarray]:
    """A few training rows spread over the covariates, and times spread over the events."""
    outcome = model.sample.outcome
    distinct, _ = distinct_rows(model.sample.rows)
    picks = np.unique((np.arange(6) + 0.5) / 6 * len(distinct) // 1).astype(int)
    return distinct[picks], event_quantiles(outcome, [0.1, 0.3, 0.5, 0.7, 0.9])
