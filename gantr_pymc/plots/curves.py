"""Fitted curves with their bands, over a plain estimate and a table of the numbers at risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gantr_pymc.data import KaplanMeier, Outcome, Turnbull, at_risk
from gantr_pymc.plots.canvas import COLOURS, add_legend, as_typed, draw_line, figure_of, new_axes

# More marks of censoring than this in one curve would only thicken it.
_MOST_MARKS = 500


@dataclass(frozen=True, eq=False)
class GroupCurve:
    """One group's fitted curve and band, and the data and draws (draws, time) behind them.

    After ``reach``, the curves of many of its members are extrapolated.
    """

    label: str
    times: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    outcome: Outcome
    draws: np.ndarray
    reach: float = np.inf


def plot_curves(
    curves: Sequence[GroupCurve], title: str | None, whole: Outcome, band: str, ax: Axes | None
) -> Figure:
    """Draw the groups' curves. ``whole`` is the outcome of all the rows together."""
    ax = new_axes(ax, 7, 4.4 + 0.2 * len(curves))
    for curve, colour in zip(curves, COLOURS, strict=False):
        _draw_estimate(ax, curve, color=colour, lw=0.8, alpha=0.8)
        draw_line(ax, curve.times, curve.mean, curve.times > curve.reach, colour)
    if any(curve.times[-1] > curve.reach for curve in curves):
        band += "; dashed is extrapolated"
    _finish(
        ax,
        curves,
        title,
        whole,
        band,
        estimate_name(whole) + "; | is censored" * (whole.lower is None),
    )
    if whole.lower is None:  # inside an interval, nobody is known to be at risk
        _add_at_risk_table(ax, curves)
    return figure_of(ax)


def plot_drawn_curves(
    curves: Sequence[GroupCurve],
    title: str | None,
    whole: Outcome,
    prob: float,
    ax: Axes | None,
    *,
    prior: bool,
) -> Figure:
    """Some draws and their band: a prior's with its mean, or simulated studies' with the data."""
    ax = new_axes(ax, 7, 4.2)
    for curve, colour in zip(curves, COLOURS, strict=False):
        ax.plot(curve.times, curve.draws[: 24 // len(curves)].T, color=colour, lw=0.5, alpha=0.35)
        if prior:
            ax.plot(curve.times, curve.mean, color=colour, lw=2)
        else:
            _draw_estimate(ax, curve, color=colour, lw=2)
    band, thin = (
        ("the prior", "Prior draws") if prior else ("simulated studies", "Some of those studies")
    )
    _finish(ax, curves, title, whole, f"{100 * prob:g}% of {band}", thin)
    return figure_of(ax)


def estimate_name(outcome: Outcome) -> str:
    """The plain estimate that suits an outcome."""
    if outcome.lower is not None:
        return "Turnbull"
    return "Nelson-Aalen" if outcome.recurrent else "Kaplan-Meier"


def _draw_estimate(ax: Axes, curve: GroupCurve, **style: Any) -> None:
    outcome, start = curve.outcome, curve.times[0]
    if outcome.lower is not None:
        # Between two bounds the estimate may fall anywhere, so it is drawn straight.
        bounds = Turnbull(outcome)
        level = np.interp(start, bounds.times, bounds.survival) if start > 0 else 1
        ax.plot(bounds.times, bounds.survival / max(level, 1e-9), **style)
        return
    estimate = KaplanMeier(outcome)
    values = np.r_[0, estimate.mean_counts()] if outcome.recurrent else np.r_[1, estimate.survival]
    steps = np.r_[outcome.origin, estimate.times, outcome.end]
    ax.step(steps, np.append(values, values[-1]), where="post", **style)
    censored = np.unique(outcome.time[~outcome.event & outcome.informative])
    if len(censored) <= _MOST_MARKS:
        heights = values[estimate.times.searchsorted(censored, "right")]
        ax.plot(censored, heights, "|", color=style["color"], ms=8, mew=1)


def _finish(
    ax: Axes, curves: Sequence[GroupCurve], title: str | None, whole: Outcome, band: str, thin: str
) -> None:
    """Add the bands, the legend and the axes' labels."""
    handles: list[Line2D | Patch] = []
    for curve, colour in zip(curves, COLOURS, strict=False):
        ax.fill_between(curve.times, curve.lower, curve.upper, color=colour, alpha=0.16, lw=0)
        handles.append(Line2D([], [], color=colour, lw=2))
    handles += [Patch(color="0.4", alpha=0.2, lw=0), Line2D([], [], color="0.4", lw=0.8)]
    add_legend(ax, handles, [*(curve.label for curve in curves), band, thin], title)
    start, end = min(c.times[0] for c in curves), max(c.times[-1] for c in curves)
    ax.set(xlim=(start, end), xlabel=as_typed(whole.label))
    if whole.recurrent:
        name = "Mean number of events (death counts as censoring)"
        ax.set(ylim=(0, 1.05 * max(c.upper.max() for c in curves)), ylabel=name)
    else:
        given = f", given survival to {start:g}" if start else ""
        name = "Probability of no event" if whole.causes else "Survival probability"
        ax.set(ylim=(0, 1.02), ylabel=name + given)


def _add_at_risk_table(ax: Axes, curves: Sequence[GroupCurve]) -> None:
    start, end = ax.get_xlim()
    ticks = [tick for tick in ax.get_xticks() if start <= tick <= end]
    ax.set_xticks(ticks)

    def write(text: str, x: float, line: int, shift: float = 0, **style: object) -> None:
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        style |= {**place, "fontsize": 9, "annotation_clip": False}
        ax.annotate(text, (x, 0), (shift, -42 - 13 * line), **style)  # type: ignore[arg-type]

    write("At risk", start, 0, -22, ha="right", weight="bold")
    for line, (curve, colour) in enumerate(zip(curves, COLOURS, strict=False), start=1):
        write(as_typed(curve.label), start, line, -22, ha="right", color=colour)
        for tick, count in zip(ticks, at_risk(curve.outcome, ticks), strict=True):
            write(str(count), tick, line, ha="center", color=colour)
