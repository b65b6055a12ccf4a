"""Whom an estimand is about: single rows, or averages over a population."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import thin
from gantr_pymc.data import Design, Rows, Sample
from gantr_pymc.data.assumptions import Assumptions
from gantr_pymc.data.columns import Frame, as_frame, as_numbers, per_row, read_columns, select
from gantr_pymc.data.labels import as_categories, crossed_names, find_levels
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.data.subject_checks import refuse_uneven_weights
from gantr_pymc.guards.limits import MAX_ROWS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows, warn
from gantr_pymc.outcomes.curves import Reduction, StateCurves
from gantr_pymc.results.estimand.averaging import Population
from gantr_pymc.results.estimand.contrasts import SUBGROUP
from gantr_pymc.results.estimand.numeric_grids import NumericGrid

# More levels than this suggest a continuous column. The cap on settings guards time and memory.
_MOST_LEVELS, _MOST_SETTINGS = 20, 10_000
# So many rows are enough to tell that one column is the product of two others.
_ROWS_COMPARED = 200

#: A column, or several to cross.
type By = str | Sequence[str]
type Subjects = Frame | Standardisation


class Groups(NamedTuple):
    """The subjects or averages that an estimand is about.

    ``spans``, (2, group), is each one's follow-up. Both functions take positions among the
    ``labels``. They are as `StateCurves.reduced` and `StateCurves.mean`.
    """

    labels: pd.Index
    described: str
    spans: np.ndarray
    reduced: Callable[[np.ndarray, bool, Reduction], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    grid: NumericGrid | None


def find_groups(
    curves: StateCurves, newdata: Subjects, times: np.ndarray, assumed: Assumptions
) -> Groups:
    """Each row of a data frame, or each average of a standardisation, with its curves."""
    sample = curves.posterior.model.sample
    if not isinstance(newdata, Standardisation):
        rows, frame = sample.read_new(newdata), as_frame(newdata)
        settings = frame.loc[:, frame.columns.isin(sample.design.inputs)]
        assumed = assumed.resolved(sample, settings)
        rows = assumed.applied(sample, rows, frame)
        return Groups(
            rows.index.to_flat_index().rename(rows.index.name or "subject"),
            assumed.qualifier + _new_groups(sample.design, rows),
            sample.follow_up.of_rows(rows),
            lambda some, given, reduce: curves.reduced(rows[some], times, given, reduce),
            lambda some: curves.mean(rows[some], times),
            NumericGrid.find(settings, sample.frame) if len(rows) == len(frame) else None,
        )
    assumed = assumed.resolved(sample, newdata.compared(sample))
    labels, populations, spans = newdata.resolve(sample, assumed)
    averages = cache(lambda: [x for each in populations for x in each.averages(curves, times)])

    def reduced(some: np.ndarray, given: bool, reduce: Reduction) -> np.ndarray:
        return np.stack([reduce(curves.reading(averages()[at].draws(), given)) for at in some], 1)

    def mean(some: np.ndarray) -> np.ndarray:
        return np.array([averages()[at].at_mode() for at in some])

    new = _new_groups(sample.design, *(rows for each in populations for rows in each.variants))
    grid = NumericGrid.find(newdata.table(sample, labels), sample.frame)
    described = f"{assumed.qualifier}, {newdata.describe(sample)}{new}"
    return Groups(labels, described, spans, reduced, mean, grid)


def _new_groups(design: Design, *parts: Rows) -> str:
    """For a title, so that a misspelt group does not pass for a known one."""
    found = ""
    for at, effect in enumerate(design.random_effects):
        if effect.slope:
            continue
        codes = np.concatenate([rows.groups[:, at] for rows in parts if rows.groups is not None])
        new = len(np.unique(codes[codes < ANY_GROUP]))
        if new:
            found += f", with {new} new {'group' if new == 1 else 'groups'} of {effect.name}"
        if (codes == ANY_GROUP).all() and not effect.is_frailty:
            found += f", over all groups of {effect.name}"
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
        if sample.changes:
            whom += " while they were at risk" if self.over is None else " as they were at entry"
        if self.by or self.subgroups:
            whom += f" within each {by_label(self.by or SUBGROUP)}"
        crossed = [reads for reads in design.reads.values() if reads & self.settings.keys()]
        alike = [name for name in self.subgroups if not any(name in each for each in crossed)]
        if crossed and alike:
            whom += f" (the model has no interaction with {', '.join(alike)})"
        return f"averaged over {whom}"

    def compared(self, sample: Sample) -> pd.DataFrame:
        """The values of the columns that are set, or else of those that make the groups."""
        if not self.settings:
            return sample.frame.filter([self.by] if isinstance(self.by, str) else self.by or [])
        values = {name: _values(name, given, sample) for name, given in self.settings.items()}
        return pd.DataFrame({name: pd.Series(each) for name, each in values.items()})

    def resolve(
        self, sample: Sample, assumed: Assumptions
    ) -> tuple[pd.Index, list[Population], np.ndarray]:
        """A label for each average, the populations, and each average's follow-up, (2, average)."""
        frame = sample.frame if self.over is None else self.over
        frozen = [name for name in sample.follow_events if name not in self.settings]
        if frozen and (self.settings or self.over is not None):
            raise ValueError(
                f"{listing(frozen)} changes at a subject's own events, and could not follow them "
                "here. For a population, fit a model without it. Or else set its value too."
            )
        warn_of_products(sample, self.settings)
        weights = self._read_weights(frame, sample)
        if self.over is not None:
            first = sample.first_rows(self.over)
            frame, weights = frame.iloc[first], weights[first]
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
            rows = sample.with_first_states(
                sample.design.encode(used), None if self.over is None else frame
            )
            variants.append(assumed.applied(sample, sample.as_population(rows, values), used))
        names = _labels(combinations) if values else ["All"]
        labels = pd.Index(names, name=", ".join(values) or "group")
        if self.over is None:
            whole = Population.sampled(sample, variants, weights)
        else:
            whole = Population(variants, weights)
        parts = self._parts(frame, sample)
        parts = {level: rows for level, rows in parts.items() if weights[rows].any()}
        populations = [whole.part(rows) for rows in parts.values()]
        pairs = zip(populations, parts.values(), strict=True)
        spans = np.hstack([_follow_up(sample, *pair) for pair in pairs])
        if self.by is not None or self.subgroups:
            outer = pd.Index(list(parts), name=by_label(self.by or SUBGROUP))
            labels = pd.MultiIndex.from_product([outer, labels]) if values else outer
        return labels, populations, spans

    def table(self, sample: Sample, labels: pd.Index) -> pd.DataFrame:
        """The values that are set, and any subgroup, for each of the ``labels`` of `resolve`."""
        values = [_values(name, given, sample) for name, given in self.settings.items()]
        once = [*itertools.product(*values)]
        table = pd.DataFrame(once * (len(labels) // len(once)), columns=[*self.settings])
        if values and labels.nlevels > 1:
            table[f"observed {labels.names[0]}"] = labels.get_level_values(0).astype(str)
        return table

    def _parts(self, frame: pd.DataFrame, sample: Sample) -> dict[Hashable, np.ndarray]:
        if self.by is not None:
            return split_by(frame, self.by, _MOST_LEVELS)
        parts = {"All": np.arange(len(frame))}
        for name in self.subgroups:
            levels = split_by(frame, name, _MOST_LEVELS)
            parts |= {f"{name} = {level}": rows for level, rows in levels.items()}

        def count(rows: np.ndarray) -> int:
            return sample.outcome[rows].headcount if self.over is None else len(rows)

        return {f"{label} (n = {count(rows)})": rows for label, rows in parts.items()}

    def _read_weights(self, frame: pd.DataFrame, sample: Sample) -> np.ndarray:
        if self.weights is None:
            return sample.outcome.weights if self.over is None else np.ones(len(frame))
        given = per_row("weights", self.weights, frame).to_frame()
        weights = as_numbers(read_columns(given, "Give every row a weight.").iloc[:, 0]).to_numpy()
        refuse_rows(weights < 0, frame.index, "The weight is negative", "Give zero or more.")
        if sample.id and sample.id in frame:
            refuse_uneven_weights(select(frame, [sample.id])[sample.id], weights)
        if not weights.any():
            raise ValueError("There is nobody to average over. Give rows with weights above zero.")
        return weights


def _follow_up(sample: Sample, population: Population, members: np.ndarray) -> np.ndarray:
    """Each variant's span of follow-up, (2, variant), cut to that of its training ``members``."""
    follow_up, weights = sample.follow_up, population.weights
    spans = np.array([follow_up.of_average(rows, weights) for rows in population.variants])
    if population.sample is None:
        return spans.T
    start, end = follow_up.of_subgroup(members)
    if population.changes:  # only the rows at risk count, so any that reach a time will do
        each = np.array([follow_up.of_rows(rows) for rows in population.variants])
        spans = np.column_stack([each[:, 0].min(axis=1), each[:, 1].max(axis=1)])
    return np.array([np.maximum(spans[:, 0], start), np.minimum(spans[:, 1], end)])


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
        The population, which then counts as fixed. With ``id=``, each subject counts once, with the
        covariates of its first row. By default it is the population that the training subjects were
        sampled from: intervals include that sampling, and late entry and covariates that change
        are allowed for.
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


def warn_of_products(sample: Sample, names: Collection[str]) -> None:
    """Warn of a covariate that was made by multiplying one of these, and will not follow it."""
    numbers = sample.frame[[*sample.design.formula.covariates]].select_dtypes(["number", "bool"])
    numbers = numbers.iloc[thin(len(numbers), _ROWS_COMPARED)].astype(float)
    for name in numbers.columns.intersection([*names]):
        products = numbers.mul(numbers[name], axis=0)
        for made in numbers.columns.difference([*names]):
            alike = np.isclose(products.drop(columns=made), numbers[[made]]).all(axis=0)
            if alike.any() and numbers[made].any():
                other = numbers.columns.drop(made)[alike.argmax()]
                warn(
                    f"{made!r} is {name} times {other}, but stays as it is while {name} is set. "
                    f"Write I({name} * {other}) in the formula in its place."
                )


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
    levels = _labels(crossed)
    if len(levels) > most:
        raise ValueError(
            f"{by!r} has {len(levels)} values, and this can show {most} groups. "
            "Add a coarser column to the data, with pd.qcut for instance."
        )
    return {level: np.flatnonzero(member == at) for at, level in enumerate(levels)}


def _labels(combinations: Sequence[Sequence[Any]]) -> list[Any]:
    """One column's values as they are, or else a name for each combination."""
    if len(combinations[0]) == 1:
        return [value for (value,) in combinations]
    return crossed_names(combinations)


def _values(name: str, given: Sequence[Any] | None, sample: Sample) -> Sequence[Any]:
    if name in sample.design.formula.initial_columns and name not in sample.design.inputs:
        raise ValueError(f"{name!r} holds states. To start everyone in one, ask with entering=.")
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
    levels = find_levels(read_columns(sample.seen(name).to_frame(), "")[name])
    if len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"{name!r} has {len(levels)} values. Say which to set, "
            f"as in standardise({{{name!r}: [{levels[0]!r}, {levels[-1]!r}]}})."
        )
    return levels
