"""From a formula and a data frame to checked arrays. Nothing here knows about models.

`read_sample` is the way in. It gives a `Sample`: an `Outcome` (who was at risk when), the encoded
`Rows`, and the `Design` that encodes new rows in the same way. `response` reads the left side, with
`subjects`, `states` and a table of `transitions`, and `writing` is its inverse. `from_wide` makes
rows of states. `kaplan_meier`, `aalen_johansen` and `turnbull` are the model-free estimates, and
`follow_up` says how long such rows as a given one were followed. `weights`, `additions`, `external`
and `life_tables` read what is added to the rows, and `assumptions` is what a question may assume.
"""

from gantr_pymc.data.coding import Coding
from gantr_pymc.data.design import Design
from gantr_pymc.data.events import event_counts, event_quantiles, risk_set_sizes, telling_ties
from gantr_pymc.data.histories import Histories
from gantr_pymc.data.kaplan_meier import KaplanMeier
from gantr_pymc.data.outcome import Outcome, at_risk_after
from gantr_pymc.data.reading import read_arrays, read_sample
from gantr_pymc.data.rows import Rows, distinct_rows
from gantr_pymc.data.sample import Sample
from gantr_pymc.data.turnbull import Turnbull

__all__ = [
    "Coding",
    "Design",
    "Histories",
    "KaplanMeier",
    "Outcome",
    "Rows",
    "Sample",
    "Turnbull",
    "at_risk_after",
    "distinct_rows",
    "event_counts",
    "event_quantiles",
    "read_arrays",
    "read_sample",
    "risk_set_sizes",
    "telling_ties",
]
