"""The check of a fit's own average curves against the model-free estimate.

The check of observed against expected events takes the covariates and the groups' effects as given.
This one covers the step from there to the curves that a user prints.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import KaplanMeier, Sample, distinct_rows
from gantr_pymc.data.subjects import join_rows
from gantr_pymc.inference.checks import Check
from gantr_pymc.outcomes import kind_of
from gantr_pymc.outcomes.curves import StateCurves
from gantr_pymc.outcomes.survival import FEWEST
from gantr_pymc.results.diagnostics.groupings import find_groupings
from gantr_pymc.results.estimand.averaging import Population

NAME = "Gap to the model-free curves (sd)"
# The two estimates share their data, so chance seldom parts them by even one standard error.
_LIMIT = 3.0
_DRAWS, _MOST_SUBJECTS, _MOST_FACTORS, _MOST_LEVELS = 32, 10_000, 3, 5
# A relative error that is added to chance, so that huge data do not fail on trivia.
_SLACK = 0.015


class _Gap(NamedTuple):
    size: float
    words: str


def check_averages(posterior: Posterior) -> list[Check]:
    """The largest gap, for everyone and in the levels of the factors that matter most."""
    curves = kind_of(posterior.model.sample.outcome).curves(posterior.at_least(_DRAWS))
    if curves.refuses_changes and posterior.model.sample.changes:
        return []
    sample = _some_subjects(posterior.model.sample)
    few, middle = curves.posterior.thinned(4), sample.probe[1][[len(sample.probe[1]) // 2]]
    logs = posterior.model.hazards.survival(few, sample.rows, middle, log=True)
    risks = rankdata(-logs.mean(axis=(0, 2)).round(9)) / len(sample.rows)
    whole = Population([sample.as_population(sample.rows)], sample.outcome.weights, sample)
    gaps = [
        gap
        for label, rows in _groups(sample, risks)
        for gap in _gaps(curves, whole.part(rows), risks[rows], label)
    ]
    if not gaps:
        return []
    size, words = max(gaps)
    advice = f"{words} Add what the formula lacks, such as an interaction, or put it in strata()."
    return [Check.at_most(NAME, size, _LIMIT, advice)]


def _some_subjects(sample: Sample) -> Sample:
    if len(sample.rows) <= _MOST_SUBJECTS:
        return sample
    first, kinds = distinct_rows(sample.subjects.outcome, sample.subjects.rows)
    return sample.subset(np.isin(kinds, thin(len(first), _MOST_SUBJECTS))[sample.outcome.owner])


def _groups(sample: Sample, risks: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "everyone", np.arange(len(risks))
    weights, few = sample.outcome.weights, ("levels", "values", "strata")
    factors = [x for x in find_groupings(sample) if x.kind in few and len(x.labels) <= _MOST_LEVELS]
    centred = weights * (risks - np.average(risks, weights=weights))
    spreads = [((x.members @ centred) ** 2 / (x.members @ weights + 1)).sum() for x in factors]
    for at in np.argsort(spreads)[::-1][:_MOST_FACTORS]:
        for label, members in zip(factors[at].labels, factors[at].members.toarray(), strict=True):
            if members.any():
                yield f"the rows with {label}", np.flatnonzero(members)


def _gaps(
    curves: StateCurves, population: Population, risks: np.ndarray, whom: str
) -> Iterator[_Gap]:
    assert population.sample is not None
    sample, outcome = population.sample, join_rows(population.sample.outcome)[0].tempered()
    # An estimate that starts with a handful at risk stays off for ever.
    level = min(FEWEST / outcome.weights.sum(), 1)
    start = np.quantile(outcome.entry, level, weights=outcome.weights, method="inverted_cdf")
    given = float(start) if start > 0 else None
    if outcome.after(given).events < FEWEST:
        return
    kind = kind_of(outcome)
    times = kind.checked_times(given)
    if not len(times) or _censors_by_risk(sample, risks[population.first], times[-1]):
        return
    [average] = population.averages(curves, times if given is None else np.append(times, given))
    with np.errstate(all="ignore"):
        fitted = kind.rising(curves.reading(average.draws(), given is not None))
    mean = fitted.mean(axis=0)
    plain, variance = kind.rising_estimate(given, times, mean)
    slack = _SLACK * np.minimum(mean, kind.headroom(mean))
    sizes = np.abs(mean - plain) / np.sqrt(np.maximum(variance, fitted.var(axis=0)) + slack**2)
    sizes = kind.lasting(np.nan_to_num(sizes))
    curve, at = np.unravel_index(sizes.argmax(), sizes.shape)
    what = f"{kind.rising_labels[curve]} by {outcome.label} {times[at]:.5g}"
    words = f"For {whom}, the fit's {what} is {mean[curve, at]:.3g}, "
    words += f"and the {kind.estimators[1]} estimate is {plain[curve, at]:.3g}."
    yield _Gap(sizes[curve, at], words)


def _censors_by_risk(sample: Sample, risks: np.ndarray, until: float) -> bool:
    """A log-rank test. If so, the model-free estimate is itself biased, and is no standard."""
    outcome = sample.subjects.outcome
    censored = ~outcome.absorbed & (outcome.time < until) & outcome.informative
    if not censored.any():
        return False
    steps = KaplanMeier(replace(outcome, event=censored))
    places = steps.times.searchsorted([outcome.start, outcome.time], "right")
    hazards = np.append(0, steps.mean_counts())[places]
    expected = hazards[1] - hazards[0]
    terms = (risks - np.average(risks, weights=outcome.weights * expected)) * (censored - expected)
    return bool((outcome.weights @ terms) ** 2 > 4 * outcome.weights @ terms**2 + 1e-9)
