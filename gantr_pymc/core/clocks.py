"""The time scale of a transition out of a state that is entered after the origin.

For a subject who entered that state at s, the hazard at t is

    h(t | x) exp(c g(s))        on the forward clock, or
    h(t - s | x) exp(c g(s))    on the clock that is reset,

where g is the rank of s among the entries, in standard units, and c is ``entry_effect``. A fixed
clock has c = 0, which gives a Markov and a semi-Markov model. By default a pilot chooses the clock,
and c takes up what the other would have explained (Putter, Fiocco and Geskus, 2007).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from gantr_pymc.core.part import Part
from gantr_pymc.core.pilot import relative_risks
from gantr_pymc.data import Design, Outcome, Rows, Sample, event_counts, event_quantiles
from gantr_pymc.data.times import merge_near_ties
from gantr_pymc.guards.limits import read_choice

# More points follow the entries' ranks more closely, and make a saved fit larger.
_RANKS = 33
# The forward clock must gain this much in log-likelihood. It has no hazard before the first entry.
_MARGIN = 1.0
# The pilot's bins of time, and its knots. More knots follow a hazard's shape, and add noise.
_BINS, _MOST_KNOTS = 50, 12
# A time with this share of the events, and so many, is a heap that no smooth hazard could follow.
_HEAP, _FEWEST_HEAPED = 0.25, 5


@dataclass(frozen=True, eq=False)
class Clock(Part):
    """Whether time is ``reset`` at entry, and g as ``scores`` at some ``entries``, if c is free."""

    reset: bool = False
    entries: np.ndarray | None = None
    scores: np.ndarray | None = None

    def score(self, entered: np.ndarray) -> np.ndarray | None:
        """g(s). An unknown time of entry counts as typical."""
        if self.entries is None or self.scores is None:
            return None
        return np.nan_to_num(np.interp(entered, self.entries, self.scores))

    def read(self, outcome: Outcome) -> Outcome:
        """The same rows, with their times on this clock."""
        if not self.reset or outcome.entered is None:
            return outcome
        durations = np.array([outcome.entry, outcome.time]) - outcome.entered
        entry, time = merge_near_ties(durations.clip(0), tolerance=outcome.tolerance)
        return replace(outcome, entry=entry, time=time, label=f"{outcome.label} in the state")

    def rows(self, rows: Rows, entered: np.ndarray | None, design: Design) -> Rows:
        """Encoded rows as a transition on this clock reads them, given when they ``entered``."""
        if entered is None:
            return rows
        if self.reset and design.background and rows.demography is not None:
            rows = replace(rows, demography=design.background.advanced(rows.demography, entered))
        return replace(rows, entered=self.score(entered))

    def describe(self) -> str:
        """A line for printing the model."""
        since = "reset on entering the state" if self.reset else "forward, from the origin"
        effect = "" if self.entries is None else ", with an effect of the time of entering"
        return f"Clock: {since}{effect}"


def choose_clocks(sample: Sample, given: Any) -> list[Clock]:
    """A clock for each transition, given the argument ``clock`` of `SurvivalModel`."""
    outcome, table = sample.outcome, sample.outcome.transitions
    stated = dict.fromkeys(range(len(table.moves)), None if isinstance(given, Mapping) else given)
    if isinstance(given, Mapping):
        stated |= {table.find(name): each for name, each in given.items()}
    clocks = []
    for at, choice in stated.items():
        choice = choice and read_choice("clock", choice, "forward", "reset")
        rows = outcome.at_risk_of(at)
        entered = np.zeros(1) if outcome.entered is None else outcome.entered[rows]
        if choice == "reset" and np.isnan(entered).any():
            raise ValueError(
                f'clock="reset" needs the time of entering the state, and for {table.names[at]!r} '
                'some subjects were in it when they were first seen. Use clock="forward".'
            )
        if choice or not (entered > 0).any():
            clocks.append(Clock(choice == "reset" and bool(entered.any())))
        else:
            clocks.append(_best_clock(sample.subset(rows), at, entered))
    return clocks


def _best_clock(sample: Sample, cause: int, entered: np.ndarray) -> Clock:
    known, weights = ~np.isnan(entered), sample.counts + 1e-9
    levels = np.linspace(0, 1, _RANKS)
    times = np.quantile(entered[known], levels, weights=weights[known], method="inverted_cdf")
    entries, place = np.unique(times, return_inverse=True)
    scores = np.sqrt(12) * (np.bincount(place, levels) / np.bincount(place) - 0.5)
    forward, reset = (Clock(each, entries, scores) for each in (False, True))
    if not known.all():
        return forward
    rows = replace(sample.rows, entered=forward.score(entered))
    if not sample.outcome.of_cause(cause).events:
        return reset
    unit = np.diff(np.union1d(sample.outcome.time, sample.outcome.entry)).min()
    forward_fit, reset_fit = (
        _pilot_log_likelihood(clock.read(sample.outcome).of_cause(cause), rows, sample.design, unit)
        for clock in (forward, reset)
    )
    return forward if forward_fit > reset_fit + _MARGIN else reset


def _pilot_log_likelihood(outcome: Outcome, rows: Rows, design: Design, unit: float) -> float:
    """That of a piecewise-Weibull hazard with Cox's relative risks, less Akaike's penalty.

    A heap of events, as after a stay of fixed length, has a hazard of its own for one ``unit``.
    """
    risks, observed = relative_risks(outcome, rows, design), outcome.weights * outcome.event
    ranks = event_quantiles(outcome, np.linspace(0, 1, _BINS)[:-1] ** 1.5)
    times, sizes = event_counts(outcome)
    heaps = times[
        (sizes > max(_HEAP * outcome.events, _FEWEST_HEAPED))
        & (times > outcome.origin + 1.5 * unit)
    ]
    edges = merge_near_ties(
        np.r_[outcome.origin, ranks, outcome.end, heaps, heaps - unit], tolerance=outcome.tolerance
    )
    edges = np.unique(outcome.query(edges))
    lived = np.diff(edges.clip(outcome.entry[:, None], outcome.time[:, None]))
    exposure = outcome.weights * risks @ lived + 1e-300
    counts = np.bincount(edges[1:].searchsorted(outcome.time), observed, len(exposure))
    logs = np.log((edges[1:] + edges[:-1]) / 2)
    count = int(np.clip(outcome.events ** (1 / 4), 2, _MOST_KNOTS))
    knots = np.unique(np.quantile(logs, np.linspace(0, 1, count)))
    hats = np.column_stack([np.interp(logs, knots, each) for each in np.eye(len(knots))])

    plain = ~np.isin(edges[1:], heaps)
    own = counts[~plain] @ (np.log(counts[~plain] / exposure[~plain]) - 1) - len(heaps)
    hats, counts, exposure = hats[plain], counts[plain], exposure[plain]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        expected = exposure * np.exp(hats @ values)
        return expected.sum() - counts @ hats @ values, (expected - counts) @ hats

    start = np.full(len(knots), np.log(max(counts.sum(), 0.5) / exposure.sum()))
    bounds = optimize.Bounds(start - 20, start + 20)
    best = optimize.minimize(loss, start, jac=True, bounds=bounds)
    return observed @ np.log(risks) + own - best.fun - len(knots)
