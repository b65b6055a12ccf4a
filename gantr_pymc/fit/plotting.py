"""A fit's plots of its curves, hazards and groups."""

from collections.abc import Hashable
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.data import event_quantiles
from gantr_pymc.data.assumptions import Assumed
from gantr_pymc.plots.curves import GroupCurve, plot_curves
from gantr_pymc.plots.estimands import Caption, plot_ranked
from gantr_pymc.plots.horizon import add_horizon
from gantr_pymc.plots.incidence import plot_incidences
from gantr_pymc.plots.states import plot_occupancies
from gantr_pymc.results.estimand.bands import (
    expected_curves,
    group_curves,
    moves_subjects,
    plotted_span,
)
from gantr_pymc.results.estimand.populations import standardise
from gantr_pymc.results.questions import Curves


def _band(prob: float, simultaneous: bool) -> str:
    return f"{100 * prob:g}% {'simultaneous band' if simultaneous else 'band'}"


class CurvePlots(Curves):
    """Each finds the curves of some groups of the training data, and has `plots` draw them."""

    def plot_survival(
        self,
        by: str | None = None,
        *,
        given: float | None = None,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        extrapolate: bool = False,
        ax: Axes | None = None,
        **assumed: Unpack[Assumed],
    ) -> Figure:
        """Plot fitted curves and bands over Kaplan-Meier, with the numbers at risk.

        With intervals the plain estimate is Turnbull's. With competing causes the curves are those
        of no event at all. With ``background=``, the general population's curve is beside them.

        Parameters
        ----------
        by : str, optional
            A column of the training data. The curves are those of ``standardise(by=by)``, so each
            estimates what its group's Kaplan-Meier curve does.
        given : float, optional
            Start here, among those who survive so far. With delayed entry, choose a time when
            enough are at risk.
        until : float, optional
            Where the time axis ends. By default each curve ends with its group's follow-up.
        prob : float
            The probability inside the band.
        simultaneous : bool
            Whether the band holds the whole curve with that probability, or each point of it.
        extrapolate : bool
            Whether every curve goes on to ``until``, even past the end of follow-up.
        ax : Axes, optional
        wane, control
            As in `survival_at`.

        Returns
        -------
        Figure

        Examples
        --------
        >>> figure = fit.plot_survival(by="arm", until=500)
        >>> figure.savefig("arms.png")
        """
        given = self._read_time("given", given, None)
        if assumed.get("net"):
            raise ValueError("Kaplan-Meier is of all causes. Use survival_at(net=True).plot().")
        band = {"until": until, "prob": prob, "simultaneous": simultaneous}
        beyond = {"extrapolate": extrapolate, "assumed": self._assuming(assumed)}
        curves = self._group_curves("survival", by, given=given, **band, **beyond)
        labels = self._kind.view("survival").labels(given)
        figure = plot_curves(curves, by, labels, _band(prob, simultaneous), ax)
        times = np.linspace(curves[0].times[0], max(each.times[-1] for each in curves), 200)
        expected = expected_curves(self.model, by, times)
        add_horizon(ax or figure.axes[0], self.model.sample.outcome.end, times, [*expected])
        return figure

    def plot_incidence(
        self,
        by: str | None = None,
        *,
        cause: Hashable = None,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot competing causes' incidences and bands over Aalen-Johansen, with numbers at risk.

        With ``by`` each cause gets a panel, and ``cause`` picks one. The other arguments are as in
        `plot_survival`.
        """
        curves = self._group_curves(
            "incidence", by, until=until, prob=prob, simultaneous=simultaneous
        )
        table = self.model.sample.outcome.transitions
        causes = [*range(len(table.names))] if cause is None else [table.find(cause)]
        return plot_incidences(curves, by, causes, _band(prob, simultaneous), ax)

    def plot_occupancy(
        self,
        by: str | None = None,
        *,
        state: Any = None,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each state's occupancy and band over Aalen-Johansen, with the numbers at risk.

        ``state`` picks some of the states, each of which gets a panel. The other arguments are as
        in `plot_survival`.
        """
        curves = self._group_curves(
            "occupancy", by, until=until, prob=prob, simultaneous=simultaneous
        )
        table = self.model.sample.outcome.transitions
        states = table.find_states("state", table.states if state is None else state)
        return plot_occupancies(curves, by, states, _band(prob, simultaneous), ax)

    def plot_states(self, *, ax: Axes | None = None) -> Figure:
        """Draw the states and their transitions, with the counts in the data."""
        return self.model.plot_states(ax=ax)

    def plot_mean_count(
        self,
        by: str | None = None,
        *,
        until: float | None = None,
        prob: float = 0.95,
        simultaneous: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot the mean number of recurrent events and its band, over Nelson and Aalen's estimate.

        With ``terminal=`` that is Ghosh and Lin's. The arguments are as in `plot_survival`.
        """
        curves = self._group_curves(
            "mean_count", by, until=until, prob=prob, simultaneous=simultaneous
        )
        return plot_curves(curves, by, self._kind.labels(None), _band(prob, simultaneous), ax)

    def plot_hazard(
        self,
        by: str | None = None,
        *,
        cause: Hashable = None,
        until: float | None = None,
        width: float | None = None,
        prob: float = 0.95,
        extrapolate: bool = False,
        ax: Axes | None = None,
        **assumed: Unpack[Assumed],
    ) -> Figure:
        """Plot each group's `hazard` with its band, by default until 98% of the events.

        ``cause`` and ``width`` are as in `hazard`, and the rest as in `plot_survival`. A covariate
        that changes within subjects is set to each of its levels for everyone.
        """
        outcome = self.model.sample.outcome
        last = event_quantiles(outcome, [0.98]).item() or outcome.end
        times = np.linspace(
            *plotted_span(outcome, None, last if until is None else until, extrapolate), 60
        )
        if times[-1] > outcome.end:  # a long horizon would leave follow-up few points
            times = np.union1d(times, np.linspace(times[0], last, 30))
        groups = standardise(by) if moves_subjects(self.model.sample, by) else standardise(by=by)
        hazards = self.hazard(groups, times, width=width, cause=cause, extrapolate=True, **assumed)
        figure, fine = hazards.plot(prob, ax=ax), np.linspace(times[0], times[-1], 25)
        expected = -np.gradient(
            np.log(expected_curves(self.model, by, fine).clip(1e-300)), fine, axis=1
        )
        add_horizon(ax or figure.axes[0], outcome.end, fine, [*expected])
        return figure

    def plot_group_effects(
        self,
        name: str | None = None,
        *,
        cause: Hashable = None,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot `group_effects` in order of size. Up to 30 groups are named, and subjects never."""
        effects = self.group_effects(name, cause=cause)
        caption = Caption(effects.title, f"{100 * prob:g}% interval", 0.0)
        is_frailty = [x.name for x in self.model.sample.design.random_effects if x.is_frailty]
        named = effects.groups.name not in is_frailty
        return plot_ranked(effects.summary(prob), named, caption, ax)

    def _group_curves(self, name: str, by: str | None, **more: Any) -> list[GroupCurve]:
        return group_curves(self._curves(name), name, by, **more)
