"""Reading the many types of a data frame's columns as a few plain ones."""

from collections.abc import Container, Iterable
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from pandas.api import types

from gantr_pymc.data.labels import as_label, exact_number, refuse_lookalikes, refuse_rounded
from gantr_pymc.data.times import is_single_precision
from gantr_pymc.guards.limits import MAX_ROWS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows, suggestion

#: A pandas or polars frame, an Arrow table, or any other that narwhals takes.
type Frame = Any

DAY = pd.Timedelta(days=1)

# Wider than Python's own syntax, to catch "1,5", "1 200", "<0.1", "$12" and "40%" too.
_WRITTEN_NUMBER = (
    "[-+\N{MINUS SIGN}(<>=≤≥$€£ ]*"
    "[.,]?[0-9][0-9.,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?:[eE][-+]?[0-9]+)?"
    "[-)%$€£ ]*"
)
_WHOLE = "[0-9]+"
_END = " *-?[$€£]?[0-9.,]+ ?%? *"
_RANGE = f" *[<>≤≥]=?{_END}|{_END}[+] *|{_END}(?:-|\N{EN DASH}|to){_END}"
# With this many whole numbers beside its ranges, a column is taken for numbers and not bands.
_MOST_BANDS = 12
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal")
#: What ``pd.read_sas`` gives for every zero in an XPORT file.
XPORT_ZERO = 16.0**-65


def select(frame: Frame, names: Iterable[str]) -> pd.DataFrame:
    """Take the named columns, each of which must be there exactly once, in NumPy's types."""
    frame, names = as_frame(frame), list(names)
    for name in names:
        count = list(frame.columns).count(name)
        if count == 0:
            raise ValueError(
                f"The data have no column {name!r}.{suggestion(name, map(str, frame.columns))} "
                f"The columns are {listing(frame.columns, 40)}. "
                "In a formula, a name with spaces or punctuation goes in `backticks`."
            )
        if count > 1:
            raise ValueError(f"The data have {count} columns called {name!r}. Rename all but one.")
    taken = frame[names]
    for at, (_, column) in enumerate(taken.items()):
        if (native := _native(column)) is not column:
            taken = taken.copy(deep=False)
            taken.isetitem(at, native.array)
    return taken


def as_frame(data: Frame) -> pd.DataFrame:
    """Any library's data frame as pandas'."""
    if not isinstance(data, pd.DataFrame):
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise ValueError(
                f"The data must be a pandas DataFrame, a polars one or an Arrow table, not a "
                f"{type(data).__name__}. Convert them with pd.DataFrame(...) or .collect(), "
                "or take one row as frame.iloc[[0]]."
            )
        if frame.implementation.is_polars():  # its categories have the order of the rows
            frame = frame.with_columns(nw.selectors.categorical().cast(nw.String))
        data = frame.to_arrow().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    refuse_over(len(data), MAX_ROWS, "rows", "Take a sample, or count equal rows with weights=.")
    return data


def _native(column: pd.Series) -> pd.Series:
    """The column without Arrow's types, with text in place of bytes, and with true zeros."""
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas().set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories.to_series()
        native = _native(levels)
        return column if native is levels else column.cat.rename_categories(pd.Index(native))
    if column.dtype.kind in "OS" and types.infer_dtype(column) == "bytes":
        return column.astype(object).str.decode("utf-8", errors="backslashreplace")
    if column.dtype == np.float64 and (zeros := column.to_numpy() == XPORT_ZERO).any():
        return column.mask(zeros, 0.0)
    return column


def is_text(column: pd.Series) -> bool:
    """Tell whether a column holds strings or other objects, or categories of them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return not types.is_numeric_dtype(column.cat.categories)
    return types.is_string_dtype(column.dtype) and types.infer_dtype(column) not in _NUMBER_KINDS


def declared_categories(columns: pd.DataFrame) -> list:
    """The categories of a lone categorical column, which are spelt right even if unused."""
    dtype = columns.dtypes.iloc[0] if columns.shape[1] == 1 else None
    return dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else []


def is_blank(column: pd.Series) -> NDArray[np.bool_]:
    """Mark the values that are missing or hold nothing but spaces."""
    blank = column.isna().to_numpy()
    if is_text(column):
        return blank | column.astype(str).str.strip().eq("").to_numpy()
    return blank


def is_unusable(column: pd.Series) -> NDArray[np.bool_]:
    """Mark the values that are blank or infinite."""
    if types.is_float_dtype(column):
        return ~np.isfinite(column.to_numpy(dtype=float, na_value=np.nan))
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(is_unusable(column.cat.categories.to_series()), True)[column.cat.codes]
    if column.dtype != object:
        return is_blank(column)
    return is_blank(column) | np.array([*map(_is_infinite, column)], bool)


def _is_infinite(value: object) -> bool:
    return isinstance(value, float | np.floating | Decimal) and abs(value) == np.inf


def empty_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the rows in which every value is blank."""
    empty = np.ones(len(frame), dtype=bool)
    for _, column in frame.items():
        empty[empty] = is_blank(_native(column[empty]))
    return empty


def keep_rows(
    frame: pd.DataFrame, keep: NDArray[np.bool_], outcome: Container[str]
) -> pd.DataFrame:
    """Copy some rows, giving back the types that gaps in the other rows took away.

    Only the ``outcome``'s columns keep unused categories, which vouch for the formula's codes.
    """
    kept = frame[keep].infer_objects().copy()
    for position, (name, given) in enumerate(list(kept.items())):
        if (column := _native(given)) is not given:
            kept.isetitem(position, column.array)
        if isinstance(column.dtype, pd.CategoricalDtype) and name not in outcome:
            kept.isetitem(position, column.cat.remove_unused_categories())
        elif _holds_whole_floats(column) and frame.iloc[~keep, position].isna().any():
            kept.isetitem(position, column.astype(np.int64))
    return kept


def read_columns(frame: pd.DataFrame, mend: str) -> pd.DataFrame:
    """Read every column as bool, numbers, text, categories, dates or durations.

    A missing or infinite value is an error, which ends with the advice in `mend`.
    """
    for _, column in frame.items():
        _refuse_missing(column, mend)
    plain = pd.DataFrame({name: _plain(x).array for name, x in frame.items()}, index=frame.index)
    for _, column in plain.items():
        if is_text(column):
            refuse_lookalikes(column)
    return plain


def as_numbers(column: pd.Series) -> pd.Series:
    """Read a plain column as float64, with durations in days."""
    if column.dtype.kind == "m":
        return column / DAY
    if column.dtype.kind == "M":
        raise ValueError(
            f"{column.name!r} holds dates. Subtract the origin to get durations, "
            f"as in `{column.name}` - start."
        )
    if is_text(column):
        refuse_text(column, "Convert it with pd.to_numeric, or pd.to_datetime if it holds dates.")
    return column.astype(np.float64)


def refuse_numbers_as_text(column: pd.Series) -> None:
    """Refuse a column of strings that are mostly numbers, by row or by distinct value."""
    counts = column.value_counts()
    numeric, whole, ranges = (
        np.asarray(counts.index.str.fullmatch(pattern), dtype=bool)
        for pattern in (_WRITTEN_NUMBER, _WHOLE, _RANGE)
    )
    # Bands such as 0, 1-3 and >3 are labels, but <0.1 among decimals is a laboratory's limit.
    if ranges.any() and (ranges | whole)[numeric].all() and whole.sum() < _MOST_BANDS:
        numeric = np.zeros_like(numeric) if (ranges | whole).all() else whole
    if numeric.mean() > 0.5 or counts[numeric].sum() > len(column) / 2:
        mend = f"Convert it with pd.to_numeric, or ask for categories with C({column.name})."
        refuse_text(column, mend)


def _holds_whole_floats(column: pd.Series) -> bool:
    return column.dtype == np.float64 and ((column % 1 == 0) & (column.abs() < 2**53)).all()


def refuse_text(column: pd.Series, mend: str) -> None:
    """Refuse every row of a column of text that should be of numbers."""
    # The values that pandas cannot parse are the reason that the column was read as text.
    stray = pd.to_numeric(column.astype(str), errors="coerce").isna().to_numpy()
    shown = stray if stray.any() else ~stray
    fault = f"{column.name!r} holds text where numbers are expected: "
    refuse_rows(shown, column.index, fault + listing(column[shown].unique(), 3), mend)


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    kind = types.infer_dtype(column)
    if kind == "interval":  # one band of pd.cut, taken out of its categories
        return column.astype("category")
    if kind == "boolean":
        return column.astype(bool)
    if is_single_precision(column.dtype):
        # By way of its shortest decimal, a 32-bit 0.1 becomes 0.1 and not 0.10000000149.
        digits = column.to_numpy(dtype=np.float32).astype(str)
        return pd.Series(digits.astype(np.float64), index=column.index)
    if kind in _NUMBER_KINDS:
        return _without_rounding(column)
    if kind in ("timedelta", "timedelta64"):
        return column.astype("timedelta64[ns]") if column.dtype == object else column
    if kind in ("date", "datetime", "datetime64"):
        return pd.to_datetime(column)
    return (column if kind == "string" else column.map(as_label)).astype(str)


def _without_rounding(column: pd.Series) -> pd.Series:
    """Doubles, or Decimals where doubles would round a long code."""
    doubles = column.astype(np.float64)
    if column.dtype.kind == "f":
        return doubles
    exact = (doubles.abs() < 2**53).all()
    if exact and column.dtype == object:
        exact = not any(isinstance(exact_number(each), Decimal) for each in column.unique())
    return doubles if exact else column.astype(object).map(lambda each: Decimal(as_label(each)))


def is_flag(column: pd.Series) -> np.ndarray:
    """Which values are 0 or 1, or false or true."""
    if is_text(column):
        return np.zeros(len(column), bool)
    return as_numbers(column).isin([0, 1]).to_numpy()


def as_labels(column: pd.Series, mend: str) -> pd.Series:
    """The names of subjects, groups or causes, as categories. Numbers are sorted as numbers.

    A missing one is an error that ends with ``mend``.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column), column.index, name=column.name)
    _refuse_missing(column, mend)
    refuse_rounded(column)
    codes, values = pd.factorize(_plain(column), sort=True)
    labels = pd.Categorical.from_codes(codes, pd.Index([*map(as_label, values)], dtype=str))
    return pd.Series(labels, column.index, name=column.name)


def _refuse_missing(column: pd.Series, mend: str) -> None:
    refuse_rows(is_unusable(column), column.index, f"{column.name!r} is missing or infinite", mend)


def per_row(name: str, given: str | ArrayLike, frame: pd.DataFrame) -> pd.Series:
    """An argument that is a column's name, a Series to match by index, or a value for each row."""
    if isinstance(given, str):
        return select(frame, [given])[given]
    if not isinstance(given, pd.Series):
        if np.shape(given) != (len(frame),):
            raise ValueError(
                f"{name!r} has shape {np.shape(given)}, but the data have {len(frame)} rows. "
                "Give one value a row, or the name of a column."
            )
        return pd.Series(given, index=frame.index, name=name)
    if given.index.equals(frame.index):
        return given.rename(name)
    if not given.index.is_unique or not frame.index.isin(given.index).all():
        raise ValueError(
            f"The index of {name!r} does not match the data's. "
            f"Pass {name}.to_numpy() to match them by position."
        )
    return given.reindex(frame.index).rename(name)
