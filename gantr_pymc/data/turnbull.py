"""Turnbull's estimate of survival, from interval-censored events."""

import numpy as np
from numpy.typing import ArrayLike

from gantr_pymc.data.outcome import Outcome, at_risk_after

# EM converges slowly, so time is traded for accuracy: it stops after so many rounds, after so many
# rounds times rows, or once the curve moves by less than the last.
_MOST_ROUNDS, _MOST_WORK, _TOLERANCE = 5000, 50_000_000, 1e-8


class Turnbull:
    """The nonparametric maximum-likelihood curve of Turnbull (1976), by the EM algorithm.

    It allows weights and delayed entry. Each round sets a cell's discrete hazard to its expected
    events over its expected number at risk.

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
        self.times = times = np.unique([outcome.entry, outcome.left, outcome.time])
        # Cell j ends at times[j]. A row lives through some, and has its event in one of the next.
        entered, ended = times.searchsorted([outcome.start, outcome.time], "right")
        opened = times.searchsorted(at_risk_after(outcome.left), "right")
        self._first = np.where(outcome.interval_censored, opened, ended - outcome.event)
        self._ended, event = ended, outcome.event
        self._lived = self._covering(entered, self._first, outcome.weights)
        self._events = self._first[event], ended[event], outcome.weights[event]
        rises = np.diff(times, prepend=times[0]) * outcome.events / outcome.exposure
        hazards = -np.expm1(-rises.clip(1e-9, 10))
        self.survival = np.cumprod(1 - hazards)
        for _ in range(min(rounds, 100 + _MOST_WORK // len(outcome))):
            (events, exposed), before = self.expect(hazards), self.survival
            hazards = np.divide(events, exposed, out=np.zeros_like(events), where=exposed > 0)
            hazards = hazards.clip(0, 1 - 1e-6)  # or those who enter later would be impossible
            self.survival = np.cumprod(1 - hazards)
            if np.abs(self.survival - before).max() < _TOLERANCE:
                break

    def expect(self, hazards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The E-step: each cell's expected events and number at risk, given its hazard."""
        (first, ended, weights), before = self._events, np.append(1.0, np.cumprod(1 - hazards))
        shares = weights / np.maximum(before[first] - before[ended], 1e-300)
        inside, beyond = (self._covering(first, ended, shares * x) for x in (1, before[ended]))
        events = before[:-1] * hazards * inside
        return events, self._lived + np.maximum(before[:-1] * inside - beyond, events)

    def _covering(self, start: np.ndarray, stop: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each cell j, the sum of the values of the rows with start <= j < stop."""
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
