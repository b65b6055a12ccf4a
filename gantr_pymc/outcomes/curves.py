"""A posterior's curves for each state, and the plainest of them, which is survival."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Rows

#: From a `StateCurves.reading`, (..., time), to some values of each curve, (..., point).
type Reduction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class StateCurves(ABC):
    """Curves that can be averaged over subjects and draws."""

    #: Whether the first state is that of no event, whose curve falls from one. Others rise from 0.
    survives: ClassVar[bool] = True
    #: Whether the rises of the others add up to that fall.
    shares_fall: ClassVar[bool] = True
    #: Why the curves cannot follow covariates that change, if they cannot.
    refuses_changes: ClassVar[str] = ""

    posterior: Posterior

    @property
    def states(self) -> int:
        """How many curves each subject has."""
        return 1

    @abstractmethod
    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        """(draws, subject, state, time). ``mean`` is as in `HazardModel.survival`."""

    @abstractmethod
    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        """What an estimand reduces. If ``given``, it counts from the last time, and lacks that."""

    @property
    def condition(self) -> str:
        """For a title, what the curves start from, if that is not just survival."""
        return ""

    @property
    def qualifier(self) -> str:
        """For a title, what counts as an event, where that is not plain."""
        return ""

    def plotted(self, values: np.ndarray) -> np.ndarray:
        """The curves to draw, (..., curve, time)."""
        return values

    def before_pooling(self, values: np.ndarray) -> np.ndarray:
        """For a `Cohort`, the values with the chance of being able to enter as their first."""
        return values

    def after_pooling(self, values: np.ndarray) -> np.ndarray:
        """The inverse of that."""
        return values

    def first(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Every draw of the first curve: (draws, subject, time)."""

        def work(draws: xr.Dataset, some: Rows) -> np.ndarray:
            return self.values(draws, some, times)[:, :, 0]

        return self.posterior.by_rows(work, rows, self.width(times))

    def width(self, times: np.ndarray) -> int:
        """How many numbers one subject's curves take to compute, in one draw."""
        return self.posterior.model.hazards.width(len(times))

    def cost(self, times: np.ndarray) -> int:
        """The time that they take, in the same unit. It decides when to do with less."""
        return self.width(times)

    def mean(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The posterior mean, or the curves at the mode: (subject, state, time)."""
        return self.posterior.mean_of(partial(self.values, times=times), rows, self.width(times))

    def reduced(self, rows: Rows, times: np.ndarray, given: bool, reduce: Reduction) -> np.ndarray:
        """What ``reduce`` makes of each subject's reading: (draws, subject, point)."""

        def work(draws: xr.Dataset, some: Rows) -> np.ndarray:
            return reduce(self._row_reading(draws, some, times, given))

        return self.posterior.by_rows(work, rows, self.width(times))

    def _row_reading(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, given: bool
    ) -> np.ndarray:
        return self.reading(self.values(draws, rows, times), given)


class SurvivalCurves(StateCurves):
    """S(t), the chance of no event. Its reading is the cumulative hazard -log S, (..., time)."""

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        return self.posterior.model.hazards.survival(draws, rows, times, mean=mean)[:, :, None]

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        return since(-np.log(values[..., 0, :]), given)

    def mean(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        return self.posterior.mean(rows, times)[:, None]

    def _row_reading(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, given: bool
    ) -> np.ndarray:
        """From the logarithm, which does not underflow."""
        return since(-self.posterior.model.hazards.survival(draws, rows, times, log=True), given)


@dataclass(frozen=True, eq=False)
class LostLife(StateCurves):
    """S(t), and its reading: the gap below a life table's curve for those alive at ``start``."""

    shares_fall = False

    start: float

    @property
    def states(self) -> int:
        return 2

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        model, points = self.posterior.model, np.append(times, self.start)
        alive = model.survival(draws, rows, points, mean=mean)
        expected = np.exp(-since(model.background_hazard(rows, points), given=True))
        gap = (alive[..., -1:] * expected - alive[..., :-1]) * (times > self.start)
        return np.stack([alive[..., :-1], gap], axis=2)

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        return values[..., 1:, :-1] / values[..., :1, -1:] if given else values[..., 1:, :]


class Hazards(NamedTuple):
    """Curves, the times to read them at, and from that reading to a hazard's rise in each span."""

    curves: StateCurves
    times: np.ndarray
    rises: Reduction

    @classmethod
    def along(cls, curves: StateCurves, times: np.ndarray, spans: np.ndarray) -> Self:
        """For a reading that is the cumulative hazard, at sorted times with the spans' ends."""
        start, end = times.searchsorted(spans)
        return cls(curves, times, lambda total: np.maximum(total[..., end] - total[..., start], 0))


def since(totals: np.ndarray, given: bool) -> np.ndarray:
    """Running totals, (..., time). If ``given``, their rises from the last of the times."""
    return totals[..., :-1] - totals[..., -1:] if given else totals
