"""The whole of a life: its mean length, the part that a disease takes, and the chance of cure."""

from typing import Unpack

import numpy as np

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.data.assumptions import Assumed, AssumedOfArea
from gantr_pymc.outcomes.curves import LostLife
from gantr_pymc.results.estimand.estimand import Estimand
from gantr_pymc.results.estimand.estimating import About, estimate
from gantr_pymc.results.estimand.populations import Subjects
from gantr_pymc.results.questions.reading import Questions

# In lengths of follow-up, a time by which all the uncured have had their event.
_FOREVER = 1e12


class LifetimeQuestions(Questions):
    """The estimands that need ``background=`` or ``cure=``."""

    def life_expectancy(
        self, newdata: Subjects, *, given: float | None = None, **assumed: Unpack[AssumedOfArea]
    ) -> Estimand:
        """Mean survival over a lifetime, in the data's unit. It needs ``background=``.

        Parameters
        ----------
        newdata, given, **assumed
            As in `rmst`.

        Returns
        -------
        Estimand
        """
        assumptions = self._assuming(assumed, area=True)
        tau = self._lifetime("life_expectancy", assumptions.net)
        span, nodes, weights, given = self._read_area(tau, given, True, assumptions)
        about = About("life_expectancy", "Mean survival over a lifetime", None, span[:, None])

        def area(hazards: np.ndarray) -> np.ndarray:
            return fast_exp(-hazards) @ weights[:, None]

        curves = self._curves("survival")
        return estimate(curves, about, newdata, nodes, area, given, True, assumptions)

    def life_years_lost(
        self,
        newdata: Subjects,
        tau: float | None = None,
        *,
        given: float | None = None,
        extrapolate: bool = False,
        **assumed: Unpack[AssumedOfArea],
    ) -> Estimand:
        """The area between the general population's curve and these subjects', in years.

        Parameters
        ----------
        tau : float, optional
            Where the area ends, in the data's unit. By default it is over a lifetime.
        newdata, given, extrapolate, **assumed
            As in `rmst`.

        Returns
        -------
        Estimand
        """
        assumptions = self._assuming(assumed, area=True)
        lifetime = self._lifetime("life_years_lost", assumptions.net)
        extrapolate, end = extrapolate or tau is None, lifetime if tau is None else tau
        span, nodes, weights, given = self._read_area(end, given, extrapolate, assumptions)
        title = "Life-years lost " + ("over a lifetime" if tau is None else f"by {span[1]:g}")
        about = About("life_years_lost", title, None, span[:, None])
        area = self._any_of([0], weights / self.model.sample.year(assumptions.time_unit))
        curves = LostLife(self.posterior, span[0])
        return estimate(curves, about, newdata, nodes, area, given, extrapolate, assumptions)

    def cured_share(
        self, newdata: Subjects, *, given: float | None = None, **assumed: Unpack[Assumed]
    ) -> Estimand:
        """The share of such subjects who have no excess hazard. It needs ``cure=``.

        Parameters
        ----------
        given : float, optional
            The share among those who are free of the event until this time.
        newdata, **assumed
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        design, outcome = self.model.sample.design, self.model.sample.outcome
        if design.cure is None:
            raise ValueError(
                "cured_share needs a model with cure=True, or with that share's terms."
            )
        assumptions = self._assuming(assumed | {"net": design.background is not None})
        times, given = np.array([_FOREVER * outcome.end]), self._read_time("given", given, True)
        about, curves = About("cured_share", "Cured share"), self._curves("survival")
        return estimate(
            curves, about, newdata, times, lambda h: fast_exp(-h), given, True, assumptions
        )

    def _lifetime(self, name: str, net: bool) -> float:
        sample = self.model.sample
        table = sample.design.background
        if table is None or net or not table.lifetime < _FOREVER * sample.outcome.end:
            raise ValueError(
                f"{name} needs background mortality to end every life. Give the model a "
                "background= whose last hazard is above zero, and leave out net=. Or use rmst."
            )
        transitions = sample.outcome.transitions
        if len(transitions.final) > 1 or (transitions.names and name == "life_years_lost"):
            raise ValueError(f"{name} does not take these causes or states. Use time_in_state.")
        return table.lifetime
