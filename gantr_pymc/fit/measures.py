"""Turning curves into draws of a number: a restricted mean, a quantile, an average hazard."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gantr_pymc.core.graphs import chunks
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Rows
from gantr_pymc.fit.condensing import condense
from gantr_pymc.fit.populations import Standardisation
from gantr_pymc.results.estimand import Block, Estimand
from gantr_pymc.results.grids import crossing_times

type Subjects = pd.DataFrame | Standardisation
type Average = tuple[Rows, np.ndarray]


@dataclass(frozen=True, eq=False)
class Measure:
    """``reduce`` takes cumulative hazards at ``times``, (..., time), and gives (..., point).

    With ``given``, the hazards accumulate from that time. Values that ``reduce`` leaves infinite
    are known only to be beyond ``horizon``.
    """

    times: np.ndarray
    reduce: Callable[[np.ndarray], np.ndarray]
    given: float | None = None
    horizon: float | None = None

    @property
    def needs(self) -> np.ndarray:
        """The times at which `apply` needs the curves."""
        return self.times if self.given is None else np.append(self.times, self.given)

    def apply(self, logs: np.ndarray) -> np.ndarray:
        """The values for log survival at `needs`."""
        with np.errstate(all="ignore"):  # given a time that nobody reaches, the answer is NaN
            return self.reduce(-logs if self.given is None else logs[..., -1:] - logs[..., :-1])


def probabilities(hazards: np.ndarray) -> np.ndarray:
    """Survival itself."""
    return np.exp(-hazards)


def area(weights: np.ndarray, hazards: np.ndarray) -> np.ndarray:
    """The area under the curve, by a quadrature rule."""
    return np.exp(-hazards) @ weights[:, None]


def quantiles(times: np.ndarray, levels: np.ndarray, hazards: np.ndarray) -> np.ndarray:
    """The first time by which each share has had the event."""
    return np.stack([crossing_times(times, hazards, -np.log1p(-q)) for q in levels], axis=-1)


def average_hazards(breaks: np.ndarray, hazards: np.ndarray) -> np.ndarray:
    """The rise in the cumulative hazard over each interval, per unit of time."""
    return np.diff(hazards) / np.diff(breaks)


def estimate(
    posterior: Posterior,
    newdata: Subjects,
    measure: Measure,
    title: str,
    extrapolate: bool,
    **fields: Any,
) -> Estimand:
    """Apply a measure to each row's curve, or to each average curve, in every draw."""
    sample = posterior.model.sample
    if (start := measure.given or sample.outcome.origin) > 0:
        title += f", given survival to {start:g}"
    if isinstance(newdata, Standardisation):
        title += f", {newdata.describe()}"
        groups, populations = newdata.resolve(sample)
        averages = []
        for population in populations:
            kept, shares = condense(
                posterior, population.variants, population.weights, measure.needs
            )
            averages += [(rows[kept], shares) for rows in population.variants]
        strata = np.concatenate([rows.strata for rows, _ in averages])
        source = partial(_of_averages, posterior, averages, measure)
    else:
        rows = sample.design.encode(newdata)
        groups = rows.index.to_flat_index().rename(rows.index.name or "subject")
        strata, source = rows.strata, partial(_of_rows, posterior, rows, measure)
    sizes = posterior.idata["posterior"].sizes
    fields |= {"groups": groups, "time_label": sample.outcome.label, "horizon": measure.horizon}
    fields |= {"shape": (sizes["chain"], sizes["draw"]), "fingerprint": posterior.fingerprint}
    estimand = Estimand(title=title, source=source, **fields).settled()
    if sample.design.strata and not extrapolate:
        # A quantile's search runs to the end, but only the curve up to its answer matters.
        reach = measure.needs if measure.horizon is None else estimand.summary()["estimate"]
        sample.warn_outside_strata(strata, start, np.max(reach[np.isfinite(reach)].tolist() or 0))
    return estimand


def _of_rows(posterior: Posterior, rows: Rows, measure: Measure, some: np.ndarray) -> Block:
    draws, modes, times = [], [], measure.needs
    for part in chunks(len(some), posterior.count * len(times)):
        draws.append(measure.apply(posterior.log_survival(rows[some[part]], times)))
    if posterior.mode is not None:
        for part in chunks(len(some), len(times)):
            modes.append(measure.apply(_log(posterior.mean(rows[some[part]], times))))
    return _block(draws, modes, measure)


def _of_averages(
    posterior: Posterior, averages: list[Average], measure: Measure, some: np.ndarray
) -> Block:
    draws, modes, times = [], [], measure.needs
    for rows, shares in (averages[at] for at in some):
        draws.append(measure.apply(_log(posterior.average(rows, shares, times))[:, None]))
        if posterior.mode is not None:
            modes.append(measure.apply(_log(posterior.average_mean(rows, shares, times))[None]))
    return _block(draws, modes, measure)


def _block(draws: list[np.ndarray], modes: list[np.ndarray], measure: Measure) -> Block:
    high = np.concatenate(draws, axis=1)
    low = high if measure.horizon is None else np.minimum(high, measure.horizon)
    return Block(low, high, np.concatenate(modes) if modes else None)


def _log(survival: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(survival)
