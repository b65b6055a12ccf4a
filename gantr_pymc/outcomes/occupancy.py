"""The curves of a multi-state model: who is in which state, and who has made which move."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from gantr_pymc.backend.routines import as_doubles
from gantr_pymc.core.group_averages import over_groups
from gantr_pymc.core.multipliers import ENTRY_EFFECT
from gantr_pymc.data import Histories, Rows
from gantr_pymc.data.states import AS_OTHERS
from gantr_pymc.data.transitions import Transitions
from gantr_pymc.kernel.occupancy import expected_moves
from gantr_pymc.outcomes.background import with_background
from gantr_pymc.outcomes.curves import StateCurves, since
from gantr_pymc.outcomes.grids import ends_tie
from gantr_pymc.outcomes.stepping import Stepping

CHANGING = (
    "With States(), curves along covariates that change are not supported. Give each subject one "
    "row, set those covariates in standardise(), or hold them as at entry with over=data."
)
# A late entrant is weighed by one over its chance of entering. A lower floor would add noise.
_LEAST_CHANCE = 0.02


@dataclass(frozen=True, eq=False)
class Occupancies(StateCurves):
    """Its reading is the chance of being in each state, (..., state, time).

    Its values all rise or fall steadily, so that they can be averaged in any way. They are the
    chance of being in no absorbing state, each transition's expected count, and then, if subjects
    differ in it, the chance of starting in each state.

    Attributes
    ----------
    absorbing : tuple of int
        States that nobody is to leave, besides the final ones.
    entering : int, optional
        The state that everyone enters at the time ``given``, in place of starting at the origin.
    """

    absorbing: tuple[int, ...] = ()
    entering: int | None = None
    given: float | None = None

    shares_fall = False
    refuses_changes = CHANGING

    @property
    def survives(self) -> bool:  # type: ignore[override]
        """After a stated entry there is no selection to undo."""
        return self.entering is None

    @property
    def condition(self) -> str:
        if self.entering is None:
            return ""
        return f", on entering {self._table.states[self.entering]} at {self._start:g}"

    @property
    def states(self) -> int:
        return 1 + len(self._table.moves) + self._mixed * len(self._table.states)

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        if isinstance(rows, Histories):
            raise ValueError(CHANGING)
        asked, order = np.unique(np.maximum(times, self._start), return_inverse=True)
        if rows.demography is not None:
            asked, wanted = (
                np.union1d(asked, self._stepping.grid[: self._steps_to(asked) - 1]),
                asked,
            )
            order = asked.searchsorted(wanted)[order]
        steps, points, scores = self._stepping.plan(asked)
        causes, logs = self.posterior.transitions.cause_logs(draws, rows, points, mean=mean)
        logs[np.isin(self._table.sources, self.absorbing)] = 0
        effects = [np.broadcast_to(x.get(ENTRY_EFFECT, 0.0), len(logs[0])) for x in causes]
        scales = as_doubles(np.exp(np.transpose(effects)[..., None] * scores))
        found = np.empty((*logs.shape[1:3], self.states, len(asked)))
        moves = found[:, :, 1 : 1 + len(logs)]
        starts = np.full(len(rows), rows.state if self._mixed else self.entering or 0)
        for state in np.unique(starts):
            own, initial = np.flatnonzero(starts == state), self._initial(state)
            some = logs if len(own) == len(rows) else logs[:, :, own]

            def solve(logs: np.ndarray, initial: np.ndarray = initial) -> np.ndarray:
                return expected_moves(as_doubles(logs), scales, initial, steps)

            moves[:, own] = solve(some)
            for averaged, average in over_groups(causes, rows[own], some, solve):
                moves[:, own[averaged]] = average
            if rows.demography is not None:
                net = moves[:, own], (self._start, initial), self.absorbing
                moves[:, own] = with_background(self.posterior.transitions, rows[own], asked, *net)
            if self._mixed:
                found[:, own, 1 + len(logs) :] = initial[:, None]
        return self.after_pooling(found)[..., order]

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        found = self._occupancies(values)
        if not given:
            return found
        gone = found[..., -1:] * ~self._open[:, None]
        return (found[..., :-1] - gone).clip(0) / (self._open @ found[..., -1:])[..., None]

    def plotted(self, values: np.ndarray) -> np.ndarray:
        return self._occupancies(values)

    def before_pooling(self, values: np.ndarray) -> np.ndarray:
        """Late entrants were selected for being in the first state, if they all were."""
        found = self._occupancies(values)
        chance = found[..., 0, :] if self._enter_first else values[..., 0, :]
        values[..., 0, :] = chance.clip(_LEAST_CHANCE)
        return values

    def after_pooling(self, values: np.ndarray) -> np.ndarray:
        values[..., 0, :] = self._open @ self._occupancies(values)
        return values

    def width(self, times: np.ndarray) -> int:
        return self.posterior.transitions.width(self._steps_to(times) + len(times))

    def cost(self, times: np.ndarray) -> int:
        """Each step is taken for each cohort so far."""
        steps = self._stepping.plan(np.unique(np.maximum(times, self._start))).steps
        return 4 * self.width(times) + int(steps.bounds[steps.source, :, 1].sum())

    def _steps_to(self, times: np.ndarray) -> int:
        return int(self._stepping.grid.searchsorted(times.max(initial=0))) + 1

    def _occupancies(self, values: np.ndarray) -> np.ndarray:
        count = 1 + len(self._table.moves)
        initial = (
            values[..., count:, :] if self._mixed else self._initial(self.entering or 0)[:, None]
        )
        found = (initial + self._table.net @ values[..., 1:count, :]).clip(0)
        return found / found.sum(axis=-2, keepdims=True)

    def _initial(self, state: int) -> np.ndarray:
        count = len(self._table.states)
        if state != AS_OTHERS:
            return np.eye(count)[state]
        subjects = self.posterior.model.sample.subjects
        states = np.asarray(subjects.rows.state)
        sizes = np.bincount(states - AS_OTHERS, subjects.outcome.weights, count + 1)[1:]
        return sizes / sizes.sum()

    @property
    def _table(self) -> Transitions:
        return self.posterior.model.sample.outcome.transitions

    @property
    def _mixed(self) -> bool:
        return self.entering is None and self.posterior.model.sample.rows.state is not None

    @cached_property
    def _start(self) -> float:
        restarts = self.entering is not None and self.given is not None
        return float(self.given or 0) if restarts else self.posterior.model.sample.outcome.origin

    @cached_property
    def _open(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self._table.states)), [*self._table.final, *self.absorbing])

    @cached_property
    def _enter_first(self) -> bool:
        sample = self.posterior.model.sample
        first = sample.outcome[sample.first_rows(None)]
        return not first.source[first.entry > 0].any()

    @cached_property
    def _stepping(self) -> Stepping:
        model, from_origin = self.posterior.model, self.entering is None
        parts, clocks = [x.sample.outcome for x in model.parts], self.posterior.transitions.clocks
        began, with_zero = 0.0 if from_origin else self._start, from_origin and self._start == 0
        return Stepping(model.sample.outcome, parts, clocks, self._start, began, with_zero)


class OverallSurvival(Occupancies):
    """The chance of being in no absorbing state. Its reading is minus its logarithm."""

    @property
    def qualifier(self) -> str:
        ends = sorted({*self.absorbing, *self._table.final})
        return f", free of {self._table.listed(ends)}" if ends[1:] or self.absorbing else ""

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        return since(-np.log(values[..., 0, :]), given)

    def plotted(self, values: np.ndarray) -> np.ndarray:
        return values[..., :1, :]


@dataclass(frozen=True, eq=False, kw_only=True)
class TransitionHazard(Occupancies):
    """Its reading is one transition's cumulative hazard along ``times``, among all in its source.

    If p of them become q over a step while a arrive, their hazards rise by H, where
    q = p e^-H + a e^(-H / 2). At a tie the arrivals cannot leave, so q = p e^-H + a.
    """

    cause: int
    times: np.ndarray

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        table, state = self._table, self._table.sources[self.cause]
        moves = np.diff(values[..., 1 : 1 + len(table.moves), :]).clip(0)
        before = self._occupancies(values)[..., state, :-1]
        arrived, left = ((each == state) @ moves for each in (table.targets, table.sources))
        arrived *= ~ends_tie(self.times[:-1], self.times[1:])
        after = (before + arrived - left).clip(0)
        halves = 2 * after / (arrived + np.sqrt(arrived**2 + 4 * before * after))
        rises = np.where(left > 0, -2 * np.log(halves) * moves[..., self.cause, :] / left, 0)
        return np.insert(rises.clip(0).cumsum(axis=-1), 0, 0, axis=-1)
