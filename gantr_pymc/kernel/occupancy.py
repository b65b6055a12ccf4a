"""The Markov renewal equations of a multi-state model, solved step by step.

Those who enter a state within one step are a cohort, whose clock starts at the step's middle. In a
step a cohort has the rises h_k of its hazards, with the sum H, so the share (h_k / H)(1 - e^-H) of
it makes transition k. Of those who arrive evenly during the step, (1 - e^-H) / H are still there at
its end. On a clock that is reset the hazard may be far from level there, so all count as arriving
at the middle, and where stays are short a step has several cohorts. The error is of second order in
the steps' lengths, and no probability is lost.
"""

from typing import NamedTuple

import numpy as np

from gantr_pymc.backend.elementary import expm1
from gantr_pymc.backend.jit import borrowing, compiled, inlined
from gantr_pymc.backend.lanes import WIDTH, Lanes, add, load, maximum, splat, store

# Moves follow one another within a step until less than this is on its way, or so many times.
_NEGLIGIBLE, _MOST_MOVES = 1e-9, 1000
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
    reset : (states,) bool
        Whether any hazard out of the state runs on the time since entering it.
    places : (transitions, steps, cohorts)
        Each cohort's place at the end of each step.
    openings : (transitions, steps, cohorts)
        The place at which each begins.
    bounds : (states, steps, 2) int
        The first of the cohorts that arrive, and one past the last.
    shares : (states, steps, cohorts)
        Their shares of those who arrive.
    kept : (steps,) bool
        False for a part of a step, which only leads to a requested time.
    slot : (steps,) int
        The requested time at which the step ends, or -1.
    """

    source: np.ndarray
    target: np.ndarray
    tracked: np.ndarray
    reset: np.ndarray
    places: np.ndarray
    openings: np.ndarray
    bounds: np.ndarray
    shares: np.ndarray
    kept: np.ndarray
    slot: np.ndarray


class _Work(NamedTuple):
    """Working arrays, with lanes last.

    Attributes
    ----------
    mass : (states, cohorts)
        The chance of being in each.
    last : (transitions, cohorts)
        The cumulative hazards at the end of the last step.
    moves : (4, transitions)
        The moves so far and in this step, a cohort's rise, and an arrival's chance of moving on.
    arrivals : (3, states)
        Those who stay, those who are arriving, and those who will arrive next.
    """

    mass: np.ndarray
    last: np.ndarray
    moves: np.ndarray
    arrivals: np.ndarray


_SO_FAR, _MADE, _RISE, _CHANCE = range(4)


@compiled
def expected_moves(
    logs: np.ndarray, scales: np.ndarray, initial: np.ndarray, steps: Steps
) -> np.ndarray:
    """The expected number of each transition by the requested times: (draw, row, transition, time).

    ``logs``, (transition, draw, row, any), are minus the cumulative hazards, and ``scales``, (draw,
    transition, cohort), multiply them. ``initial`` has the occupancies at the start. The pairs of
    a draw and a row lie along lanes.
    """
    (count, draws, rows, points), states, cohorts = logs.shape, len(initial), scales.shape[2]
    found = np.empty((draws, rows, count, steps.slot.max() + 1))
    hazards, own = np.zeros((count, points + 2, WIDTH)), np.zeros((count, cohorts, WIDTH))
    work = _Work(
        np.zeros((states, cohorts, WIDTH)),
        np.zeros((count, cohorts, WIDTH)),
        np.zeros((4, count, WIDTH)),
        np.zeros((3, states, WIDTH)),
    )
    totals = np.zeros((count, found.shape[3], WIDTH))
    for first in range(0, draws * rows, WIDTH):
        lanes = min(WIDTH, draws * rows - first)
        for lane in range(lanes):
            draw, row = divmod(first + lane, rows)
            for k in range(count):
                for at in range(points):
                    hazards[k, at + 1, lane] = min(-logs[k, draw, row, at], _CERTAIN)
                for j in range(cohorts):
                    own[k, j, lane] = scales[draw, k, j]
        _solve(hazards, own, initial, steps, work, totals)
        for lane in range(lanes):
            draw, row = divmod(first + lane, rows)
            for k in range(count):
                for at in range(found.shape[3]):
                    found[draw, row, k, at] = totals[k, at, lane]
    return found


@borrowing
def _solve(
    hazards: np.ndarray,
    scales: np.ndarray,
    initial: np.ndarray,
    steps: Steps,
    work: _Work,
    totals: np.ndarray,
) -> None:
    count = len(steps.source)
    for state in range(len(initial)):
        store(work.mass, (state, 0), initial[state])
    for k in range(count):
        store(work.last, (k, 0), _read(hazards, k, steps.openings[k, 0, 0]))
        store(work.moves, (_SO_FAR, k), 0.0)
    for step in range(len(steps.kept)):
        # Transitions are in the order of their sources, so each state's lie together.
        first = 0
        for stop in range(1, count + 1):
            if stop == count or steps.source[stop] != steps.source[first]:
                _leave(hazards, scales, steps, step, first, stop, work)
                first = stop
        _pass_on(steps, work)
        for k in range(count):
            total = load(work.moves, (_SO_FAR, k)) + load(work.moves, (_MADE, k))
            if steps.slot[step] >= 0:
                store(totals, (k, steps.slot[step]), total)
            if steps.kept[step]:
                store(work.moves, (_SO_FAR, k), total)
        for state in range(len(initial) if steps.kept[step] else 0):
            if steps.tracked[state]:
                new, total = (
                    range(steps.bounds[state, step, 0], steps.bounds[state, step, 1]),
                    splat(0.0),
                )
                for j in new:
                    total += load(work.mass, (state, j))
                staying = load(work.arrivals, (0, state)) / total
                for j in new:
                    store(work.mass, (state, j), staying * load(work.mass, (state, j)))
            else:
                add(work.mass, (state, 0), load(work.arrivals, (0, state)))


@inlined
def _leave(
    hazards: np.ndarray,
    scales: np.ndarray,
    steps: Steps,
    step: int,
    first: int,
    stop: int,
    work: _Work,
) -> None:
    """The moves out of one state by those who were in it, and the chances of those who arrive."""
    state, moves, last = steps.source[first], work.moves, work.last
    new, end = steps.bounds[state, step, 0], steps.bounds[state, step, 1]
    for k in range(first, stop):
        for j in range(new, end):
            store(last, (k, j), _read(hazards, k, steps.openings[k, step, j]))
        store(moves, (_MADE, k), 0.0)
        store(moves, (_CHANCE, k), 0.0)
    for j in range(end):
        summed = splat(_NONE)
        for k in range(first, stop):
            now = _read(hazards, k, steps.places[k, step, j])
            rise = maximum(now - load(last, (k, j)), 0.0) * load(scales, (k, j))
            store(moves, (_RISE, k), rise)
            summed += rise
            if steps.kept[step]:
                store(last, (k, j), now)
        if j < new:
            mass = load(work.mass, (state, j))
            change = mass * expm1(0.0 - summed)
            exposed = (0.0 - change) / summed
            for k in range(first, stop):
                add(moves, (_MADE, k), exposed * load(moves, (_RISE, k)))
            if steps.kept[step]:
                store(work.mass, (state, j), mass + change)
        else:  # their rise is from the middle of their arrivals
            share, gone = steps.shares[state, step, j], 0.0 - expm1(0.0 - summed)
            # Until the number who stay is known, their masses are only relative.
            store(work.mass, (state, j), share * maximum(1.0 - gone, 1e-30))
            leaving = gone / summed
            if not steps.reset[state]:
                leaving = maximum(1.0 + expm1(-2.0 * summed) / (2.0 * summed), 0.0) / summed
            for k in range(first, stop):
                add(moves, (_CHANCE, k), share * leaving * load(moves, (_RISE, k)))


@inlined
def _pass_on(steps: Steps, work: _Work) -> None:
    """Add the further moves of a step's arrivals, and leave in ``arrivals[0]`` those who stay."""
    moves, arrivals, states = work.moves, work.arrivals, len(steps.tracked)
    for state in range(states):
        store(arrivals, (0, state), 0.0)
        store(arrivals, (2, state), 0.0)
    for k in range(len(steps.source)):
        add(arrivals, (2, steps.target[k]), load(moves, (_MADE, k)))
    for further in range(_MOST_MOVES, 0, -1):
        moving = 0.0
        for state in range(states):
            for lane in range(WIDTH):
                moving = max(moving, arrivals[2, state, lane])
            add(arrivals, (0, state), load(arrivals, (2, state)))
            store(arrivals, (1, state), load(arrivals, (2, state)))
            store(arrivals, (2, state), 0.0)
        if further == 1 or not moving > _NEGLIGIBLE:
            break
        for k in range(len(steps.source)):
            onward = load(arrivals, (1, steps.source[k])) * load(moves, (_CHANCE, k))
            add(moves, (_MADE, k), onward)
            add(arrivals, (0, steps.source[k]), 0.0 - onward)
            add(arrivals, (2, steps.target[k]), onward)


@inlined
def _read(hazards: np.ndarray, k: int, place: float) -> Lanes:
    at = int(place)
    low = load(hazards, (k, at))
    return low + (place - at) * (load(hazards, (k, at + 1)) - low)
