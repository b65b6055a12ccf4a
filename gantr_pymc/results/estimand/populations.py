"""Whom an estimand is about: single rows, or averages over a population."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.core.posterior import Posterior, Reduction
from gantr_pymc.data import Design, Rows, Sample
from gantr_pymc.data.columns import (
    Frame,
    as_categories,
    as_frame,
    as_numbers,
    find_levels,
    per_row,
    read_columns,
    select,
)
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.guards.limits import MAX_ROWS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows, warn
from gantr_pymc.results.estimand.condensing import condense

_MOST_LEVELS, _MOST_SETTINGS = 20, 10_000

#: A column, or several to cross.
type By = str | Sequence[str]
type Subjects = Frame | Standardisation


class Groups(NamedTuple):
    """The subjects or averages that an estimand is about.

    Both functions take positions among the ``labels``. ``reduced`` is as `Posterior.reduced`, and
    ``log_mean`` gives the logarithm of `Posterior.mean`, (group, time).
    """

    labels: pd.Index
    described: str
    strata: np.ndarray
    reduced: Callable[[np.ndarray, Reduction], np.ndarray]
    log_mean: Callable[[np.ndarray], np.ndarray]


def find_groups(posterior: Posterior, newdata: Subjects, times: np.ndarray) -> Groups:
    """Each row of a data frame, or each average of a standardisation, with its curves."""
    if not isinstance(newdata, Standardisation):
        rows = posterior.model.sample.read_new(newdata)
        return Groups(
            rows.index.to_flat_index().rename(rows.index.name or "subject"),
            _unseen_groups(posterior.model.sample.design, rows),
            rows.strata,
            lambda some, reduce: posterior.reduced(rows[some], times, reduce),
            lambda some: np.log(posterior.mean(rows[some], times)),
        )
    labels, populations = newdata.resolve(posterior.model.sample)
    averages = []
    for variants, weights in populations:
        kept, shares = condense(posterior, variants, weights, times)
        averages += [(rows[kept], shares, times) for rows in variants]
    return Groups(
        labels,
        f", {newdata.describe(posterior.model.sample)}"
        + _unseen_groups(posterior.model.sample.design, *(rows for rows, _, _ in averages)),
        np.concatenate([rows.strata for rows, _, _ in averages]),
        lambda some, reduce: np.stack(
            [reduce(np.log(posterior.average(*averages[at]))) for at in some], axis=1
        ),
        lambda some: np.log([posterior.average_mean(*averages[at]) for at in some]),
    )


def _unseen_groups(design: Design, *parts: Rows) -> str:
    """For a title, so that a misspelt group does not pass for a known one."""
    found = ""
    for at, effect in enumerate(design.random_effects):
        codes = np.concatenate([rows.groups[:, at] for rows in parts if rows.groups is not None])
        new = len(np.unique(codes[codes < ANY_GROUP]))
        found += f", with {new} new group{'s' * (new > 1)} of {effect.name}" * (new > 0)
        averaged = (codes == ANY_GROUP).all() and not effect.personal
        found += f", over all groups of {effect.name}" * bool(averaged)
    return found


@dataclass(frozen=True, eq=False)
class Standardisation:
    """A request for curves averaged over a population. `standardise` makes one."""

    settings: dict[str, Sequence[Any] | None]
    over: pd.DataFrame | None
    by: By | None
    weights: str | ArrayLike | None
    subgroups: Sequence[str] = ()

    def describe(self, sample: Sample) -> str:
        """Whom the average is over, in words, and where subgroups must look alike."""
        design, unit = sample.design, "subjects" if sample.id else "rows"
        count = 0 if self.over is None else len(sample.first_rows(self.over))
        whom = f"the training {unit}" if self.over is None else f"{count:,} {unit}"
        whom += " as they were at entry" * sample.changes
        within = by_label(self.by) if self.by else "subgroup" * bool(self.subgroups)
        crossed = [reads for reads in design.reads.values() if reads & self.settings.keys()]
        alike = [name for name in self.subgroups if not any(name in each for each in crossed)]
        caveat = (
            f" (the model has no interaction with {', '.join(alike)})" if crossed and alike else ""
        )
        return f"averaged over {whom}" + f" within each {within}" * bool(within) + caveat

    def resolve(self, sample: Sample) -> tuple[pd.Index, list[tuple[list[Rows], np.ndarray]]]:
        """A label for each average, and each population's rows under each setting, with weights."""
        frame = sample.frame if self.over is None else self.over
        if frozen := [name for name in sample.follow_events if name not in self.settings]:
            warn(
                f"{listing(frozen)} changes at a subject's own events, and this holds it as it was "
                "at entry. For the mean count in a population, fit a model without it."
            )
        first = sample.first_rows(self.over)
        frame, weights = frame.iloc[first], self._read_weights(frame, sample)[first]
        values = {name: _values(name, given, sample) for name, given in self.settings.items()}
        count = math.prod(map(len, values.values()))
        refuse_over(count * len(frame), MAX_ROWS * 5, "rows to average", "Set fewer values.")
        refuse_over(count, _MOST_SETTINGS, "settings", "Set fewer values.")
        combinations = list(itertools.product(*values.values()))
        used = frame[[name for name in frame.columns if name in sample.design.inputs]].copy()
        variants = []
        for one in combinations:
            for name, value in zip(values, one, strict=True):
                used[name] = value
            rows = sample.design.encode(used)
            variants.append(rows if sample.id in values else sample.as_population(rows))
        names = [
            one[0] if len(one) == 1 else ", ".join(map(str, one)) or "All" for one in combinations
        ]
        labels = pd.Index(names, name=", ".join(values) or "group")
        if self.by is None and not self.subgroups:
            return labels, [(variants, weights)]

        parts = self._parts(frame, sample)
        parts = {level: rows for level, rows in parts.items() if weights[rows].any()}
        populations = [([v[at] for v in variants], weights[at]) for at in parts.values()]
        outer = pd.Index(list(parts), name=by_label(self.by or "subgroup"))
        return (pd.MultiIndex.from_product([outer, labels]) if values else outer), populations

    def _parts(self, frame: pd.DataFrame, sample: Sample) -> dict[Hashable, np.ndarray]:
        if self.by is not None:
            return split_by(frame, self.by, _MOST_LEVELS)
        parts = {"All": np.arange(len(frame))}
        for name in self.subgroups:
            levels = split_by(frame, name, _MOST_LEVELS)
            parts |= {f"{name} = {level}": rows for level, rows in levels.items()}
        counts = sample.subjects.outcome.weights if self.over is None else np.ones(len(frame), int)
        return {f"{label} (n = {counts[rows].sum()})": rows for label, rows in parts.items()}

    def _read_weights(self, frame: pd.DataFrame, sample: Sample) -> np.ndarray:
        if self.weights is None:
            return sample.outcome.weights if self.over is None else np.ones(len(frame))
        given = per_row("weights", self.weights, frame).to_frame()
        weights = as_numbers(read_columns(given, "Give every row a weight.").iloc[:, 0]).to_numpy()
        refuse_rows(weights < 0, frame.index, "The weight is negative", "Give zero or more.")
        if not weights.any():
            raise ValueError("There is nobody to average over. Give rows with weights above zero.")
        return weights


def standardise(
    setting: str | Mapping[str, Any] | None = None,
    *,
    over: Frame | None = None,
    by: By | None = None,
    weights: str | ArrayLike | None = None,
    subgroups: By = (),
) -> Standardisation:
    """Ask for the mean of a population's curves. Pass the result in place of ``newdata``.

    Parameters
    ----------
    setting : str or dict, optional
        A covariate to set, for everyone, to each of its levels in turn; or a dict from
        covariates to the values to set. Without it, the rows are averaged as they are.
    over : DataFrame, optional
        The population. By default it is the training rows, with their weights. With ``id=``, each
        subject counts once, with the covariates of its first row.
    by : str or list of str, optional
        A column, or several to cross. Each level gets its own averages, over its own rows.
    weights : str or array_like, optional
        Each row's share of the population, or the name of a column of them.
    subgroups : str or list of str, optional
        In place of ``by``: everyone, and then the levels of each of these columns in turn. The
        plot of a contrast is then a subgroup forest.

    Examples
    --------
    >>> both_arms = standardise("arm")
    >>> two_ages_in_each_sex = standardise({"age": [50, 70]}, by="sex")
    """
    over = None if over is None else as_frame(over)
    subgroups = [subgroups] if isinstance(subgroups, str) else list(subgroups)
    if subgroups and by is not None:
        raise ValueError("Give by= to cross columns, or subgroups= to take them in turn, not both.")
    if isinstance(setting, str):
        return Standardisation({setting: None}, over, by, weights, subgroups)
    if setting is not None and not isinstance(setting, Mapping):
        raise ValueError(
            'Name the covariate to set, as in standardise("arm") or standardise({"age": [50, 70]}).'
            " A population goes in over=."
        )
    settings = {
        name: list(values) if pd.api.types.is_list_like(values) else [values]
        for name, values in (setting or {}).items()
    }
    return Standardisation(dict(settings), over, by, weights, subgroups)


def by_label(by: By) -> str:
    """The name of a grouping."""
    return by if isinstance(by, str) else ", ".join(map(str, by))


def split_by(frame: pd.DataFrame, by: By, most: int) -> dict[Hashable, np.ndarray]:
    """The positions of the rows at each level of a column, or each combination that occurs."""
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not names or len(set(names)) < len(names):
        raise ValueError(f"by must be a column's name, or a list of different names, not {by!r}.")
    columns = [x for _, x in read_columns(select(frame, names), "Every row needs a group.").items()]
    values = [find_levels(column) for column in columns]
    codes = [as_categories(*pair).array.codes for pair in zip(columns, values, strict=True)]
    combinations, member = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    crossed = [[own[at] for own, at in zip(values, one, strict=True)] for one in combinations]
    levels = [each[0] if len(each) == 1 else ", ".join(map(str, each)) for each in crossed]
    if len(levels) > most:
        raise ValueError(
            f"{by!r} has {len(levels)} values, and this can show {most} groups. "
            "Add a coarser column to the data, with pd.qcut for instance."
        )
    return {level: np.flatnonzero(member == at) for at, level in enumerate(levels)}


def _values(name: str, given: Sequence[Any] | None, sample: Sample) -> Sequence[Any]:
    if name not in sample.design.inputs:
        raise ValueError(
            f"Setting {name!r} would change nothing, since it is not among the model's "
            f"covariates: {listing(sample.design.inputs, 40) or 'it has none'}. "
            "For averages within its levels, use by=."
        )
    if given is not None:
        if len(set(given)) < max(len(given), 1):
            raise ValueError(f"Give one or more different values of {name!r}, not {given}.")
        return given
    levels = find_levels(read_columns(select(sample.frame, [name]), "")[name])
    if len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"{name!r} has {len(levels)} values. Say which to set, "
            f"as in standardise({{{name!r}: [{levels[0]!r}, {levels[-1]!r}]}})."
        )
    return levels
