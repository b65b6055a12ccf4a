"""Held-out predictions: their calibration and AUC, and the differences between models."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.plots.canvas import COLOURS, GUIDE, as_typed, draw_forest, figure_of, new_axes

_TITLES = {
    "brier": "Brier score (lower is better)",
    "log_score": "Log score (higher is better)",
    "concordance": "Concordance (higher is better)",
}


def plot_calibration(table: pd.DataFrame, title: str, prob: float, ax: Axes | None) -> Figure:
    """Draw a `calibration_table` around the diagonal on which a perfect model lies."""
    ax = new_axes(ax, 4.8, 4.8)
    ax.axline((0, 0), slope=1, **GUIDE)
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=COLOURS[0])
    ax.plot(table["predicted"], table["observed"], "o", color=COLOURS[0], clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", title=as_typed(title))
    ax.set(xlabel="Predicted, when held out", ylabel=f"Kaplan-Meier, {100 * prob:g}% interval")
    return figure_of(ax)


def plot_auc(table: pd.DataFrame, time_label: str, ax: Axes | None) -> Figure:
    """The AUC against time, above the line of chance."""
    ax, auc, margin = new_axes(ax, 7, 4.2), table["auc"], 2 * table["se"]
    ax.fill_between(
        auc.index, auc - margin, (auc + margin).clip(upper=1), alpha=0.16, lw=0, color=COLOURS[0]
    )
    ax.plot(auc, "o-", color=COLOURS[0], ms=3)
    ax.axhline(0.5, **GUIDE)
    ax.set(xlabel=as_typed(time_label), ylabel="AUC, with two standard errors", ylim=(None, 1))
    return figure_of(ax)


def plot_comparison(table: pd.DataFrame, metrics: list[str], reference: str) -> Figure:
    """Each model's difference from the reference in each metric, with two standard errors."""
    size = (1.5 + 3 * len(metrics), 1.5 + 0.35 * len(table))
    figure = plt.figure(figsize=size, layout="constrained")
    axes = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for ax, metric in zip(axes, metrics, strict=True):
        gap, margin = table[f"{metric}_diff"], 2 * table[f"{metric}_diff_se"]
        new_axes(ax, *size).axvline(0, **GUIDE)
        draw_forest(ax, table.index, gap, gap - margin, gap + margin, table["passed"])
        ax.set_title(_TITLES[metric], fontsize="medium")
        ax.locator_params(axis="x", nbins=4)
    label = f"Difference from {reference}, with two standard errors"
    figure.supxlabel(label, fontsize="medium", parse_math=False)
    return figure
