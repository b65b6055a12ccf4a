"""Python values as JSON, with the types that JSON lacks written as ``{tag: contents}``."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "array": np.array,
    "missing": {"NA": pd.NA, "NaT": pd.NaT}.__getitem__,
    "decimal": Decimal,
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "timedelta": lambda parts: pd.Timedelta(np.timedelta64(*parts)),
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda parts: pd.Period(*parts),
}


def to_json(value: Any, otherwise: Callable[[Any], Any] = str) -> Any:
    """Encode a value. Anything of an unknown type is handed to ``otherwise``."""

    def each(values: Any) -> list[Any]:
        return [to_json(item, otherwise) for item in values]

    match value:
        case _ if value is pd.NA or value is pd.NaT:
            return {"missing": "NA" if value is pd.NA else "NaT"}
        case datetime.timedelta() | np.timedelta64():
            duration = pd.Timedelta(value)
            return {"timedelta": [int(duration.to_timedelta64().view(np.int64)), duration.unit]}
        case np.number() | np.bool_():
            return to_json(value.item(), otherwise)
        case None | bool() | int() | float() | str():
            return value
        case list() | range():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case Mapping():
            return {"dict": [each(pair) for pair in value.items()]}
        case np.ndarray() | pd.Series() | pd.Index():
            return {"array": to_json(value.tolist(), otherwise)}
        case Decimal():
            return {"decimal": str(value)}
        case datetime.datetime() | np.datetime64():
            return {"timestamp": pd.Timestamp(value).isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case pd.Interval():
            return {"interval": each([value.left, value.right, value.closed])}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
    return otherwise(value)


def from_json(value: Any, readers: Mapping[str, Callable[[Any], Any]] | None = None) -> Any:
    """Decode a value. ``readers`` has the tags that ``otherwise`` wrote."""
    if isinstance(value, list):
        return [from_json(item, readers) for item in value]
    if isinstance(value, dict):
        [(tag, contents)] = value.items()
        return {**_READERS, **(readers or {})}[tag](from_json(contents, readers))
    return value
