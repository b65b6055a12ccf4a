"""Exact curves at one value of the parameters, for models built on `marginal_log_likelihood`."""

from collections.abc import Iterator

import numpy as np
import pytensor
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.graphs import NUMPY_MODE, building
from gantr_pymc.data import Outcome, read_arrays
from gantr_pymc.gantr.likelihood.grid import Cells
from gantr_pymc.gantr.likelihood.marginal import BaseMeasure, Steps, break_points, kernel_arrays
from gantr_pymc.gantr.likelihood.op import kernel_arguments
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.limits import MAX_DRAWS, read_count, refuse_large
from gantr_pymc.kernel.exact_paths import add_drift, add_jumps
from gantr_pymc.kernel.expectations import log_mean_survival
from gantr_pymc.kernel.likelihood import log_likelihood
from gantr_pymc.kernel.timeline import Timeline, lay_out

# About how many times each tied event is visited to draw its jump, for sizing chunks of work.
_TIED_COST = 100


@interruptible()
def mean_survival(
    time: ArrayLike,
    event: ArrayLike,
    rates: ArrayLike,
    scores: ArrayLike,
    alpha: float = 1.0,
    gamma: float = 1.0,
    entry: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    base: BaseMeasure | None = None,
    profile: Steps | None = None,
    *,
    new_rates: ArrayLike,
    times: ArrayLike,
    origin: float | None = None,
) -> np.ndarray:
    """The posterior mean survival of new subjects, given the parameters (Corollary 1).

    Parameters
    ----------
    time, event, rates, scores, alpha, gamma, entry, weights, base, profile
        As in `marginal_log_likelihood`, with numbers in place of random variables.
    new_rates : array_like, (subjects, d)
        The new subjects' f*. Twice their rates gives the second moment of S(t).
    times : array_like
    origin : float, optional
        The curves are conditional on survival to this time. By default it is the first entry.

    Returns
    -------
    ndarray, (subjects, times)
    """
    outcome = read_arrays(time, event, entry, weights)
    line, cells = _prepare(outcome, rates, scores, alpha, gamma, base, profile, times, origin)
    new_rates = _read_rates(new_rates, line)
    logs = [
        log_mean_survival(line, new_rates[part].T.copy(), cells.index, cells.count, 0.0)
        for part in _short_calls(len(new_rates), line)
    ]
    return np.exp(np.hstack(logs)[cells.order].T)


@interruptible()
def survival_paths(
    time: ArrayLike,
    event: ArrayLike,
    rates: ArrayLike,
    scores: ArrayLike,
    alpha: float = 1.0,
    gamma: float = 1.0,
    entry: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    base: BaseMeasure | None = None,
    profile: Steps | None = None,
    *,
    new_rates: ArrayLike,
    times: ArrayLike,
    origin: float | None = None,
    draws: int = 1,
    random_seed: int | np.random.Generator | None = None,
) -> np.ndarray:
    """Exact posterior draws of new subjects' survival curves, given the parameters (Theorem 1).

    In each draw one path of the measure serves every subject, so contrasts are joint.

    Parameters
    ----------
    time, event, rates, scores, alpha, gamma, entry, weights, base, profile
        As in `mean_survival`.
    new_rates, times, origin
        As in `mean_survival`.
    draws : int
    random_seed : int or Generator, optional

    Returns
    -------
    ndarray, (draws, subjects, times)
    """
    outcome = read_arrays(time, event, entry, weights)
    line, cells = _prepare(outcome, rates, scores, alpha, gamma, base, profile, times, origin)
    new_rates, rng = _read_rates(new_rates, line), np.random.default_rng(random_seed)
    draws = read_count("draws", draws, 1, MAX_DRAWS)
    refuse_large("Ask for less.", draws=draws, subjects=len(new_rates), times=len(cells.order))
    paths = np.zeros((draws, cells.count, new_rates.shape[1]))
    for part in _short_calls(draws, line):
        add_drift(line, cells.index, paths[part], rng)
        add_jumps(line, cells.index, paths[part], rng)
    return np.exp(-new_rates @ paths.cumsum(axis=1)[:, cells.order].mT)


@building()
def _prepare(
    outcome: Outcome,
    rates: ArrayLike,
    scores: ArrayLike,
    alpha: float,
    gamma: float,
    base: BaseMeasure | None,
    profile: Steps | None,
    times: ArrayLike,
    origin: float | None,
) -> tuple[Timeline, Cells]:
    times = outcome.query(times, extrapolate=True)
    start = outcome.origin if origin is None else outcome.query(origin, extrapolate=True).item()
    cuts, values = profile or ((), None)
    points, sets = break_points(outcome, cuts, np.append(times, start))
    tensors = kernel_arrays(points, len(outcome), rates, scores, base, values)
    arrays = pytensor.function([], tensors, mode=NUMPY_MODE)()
    arguments = kernel_arguments([*arrays, alpha, gamma], sets)
    if log_likelihood(*arguments)[0] == -np.inf:
        raise ValueError("The data are impossible at these parameter values, so have no curves.")
    return lay_out(*arguments), Cells.ending_at(times, points, start)


def _short_calls(count: int, line: Timeline) -> Iterator[slice]:
    """Compiled code cannot be interrupted, so the work comes in pieces."""
    return chunks(count, len(line.piece) * line.nodes[:, 0].size + _TIED_COST * len(line.copies))


def _read_rates(new_rates: ArrayLike, line: Timeline) -> np.ndarray:
    rates, risks = np.array(new_rates, float, order="C", ndmin=2), line.nodes.shape[1]
    if rates.shape[1:] != (risks,) or not np.all(np.isfinite(rates) & (rates >= 0)):
        raise ValueError(f"new_rates must be (subjects, {risks}), finite and not negative.")
    return rates
