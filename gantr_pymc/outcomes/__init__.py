"""The kinds of outcome: survival, causes, states, recurrence with or without death, intervals.

`kind_of` decides the kind once. A `Kind` knows its `curves`, its model-free estimate, its `metrics`
and its words. `survival` is the plainest, and each other kind says only how it differs. `grids` has
the times at which curves are read, and `occupancy` the curves of a multi-state model, with
`stepping` and `stays`.
"""

from gantr_pymc.data import Outcome
from gantr_pymc.outcomes.causes import CompetingCauses
from gantr_pymc.outcomes.intervals import IntervalCensored
from gantr_pymc.outcomes.recurrence import Recurrence
from gantr_pymc.outcomes.states import MultiState
from gantr_pymc.outcomes.survival import Kind
from gantr_pymc.outcomes.terminal import RecurrenceWithDeath

__all__ = ["Kind", "kind_of"]

_KINDS = {
    "Surv": Kind,
    "Causes": CompetingCauses,
    "recurrent": Recurrence,
    "States": MultiState,
    "terminal": RecurrenceWithDeath,
    "Interval": IntervalCensored,
}


def kind_of(outcome: Outcome) -> Kind:
    """The kind that holds this outcome."""
    return _KINDS[outcome.kind](outcome)
