"""The check of a fit's own average curves against the model-free estimate.

The check of observed against expected events takes the covariates and the groups' effects as given.
This one covers the step from there to the curves that a user prints.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d
from scipy.stats import rankdata

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import KaplanMeier, Outcome, Sample, Turnbull, distinct_rows, risk_set_sizes
from gantr_pymc.data.subjects import join_rows
from gantr_pymc.inference.checks import Check
from gantr_pymc.plots.curves import estimate_name
from gantr_pymc.results.diagnostics.groupings import find_groupings
from gantr_pymc.results.estimand.averaging import Population
from gantr_pymc.results.estimand.curves import usual_curves

NAME = "Gap to the model-free curves (sd)"
# The two estimates share their data, so chance seldom parts them by even one standard error.
_LIMIT = 3.0
_DRAWS, _MOST_SUBJECTS, _MOST_FACTORS, _MOST_LEVELS = 32, 10_000, 3, 5
# The normal law needs so many events, and subjects at risk.
_FEWEST = 10
# A relative error that is added to chance, so that huge data do not fail on trivia.
_SLACK = 0.015
_TURNBULL_ROUNDS, _TURNBULL_TIMES = 300, 41


class _Gap(NamedTuple):
    size: float
    words: str


def check_averages(posterior: Posterior) -> list[Check]:
    """The largest gap, for everyone and in the levels of the factors that matter most."""
    curves = usual_curves(posterior.at_least(_DRAWS))
    sample = _some_subjects(posterior.model.sample)
    logs = posterior.model.survival(
        curves.thinned(4), sample.rows, sample.probe[1][[len(sample.probe[1]) // 2]], log=True
    )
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
    curves: Posterior, population: Population, risks: np.ndarray, whom: str
) -> Iterator[_Gap]:
    assert population.sample is not None
    sample, outcome = population.sample, join_rows(population.sample.outcome)[0]
    # An estimate that starts with a handful at risk stays off for ever.
    start = np.quantile(
        outcome.entry,
        min(_FEWEST / outcome.weights.sum(), 1),
        weights=outcome.weights,
        method="inverted_cdf",
    )
    given = float(start) if start > 0 else None
    if outcome.after(given).events < _FEWEST:
        return
    times = _times(outcome, given)
    if not len(times) or _censors_by_risk(sample, risks[population.first], times[-1]):
        return
    [average] = population.averages(curves, times if given is None else np.append(times, given))
    with np.errstate(all="ignore"):
        fitted = curves.readings(np.log(average.draws()), given is not None)
    if not (outcome.recurrent or outcome.causes):
        fitted = -np.expm1(-fitted)
    fitted = fitted.reshape(len(fitted), -1, len(times))
    mean = fitted.mean(axis=0)
    plain, variance = _model_free(outcome, given, times, mean)
    scale = mean if outcome.recurrent else np.minimum(mean, 1 - mean)
    sizes = np.abs(mean - plain) / np.sqrt(
        np.maximum(variance, fitted.var(axis=0)) + (_SLACK * scale) ** 2
    )
    if outcome.lower is not None:  # Turnbull's estimate is wild at the edge of a cluster of visits
        sizes = minimum_filter1d(np.nan_to_num(sizes), 3)
    curve, at = np.unravel_index(np.nan_to_num(sizes).argmax(), sizes.shape)
    what = "mean count" if outcome.recurrent else "chance of an event"
    what = f"incidence of {outcome.causes[curve]}" if outcome.causes else what
    name = "Aalen-Johansen" if outcome.causes else estimate_name(outcome)
    when = f"by {outcome.label} {times[at]:.5g}"
    words = f"For {whom}, the fit's {what} {when} is {mean[curve, at]:.3g}, "
    words += f"and the {name} estimate is {plain[curve, at]:.3g}."
    yield _Gap(np.nan_to_num(sizes[curve, at]), words)


def _times(outcome: Outcome, given: float | None) -> np.ndarray:
    """Event times at which enough are at risk. For intervals, any bounds."""
    if outcome.lower is not None:
        bounds, weights = (
            np.append(outcome.lower, outcome.time),
            np.append(outcome.weights, outcome.weights * outcome.vague),
        )
        levels = (np.arange(_TURNBULL_TIMES) + 0.5) / _TURNBULL_TIMES
        weights = weights * (bounds > (given or 0))
        return np.quantile(bounds, levels, weights=weights, method="inverted_cdf")
    events = outcome.after(given)
    events = events[events.event]
    levels = np.linspace(max(0.1, _FEWEST / events.events), 0.9, 5).clip(max=1)
    times = np.unique(
        np.quantile(events.time, levels, weights=events.weights, method="inverted_cdf")
    )
    return times[risk_set_sizes(outcome, times) >= _FEWEST]


def _censors_by_risk(sample: Sample, risks: np.ndarray, until: float) -> bool:
    """A log-rank test. If so, the model-free estimate is itself biased, and is no standard."""
    outcome = sample.subjects.outcome
    censored = (outcome.recurrent | ~outcome.event) & (outcome.time < until) & outcome.informative
    if not censored.any():
        return False
    steps = KaplanMeier(replace(outcome, event=censored))
    hazards = np.append(0, steps.mean_counts())[
        steps.times.searchsorted([outcome.start, outcome.time], "right")
    ]
    expected = hazards[1] - hazards[0]
    terms = (risks - np.average(risks, weights=outcome.weights * expected)) * (censored - expected)
    return bool((outcome.weights @ terms) ** 2 > 4 * outcome.weights @ terms**2 + 1e-9)


def _model_free(
    outcome: Outcome, given: float | None, times: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rising curves that ``fitted`` estimates, and about their variances: (curve, time)."""
    steps = KaplanMeier(outcome.after(given))
    curves = steps.mean_counts()[None] if outcome.recurrent else 1 - steps.survival[None]
    curves = steps.incidences() if outcome.causes else curves
    # Each event moves its curve by a weight, and their number is Poisson. One more might have come.
    weights = np.diff(curves.sum(axis=0), prepend=0) / steps.events
    variances = (np.diff(curves, prepend=0) * weights).cumsum(axis=1) + weights**2
    at = (steps.times.searchsorted(times, "right") - 1).clip(0)
    variances = variances[:, at] * (
        1 if outcome.recurrent else 1 - np.minimum(curves[:, at], fitted)
    )
    if outcome.lower is None:
        return curves[:, at], variances
    bounds = Turnbull(outcome, _TURNBULL_ROUNDS)
    plain = 1 - bounds.at(times) / (bounds.at(given) if given else 1)
    # It is a local mean, over as many bounds as balance its bias against its variance.
    visits = float(outcome.weights @ (1 + (outcome.lower > 0) * outcome.vague))
    each = min(visits / len(times), outcome.events)
    [chance], apart = fitted, np.abs(np.subtract.outer(*[np.arange(len(times))] * 2))
    noise = (chance * (1 - chance) + 1 / each) / np.minimum(each * (apart + 0.5), outcome.headcount)
    local = (noise + np.subtract.outer(chance, chance) ** 2).min(axis=0)
    return plain[None], variances + local
