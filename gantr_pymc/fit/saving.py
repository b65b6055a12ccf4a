"""A fit as one netCDF file. ``docs/file-format.md`` gives the layout."""

import json
import os
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from gantr_pymc.core.posterior import Posterior, probe_points
from gantr_pymc.data import Sample, read_sample
from gantr_pymc.data.columns import select
from gantr_pymc.fit.atomic import replacing
from gantr_pymc.fit.frames import pack_frame, unpack_frame
from gantr_pymc.fit.recipes import write_recipe
from gantr_pymc.fit.values import to_json

if TYPE_CHECKING:
    from gantr_pymc.fit.fit import Fit

FORMAT_VERSION = 2
DATA_GROUP = "training_data"
ATTRIBUTES = ("gantr_format", "gantr_fit", "gantr_checksum")


def save(fit: "Fit", path: str | os.PathLike[str], keep: str | Sequence[str]) -> None:
    """Do the work of `Fit.save`."""
    sample, tally = fit.model.sample, fit.diagnose().tally
    asked = [each for names in (sample.weighting, keep) for each in _names(names)]
    columns = select(sample.frame, dict.fromkeys([*sample.columns, *asked]))
    data, frame = pack_frame(columns.reset_index(drop=True))
    data["weights"] = ("row", sample.outcome.weights)
    _, times = probe_points(fit.model)
    about = {
        "formula": sample.formula,
        "frame": frame,
        "reading": {name: getattr(sample, name) for name in ("dropped", "weighting", "missing")},
        "model": write_recipe(fit.model),
        "method": fit.method,
        "random_seed": fit.random_seed,
        "options": to_json(fit.options),
        "versions": fit.versions,
        "checks": [asdict(check) for check in fit.diagnose().checks],
        "tally": tally and tally.to_json(),
        "witness": {"times": times.tolist(), "survival": witness(fit.posterior, times).tolist()},
    }
    rebuilt = rebuild_sample(data, about)
    if not np.array_equal(rebuilt.design.center, sample.design.center):
        raise ValueError(
            "This model's encoding was learnt from other rows than it was fitted to, so it could "
            "not be loaded again. Build the model from a data frame of those rows."
        )

    tree, text = fit.idata.copy(), json.dumps(about)
    tree[DATA_GROUP] = data
    marks = (FORMAT_VERSION, text, zlib.crc32(text.encode()))
    tree.attrs = tree.attrs | dict(zip(ATTRIBUTES, marks, strict=True))
    with replacing(path) as draft:
        # In memory first: when HDF5 meets a full disk, it takes the whole process down.
        draft.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=_encoding(tree)))


def rebuild_sample(data: xr.Dataset, about: dict[str, Any]) -> Sample:
    """Read the saved rows as a user's would be, which checks the formula too."""
    frame = unpack_frame(data, about["frame"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # given when the model was first built
        sample = read_sample(
            about["formula"], frame, weights=data["weights"].to_numpy(), saved=True
        )
    return replace(sample, **about["reading"])


def witness(posterior: Posterior, times: np.ndarray) -> np.ndarray:
    """A few curves, by which to tell that a rebuilt model is the one that was saved."""
    rows = posterior.model.sample.rows
    picks = np.unique(np.linspace(0, len(rows) - 1, 20).astype(int))
    return posterior.model.survival(posterior.draws.isel(sample=[0, -1]), rows[picks], times)


def _names(given: str | bool | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else [] if isinstance(given, bool) else list(given)


def _encoding(tree: xr.DataTree) -> dict[str, Any]:
    """Compress the numbers, with a checksum so that damage cannot pass as data."""
    filters = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    return {
        node.path: {
            name: filters
            for name, variable in node.to_dataset(inherit=False).variables.items()
            if variable.dtype.kind in "biuf" and variable.ndim and variable.size
        }
        for node in tree.subtree
    }
