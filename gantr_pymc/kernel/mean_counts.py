"""Survival and the mean count of recurrent events, averaged over frailties that lie along lanes."""

import numpy as np

from gantr_pymc.backend.elementary import expm1
from gantr_pymc.backend.jit import compiled
from gantr_pymc.backend.lanes import WIDTH, load, splat, total


@compiled
def counts_until_death(
    logs: np.ndarray, scales: np.ndarray, masses: np.ndarray, at_tie: np.ndarray
) -> np.ndarray:
    """S(t) and the integral of S(t-) dR(t), at the end of each step: (draw, row, 2, step).

    ``logs``, (2, draw, row, step), are minus R and the cumulative hazard of death D. At each node
    they are multiplied by the ``scales``, (2, draw, row, node), whose weights are the ``masses``.
    Within a step, R and D keep their ratio. A jump z of R brings one event with the chance
    1 - e^-z, to all who were alive just before it.
    """
    _, draws, rows, steps = logs.shape
    found = np.zeros((draws, rows, 2, steps))
    for draw in range(draws):
        for row in range(rows):
            for node in range(0, len(masses), WIDTH):
                rate, hazard = (
                    load(scales, (0, draw, row, node)),
                    load(scales, (1, draw, row, node)),
                )
                alive, count, reached, suffered = load(masses, (node,)), splat(0.0), 0.0, 0.0
                for step in range(steps):
                    events = rate * max(reached - logs[0, draw, row, step], 0.0)
                    deaths = hazard * max(suffered - logs[1, draw, row, step], 1e-200)
                    reached, suffered = logs[0, draw, row, step], logs[1, draw, row, step]
                    fall = expm1(0.0 - deaths)
                    if at_tie[step]:
                        count -= alive * expm1(0.0 - events)
                    else:
                        count -= alive * events * (fall / deaths)
                    alive += alive * fall
                    found[draw, row, 0, step] += total(alive)
                    found[draw, row, 1, step] += total(count)
    return found
