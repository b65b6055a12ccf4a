"""An estimand against time, or as a forest."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from gantr_pymc.results.canvas import (
    COLOURS,
    GUIDE,
    add_legend,
    as_typed,
    draw_forest,
    figure_of,
    new_axes,
)

if TYPE_CHECKING:
    from gantr_pymc.results.estimand import Estimand

_FOREST_ROWS = 60
# With fewer times than this, joining them up would suggest a curve that was not computed.
_FEWEST_JOINED = 10


def plot_estimand(estimand: "Estimand", prob: float, simultaneous: bool, ax: Axes | None) -> Figure:
    """Do the work of `Estimand.plot`."""
    points, labels = estimand.points, estimand.labels
    several_times = points is not None and points.name == "time" and len(points) > 1
    in_time = several_times or isinstance(points, pd.IntervalIndex)
    if not in_time:
        labels = entry_labels(estimand)
    if len(labels) > (most := len(COLOURS) if in_time else _FOREST_ROWS):
        raise ValueError(
            f"There are {len(labels)} groups, and this plot can show {most}. "
            "Give fewer rows, or average them with standardise()."
        )
    table = estimand.summary(prob, simultaneous=simultaneous)
    note = f"{100 * prob:g}% {'simultaneous ' * simultaneous}interval"
    if not in_time:
        return plot_forest(estimand, labels, table, [True] * len(labels), note, ax)

    ax = new_axes(ax, 7, 4.2)
    values = table[["estimate", "lower", "upper"]].to_numpy().reshape(len(labels), -1, 3)
    for at, (rows, colour) in enumerate(zip(values, COLOURS, strict=False)):
        _draw_in_time(ax, points, rows, colour, at - (len(labels) - 1) / 2)
    if estimand.null is not None:
        ax.axhline(estimand.null, **GUIDE)
    if estimand.null == 1:
        _use_ratio_scale(ax, "y")
    handles = [Line2D([], [], color=colour, lw=2) for colour in COLOURS[: len(labels)]]
    add_legend(ax, handles, labels, estimand.groups.names[-1])
    ax.set_title(as_typed(textwrap.fill(estimand.title, 75)), fontsize="medium")
    ax.set(xlabel=as_typed(estimand.time_label), ylabel=f"Estimate and {note}")
    return figure_of(ax)


def entry_labels(estimand: "Estimand") -> list[str]:
    """A name for each row of an estimand's summary."""
    if estimand.points is None:
        return estimand.labels
    points = [
        f"{point.left:g} to {point.right:g}" if isinstance(point, pd.Interval) else f"{point:g}"
        for point in estimand.points
    ]
    return [f"{each}, {estimand.points.name} {at}" for each in estimand.labels for at in points]


def plot_forest(
    estimand: "Estimand",
    labels: list[str],
    table: pd.DataFrame,
    trusted: list[bool],
    note: str,
    ax: Axes | None,
) -> Figure:
    """One line for each row of a summary. An interval with no end runs on to an arrow."""
    ax = new_axes(ax, 7, 1.6 + 0.32 * len(labels))
    values = table[["estimate", "lower", "upper"]].to_numpy()
    unbounded = np.isinf(values) | ((values == 0) & (estimand.null == 1))
    finite = np.where(unbounded, np.nan, values)
    draw_forest(ax, labels, finite[:, 0], finite[:, 1], finite[:, 2], trusted)
    ax.plot(finite.ravel(), np.arange(len(labels)).repeat(3), alpha=0, ls="")
    if estimand.null is not None:
        ax.axvline(estimand.null, **GUIDE)
    if estimand.null == 1:
        _use_ratio_scale(ax, "x")
    left, right = ax.set_xlim(ax.get_xlim())
    for row in np.flatnonzero(unbounded[:, 1:].any(axis=1)):
        ends = np.clip(values[row, 1:], left, right)
        ax.hlines(row, *ends, color=COLOURS[0], lw=2)
        for end, marker, is_open in zip(ends, "<>", unbounded[row, 1:], strict=True):
            ax.plot(end, row, marker, color=COLOURS[0], clip_on=False, visible=bool(is_open))
    ax.set_title(as_typed(textwrap.fill(estimand.title, 60)), fontsize="medium")
    ax.set_xlabel(as_typed(f"Estimate and {note}"))
    return figure_of(ax)


def _draw_in_time(ax: Axes, points: pd.Index, rows: np.ndarray, colour: str, shift: float) -> None:
    if isinstance(points, pd.IntervalIndex):
        times, rows = np.column_stack([points.left, points.right]).ravel(), rows.repeat(2, axis=0)
    else:
        times, rows = np.sort(points), rows[np.argsort(points)]
        if len(times) < _FEWEST_JOINED:
            times = times + 0.01 * shift * np.ptp(times)
            ax.vlines(times, rows[:, 1], rows[:, 2], color=colour, lw=2)
            ax.plot(times, rows[:, 0], "o", color=colour)
            return
    ax.fill_between(times, rows[:, 1], rows[:, 2], color=colour, alpha=0.16, lw=0)
    ax.plot(times, rows[:, 0], color=colour, lw=2)


def _use_ratio_scale(ax: Axes, which: str) -> None:
    """A logarithmic axis, on which a halving looks as large as a doubling, with plain labels."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    low, high = axis.get_view_interval()
    if high / low < 300:
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 5, 7))
        )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
