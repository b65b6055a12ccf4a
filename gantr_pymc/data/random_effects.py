"""Who belongs to which group of a random effect, in the training rows and in new ones."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from gantr_pymc.data.columns import as_labels, select
from gantr_pymc.data.labels import crossed_names, find_labels, fold_codes, refuse_lookalikes
from gantr_pymc.guards.limits import MAX_GROUPS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows

#: In place of a group's name, this asks for the average over the population of groups.
AVERAGED = "(averaged)"
#: Its code. Known groups count up from zero, and new ones have codes below this.
ANY_GROUP = -1
#: The label of the effect to expect in a group that was not fitted.
NEW_GROUP = "(new)"
_UNINFORMED = "so the data say nothing of how groups differ."


@dataclass(frozen=True, eq=False)
class RandomEffect:
    """One term ``(1 | g)``, or one slope of ``(1 + x | g)``.

    Attributes
    ----------
    columns : tuple of str
        A group is a combination of their values.
    combinations : MultiIndex
        Each training group's label in each of those columns.
    is_frailty : bool
        Whether the groups are the subjects, whose events recur.
    implied : bool
        Whether ``recurrent=True`` alone brought it. New rows are then always averaged over it.
    borrowed : bool
        Whether it is a multiple of the same subjects' effects on another hazard.
    slope : str
        The column of the design that it multiplies. An intercept has none, and comes first.
    unit : float
        Two standard deviations of that column, which for two equal arms is one.
    """

    columns: tuple[str, ...]
    combinations: pd.MultiIndex
    is_frailty: bool = False
    implied: bool = False
    borrowed: bool = False
    slope: str = ""
    unit: float = 1.0

    @property
    def name(self) -> str:
        """What stands after the bar, and for a slope what stands before it too."""
        group = ":".join(self.columns)
        return f"{self.slope} | {group}" if self.slope else group

    @cached_property
    def levels(self) -> pd.Index:
        """The training groups' names."""
        return pd.Index(crossed_names(self.combinations, ":"), dtype=object)

    def encode(self, frame: pd.DataFrame) -> NDArray[np.int64]:
        """Each row's position among the levels, `ANY_GROUP`, or a code that a new name decides."""
        if self.implied:
            return np.full(len(frame), ANY_GROUP)
        mend = f"Name a known group or a new one, or write gantr.AVERAGED, which is {AVERAGED!r}."
        members, groups = _read_groups(self.columns, frame, mend)
        pairs = zip(groups.levels, self.combinations.levels, groups.codes, strict=True)
        places = [find_labels(given, known)[codes] for given, known, codes in pairs]
        known = pd.MultiIndex.from_arrays(self.combinations.codes)
        codes = known.get_indexer(pd.MultiIndex.from_arrays(places)).astype(np.int64)
        if (new := codes < 0).any():
            names = np.array(crossed_names(groups, ":"), dtype=object)
            alike = new & _loosely(groups).isin(_loosely(self.combinations))
            fault = f"{self.name!r} has {listing(names[alike], 3)}, which is nearly a known group,"
            mend = "Spell it as in the training data, or give a new group another name."
            refuse_rows(alike[members], frame.index, fault, mend)
            codes[new] = [
                ANY_GROUP if AVERAGED in labels else _code(f"{self.name}={name}")
                for labels, name in zip(groups[new], names[new], strict=True)
            ]
        return codes[members]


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
    effects, members = [], []
    for columns in terms:
        codes, groups = _read_groups(columns, frame, mend)
        is_frailty = recurring is not None and (
            len(groups) == subjects == len(_read_groups((*{*columns, recurring},), frame, mend)[1])
        )
        if not is_frailty:
            _refuse_slips(columns, frame, len(groups), subjects)
        effects.append(RandomEffect(columns, groups, is_frailty))
        members.append(codes)
    if recurring and not any(each.is_frailty for each in effects):
        codes, groups = _read_groups((recurring,), frame, mend)
        effects.append(RandomEffect((recurring,), groups, is_frailty=True, implied=True))
        members.append(codes)
    for effect in effects:
        count, term = len(effect.combinations), f"(1 | {effect.name})"
        refuse_over(count, MAX_GROUPS, f"groups in {term}", "Fit a sample of them.")
        if count < 2:
            raise ValueError(f"{term} has one group, {_UNINFORMED}")
    return tuple(effects), members


def _refuse_slips(columns: tuple[str, ...], frame: pd.DataFrame, count: int, subjects: int) -> None:
    if count >= subjects:
        raise ValueError(f"(1 | {':'.join(columns)}) has a group for every subject, {_UNINFORMED}")
    for _, column in select(frame, columns).items():
        names = as_labels(column, "")
        refuse_lookalikes(names, case=not _are_keys(names.cat.categories.to_series()))


def _are_keys(names: pd.Series) -> bool:
    """Whether names that differ only in case look like keys in base 62, as 7Qx0a and 7Qx0A do.

    A slip of case nearly always gives a word in one case, with or without a capital.
    """
    twins = names[names.str.casefold().duplicated(keep=False)]
    tails = twins.str[1:]
    mixed = (tails != tails.str.lower()) & (tails != tails.str.upper()) & ~twins.str.contains(" ")
    return bool(mixed.mean() > 0.5)


def _read_groups(
    columns: tuple[str, ...], frame: pd.DataFrame, mend: str
) -> tuple[NDArray[np.int64], pd.MultiIndex]:
    """Each row's position among the combinations of labels that occur, and those in order."""
    parts = [as_labels(column, mend).array for _, column in select(frame, columns).items()]
    codes = np.column_stack([each.codes for each in parts])
    members = pd.DataFrame(codes).groupby([*range(len(parts))]).ngroup().to_numpy(np.int64)
    first = np.unique(members, return_index=True)[1]
    return members, pd.MultiIndex([each.categories for each in parts], codes[first].T)


def _loosely(groups: pd.MultiIndex) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(groups.to_frame(index=False).astype(str).apply(fold_codes))


def _code(name: str) -> int:
    """Short enough to survive as a double."""
    digest = hashlib.sha256(name.encode(errors="replace")).digest()
    return ANY_GROUP - 1 - int.from_bytes(digest[:6])
