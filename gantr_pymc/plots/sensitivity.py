"""How answers move with a prior, or with a power of the prior or the likelihood."""

import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.guards.limits import refuse_over
from gantr_pymc.plots.canvas import (
    COLOURS,
    GUIDE,
    add_legend,
    as_typed,
    figure_of,
    log_axis,
    new_axes,
)
from gantr_pymc.plots.estimands import Caption, mark_null


def plot_sweep(
    table: pd.DataFrame, name: str, marked: float | None, caption: Caption, ax: Axes | None
) -> Figure:
    """Each ``entry`` of a summary against its ``value``, with a line at a tipping point."""
    entries = table.sort_values("value").replace(np.inf, np.nan).groupby("entry", sort=False)
    refuse_over(len(entries), len(COLOURS), "quantities to plot", "Give an estimand with fewer.")
    ax, lines = new_axes(ax, 7.6, 4.2), {}
    for (entry, own), colour in zip(entries, COLOURS, strict=False):
        ax.fill_between(own["value"], own["lower"], own["upper"], color=colour, alpha=0.16, lw=0)
        [lines[entry]] = ax.plot(own["value"], own["estimate"], "o-", color=colour, ms=5)
        failed = own[~own["passed"].astype(bool)]
        ax.plot(failed["value"], failed["estimate"], "o", color=colour, ms=5, mfc="white")
    if marked is not None:
        lines[f"Tips at {marked:.2g}"] = ax.axvline(marked, color=COLOURS[1], lw=1.2)
    if table["value"].max() > 8 * table["value"].min() > 0:
        log_axis(ax, "x")
    mark_null(ax, "y", caption.null)
    add_legend(ax, [*lines.values()], lines)
    ax.set_title(as_typed(textwrap.fill(caption.title, 65)), fontsize="medium")
    ax.set(xlabel=as_typed(name), ylabel=f"Estimate and {caption.note}")
    return figure_of(ax)


def plot_powers(table: pd.DataFrame, caption: Caption) -> Figure:
    """A panel for each quantity of a table of estimates and limits by part, power and quantity."""
    quantities = table.index.unique("quantity")
    columns = min(len(quantities), 3)
    rows = -(-len(quantities) // columns)
    size = (max(3.2 * columns, 6), 1.2 + 2.2 * rows)
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for ax in axes.flat[len(quantities) :]:
        ax.remove()
    for ax, quantity in zip(axes.flat, quantities, strict=False):
        new_axes(ax, *size).set_title(as_typed(quantity), fontsize="medium")
        for part, colour in zip(("prior", "likelihood"), COLOURS, strict=False):
            own = table.xs((part, quantity), level=("part", "quantity")).replace(np.inf, np.nan)
            ax.plot(own.index, own["estimate"], "o-", color=colour, ms=4, label=part)
            ax.plot(own.index, own[["lower", "upper"]], ":", color=colour)
        if caption.null is not None:
            ax.axhline(caption.null, **GUIDE)
        ax.set_xscale("log")
        ax.set_xticks([0.8, 1, 1.25], ["0.8", "1", "1.25"])
        ax.minorticks_off()
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    figure.suptitle(as_typed(textwrap.fill(caption.title, 70)), fontsize="medium")
    figure.supxlabel(f"Power, with the median and {caption.note} (dotted)", fontsize="medium")
    return figure
