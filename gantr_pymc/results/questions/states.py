"""The chance of being in a state, and the time that is spent there."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from gantr_pymc.data.assumptions import Assumed, AssumedOfArea
from gantr_pymc.results.estimand.estimand import Estimand
from gantr_pymc.results.estimand.estimating import About, estimate
from gantr_pymc.results.estimand.populations import Subjects
from gantr_pymc.results.questions.reading import Questions


class StateQuestions(Questions):
    """The estimands of a multi-state model. Competing causes are one too."""

    def occupancy(
        self,
        newdata: Subjects,
        times: ArrayLike,
        *,
        state: Any = None,
        given: float | None = None,
        entering: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[Assumed],
    ) -> Estimand:
        """P_r(t), the probability of being in a state at each time.

        In every draw, the states' occupancies add up to one.

        Parameters
        ----------
        state : label or list of labels
            As the data name it. With several, it is the probability of being in any of them.
        given : float, optional
            Condition on being in no final state at this time.
        entering : label, optional
            Predict for someone who enters this state at the time ``given``.
        newdata, times, extrapolate, **assumed
            As in `survival_at`.

        Returns
        -------
        Estimand
        """
        times, given = self._read_times(times, given, extrapolate)
        curves, table = self._curves("occupancy", given, entering), self._kind.outcome.transitions
        states = table.find_states("state", state)
        about = self._at_times("occupancy", f"Occupancy of {table.listed(states)}", times, given)
        return estimate(
            curves,
            about,
            newdata,
            times,
            self._any_of(states),
            given,
            extrapolate,
            self._assuming(assumed),
        )

    def time_in_state(
        self,
        newdata: Subjects,
        tau: float,
        *,
        state: Any = None,
        given: float | None = None,
        entering: Any = None,
        extrapolate: bool = False,
        **assumed: Unpack[AssumedOfArea],
    ) -> Estimand:
        """The mean time before ``tau`` that is spent in a state: the integral of its occupancy.

        The states' times add up to the whole span.

        Parameters
        ----------
        state, given, entering
            As in `occupancy`.
        newdata, tau, extrapolate, **assumed
            As in `rmst`.

        Returns
        -------
        Estimand
        """
        assumptions = self._assuming(assumed, area=True)
        span, nodes, weights, given = self._read_area(tau, given, extrapolate, assumptions)
        curves, table = self._curves("occupancy", given, entering), self._kind.outcome.transitions
        states = table.find_states("state", state)
        title = f"Time in {table.listed(states)} from {span[0]:g} to {span[1]:g}"
        about, area = (
            About("time_in_state", title, None, span[:, None]),
            self._any_of(states, weights),
        )
        return estimate(curves, about, newdata, nodes, area, given, extrapolate, assumptions)
