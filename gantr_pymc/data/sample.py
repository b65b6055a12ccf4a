"""Checked training data, and the views of them that models and checks take."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data.coding import Coding, learn_coding
from gantr_pymc.data.columns import Frame, as_frame, select
from gantr_pymc.data.design import Design
from gantr_pymc.data.events import event_quantiles
from gantr_pymc.data.follow_up import FollowUp
from gantr_pymc.data.histories import first_rows, read_histories
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.random_effects import ANY_GROUP, GroupTraits, group_traits
from gantr_pymc.data.rows import Rows, distinct_rows, take_positions
from gantr_pymc.data.states import count_transitions, read_first_states, refuse_other_starts
from gantr_pymc.data.subjects import count_once, join_rows, neighbours, whole_follow_up
from gantr_pymc.data.times import per_year
from gantr_pymc.data.weights import for_likelihood, stabilised

#: Marks, in a frame's ``attrs``, rows to which a model's weights must not be carried over.
ONE_SUBJECT_EACH = "unweighted"


class Pooled(NamedTuple):
    """The distinct rows in order of time, and the position among them of each given row.

    A subject's rows that only continue one another are one row here. Any `Sample.outside` rows are
    among them.
    """

    outcome: Outcome
    rows: Rows
    inverse: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked training data.

    Attributes
    ----------
    formula : str
    frame : DataFrame
        A copy of the kept rows, with their index and all of the user's columns.
    columns : tuple of str
        The columns that the formula uses.
    outcome : Outcome
    design : Design
    rows : Rows
        The kept rows, encoded.
    dropped : int
        How many rows were left out for missing covariates.
    notes : tuple of str
        Sentences about effects that the data leave to the prior.
    weighting : str or bool
        The column of weights, or else whether any were given.
    missing : {"raise", "drop"}
    id : str, False or None
        The column that tells whose row each is. False says that the rows are separate people.
    given_weights : Series, optional
        Weights that were not a column, for every row that was given.
    terminal : str, optional
        As in `SurvivalModel`.
    sampling : bool
        Whether the weights are sampling weights.
    additions : dict
        The model's arguments among `additions.ADDITIONS`.
    outside : dict of str to Sample
        The rows of ``earlier`` and ``external``. They are in the likelihood, and in no population.
    imposed : dict
        In the sample of one transition, fixed values that its links to the others need.
    resolved : dict
        A saved model's `SurvivalModel.settings`, where today's defaults would give others.
    """

    formula: str
    frame: pd.DataFrame
    columns: tuple[str, ...]
    outcome: Outcome
    design: Design
    rows: Rows
    dropped: int
    notes: tuple[str, ...]
    weighting: str | bool = False
    missing: Literal["raise", "drop"] = "raise"
    id: str | Literal[False] | None = None
    given_weights: pd.Series | None = None
    terminal: str | None = None
    sampling: bool = False
    additions: Mapping[str, Any] = field(default_factory=dict)
    outside: Mapping[str, Sample] = field(default_factory=dict)
    imposed: Mapping[str, Any] = field(default_factory=dict)
    resolved: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def pooled(self) -> Pooled:
        """Identical rows merged: less work, and the same arithmetic in any order of the rows."""
        outcome, opening, joined = self.spells
        others = [each.pooled for each in self.outside.values()]
        outcome = Outcome.stacked([outcome, *(each.outcome for each in others)])
        rows = Rows.stacked([self.rows[opening], *(each.rows for each in others)])
        first, inverse = distinct_rows(outcome, rows)
        weights = np.bincount(inverse, outcome.weights).astype(outcome.weights.dtype)
        repeats = (
            None if outcome.repeats is None else np.bincount(inverse, outcome.repeats).astype(int)
        )
        outcome = replace(outcome[first], weights=weights, repeats=repeats, subject=None)
        return Pooled(outcome, rows[first], inverse[joined])

    @cached_property
    def spells(self) -> tuple[Outcome, NDArray[np.intp], NDArray[np.intp]]:
        """`join_rows` of the sample's own rows, with the weights that the likelihood gives them."""
        outcome, opening, places = join_rows(self.outcome, self.rows)
        if self.sampling and outcome.events:
            outcome = for_likelihood(outcome, self.rows[opening])
        return outcome, opening, places

    def for_tests(self, outcome: Outcome, rows: Rows) -> Outcome:
        """Its rows or its pooled ones, with weights that a test may take for counts."""
        return stabilised(outcome, rows).tempered() if self.sampling else outcome

    @cached_property
    def individual(self) -> Sample:
        """The same without any external counts, which pilots cannot read."""
        others = {name: each for name, each in self.outside.items() if name != "external"}
        return self if len(others) == len(self.outside) else replace(self, outside=others)

    def seen(self, name: str) -> pd.Series:
        """A covariate's values in these rows and in any earlier ones."""
        frames = [self.frame, self.additions.get("earlier")]
        return pd.concat([select(each, [name])[name] for each in frames if each is not None])

    def year(self, stated: str | None) -> float:
        """A year in the unit of the times, which a user may state unless something else does."""
        table = self.design.background
        known = (table.time_unit if table else None) or self.outcome.time_unit
        if stated and known not in (None, stated):
            raise ValueError(f"The data's times are in {known}, and not {stated}. Omit time_unit=.")
        return per_year(stated or known)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The weights by which covariates are summarised. See `count_once`."""
        return count_once(self.outcome, select(self.frame, self.design.inputs))

    @cached_property
    def subjects(self) -> Sample:
        """One row for each subject: its first, and the outcome from there to the end of its last.

        Unless the sample `is_dynamic`, that is the same data.
        """
        if not self.id:
            return self
        outcome, first = whole_follow_up(self.outcome)
        index = pd.Index(select(self.frame, [self.id])[self.id].iloc[first])
        rows = replace(self.rows[first], index=index)
        return replace(self, frame=self.frame.iloc[first], outcome=outcome, rows=rows, id=False)

    def first_rows(self, frame: pd.DataFrame | None) -> NDArray[np.intp]:
        """The position of each subject's first row, in new rows or by default in these."""
        if frame is None:
            return whole_follow_up(self.outcome)[1] if self.id else np.arange(len(self.rows))
        if not self.id or self.id not in frame:
            return np.arange(len(frame))
        return first_rows(frame, self.id, self.design.formula, self.outcome)

    @cached_property
    def changes(self) -> bool:
        """Whether any subject's covariates change."""
        if not self.id:
            return False
        first = self.subjects.rows.identity()[self.outcome.owner]
        return bool((self.rows.identity() != first)[self.outcome.informative].any())

    @cached_property
    def follow_events(self) -> list[str]:
        """The covariates that mostly change at a subject's own events, as a count of them does."""
        if not (self.outcome.recurrent and self.changes):
            return []
        earlier, later = neighbours(self.outcome, self.outcome.informative)
        codes = {k: pd.factorize(x)[0] for k, x in select(self.frame, self.design.inputs).items()}
        ended = self.outcome.event[earlier]
        at_events = {name: ended[x[earlier] != x[later]] for name, x in codes.items()}
        return [name for name, each in at_events.items() if each.sum() > len(each) / 2]

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether events recur, or any subject has a gap or a covariate that changes."""
        joined = join_rows(self.outcome, self.rows)[0]
        spells = np.bincount(joined.owner, joined.informative)
        return self.outcome.recurrent or bool((spells > 1).any())

    def by_subject(self, terms: np.ndarray) -> np.ndarray:
        """Add up terms (..., row) of a likelihood, in which each row has that of its pooled row."""
        if not self.id:
            return terms
        _, opening, _ = join_rows(self.outcome, self.rows)
        owners = self.outcome.owner[opening]
        return np.add.reduceat(terms[..., opening], np.unique(owners, return_index=True)[1], -1)

    @property
    def needs(self) -> list[str]:
        """What a model's likelihood must provide for, by the names that it has in a formula."""
        parts = self.rows.groups, self.rows.loadings, self.rows.offset, self.outcome.lower
        names = "(1 | group)", "(1 + x | group)", "offset()", "Interval()"
        found = [name for name, part in zip(names, parts, strict=True) if part is not None]
        return found + [
            f"{name}=" for name in (*["sampling_weights"] * self.sampling, *self.additions)
        ]

    def describe(self) -> list[str]:
        """Lines about the data, for printing."""
        outcome = self.outcome.unweighted()
        data = f"{len(outcome)} rows"
        if outcome.headcount != len(outcome):
            data += f" for {outcome.headcount} subjects"
        data += f", {outcome.events} {'recurrent events' if outcome.recurrent else 'events'}"
        if outcome.lower is not None:
            data += f" of which {outcome.weights @ outcome.interval_censored} are in intervals"
        data += f", {outcome.label} from {outcome.origin:g} to {outcome.end:g}"
        if self.dropped:
            data += f"; {self.dropped} incomplete rows dropped"
        effects = [f"{each.name}, {len(each.levels)} groups" for each in self.design.random_effects]
        lines = [f"Data: {data}", *(f"Random effect: {each}" for each in effects)]
        if self.sampling:
            weights = self.outcome.weights[self.first_rows(None)]
            size = weights.sum() ** 2 / (weights @ weights)
            lines.append(f"Sampling weights: worth {size:.0f} subjects, by Kish's formula")
        lines += [f"{name.capitalize()}: {x}" for name, x in self.stated_additions().items()]
        if self.design.formula.kind == "States" and outcome.causes:
            table = count_transitions(outcome).to_string().splitlines()
            lines += ["Transitions:", *(f"  {line}".rstrip() for line in table)]
        return lines

    def stated_additions(self) -> dict[str, str]:
        """Each of the `additions` in a few words."""
        found = {name: str(each) for name, each in self.additions.items()}
        if "earlier" in found:
            found["earlier"] = f"{len(self.additions['earlier'])} rows"
        if counts := self.outside.get("external"):
            found["external"] = (
                f"{len(self.additions['external'])} rows of counts from {counts.outcome.origin:g} "
                f"to {counts.outcome.end:g}, with {counts.outcome.events} deaths"
            )
        return found

    def as_population(self, rows: Rows, chosen: Container[str] = ()) -> Rows:
        """The rows as standing for others like them, unless the subject's column was ``chosen``."""
        effects = self.design.random_effects
        is_frailty = [each.is_frailty and each.columns[-1] not in chosen for each in effects]
        if rows.groups is None or not any(is_frailty):
            return rows
        return replace(rows, groups=np.where(is_frailty, ANY_GROUP, rows.groups))

    def with_first_states(self, rows: Rows, frame: pd.DataFrame | None) -> Rows:
        """Encoded rows with their states at the origin: a ``frame``'s, or else these subjects'."""
        formula, table = self.design.formula, self.outcome.transitions
        if frame is not None and self.rows.state is None and formula.initial_columns:
            refuse_other_starts(formula, table, frame.iloc[self.first_rows(frame)])
        if frame is None or self.rows.state is None:
            return replace(rows, state=self.rows.state)
        states = read_first_states(formula, table, frame)
        if self.id and self.id in frame:  # later rows are in later states
            subject, first = pd.factorize(frame[self.id])[0], self.first_rows(frame)
            states = states[first][np.argsort(subject[first])][subject]
        return replace(rows, state=states)

    def read_new(self, newdata: Frame) -> Rows:
        """Encode the subjects to predict for. With ``id=``, each may have a history of rows."""
        frame = as_frame(newdata)
        rows = self.with_first_states(self.design.encode(frame), frame)
        if not self.id:
            return rows
        return read_histories(rows, frame, self.id, self.design.formula, self.outcome)

    @cached_property
    def probe(self) -> tuple[Rows, np.ndarray]:
        """A few rows and times, spread over covariates and events, that stand for all in checks."""
        first, _ = distinct_rows(self.rows)
        picks = np.unique((np.arange(6) + 0.5) / 6 * len(first) // 1).astype(int)
        return self.rows[first[picks]], event_quantiles(self.outcome, [0.1, 0.3, 0.5, 0.7, 0.9])

    def subset(self, positions: ArrayLike | slice) -> Sample:
        """Take some rows under the same design, as cross-validation does.

        Nothing is learnt or checked again, so a fold may lack a level or hold a constant column.
        `dropped` and `notes` still describe the whole sample.
        """
        rows = take_positions(len(self.rows), positions)
        frame = self.frame.iloc[rows]
        return replace(self, frame=frame, outcome=self.outcome[rows], rows=self.rows[rows])

    def repeated(self) -> Sample:
        """A row for each subject."""
        subjects = self.subset(np.arange(len(self.rows)).repeat(self.outcome.counts))
        ones = np.ones(len(subjects.rows), np.int64)
        return replace(subjects, outcome=subjects.outcome.with_counts(ones))

    def reading_for(self, data: Frame, changed: Container[str]) -> dict[str, Any]:
        """The arguments that read other data as these were, but for ``changed`` weights."""
        found = {"id": self.id, "recurrent": self.outcome.recurrent, "missing": self.missing}
        found |= {"terminal": self.terminal, **self.additions}
        if "weights" in changed or "sampling_weights" in changed:
            return found
        return found | {"sampling_weights" if self.sampling else "weights": self._weights_for(data)}

    def _weights_for(self, data: Frame) -> str | np.ndarray | None:
        if getattr(data, "attrs", {}).get(ONE_SUBJECT_EACH):
            return None
        if isinstance(self.weighting, str) or not self.weighting:
            return self.weighting or None
        index = as_frame(data).index
        if self.given_weights is not None and index.equals(self.given_weights.index):
            return self.given_weights.to_numpy()
        if not index.equals(self.frame.index):
            raise ValueError(
                "The model's weights are not a column, so they cannot follow other rows. "
                "Pass weights= too, or weights=None."
            )
        return self.outcome.weights

    @cached_property
    def follow_up(self) -> FollowUp:
        """The times within which these data speak for any rows."""
        return FollowUp(self.outcome, self.rows, self.design, self.frame)

    @cached_property
    def group_traits(self) -> list[GroupTraits]:
        """What is known of each random effect's groups, outcomes aside."""
        subjects = self.subjects
        members = () if subjects.rows.groups is None else subjects.rows.groups.T
        pairs = zip(self.design.random_effects, members, strict=True)
        centred = subjects.rows.matrix - self.design.center
        return [group_traits(x, codes, centred, subjects.outcome.weights) for x, codes in pairs]

    def as_saved(self, coding: Coding, resolved: Mapping[str, Any]) -> Sample:
        """The same rows under the defaults that a saved model had."""
        return replace(self, design=replace(self.design, coding=coding), resolved=resolved)

    def as_new(self) -> Sample:
        """The same rows under today's defaults."""
        coding = learn_coding(self.rows.matrix, self.counts, self.design.terms, self.design.reads)
        return self.as_saved(coding, {})
