"""Counting a fit's observed and expected events, by group and span of time."""

import numpy as np
from scipy import sparse

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, event_quantiles
from gantr_pymc.data.groupings import find_groupings
from gantr_pymc.fit.expected import expected_events
from gantr_pymc.results.tally import Tally, TermTally

_CELLS = 32


def tally_events(posterior: Posterior) -> Tally:
    """The events of everyone, and of each term's groups, in each cell of time."""
    sample, outcome = posterior.model.sample, posterior.model.sample.outcome
    groupings, ends = find_groupings(sample), _cell_ends(outcome)
    everyone = sparse.csr_array(np.ones((1, len(outcome))))
    members = sparse.vstack([everyone, *(each.members for each in groupings)])
    members = sparse.csc_array(members.multiply(outcome.weights))

    observed, expected = np.zeros((2, members.shape[0], len(ends)))
    for rows, events in expected_events(posterior, ends):
        some, exits = members[:, rows], np.searchsorted(ends, outcome.time[rows])
        observed += some @ (outcome.event[rows, None] & (exits[:, None] == np.arange(len(ends))))
        expected += some @ events

    edges = np.append(ends[0], ends)
    if observed[0, 0] == 0 or expected[0, 0] == 0:
        # A smooth model takes an event at zero for one before the first positive time.
        for counts in (observed, expected):
            counts[:, 1] += counts[:, 0]
        observed, expected, edges = observed[:, 1:], expected[:, 1:], ends

    seen, due = (tuple(map(tuple, counts.tolist())) for counts in (observed, expected))
    stops = np.cumsum([1, *(len(each.labels) for each in groupings)])
    terms = tuple(
        TermTally(each.name, each.kind, each.labels, seen[start:stop], due[start:stop])
        for each, start, stop in zip(groupings, stops[:-1], stops[1:], strict=True)
    )
    return Tally(outcome.label, tuple(edges.tolist()), seen[0], due[0], terms)


def _cell_ends(outcome: Outcome) -> np.ndarray:
    """The origin, some event times, and the last follow-up.

    Ending at events keeps each tie with the time at risk that led up to it.
    """
    times = np.unique(outcome.time[outcome.event])
    if len(times) > _CELLS:
        # Closer in both tails, where a few events decide a curve's relative error.
        levels = (1 - np.cos(np.pi * np.arange(1, _CELLS + 1) / _CELLS)) / 2
        times = event_quantiles(outcome, levels)
    return np.unique([outcome.origin, *times, outcome.end])
