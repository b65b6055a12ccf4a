"""Predicted survival against Kaplan-Meier, in groups of similar prediction."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from gantr_pymc.data import Outcome
from gantr_pymc.data.kaplan_meier import risk_set_sizes
from gantr_pymc.results.canvas import COLOURS, GUIDE, as_typed, figure_of, new_axes
from gantr_pymc.results.intervals import check_prob


def calibration_table(
    outcome: Outcome, predicted: np.ndarray, time: float, groups: int, prob: float
) -> pd.DataFrame:
    """One row for each group of about equal size, from the lowest predictions to the highest."""
    check_prob(prob)
    if not isinstance(groups, int | np.integer) or groups < 1:
        raise ValueError(f"groups must be a whole number, 1 or more, not {groups!r}.")
    levels = np.arange(1, groups) / groups
    cuts = np.quantile(predicted, levels, weights=outcome.weights, method="inverted_cdf")
    member = np.searchsorted(np.unique(cuts), predicted)
    rows = []
    for group in np.unique(member):
        part = outcome.subset(member == group)
        mean = np.average(predicted[member == group], weights=part.weights)
        rows.append((part.weights.sum(), mean, *_observed(part, time, prob)))
    return pd.DataFrame(rows, columns=["subjects", "predicted", "observed", "lower", "upper"])


def _observed(outcome: Outcome, time: float, prob: float) -> tuple[float, float, float]:
    """Kaplan-Meier, with Greenwood's interval on the log(-log) scale."""
    counted = outcome.event & (outcome.time <= time)
    times, position = np.unique(outcome.time[counted], return_inverse=True)
    if len(times) == 0:
        return (1.0 if outcome.end >= time else np.nan), np.nan, np.nan
    events = np.bincount(position, outcome.weights[counted])
    exposed = risk_set_sizes(outcome, times)
    estimate = np.prod(1 - events / exposed)
    if estimate == 0 or outcome.end < time:
        return (0.0 if estimate == 0 else np.nan), np.nan, np.nan
    spread = np.sqrt(np.sum(events / exposed / (exposed - events))) / -np.log(estimate)
    power = np.exp(ndtri((1 + prob) / 2) * spread)
    return estimate, estimate**power, estimate ** (1 / power)


def plot_calibration(table: pd.DataFrame, title: str, prob: float, ax: Axes | None) -> Figure:
    """Draw a `calibration_table` around the diagonal on which a perfect model lies."""
    ax = new_axes(ax, 4.8, 4.8)
    ax.axline((0, 0), slope=1, **GUIDE)
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=COLOURS[0])
    ax.plot(table["predicted"], table["observed"], "o", color=COLOURS[0], clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", title=as_typed(title))
    ax.set(xlabel="Predicted, when held out", ylabel=f"Kaplan-Meier, {100 * prob:g}% interval")
    return figure_of(ax)
