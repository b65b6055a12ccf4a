"""How answers move with the power of the prior or the likelihood."""

import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gantr_pymc.plots.canvas import COLOURS, GUIDE, as_typed, new_axes
from gantr_pymc.plots.estimands import Caption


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
