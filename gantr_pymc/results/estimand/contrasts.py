"""Which groups a contrast sets against which, and what it calls each pair."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gantr_pymc.guards.messages import listing

#: The name of the groups of ``standardise(subgroups=...)``, whose labels read ``column = level``.
SUBGROUP = "subgroup"


class Pairs(NamedTuple):
    """The positions of some groups and of their references, and a label for each pair."""

    others: np.ndarray
    bases: np.ndarray
    labels: pd.Index


def pair_groups(
    groups: pd.Index, sign: str, group: Hashable, reference: Hashable, across: bool
) -> Pairs:
    """Pairs within each subgroup or, for an interaction, ``across`` the subgroups."""
    nested = isinstance(groups, pd.MultiIndex)
    level = 0 if across else groups.nlevels - 1
    compared = groups.get_level_values(level)
    held = groups.get_level_values(1 - level) if nested else np.zeros(len(groups), int)
    blocks = pd.factorize(np.asarray(held, object))[0]
    if across and compared.name == SUBGROUP and group is None and reference is None:
        # Levels of different columns overlap, so each is set against its own column's first.
        columns = pd.factorize(compared.str.partition(" = ").get_level_values(0))[0]
        blocks += columns * len(groups)
    bases = np.unique(blocks, return_index=True)[1]
    if reference is not None or not across:
        bases = _find(compared, compared[0] if reference is None else reference, blocks)
    others = np.arange(len(groups)) if group is None else _find(compared, group, blocks)
    others = np.setdiff1d(others, bases)
    if not len(others):
        mend = 'Give more rows, or standardise("column").'
        if across:
            mend = 'For an interaction, ask for standardise("arm", by="sex").'
        raise ValueError(
            f"A contrast needs two different groups, and there are {listing(compared.unique())}. "
            + mend
        )
    bases = bases[pd.Index(blocks[bases]).get_indexer(blocks[others])]
    form = "({}) {} ({})" if across and not nested else "{} {} {}"
    pairs = zip(compared[others], compared[bases], strict=True)
    labels = pd.Index([form.format(one, sign, base) for one, base in pairs], name=compared.name)
    if nested:
        levels = [labels, held[others]]
        labels = pd.MultiIndex.from_arrays(levels if across else levels[::-1])
    return Pairs(others, bases, labels)


def _find(labels: pd.Index, label: Any, blocks: np.ndarray) -> np.ndarray:
    """The label's one position within each block."""
    found = np.flatnonzero([each == label for each in labels])
    if not len(found):
        known = listing(labels.unique(), 20)
        raise ValueError(f"There is no group {label!r}. Choose from {known}.")
    if len(found) != len(np.unique(blocks)):
        raise ValueError(f"{len(found)} rows have the label {label!r}. Give them distinct labels.")
    return found
