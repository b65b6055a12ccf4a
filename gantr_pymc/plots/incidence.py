"""The causes' cumulative incidences with their bands, over Aalen and Johansen's estimates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.data import KaplanMeier
from gantr_pymc.plots.canvas import COLOURS, as_typed, figure_of, new_axes
from gantr_pymc.plots.curves import GroupCurve, Labels, add_at_risk_table, plot_curves, plot_panels


def plot_incidences(
    curves: Sequence[GroupCurve], by: str | None, causes: list[int], band: str, ax: Axes | None
) -> Figure:
    """A panel for each cause, with a colour for each group. One group's causes share a panel."""
    whole, estimates = curves[0].outcome, [KaplanMeier(each.outcome) for each in curves]
    found = [
        [curve.of_state(1 + at, plain.times, np.append(0, plain.incidences()[at])) for at in causes]
        for curve, plain in zip(curves, estimates, strict=True)
    ]
    names = [whole.causes[at] for at in causes]
    labels = Labels(whole.label, "Cumulative incidence", "Aalen-Johansen", True, None)
    if len(curves) == 1 and 1 < len(causes) <= len(COLOURS):
        ax = new_axes(ax, 8.4, 4.6)
        named = [replace(curve, label=name) for curve, name in zip(found[0], names, strict=True)]
        plot_curves(named, None, labels._replace(has_risk_sets=False), band, ax)
        add_at_risk_table(ax, curves, labels.counted)
        return figure_of(ax)
    panels = [
        (own, labels._replace(curve=f"Cumulative incidence of {as_typed(name)}"))
        for own, name in zip(zip(*found, strict=True), names, strict=True)
    ]
    return plot_panels(panels, by, band, ax)
