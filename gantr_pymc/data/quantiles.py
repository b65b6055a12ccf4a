"""Where in time the events lie."""

import numpy as np
from numpy.typing import ArrayLike

from .outcome import Outcome


def event_quantiles(outcome: Outcome, levels: ArrayLike) -> np.ndarray:
    """The distinct event times at these quantiles, with each event counted by its weight."""
    times, weights = outcome.time[outcome.event], outcome.weights[outcome.event]
    levels = np.asarray(levels, float)
    return np.unique(np.quantile(times, levels, weights=weights, method="inverted_cdf"))
