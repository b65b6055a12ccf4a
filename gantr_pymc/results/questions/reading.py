"""What all questions share: the curves that they are put to, and reading their times."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data.assumptions import Assumed, AssumedOfArea, Assumptions
from gantr_pymc.outcomes import Kind, kind_of
from gantr_pymc.outcomes.curves import Reduction, StateCurves
from gantr_pymc.results.estimand.estimating import About


@dataclass(frozen=True, eq=False, repr=False)
class Questions:
    """Draws of a model's curves, from a posterior or a prior."""

    posterior: Posterior
    #: What a scenario assumes in every question, unless that says otherwise.
    assumed: Assumptions = field(default=Assumptions(), kw_only=True)

    @property
    def model(self) -> SurvivalModel:
        """The model that the draws belong to."""
        return self.posterior.model

    @property
    def _kind(self) -> Kind:
        return kind_of(self.model.sample.outcome)

    def _curves(
        self, name: str, given: float | None = None, entering: Any = None, free_of: Any = None
    ) -> StateCurves:
        curves = self._kind.curves(self.posterior, name)
        return self._kind.conditioned(curves, given, entering, free_of)

    def _assuming(self, given: Mapping[str, Any], *, area: bool = False) -> Assumptions:
        known = (AssumedOfArea if area else Assumed).__optional_keys__
        if unknown := sorted(given.keys() - known):
            hint = " Only an area, such as rmst, has one." * ("discount" in unknown)
            raise TypeError(f"This estimand has no keyword {unknown[0]!r}.{hint}")
        found = replace(self.assumed if area else replace(self.assumed, discount=0), **given)
        if found.wane is not None and any(
            x.reset for x in getattr(self.model.hazards, "clocks", ())
        ):
            raise ValueError(
                'wane= goes by the time since the origin, so it needs clock="forward".'
            )
        return found

    def _which_hazard(self, cause: Hashable) -> tuple[int, str]:
        """The position among the model's parts of one cause's, and words that name it."""
        outcome = self.model.sample.outcome
        if cause is None and not outcome.causes:
            return 0, ""
        if cause is not None or (at := self._kind.main_cause) is None:
            at = outcome.transitions.find(cause)
        return at, f" of {outcome.causes[at]}"

    @staticmethod
    def _any_of(curves: list[int], weights: np.ndarray | None = None) -> Reduction:
        """The sum of some of a reading's curves, or with quadrature ``weights`` its area."""

        def reduce(reading: np.ndarray) -> np.ndarray:
            total = reading[..., curves, :].sum(axis=-2)
            return total if weights is None else total @ weights[:, None]

        return reduce

    def _at_times(self, name: str, title: str, times: np.ndarray, given: float | None) -> About:
        start = np.minimum(given or self.model.sample.outcome.origin, times)
        return About(name, title, pd.Index(times, name="time"), np.array([start, times]))

    def _read_times(
        self, times: ArrayLike, given: float | None, extrapolate: bool
    ) -> tuple[np.ndarray, float | None]:
        times = self.model.sample.outcome.query(times, extrapolate=extrapolate)
        given = self._read_time("given", given, extrapolate)
        if given is not None and times.min() < given:
            raise ValueError(f"times must not be before given={given:g}, as {times.min():g} is.")
        return times, given

    def _read_area(
        self, tau: float, given: float | None, extrapolate: bool, assumed: Assumptions
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float | None]:
        """The ends of an integral, its nodes and weights, and ``given``."""
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = self._read_time("tau", tau, extrapolate)
        if end is None or end <= start:
            raise ValueError(f"tau must be a time after {start:g}, not {tau}.")
        nodes, weights = self._kind.quadrature(start, end, self.model.hazards.smooth)
        weights = weights * assumed.present_values(self.model.sample, nodes - start)
        return np.array([start, end]), nodes, weights, given

    def _read_time(self, name: str, time: float | None, extrapolate: bool | None) -> float | None:
        if np.ndim(time):  # type: ignore[arg-type]
            raise ValueError(f"{name} must be a single time, not {time}.")
        if time is None:
            return None
        return self.model.sample.outcome.query(time, extrapolate=extrapolate).item()
