"""How well predicted survival curves match held-out outcomes.

Throughout, ``survival`` is (row, time), and a censoring tied with an event comes after it. With
competing causes, ``incidence`` is (row, cause, time).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from gantr_pymc.data import KaplanMeier, Outcome, at_risk_after, event_counts
from gantr_pymc.guards.limits import MAX_STRATA, check_prob, read_count

# A Cox model may give a row a smaller chance of being uncensored, whose weight would be noise.
_LEAST_FOLLOWED = 0.02
#: In the log score no outcome is less likely than this, so that one row cannot decide it.
LEAST_PROBABILITY = 1e-6
# Events in one table of pairs for the concordance, which trades memory for the number of sorts.
_EVENTS_AT_ONCE = 400


class HeldOut(NamedTuple):
    """Curves from fits that did not see their rows, and the number of each row's fold.

    With ``by_row``, covariates change or events recur, so each row is scored on its own span.
    ``censoring`` has each row's relative hazard of being censored, if those differ.
    """

    survival: np.ndarray
    incidence: np.ndarray | None
    times: np.ndarray
    folds: np.ndarray
    by_row: bool
    censoring: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric's value, and its influence function for one subject of each row.

    Subtracting two metrics from the same rows pairs them, which is what makes the standard
    error of a difference smaller than that of either score.
    """

    value: float
    influence: np.ndarray
    weights: np.ndarray

    @classmethod
    def mean(cls, terms: np.ndarray, weights: np.ndarray) -> Self:
        """The average of one term for each subject."""
        value = np.average(terms, weights=weights)
        return cls(float(value), (terms - value) / weights.sum(), weights)

    def by_subject(self, owner: np.ndarray) -> Self:
        """The same metric, where rows with one ``owner`` are one subject."""
        first = np.unique(owner, return_index=True)[1]
        return type(self)(self.value, np.bincount(owner, self.influence), self.weights[first])

    @property
    def standard_error(self) -> float:
        """The sampling error that comes from the held-out subjects."""
        return float(np.sqrt(self.weights @ self.influence**2))

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.influence - other.influence, self.weights)


def brier_terms(
    outcome: Outcome,
    survival: np.ndarray,
    times: np.ndarray,
    events_first: bool = True,
    incidence: np.ndarray | None = None,
    censoring: np.ndarray | None = None,
) -> np.ndarray:
    """Squared errors, weighted by the inverse probability of not being censored: (row, time).

    With competing causes they are summed over the causes' incidences.
    """
    if outcome.entry.any():
        raise ValueError("The Brier score is not defined with delayed entry. Use the log score.")
    dead, alive = _status_weights(outcome, times, events_first, censoring)
    if incidence is None:
        return dead * survival**2 + alive * (1 - survival) ** 2
    squares = (incidence**2).sum(axis=1)
    return dead * (1 - 2 * _own_cause(outcome, incidence) + squares) + alive * squares


def log_terms(
    outcome: Outcome,
    survival: np.ndarray,
    times: np.ndarray,
    incidence: np.ndarray | None = None,
    censoring: np.ndarray | None = None,
) -> np.ndarray:
    """The log probability of each row's outcome in the intervals that it begins at risk: (row,).

    The intervals end at ``times``. Those censored within one hand their weight to the others who
    began it, so the true curve has the best expected score whatever its shape inside.
    """
    starts = np.append(-np.inf, times[:-1])
    before = np.column_stack([np.ones(len(outcome)), survival[:, :-1]])
    conditional = np.divide(survival, before, out=np.zeros_like(survival), where=before > 0)
    conditional = np.clip(conditional, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    entry, shares = outcome.start, _cause_shares(outcome, incidence, len(times))
    terms = np.zeros(len(outcome))
    # With delayed entry, folds differ in where their curves start. Only ratios are comparable.
    for at in range(int(outcome.entry.any()), len(times)):
        began = (entry <= starts[at]) & (starts[at] < outcome.time)
        risks = None if censoring is None else censoring[began]
        dead, alive = _status_weights(outcome[began], times[[at]], True, risks)
        survives = conditional[began, at]
        log_dies = np.log1p(-survives) + np.log(shares[began, at])
        terms[began] += dead[:, 0] * log_dies + alive[:, 0] * np.log(survives)
    return terms


def intensity_terms(
    outcome: Outcome, rises: np.ndarray, times: np.ndarray, incidence: np.ndarray | None = None
) -> np.ndarray:
    """Each row's Poisson log-likelihood, given the ``rises`` of its hazard between the times.

    A row is judged only while its covariates hold, so nothing about its future is given away. A
    tied event that cannot recur has the probability of the unit of time that it stands for.
    """
    rises = np.maximum(rises, LEAST_PROBABILITY)
    widths = np.diff(times)
    overlap = np.diff(np.clip(times, outcome.entry[:, None], outcome.time[:, None])) / widths
    cell = times.searchsorted(outcome.time) - 1
    scored = np.flatnonzero(outcome.event & (cell >= 0) & (cell < len(times) - 1))
    shares = _cause_shares(outcome, incidence, len(times))[:, 1:]
    terms = -(overlap * rises).sum(axis=1)
    distinct, counts = event_counts(outcome)
    gaps, place = np.diff(distinct, prepend=0), distinct.searchsorted(outcome.time[scored])
    units = (np.minimum(gaps, np.median(gaps)) * (counts > 1) * (not outcome.recurrent))[place]
    at = scored, cell[scored]
    last = rises[at] * np.minimum(units / widths[at[1]], overlap[at])
    terms[scored] += np.log(rises[at] * shares[at] * special.exprel(-last)) + last
    return terms


def interval_terms(outcome: Outcome, survival: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The log probability of each row's interval, with a constant hazard between the times.

    An exact time stands for the span between the two times around it.
    """
    hazards, rows = -np.log(np.maximum(survival, 1e-300)), np.arange(len(outcome))

    def cell(moments: np.ndarray) -> np.ndarray:
        return np.clip(times.searchsorted(moments) - 1, 0, len(times) - 2)

    def hazard(moments: np.ndarray) -> np.ndarray:
        at = cell(moments)
        share = (moments - times[at]) / np.diff(times)[at]
        found = hazards[rows, at] + share * np.diff(hazards)[rows, at]
        return np.where(moments < 0, 0, found.clip(0))

    exact, at = outcome.event & ~outcome.interval_censored, cell(outcome.time)
    widened = exact & (outcome.time > 0)
    lower = np.where(widened, np.maximum(times[at], outcome.entry), at_risk_after(outcome.left))
    upper = np.where(widened, np.maximum(times[at + 1], outcome.time), outcome.time)
    entry, reached, ended = (hazard(x.clip(-1)) for x in (outcome.start, lower, upper))
    probabilities = np.where(outcome.event, -np.expm1(reached - ended), 1) * np.exp(entry - reached)
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


def _own_cause(outcome: Outcome, incidence: np.ndarray) -> np.ndarray:
    return incidence[np.arange(len(outcome)), outcome.cause]


def _cause_shares(outcome: Outcome, incidence: np.ndarray | None, times: int) -> np.ndarray:
    """The probability that an event in the span up to each time has the row's own cause."""
    if incidence is None:
        return np.ones((len(outcome), times))
    steps = np.diff(incidence, prepend=0).clip(1e-300)
    return np.maximum(_own_cause(outcome, steps) / steps.sum(axis=1), LEAST_PROBABILITY)


def concordance(
    outcome: Outcome, survival: np.ndarray, times: np.ndarray, folds: np.ndarray
) -> Metric:
    """How often a subject with an event has lower predicted survival than one who outlives it.

    Curves may cross, so each pair is judged at the first of ``times`` that is not before its
    event. Both are from one fold, since different fits need not share a baseline. This is the
    time-dependent concordance of Antolini, Boracchi and Biganzoli (2005).
    """
    weights, entry, time = outcome.weights, outcome.start, outcome.time
    columns = np.minimum(np.searchsorted(times, time), len(times) - 1)
    concordant, pairs = np.zeros((2, len(outcome)))
    for rows, events in _like_events(outcome, columns, folds):
        values, first, last = survival[:, columns[events[0]]], time[events[0]], time[events[-1]]
        # Most rows are at risk of all these events or of none, and a sort serves them.
        throughout = (entry[rows] < first) & (time[rows] > last)
        for own, others, sign in (events, rows[throughout], -1), (rows[throughout], events, 1):
            below = _weight_below(sign * values[own], sign * values[others], weights[others])
            concordant[own] += below
            pairs[own] += weights[others].sum()
        rows = rows[~throughout & (entry[rows] < last) & (time[rows] >= first)]
        when = time[events, None]
        tied = (time[rows] == when) & ~outcome.event[rows]
        comparable = ((time[rows] > when) | tied) & (entry[rows] < when)
        gap = values[rows] - values[events, None]
        for total, table in (pairs, comparable), (concordant, comparable * (1 + np.sign(gap)) / 2):
            total[events] += table @ weights[rows]
            total[rows] += weights[events] @ table
    count = weights @ pairs / 2
    if count == 0:
        return Metric(np.nan, np.full(len(outcome), np.nan), weights)
    value = weights @ concordant / 2 / count
    return Metric(float(value), (concordant - value * pairs) / count, weights)


def time_dependent_auc(
    outcome: Outcome,
    risk: np.ndarray,
    times: np.ndarray,
    cases: np.ndarray,
    censoring: np.ndarray | None,
) -> list[Metric]:
    """At each time, how often one who has had an event has a higher ``risk`` than one who has not.

    This is the cumulative/dynamic AUC of Uno and others (2007). Only the events of ``cases`` count,
    and those with a competing event are among the controls.
    """
    (dead, alive), weights = _status_weights(outcome, times, True, censoring), outcome.weights
    found, cases = [], cases[:, None]
    for values, case, control in zip(
        risk.T, (dead * cases).T, (alive + dead * ~cases).T, strict=True
    ):
        with np.errstate(invalid="ignore"):
            case, control = case / (weights @ case), control / (weights @ control)
        beaten = _weight_below(values, values, weights * control)
        beating = _weight_below(-values, -values, weights * case)
        value = weights * case @ beaten
        found.append(Metric(value, case * (beaten - value) + control * (beating - value), weights))
    return found


def _like_events(
    outcome: Outcome, columns: np.ndarray, folds: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A fold's rows, and some of its events that are close in time and share a column."""
    order = np.argsort(outcome.time, kind="stable")
    for fold in np.unique(folds):
        rows = order[folds[order] == fold]
        events = rows[outcome.event[rows]]
        for column in np.unique(columns[events]):
            own = events[columns[events] == column]
            for some in np.array_split(own, 1 + len(own) // _EVENTS_AT_ONCE):
                yield rows, some


def _weight_below(points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of the values that are below each point, and half that of those equal to it."""
    order = np.argsort(values)
    totals = np.append(0, np.cumsum(weights[order]))
    below, up_to = (totals[values[order].searchsorted(points, side)] for side in ("left", "right"))
    return (below + up_to) / 2


def _status_weights(
    outcome: Outcome,
    times: np.ndarray,
    events_first: bool = True,
    censoring: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse probability of censoring weights of the known dead and alive: both (row, time).

    That probability is a product limit, raised to the power of each row's ``censoring``.
    """
    risks = np.ones(len(outcome)) if censoring is None else censoring / censoring.mean()
    distinct, position = np.unique(outcome.time, return_inverse=True)
    leaving = np.bincount(position, outcome.weights * risks)
    censored, later = (
        np.bincount(position, outcome.weights * ~outcome.event),
        leaving[::-1].cumsum()[::-1],
    )
    exposed = later - events_first * np.bincount(position, outcome.weights * risks * outcome.event)
    # The probability of not being censored before each distinct time, and after the last.
    followed = np.append(1.0, np.cumprod(1 - censored / np.maximum(exposed, censored.clip(1))))

    def inverse(chances: np.ndarray) -> np.ndarray:
        own = np.maximum(chances ** risks[:, None], np.minimum(chances, _LEAST_FOLLOWED))
        return np.divide(1, own, out=np.zeros_like(own), where=own > 0)

    dead = outcome.event[:, None] & (outcome.time[:, None] <= times)
    alive = outcome.time[:, None] > times
    if events_first:  # one censored at the very time was alive then, and may be the last to say so
        alive = ~dead & (outcome.time[:, None] >= times)
    passed = np.searchsorted(distinct, times, side="left" if events_first else "right")
    return dead * inverse(followed[position, None]), alive * inverse(followed[passed])


def calibration_table(
    outcome: Outcome,
    predicted: np.ndarray,
    time: float,
    groups: int,
    prob: float,
    censoring: np.ndarray | None = None,
) -> pd.DataFrame:
    """One row for each group of about equal size, from the lowest predictions to the highest.

    With ``censoring``, the observed share is weighted for it, and keeps Greenwood's interval on the
    log(-log) scale.
    """
    check_prob(prob)
    levels = np.arange(1, read_count("groups", groups, 1, MAX_STRATA)) / groups
    cuts = np.quantile(predicted, levels, weights=outcome.weights, method="inverted_cdf")
    member = np.searchsorted(np.unique(cuts), predicted)
    rows = []
    for group in np.unique(member):
        part = outcome[member == group]
        mean = np.average(predicted[member == group], weights=part.weights)
        observed = np.array(KaplanMeier(part).confidence(time, prob))
        if censoring is not None and 0 < observed[0] < 1:
            known = _status_weights(part, np.array([time]), True, censoring[member == group])
            dead, alive = (part.weights @ each[:, 0] for each in known)
            observed **= np.log(alive / (alive + dead)) / np.log(observed[0])
        rows.append((part.counts.sum(), mean, *observed))
    return pd.DataFrame(rows, columns=["subjects", "predicted", "observed", "lower", "upper"])
