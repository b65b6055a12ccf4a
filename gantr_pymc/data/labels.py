"""The one rule for when two labels are the same: causes, groups, ids, strata, levels and ``by=``.

They are the same if their names are. Text is its own name. A number's name is its exact decimal,
so 2, 2.0, Decimal("2.00") and "2" are one label, and "2.0" and "02" are two others.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.guards.limits import MAX_LEVELS
from gantr_pymc.guards.messages import listing, refuse_rows

_TRUTH_VALUES = {"True": "1", "False": "0", "1": "True", "0": "False"}
# Colour codes, HTML, Markdown's bold and code, characters of no width, and any second line or cell.
_MARKUP = r"\x1b\[[\d;]*m|</?[a-z]+>|&\w+;|\*\*|`|[\u200b\u2060\ufeff]|[\t\r\n][\s\S]*"


def as_label(value: object) -> str:
    """The name of a value."""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    is_number = isinstance(value, float | np.floating | Decimal)
    return str(exact_number(value) if is_number else value)


def exact_number(value: Any) -> int | float | Decimal:
    """The plainest type that holds all of a number's digits."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    digits = Decimal(str(value)).normalize(Context(MAX_PREC))
    if digits.is_finite() and digits == digits.to_integral_value():
        return int(digits)
    return float(digits) if Decimal(repr(float(digits))) == digits else digits


def find_labels(values: Iterable[object], known: Iterable[object]) -> NDArray[np.int64]:
    """Each value's position among the known ones, or -1. True and false answer to 1 and 0."""
    places = {as_label(each): at for at, each in enumerate(known)}
    places = {new: places[old] for old, new in _TRUTH_VALUES.items() if old in places} | places
    return np.array([places.get(as_label(each), -1) for each in values], np.int64)


def find_levels(column: pd.Series) -> list[Any]:
    """List the values that occur: in a categorical's own order, and otherwise sorted."""
    levels = column.drop_duplicates().sort_values().tolist()
    kind = float if column.dtype == "category" else (float, Decimal)
    return [exact_number(each) if isinstance(each, kind) else each for each in levels]


def as_categories(column: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """Recode a column as a categorical with the given levels, refusing any other value."""
    refuse_rounded(column)
    positions, values = pd.factorize(column)
    codes = find_labels(values, levels)[positions]
    fault = f"{column.name!r} has the unknown level {listing(column[codes < 0].unique(), 3)}"
    mend = f"Use one of the known levels: {listing(levels, MAX_LEVELS)}."
    refuse_rows(codes < 0, column.index, fault, mend)
    categories = pd.Categorical.from_codes(codes, pd.Index(levels))
    return pd.Series(categories, index=column.index, name=column.name)


def crossed_names(combinations: Sequence[Sequence[object]], separator: str = ", ") -> list[str]:
    """A name for each combination of labels. They are quoted if two would otherwise be alike."""
    parts = [[*map(str, each)] for each in combinations]
    plain = [separator.join(each) for each in parts]
    return plain if len({*plain}) == len(plain) else [separator.join(map(repr, x)) for x in parts]


def fold_spelling(names: pd.Series, *, case: bool = True) -> pd.Series:
    """Text without the differences that are nearly always typos. With ``case``, in lower case."""
    folded = names.str.normalize("NFKC").str.strip().str.rstrip(".\0")
    return folded.str.casefold() if case else folded


def fold_codes(names: pd.Series) -> pd.Series:
    """`fold_spelling`, and also without what a spreadsheet drops from 007, 1.10 or a date."""
    short = fold_spelling(names).str.replace(r"^0+| 00:00:00$", "", regex=True)
    return short.str.replace(r"(\.\d*?)0+$", r"\1", regex=True).str.rstrip(".")


def refuse_lookalikes(column: pd.Series, *, case: bool = True) -> None:
    """Refuse labels of text that are probably one, spelt in two ways."""
    counts = column.value_counts()
    names = pd.Series([*map(as_label, counts.index[counts > 0])], dtype=str)
    alike = names[fold_spelling(names, case=case).duplicated(keep=False)]
    if len(alike):
        refuse_rows(
            column.map(as_label) == alike.iloc[-1],
            column.index,
            f"{column.name!r} has labels that differ only in {'case or ' if case else ''}outer "
            "spaces, a final full stop or their Unicode form "
            f"({listing(sorted(alike, key=lambda level: level.strip().casefold()), 10)}), "
            f"with {alike.iloc[-1]!r}",
            "If they are the same, spell them one way. If not, rename or number them.",
        )


def without_markup(name: str) -> str:
    """A name without colour codes, HTML, Markdown or characters of no width."""
    return re.sub(_MARKUP, "", name)


def refuse_strays(column: pd.Series) -> None:
    """Refuse a label of text that is another one with markup left in it, or a missing value."""
    column = column.astype(str)
    names = {*column.dropna().unique()}
    dots = [each for each in names if re.fullmatch(r"\.[a-z]?", each)]
    fault = f"{column.name!r} has {listing(dots)}, as SAS and Stata write a missing value,"
    refuse_rows(column.isin(dots), column.index, fault, "Make it missing, or give it a name.")
    marked = [each for each in names if each != without_markup(each) in names]
    fault = f"{column.name!r} has {listing(sorted(marked))}, which is another label with markup,"
    refuse_rows(column.isin(marked), column.index, fault, "Spell each label one way.")


def refuse_rounded(column: pd.Series) -> None:
    """Refuse labels held as floats so large that neighbouring whole numbers share one."""
    if column.dtype.kind == "f":
        precision = np.finfo(getattr(column.dtype, "numpy_dtype", column.dtype))
        refuse_rows(
            column.abs().to_numpy(float, na_value=0) >= 2.0 ** (precision.nmant + 1),
            column.index,
            f"{column.name!r} has codes too long for its type, {column.dtype}, which rounds them,",
            "Different codes may have become one. Read the column again as text or as Int64.",
        )
