"""Splitting a sample for cross-validation, and the times that every split covers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.data import Outcome, Sample, event_quantiles
from gantr_pymc.data.columns import per_row, read_columns
from gantr_pymc.guards.limits import read_count
from gantr_pymc.guards.messages import listing, refuse_rows

_TIMES, _EVENTS_BETWEEN = 30, 5


@dataclass(frozen=True, eq=False)
class Folds:
    """Who is held out when. A weighted row appears once for each fold that it has subjects in.

    Attributes
    ----------
    positions : ndarray
        The row of the sample that each entry comes from.
    weights, codes : ndarray
        The number of subjects in each entry, and the position of its fold in ``labels``.
    labels : list
    """

    positions: np.ndarray
    weights: np.ndarray
    codes: np.ndarray
    labels: list[Any]

    def spread(self, sample: Sample) -> Sample:
        """The sample with one row for each entry."""
        entries = sample.subset(self.positions)
        outcome = entries.outcome.with_counts(self.weights)
        if outcome.subject is not None:  # a weighted subject's copies in two folds are two people
            outcome = replace(outcome, subject=outcome.subject * len(self.labels) + self.codes)
        return replace(entries, outcome=outcome)


def make_folds(sample: Sample, folds: int | str | ArrayLike, seed: int) -> Folds:
    """Read a number of folds, the name of a column of labels, or the labels themselves."""
    if isinstance(folds, int | np.integer):
        return _deal(sample, int(folds), seed)
    given = per_row("folds", folds, sample.frame).to_frame()
    read_columns(given, "Every row needs a fold.")
    codes, labels = pd.factorize(given.iloc[:, 0], sort=True)
    if len(labels) < 2:
        raise ValueError(
            "Every row has the same fold, so nothing is left to fit. Give two or more."
        )
    parted = codes != codes[sample.first_rows(None)][sample.outcome.owner]
    mend = "A subject is held out whole, so give all its rows one fold."
    refuse_rows(parted, sample.frame.index, "A subject changes its fold", mend)
    return Folds(np.arange(len(codes)), sample.outcome.counts, codes, labels.tolist())


def _deal(whole: Sample, count: int, seed: int) -> Folds:
    """Deal shuffled subjects out like cards, events first, so that folds are alike in both."""
    sample, outcome = whole.subjects, whole.subjects.outcome.unweighted()
    # By the kind of event, or by how many there were.
    kind = np.bincount(whole.outcome.owner, 1 + whole.outcome.transition)
    count = read_count("folds", count, 2, int(outcome.weights.sum()))
    # Sorting first makes the folds independent of the order in which the rows came.
    order = np.argsort(sample.pooled.inverse, kind="stable")
    order = np.random.default_rng(seed).permutation(order)
    order = order[np.argsort(-kind[order], kind="stable")]
    dealt = np.append(0, np.cumsum(outcome.weights[order]))
    held = np.diff((dealt[:, None] + np.arange(count)[::-1]) // count, axis=0)[np.argsort(order)]
    held = held[whole.outcome.owner]
    positions, codes = np.nonzero(held)
    return Folds(positions, held[positions, codes], codes, list(range(count)))


def scoring_times(
    outcome: Outcome, folds: Folds, times: ArrayLike | None, throughout: bool = False
) -> np.ndarray:
    """The given times, or 30 from the 10th to the 90th percentile of events, within every fold.

    ``outcome`` has one row for each entry of ``folds``. For a likelihood, the default times run
    ``throughout`` follow-up, with like numbers of events between them.
    """
    training = [outcome[folds.codes != code] for code in range(len(folds.labels))]
    for label, part in zip(folds.labels, training, strict=True):
        if not part.events:
            raise ValueError(f"Fold {label!r} holds every event, so none is left to fit on.")
    first, last = max(part.origin for part in training), min(part.end for part in training)
    return times_within(outcome, (first, last), times, throughout, "The folds' training data")


def times_within(
    outcome: Outcome,
    span: tuple[float, float],
    times: ArrayLike | None,
    throughout: bool,
    whose: str,
) -> np.ndarray:
    """The same within any ``span`` that some data share."""
    first, last = span
    if times is not None:
        found = np.unique(outcome.query(times))
        if (outside := found[(found < first) | (found > last)]).size:
            raise ValueError(
                f"{whose} all cover {first:.12g} to {last:.12g}, which leaves "
                f"out {listing(outside)}. Ask for times in that range."
            )
    elif throughout:
        levels = np.linspace(0, 1, np.clip(outcome.events // _EVENTS_BETWEEN, 2, _TIMES))
        found = np.unique(
            np.clip([first, *event_quantiles(outcome, levels[1:]), last], first, last)
        )
    else:
        lower, upper = _event_percentiles(outcome, np.array([0.1, 0.9]))
        if max(lower, first) > min(upper, last):
            raise ValueError(f"{whose} share no follow-up in which events happen.")
        found = np.unique(outcome.query(np.linspace(max(lower, first), min(upper, last), _TIMES)))
    if throughout and len(found) < 2:
        raise ValueError("These scores are of the spans between the times, so give two or more.")
    return found


def _event_percentiles(outcome: Outcome, levels: np.ndarray) -> np.ndarray:
    """What ``np.quantile`` gives on repeated rows. With weights it cannot interpolate."""
    events = outcome[outcome.event].unweighted()
    order = np.argsort(events.time)
    ends = np.cumsum(events.weights[order])
    ranks = np.column_stack([ends - events.weights[order], ends - 1]).ravel()
    return np.interp(levels * (ends[-1] - 1), ranks, np.repeat(events.time[order], 2))
