"""Where in time the events lie, and how many were at risk of them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gantr_pymc.data.outcome import Outcome

_MOST_TELLING = 1000


def event_counts(outcome: Outcome) -> tuple[NDArray[np.float64], NDArray]:
    """The distinct event times in order, and the number of events at each."""
    times, positions = np.unique(outcome.time[outcome.event], return_inverse=True)
    return times, np.bincount(positions, weights=outcome.weights[outcome.event])


def event_quantiles(outcome: Outcome, levels: ArrayLike) -> np.ndarray:
    """The distinct event times at these quantiles, with each event counted by its weight."""
    times, weights = outcome.time[outcome.event], outcome.weights[outcome.event]
    levels = np.asarray(levels, float)
    return np.unique(np.quantile(times, levels, weights=weights, method="inverted_cdf"))


def telling_ties(outcome: Outcome, least: float = 0.25) -> NDArray[np.float64]:
    """The times of ties that move the curve by at ``least`` such a part of its standard error.

    Smoothing over those would put the curve outside its band, however small the step is.
    """
    times, counts = event_counts(outcome)
    sizes = np.where(counts > 1, counts / np.sqrt(counts.cumsum()), 0)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_TELLING]
    return np.sort(times[largest[sizes[largest] > least]])


def risk_set_sizes(outcome: Outcome, times: NDArray) -> NDArray[np.int64]:
    """Count the subjects who could have an event at each time."""

    def weight_before(moments: NDArray) -> NDArray[np.int64]:
        order = np.argsort(moments)
        totals = np.append(0, np.cumsum(outcome.weights[order]))
        return totals[np.searchsorted(moments[order], times)]

    return weight_before(outcome.start) - weight_before(outcome.time)


def at_risk(outcome: Outcome, times: ArrayLike) -> NDArray[np.int64]:
    """Count the subjects at risk, as the table under a survival plot does.

    A subject counts at its own exit time but not at its own entry time. The exception is
    ``outcome.origin``, where the table would otherwise open with a zero.

    Parameters
    ----------
    outcome : Outcome
    times : scalar or array_like
        Read by `Outcome.query`. They may lie outside follow-up.

    Returns
    -------
    ndarray of int64, one-dimensional
    """
    outcome, times = outcome.unweighted(), outcome.query(times, extrapolate=True)
    counts = risk_set_sizes(outcome, times)
    if outcome.origin > 0:
        first = outcome.informative & (outcome.entry == outcome.origin)
        counts[times == outcome.origin] = outcome.weights[first].sum()
    return counts
