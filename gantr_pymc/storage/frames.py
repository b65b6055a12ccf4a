"""A data frame, and labels, as the plain numbers and JSON that netCDF can hold."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import pandas_dtype

from gantr_pymc.storage.values import from_json, to_json

_ESCAPED = "label_encoding"


def pack_frame(frame: pd.DataFrame) -> tuple[xr.Dataset, dict[str, Any]]:
    """Variables go by position, because netCDF forbids some characters in names."""
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    arrays, description = xr.Dataset(), {}
    for kind, columns in {"index": levels, "column": [each for _, each in frame.items()]}.items():
        packed = [_pack(pd.Series(column)) for column in columns]
        arrays.update({f"{kind}_{at}": ("row", values) for at, (values, _) in enumerate(packed)})
        description[kind] = [about for _, about in packed]
    return arrays, description


def unpack_frame(arrays: xr.Dataset, description: dict[str, Any]) -> pd.DataFrame:
    """The inverse of `pack_frame`."""

    def unpacked(kind: str) -> list[pd.Series]:
        return [_unpack(arrays[f"{kind}_{at}"].values, x) for at, x in enumerate(description[kind])]

    levels, columns = unpacked("index"), unpacked("column")
    frame = pd.concat(columns, axis=1)
    frame.columns = pd.Index([column.name for column in columns], tupleize_cols=False)
    frame.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    return frame


def escape_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Write as JSON any coordinate with a NUL among its labels, since netCDF's text ends there."""
    escaped = {
        name: (labels.dims, [*map(json.dumps, labels.to_numpy().tolist())], {_ESCAPED: "json"})
        for name, labels in dataset.coords.items()
        if labels.dtype.kind in "OU" and any("\0" in str(each) for each in labels.to_numpy().flat)
    }
    return dataset.assign_coords(escaped)


def unescape_labels(dataset: xr.Dataset) -> xr.Dataset:
    """The inverse of `escape_labels`."""
    plain = {
        name: (labels.dims, np.array([*map(json.loads, labels.to_numpy())], dtype=object))
        for name, labels in dataset.coords.items()
        if _ESCAPED in labels.attrs
    }
    return dataset.assign_coords(plain)


def _pack(column: pd.Series) -> tuple[np.ndarray, dict[str, Any]]:
    dtype = column.dtype
    about: dict[str, Any] = {"name": to_json(column.name), "dtype": _dtype_name(dtype)}
    if isinstance(dtype, pd.CategoricalDtype):
        about["levels"] = to_json(dtype.categories.tolist())
        about |= {"dtype": _dtype_name(dtype.categories.dtype), "ordered": bool(dtype.ordered)}
        return column.cat.codes.to_numpy(), about
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        # Bit for bit, since netCDF would round or refuse some of these types.
        raw = dtype.kind in "bmM" or dtype == np.float16
        return column.to_numpy().view(f"i{dtype.itemsize}" if raw else dtype), about
    entries = [to_json(value) for value in column]
    codes, _ = pd.factorize(np.array(list(map(repr, entries)), dtype=object))
    about["values"] = [entries[at] for at in np.unique(codes, return_index=True)[1]]
    return codes, about


def _unpack(values: np.ndarray, about: dict[str, Any]) -> pd.Series:
    name, dtype = from_json(about["name"]), pandas_dtype(about["dtype"])
    if "levels" in about:
        levels = pd.Index(from_json(about["levels"]), dtype=dtype, tupleize_cols=False)
        return pd.Series(pd.Categorical.from_codes(values, levels, about["ordered"]), name=name)
    if "values" in about:
        distinct = pd.Series(from_json(about["values"]), dtype=dtype, name=name)
        return distinct.iloc[values].reset_index(drop=True)
    return pd.Series(values.view(dtype), name=name)


def _dtype_name(dtype: Any) -> str:
    """A type that pandas cannot rebuild from its name is saved as objects."""
    try:
        pandas_dtype(str(dtype))
    except TypeError, NotImplementedError:
        return "object"
    return str(dtype)
