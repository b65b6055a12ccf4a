"""Aalen and Johansen's (1978) estimate of the chance of being in each state."""

import numpy as np

from gantr_pymc.data.events import risk_set_sizes
from gantr_pymc.data.outcome import Outcome


def aalen_johansen(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The event times, and the occupancies before the first and at each: (state, 1 + time).

    p(t) = p(t-) (I + dA(t)), where dA has each transition's events over the number in its source.
    It starts from the states of those who are at risk of the first event.
    """
    table, events = outcome.transitions, outcome[outcome.event]
    times, place = np.unique(events.time, return_inverse=True)
    moments, states = times if len(times) else np.array([outcome.end]), range(len(table.states))
    sizes = np.array([risk_set_sizes(outcome[outcome.source == at], moments) for at in states])
    rates = np.zeros((len(times), len(table.moves)))
    np.add.at(rates, (place, events.transition), events.weights / sizes[events.source, place])
    found, net, sources = [sizes[:, 0] / max(sizes[:, 0].sum(), 1)], table.net, table.sources
    for rate in rates:
        found.append(found[-1] + net @ (found[-1][sources] * rate))
    return times, np.transpose(found).clip(0, 1)
