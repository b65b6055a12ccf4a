"""Fitted curves with their bands, over a plain estimate and a table of the numbers at risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gantr_pymc.data import Outcome
from gantr_pymc.data.events import at_risk
from gantr_pymc.plots.canvas import (
    COLOURS,
    add_legend,
    as_typed,
    draw_line,
    figure_of,
    new_axes,
    new_panels,
)

# More marks of censoring than this in one curve would only thicken it.
_MOST_MARKS = 500


class ModelFree(NamedTuple):
    """A model-free estimate as a line, and the times and heights of any marks of censoring."""

    times: np.ndarray
    values: np.ndarray
    drawstyle: str
    marks: tuple[np.ndarray, np.ndarray] | None = None


class Labels(NamedTuple):
    """The names of the axes and of the model-free estimate, and the top of a bounded curve."""

    time: str
    curve: str
    estimator: str
    has_risk_sets: bool
    ceiling: float | None
    counted: str = "At risk"


@dataclass(frozen=True, eq=False)
class GroupCurve:
    """One group's fitted curves and bands, (state, time), and the data and draws behind them.

    After ``reach``, the curves of many of its members are extrapolated.
    """

    label: str
    times: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    outcome: Outcome
    model_free: ModelFree
    draws: np.ndarray
    reach: float = np.inf

    def of_state(self, at: int, times: np.ndarray, estimate: np.ndarray) -> Self:
        """One state's curve, over an ``estimate`` from before the first of ``times`` on."""
        steps = np.r_[self.outcome.origin, times, self.outcome.end]
        plain = ModelFree(steps, np.append(estimate, estimate[-1]), "steps-post")
        mean, lower, upper = (each[[at]] for each in (self.mean, self.lower, self.upper))
        return replace(self, mean=mean, lower=lower, upper=upper, model_free=plain)


def plot_curves(
    curves: Sequence[GroupCurve], title: str | None, labels: Labels, band: str, ax: Axes | None
) -> Figure:
    """Draw the groups' curves of the first state."""
    ax = new_axes(ax, 8.4, 4.4 + 0.2 * len(curves))
    for curve, colour in zip(curves, COLOURS, strict=False):
        _draw_estimate(ax, curve, color=colour, lw=0.8, alpha=0.8)
        draw_line(ax, curve.times, curve.mean[0], curve.times > curve.reach, colour)
    if any(curve.times[-1] > curve.reach for curve in curves):
        band += ";\ndashed is extrapolated"
    thin = f"{labels.estimator};\n| is censored" if curves[0].model_free.marks else labels.estimator
    _finish(ax, curves, title, labels, band, thin)
    if labels.has_risk_sets:
        add_at_risk_table(ax, curves, labels.counted)
    return figure_of(ax)


def plot_panels(
    panels: Sequence[tuple[Sequence[GroupCurve], Labels]],
    by: str | None,
    band: str,
    ax: Axes | None,
) -> Figure:
    """`plot_curves` for each of some states or causes, with one legend."""
    mend = "One ax= holds one state or cause. Name one, or leave out ax=."
    axes = new_panels(ax, len(panels), 3.9 + 0.2 * len(panels[0][0]), mend)
    corner = axes[1 if len(axes) == 4 else min(len(axes), 3) - 1]
    for (curves, labels), own in zip(panels, axes, strict=True):
        plot_curves(curves, by, labels, band, own)
        if own is not corner:
            own.get_legend().remove()  # type: ignore[union-attr]
    return figure_of(corner)


def plot_drawn_curves(
    curves: Sequence[GroupCurve],
    title: str | None,
    labels: Labels,
    prob: float,
    ax: Axes | None,
    *,
    prior: bool,
) -> Figure:
    """Some draws and their band: a prior's with its mean, or simulated studies' with the data."""
    ax = new_axes(ax, 8.4, 4.2)
    for curve, colour in zip(curves, COLOURS, strict=False):
        shown = curve.draws[: 24 // len(curves), 0]
        ax.plot(curve.times, shown.T, color=colour, lw=0.5, alpha=0.35)
        if prior:
            ax.plot(curve.times, curve.mean[0], color=colour, lw=2)
        else:
            _draw_estimate(ax, curve, color=colour, lw=2)
    band = "the prior" if prior else "simulated studies"
    thin = "Prior draws" if prior else "Some of those studies"
    _finish(ax, curves, title, labels, f"{100 * prob:g}% of {band}", thin)
    return figure_of(ax)


def _draw_estimate(ax: Axes, curve: GroupCurve, **style: Any) -> None:
    times, values, drawstyle, marks = curve.model_free
    ax.plot(times, values, drawstyle=drawstyle, **style)
    if marks is not None and len(marks[0]) <= _MOST_MARKS:
        ax.plot(*marks, "|", color=style["color"], ms=8, mew=1)


def _finish(
    ax: Axes, curves: Sequence[GroupCurve], title: str | None, labels: Labels, band: str, thin: str
) -> None:
    """Add the bands, the legend and the axes' labels."""
    handles: list[Line2D | Patch] = []
    for curve, colour in zip(curves, COLOURS, strict=False):
        ax.fill_between(curve.times, curve.lower[0], curve.upper[0], color=colour, alpha=0.16, lw=0)
        handles.append(Line2D([], [], color=colour, lw=2))
    handles += [Patch(color="0.4", alpha=0.2, lw=0), Line2D([], [], color="0.4", lw=0.8)]
    add_legend(ax, handles, [*(curve.label for curve in curves), band, thin], title)
    start, end = min(c.times[0] for c in curves), max(c.times[-1] for c in curves)
    top = labels.ceiling or 1.05 * max(curve.upper.max() for curve in curves)
    ax.set(xlim=(start, end), xlabel=as_typed(labels.time), ylim=(0, top), ylabel=labels.curve)


def add_at_risk_table(ax: Axes, curves: Sequence[GroupCurve], title: str) -> None:
    """Write each group's numbers under the ticks of the time axis."""
    start, end = ax.get_xlim()
    ticks = [tick for tick in ax.get_xticks() if start <= tick <= end]
    ax.set_xticks(ticks)

    def write(text: str, x: float, line: int, shift: float = 0, **style: object) -> None:
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        style |= {**place, "fontsize": 9, "annotation_clip": False}
        ax.annotate(text, (x, 0), (shift, -42 - 13 * line), **style)  # type: ignore[arg-type]

    write(title, start, 0, -22, ha="right", weight="bold")
    for line, (curve, colour) in enumerate(zip(curves, COLOURS, strict=False), start=1):
        write(as_typed(curve.label), start, line, -22, ha="right", color=colour)
        for tick, count in zip(ticks, at_risk(curve.outcome, ticks), strict=True):
            write(str(count), tick, line, ha="center", color=colour)
