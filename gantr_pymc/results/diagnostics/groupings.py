"""Splitting the training rows by each covariate, in ways that its coding cannot change."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from gantr_pymc.data import Sample
from gantr_pymc.data.columns import is_text, read_columns
from gantr_pymc.data.formula.expression import function_name
from gantr_pymc.guards.limits import MAX_LEVELS

#: A factor's levels, a number's few values, its ranges, an interaction's combinations, or strata.
type Kind = Literal["levels", "values", "ranges", "combinations", "strata"]

# Up to so many values each get a group. More are pooled into ranges, which hold more events.
_FEW_VALUES = 5


@dataclass(frozen=True, eq=False)
class Grouping:
    """Labelled groups of rows. ``members`` is (group, row), with ones for those who belong."""

    name: str
    kind: Kind
    labels: tuple[str, ...]
    members: sparse.csr_array


def find_groupings(sample: Sample) -> list[Grouping]:
    """One grouping for each covariate, for each term of several covariates, and for the strata.

    They come from the data's own columns, so no reference level, origin or unit plays a part.
    """
    formula, weights = sample.design.formula, sample.counts
    factors = formula.factors.values()
    coded = {name for each in factors if function_name(each.tree) == "C" for name in each.columns}
    names = list(dict.fromkeys(name for each in factors for name in each.columns))
    plain = read_columns(sample.frame[names], "")
    splits = {name: _split(plain[name], weights, name in coded) for name in names}
    groupings = [grouping for grouping, _ in splits.values()]

    crossed = [{name for factor in term for name in factor.columns} for term in formula.terms]
    for term in dict.fromkeys(tuple(sorted(each)) for each in crossed if len(each) > 1):
        codes = np.column_stack([splits[name][1] for name in term])
        combinations, which = np.unique(codes, axis=0, return_inverse=True)
        if len(combinations) <= MAX_LEVELS:
            parts = [splits[name][0].labels for name in term]
            named = ([p[at] for p, at in zip(parts, row, strict=True)] for row in combinations)
            labels = [", ".join(each) for each in named]
            groupings.append(_partition(":".join(term), "combinations", labels, which))
    if sample.design.strata:
        labels = [f"stratum {label}" for label in sample.design.strata]
        groupings.append(_partition("the strata", "strata", labels, sample.rows.strata))
    return [each for each in groupings if len(each.labels) > 1]


def _split(column: pd.Series, weights: np.ndarray, coded: bool) -> tuple[Grouping, np.ndarray]:
    """A covariate's groups, and each row's level or third as a position among them."""
    name, (codes, values) = str(column.name), pd.factorize(column, sort=True)
    factor = is_text(column) or isinstance(column.dtype, pd.CategoricalDtype)
    factor = factor or len(values) <= 2 or (coded and len(values) <= MAX_LEVELS)
    if factor or len(values) <= _FEW_VALUES:
        labels = [f"{name} = {_show(value)}" for value in values]
        return _partition(name, "levels" if factor else "values", labels, codes), codes

    # Tied values stay together, and go by their middle rank, so that -x is split as x is.
    counts = np.bincount(codes, weights)
    below = np.cumsum(counts) - counts / 2
    total, above = counts.sum(), counts.sum() - below
    low, high = 3 * below < total, 3 * above < total
    thirds = [low, ~low & ~high, high]
    # A wrong shape shows most at the ends, so the outer tenths are groups too.
    masks = (10 * below < total, *thirds, 10 * above < total)
    spans = list(dict.fromkeys(_span(mask) for mask in masks if mask.any()))
    third = np.zeros(len(values), int)
    for mask in filter(np.any, thirds):
        third[mask] = spans.index(_span(mask))
    ends = [(_show(values[a]), _show(values[b]), a < b) for a, b in spans]
    labels = [f"{name} from {a} to {b}" if wide else f"{name} = {a}" for a, b, wide in ends]
    members = sparse.csr_array(np.array([(a <= codes) & (codes <= b) for a, b in spans], float))
    return Grouping(name, "ranges", tuple(labels), members), third[codes]


def _span(mask: np.ndarray) -> tuple[int, int]:
    first, last = np.flatnonzero(mask)[[0, -1]]
    return first, last


def _partition(name: str, kind: Kind, labels: list[str], codes: np.ndarray) -> Grouping:
    entries = np.ones(len(codes)), (codes, np.arange(len(codes)))
    members = sparse.csr_array(entries, shape=(len(labels), len(codes)))
    return Grouping(name, kind, tuple(labels), members)


def _show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e15 and value % 1 == 0 else f"{value:.5g}"
    return str(value)
