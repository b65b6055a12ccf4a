"""The plan by which `kernel.occupancy` steps through time: its cohorts, and where each is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gantr_pymc.core.clocks import Clock
from gantr_pymc.data import Outcome
from gantr_pymc.kernel.occupancy import Steps
from gantr_pymc.outcomes.grids import ends_tie, stepping_times
from gantr_pymc.outcomes.stays import Stays, stays_by_state

# A relative nudge that keeps a difference of two tied times on its side of a jump.
_NUDGE = 1e-9


class Plan(NamedTuple):
    """The steps, each transition's own ``times``, and its `Clock.score` for each cohort."""

    steps: Steps
    times: np.ndarray
    scores: np.ndarray


class _Cohorts(NamedTuple):
    """One state's, with ``bounds`` and ``shares`` as in `Steps`.

    ``entries``, (step, cohort), is when each entered the state, as that step takes it.
    """

    bounds: np.ndarray
    shares: np.ndarray
    entries: np.ndarray


@dataclass(frozen=True, eq=False)
class Stepping:
    """Steps from ``start`` on, for subjects who began their first stay at ``began``.

    Attributes
    ----------
    outcome : Outcome
    parts : sequence of Outcome
        Each transition's, on its own clock.
    clocks : sequence of Clock
    start, began : float
    with_zero : bool
        Whether the first step is that of any events at time zero.
    """

    outcome: Outcome
    parts: Sequence[Outcome]
    clocks: Sequence[Clock]
    start: float
    began: float
    with_zero: bool
    _plans: dict[bytes, Plan] = field(default_factory=dict)

    @cached_property
    def grid(self) -> np.ndarray:
        """The ends of the steps."""
        return stepping_times(self.outcome, self.start)

    def plan(self, asked: np.ndarray) -> Plan:
        """The steps to these sorted times."""
        if (key := asked.tobytes()) not in self._plans:
            self._plans[key] = self._planned(asked)
        return self._plans[key]

    def _planned(self, asked: np.ndarray) -> Plan:
        table, grid = self.outcome.transitions, self.grid[self.grid <= asked[-1]]
        grid = grid if self.with_zero else grid[1:]
        ends = np.union1d(grid, asked)
        kept, begins = np.isin(ends, grid), np.append(self.start, grid)[grid.searchsorted(ends)]
        at_tie = ends_tie(begins, ends)
        widths = (ends - begins) * ~at_tie
        cohorts = [self._cohorts(at, ends, widths, kept) for at in range(len(table.states))]
        nudge = 1 + _NUDGE * np.where(np.append(at_tie[1:], False), -1, 1)[:, None]

        points, places, openings, scores = [], [], [], []
        for clock, source, ages in zip(self.clocks, table.sources, self._ages, strict=True):
            entries = cohorts[source].entries
            opened = np.column_stack([np.full(len(ends), self.start), entries[:, 1:]])
            if clock.reset:
                own = np.union1d(
                    ages[: ages.searchsorted(ends[-1] - self.began) + 2], asked - self.began
                )
                read, opened = (ends[:, None] - entries) * nudge, opened - entries
            else:
                own, read = np.union1d(ends, self.start), ends[:, None] + 0 * entries
            points.append(own)
            places.append(np.interp(read, own, 1 + np.arange(len(own))))
            openings.append(np.interp(opened, own, 1 + np.arange(len(own))))
            openings[-1][:, 0] *= not self.with_zero
            score = clock.score(entries[-1])
            scores.append(0 * entries[-1] if score is None else score)
        bounds, shares = ([getattr(x, name) for x in cohorts] for name in ("bounds", "shares"))
        slot = np.where(np.isin(ends, asked), asked.searchsorted(ends), -1)
        states = table.sources.copy(), table.targets.copy(), self.tracked, self._reset
        layout = _stacked(places), _stacked(openings), np.array(bounds), _stacked(shares)
        return Plan(Steps(*states, *layout, kept, slot), _stacked(points), _stacked(scores))

    def _cohorts(
        self, state: int, ends: np.ndarray, widths: np.ndarray, kept: np.ndarray
    ) -> _Cohorts:
        """A step's arrivals are one cohort, or several where many leave again within a step."""
        stays = self._stays.get(state) if self._reset[state] else None
        cuts = [stays.cuts(each) if stays else np.array([0, each]) for each in widths]
        counts = np.array([len(each) - 1 for each in cuts])
        added = counts * kept * self.tracked[state]
        first = 1 + added.cumsum() - added
        shares, entries = np.zeros((2, len(ends), (first + counts).max()))
        latest = np.full(entries.shape[1], ends[-1])
        latest[0] = self.began
        for step, ages in enumerate(cuts):
            own = slice(first[step], first[step] + counts[step])
            latest[own] = ends[step] - (ages[1:] + ages[:-1]) / 2
            shares[step, own] = np.diff(ages) / ages[-1] if ages[-1] else 1
            entries[step] = latest
        return _Cohorts(np.column_stack([first, first + counts]), shares, entries)

    @cached_property
    def tracked(self) -> np.ndarray:
        """For each state, whether the time of entering it matters."""
        return self._having([each.reset or each.entries is not None for each in self.clocks])

    @cached_property
    def _reset(self) -> np.ndarray:
        return self._having([each.reset for each in self.clocks])

    def _having(self, transitions: list[bool]) -> np.ndarray:
        """Which states are the source of any of these."""
        table = self.outcome.transitions
        return np.isin(np.arange(len(table.states)), table.sources[transitions])

    @cached_property
    def _stays(self) -> dict[int, Stays]:
        return stays_by_state(self.outcome)

    @cached_property
    def _ages(self) -> list[np.ndarray]:
        """The times at which the hazard of each transition is read, if its clock is reset."""
        pairs = zip(self.clocks, self.parts, strict=True)
        return [stepping_times(x, 0) if clock.reset else np.empty(0) for clock, x in pairs]


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """Side by side, with their last axes padded to one length."""
    longest = max(each.shape[-1] for each in arrays)
    return np.array([x.take(np.arange(longest), axis=-1, mode="clip") for x in arrays])
