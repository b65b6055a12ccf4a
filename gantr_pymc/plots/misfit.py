"""Observed over expected events through time: for everyone, and in the worst terms' groups."""

from textwrap import fill
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special

from gantr_pymc.plots.canvas import COLOURS, GUIDE, add_legend, as_typed, new_axes

# More periods show more detail in time, with fewer events and so wider intervals in each.
_PERIODS, _GROUP_PERIODS, _EVENTS_EACH = 12, 6, 10
# The furthest ratio on the axis, past which the rest are squashed; a legend's line in characters.
_WIDEST, _LABEL_WIDTH = 8.0, 36


class Panel(NamedTuple):
    """Some groups' counts, (observed or expected, group, cell), and the cells that failed worst."""

    title: str
    labels: list[str]
    counts: np.ndarray
    failed: bool
    run: tuple[int, int] | None


def plot_misfit(panels: list[Panel], edges: np.ndarray, time_label: str, note: str) -> Figure:
    """The first panel is everyone's. Cell k runs from ``edges[k]`` to ``edges[k + 1]``."""
    size = (9, 0.7 + 2.1 * len(panels))
    figure, axes = plt.subplots(len(panels), figsize=size, layout="constrained", squeeze=False)
    for at, (ax, panel) in enumerate(zip(axes[:, 0], panels, strict=True)):
        periods = _GROUP_PERIODS if at else _PERIODS
        bounds = _period_bounds(panels[0].counts[0, 0], edges, periods, panel.run)
        _draw_panel(ax, panel, edges, bounds)
        ax.set_ylabel("ratio to everyone's" if at else "ratio", fontsize=9)
    axes[-1, 0].set_xlabel(f"{as_typed(time_label)}, in periods of about equally many events")
    title = f"Observed over expected events, with 95% intervals{as_typed(note)}"
    figure.suptitle(title, fontsize=11)
    return figure


def _draw_panel(ax: Axes, panel: Panel, edges: np.ndarray, bounds: np.ndarray) -> None:
    title, labels, counts, failed, run = panel
    new_axes(ax, 0, 0)
    count = len(bounds) - 1
    if run:
        start, stop = np.searchsorted(bounds, run).tolist()
        ax.axvspan(start, stop, color=COLOURS[1], alpha=0.1, lw=0)

    # After the periods, and a gap, comes the whole of follow-up.
    width = (count + 1) / _GROUP_PERIODS
    places = np.append(np.arange(count) + 0.5, count + 0.7 * width)
    counts = np.dstack([np.add.reduceat(counts, bounds[:-1], axis=2), counts.sum(axis=2)])
    reach = 1.25
    for at, (observed, expected) in enumerate(counts.transpose(1, 0, 2)):
        shift = 0.13 * (at - (len(labels) - 1) / 2)
        reach = max(reach, _draw_ratios(ax, places + shift, observed, expected, COLOURS[at]))

    ax.axhline(1, **GUIDE)
    ax.set(yscale="log", ylim=(1 / reach**1.15, reach**1.15), xlim=(0, count + 1.2 * width))
    step = next(each for each in (1.1, 1.25, 1.5, 2, 4) if each**3 > reach**1.15)
    ticks = [step**power for power in range(-2, 3) if step ** abs(power) <= reach**1.15]
    ax.set_yticks(ticks, [f"{tick:.2g}" if tick < 1 else f"{tick:.3g}" for tick in ticks])
    ax.minorticks_off()
    times = [f"{t:.0f}" if t >= 100 else f"{t:.3g}" for t in edges[bounds]]
    ax.set_xticks([*range(count + 1), places[-1]], [*times, "all"])
    ax.tick_params(labelsize=8)
    verdict = "fails" if failed else "passes"
    colour = COLOURS[1] if failed else "black"
    ax.set_title(f"{as_typed(title)}: {verdict}", loc="left", fontsize=10, color=colour)

    handles = [Line2D([], [], color=each, marker="o", ms=4) for each in COLOURS[: len(labels)]]
    with plt.rc_context({"legend.fontsize": 8, "legend.loc": "upper left"}):
        add_legend(ax, handles, [fill(label, _LABEL_WIDTH, max_lines=2) for label in labels])
    ax.get_legend().set_bbox_to_anchor((1, 1))  # type: ignore[union-attr]


def _draw_ratios(
    ax: Axes, places: np.ndarray, observed: np.ndarray, expected: np.ndarray, colour: str
) -> float:
    """Draw ratios with Garwood's exact Poisson intervals. Return how far from one they reach."""
    kept = (observed > 0) | (expected > 0.5)  # elsewhere hardly anyone was at risk
    places, observed, expected = places[kept], observed[kept], expected[kept].clip(1e-9)
    lower = np.nan_to_num(special.gammaincinv(observed, 0.025))
    ratios = np.array([lower, observed, special.gammaincinv(observed + 1, 0.975)]) / expected
    middle = ratios[1].clip(1 / _WIDEST, _WIDEST)
    ax.vlines(places, ratios[0].clip(1e-9), ratios[2], color=colour, lw=1.2)
    # A hollow point lies beyond the axis, as a count of zero does.
    fills = [colour if inside else "white" for inside in middle == ratios[1]]
    ax.scatter(places, middle, s=16, facecolors=fills, edgecolors=colour, zorder=3)
    # Every point, but only a usual interval: the widest would squash the rest.
    usual = np.median(ratios[2] / middle) ** 1.7 if len(middle) else 1
    return float(min(np.max([usual, *middle, *(1 / middle)]), _WIDEST))


def _period_bounds(
    events: np.ndarray, edges: np.ndarray, periods: int, run: tuple[int, int] | None
) -> np.ndarray:
    """Positions among the edges, which keep time zero and the failed run apart from the rest."""
    running = np.append(0, np.cumsum(events))
    periods = int(np.clip(running[-1] // _EVENTS_EACH, 1, periods))
    even = np.abs(running[:, None] - running[-1] * np.arange(1, periods) / periods).argmin(axis=0)
    inner = even[even < running.argmax()]
    return np.unique([0, len(events), int(edges[1] == 0), *inner, *(run or ())])
