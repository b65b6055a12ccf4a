"""Events that recur. Their curve is the mean count, and its model-free estimate Nelson-Aalen."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr

from gantr_pymc.core.group_averages import mean_multipliers, mixed_survival, over_groups
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import KaplanMeier, Rows, Sample
from gantr_pymc.outcomes.curves import StateCurves, since
from gantr_pymc.outcomes.grids import large_ties
from gantr_pymc.outcomes.survival import Kind
from gantr_pymc.plots.curves import Labels


class MeanCounts(StateCurves):
    """The expected number of events since the origin, which is also its reading.

    That is the cumulative hazard, except that a jump z brings one event with the chance 1 - e^-z.
    """

    survives = False

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        model, jumps = self.posterior.model, self._jumps[self._jumps <= times.max()]
        needed = np.r_[times, jumps, np.nextafter(jumps, 0)]
        logs = model.given_groups(draws, rows, needed, mean=mean)
        means = mean_multipliers(draws, rows, model.sample)[..., None]
        asked, at, before = np.split(-logs * means, [len(times), len(times) + len(jumps)], axis=-1)
        excess = sizes = np.maximum(at - before * (jumps > 0), 0)
        if len(jumps):
            # Scaled so that the groups' mean jump is ``sizes``.
            plain = np.ones((1, *means.shape))
            for some, average in over_groups([draws], rows, plain.copy(), lambda x: x[0]):
                plain[0][:, some] = average
            excess = sizes + np.expm1(mixed_survival([draws], rows, -sizes / plain))
        excess = np.insert(excess.cumsum(axis=-1), 0, 0, axis=-1)
        return np.maximum(asked - excess[..., jumps.searchsorted(times, "right")], 0)[:, :, None]

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        return since(values[..., 0, :], given)

    def width(self, times: np.ndarray) -> int:
        return self.posterior.model.width(len(times) + 8 * len(self._jumps))

    @cached_property
    def _jumps(self) -> np.ndarray:
        return large_ties(self.posterior.model.sample.outcome)


class Recurrence(Kind):
    """``recurrent=True``."""

    offers: ClassVar = {"mean_count": MeanCounts}
    estimators = "Nelson-Aalen", "Nelson-Aalen"
    curve_label = "Mean number of events (death counts as censoring)"
    hazard_label = "Rate of events"
    since = "from"

    def rising(self, readings: np.ndarray) -> np.ndarray:
        return readings[..., None, :]

    @property
    def rising_labels(self) -> list[str]:
        return ["mean count"]

    def headroom(self, rising: np.ndarray) -> np.ndarray:
        return np.full_like(rising, np.inf)

    def labels(self, given: float | None) -> Labels:
        return super().labels(0)._replace(ceiling=None)

    def predictions(self, posterior: Posterior, test: Sample, times: np.ndarray) -> np.ndarray:
        """The chance of no event in a Poisson process with that mean count."""
        return np.exp(-super().predictions(posterior, test, times))

    def _main_steps(self, estimate: KaplanMeier) -> np.ndarray:
        return np.append(0, self._rising_steps(estimate))

    def _rising_steps(self, estimate: KaplanMeier) -> np.ndarray:
        return estimate.mean_counts()[None]
