"""From a formula, its data and the options to the regression and profile that they stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gantr_pymc.core.part import Part
from gantr_pymc.data import Outcome, Sample
from gantr_pymc.gantr.baseline.bends import Bends
from gantr_pymc.gantr.baseline.effect_sizes import departure_scales, effect_sizes
from gantr_pymc.gantr.baseline.heterogeneity import strata_scales
from gantr_pymc.gantr.baseline.knots import (
    ends_in_plateau,
    knots_for_counts,
    pilot_power,
    place_knots,
    place_knots_among_intervals,
)
from gantr_pymc.gantr.baseline.pilot import Bins, date_events, find_heaps, resolvable
from gantr_pymc.gantr.baseline.profiles import Profile
from gantr_pymc.gantr.baseline.steps import lay_steps
from gantr_pymc.gantr.baseline.windows import Cox, Windows
from gantr_pymc.gantr.regressions.latent_risks import LatentRisks
from gantr_pymc.gantr.regressions.regression import Regression, Stratified
from gantr_pymc.guards.limits import read_count, refuse_over

_MOST_RISKS, _MOST_KNOTS = 20, 500
# From this many events on, so many windows to begin with.
_SIZES = ((0, 5), (100, 6), (2000, 7))
_UNORDERED_RISKS = 3
# A plateau over less of the follow-up than this is taken for a lull, and is not extrapolated.
_LONG_PLATEAU = 0.2
_NAMES = {
    1: ("all",),
    2: ("early", "late"),
    3: ("early", "middle", "late"),
    4: ("earliest", "early", "late", "latest"),
    5: ("earliest", "early", "middle", "late", "latest"),
}


@dataclass(frozen=True, eq=False)
class Structure(Part):
    """All of a GANTR model that depends on its formula and data, priors aside.

    Attributes
    ----------
    regression : Regression
    profile : Profile
    measures : int
        The number of strata, if each has a measure of its own, and otherwise one.
    paired : bool
        Whether the risks take turns at the default score's two coordinates. Only two windows
        overlap at any time, so that loses nothing, and the cost hardly grows with the risks.
    sizes : (terms,), optional
        The prior standard deviation of each term's effect, if they are not all one.
    """

    regression: Regression
    profile: Profile
    measures: int = 1
    paired: bool = False
    sizes: np.ndarray | None = None


def choose_structure(
    sample: Sample,
    risks: int | None,
    base: str,
    regression: Regression | None,
    knots: Sequence[float] | None,
    windows: Sequence[float] | None,
    drift: float | None,
) -> Structure:
    """Resolve the arguments of `GANTR` that have the same names, and refuse clashes."""
    _refuse_clashes(risks, base, regression, knots, windows)
    if drift is not None and not (
        base == "learned" and isinstance(drift, Real) and 1 <= drift < 1e3
    ):
        raise ValueError(f"drift is a factor of one or more, for a learned base, not {drift!r}.")
    (observed, rows, _), design = sample.individual.pooled, sample.design
    outcome = observed = sample.for_tests(observed, rows)
    strata, linear = len(design.strata), regression is None
    # The paper's multiple-sample model spends the risks on the strata, at a cost of their square.
    proportional = not design.names or (base == "homogeneous" and strata > 0)
    single = risks == 1 or (risks is None and proportional)
    if linear and single and windows is None and 0 < strata <= _MOST_RISKS:
        regression = Stratified()
    measures = max(strata, 1) if regression is None else 1
    if regression is not None and len(regression.risks(sample)) > _MOST_RISKS:
        raise ValueError(
            f"regression= can have {_MOST_RISKS} risks at the most. Merge some strata."
        )
    if base == "homogeneous":
        count = risks or (1 if single else _UNORDERED_RISKS)
        return Structure(regression or LatentRisks(_numbered(count)), Profile(), measures)

    heaps = find_heaps(outcome)[0]
    heaps = heaps if knots is None else heaps[heaps == 0]
    if bounded := outcome.lower is not None:
        outcome, rows = date_events(outcome, rows)
    if windows is not None:
        peaks = _read_times("windows", windows, 1, outcome)
        if risks not in (None, len(peaks)) or len(peaks) > _MOST_RISKS:
            raise ValueError(f"windows needs one time for each risk, {_MOST_RISKS} at the most.")
        placed = Windows(peaks, bool(len(peaks) > 1 and peaks[0] == 0 and 0 in heaps))
    elif risks or single or not linear:
        placed = Windows.spread(outcome, risks or 1, with_zero=False)
    else:
        count = max(size for size in _SIZES if size[0] <= outcome.events)[1]
        placed = Windows.spread(outcome, count, with_zero=True).filled(outcome)
        placed = replace(placed, peaks=resolvable(placed.peaks, observed))

    bins, centred = Bins(outcome, rows.strata, max(strata, 1)), rows.matrix - design.center
    pilot = Cox(bins, centred, rows.offset, design.coding, Windows(np.zeros(1)))
    cox = Cox(bins, centred, rows.offset, design.coding, placed, coarser=pilot)
    # Guessed dates would show turns that are not in the data.
    if windows is None and risks is None and not bounded and len(placed.peaks) > 1:
        cox = cox.refined(pilot)
    if knots is None and bounded:
        bends = Bends(place_knots_among_intervals(bins, observed))
    elif knots is None:
        bends = Bends(place_knots(bins, cox.exposure.sum(axis=0)))
    else:
        bends = Bends(_read_times("knots", knots, 2, outcome))

    end = observed.end if knots is None else bends.times[-1]
    if knots is None and (counts := sample.outside.get("external")):
        bends, end = (
            Bends(knots_for_counts(bends.times, counts.outcome)),
            max(end, counts.outcome.end),
        )

    own: dict[str, Any] = {}
    if linear and strata > 1:
        level, shape = strata_scales(bins.events, cox.exposure)
        own = {"curves": strata, "level_scale": level, "shape_scale": shape}
        own |= {"dim": "stratum" if regression is None else "risk", "mix": _mix(sample)}
    elif regression is not None:
        own = {"curves": len(regression.risks(sample)), "dim": "risk", "shape_scale": 0.5}
        own["level_scale"] = None if regression.sets_levels else 1.0
    # A cured share is the plateau, and counts say what follows the last event.
    open_ended = not design.cure and bends.times[-1] <= observed.end
    own["plateau"] = knots is not None or (open_ended and ends_in_plateau(outcome))
    flat = (end - bends.times[-1]) / (end - observed.origin) if knots is None else 1
    own["lasting"] = own["plateau"] and flat > _LONG_PLATEAU
    own["power"] = 0 if knots is not None else pilot_power(bins, pilot.exposure.sum(axis=0))
    profile = lay_steps(bends, cox.windows, heaps, (observed.origin, end), measures=measures, **own)
    profile = replace(profile, drift=drift)
    if bounded:
        # Only its integral is seen, which a power of time that runs on to zero could make infinite.
        earliest = bends.logs[0] - bends.logs.mean()
        profile = replace(profile, log_time=profile.log_time.clip(earliest))
    sizes = effect_sizes(pilot) if linear and design.names and windows is None else None
    if regression is not None:
        return Structure(regression, profile, sizes=sizes)
    latent = _latent_risks(cox, pilot, planned=windows is not None)
    return Structure(latent, profile, measures, len(latent.names) > 1, sizes)


def _latent_risks(cox: Cox, pilot: Cox, planned: bool) -> LatentRisks:
    """An analysis plan that fixes the windows weighs them equally, whatever the outcomes."""
    windows, count = cox.windows, len(cox.windows.peaks)
    later = count - windows.at_zero
    names = ("zero",) * windows.at_zero + _NAMES.get(later, _numbered(later))
    if count == 1 or not cox.coding.labels:
        return LatentRisks(names)
    if planned:
        return LatentRisks(names, windows.shapes())
    scales = departure_scales(pilot, windows)
    return LatentRisks(names, windows.shapes(), cox.shares().round(4), scales)


def _mix(sample: Sample) -> np.ndarray | None:
    """Each stratum's mean covariates, in the default priors' units."""
    design, rows, weights = sample.design, sample.rows, sample.counts
    if not design.names:
        return None
    totals = np.zeros((len(design.strata), len(design.names)))
    np.add.at(totals, rows.strata, weights[:, None] * (rows.matrix - design.center))
    sizes = np.bincount(rows.strata, weights, len(design.strata))
    return totals / np.maximum(sizes, 1)[:, None] @ design.coding.root


def _refuse_clashes(
    risks: object, base: str, regression: object, knots: object, windows: object
) -> None:
    if base == "homogeneous" and (knots is not None or windows is not None):
        raise ValueError(
            'knots and windows shape the learned base measure, not base="homogeneous".'
        )
    if not isinstance(regression, Regression | None):
        raise ValueError("regression must be such as Threshold(), or Custom(function, ...).")
    if regression is not None and (risks is not None or windows is not None):
        raise ValueError("regression= sets the risks. Leave out risks= and windows=.")
    if risks is not None:
        read_count("risks", risks, 1, _MOST_RISKS)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"risk {number}" for number in range(1, count + 1))


def _read_times(name: str, given: Sequence[float], fewest: int, outcome: Outcome) -> np.ndarray:
    times = outcome.query(given, extrapolate=True)
    refuse_over(len(times), _MOST_KNOTS, name, "Give fewer.")
    repeats = (times[2:] == times[:-2]).any() or (times == 0).sum() > 1
    if len(np.unique(times)) < fewest or (np.diff(times) < 0).any() or repeats:
        raise ValueError(
            f"{name} must be {fewest} or more times in rising order, not {given}. "
            "A time after zero may be given twice, to allow a jump there."
        )
    return times
