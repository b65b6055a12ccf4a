"""Curves averaged over groups of the training rows."""

from collections.abc import Iterator

import numpy as np

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, Sample
from gantr_pymc.guards.limits import check_prob
from gantr_pymc.plots.canvas import COLOURS
from gantr_pymc.plots.curves import GroupCurve
from gantr_pymc.results.estimand.condensing import condense
from gantr_pymc.results.estimand.grids import tracing_times
from gantr_pymc.results.estimand.intervals import holding, limits
from gantr_pymc.results.estimand.populations import split_by


def training_groups(sample: Sample, by: str | None) -> dict[str, np.ndarray]:
    """The positions of the training rows at each level of a column."""
    if by is None:
        return {"All": np.arange(len(sample.rows))}
    return {str(level): rows for level, rows in split_by(sample.frame, by, len(COLOURS)).items()}


def plotted_span(outcome: Outcome, given: float | None, until: float | None) -> tuple[float, float]:
    """Where a plot's curves start and end."""
    start = outcome.origin if given is None else given
    end = outcome.end if until is None else outcome.query(until).item()
    if end <= start:
        raise ValueError(f"The curves start at {start:g}, so they cannot end at {end:g}.")
    return start, end


def group_curves(
    posterior: Posterior,
    by: str | None,
    until: float | None,
    prob: float,
    simultaneous: bool = False,
    given: float | None = None,
) -> Iterator[GroupCurve]:
    """Each group's average curve and its band, over that group's follow-up."""
    check_prob(prob)
    whole = posterior.model.sample
    start, end = plotted_span(whole.outcome, given, until)
    for label, positions in training_groups(whole, by).items():
        group = whole.subset(positions)
        times = tracing_times(whole.outcome, start, min(end, max(group.outcome.end, start)))
        kept, shares = condense(posterior, [group.rows], group.outcome.weights, times)
        draws = _from_start(posterior.average(group.rows[kept], shares, times), given)
        if posterior.mode is None:
            mean = draws.mean(axis=0)
        else:
            mean = _from_start(posterior.average_mean(group.rows[kept], shares, times), given)
        column = draws[:, None]
        [lower], [upper] = holding(mean, *limits(column, column, prob, simultaneous))
        yield GroupCurve(label, times, mean, lower, upper, group.outcome.after(given), draws)


def _from_start(curves: np.ndarray, given: float | None) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return curves if given is None else curves / curves[..., :1]
