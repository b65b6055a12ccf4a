"""Curves averaged over groups of the training rows."""

from collections.abc import Iterator

import numpy as np

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Sample
from gantr_pymc.fit.condensing import condense
from gantr_pymc.fit.populations import split_by
from gantr_pymc.results.canvas import COLOURS
from gantr_pymc.results.grids import tracing_times
from gantr_pymc.results.intervals import check_prob, limits
from gantr_pymc.results.plots import GroupCurve


def groups(sample: Sample, by: str | None) -> dict[str, np.ndarray]:
    """The positions of the training rows at each level of a column."""
    if by is None:
        return {"All": np.arange(len(sample.rows))}
    return {str(level): rows for level, rows in split_by(sample.frame, by, len(COLOURS)).items()}


def group_curves(
    posterior: Posterior, by: str | None, until: float | None, prob: float, simultaneous: bool
) -> Iterator[GroupCurve]:
    """Each group's average curve and its band, over that group's follow-up."""
    check_prob(prob)
    whole = posterior.model.sample
    origin = whole.outcome.origin
    end = whole.outcome.end if until is None else whole.outcome.query(until).item()
    if end <= origin:
        raise ValueError(f"until must be after {origin:g}, where the curves start.")
    for label, positions in groups(whole, by).items():
        group = whole.subset(positions)
        times = tracing_times(whole.outcome, origin, min(end, max(group.outcome.end, origin)))
        kept, shares = condense(posterior, [group.rows], group.outcome.weights, times)
        draws = posterior.average(group.rows[kept], shares, times)
        if posterior.mode is None:
            mean = draws.mean(axis=0)
        else:
            mean = posterior.average_mean(group.rows[kept], shares, times)
        column = draws[:, None]
        [lower], [upper] = limits(column, column, prob, simultaneous)
        yield GroupCurve(label, times, mean, lower, upper, group.outcome, draws)
