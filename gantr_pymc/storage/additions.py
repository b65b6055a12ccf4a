"""A model's earlier rows, external counts, life table and cured share, as a file holds them."""

from typing import Any

import pandas as pd
import xarray as xr

from gantr_pymc.data import Sample
from gantr_pymc.data.external import COLUMNS
from gantr_pymc.data.life_tables import LifeTable
from gantr_pymc.storage.frames import pack_frame, unpack_frame
from gantr_pymc.storage.values import to_json

#: The additions that are tables. Each has a group of that name.
FRAMES = ("earlier", "external", "background")


def pack_additions(sample: Sample) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """The groups and their description. As in the training rows, only what is used is kept."""
    groups, about = {}, {k: to_json(x) for k, x in sample.additions.items() if k not in FRAMES}
    for name in sample.additions.keys() & FRAMES:
        given, more = sample.additions[name], {}
        if isinstance(given, LifeTable):
            frame, more = given.table, {"time_unit": given.time_unit}
        elif name == "external":
            frame = given.filter([*COLUMNS, *sample.design.inputs])
        else:
            frame = given.filter([*dict.fromkeys([*sample.columns, sample.weighting])])
            if sample.id and sample.id not in sample.design.inputs:  # they may identify people
                frame = frame.assign(**{sample.id: -1 - pd.factorize(frame[sample.id])[0]})
        groups[name], described = pack_frame(frame.reset_index(drop=True))
        about[name] = {"frame": described, **more}
    return groups, about


def unpack_additions(tree: xr.DataTree, about: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `pack_additions`, as the model's arguments."""
    found = dict(about)
    for name in about.keys() & FRAMES:
        frame = unpack_frame(tree[name].to_dataset(), about[name]["frame"])
        found[name] = LifeTable(frame, about[name]["time_unit"]) if name == "background" else frame
    return found
