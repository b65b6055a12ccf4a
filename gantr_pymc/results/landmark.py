"""Outcomes seen from a later start, for results that are given survival to that time."""

from dataclasses import replace

import numpy as np

from gantr_pymc.data import Outcome


def after(outcome: Outcome, start: float | None) -> Outcome:
    """The same rows, followed from ``start`` only. Those who left before it add nothing."""
    if start is None:
        return outcome
    entry = np.minimum(np.maximum(outcome.entry, start), outcome.time)
    return replace(outcome, entry=entry, event=outcome.event & (outcome.time > start))
