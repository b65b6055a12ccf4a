"""A quick penalised Cox fit, which says about how much the data tell of each group's effect."""

import numpy as np

from gantr_pymc.data import Outcome, Sample
from gantr_pymc.inference.shrinking import Guess

_ROUNDS = 25


def guess_effects(sample: Sample) -> list[Guess]:
    """A guess for each of the sample's random effects."""
    (outcome, rows, _), design = sample.pooled, sample.design
    assert rows.groups is not None
    columns, members = (rows.matrix - design.center) @ design.coding.root, rows.groups.T
    seen, expected_at = outcome.weights * outcome.event, _Breslow(outcome, rows.strata)
    logs = np.zeros(len(rows)) if rows.offset is None else rows.offset.copy()
    slopes, variances = np.zeros(columns.shape[1]), np.full(len(members), 0.25)
    effects = [np.zeros(len(each.levels)) for each in design.random_effects]
    information = effects.copy()
    for _ in range(_ROUNDS):
        expected = expected_at(logs)
        centred = columns - expected @ columns / expected.sum()
        curvature = centred.T * expected @ centred + np.eye(len(slopes))
        step = np.linalg.solve(curvature, (seen - expected) @ columns - slopes)
        step /= np.abs(columns @ step).max(initial=2) / 2
        slopes, logs = slopes + step, logs + columns @ step
        for at, (own, effect) in enumerate(zip(members, effects, strict=True)):
            events, due = (np.bincount(own, x, len(effect)) for x in (seen, expected_at(logs)))
            step = np.clip(
                (variances[at] * (events - due) - effect) / (variances[at] * due + 1), -1, 1
            )
            effect += step
            logs, information[at] = logs + step[own], due
            # MacKay's update, with one more group to keep it from zero.
            variances[at] = (effect @ effect + 0.25) / (
                (1 - 1 / (variances[at] * due + 1)).sum() + 1
            )
    return [
        Guess(due, effect * (due + 1 / variance), shares / shares.sum())
        for due, effect, variance in zip(information, effects, variances, strict=True)
        for shares in [due / (variance * due + 1)]
    ]


class _Breslow:
    """Each row's expected events, given the log relative risks, with a baseline by stratum."""

    def __init__(self, outcome: Outcome, strata: np.ndarray) -> None:
        distinct, ranks = np.unique([outcome.start, outcome.time], return_inverse=True)
        keys = strata * len(distinct) + ranks
        moments, places = np.unique(keys[1, outcome.event], return_inverse=True)
        self._weights, self._events = (
            outcome.weights,
            np.bincount(places, outcome.weights[outcome.event]),
        )
        self._spans = moments.searchsorted(keys, "right")

    def __call__(self, logs: np.ndarray) -> np.ndarray:
        risks, (first, last) = self._weights * np.exp(logs), self._spans
        joining, leaving = (np.bincount(each, risks, len(self._events) + 1) for each in self._spans)
        at_risk = np.maximum((leaving - joining)[:0:-1].cumsum()[::-1], risks.min())
        hazard = np.append(0, np.cumsum(self._events / at_risk))
        return risks * (hazard[last] - hazard[first])
