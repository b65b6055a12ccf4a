"""Each term's own part of the design, on which default priors do not depend on the spelling.

The column ``arm:sodium`` is nearly a copy of ``arm`` if sodium is near 140, and a factor's columns
change with its reference level. What a term adds to the terms beneath it does neither.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import solve_triangular


@dataclass(frozen=True, eq=False)
class Coding:
    """Coefficients, in the user's coding, of effects that are one standard deviation in size.

    Attributes
    ----------
    root : (p, p)
        Within a term, the columns of ``matrix @ root`` are uncorrelated with each other and with
        the terms beneath, and their variances add up to one. Levels count equally in that.
    directions : (p, p + factors)
        The same effects with no level singled out: a factor of three or more levels has a
        direction for each level. That of the level which has no column comes after the first p.
    term : (p + factors,) int
        The position in ``labels`` of each direction's term.
    group : (p + factors,) int
        Directions with the same number are arbitrary axes of one effect, such as a spline's.
    labels : tuple of str
        The terms. Those that read the same data columns, such as ``age + I(age ** 2)``, are one.
    """

    root: NDArray[np.float64]
    directions: NDArray[np.float64]
    term: NDArray[np.int64]
    group: NDArray[np.int64]
    labels: tuple[str, ...]


def learn_coding(
    matrix: NDArray[np.float64],
    weights: NDArray[np.int64],
    spans: Mapping[str, slice],
    reads: Mapping[str, frozenset[str]],
) -> Coding:
    """The coding of a design whose terms have these ``spans`` of columns, and read these data."""
    matrix, weights, size = matrix[weights > 0], weights[weights > 0], matrix.shape[1]
    names: dict[frozenset[str], list[str]] = {}
    for label in spans:
        names.setdefault(reads[label], []).append(label)
    columns = {key: np.r_[*(spans[label] for label in labels)] for key, labels in names.items()}
    mains = [key for key in columns if not any(other < key for other in columns)]
    factors = {
        key: rows for key in mains if (rows := factor_levels(matrix[:, columns[key]])) is not None
    }

    root, directions = np.zeros((2, size, size))
    term, group, references = np.zeros(size, np.int64), np.arange(size), {}
    for at, (key, own) in enumerate(columns.items()):
        used = np.concatenate([*(columns[other] for other in columns if other < key), own])
        kinds = np.zeros(len(matrix), np.int64)
        for level in (level for other, level in factors.items() if other <= key):
            kinds = pd.factorize(kinds * (level.max() + 1) + level)[0]
        shares = weights / np.bincount(kinds, weights)[kinds] / (kinds.max() + 1)
        root[np.ix_(used, own)] = _own_part(matrix[:, used], shares, len(own))
        directions[:, own], term[own] = root[:, own], at
        if key in factors and len(own) > 1:
            levels = matrix[np.unique(factors[key], return_index=True)[1]][:, own]
            # In this order, a level's direction has the position of its column.
            levels = (levels[np.lexsort(levels.T[::-1])[::-1]] - levels.mean(axis=0)).T
            each = root[:, own] @ root[np.ix_(own, own)].T @ levels
            each *= np.sqrt(len(own) / (len(own) + 1))
            directions[:, own], references[at] = each[:, :-1], each[:, -1:]
        else:
            group[own] = own[0]
    return Coding(
        root,
        np.hstack([directions, *references.values()]),
        np.array([*term, *references], np.int64),
        np.append(group, size + np.arange(len(references))),
        tuple(" + ".join(labels) for labels in names.values()),
    )


def factor_levels(columns: NDArray[np.float64]) -> NDArray[np.int64] | None:
    """Each row's level, if the columns can give every distinct row an effect of its own."""
    count = columns.shape[1] + 1
    if any(len(pd.unique(column)) > count for column in columns.T):
        return None
    table = pd.DataFrame(columns)
    levels = table.groupby(list(table.columns)).ngroup().to_numpy()
    return levels if levels.max() < count else None


def _own_part(columns: NDArray[np.float64], shares: NDArray, count: int) -> NDArray[np.float64]:
    """Coefficients that whiten the last ``count`` columns, orthogonal to the others.

    This is Gram-Schmidt under the weights ``shares``: the last columns of R^-1, from QR.
    """
    triangle = np.linalg.qr(np.sqrt(shares)[:, None] * (columns - shares @ columns), mode="r")
    signs = np.diag(np.sign(np.diag(triangle)))
    return solve_triangular(triangle, signs[:, -count:]) / np.sqrt(count)
