"""A fit's plots of its curves, hazards and groups."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.data import event_quantiles
from gantr_pymc.plots.curves import plot_curves
from gantr_pymc.plots.estimands import Caption, plot_ranked
from gantr_pymc.plots.incidence import plot_incidences
from gantr_pymc.plots.states import plot_occupancies
from gantr_pymc.results.estimand.bands import group_curves, moves_subjects, plotted_span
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
        ax: Axes | None = None,
    ) -> Figure:
        """Plot fitted curves and bands over Kaplan-Meier, with the numbers at risk.

        With intervals the plain estimate is Turnbull's. With competing causes the curves are those
        of no event at all.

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
        ax : Axes, optional

        Returns
        -------
        Figure

        Examples
        --------
        >>> figure = fit.plot_survival(by="arm", until=500)
        >>> figure.savefig("arms.png")
        """
        given = self._read_time("given", given, None)
        curves = group_curves(
            self._curves("survival"), "survival", by, until, prob, simultaneous, given
        )
        labels = self._kind.view("survival").labels(given)
        return plot_curves(curves, by, labels, _band(prob, simultaneous), ax)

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
        incidences, table = self._curves("incidence"), self.model.sample.outcome.transitions
        causes = [*range(len(table.names))] if cause is None else [table.find(cause)]
        curves = group_curves(incidences, "incidence", by, until, prob, simultaneous)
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
        table, occupancy = self.model.sample.outcome.transitions, self._curves("occupancy")
        states = table.find_states("state", table.states if state is None else state)
        curves = group_curves(occupancy, "occupancy", by, until, prob, simultaneous)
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
        curves = group_curves(
            self._curves("mean_count"), "mean_count", by, until, prob, simultaneous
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
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each group's `hazard` with its band, by default until 98% of the events.

        ``cause`` and ``width`` are as in `hazard`, and the rest as in `plot_survival`. A covariate
        that changes within subjects is set to each of its levels for everyone.
        """
        outcome = self.model.sample.outcome
        last = event_quantiles(outcome, [0.98]).item() or outcome.end
        times = np.linspace(*plotted_span(outcome, None, last if until is None else until), 60)
        groups = standardise(by) if moves_subjects(self.model.sample, by) else standardise(by=by)
        hazards = self.hazard(groups, times, width=width, cause=cause, extrapolate=True)
        return hazards.plot(prob, ax=ax)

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
