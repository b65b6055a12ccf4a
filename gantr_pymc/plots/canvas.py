"""What all plots share: colours, axes, and showing a user's text as it was typed."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from scipy import ndimage

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
#: The style of a line that marks no effect, or perfect agreement.
GUIDE: dict[str, Any] = {"color": "0.5", "lw": 0.8, "ls": "--"}


def as_typed(text: object) -> str:
    """Escape what Matplotlib would read as mathematics."""
    return str(text).replace("$", r"\$")


def new_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def new_panels(ax: Axes | None, count: int, height: float, mend: str) -> list[Axes]:
    """The user's axes, or so many in rows of up to three."""
    if ax is not None:
        if count > 1:
            raise ValueError(mend)
        return [ax]
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(3.6 + 4 * columns, height * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def figure_of(ax: Axes) -> Figure:
    """The whole figure that the axes belong to."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def add_legend(
    ax: Axes, handles: Sequence[Artist], labels: Iterable[object], title: object = None
) -> None:
    """A legend in which every label is shown as typed. A list of names is one title.

    It stands beside the axes, where it can cover nothing, if the figure's layout will make room.
    """
    title = ", ".join(map(str, title)) if isinstance(title, list | tuple) else title
    heading = as_typed(title) if title else None
    legend = ax.legend(handles, [""] * len(handles), title=heading, frameon=False)
    if figure_of(ax).get_layout_engine() is not None:
        legend.set(loc="upper left", bbox_to_anchor=(1, 1))
    # Set afterwards, since a legend may drop labels that begin with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(as_typed(label))
    legend.set_alignment("left")


def extend_legend(ax: Axes, handle: Artist, label: str) -> None:
    """One more entry in the legend that `add_legend` made."""
    legend: Any = ax.get_legend()
    title, *labels = (x.get_text().replace(r"\$", "$") for x in (legend.get_title(), *legend.texts))
    add_legend(ax, [*legend.legend_handles, handle], [*labels, label], title)


def log_axis(ax: Axes, which: str) -> None:
    """Make the x or y axis logarithmic, with several plain numbers on it however narrow it is."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    low, high = axis.get_view_interval()
    if high / low < 3:  # too narrow to hold several round logarithms
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif high / low < 1000:
        multiples = (1, 2, 5) if high / low > 10 else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_line(
    ax: Axes, times: np.ndarray, values: np.ndarray, outside: np.ndarray, colour: str
) -> None:
    """A fitted curve, which is dashed where it is ``outside`` follow-up."""
    ax.plot(times, np.where(outside, np.nan, values), color=colour, lw=2)
    if outside.any():
        dashed = ndimage.binary_dilation(outside)
        ax.plot(times, np.where(dashed, values, np.nan), color=colour, lw=1.5, ls="--")


def draw_forest(
    ax: Axes,
    labels: Sequence[object],
    centre: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    trusted: Sequence[bool],
) -> None:
    """One point and interval for each label, from the top down. Doubtful points are hollow."""
    places = range(len(labels))
    ax.hlines(places, lower, upper, color=COLOURS[0], lw=2)
    fills = [COLOURS[0] if each else "white" for each in trusted]
    ax.scatter(centre, places, c=fills, edgecolors=COLOURS[0], zorder=3)
    ax.set_yticks(places, [as_typed(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
