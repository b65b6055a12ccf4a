"""Piecewise linear functions of log time, for the baseline and the time-varying effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

# A jump's scale, against that of the change over a short span.
_JUMP = 4.0
# Beyond this length in log time, a span's change grows, a little faster than a random walk's.
_SHORT_SPAN, _GROWTH = 0.5, 2 / 3


@dataclass(frozen=True, eq=False)
class Bends:
    """Rising times at which a function may bend. At one that is given twice, it may jump."""

    times: np.ndarray

    @property
    def logs(self) -> np.ndarray:
        """Their logarithms. Time zero stands at a quarter of the next time."""
        positive = self.times[self.times > 0]
        return np.log(np.maximum(self.times, positive[0] / 4 if len(positive) else 1))

    @property
    def power_scale(self) -> float:
        """A plausible power of time for a hazard. Events in a narrow range suggest a high one."""
        return float(2 / np.clip(self.logs.std(), 0.01, 1))

    def with_jumps(self, times: Sequence[float]) -> Self:
        """These bends, with each of ``times`` there twice."""
        others = self.times[~np.isin(self.times, times)]
        return type(self)(np.sort(np.append(others, np.unique(times).repeat(2))))

    def log_time(self, at: np.ndarray) -> np.ndarray:
        """Log time, centred on the bends. It stops at the last, so that a plateau stays flat."""
        centre = self.logs.mean()
        return np.log(np.where(at > 0, np.minimum(at, self.times[-1]), np.exp(centre))) - centre

    def hats(self, at: np.ndarray) -> np.ndarray:
        """The hat (linear B-spline) basis at these times: (times, bends). Rows sum to one."""
        logs = np.log(np.maximum(at, 1e-300)) - 1e-12  # a jump comes just after its time
        return np.column_stack([np.interp(logs, self.logs, one) for one in np.eye(len(self.times))])

    def walk(self, *, onset: bool = True) -> np.ndarray:
        """A random walk's centred values, for a unit increment over each span: (bends, spans).

        With ``onset``, a jump that ends the first span restarts the clock: a hazard that sets in
        late rises as steeply then as another does from time zero.
        """
        lengths, times = np.diff(self.logs), self.times
        if onset and len(times) > 3 and times[1] == times[2]:
            lengths[2:] = np.diff(Bends(times[2:] - times[2]).logs)
        scales = np.where(lengths == 0, _JUMP, np.maximum(lengths / _SHORT_SPAN, 1) ** _GROWTH)
        sums = np.tri(len(self.times), len(lengths), -1) * scales
        return sums - sums.mean(axis=0)
