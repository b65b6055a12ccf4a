"""Whole histories from one draw of the hazards: competing causes, states and recurrences.

From its latest event, each subject waits for every transition that it is at risk of, by inverting
the cumulative hazard, and makes the one that comes first.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from gantr_pymc.core.clocks import Clock
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.multipliers import ENTRY_EFFECT
from gantr_pymc.core.transition_hazards import TransitionHazards
from gantr_pymc.data import Rows
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.data.states import AS_OTHERS
from gantr_pymc.outcomes.grids import crossing_times, hazards_at, tracing_times

# A prior can allow any rate, and a history must end.
_MOST_EVENTS = 1000
# Just after an event, so that rounding error cannot bring the same jump again.
_AFTER = 1 + 1e-9


def draw_histories(
    model: SurvivalModel,
    draw: xr.Dataset,
    rows: Rows,
    entry: np.ndarray,
    limit: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each subject's rows: ``who``, ``start``, ``stop``, ``source``, and ``transition`` or -1."""
    hazards, table = model.hazards, model.sample.outcome.transitions
    parts = [*hazards.split(draw)] if isinstance(hazards, TransitionHazards) else [(model, draw)]
    clocks = hazards.clocks if isinstance(hazards, TransitionHazards) else [Clock()]
    if rows.demography is not None and any(each.reset for each in clocks):
        raise ValueError('With background=, histories are simulated only on clock="forward".')
    rows, curves = _completed(model, rows, rng), []
    for part, drawn in parts:
        grid = tracing_times(part.sample.outcome, 0, limit.max(), part.smooth)
        logs = part.given_groups(drawn, part.sample.design.narrow(rows), grid)[0]
        logs = logs - part.background_hazard(rows, grid)
        curves.append((grid, np.minimum(-logs, 1e100), float(drawn.get(ENTRY_EFFECT, [0])[0])))

    state = np.zeros(len(rows), int) if rows.state is None else rows.state
    who, now, entered = np.arange(len(rows)), entry, np.zeros(len(rows))
    found: list[pd.DataFrame] = []
    while len(who):
        if len(found) > _MOST_EVENTS:
            raise ValueError(f"A subject has over {_MOST_EVENTS:,} events. Give tighter priors.")
        times = np.full((len(parts), len(who)), np.inf)
        for at, (clock, (grid, totals, effect)) in enumerate(zip(clocks, curves, strict=True)):
            own = np.flatnonzero(state == table.sources[at])
            began, score = entered[own] * clock.reset, clock.score(entered[own])
            # Only a subject's first row is at risk of the events at zero.
            since = np.where((now[own] > 0) | bool(found), (now[own] - began) * _AFTER, -1)
            wait = rng.exponential(size=len(own)) * np.exp(0 if score is None else -effect * score)
            levels = hazards_at(grid, totals[who[own]], since) + wait
            times[at, own] = began + crossing_times(grid, totals[who[own]], levels)
        # At a tie, death stops a recurrence, and other causes have an equal chance.
        rank = (
            -np.arange(len(parts))[:, None]
            if model.sample.outcome.recurrent
            else rng.random(times.shape)
        )
        first = np.where(times == times.min(axis=0), rank, np.inf).argmin(axis=0)
        stop = np.maximum(times.min(axis=0), now * _AFTER)
        moved = stop <= limit[who]
        columns = {"who": who, "start": now, "stop": np.minimum(stop, limit[who]), "source": state}
        found.append(pd.DataFrame(columns).assign(transition=np.where(moved, first, -1)))
        state = table.targets[first]
        goes_on = moved & (stop < limit[who]) & ~np.isin(state, table.final)
        who, state, now = who[goes_on], state[goes_on], stop[goes_on]
        entered = now
    return pd.concat(found).sort_values("who", kind="stable", ignore_index=True)


def _completed(model: SurvivalModel, rows: Rows, rng: np.random.Generator) -> Rows:
    """The rows with a fitted subject's frailty, and its first state, wherever they name none."""
    known = model.sample.subjects.rows
    if rows.groups is not None and known.groups is not None:
        others = known.groups[rng.integers(len(known), size=len(rows))]
        rows = replace(rows, groups=np.where(rows.groups == ANY_GROUP, others, rows.groups))
    if rows.state is not None and known.state is not None:
        others = rng.choice(known.state[known.state != AS_OTHERS], len(rows))
        rows = replace(rows, state=np.where(rows.state == AS_OTHERS, others, rows.state))
    return rows
