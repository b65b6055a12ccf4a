"""Curves averaged over groups of the training rows."""

import numpy as np

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, Sample, kaplan_meier
from gantr_pymc.data.columns import read_columns, select
from gantr_pymc.data.levels import find_levels
from gantr_pymc.results.canvas import COLOURS
from gantr_pymc.results.intervals import interval
from gantr_pymc.results.plots import GroupCurve


def groups(sample: Sample, by: str | None) -> dict[str, np.ndarray]:
    """The positions of the training rows at each level of a column."""
    if by is None:
        return {"All": np.arange(len(sample.rows))}
    column = read_columns(select(sample.frame, [by]), "Every row needs a group.")[by]
    levels = find_levels(column)
    if len(levels) > len(COLOURS):
        raise ValueError(
            f"{by!r} has {len(levels)} values, and a plot can show {len(COLOURS)} groups. "
            "Add a coarser column to the data, with pd.qcut for instance."
        )
    return {str(level): np.flatnonzero(column == level) for level in levels}


def group_curves(
    posterior: Posterior, by: str | None, until: float | None, prob: float
) -> list[GroupCurve]:
    """Each group's average curve and its band, over that group's follow-up."""
    whole = posterior.model.sample
    end = whole.outcome.end if until is None else whole.outcome.query(until).item()
    curves = []
    for label, positions in groups(whole, by).items():
        group = whole.subset(positions)
        last = min(end, max(group.outcome.end, whole.outcome.origin))
        times, weights = _plot_times(whole.outcome, last), group.outcome.weights
        draws = posterior.average(group.rows, weights, times)
        if posterior.mode is None:
            mean = draws.mean(axis=0)
        else:
            mean = np.average(posterior.mean(group.rows, times), axis=0, weights=weights)
        curves.append(GroupCurve(label, times, mean, *interval(draws, prob), group.outcome))
    return curves


def _plot_times(outcome: Outcome, end: float) -> np.ndarray:
    """An even grid, and both sides of the largest drops, so that steps are drawn upright."""
    estimate = kaplan_meier(outcome)
    steps = estimate.times[np.argsort(np.diff(estimate.survival, prepend=1.0))[:50]]
    sides = np.append(steps, steps - 1e-6 * (end - outcome.origin))
    sides = sides[(outcome.origin <= sides) & (sides <= end)]
    return np.union1d(np.linspace(outcome.origin, end, 121), sides)
