"""Groups that each get a baseline of their own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import Expression
from gantr_pymc.data.labels import as_categories, crossed_names, find_levels
from gantr_pymc.guards.limits import MAX_STRATA
from gantr_pymc.guards.messages import listing, refuse_rows


@dataclass(frozen=True)
class Strata:
    """The crossed levels of the arguments of ``strata()`` that occur in the training rows.

    Attributes
    ----------
    arguments : tuple of Expression
    states, levels : tuple
        What each argument learnt from the training rows, and its levels.
    combinations : tuple of tuple of int
        For each stratum, the position of its level in each argument.
    """

    arguments: tuple[Expression, ...]
    states: tuple[dict, ...]
    levels: tuple[list[Any], ...]
    combinations: tuple[tuple[int, ...], ...]

    @property
    def name(self) -> str:
        """The arguments, as written in the formula."""
        return ", ".join(argument.label for argument in self.arguments)

    @property
    def labels(self) -> tuple[str, ...]:
        """A label for each stratum."""
        return tuple(self._labels(self.combinations))

    def encode(self, plain: pd.DataFrame) -> NDArray[np.int64]:
        """Give the stratum of each row, or zeros if there are no strata."""
        if not self.arguments:
            return np.zeros(len(plain), dtype=np.int64)
        pairs = zip(self.arguments, self.states, strict=True)
        columns = [Evaluator(argument, plain, state).column() for argument, state in pairs]
        combinations = _combine(columns, self.levels)
        codes = pd.MultiIndex.from_tuples(self.combinations).get_indexer(combinations)
        unseen = self._labels(combinations[codes < 0].unique())
        fault = f"strata({self.name}) has the unknown combination {listing(unseen, 3)}"
        mend = f"Use one of the known strata: {listing(self.labels, 20)}."
        refuse_rows(codes < 0, plain.index, fault, mend)
        return codes.astype(np.int64)

    def _labels(self, combinations: Iterable[tuple[int, ...]]) -> list[str]:
        pairs = (zip(self.levels, each, strict=True) for each in combinations)
        return crossed_names([[levels[code] for levels, code in each] for each in pairs])


def learn_strata(
    arguments: tuple[Expression, ...], plain: pd.DataFrame, weights: NDArray[np.int64]
) -> Strata:
    """Find the strata of the training rows."""
    states: tuple[dict, ...] = tuple({} for _ in arguments)
    pairs = zip(arguments, states, strict=True)
    columns = [Evaluator(argument, plain, state, weights).column() for argument, state in pairs]
    for column in columns:
        fault = f"{column.name!r} is undefined"
        refuse_rows(column.isna(), plain.index, fault, "Give every row a stratum.")
    levels = tuple(map(find_levels, columns))
    combinations = tuple(_combine(columns, levels).unique().sort_values()) if columns else ()
    strata = Strata(arguments, states, levels, combinations)
    if len(combinations) > MAX_STRATA:
        raise ValueError(
            f"strata({strata.name}) has {len(combinations)} levels, and the limit is {MAX_STRATA}. "
            "Leave out an identifier, merge levels, or use the column as a covariate."
        )
    return strata


def _combine(columns: Sequence[pd.Series], levels: Sequence[list]) -> pd.MultiIndex:
    pairs = zip(columns, levels, strict=True)
    return pd.MultiIndex.from_arrays([as_categories(*pair).array.codes for pair in pairs])
