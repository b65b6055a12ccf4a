"""How long subjects stay in each state, which tells how finely time must be cut around a stay."""

import numpy as np

from gantr_pymc.core.clocks import Clock
from gantr_pymc.data import KaplanMeier, Outcome

# Past this cumulative hazard few are left, and the cuts spread out by these factors.
_LAST_HAZARD, _TAIL = 3.6, np.array([1.4, 2, 3, 5])
# A step that holds a sudden exit is cut into so many equal parts.
_EVEN_PARTS = 8


class Stays:
    """Kaplan-Meier's estimate of the time from entering one state to leaving it."""

    def __init__(self, outcome: Outcome, state: int) -> None:
        known = (outcome.source == state) & ~np.isnan(np.asarray(outcome.entered))
        curve = KaplanMeier(Clock(reset=True).read(outcome[known]))
        self._ages, self._left = curve.times, np.append(1, curve.survival)
        # The midpoint rule's relative error is this squared over 24, and must stay below the noise.
        self._rise = min(0.5, 2 / max(curve.outcome.events, 1) ** 0.25)

    def ages(self, rise: float) -> np.ndarray:
        """Ages between which the cumulative hazard rises by about so much."""
        levels = np.exp(-np.arange(rise, _LAST_HAZARD, rise))
        places = (-self._left[1:]).searchsorted(-levels)
        found = self._ages[np.unique(places.clip(max=len(self._ages) - 1))]
        return np.append(found, found[-1] * _TAIL) if len(found) else found

    def staying(self, ages: np.ndarray) -> np.ndarray:
        """The share who stay beyond each age."""
        return self._left[self._ages.searchsorted(ages, "right")]

    def _largest_fall(self, width: float, after: float = 0) -> float:
        """The greatest share that leaves within any span of this width, from some age on."""
        starts = np.flatnonzero(self._ages >= after)
        ends = self._ages.searchsorted(self._ages[starts] + width, "right")
        return (self._left[starts] - self._left[ends]).max(initial=0)

    def cuts(self, width: float) -> np.ndarray:
        """The ages, from zero to ``width``, that part those who arrive within a step so long."""
        most, inner = -np.expm1(-self._rise), np.empty(0)
        if self._largest_fall(width) > most:
            inner = self.ages(self._rise)
            if self._largest_fall(width, after=width / 2) > most:
                inner = np.append(inner, np.linspace(0, width, _EVEN_PARTS + 1))
        return np.r_[0, np.unique(inner[(inner > 0) & (inner < width)]), width]


def stays_by_state(outcome: Outcome) -> dict[int, Stays]:
    """For each state that some enter after the origin, and then leave."""
    if outcome.entered is None:
        return {}
    states = np.unique(outcome.source[outcome.event & (outcome.entered > 0)])
    return {state: Stays(outcome, state) for state in states.tolist()}
