"""ArviZ's plots of chains, laid out for a report."""

import warnings
from collections.abc import Iterator
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure


def plot_chains(
    entries: dict[str, xr.DataArray], stats: xr.Dataset
) -> Iterator[tuple[Figure, str]]:
    """Traces, ranks and energy, each with a caption, for draws (chain, draw) by label."""
    # Logarithms, or one far draw of a heavy-tailed scale would flatten its whole trace.
    wide = {label: x.min() > 0 and x.max() > 100 * x.median() for label, x in entries.items()}
    labels = [f"log {label}" if wide[label] else label for label in entries]
    values = [xr.ufuncs.log(x) if wide[label] else x for label, x in entries.items()]
    draws = xr.concat(values, "entry").assign_coords(entry=labels).to_dataset(name="value")
    tree = xr.DataTree.from_dict({"posterior": draws, "sample_stats": stats})

    size = (9, 0.4 + 1.7 * -(-len(labels) // 3))
    shared = {"backend": "matplotlib", "col_wrap": 3, "labeller": _EntryLabeller()}
    plots = [(az.plot_trace, size, shared, "Traces. The chains should overlap, with no drift.")]
    if draws.sizes["chain"] > 1:
        caption = "Ranks. No chain should stray far from the rest."
        plots.append((az.plot_rank, size, shared, caption))
    if "energy" in stats:
        caption = "Energy. The two distributions should be about as wide as each other."
        plots.append((az.plot_energy, (9, 3), {"backend": "matplotlib"}, caption))
    style: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9}
    for plot, figsize, options, caption in plots:
        with (
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            plt.rc_context(style),
        ):
            layout = {"figsize": figsize, "layout": "constrained"}
            yield plot(tree, figure_kwargs=layout, **options).viz["figure"].item(), caption


class _EntryLabeller(az.labels.BaseLabeller):
    """Titles each panel with its entry alone."""

    def make_label_vert(self, var_name: str | None, sel: dict, isel: dict) -> str:
        return str(sel.get("entry", var_name))

    make_label_flat = make_label_vert
