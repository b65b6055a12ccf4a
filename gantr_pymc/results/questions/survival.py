"""Survival at a time, its restricted mean and its quantiles."""

from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.data.assumptions import Assumed, AssumedOfArea, Assumptions
from gantr_pymc.outcomes.grids import FARTHEST, crossing_times
from gantr_pymc.results.estimand.estimand import Estimand
from gantr_pymc.results.estimand.estimating import About, estimate
from gantr_pymc.results.estimand.populations import Subjects
from gantr_pymc.results.questions.reading import Questions


class SurvivalQuestions(Questions):
    """The estimands of a survival curve."""

    def survival_at(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        given: float | None = None,
        entering: Any = None,
        free_of: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
    ) -> Estimand:
        """S(t), the probability of surviving past each time.

        Parameters
        ----------
        newdata : DataFrame or Standardisation
            One row for each subject, or averages over a population from `standardise`. With
            ``id=``, a subject may have a history of rows, each with its start and stop.
        times : array_like
        given : float, optional
            Condition on survival to this time. An average is then over its survivors.
        entering : label, optional
            With ``States``, predict for someone who enters this state at the time ``given``.
        free_of : label or list of labels, optional
            With ``States``, count entering any of these as an event too, for event-free survival.
            Otherwise only the final states count, which gives overall survival.
        extrapolate : bool
            Whether to accept times outside the follow-up of such rows, where only the prior speaks.
        net : bool
            With ``background=``, whether to leave that mortality out. Otherwise all causes count.
        wane : (float, float), optional
            Take the treatment's log hazard ratio to zero over this span, for each subject.
        control : dict, optional
            What it wanes to, as in ``{"arm": "B"}``. By default, the level of the compared
            covariate that is 0, or has a name such as control or placebo.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> fit.survival_at(gantr.standardise("arm"), 100).summary()["estimate"].round(2).tolist()
        [0.43, 0.39]
        """
        times, given = self._read_times(times, given, extrapolate)
        about = self._at_times("survival", "Survival", times, given)
        curves = self._curves("survival", given, entering, free_of)
        return estimate(
            curves,
            about,
            newdata,
            times,
            lambda h: fast_exp(-h),
            given,
            extrapolate,
            self._assuming(assumed),
        )

    def rmst(
        self,
        newdata: Subjects,
        tau: float,
        *,
        given: float | None = None,
        entering: Any = None,
        free_of: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[AssumedOfArea],
    ) -> Estimand:
        """The restricted mean survival time: the integral of S(t) up to ``tau``.

        The area starts at ``given``, or with delayed entry at the first entry.

        Parameters
        ----------
        tau : float
            Has no default, since it is part of the question.
        discount : float
            A yearly rate, such as 0.035, from the start of the area.
        time_unit : {"years", "months", "weeks", "days"}, optional
            That of the data, for discounting, unless a life table or the column's name tells it.
        newdata, given, entering, free_of, extrapolate, **assumed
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
        assumptions = self._assuming(assumed, area=True)
        span, nodes, weights, given = self._read_area(tau, given, extrapolate, assumptions)
        title = "Restricted mean survival from {:g} to {:g}".format(*span)
        about = About("rmst", title, None, span[:, None])

        def area(hazards: np.ndarray) -> np.ndarray:
            return fast_exp(-hazards) @ weights[:, None]

        return estimate(
            self._curves("survival", given, entering, free_of),
            about,
            newdata,
            nodes,
            area,
            given,
            extrapolate,
            assumptions,
        )

    def quantile(
        self,
        newdata: Subjects,
        levels: ArrayLike,
        *,
        given: float | None = None,
        entering: Any = None,
        free_of: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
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
        newdata, given, entering, free_of, **assumed
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        levels = np.atleast_1d(np.asarray(levels, float))
        if levels.ndim > 1 or not levels.size or not np.all((levels > 0) & (levels < 1)):
            raise ValueError(f"levels must be between 0 and 1, such as 0.25, not {levels}.")
        points = pd.Index(levels, name="quantile")
        about = About("quantile_time", "Quantiles of survival time", points)
        return self._quantiles(
            about, newdata, levels, (given, entering, free_of), extrapolate, self._assuming(assumed)
        )

    def median(
        self,
        newdata: Subjects,
        *,
        given: float | None = None,
        entering: Any = None,
        free_of: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
    ) -> Estimand:
        """The median survival time: `quantile` at one half.

        Examples
        --------
        >>> patient = pd.DataFrame({"arm": ["test"], "karno": [70]})
        >>> fit.median(patient).summary()["estimate"].round().item()
        110.0
        """
        about = About("median", "Median survival time")
        return self._quantiles(
            about,
            newdata,
            np.array([0.5]),
            (given, entering, free_of),
            extrapolate,
            self._assuming(assumed),
        )

    def _quantiles(
        self,
        about: About,
        newdata: Subjects,
        levels: np.ndarray,
        conditions: tuple[float | None, Any, Any],
        extrapolate: bool,
        assumed: Assumptions,
    ) -> Estimand:
        given, entering, free_of = conditions
        outcome, given = self.model.sample.outcome, self._read_time("given", given, extrapolate)
        start = outcome.origin if given is None else given
        end = max(outcome.end, start) + extrapolate * FARTHEST * (outcome.end - outcome.origin)
        times = self._kind.tracing_times(start, end, self.model.hazards.smooth)

        def reduce(hazards: np.ndarray) -> np.ndarray:
            return np.stack([crossing_times(times, hazards, -np.log1p(-q)) for q in levels], -1)

        curves = self._curves("survival", given, entering, free_of)
        return estimate(curves, about, newdata, times, reduce, given, extrapolate, assumed, end)
