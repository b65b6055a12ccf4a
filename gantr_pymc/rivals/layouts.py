"""Which rows meet which times: in pairs for a likelihood, or each with all for curves.

A distribution is written once, from what it knows of each row and of each time, and a layout joins
the two. Curves then do a time's work once for all rows, and a row's once for all times.
"""

from dataclasses import dataclass

import pytensor.tensor as pt

from gantr_pymc.backend.graphs import Tensor


@dataclass(frozen=True)
class Paired:
    """Each time has its own row, and results are (time,)."""

    row: Tensor
    time: Tensor

    def own(self, values: Tensor) -> Tensor:
        """The rows' values, (row,) or (row, k), shaped to broadcast against the times."""
        return values[self.row].T

    def pick(self, table: Tensor, column: Tensor) -> Tensor:
        """From a table, (row, k), each time's column."""
        return table.ravel()[self.row * table.shape[1] + column]  # compiles to a plain loop

    def blend(self, table: Tensor, sums: Tensor, column: Tensor, *weights: Tensor) -> Tensor:
        """(table @ sums)[column] + sum_j weights[j] table[column + j], for each time's row."""
        near = (each * self.pick(table, column + step) for step, each in enumerate(weights))
        return pt.add(self.pick(pt.dot(table, sums), column), *near)


@dataclass(frozen=True)
class Crossed:
    """Every row meets every time, and results are (row, time). The methods are `Paired`'s."""

    time: Tensor

    def own(self, values: Tensor) -> Tensor:
        return values[..., None]

    def pick(self, table: Tensor, column: Tensor) -> Tensor:
        # Indexing would leave the times outermost in memory, and slow all that follows.
        return pt.dot(table, _one_hot(table, column))

    def blend(self, table: Tensor, sums: Tensor, column: Tensor, *weights: Tensor) -> Tensor:
        near = (each * _one_hot(table, column + step) for step, each in enumerate(weights))
        return pt.dot(table, pt.add(sums[:, column], *near))


type Layout = Paired | Crossed


def _one_hot(table: Tensor, column: Tensor) -> Tensor:
    """Indicators of each time's column: (k, time)."""
    return pt.eq(pt.arange(table.shape[1])[:, None], column).astype("float64")
