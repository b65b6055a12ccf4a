"""A fit's observed and expected events, by group and cell of time."""

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Outcome, event_quantiles
from gantr_pymc.results.diagnostics.expected import expected_events
from gantr_pymc.results.diagnostics.groupings import find_groupings

# More cells locate a misfit in time more closely, but leave fewer events in each.
_CELLS = 32


@dataclass(frozen=True)
class TermTally:
    """The events in the groups of one covariate, one interaction, or the strata.

    Attributes
    ----------
    name : str
    kind : str
        As in `Grouping`.
    labels : tuple of str
        One for each group. Ranges of values may overlap.
    observed, expected : tuple of tuple of float
        (group, cell).
    """

    name: str
    kind: str
    labels: tuple[str, ...]
    observed: tuple[tuple[float, ...], ...]
    expected: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Tally:
    """All that the check of a fit and its plot are made from.

    Attributes
    ----------
    time_label : str
    edges : tuple of float
        Cell k is ``(edges[k], edges[k + 1]]``, and the first also holds its start. If the first
        two edges are zero, that instant is a cell of its own.
    observed, expected : tuple of float
        Everyone's events in each cell.
    terms : tuple of TermTally
    """

    time_label: str
    edges: tuple[float, ...]
    observed: tuple[float, ...]
    expected: tuple[float, ...]
    terms: tuple[TermTally, ...]

    def to_json(self) -> dict[str, Any]:
        """Plain data, which `from_json` reads."""
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """The tally that `to_json` wrote."""
        terms = tuple(TermTally(**_frozen(term)) for term in data["terms"])
        return cls(**_frozen(data) | {"terms": terms})


def _frozen(value: Any) -> Any:
    """Tuples in place of lists, all the way down."""
    if isinstance(value, dict):
        return {name: _frozen(each) for name, each in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def tally_events(posterior: Posterior) -> Tally:
    """The events of everyone, and of each term's groups, in each cell of time."""
    sample, outcome = posterior.model.sample, posterior.model.sample.outcome
    groupings, ends = find_groupings(sample), _cell_ends(outcome)
    everyone = sparse.csr_array(np.ones((1, len(outcome))))
    members = sparse.vstack([everyone, *(each.members for each in groupings)])
    members = sparse.csc_array(members.multiply(sample.for_tests(outcome, sample.rows).weights))

    observed, expected = np.zeros((2, members.shape[0], len(ends)))
    for rows, *counts in expected_events(posterior, ends, sample):
        some = members[:, rows]
        observed += some @ counts[0]
        expected += some @ counts[1]

    edges = np.append(ends[0], ends)
    if observed[0, 0] == 0 or expected[0, 0] == 0:
        # A smooth model takes an event at zero for one before the first positive time.
        for table in (observed, expected):
            table[:, 1] += table[:, 0]
        observed, expected, edges = observed[:, 1:], expected[:, 1:], ends

    observed_sums, expected_sums = _frozen([observed.tolist(), expected.tolist()])
    stops = np.cumsum([1, *(len(each.labels) for each in groupings)])
    terms = tuple(
        TermTally(each.name, each.kind, each.labels, observed_sums[a:b], expected_sums[a:b])
        for each, (a, b) in zip(groupings, pairwise(stops), strict=True)
    )
    return Tally(outcome.label, tuple(edges.tolist()), observed_sums[0], expected_sums[0], terms)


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
