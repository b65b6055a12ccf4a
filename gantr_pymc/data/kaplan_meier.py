"""The Kaplan-Meier estimate, and those of Aalen and Johansen and of Nelson and Aalen."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from gantr_pymc.data.events import event_counts, risk_set_sizes
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.reading import read_arrays


class KaplanMeier:
    """The product-limit estimate of survival, with weights and delayed entry.

    Call it with times to get its values. It is right-continuous, one before the first event and
    level after the last. With delayed entry it is given survival to the first entry.

    Attributes
    ----------
    times, events : ndarray
        The distinct event times, in order, and the number of events at each.
    survival, drops : ndarray
        The estimate at each of them, and how far it fell there.
    """

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, (self.times, self.events) = outcome, event_counts(outcome)
        self._exposed = risk_set_sizes(outcome, self.times)
        self.survival = np.cumprod(1 - self.events / self._exposed)
        self.drops = -np.diff(self.survival, prepend=1.0)

    def __call__(self, times: ArrayLike) -> np.ndarray:
        """The estimate at a user's times, which are read as those of the data were."""
        if np.size(times) == 0:
            return np.empty(np.shape(times))
        flat = times if np.ndim(times) < 2 else np.ravel(times)
        return self.at(self.outcome.query(flat, extrapolate=True)).reshape(np.shape(times))[()]

    def at(self, times: ArrayLike) -> np.ndarray:
        """The estimate at exactly these numbers."""
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="right")]

    def incidences(self) -> np.ndarray:
        """Aalen and Johansen's estimate at each of `times`, for competing causes: (cause, time)."""
        events = self.outcome[self.outcome.event]
        counts = np.zeros((len(events.causes), len(self.times)))
        np.add.at(counts, (events.transition, self.times.searchsorted(events.time)), events.weights)
        return np.cumsum(counts / self.events * self.drops, axis=1)

    def mean_counts(self) -> np.ndarray:
        """Nelson and Aalen's estimate at each of `times`, for events that recur."""
        return np.cumsum(self.events / self._exposed)

    def confidence(self, time: float, prob: float) -> tuple[float, float, float]:
        """The estimate, and Greenwood's interval on the log(-log) scale. NaN means unknown."""
        estimate = float(self.at(time))
        if estimate > 0 and time > self.outcome.end:
            return np.nan, np.nan, np.nan
        if estimate in (0, 1):
            return estimate, np.nan, np.nan
        events, exposed = (each[self.times <= time] for each in (self.events, self._exposed))
        spread = np.sqrt(np.sum(events / exposed / (exposed - events))) / -np.log(estimate)
        power = np.exp(ndtri((1 + prob) / 2) * spread)
        return estimate, estimate**power, estimate ** (1 / power)


def kaplan_meier(
    time: ArrayLike,
    event: ArrayLike,
    entry: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> KaplanMeier:
    """The Kaplan-Meier estimate from plain columns, to set beside a model's curves.

    The arguments are as in `marginal_log_likelihood`.

    Examples
    --------
    >>> gantr.kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0])([1, 3])
    array([0.75 , 0.375])
    """
    return KaplanMeier(read_arrays(time, event, entry, weights))
