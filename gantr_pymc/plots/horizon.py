"""What a plot needs when it looks far ahead: the end of follow-up, and the general population."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gantr_pymc.plots.canvas import COLOURS, GUIDE, extend_legend


def add_horizon(ax: Axes, end: float, times: np.ndarray, expected: Sequence[np.ndarray]) -> None:
    """Mark the ``end`` if the plot goes past it, and draw any groups' ``expected`` curves."""
    if times[-1] > end:
        extend_legend(ax, ax.axvline(end, **GUIDE), "End of follow-up")
    alike = all(np.allclose(each, expected[0]) for each in expected)
    for values, colour in zip(expected, ["0.2"] if alike else COLOURS, strict=False):
        ax.plot(times, values, color=colour, lw=1.5, ls=":")
    if len(expected):
        extend_legend(ax, Line2D([], [], color="0.2", lw=1.5, ls=":"), "General population")
