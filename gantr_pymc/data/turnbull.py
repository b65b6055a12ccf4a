"""Turnbull's estimate of survival, from events that are only known to lie in intervals."""

import numpy as np
from numpy.typing import ArrayLike

from gantr_pymc.data.outcome import Outcome, at_risk_after

_MOST_ROUNDS, _MOST_WORK, _SETTLED = 5000, 50_000_000, 1e-8


class Turnbull:
    """The curve of greatest likelihood, with weights and delayed entry, by the EM algorithm.

    The data do not say where between two bounds the curve falls. Here it does so at the later one.
    With few ``rounds`` it stays nearer a constant hazard, and is smoother.

    Attributes
    ----------
    times : ndarray
        The distinct bounds, in order.
    survival : ndarray
        The estimate at each.
    """

    def __init__(self, outcome: Outcome, rounds: int = _MOST_ROUNDS) -> None:
        assert outcome.lower is not None
        self.times = times = np.unique([outcome.entry, outcome.lower, outcome.time])
        # Cell j ends at times[j]. A row lives through some, and has its event in one of the next.
        entered, ended = times.searchsorted([outcome.start, outcome.time], "right")
        opened = times.searchsorted(at_risk_after(outcome.lower), "right")
        self._first = np.where(outcome.interval_censored, opened, ended - outcome.event)
        self._ended, event = ended, outcome.event
        self._lived = self._covering(entered, self._first, outcome.weights)
        self._events = self._first[event], ended[event], outcome.weights[event]
        rises = np.diff(times, prepend=times[0]) * outcome.events / outcome.exposure
        chances = -np.expm1(-rises.clip(1e-9, 10))
        self.survival = np.cumprod(1 - chances)
        for _ in range(min(rounds, 100 + _MOST_WORK // len(outcome))):
            (events, exposed), before = self.expect(chances), self.survival
            chances = np.divide(events, exposed, out=np.zeros_like(events), where=exposed > 0)
            chances = chances.clip(0, 1 - 1e-6)  # or those who enter later would be impossible
            self.survival = np.cumprod(1 - chances)
            if np.abs(self.survival - before).max() < _SETTLED:
                break

    def expect(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events and the number at risk in each cell, given the data and the cells' chances."""
        (first, ended, weights), before = self._events, np.append(1.0, np.cumprod(1 - chances))
        shares = weights / np.maximum(before[first] - before[ended], 1e-300)
        inside, beyond = (self._covering(first, ended, shares * x) for x in (1, before[ended]))
        events = before[:-1] * chances * inside
        return events, self._lived + np.maximum(before[:-1] * inside - beyond, events)

    def _covering(self, start: np.ndarray, stop: np.ndarray, values: np.ndarray) -> np.ndarray:
        changes = (np.bincount(each, values, len(self.times) + 1) for each in (start, stop))
        return np.subtract(*changes).cumsum()[:-1].clip(0)

    def at(self, times: ArrayLike) -> np.ndarray:
        """The estimate at exactly these numbers."""
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="right")]

    def quantiles(self, level: float) -> np.ndarray:
        """For each row, the bound by which its event has happened with this probability."""
        before = np.append(1.0, self.survival)
        target = (1 - level) * before[self._first] + level * before[self._ended]
        cell = np.searchsorted(-self.survival, -target)
        return self.times[np.minimum(np.maximum(cell, self._first), self._ended - 1)]
