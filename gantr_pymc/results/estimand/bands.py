"""Curves averaged over groups of the training rows, which estimate what the groups' own data do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, Sample, distinct_rows
from gantr_pymc.data.subjects import join_rows
from gantr_pymc.guards.limits import check_prob
from gantr_pymc.plots.canvas import COLOURS
from gantr_pymc.plots.curves import GroupCurve
from gantr_pymc.results.estimand.condensing import condense
from gantr_pymc.results.estimand.grids import tracing_times
from gantr_pymc.results.estimand.intervals import holding, limits
from gantr_pymc.results.estimand.populations import split_by

# Past this many numbers for one group, a plot makes do with fewer draws.
_MOST_WORK, _FEWEST_DRAWS = 200_000_000, 400


def training_groups(sample: Sample, by: str | None) -> dict[str, np.ndarray]:
    """The positions of the training rows at each level of a column."""
    if by is None:
        return {"All": np.arange(len(sample.rows))}
    return {str(level): rows for level, rows in split_by(sample.frame, by, len(COLOURS)).items()}


def moves_subjects(sample: Sample, by: str | None) -> bool:
    """Whether any subject has rows at two levels of a column."""
    groups = (sample.outcome[rows] for rows in training_groups(sample, by).values())
    return sum(each.headcount for each in groups) > sample.outcome.headcount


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
    """Each group's average curve and its band, over that group's follow-up.

    If subjects change, or move between the groups, the average is over those at risk at each time.
    """
    check_prob(prob)
    whole = posterior.model.sample
    start, end = plotted_span(whole.outcome, given, until)
    groups = {label: whole.subset(rows) for label, rows in training_groups(whole, by).items()}
    dynamic = whole.is_dynamic or moves_subjects(whole, by)
    average = _among_those_at_risk if dynamic else _among_subjects
    for label, group in groups.items():
        last = min(end, max(group.outcome.end, start))
        times = tracing_times(whole.outcome, start, last, posterior.model.smooth)
        draws, mode = average(posterior, group, times)
        with np.errstate(invalid="ignore"):
            draws, mode = (x if given is None else x / x[..., :1] for x in (draws, mode))
        mean, column = mode.mean(axis=0), draws[:, None]
        [lower], [upper] = holding(mean, *limits(column, column, prob, simultaneous))
        seen = join_rows(group.outcome)[0]
        seen = seen.after(given) if seen.lower is None else seen
        yield GroupCurve(label, times, mean, lower, upper, seen, draws)


def _among_subjects(
    posterior: Posterior, group: Sample, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The draws of the average, and those whose mean is its estimate."""
    subjects = group.subjects
    kept, shares = condense(posterior, [subjects.rows], subjects.outcome.weights, times)
    posterior = _affordable(posterior, len(kept) * posterior.width(times))
    draws = posterior.average(subjects.rows[kept], shares, times)
    if posterior.peak is None:
        return draws, draws
    return draws, posterior.average_mean(subjects.rows[kept], shares, times)[None]


def _among_those_at_risk(
    posterior: Posterior, group: Sample, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for the curve whose every step is the mean of those that the rows at risk take."""
    outcome, rows, _ = group.pooled
    rows = group.as_population(rows)
    first, kind = distinct_rows(rows)
    rows, shares = rows[first], _shares_at_risk(outcome, kind, times)
    each = len(rows) * posterior.width(times)
    posterior = _affordable(posterior, each)

    def total(part: slice, mean: bool = False) -> np.ndarray:
        draws = posterior.peak if mean else posterior.draws.isel(sample=part)
        assert draws is not None
        steps = sum(
            _steps(posterior, posterior.curves(draws, rows[at], times, mean=mean), shares[at])
            for at in chunks(len(rows), draws.sizes["sample"] * posterior.width(times))
        )
        return _accumulated(np.asarray(steps), outcome.recurrent)

    found = np.vstack(run_all(total, chunks(posterior.count, each, 8), "Computing curves"))
    return found, found if posterior.peak is None else total(slice(None), mean=True)


def _affordable(posterior: Posterior, work_each: int) -> Posterior:
    step = posterior.count // max(_MOST_WORK // work_each, _FEWEST_DRAWS)
    if step < 2:
        return posterior
    return replace(posterior, tree=posterior.tree.isel(draw=slice(None, None, step)))


def _shares_at_risk(outcome: Outcome, kind: np.ndarray, times: np.ndarray) -> sparse.csr_array:
    """Each kind of row's share of those at risk as each cell of time begins: (kind, time)."""
    begins = np.append(np.nextafter(times[0], -np.inf), times[:-1])
    first, last = np.searchsorted(begins, [outcome.start, outcome.time])
    last = np.maximum(last, first)
    row = np.arange(len(outcome)).repeat(last - first)
    cell = np.arange(len(row)) - (np.cumsum(last - first) - last)[row]
    shares = outcome.weights[row] / np.bincount(cell, outcome.weights[row])[cell]
    shares *= (cell > 0) | (times[0] == 0)  # only at time zero has anything happened yet
    return sparse.csr_array((shares, (kind[row], cell)), shape=(kind.max() + 1, len(times)))


def _steps(posterior: Posterior, curves: np.ndarray, shares: sparse.csr_array) -> np.ndarray:
    """The weighted change in each cell, given no event before it: (draws, layer, time)."""
    curves = curves.reshape(*curves.shape[:2], -1, shares.shape[1])
    steps = np.diff(curves, prepend=0)
    if not posterior.model.sample.outcome.recurrent:
        steps[:, :, 0, 0] -= 1
        steps[..., 1:] /= np.maximum(curves[:, :, :1, :-1], 1e-300)
    return np.einsum("drlt,rt->dlt", steps, shares.toarray())


def _accumulated(steps: np.ndarray, recurrent: bool) -> np.ndarray:
    if recurrent:
        return steps[:, 0].cumsum(axis=-1)
    free = np.cumprod(1 + steps[:, :1], axis=-1)
    incidences = np.cumsum(np.insert(free[..., :-1], 0, 1, axis=-1) * steps[:, 1:], axis=-1)
    return np.concatenate([free, incidences], axis=1).reshape(len(steps), -1)
