"""An estimand against time, against a covariate, or as a forest."""

import textwrap
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gantr_pymc.data.random_effects import NEW_GROUP
from gantr_pymc.plots import canvas

# With fewer times than this, joining them up would suggest a curve that was not computed.
_FEWEST_JOINED = 10
# With more rows than this, a forest's labels would take more room than they are worth.
_MOST_NAMED = 30
# More marks in a rug would run together.
_MOST_MARKS = 500
#: The column of a summary that is above zero for a value from outside follow-up.
EXTRAPOLATED = "extrapolated by"


class Caption(NamedTuple):
    """An estimand's title, its kind of interval, and for a contrast the value of no effect."""

    title: str
    note: str
    null: float | None


def plot_in_time(
    table: pd.DataFrame,
    labels: list[str],
    points: pd.Index,
    time_label: str,
    caption: Caption,
    ax: Axes | None,
) -> Figure:
    """A summary that has each group's row for each of some times or intervals."""
    ax = canvas.new_axes(ax, 7, 4.2)
    values = table[["estimate", "lower", "upper"]].to_numpy().reshape(len(labels), -1, 3)
    values = np.dstack([values, _extrapolated(table).reshape(len(labels), -1)])
    for at, (rows, colour) in enumerate(zip(values, canvas.COLOURS, strict=False)):
        _draw_in_time(ax, points, rows, colour, at - (len(labels) - 1) / 2)
    mark_null(ax, "y", caption.null)
    handles = [Line2D([], [], color=colour, lw=2) for colour in canvas.COLOURS[: len(labels)]]
    canvas.add_legend(ax, handles, labels, table.index.names[-2])
    ax.set_title(canvas.as_typed(textwrap.fill(caption.title, 70)), fontsize="medium")
    ax.set(
        xlabel=canvas.as_typed(time_label), ylabel=_axis_label(table, caption, "dashed or hollow")
    )
    return canvas.figure_of(ax)


def plot_along(
    table: pd.DataFrame, name: str, observed: np.ndarray, caption: Caption, ax: Axes | None
) -> Figure:
    """A summary with each row's ``value`` and ``curve``, over a rug of the ``observed`` values."""
    ax, curves = canvas.new_axes(ax, 7, 4.2), table.groupby("curve", sort=False)
    for (_, own), colour in zip(curves, canvas.COLOURS, strict=False):
        own = own.sort_values("value").replace(np.inf, np.nan)
        values = own["value"].to_numpy()
        ax.fill_between(values, own["lower"], own["upper"], color=colour, alpha=0.16, lw=0)
        canvas.draw_line(ax, values, own["estimate"].to_numpy(), _extrapolated(own), colour)
    rug = np.unique(np.quantile(observed, np.linspace(0, 1, _MOST_MARKS), method="nearest"))
    ax.set_xlim(ax.get_xlim())
    ax.vlines(rug, 0, 0.03, transform=ax.get_xaxis_transform(), color="0.2", lw=0.6, alpha=0.5)
    mark_null(ax, "y", caption.null)
    if len(curves) > 1:
        handles = [Line2D([], [], color=colour, lw=2) for colour in canvas.COLOURS[: len(curves)]]
        canvas.add_legend(ax, handles, table["curve"].unique())
    ax.set_title(canvas.as_typed(textwrap.fill(caption.title, 70)), fontsize="medium")
    ax.set(xlabel=canvas.as_typed(name), ylabel=_axis_label(table, caption, "dashed"))
    return canvas.figure_of(ax)


def plot_forest(
    table: pd.DataFrame, labels: list[str], trusted: list[bool], caption: Caption, ax: Axes | None
) -> Figure:
    """One line for each row of a summary. An interval with no end runs on to an arrow."""
    ax = canvas.new_axes(ax, 8, 1.6 + 0.32 * len(labels))
    values = table[["estimate", "lower", "upper"]].to_numpy()
    unbounded = np.isinf(values) | ((values == 0) & (caption.null == 1))
    finite = np.where(unbounded, np.nan, values)
    estimate, lower, upper = finite.T
    canvas.draw_forest(ax, labels, estimate, lower, upper, [*(~_extrapolated(table) & trusted)])
    ax.plot(finite.ravel(), np.arange(len(labels)).repeat(3), alpha=0, ls="")
    mark_null(ax, "x", caption.null)
    left, right = ax.set_xlim(ax.get_xlim())
    for row in np.flatnonzero(unbounded[:, 1:].any(axis=1)):
        ends = np.clip(values[row, 1:], left, right)
        ax.hlines(row, *ends, color=canvas.COLOURS[0], lw=2)
        for end, marker, is_open in zip(ends, "<>", unbounded[row, 1:], strict=True):
            ax.plot(end, row, marker, color=canvas.COLOURS[0], clip_on=False, visible=bool(is_open))
    numbers = ax.secondary_yaxis("right")
    numbers.set_ticks(range(len(labels)), _interval_texts(values), fontsize=9)
    numbers.tick_params(length=0)
    numbers.spines[:].set_visible(False)
    ax.set_title(canvas.as_typed(textwrap.fill(caption.title, 60)), fontsize="medium")
    ax.set_xlabel(_axis_label(table, caption, "hollow"))
    return canvas.figure_of(ax)


def plot_forests(forests: list[tuple[pd.DataFrame, list[str], list[bool], Caption]]) -> Figure:
    """One `plot_forest` under another."""
    heights = [1.3 + 0.32 * len(labels) for _, labels, _, _ in forests]
    size: dict[str, Any] = {"figsize": (8, sum(heights)), "height_ratios": heights}
    figure, axes = plt.subplots(len(forests), layout="constrained", **size)
    for forest, ax in zip(forests, axes, strict=True):
        plot_forest(*forest, ax)
    return figure


def plot_ranked(table: pd.DataFrame, named: bool, caption: Caption, ax: Axes | None) -> Figure:
    """The rows of a summary from the highest estimate down, as a forest if they are few."""
    new = table[table.index == NEW_GROUP]
    table = table.drop(new.index).sort_values("estimate", ascending=False)
    if named and len(table) <= _MOST_NAMED:
        table = pd.concat([table, new])
        return plot_forest(table, list(table.index), [True] * len(table), caption, ax)
    ax, ranks = canvas.new_axes(ax, 7, 4.2), np.arange(1, len(table) + 1)
    width = min(1.5, 200 / len(table))
    ax.vlines(ranks, table["lower"], table["upper"], color=canvas.COLOURS[0], lw=width, alpha=0.5)
    ax.plot(ranks, table["estimate"], ".", color=canvas.COLOURS[0], ms=4)
    ax.axhline(0, **canvas.GUIDE)
    for lower, upper in new[["lower", "upper"]].to_numpy():
        span = ax.axhspan(lower, upper, color=canvas.COLOURS[1], alpha=0.15, lw=0)
        canvas.add_legend(ax, [span], ["To expect in a new group"])
    ax.set_title(canvas.as_typed(caption.title), fontsize="medium")
    ax.set(xlabel="Rank", ylabel=f"Estimate and {caption.note}")
    return canvas.figure_of(ax)


def _extrapolated(table: pd.DataFrame) -> np.ndarray:
    if EXTRAPOLATED in table:
        return table[EXTRAPOLATED].to_numpy() > 0
    return np.zeros(len(table), bool)


def _axis_label(table: pd.DataFrame, caption: Caption, style: str) -> str:
    mark = f"\n({style}: extrapolated)" if _extrapolated(table).any() else ""
    return canvas.as_typed(f"Estimate and {caption.note}{mark}")


def _interval_texts(values: np.ndarray) -> list[str]:
    """Each row's estimate and limits, with two digits for the narrowest interval's width."""
    with np.errstate(invalid="ignore"):
        widths = values[:, 2] - values[:, 1]
    narrowest = widths[np.isfinite(widths) & (widths > 0)].min(initial=10)
    places = int(np.clip(1 - np.floor(np.log10(narrowest)), 0, 8))
    texts = ("{:z.{p}f} ({:z.{p}f} to {:z.{p}f})".format(*row, p=places) for row in values)
    return [text.replace("nan", "?").replace("-", "\N{MINUS SIGN}") for text in texts]


def _draw_in_time(ax: Axes, points: pd.Index, rows: np.ndarray, colour: str, shift: float) -> None:
    if isinstance(points, pd.IntervalIndex):
        times, rows = np.column_stack([points.left, points.right]).ravel(), rows.repeat(2, axis=0)
    else:
        times, rows = np.sort(points), rows[np.argsort(points)]
        if len(times) < _FEWEST_JOINED:
            times = times + 0.01 * shift * np.ptp(times)
            ax.vlines(times, rows[:, 1], rows[:, 2], color=colour, lw=2)
            ax.plot(times, rows[:, 0], "o", color=colour)
            if (outside := rows[:, 3] > 0).any():
                ax.plot(times[outside], rows[outside, 0], "o", color=colour, mfc="white")
            return
    ax.fill_between(times, rows[:, 1], rows[:, 2], color=colour, alpha=0.16, lw=0)
    canvas.draw_line(ax, times, rows[:, 0], rows[:, 3] > 0, colour)


def mark_null(ax: Axes, which: str, null: float | None) -> None:
    """Draw the line of no effect. A ratio, whose null is one, also gets a logarithmic axis."""
    if null is not None:
        (ax.axvline if which == "x" else ax.axhline)(null, **canvas.GUIDE)
    if null == 1:
        canvas.log_axis(ax, which)
