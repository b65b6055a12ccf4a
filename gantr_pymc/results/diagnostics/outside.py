"""The check that earlier rows and external counts agree with the study, and with the fit.

Where both were followed, the fit lies between them. So their ratios of observed to expected events
part, by more than chance, if they conflict. After the study's end the counts stand alone, and the
fit must follow them.
"""

from collections.abc import Iterator

import numpy as np

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Sample, event_quantiles
from gantr_pymc.inference.checks import Check
from gantr_pymc.results.diagnostics.expected import expected_events

NAME = "Conflict with the outside evidence (sd)"
# With the few spans that are searched, chance exceeds this less than once in a hundred times.
_LIMIT = 3.1
# A relative error that is added to chance, so that huge data do not fail on trivia.
_SLACK = 0.03
_MENDS = {
    "earlier": "Lower power=, or add the covariate in which those patients differ.",
    "external": "Check their unit and their covariates, or keep only those after the study's end.",
}


def check_outside(posterior: Posterior) -> list[Check]:
    """The worst conflict, if the model has any outside rows."""
    sample = posterior.model.sample
    found = [
        (size, f"{words} {_MENDS[name]}")
        for name, outside in sample.outside.items()
        for size, words in _conflicts(posterior, outside, f"the rows of {name}=")
    ]
    return [Check.at_most(NAME, max(found)[0], _LIMIT, max(found)[1])] if found else []


def _conflicts(posterior: Posterior, outside: Sample, whom: str) -> Iterator[tuple[float, str]]:
    own, other = posterior.model.sample.outcome, outside.outcome
    # Spans end where counts do, since those do not say when within one the deaths came.
    shared = other[other.event & (other.time <= own.end)]
    inner = event_quantiles(shared, [1 / 3, 2 / 3, 1]) if shared.events else np.empty(0)
    later = other[other.event & (other.time > own.end)]
    outer = event_quantiles(later, [1 / 3, 2 / 3, 1]) if later.events else np.empty(0)
    ends = np.unique([own.origin, min(max(other.origin, own.origin), own.end), *inner, own.end])
    ends = np.union1d(ends, [*outer, other.end])
    ours, theirs = (_totals(posterior, each, ends) for each in (posterior.model.sample, outside))
    cells = np.flatnonzero(theirs[1] > 1)
    overlap = cells[ends[cells] <= own.end]
    for run in [*cells[:, None], *([overlap] if len(overlap) else [])]:
        (observed, expected), (seen, due) = theirs[:, run].sum(axis=1), ours[:, run].sum(axis=1)
        gap, variance = _excess(observed, expected), 1 / expected + _SLACK**2
        when = f"From {own.label} {ends[max(run[0] - 1, 0)]:.5g} to {ends[run[-1]]:.5g}"
        words = f"{when}, {whom} have {observed:.0f} events where the fit expects {expected:.0f}"
        yield abs(gap) / np.sqrt(variance), f"{words}."
        if due > 1:
            size = abs(gap - _excess(seen, due)) / np.sqrt(variance + 1 / due)
            yield size, f"{words}, and the study has {seen:.0f} where it expects {due:.0f}."


def _excess(observed: float, expected: float) -> float:
    """About the log of their ratio, on Anscombe's scale, on which small counts are near normal."""
    return 2 * (np.sqrt(observed + 3 / 8) - np.sqrt(expected + 1 / 8)) / np.sqrt(expected)


def _totals(posterior: Posterior, sample: Sample, ends: np.ndarray) -> np.ndarray:
    """Observed and expected events, (2, cell). Each outside subject counts in full."""
    outcome = sample.outcome
    whole = sample is not posterior.model.sample and outcome.lower is None
    weights = (outcome.unweighted() if whole else outcome.tempered()).weights
    parts = expected_events(posterior, ends, sample)
    return np.sum([[weights[rows] @ x for x in counts] for rows, *counts in parts], axis=0)
