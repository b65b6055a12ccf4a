"""Quick penalised Cox fits, which serve any family: on groups, on ties and on censoring."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from gantr_pymc.data import Design, Outcome, Rows, Sample
from gantr_pymc.data.random_effects import GroupTraits
from gantr_pymc.inference.shrinking import Guess

# Newton's steps with and without random effects. More would refine a guess that need only be rough.
_ROUNDS, _PLAIN_ROUNDS = 25, 8
# The chance of a contextual effect where there is none. A needless one costs only precision.
_FALSE_CONTEXT, _FEWEST_GROUPS = 0.1, 20


class GroupPilot(NamedTuple):
    """What a pilot says of one random effect.

    ``context`` has the positions among `contextual_terms` of those that the effects clearly follow.
    """

    guess: Guess
    context: list[int]


def guess_effects(sample: Sample) -> list[GroupPilot]:
    """A pilot for each of the sample's random effects."""
    (outcome, rows, _), design = sample.pooled, sample.design
    assert rows.groups is not None
    cox, members = Cox(outcome, rows, design), rows.groups.T
    variances = np.full(len(members), 0.25)
    effects = [np.zeros(len(each.levels)) for each in design.random_effects]
    units = np.array([each.unit for each in design.random_effects])
    loadings = np.ones(members.shape) if rows.loadings is None else (rows.loadings / units).T
    for _ in range(_ROUNDS):
        cox.step()
        for at, (own, effect, z) in enumerate(zip(members, effects, loadings, strict=True)):
            expected = cox.expected()
            score = np.bincount(own, z * (cox.observed - expected), len(effect))
            precision = variances[at] * np.bincount(own, z**2 * expected, len(effect)) + 1
            step = ((variances[at] * score - effect) / precision).clip(-1, 1)
            effect += step
            cox.logs += step[own] * z
            # MacKay's update, with one more group to keep it from zero.
            freedom = (1 - 1 / precision).sum()
            variances[at] = (effect @ effect + 0.25) / (freedom + 1)
    pilots = []
    for at, (own, effect, variance) in enumerate(zip(members, effects, variances, strict=True)):
        expected = np.bincount(own, loadings[at] ** 2 * cox.expected(), len(effect))
        precisions = expected / (variance * expected + 1)
        score, term = effect * (expected + 1 / variance), design.random_effects[at]
        guess = Guess(expected * term.unit**2, score * term.unit, precisions / precisions.sum())
        context = []
        # A subject's own covariates may follow its events, and its size is one.
        if len(effect) >= _FEWEST_GROUPS and not (term.is_frailty or term.slope):
            terms = contextual_terms(sample.group_traits[at])
            context = _followed(cox, own, terms, effect / variance, precisions)
        pilots.append(GroupPilot(guess, context))
    return pilots


def contextual_terms(traits: GroupTraits) -> np.ndarray:
    """Log size, and then each covariate's mean, standardised over groups: (groups, 1 + p).

    A term that tells nothing new is zero.
    """
    terms = np.column_stack([np.log(traits.sizes.clip(1)), traits.means * ~traits.shared])
    scale, terms = np.abs(terms).max(axis=0), terms - terms.mean(axis=0)
    varies = terms.std(axis=0) > 1e-9 * scale + 1e-12
    return np.divide(terms, terms.std(axis=0), out=np.zeros_like(terms), where=varies)


def _followed(
    cox: Cox, members: np.ndarray, terms: np.ndarray, scores: np.ndarray, precisions: np.ndarray
) -> list[int]:
    """The terms with a large score for the effects' mean, given the slopes: Mundlak's test."""
    expected, count = cox.expected(), len(scores)
    expected_totals = np.bincount(members, expected, count) + 1e-12
    sums = [np.bincount(members, expected * column, count) for column in cox.columns.T]
    means = np.reshape(sums, (-1, count)).T / expected_totals[:, None]
    within = cox.columns - means[members]
    means, terms = (x - np.average(x, 0, precisions) for x in (means, terms))
    curvature = within.T * expected @ within + means.T * precisions @ means + np.eye(means.shape[1])
    links = means.T * precisions @ terms
    variances = precisions @ terms**2 - (links * np.linalg.solve(curvature, links)).sum(axis=0)
    limit = special.chdtri(1, _FALSE_CONTEXT / max(terms.any(axis=0).sum(), 1))
    return np.flatnonzero((scores @ terms) ** 2 > limit * (variances + 1)).tolist()


def chances_at_exit(outcome: Outcome, rows: Rows, design: Design) -> np.ndarray:
    """Each row's chance of an event at its own exit time, by Breslow's estimate."""
    if not outcome.events:
        return np.zeros(len(rows))
    cox = _fitted(outcome, rows, design)
    return np.exp(cox.logs) * cox.baseline_at_exit()


def relative_risks(outcome: Outcome, rows: Rows, design: Design) -> np.ndarray:
    """Each row's, by Cox regression."""
    return np.exp(_fitted(outcome, rows, design).logs)


def expected_events(outcome: Outcome, rows: Rows, design: Design) -> np.ndarray:
    """Each row's, by the same."""
    return _fitted(outcome, rows, design).expected()


def censoring_risks(sample: Sample, level: float) -> np.ndarray | None:
    """Each row's relative hazard of censoring, if a likelihood ratio test finds one."""
    outcome = replace(sample.outcome, event=~sample.outcome.event & sample.outcome.informative)
    matrix, design = sample.rows.matrix, sample.design
    if not (outcome.events and design.names):
        return None
    rows = Rows(np.zeros(len(matrix), int), matrix, sample.rows.index)
    flat, cox = Cox(outcome, rows, design), _fitted(outcome, rows, design)
    own = outcome.event
    gains = cox.logs[own] + np.log(cox.baseline_at_exit()[own] / flat.baseline_at_exit()[own])
    chance = special.chdtrc(len(design.names), max(2 * outcome.weights[own] @ gains, 1e-9))
    return np.exp(cox.logs) if chance < level or level == 1 else None


def _fitted(outcome: Outcome, rows: Rows, design: Design) -> Cox:
    cox = Cox(outcome, rows, design)
    for _ in range(_PLAIN_ROUNDS):
        cox.step()
    return cox


class Cox:
    """Cox regression with Breslow's baseline in each stratum, and a standard normal penalty.

    Attributes
    ----------
    logs : (n,)
        The log relative risks, to which a caller may add.
    """

    def __init__(self, outcome: Outcome, rows: Rows, design: Design) -> None:
        distinct, ranks = np.unique([outcome.start, outcome.time], return_inverse=True)
        keys = rows.strata * len(distinct) + ranks
        moments, places = np.unique(keys[1, outcome.event], return_inverse=True)
        self._weights, self.observed = outcome.weights, outcome.weights * outcome.event
        self._events = np.bincount(places, outcome.weights[outcome.event])
        self._spans, self._at_event = moments.searchsorted(keys, "right"), np.isin(keys[1], moments)
        self.columns = (rows.matrix - design.center) @ design.coding.root
        if rows.entered is not None:
            self.columns = np.column_stack([self.columns, rows.entered])
        self._slopes = np.zeros(self.columns.shape[1])
        self.logs = np.zeros(len(rows)) if rows.offset is None else rows.offset.copy()

    def step(self) -> None:
        """One bounded step of Newton's method on the slopes."""
        expected, columns = self.expected(), self.columns
        centred = columns - expected @ columns / expected.sum()
        curvature = centred.T * expected @ centred + np.eye(len(self._slopes))
        step = np.linalg.solve(curvature, (self.observed - expected) @ columns - self._slopes)
        step /= np.abs(columns @ step).max(initial=2) / 2
        self._slopes += step
        self.logs += columns @ step

    def expected(self) -> np.ndarray:
        """Each row's expected events."""
        first, last = np.append(0, self._baseline().cumsum())[self._spans]
        return self._weights * np.exp(self.logs) * (last - first)

    def baseline_at_exit(self) -> np.ndarray:
        """The baseline's jump at each row's exit."""
        return self._at_event * self._baseline()[self._spans[1] - 1]

    def _baseline(self) -> np.ndarray:
        risks = self._weights * np.exp(self.logs)
        joining, leaving = (np.bincount(each, risks, len(self._events) + 1) for each in self._spans)
        return self._events / np.maximum((leaving - joining)[:0:-1].cumsum()[::-1], risks.min())
