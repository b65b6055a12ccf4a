"""From a formula and a data frame to checked arrays.

`read_sample` is the way in. It gives a `Sample`: an `Outcome` (who was at risk when), the
encoded `Rows`, and the `Design` that encodes new rows in the same way. Nothing here knows about
models.
"""

from .coding import Coding
from .design import Design, Rows
from .kaplan_meier import KaplanMeier, at_risk, event_counts, kaplan_meier, telling_ties
from .outcome import Outcome
from .pooling import pool_rows
from .quantiles import event_quantiles
from .sample import Sample, read_arrays, read_sample
from .times import merge_near_ties

__all__ = [
    "Coding",
    "Design",
    "KaplanMeier",
    "Outcome",
    "Rows",
    "Sample",
    "at_risk",
    "event_counts",
    "event_quantiles",
    "kaplan_meier",
    "merge_near_ties",
    "pool_rows",
    "read_arrays",
    "read_sample",
    "telling_ties",
]
