"""From knots and windows to the steps of a learned profile."""

import numpy as np

from gantr_pymc.backend.batches import thin
from gantr_pymc.gantr.baseline.bends import Bends
from gantr_pymc.gantr.baseline.profiles import Baseline, Departures
from gantr_pymc.gantr.baseline.windows import Windows

# A span is cut into steps that each end at most this much later than they start, within limits.
_RATIO, _FEWEST, _MOST = 1.25, 4, 16
# Shares of the first knot. A power of time, which may be infinite at zero, needs short steps there.
_APPROACH = np.append(2.0 ** np.arange(-10, -2), np.geomspace(0.25, 1, 6)[:-1])
# What the power of time may do to the log hazard over a standard deviation of the log knots. With
# more, many prior curves would fall to zero at once. A positive prior on the Weibull shape would
# prevent that too, but it bends the ridge between shape and walk, where NUTS then diverges.
_POWER_REACH = 1.5
# But its prior sd is at least this many times a pilot's estimate.
_POWER_HEADROOM = 1.5
# Budgets that trade resolution for speed: steps over all measures, and shapes over all baselines.
_STEPS_IN_ALL, _SHAPES_IN_ALL = 6000, 240
# The scale of one risk's part in a heap, against that of its bends.
_HEAP_SHARE = 6.0
# Past follow-up the log hazard is a random walk on these steps. Over each doubling of time it also
# keeps this share of its slope in log time, which is taken over the last two thirds of the events'.
_FUTURE_CUTS, _FADING = np.array([1.25, 1.6, 2, 2.8, 4, 8]), np.array([1, 0.5, 0.25])
_RECENT = 3


def lay_steps(
    knots: Bends,
    windows: Windows,
    heaps: np.ndarray,
    span: tuple[float, float],
    *,
    plateau: bool,
    lasting: bool,
    power: float,
    measures: int = 1,
    curves: int = 1,
    **departures: object,
) -> Baseline:
    """The profile with these bends, for a follow-up over ``span``.

    With ``plateau``, time after the last knot has a level of its own. Unless that is ``lasting``,
    the hazard comes half way back past follow-up. ``power`` is a pilot's power of time. Several
    ``curves`` take the other fields of `Departures`.
    """
    origin, end = span
    cuts = _cuts(knots.times, windows.peaks, heaps, origin, _STEPS_IN_ALL // measures)
    cuts = np.union1d(cuts, np.append(end, origin + (end - origin) * _FUTURE_CUTS))
    middles = np.append((np.append(0, cuts[:-1]) + cuts) / 2, np.inf)
    doublings = np.log2(np.maximum((middles - origin) / (end - origin), 1))
    future = (doublings[:, None] - np.arange(len(_FADING))).clip(0, 1)
    ended = knots.with_jumps([knots.times[-1]]) if plateau else knots
    before = middles if lasting else np.where(middles > end, knots.times[-1], middles)
    hats = (ended.hats(middles) + ended.hats(before)) / 2
    at_heaps = np.append(cuts, np.inf)[:, None] == heaps
    smooth, own = ~at_heaps.any(axis=1, keepdims=True), None
    if curves > 1:
        shapes = smooth * _own_shapes(knots, ended, middles, _SHAPES_IN_ALL // curves)
        if measures == 1:  # risks share a heap's jump, so each needs its own part in it
            shapes = np.hstack([shapes, _HEAP_SHARE * at_heaps])
        own = Departures(shapes=shapes, **departures)  # type: ignore[arg-type]
    walk = ended.walk()
    walk -= walk[: len(knots.times)].mean(axis=0)
    # A plateau has no trend to go on with.
    onward = np.log(2) * (not lasting) * future @ _FADING
    return Baseline(
        cuts,
        heaps,
        knots=knots.times,
        windows=windows.peaks,
        walk=smooth * hats @ walk + np.outer(onward, _last_slope(knots) @ walk[: len(knots.times)]),
        log_time=smooth[:, 0] * knots.log_time(middles) + onward,
        power_scale=max(
            _POWER_REACH / max(float(knots.logs.std()), 0.01), _POWER_HEADROOM * abs(power)
        ),
        hats=windows.hats(middles),
        departures=own,
        future=future,
    )


def _last_slope(knots: Bends) -> np.ndarray:
    """Weights on the knots' values that give the recent slope in log time, without any jumps."""
    spans = np.diff(knots.logs)
    recent = np.diff(knots.logs.clip(knots.logs[-1] - np.log(_RECENT)))
    shares = np.divide(recent, spans, out=np.zeros_like(spans), where=spans > 0)
    return shares @ np.diff(np.eye(len(knots.times)), axis=0) / np.log(_RECENT)


def _cuts(
    knots: np.ndarray, peaks: np.ndarray, heaps: np.ndarray, origin: float, most: int
) -> np.ndarray:
    marks = np.unique(knots[knots > 0])
    counts = np.clip(np.ceil(np.diff(np.log(marks)) / np.log(_RATIO) - 1e-9), _FEWEST, _MOST)
    spans = zip(marks, marks[1:], counts.astype(int), strict=False)
    fine = np.r_[marks[0] * _APPROACH, *(np.geomspace(a, b, k + 1)[1:-1] for a, b, k in spans)]
    fine = fine[fine > origin]
    stride = -(-len(fine) // max(most - len(marks), len(marks) // 2, 1))
    # Off the round numbers at which events may fall, lest rounding error decide their step.
    fine = fine[stride // 2 :: max(stride, 1)] * (1 + 1e-6)
    before = np.nextafter(heaps[heaps > 0], 0)
    return np.unique(np.r_[marks, peaks[peaks > 0], fine, heaps, before])


def _own_shapes(knots: Bends, ended: Bends, middles: np.ndarray, most: int) -> np.ndarray:
    """A power of time, and as many bends as can be afforded: (steps, shapes)."""
    trend = knots.power_scale * knots.log_time(middles)
    if len(ended.times) > most:
        distinct = np.unique(knots.times)
        ended = Bends(distinct[thin(len(distinct), max(most, 1))])
    return np.column_stack([trend, ended.hats(middles) @ ended.walk()])
