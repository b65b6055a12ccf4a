"""Who belongs to which group of a random effect, in the training rows and in new ones."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from gantr_pymc.data.columns import as_labels, fold_spelling, select
from gantr_pymc.guards.limits import MAX_GROUPS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows

#: In place of a group's name, this asks for the average over the population of groups.
AVERAGED = "(averaged)"
#: Its code. Known groups count up from zero, and new ones have codes below this.
ANY_GROUP = -1


@dataclass(frozen=True, eq=False)
class RandomEffect:
    """One term ``(1 | g)``.

    Attributes
    ----------
    columns : tuple of str
        A group is a combination of their values.
    levels : Index
        The training groups' names.
    personal : bool
        Whether the groups are the subjects, whose events recur.
    implied : bool
        Whether ``recurrent=True`` alone brought it. New rows are then always averaged over it.
    """

    columns: tuple[str, ...]
    levels: pd.Index
    personal: bool = False
    implied: bool = False

    @property
    def name(self) -> str:
        """What stands after the bar."""
        return ":".join(self.columns)

    def encode(self, frame: pd.DataFrame) -> NDArray[np.int64]:
        """Each row's position among the levels, `ANY_GROUP`, or a code that a new name decides."""
        if self.implied:
            return np.full(len(frame), ANY_GROUP)
        mend = f"Name a known group or a new one, or write gantr.AVERAGED, which is {AVERAGED!r}."
        labels = _read_groups(self.columns, frame, mend)
        names = labels.categories.to_series()
        codes = self.levels.get_indexer(names).astype(np.int64)
        if (codes < 0).any():
            alike = (codes < 0) & _loosely(names).isin(_loosely(self.levels.to_series())).to_numpy()
            fault = f"{self.name!r} has {listing(names[alike], 3)}, which is nearly a known group,"
            mend = "Spell it as in the training data, or give a new group another name."
            refuse_rows(alike[labels.codes], frame.index, fault, mend)
            codes[codes < 0] = [_code(f"{self.name}={name}") for name in names[codes < 0]]
        return codes[labels.codes]


class GroupTraits(NamedTuple):
    """Each group's number of subjects, (groups,), and their mean covariates, (groups, p).

    ``shared``, (p,), tells which covariates are the same for all the members of any group.
    """

    sizes: NDArray[np.float64]
    means: NDArray[np.float64]
    shared: NDArray[np.bool_]


def group_traits(
    effect: RandomEffect, codes: NDArray[np.int64], matrix: NDArray[np.float64], weights: NDArray
) -> GroupTraits:
    """The traits of groups whose subjects have these codes, covariates and weights."""
    count = len(effect.levels)
    members = sparse.csr_array((1.0 * weights, (codes, np.arange(len(codes)))), (count, len(codes)))
    sizes = members.sum(axis=1)
    means = members @ matrix / np.maximum(sizes, 1)[:, None]
    spread = np.abs(matrix - means[codes]).max(axis=0)
    return GroupTraits(sizes, means, spread <= 1e-9 * np.abs(matrix).max(axis=0))


def learn_random_effects(
    terms: Sequence[tuple[str, ...]],
    frame: pd.DataFrame,
    subjects: int,
    recurring: str | None,
    mend: str,
) -> tuple[tuple[RandomEffect, ...], list[NDArray[np.int64]]]:
    """The formula's random effects, one for the ``recurring`` subjects, and each row's groups."""
    implied = [(recurring,)] if recurring and (recurring,) not in terms else []
    effects, members = [], []
    for columns in [*terms, *implied]:
        labels = _read_groups(columns, frame, mend)
        effect = RandomEffect(
            columns, labels.categories, columns == (recurring,), columns in implied
        )
        count, term = len(effect.levels), f"(1 | {effect.name})"
        refuse_over(count, MAX_GROUPS, f"groups in {term}", "Fit a sample of them.")
        if count < 2 or (count >= subjects and not effect.personal):
            fault = "has one group" if count < 2 else "has a group for every subject"
            raise ValueError(f"{term} {fault}, so the data say nothing of how groups differ.")
        effects.append(effect)
        members.append(labels.codes.astype(np.int64))
    return tuple(effects), members


def _read_groups(columns: tuple[str, ...], frame: pd.DataFrame, mend: str) -> pd.Categorical:
    parts = [as_labels(column, mend) for _, column in select(frame, columns).items()]
    if len(parts) == 1:
        return parts[0]
    codes, crossed = pd.MultiIndex.from_arrays(parts).factorize(sort=True)
    return pd.Categorical.from_codes(codes, pd.Index(map(":".join, crossed), dtype=object))


def _loosely(names: pd.Series) -> pd.Series:
    """A spreadsheet drops the zeros from a code such as 007."""
    return fold_spelling(names).str.lstrip("0")


def _code(name: str) -> int:
    """Short enough to survive as a double."""
    if AVERAGED in name:
        return ANY_GROUP
    return (
        ANY_GROUP - 1 - int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:6])
    )
