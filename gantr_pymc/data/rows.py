"""Arrays with an entry for each row of the data, and what it means for two rows to be the same."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class PerRow:
    """A dataclass in which every array, and any index, runs over the rows.

    Subsets, pooling, folds and averages all go through this class, so an array that a subclass
    gains follows its rows everywhere. It holds numbers, and it tells rows apart unless its field
    has ``compare=False``.
    """

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, positions: ArrayLike | slice) -> Self:
        rows = positions if isinstance(positions, slice) else take_positions(len(self), positions)
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        kinds = np.ndarray, pd.Index, PerRow
        return replace(self, **{name: x[rows] for name, x in parts.items() if isinstance(x, kinds)})

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """The rows of one after those of another, without any array that some of them lack."""
        found = {}
        for each in fields(parts[0]) if parts[1:] else ():
            first, *others = values = [getattr(part, each.name) for part in parts]
            if isinstance(first, pd.Index):
                found[each.name] = first.append(others)
            elif isinstance(first, np.ndarray):
                found[each.name] = None if any(x is None for x in others) else np.concat(values)
        return replace(parts[0], **found)

    def identity(self) -> NDArray:
        """The numbers that tell rows apart, side by side: (n, any)."""
        parts = [getattr(self, each.name) for each in fields(self) if each.compare]
        parts = [part.identity() if isinstance(part, PerRow) else part for part in parts]
        return np.column_stack([part for part in parts if isinstance(part, np.ndarray)])


@dataclass(frozen=True, eq=False)
class Rows(PerRow):
    """The right side of a formula, encoded.

    Attributes
    ----------
    strata : ndarray of int64, shape (n,)
        Positions in `Design.strata`, or zeros without strata.
    matrix : ndarray of float64, shape (n, p)
        The covariates in their own units, not centred.
    index : Index
        The labels that the rows had in their data frame.
    offset : ndarray of float64, shape (n,), optional
        What ``offset()`` adds to the log hazard, less its mean in the training rows.
    groups : ndarray of int64, shape (n, random effects), optional
        As `RandomEffect.encode` gives them.
    loadings : ndarray of float64, shape (n, random effects), optional
        With random slopes, what multiplies each effect: one, or a centred covariate.
    entered : ndarray of float64, shape (n,), optional
        In the model of one transition, the `Clock.score` of the time of entering its source.
    state : ndarray of int64, shape (n,), optional
        The subject's state at the origin, where subjects differ in that.
    demography : ndarray of float64, shape (n, 3), optional
        As `LifeTable.encode` gives it. Without it, curves are net of background mortality.
    cure : ndarray of float64, shape (n, q), optional
        The covariates of the cured share, in their own units.
    """

    strata: NDArray[np.int64]
    matrix: NDArray[np.float64]
    index: pd.Index
    offset: NDArray[np.float64] | None = None
    groups: NDArray[np.int64] | None = None
    loadings: NDArray[np.float64] | None = None
    entered: NDArray[np.float64] | None = None
    state: NDArray[np.int64] | None = None
    demography: NDArray[np.float64] | None = None
    cure: NDArray[np.float64] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether each is one row, whose hazard nothing multiplies."""
        return type(self) is Rows and all(
            x is None for x in (self.offset, self.groups, self.entered)
        )

    def plain(self) -> Rows:
        """The rows with nothing but their strata and covariates."""
        return Rows(self.strata, self.matrix, self.index, cure=self.cure)

    def with_columns(self, columns: NDArray[np.intp]) -> Self:
        """The rows with only these columns of the matrix."""
        return replace(self, matrix=self.matrix.take(columns, axis=1))

    @property
    def labels(self) -> NDArray:
        """The index as a flat array, to label the subjects of a result."""
        return self.index.to_flat_index().to_numpy()


def distinct_rows(*parts: PerRow) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The first position of each different row, in sorted order, and each row's place among those.

    Two rows are the same if they are in every one of ``parts``.
    """
    table = np.hstack([part.identity() for part in parts])
    # As np.unique(axis=0), which compares rows as records and takes several times as long.
    order = np.argsort(table[:, 0], kind="stable")
    if (np.diff(table[order, 0]) == 0).any():
        order = np.lexsort(table.T[::-1])
    is_new, inverse = np.ones(len(order), bool), np.empty_like(order)
    is_new[1:] = np.diff(table[order], axis=0).any(axis=1)
    inverse[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse


def take_positions(length: int, positions: ArrayLike | slice) -> NDArray[np.intp]:
    """Turn a slice, a mask, one position or several into a flat array of positions."""
    if not isinstance(positions, slice) and np.size(positions) == 0:
        return np.empty(0, dtype=np.intp)
    key = positions if isinstance(positions, slice) else np.atleast_1d(positions)
    return np.arange(length)[key]
