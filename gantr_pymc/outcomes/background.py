"""Background mortality in a model with several transitions.

It is the same in every living state, so their occupancies are the net ones times the expected
survival S*. Each transition's count is then the integral of S* against its net count, and those who
are missing from a state have made its transition to death.
"""

import numpy as np

from gantr_pymc.core.transition_hazards import TransitionHazards
from gantr_pymc.data import Rows


def with_background(
    hazards: TransitionHazards,
    rows: Rows,
    times: np.ndarray,
    moves: np.ndarray,
    start: tuple[float, np.ndarray],
    absorbing: tuple[int, ...] = (),
) -> np.ndarray:
    """From the net counts of ``moves``, (draws, row, transition, time), to those of all causes.

    The ``times`` rise closely from the ``start``, which is a time and the chance of each state.
    """
    table, (began, initial) = hazards.sample.outcome.transitions, start
    totals = hazards.background_hazard(rows, np.append(began, times))
    expected, moves = np.exp(totals[:, :1] - totals)[:, None], np.insert(moves, 0, 0, axis=-1)
    deaths = table.deaths() & ~np.isin(table.sources, absorbing)
    living = (initial[:, None] + table.net @ moves)[..., table.sources[deaths], :]
    # With the means of each step's ends, the products are exact however long the step is.
    steps = np.diff(moves) * (expected[..., 1:] + expected[..., :-1]) / 2
    steps[..., deaths, :] -= np.diff(expected) * (living[..., 1:] + living[..., :-1]) / 2
    return steps.cumsum(axis=-1)
