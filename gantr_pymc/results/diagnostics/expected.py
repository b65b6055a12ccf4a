"""The events that a fit expects of its own rows, while each was at risk."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, Rows, Sample, at_risk_after, distinct_rows
from gantr_pymc.data.events import event_counts, risk_set_sizes

# Even one draw is no noisier than the counts are, so large data can do with few.
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_VALUES = 4, 32, 4_000_000
# Ties that are treated as jumps: so many at most, with a hazard above this. More are slower.
_MOST_TIES, _SMALL_JUMP = 128, 0.002
# Quantiles of the exit times at which curves are also read, to keep interpolation short.
_EXITS = np.linspace(0, 1, 9)
# Stands for an infinite cumulative hazard, whose differences would be undefined.
_CERTAIN = 1e12


def expected_events(
    posterior: Posterior, ends: np.ndarray, sample: Sample
) -> Iterator[tuple[np.ndarray, ...]]:
    """Positions of a sample's rows, and a subject's observed and expected events: (row, cell).

    The cells end at ``ends``, and the first is the origin alone. A subject gains the rise in its
    cumulative hazard while at risk, and 1 - exp(-jump) for each jump at which it is at risk. An
    interval-censored event is spread over its interval by its fitted conditional distribution.
    """
    model, outcome = posterior.model, sample.outcome
    points = _points(outcome, ends)
    first, kinds = distinct_rows(sample.rows)
    distinct = sample.rows[first]
    count = int(np.clip(_MOST_VALUES // (len(distinct) * len(points)), _FEWEST_DRAWS, _MOST_DRAWS))
    draws = _central_draws(posterior, count)
    entered, opened, left = _places(model, outcome, draws, points)
    firsts = np.append(0, np.searchsorted(points, ends[:-1], side="right"))

    # In order of exit, so that no chunk needs its curves after its last row has left.
    order = np.argsort(outcome.time, kind="stable")
    order = order[(outcome.start < outcome.time)[order]]  # one censored at zero is at risk there
    for part in chunks(len(order), 4 * len(points) * draws.sizes["sample"]):
        rows = order[part]
        times = points[: np.searchsorted(points, outcome.time[rows[-1]]) + 1]
        some, inverse = np.unique(kinds[rows], return_inverse=True)
        rises, jumps = _steps(model, draws, distinct[some], times)
        own, steps = outcome[rows], (times, rises[inverse], jumps[inverse])
        observed, expected = np.zeros((2, len(rows), len(points)))
        at_risk = _while_at_risk(*steps, entered[rows], left[rows], own.start, own.time)
        expected[:, : len(times)] = sum(at_risk)
        observed[np.arange(len(rows)), points.searchsorted(own.time)] = own.event
        if (interval_censored := own.interval_censored).any():
            lower = at_risk_after(own.left)
            inside = _while_at_risk(*steps, opened[rows], left[rows], lower, own.time)
            shares, excess = _spread_event(*(each[interval_censored] for each in inside))
            observed[interval_censored, : len(times)] = shares
            expected[interval_censored, : len(times)] -= excess
        yield rows, *(np.add.reduceat(each, firsts, axis=1) for each in (observed, expected))


def _while_at_risk(
    times: np.ndarray,
    rises: np.ndarray,
    jumps: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rises and jump probabilities in (start, end], at positions ``first`` to ``last``."""
    cells = np.arange(len(times)) - 1
    covered = (last[:, None] - cells).clip(0, 1) - (first[:, None] - cells).clip(0, 1)
    return covered * rises, ((start[:, None] < times) & (times <= end[:, None])) * jumps


def _spread_event(rises: np.ndarray, jumps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An interval-censored event's conditional distribution, and the expected hazard after it."""
    accrued = rises + jumps
    hazards = rises - np.log1p(-jumps.clip(0, 1 - 1e-12))
    totals = hazards.cumsum(axis=1)
    whole = np.maximum(-np.expm1(-totals[:, -1:]), 1e-12)
    shares = np.exp(hazards - totals) * -np.expm1(-hazards) / whole
    return shares, accrued - (shares - accrued * np.exp(-totals[:, -1:]) / whole).clip(0)


def _points(outcome: Outcome, ends: np.ndarray) -> np.ndarray:
    """Where curves are read: the cells' ends, the ties that matter most, and some exit times."""
    times, events = event_counts(outcome := outcome.unweighted())
    jumps = events / risk_set_sizes(outcome, times)
    # Taking a jump for a rise would add about half of events * jump to the expected events.
    heaviest = np.argsort(-events * jumps, kind="stable")
    ties = heaviest[((events > 1) & (jumps > _SMALL_JUMP))[heaviest]][:_MOST_TIES]
    exits = np.quantile(outcome.time[outcome.informative], _EXITS, method="nearest")
    return np.unique(np.concatenate([ends, times[ties], exits]))


def _central_draws(posterior: Posterior, count: int) -> xr.Dataset:
    """Draws whose mean hazard is the fit's."""
    if posterior.peak is None:
        return posterior.thinned(count)
    # The mode, since a normal approximation overstates the mean hazard wherever events are few.
    modes = posterior.peak.isel(sample=np.zeros(count, int)).assign_coords(sample=range(count))
    latent = posterior.model.latent_draws(modes, np.random.default_rng(0))
    return modes.assign(latent.data_vars) if latent.data_vars else posterior.peak


def _hazards(model: SurvivalModel, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
    return np.minimum(-model.survival(draws, rows, times, log=True), _CERTAIN)


def _just_before(points: np.ndarray) -> np.ndarray:
    return np.nextafter(points[1:], -np.inf)


def _steps(
    model: SurvivalModel, draws: xr.Dataset, rows: Rows, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean rise up to each point, and the mean event probability at it: (row, point)."""
    hazards = _hazards(model, draws, rows, np.append(points, _just_before(points)))
    at, before = hazards[..., : len(points)], hazards[..., len(points) :]
    rises, jumps = np.zeros((2, len(rows), len(points)))
    rises[:, 1:] = (before - at[..., :-1]).mean(axis=0)
    jumps[:, 1:] = -np.expm1(before - at[..., 1:]).mean(axis=0)
    if points[0] == 0:
        jumps[:, 0] = -np.expm1(-at[..., 0]).mean(axis=0)
    return rises.clip(0), jumps.clip(0)


def _places(
    model: SurvivalModel, outcome: Outcome, draws: xr.Dataset, points: np.ndarray
) -> np.ndarray:
    """Each row's entry, lower bound and exit as a fractional position among the points: (3, row).

    The fraction is that of a few rows' hazard. Plain time would mislead where the hazard is steep.
    """
    rows, _ = model.sample.probe
    moments = np.stack([outcome.entry, outcome.left, outcome.time]).clip(points[0], points[-1])
    times = np.unique(np.concatenate([moments.ravel(), points, _just_before(points)]))
    few = draws.isel(sample=slice(_FEWEST_DRAWS))
    parts = chunks(len(times), 16 * _FEWEST_DRAWS * len(rows))
    clock = np.concatenate([_hazards(model, few, rows, times[p]).mean(axis=(0, 1)) for p in parts])

    last = np.searchsorted(points, moments, side="right") - 1
    next_ = np.append(_just_before(points), points[-1])[last]
    start, now, end = clock[np.searchsorted(times, [points[last], moments, next_])]
    share = np.divide(now - start, end - start, out=np.zeros_like(now), where=end > start)
    return last + share.clip(0, 1)
