"""The questions that can be put to draws of survival curves, from a posterior or a prior."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import event_quantiles
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.grids import FARTHEST, crossing_times, quadrature, tracing_times
from gantr_pymc.results.estimand.populations import Subjects, find_groups


class About(NamedTuple):
    """An estimand's short name, its title, and the labels of its values if it has several."""

    name: str
    title: str
    points: pd.Index | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """Draws of a model's survival curves, and their estimands. `Fit` is one, as is a prior."""

    posterior: Posterior

    @property
    def model(self) -> SurvivalModel:
        """The model that the draws belong to."""
        return self.posterior.model

    def survival_at(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """S(t), the probability of surviving past each time.

        Parameters
        ----------
        newdata : DataFrame or Standardisation
            One row for each subject, or averages over a population from `standardise`.
        times : array_like
        given : float, optional
            Condition on survival to this time. An average is then over its survivors.
        extrapolate : bool
            Whether to accept times outside the follow-up, where only the prior speaks.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> fit.survival_at(gantr.standardise("arm"), 100).summary()["estimate"].round(2).tolist()
        [0.43, 0.39]
        """
        times = self.model.sample.outcome.query(times, extrapolate=extrapolate)
        given = self._read_time("given", given, extrapolate)
        if given is not None and times.min() < given:
            raise ValueError(f"times must not be before given={given:g}, as {times.min():g} is.")
        about = About("survival", "Survival", pd.Index(times, name="time"))
        return self._estimate(about, newdata, times, lambda h: fast_exp(-h), given, extrapolate)

    def rmst(
        self,
        newdata: Subjects,
        tau: float,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The restricted mean survival time: the integral of S(t) up to ``tau``.

        The area starts at ``given``, or with delayed entry at the first entry.

        Parameters
        ----------
        tau : float
            Has no default, since it is part of the question.
        newdata, given, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> days = fit.rmst(gantr.standardise({"karno": [40, 80]}), tau=365)
        >>> days.summary()["estimate"].round().to_dict()
        {40: 65.0, 80: 168.0}
        """
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = self._read_time("tau", tau, extrapolate)
        if end is None or end <= start:
            raise ValueError(f"tau must be a time after {start:g}, not {tau}.")
        nodes, weights = quadrature(outcome, start, end)
        about = About("rmst", f"Restricted mean survival from {start:g} to {end:g}")
        return self._estimate(
            about, newdata, nodes, lambda h: fast_exp(-h) @ weights[:, None], given, extrapolate
        )

    def quantile(
        self,
        newdata: Subjects,
        levels: ArrayLike,
        *,
        given: float | None = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """The first time by which each share of such subjects has had the event.

        A draw whose curve does not fall that far within the follow-up is "not reached", and the
        summary gives the probability of that.

        Parameters
        ----------
        levels : float or array_like
            Between 0 and 1. At 0.25, survival has fallen to 0.75.
        extrapolate : bool
            Whether to search past the last follow-up, where only the prior speaks.
        newdata, given
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        levels = np.atleast_1d(np.asarray(levels, float))
        if levels.ndim > 1 or not levels.size or not np.all((levels > 0) & (levels < 1)):
            raise ValueError(f"levels must be between 0 and 1, such as 0.25, not {levels}.")
        about = About(
            "quantile_time", "Quantiles of survival time", pd.Index(levels, name="quantile")
        )
        return self._quantiles(about, newdata, levels, given, extrapolate)

    def median(
        self, newdata: Subjects, *, given: float | None = None, extrapolate: bool = False
    ) -> Estimand:
        """The median survival time: `quantile` at one half.

        Examples
        --------
        >>> patient = pd.DataFrame({"arm": ["test"], "karno": [70]})
        >>> fit.median(patient).summary()["estimate"].round().item()
        110.0
        """
        about = About("median", "Median survival time")
        return self._quantiles(about, newdata, np.array([0.5]), given, extrapolate)

    def hazard_ratio(
        self,
        newdata: Subjects,
        breaks: ArrayLike | None = None,
        *,
        reference: Hashable = None,
        extrapolate: bool = False,
    ) -> Estimand:
        """Each group's average hazard in each interval, over that of the reference.

        The average hazard over (a, b] is (log S(a) - log S(b)) / (b - a), so it exists for curves
        that jump too.

        Parameters
        ----------
        breaks : array_like, optional
            The ends of consecutive intervals, which are open on the left. By default five
            intervals share the first 95% of the events equally.
        reference : label, optional
            By default, the first row or group.
        newdata, extrapolate
            As in `survival_at`.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> ratios = fit.hazard_ratio(gantr.standardise({"karno": [40, 80]}), [0, 30, 120, 365])
        >>> ratios.summary()["estimate"].round(1).tolist()
        [0.1, 0.4, 0.7]
        """
        outcome = self.model.sample.outcome
        if breaks is None:
            inner = event_quantiles(outcome, np.linspace(0.19, 0.95, 5))
            last = inner[-1] if inner[-1] > outcome.origin else outcome.end
            breaks = np.unique([outcome.origin, *inner, last])
        times = outcome.query(breaks, extrapolate=extrapolate)
        if len(times) < 2 or (np.diff(times) <= 0).any():
            raise ValueError(f"breaks must be two or more times in rising order, not {breaks}.")
        about = About("hazard", "Hazard", pd.IntervalIndex.from_breaks(times, name="interval"))
        hazards = self._estimate(
            about, newdata, times, lambda h: np.diff(h) / np.diff(times), None, extrapolate
        )
        title = hazards.title.replace("Hazard", "Hazard ratio in each interval", 1)
        return replace(hazards.ratio(reference=reference), title=title)

    def _quantiles(
        self,
        about: About,
        newdata: Subjects,
        levels: np.ndarray,
        given: float | None,
        extrapolate: bool,
    ) -> Estimand:
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = max(outcome.end, start) + extrapolate * FARTHEST * (outcome.end - outcome.origin)
        times = tracing_times(outcome, start, end)

        def reduce(hazards: np.ndarray) -> np.ndarray:
            return np.stack([crossing_times(times, hazards, -np.log1p(-q)) for q in levels], -1)

        return self._estimate(about, newdata, times, reduce, given, extrapolate, horizon=end)

    def _estimate(
        self,
        about: About,
        newdata: Subjects,
        times: np.ndarray,
        reduce: Callable[[np.ndarray], np.ndarray],
        given: float | None,
        extrapolate: bool,
        horizon: float | None = None,
    ) -> Estimand:
        """Reduce each group's curve, in every draw.

        ``reduce`` takes the cumulative hazards -log S at ``times``, counted from ``given``. It maps
        (..., time) to (..., point). What it leaves infinite is only known to be beyond ``horizon``.
        """
        posterior, sample = self.posterior, self.model.sample
        needed = times if given is None else np.append(times, given)
        groups = find_groups(posterior, newdata, needed)

        def from_logs(logs: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):  # given a time that nobody reaches, the answer is NaN
                return reduce(-logs if given is None else logs[..., -1:] - logs[..., :-1])

        def source(some: np.ndarray) -> Block:
            with np.errstate(divide="ignore"):
                high, mode = groups.reduced(some, from_logs), None
                if posterior.mode is not None:
                    parts = chunks(len(some), len(needed))
                    mode = np.vstack([from_logs(groups.log_mean(some[part])) for part in parts])
            return Block(high if horizon is None else np.minimum(high, horizon), high, mode)

        start, sizes = given or sample.outcome.origin, posterior.tree["posterior"].sizes
        title = about.title + f", given survival to {start:g}" * (start > 0) + groups.described
        estimand = Estimand(
            about.name, title, groups.labels, about.points, sample.outcome.label,
            (sizes["chain"], sizes["draw"]), posterior.fingerprint, source,
            skewed=horizon is not None, horizon=horizon,
        ).settled()  # fmt: skip
        if sample.design.strata and not extrapolate:
            # A quantile's search runs to the end, but only the curve up to its answer matters.
            reach = needed if horizon is None else estimand.summary()["estimate"].to_numpy()
            sample.warn_outside_strata(
                groups.strata, start, reach[np.isfinite(reach)].max(initial=0)
            )
        return estimand

    def _read_time(self, name: str, time: float | None, extrapolate: bool | None) -> float | None:
        if np.ndim(time):  # type: ignore[arg-type]
            raise ValueError(f"{name} must be a single time, not {time}.")
        if time is None:
            return None
        return self.model.sample.outcome.query(time, extrapolate=extrapolate).item()
