"""A multi-state model's diagram, and its occupancies over Aalen and Johansen's estimates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

from gantr_pymc.data import Outcome
from gantr_pymc.data.aalen_johansen import aalen_johansen
from gantr_pymc.data.states import count_transitions
from gantr_pymc.plots.canvas import COLOURS, as_typed, figure_of, new_axes
from gantr_pymc.plots.curves import GroupCurve, Labels, plot_panels

# How far an arrow bows if another runs against it.
_BOW = 0.14
_ALONG = np.linspace(0.2, 0.8, 31)


def plot_diagram(outcome: Outcome, ax: Axes | None) -> Figure:
    """The states around an ellipse, each with its number censored, and the transitions' counts."""
    table, counts = outcome.transitions, count_transitions(outcome)
    size = len(table.states)
    ax = new_axes(ax, 4.5 + 0.6 * size, min(1.3 * size, 2.6 + 0.5 * size))
    turns = np.pi - 2 * np.pi * np.arange(size) / size + (np.pi / 6 if size == 3 else 0)
    places, boxes = np.column_stack([np.cos(turns), np.sin(turns)]), []
    for at, (name, place) in enumerate(zip(table.states, places, strict=True)):
        own = counts.reindex([name], fill_value=0).iloc[0]
        notes = [
            f"{own[x]:,} {word}"
            for x, word in ((name, "re-entries"), ("(censored)", "censored"))
            if own.get(x)
        ]
        colour = "0.88" if at in table.final else "#DCECF7"
        box = {"boxstyle": "round,pad=0.5", "fc": colour, "ec": "0.4"}
        text = as_typed("\n".join([name, *notes]))
        boxes.append(
            ax.text(place[0], place[1], text, ha="center", va="center", bbox=box).get_bbox_patch()
        )
    arrows = {
        (a, b): _arc(places[a], places[b], (b, a) in table.moves) for a, b in table.moves if a != b
    }
    for (source, target), line in arrows.items():
        bow = _BOW * ((target, source) in table.moves)
        arrow = {"arrowstyle": "-|>", "color": COLOURS[0], "connectionstyle": f"arc3,rad={bow}"}
        ends = {"patchA": boxes[source], "patchB": boxes[target], "shrinkA": 3, "shrinkB": 3}
        ax.annotate("", places[target], places[source], arrowprops=arrow | ends)
        # Its count stands near its middle, where no other arrow is close.
        others = np.vstack([places, *(each for each in arrows.values() if each is not line)])
        room = cdist(line, others).min(axis=1).clip(max=0.15) - 0.1 * np.abs(_ALONG - 0.5)
        count = f"{counts.at[table.states[source], table.states[target]]:,}"
        style: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "bbox": {"fc": "white", "lw": 0, "pad": 1},
        }
        x, y = line[room.argmax()]
        ax.text(x, y, count, **style)
    low, high = places.min(axis=0) - 0.3, places.max(axis=0) + 0.3
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    return figure_of(ax)


def _arc(start: np.ndarray, end: np.ndarray, bowed: bool) -> np.ndarray:
    """Points along an arrow, as Matplotlib's arc3 lays it."""
    sideways = 2 * bowed * _BOW * (end - start)[::-1] * [1, -1]
    return start + np.outer(_ALONG, end - start) + np.outer(_ALONG * (1 - _ALONG), sideways)


def plot_occupancies(
    curves: Sequence[GroupCurve], by: str | None, states: list[int], band: str, ax: Axes | None
) -> Figure:
    """A panel for each state, over the number of subjects who were being followed in it."""
    whole, estimates = curves[0].outcome, [aalen_johansen(each.outcome) for each in curves]
    panels = []
    for at in states:
        name, is_final = as_typed(whole.transitions.states[at]), at in whole.transitions.final
        counted = "At risk" if is_final else "In state"
        labels = Labels(whole.label, f"Occupancy of {name}", "Aalen-Johansen", True, None, counted)
        own = [
            x.of_state(at, times, found[at])
            for x, (times, found) in zip(curves, estimates, strict=True)
        ]
        if not is_final:
            own = [replace(x, outcome=x.outcome[x.outcome.source == at]) for x in own]
        panels.append((own, labels))
    return plot_panels(panels, by, band, ax)
