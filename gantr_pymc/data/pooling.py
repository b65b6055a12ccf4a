"""Merging identical rows."""

from dataclasses import replace

import numpy as np

from .design import Rows
from .outcome import Outcome
from .sample import Sample


def pool_rows(sample: Sample) -> tuple[Outcome, Rows, np.ndarray]:
    """Identical rows merged into weights, in order of time, and where each given row went.

    That is less work, and the same arithmetic whatever order the rows came in.
    """
    outcome, rows = sample.outcome, sample.rows
    table = np.column_stack([outcome.time, outcome.event, outcome.entry, rows.strata, rows.matrix])
    _, first, inverse = np.unique(table, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, outcome.weights).astype(np.int64)
    return replace(outcome.subset(first), weights=weights), rows[first], inverse
