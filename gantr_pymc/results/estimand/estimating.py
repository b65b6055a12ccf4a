"""The step that every estimand shares: from whom it is about to a value in each draw."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gantr_pymc.backend.batches import chunks
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data.assumptions import Assumptions
from gantr_pymc.outcomes import kind_of
from gantr_pymc.outcomes.curves import StateCurves
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.populations import Subjects, find_groups


class About(NamedTuple):
    """An estimand's short name, its title, and the labels of its values if it has several.

    ``spans``, (2, value), has the first and last time that each value rests on.
    """

    name: str
    title: str
    points: pd.Index | None = None
    spans: np.ndarray | None = None


def estimate(
    curves: StateCurves,
    about: About,
    newdata: Subjects,
    times: np.ndarray,
    reduce: Callable[[np.ndarray], np.ndarray],
    given: float | None,
    extrapolate: bool,
    assumed: Assumptions,
    horizon: float | None = None,
) -> Estimand:
    """Reduce each group's curve, in every draw.

    ``reduce`` takes `StateCurves.reading` at ``times``, counted from ``given``. For survival that
    is the cumulative hazard -log S, (..., time). It gives (..., point). With a ``horizon`` those
    are times, and one beyond that, or beyond its group's follow-up, is only known to be later.
    """
    posterior, sample = curves.posterior, curves.posterior.model.sample
    needed = times if given is None else np.append(times, given)
    groups, start = find_groups(curves, newdata, needed, assumed), given or sample.outcome.origin
    first, last = np.full((2, 1), start) if about.spans is None else about.spans
    if not extrapolate:
        sample.follow_up.refuse_outside(groups.spans, first.min(), last.max())
    ends = np.full(len(groups.labels), horizon) if extrapolate else groups.spans[1]

    def source(some: np.ndarray) -> Block:
        with np.errstate(all="ignore"):  # given a time that nobody reaches, the answer is NaN
            high, mode = groups.reduced(some, given is not None, reduce), None
            if posterior.peak is not None:
                means = (groups.mean(some[part]) for part in chunks(len(some), len(needed)))
                mode = np.vstack([reduce(curves.reading(x, given is not None)) for x in means])
        if horizon is None:
            return Block(high, high, mode)
        end = ends[some, None]
        mode = None if mode is None else np.where(mode > end, np.inf, mode)
        return Block(np.minimum(high, end), np.where(high > end, np.inf, high), mode)

    since = f", {kind_of(sample.outcome).since} {start:g}" if start > 0 else ""
    title = about.title + curves.qualifier + (curves.condition or since) + groups.described
    estimand = labelled(posterior, about._replace(title=title), groups.labels, source, horizon)
    estimand = replace(estimand, grid=groups.grid)
    if horizon is not None:  # a quantile rests on the curve up to itself
        if not extrapolate:
            return estimand
        found = estimand.summary()["estimate"].to_numpy().reshape(len(groups.labels), -1)
        last = np.minimum(np.nan_to_num(found), horizon)
    before, after = groups.spans[0, :, None] - first, last - groups.spans[1, :, None]
    return replace(estimand, extrapolated=before.clip(0) + after.clip(0))


def labelled(
    posterior: Posterior,
    about: About,
    groups: pd.Index,
    source: Callable[[np.ndarray], Block],
    horizon: float | None = None,
) -> Estimand:
    """The estimand whose draws ``source`` gives."""
    sizes, label = posterior.tree["posterior"].sizes, posterior.model.sample.outcome.label
    return Estimand(
        about.name, about.title, groups, about.points, label, (sizes["chain"], sizes["draw"]),
        posterior.fingerprint, source, skewed=horizon is not None, horizon=horizon,
    ).settled()  # fmt: skip
