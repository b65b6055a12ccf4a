"""The causes' cumulative incidences, stacked, over Aalen and Johansen's estimates."""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.data import KaplanMeier, Outcome
from gantr_pymc.plots.canvas import COLOURS, GUIDE, add_legend, as_typed, figure_of, new_axes
from gantr_pymc.plots.curves import GroupCurve

# More panels in a row would each be too narrow to read.
_ACROSS = 3


def plot_stacked(
    curves: Sequence[GroupCurve], by: str | None, whole: Outcome, ax: Axes | None
) -> Figure:
    """A panel for each group. Its states are that of no event, and then the causes."""
    if ax is not None and len(curves) > 1:
        raise ValueError("One ax= holds one group. Leave out by= or ax=.")
    axes: Any = [ax]
    columns = 2 if len(curves) == 4 else min(len(curves), _ACROSS)
    if ax is None:
        rows = -(-len(curves) // columns)
        size = (3.4 + 3.6 * columns**0.8, 0.6 + 3.6 * rows)
        options: dict[str, Any] = {"sharex": True, "sharey": True, "layout": "constrained"}
        axes = plt.subplots(rows, columns, figsize=size, squeeze=False, **options)[1].ravel()
    for spare in axes[len(curves) :]:
        spare.remove()
    for curve, own in zip(curves, axes, strict=False):
        handles = _draw_panel(new_axes(own, 0, 0), curve)
        own.set(xlabel=as_typed(whole.label), ylim=(0, 1))
        own.tick_params(labelbottom=True)
        own.set_title(as_typed(f"{by} = {curve.label}") if by else "", fontsize="medium")
    axes[0].set_xlim(curves[0].times[0], max(curve.times[-1] for curve in curves))
    axes[0].set_ylabel("Cumulative incidence, stacked")
    last = axes[columns - 1]
    add_legend(last, handles[::-1], ["Aalen-Johansen", *whole.causes[::-1]])
    last.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
    return figure_of(last)


def _draw_panel(ax: Axes, curve: GroupCurve) -> list[Any]:
    fitted, estimate = curve.mean[1:], KaplanMeier(curve.outcome)
    colours = list(itertools.islice(itertools.cycle(COLOURS[:6]), len(fitted)))
    areas = ax.stackplot(curve.times, fitted, colors=colours, alpha=0.55, lw=0)
    steps = np.r_[curve.outcome.origin, estimate.times, curve.outcome.end]
    heights = np.insert(estimate.incidences().cumsum(axis=0), 0, 0, axis=1)
    lines = ax.step(steps, np.c_[heights, heights[:, -1]].T, where="post", color="black", lw=0.7)
    if curve.reach < curve.times[-1]:
        ax.axvline(curve.reach, **GUIDE)
        ax.annotate(" extrapolated", (curve.reach, 0.97), va="top", fontsize=9)
    return [*areas, lines[0]]
