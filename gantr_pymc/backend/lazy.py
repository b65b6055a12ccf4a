"""Labelled arrays that are computed when they are first read."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.core import indexing


class _Pending(xr.backends.BackendArray):
    """xarray's interface for a file's arrays, which ArviZ therefore takes."""

    def __init__(self, shape: tuple[int, ...], compute: Callable[[], np.ndarray]) -> None:
        self.shape, self.dtype, self._compute = shape, np.dtype(float), compute

    @cached_property
    def _values(self) -> np.ndarray:
        return np.asarray(self._compute(), float).reshape(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        support, read = indexing.IndexingSupport.BASIC, self._values.__getitem__
        return indexing.explicit_indexing_adapter(key, self.shape, support, read)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # or each copy would compute the values again


def lazily(coords: Mapping[Any, Any], compute: Callable[[], np.ndarray]) -> xr.DataArray:
    """An array over these dimensions. ``compute`` is called once at the most."""
    pending = _Pending(tuple(map(len, coords.values())), compute)
    variable = xr.Variable(list(coords), indexing.LazilyIndexedArray(pending))
    return xr.Dataset({"values": variable}, coords)["values"]
