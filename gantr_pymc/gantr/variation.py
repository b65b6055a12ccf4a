"""Whether each term's effect varies in time, in plain words."""

import numpy as np
import xarray as xr

from gantr_pymc.data import Design

_LEVEL = 0.95


def describe_variation(draws: xr.Dataset, design: Design, peaks: np.ndarray) -> dict[str, str]:
    """A sentence for each term, from draws of ``beta`` and ``b``, whose risks have ``peaks``."""
    coding = design.coding
    if "b" not in draws:
        return dict.fromkeys(coding.labels, "held proportional")
    # The departure along each direction, which does not depend on the user's coding.
    inverse = np.linalg.inv(coding.root)
    moves = (inverse @ coding.directions).T @ inverse @ draws["b"].to_numpy()
    scales = draws["b_scale"].to_numpy().reshape(len(moves), -1).max(axis=0)
    found = {}
    for at, label in enumerate(coding.labels):
        own, groups = moves[:, coding.term == at], coding.group[coding.term == at]
        if np.broadcast_to(scales, len(coding.labels))[at] == 0:
            found[label] = "held proportional"
        elif not _stands_out(own, groups):
            found[label] = "no clear change over time"
        else:
            found[label] = "varies in time" + _extremes(draws, design, at, peaks)
    return found


def _stands_out(moves: np.ndarray, groups: np.ndarray) -> bool:
    """Whether a band that holds all the departures at once leaves out zero anywhere."""
    mean, members = moves.mean(axis=0), np.unique(groups)[:, None] == groups
    squares = members @ (moves - mean) ** 2
    variances = squares.mean(axis=0) + 1e-300
    limit = np.quantile((squares / variances).max(axis=(1, 2)), _LEVEL)
    return bool((members @ mean**2 / variances).max() > limit)


def _extremes(draws: xr.Dataset, design: Design, term: int, peaks: np.ndarray) -> str:
    """The least and greatest hazard ratio, for a term that one coefficient describes alone."""
    root = design.coding.root
    column, *others = np.flatnonzero(design.coding.term[: len(root)] == term)
    if others or np.count_nonzero(root[column]) > 1:
        return ""
    logs = draws["beta"].to_numpy()[:, column, None] + draws["b"].to_numpy()[:, column]
    ratios = np.exp(np.median(logs, axis=0))
    first, second = (
        f"{ratios[at]:.3g} near {peaks[at]:.3g}"
        for at in sorted([ratios.argmin(), ratios.argmax()])
    )
    return f": its hazard ratio goes from {first} to {second}"
