"""The Markov renewal equations of a multi-state model, solved step by step.

Those who enter a state within one step are a cohort, whose clock starts at the step's middle. In a
step a cohort has the rises h_k of its hazards, with the sum H, so the share (h_k / H)(1 - e^-H) of
it makes transition k. Of those who arrive evenly during the step, (1 - e^-H) / H are still there at
its end. The error is of second order in the steps' lengths, and no probability is lost.
"""

from typing import NamedTuple

import numpy as np

from gantr_pymc.backend.elementary import expm1
from gantr_pymc.backend.jit import borrowing, compiled, inlined
from gantr_pymc.backend.lanes import WIDTH, load, store, total

# Moves that may follow one another within a step. Any further one waits for the next step.
_MOST_MOVES = 4
# Stands for a rise of zero, and for one that is certain to bring an event.
_NONE, _CERTAIN = 1e-200, 1e100


class Steps(NamedTuple):
    """The steps, and where each reads the cumulative hazards.

    A place is a fractional position among a transition's own times, counted from one. At zero
    the cumulative hazard is zero. Cohort 0 is that of the start.

    Attributes
    ----------
    source, target : (transitions,) int
    tracked : (states,) bool
        Whether the time of entering the state matters. Otherwise its cohorts are merged.
    places : (transitions, steps, cohorts)
        Each cohort's place at the end of each step.
    openings : (transitions, steps + 1)
        The place at which each step's arrivals begin, and last that of cohort 0.
    cohort : (steps,) int
        The number of the cohort that arrives.
    kept : (steps,) bool
        False for a part of a step, which only leads to a requested time.
    slot : (steps,) int
        The requested time at which the step ends, or -1.
    """

    source: np.ndarray
    target: np.ndarray
    tracked: np.ndarray
    places: np.ndarray
    openings: np.ndarray
    cohort: np.ndarray
    kept: np.ndarray
    slot: np.ndarray


@compiled
def expected_moves(
    logs: np.ndarray, scales: np.ndarray, initial: np.ndarray, steps: Steps
) -> np.ndarray:
    """The expected number of each transition by the requested times: (draw, row, transition, time).

    ``logs``, (transition, draw, row, any), are minus the cumulative hazards. ``scales``, (draw,
    transition, cohort), multiply them, with a whole number of lanes on the last axis. ``initial``
    has the occupancies at the start.
    """
    (count, draws, rows, points), states, width = logs.shape, len(initial), scales.shape[2]
    found = np.zeros((draws, rows, count, steps.slot.max() + 1))
    hazards, moves = np.zeros((count, points + 2)), np.zeros((2, count))
    by_move, by_state = np.zeros((3, count, width)), np.zeros((3, states, width))
    arrivals = np.zeros((3, states))
    for draw in range(draws):
        for row in range(rows):
            for k in range(count):
                for at in range(points):
                    hazards[k, at + 1] = min(-logs[k, draw, row, at], _CERTAIN)
            work = hazards, scales[draw], by_move, by_state, arrivals, moves
            _solve(work, initial, steps, found[draw, row])
    return found


@borrowing
def _solve(work: tuple, initial: np.ndarray, steps: Steps, found: np.ndarray) -> None:
    hazards, scales, by_move, by_state, arrivals, moves = work
    last, now, rise = by_move[0], by_move[1], by_move[2]
    mass, rises, exposed = by_state[0], by_state[1], by_state[2]
    moved, so_far = moves[0], moves[1]
    source, tracked, places, openings = steps.source, steps.tracked, steps.places, steps.openings
    for state in range(len(mass)):
        for j in range(mass.shape[1]):
            mass[state, j] = 0.0
        mass[state, 0] = initial[state]
    for k in range(len(source)):
        last[k, 0], so_far[k] = _read(hazards, k, openings[k, -1]), 0.0

    for step in range(len(steps.cohort)):
        # Transitions are in the order of their sources, so each state's lie together.
        first = 0
        while first < len(source):
            state, stop = source[first], first
            new = steps.cohort[step] if tracked[state] else 1
            while stop < len(source) and source[stop] == state:
                last[stop, new] = _read(hazards, stop, openings[stop, step])
                for j in range(new + 1):
                    now[stop, j] = _read(hazards, stop, places[stop, step, j])
                    rise[stop, j] = max(now[stop, j] - last[stop, j], 0.0) * scales[stop, j]
                rise[stop, new] *= 2.0  # from the step's second half to all of it
                moved[stop], stop = 0.0, stop + 1
            for j in range(0, new + 1, WIDTH):
                summed = load(rise, (first, j)) + _NONE
                for k in range(first + 1, stop):
                    summed += load(rise, (k, j))
                mean = (0.0 - expm1(0.0 - summed)) / summed
                store(rises, (state, j), summed)
                store(exposed, (state, j), mean)
                for k in range(first, stop):
                    moved[k] += total(load(mass, (state, j)) * mean * load(rise, (k, j)))
                if steps.kept[step]:
                    store(mass, (state, j), load(mass, (state, j)) * (1.0 - mean * summed))
                    for k in range(first, stop):
                        store(last, (k, j), load(now, (k, j)))
            first = stop

        _pass_on(steps, step, rise, rises, exposed, arrivals, moved)
        slot = steps.slot[step]
        if slot >= 0:
            for k in range(len(source)):
                found[k, slot] = so_far[k] + moved[k]
        if steps.kept[step]:
            for k in range(len(source)):
                so_far[k] += moved[k]
            for state in range(len(mass)):
                mass[state, steps.cohort[step] if tracked[state] else 0] += arrivals[0, state]


@inlined
def _pass_on(
    steps: Steps,
    step: int,
    rise: np.ndarray,
    rises: np.ndarray,
    exposed: np.ndarray,
    arrivals: np.ndarray,
    moved: np.ndarray,
) -> None:
    """Add the further moves of a step's arrivals, and leave in ``arrivals[0]`` those who stay."""
    staying, arriving, onward = arrivals[0], arrivals[1], arrivals[2]
    for state in range(len(staying)):
        staying[state], onward[state] = 0.0, 0.0
    for k in range(len(moved)):
        onward[steps.target[k]] += moved[k]
    for _ in range(min(_MOST_MOVES, len(staying)) - 1):
        for state in range(len(staying)):
            staying[state] += onward[state]
            arriving[state], onward[state] = onward[state], 0.0
        for k in range(len(moved)):
            state = steps.source[k]
            if arriving[state] > 0.0:
                new = steps.cohort[step] if steps.tracked[state] else 1
                share = max(1.0 - exposed[state, new], 0.0) * rise[k, new] / rises[state, new]
                moved[k] += arriving[state] * share
                staying[state] -= arriving[state] * share
                onward[steps.target[k]] += arriving[state] * share
    for state in range(len(staying)):
        staying[state] += onward[state]


@inlined
def _read(hazards: np.ndarray, k: int, place: float) -> float:
    at = np.uint64(place)
    low = hazards[k, at]
    return low + (place - at) * (hazards[k, at + np.uint64(1)] - low)
