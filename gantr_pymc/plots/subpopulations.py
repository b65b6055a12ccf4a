"""The risks' weights along a covariate."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.plots.canvas import COLOURS, GUIDE, add_legend, as_typed, figure_of, new_axes


def plot_weights(
    tables: dict[str, pd.DataFrame], crossing: float, observed: pd.Series, ax: Axes | None
) -> Figure:
    """Each risk's estimate and band, over a rug of the ``observed`` values."""
    ax, lines, labels = new_axes(ax, 7, 4), [], list(tables)
    for part, colour in zip(tables.values(), itertools.cycle(COLOURS)):
        ax.fill_between(part.index, part["lower"], part["upper"], color=colour, alpha=0.16, lw=0)
        lines += ax.plot(part.index, part["estimate"], color=colour, lw=2)
    if np.isfinite(crossing):
        lines.append(ax.axvline(crossing, **GUIDE))
        labels.append(f"crossing at {crossing:.3g}")
    rug = np.unique(observed)
    ax.plot(rug, np.full(len(rug), -0.04), "|", color="0.3", ms=6, mew=0.6)
    ax.set(xlabel=as_typed(observed.name), ylabel="Weight of each risk", ylim=(-0.08, 1.03))
    add_legend(ax, lines, labels)
    return figure_of(ax)
