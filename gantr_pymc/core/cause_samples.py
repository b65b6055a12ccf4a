"""The data that each competing cause's model is fitted to: other causes are censoring.

With hazards h_k over a unit of time, and H their sum, cause k has the probability
(h_k / H)(1 - exp(-H)) there. The score of that likelihood for h_k is that of cause k alone, if a
subject with another cause's event at the tie is at risk with the share

    (g(h_k) - g(H)) / (H - h_k),    g(x) = x / (exp(x) - 1),

which is a half for small hazards. The hazards come from a pilot. That share of such subjects stays
for the tie, by systematic sampling along their risk, and the others leave just before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import exprel

from gantr_pymc.core.clocks import Clock
from gantr_pymc.core.part import Part
from gantr_pymc.core.pilot import chances_at_exit
from gantr_pymc.data import Outcome, Sample, event_counts, risk_set_sizes
from gantr_pymc.data.weights import discounted

# A relative gap that is far above rounding error, and below that between any two distinct times.
_MOMENT = 1e-11
# A pilot's chances may add up to over one. The limit is the latter where a tie takes nearly all.
_MOST_CHANCES = 0.98, 0.999


@dataclass(frozen=True, eq=False)
class Ties(Part):
    """What it means for causes to share a time: they competed throughout the unit before it."""

    def staying(self, sample: Sample, each: list[Outcome], tied: np.ndarray) -> np.ndarray:
        """How many subjects stay for each cause's tie, in rows that are ``tied``: (cause, row)."""
        found = np.tile(sample.outcome.weights, (len(each), 1))
        hazards = _hazards_at_exit(sample, each) if tied.any() else found
        for at in np.flatnonzero(tied.any(axis=1)):
            others = hazards[:, tied[at]]
            found[at, tied[at]] = _staying(each[at][tied[at]], others[at], others.sum(axis=0))
        return found

    def shares(self, jumps: np.ndarray) -> np.ndarray:
        """Each cause's share of a tie's events, from the ``jumps`` of the hazards, (cause, ...)."""
        return jumps / jumps.sum(axis=0)


def cause_samples(
    sample: Sample, ties: Ties, clocks: Sequence[Clock]
) -> Iterator[tuple[Sample, np.ndarray]]:
    """Each transition's sample, and the positions of its rows among the given ones."""
    for at, name in enumerate(sample.outcome.causes):
        if not sample.outcome.of_cause(at).events:
            raise ValueError(f"These rows have no event of the cause {name!r}.")
    outside = {name: _by_cause(each, ties, clocks) for name, each in sample.outside.items()}
    for part, rows in _by_cause(sample, ties, clocks):
        others = {name: next(each)[0] for name, each in outside.items()}
        yield replace(part, outside={k: x for k, x in others.items() if len(x.rows)}), rows


def _by_cause(
    sample: Sample, ties: Ties, clocks: Sequence[Clock]
) -> Iterator[tuple[Sample, np.ndarray]]:
    outcome, table = sample.outcome, sample.outcome.transitions

    @cache
    def leaving(causes: tuple[int, ...], reset: bool) -> tuple[list[Outcome], np.ndarray]:
        """These causes' outcomes among those who are at risk of them, and who stays for ties."""
        part = sample.subset(outcome.at_risk_of(causes[0]))
        part = replace(part, outcome=Clock(reset).read(_by_stay(part.outcome)))
        each = [part.outcome.of_cause(at) for at in causes]
        ends = np.any([x.event for x in each], axis=0)
        tied = np.array([ends & ~x.event & np.isin(x.time, x.time[x.event]) for x in each])
        return each, ties.staying(part, each, tied)

    for at, clock in enumerate(clocks):
        # A recurrence may come with a death, so those do not compete.
        rivals = [at] if outcome.recurrent else np.flatnonzero(table.sources == table.sources[at])
        (each, staying), place = leaving(tuple(rivals), clock.reset), [*rivals].index(at)
        own, rows = _leaving_early(each[place], staying[place])
        part = sample.subset(rows := outcome.at_risk_of(at)[rows])
        encoded = replace(clock.rows(part.rows, part.outcome.entered, part.design), state=None)
        if part.design.background and not table.deaths()[at]:
            part = replace(part, design=replace(part.design, background=None))
        yield replace(part, outcome=own, rows=encoded, notes=(), resolved={}), rows


def _by_stay(outcome: Outcome) -> Outcome:
    """Each stay in a state counts as a subject, since on a clock that is reset they overlap."""
    if outcome.entered is None or outcome.subject is None:
        return outcome
    stays = outcome.subject + 1j * np.nan_to_num(outcome.entered, nan=-1)
    return replace(outcome, subject=np.unique(stays, return_inverse=True)[1])


def _hazards_at_exit(sample: Sample, each: list[Outcome]) -> np.ndarray:
    """A pilot's h_k for each row, at the time of its event: (cause, row)."""
    chances = np.array([chances_at_exit(own, sample.rows, sample.design) for own in each])
    (times, events), total = event_counts(sample.outcome), chances.sum(axis=0)
    taken = np.interp(sample.outcome.time, times, events / risk_set_sizes(sample.outcome, times))
    return -np.log1p(-np.minimum(total, taken.clip(*_MOST_CHANCES))) * chances / total.clip(1e-300)


def _staying(outcome: Outcome, own: np.ndarray, total: np.ndarray) -> np.ndarray:
    """How many of each row's subjects stay, given their h_k and H."""
    shares = (1 / exprel(own) - 1 / exprel(total)) / np.maximum(total - own, 1e-6)
    shares = np.where(total - own > 1e-6, shares, 0.5)
    if outcome.repeats is not None:  # fractions of a subject can stay
        return discounted(outcome, shares).weights
    order, staying = np.lexsort([own.round(9), outcome.time]), np.empty(len(own), np.int64)
    totals = np.floor((outcome.weights * shares)[order].cumsum() + 0.4999)
    staying[order] = np.diff(totals, prepend=0)
    return staying


def _leaving_early(outcome: Outcome, staying: np.ndarray) -> tuple[Outcome, np.ndarray]:
    """Rows that end a moment sooner, and a further row of that moment for any who stay."""
    early, sooner = staying < outcome.weights, outcome.time * (1 - _MOMENT)
    kept, split = np.flatnonzero(~early | (sooner > 0)), np.flatnonzero(early & (staying > 0))
    rows = np.append(kept, split)
    found = replace(
        outcome[rows],
        time=np.append(np.where(early, sooner, outcome.time)[kept], outcome.time[split]),
        entry=np.append(outcome.entry[kept], sooner[split]),
        weights=np.append(outcome.weights[kept], staying[split]),
    )
    if outcome.subject is None:
        return found, rows
    extra = outcome.subject.max() + 1 + np.arange(len(split))
    return replace(found, subject=np.append(outcome.subject[kept], extra)), rows
