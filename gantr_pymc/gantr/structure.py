"""From a formula and options to the regression and base measure that they stand for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gantr_pymc.data import Outcome, Sample, event_quantiles
from gantr_pymc.gantr.profiles import PooledSplines, Profile, WindowedSpline, default_knots
from gantr_pymc.gantr.regression import LatentRisks, Regression, Stratified

_MOST_RISKS = 20
# From this many events on: so many spans between knots, and so many latent risks.
_SIZES = ((0, 6, 3), (500, 8, 4), (2000, 9, 5))
# With this many events for each covariate, even a small sample can afford a fourth risk.
_EVENTS_EACH = 150
_NAMES = {
    1: ("all",),
    2: ("early", "late"),
    3: ("early", "middle", "late"),
    4: ("earliest", "early", "late", "latest"),
    5: ("earliest", "early", "middle", "late", "latest"),
}


class Structure(NamedTuple):
    """The two parts of a model that depend on its formula and data."""

    regression: Regression
    profile: Profile


def choose_structure(
    sample: Sample,
    risks: int | None,
    base: str,
    regression: Regression | None,
    knots: Sequence[float] | None,
    windows: Sequence[float] | None,
) -> Structure:
    """Resolve the arguments of `GANTR` that have the same names, and refuse clashes."""
    if base == "homogeneous" and (knots is not None or windows is not None):
        raise ValueError(
            'knots and windows shape the learned base measure, not base="homogeneous".'
        )
    if not isinstance(regression, Regression | None):
        raise ValueError("regression must be such as Threshold(), or Custom(function, ...).")
    if regression is None and sample.design.strata:
        regression = Stratified()
    if regression is not None and (risks is not None or windows is not None):
        raise ValueError("strata() and regression= set the risks. Leave out risks= and windows=.")
    if risks is not None and (
        not isinstance(risks, int | np.integer) or not 1 <= risks <= _MOST_RISKS
    ):
        raise ValueError(f"risks must be a whole number from 1 to {_MOST_RISKS}, not {risks!r}.")

    outcome = sample.outcome
    _, spans, latent = max(size for size in _SIZES if size[0] <= outcome.events)
    covariates = len(sample.design.names)
    if outcome.events >= _EVENTS_EACH * covariates:
        latent = max(latent, 4)
    count = risks or (latent if covariates else 1)
    if base == "homogeneous":
        return Structure(regression or LatentRisks(_numbered(count)), Profile())

    placed = (
        default_knots(outcome, spans) if knots is None else _read_times("knots", knots, 2, outcome)
    )
    if regression is not None:
        count = len(regression.risks(sample))
        single = WindowedSpline(placed, placed[:1])
        pooled = PooledSplines(placed, levels=not regression.sets_levels)
        return Structure(regression, single if count == 1 else pooled)

    if windows is None:
        # Effects are constant before the first peak, and an error there stays in the whole curve.
        peaks = event_quantiles(outcome, np.linspace(0.075 / count, 1 - 0.3 / count, count))
    else:
        peaks = _read_times("windows", windows, 1, outcome)
        if risks not in (None, len(peaks)) or len(peaks) > _MOST_RISKS:
            raise ValueError(f"windows needs one time for each risk, {_MOST_RISKS} at the most.")
    names = _NAMES.get(len(peaks), _numbered(len(peaks)))
    return Structure(LatentRisks(names), WindowedSpline(placed, peaks))


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"risk {number}" for number in range(1, count + 1))


def _read_times(name: str, given: Sequence[float], fewest: int, outcome: Outcome) -> np.ndarray:
    times = outcome.query(given, extrapolate=True)
    if len(times) < fewest or (np.diff(times) <= 0).any():
        raise ValueError(f"{name} must be {fewest} or more times in rising order, not {given}.")
    return times
