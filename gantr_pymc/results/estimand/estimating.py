"""The step that every estimand shares: from whom it is about to a value in each draw."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from gantr_pymc.backend.batches import chunks
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.populations import Subjects, find_groups


class About(NamedTuple):
    """An estimand's short name, its title, and the labels of its values if it has several."""

    name: str
    title: str
    points: pd.Index | None = None


def estimate(
    posterior: Posterior,
    about: About,
    newdata: Subjects,
    times: np.ndarray,
    reduce: Callable[[np.ndarray], np.ndarray],
    given: float | None,
    extrapolate: bool,
    horizon: float | None = None,
) -> Estimand:
    """Reduce each group's curve, in every draw.

    ``reduce`` takes `Posterior.readings` at ``times``, counted from ``given``. For survival those
    are the cumulative hazards -log S, (..., time). It gives (..., point), and what it leaves
    infinite is only known to be beyond ``horizon``.
    """
    sample = posterior.model.sample
    needed = times if given is None else np.append(times, given)
    groups = find_groups(posterior, newdata, needed)

    def from_logs(logs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # given a time that nobody reaches, the answer is NaN
            return reduce(posterior.readings(logs, given is not None))

    def source(some: np.ndarray) -> Block:
        with np.errstate(divide="ignore"):
            high, mode = groups.reduced(some, from_logs), None
            if posterior.peak is not None:
                parts = chunks(len(some), len(needed))
                mode = np.vstack([from_logs(groups.log_mean(some[part])) for part in parts])
        return Block(high if horizon is None else np.minimum(high, horizon), high, mode)

    start = given or sample.outcome.origin
    since = "from" if sample.outcome.recurrent else "given survival to"
    title = about.title + f", {since} {start:g}" * (start > 0) + groups.described
    estimand = labelled(posterior, about._replace(title=title), groups.labels, source, horizon)
    if sample.design.strata and not extrapolate:
        # A quantile's search runs to the end, but only the curve up to its answer matters.
        reach = needed if horizon is None else estimand.summary()["estimate"].to_numpy()
        sample.warn_outside_strata(groups.strata, start, reach[np.isfinite(reach)].max(initial=0))
    return estimand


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
