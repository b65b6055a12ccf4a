"""Simulated studies of each kind of event history, with the truths that their fits should hold.

In every study the control arm has a rising Weibull hazard. With proportional hazards the other's is
0.6 times that. Otherwise it starts higher, falls, and crosses it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import quad

import gantr_pymc as gantr

TIMES = np.array([0.25, 0.6, 1.2])
ARMS = pd.DataFrame({"arm": [0, 1]})
SD, OTHER_CAUSE, SWITCH = 0.5, 0.4, 0.5


class Study(NamedTuple):
    """A model, and a function from its fit to pairs of an estimand and its true values."""

    model: gantr.GANTR
    truths: Callable[[gantr.Fit], Iterator[tuple[gantr.Estimand, np.ndarray]]]


@dataclass(frozen=True)
class Weibulls:
    """The two arms' hazards."""

    proportional: bool

    def _of(self, arm):
        shape = np.where(arm, 1.4 if self.proportional else 0.8, 1.4)
        return np.where(arm, 0.6 if self.proportional else 0.8, 1.0), shape

    def cumulative(self, arm, time):
        level, shape = self._of(arm)
        return level * time**shape

    def hazard(self, arm, time):
        level, shape = self._of(arm)
        return level * shape * time ** (shape - 1)

    def time(self, arm, cumulative):
        level, shape = self._of(arm)
        return (cumulative / level) ** (1 / shape)

    @property
    def table(self):
        """The cumulative hazards, (arm, time)."""
        return self.cumulative(np.array([[0], [1]]), TIMES)


def _cohort(rng, n):
    return pd.DataFrame({"arm": rng.integers(0, 2, n), "limit": rng.uniform(0.8, 2.5, n)})


def _censored(data, death):
    return data.assign(time=np.minimum(death, data["limit"]), event=death <= data["limit"])


def _with_difference(estimand, truth):
    yield estimand, truth
    yield estimand.difference(), truth[1] - truth[0]


def plain(truth, rng, n=500):
    """One row for each subject, and its hazard curves."""
    data = _cohort(rng, n)
    data = _censored(data, truth.time(data["arm"], rng.exponential(size=n)))

    def truths(fit):
        yield from _with_difference(fit.hazard(ARMS, TIMES), truth.hazard(ARMS.to_numpy(), TIMES))

    return Study(gantr.GANTR("Surv(time, event) ~ arm", data), truths)


def start_stop(truth, rng, n=500):
    """A third are treated from the start, and the rest switch at a random time."""
    switch = np.where(rng.random(n) < 1 / 3, 0, rng.exponential(1.5, n))
    level, before = rng.exponential(size=n), truth.cumulative(0, switch)
    after = truth.time(1, (level - before).clip(0) + truth.cumulative(1, switch))
    data = _censored(_cohort(rng, n), np.where(level < before, truth.time(0, level), after))
    data, moved = data.assign(id=range(n)), switch < data["time"]
    first = data.assign(arm=0, start=0.0, stop=np.minimum(switch, data["time"]))
    first["event"] &= ~moved
    rows = pd.concat(
        [first[switch > 0], data.assign(arm=1, start=switch, stop=data["time"])[moved]]
    )

    def truths(fit):
        yield from _with_difference(fit.survival_at(ARMS, TIMES), np.exp(-truth.table))
        history = ARMS.assign(id=0, start=[0, SWITCH], stop=[SWITCH, 2])
        later = truth.cumulative(1, TIMES.clip(SWITCH)) - truth.cumulative(1, SWITCH)
        total = truth.cumulative(0, TIMES.clip(0, SWITCH)) + later
        yield fit.survival_at(history, TIMES), np.exp(-total)

    return Study(gantr.GANTR("Surv(start, stop, event) ~ arm", rows, id="id"), truths)


def centres(truth, rng, n=500, groups=None):
    """Centres of about ten, and an offset."""
    groups = groups or n // 10
    data, effects = _cohort(rng, n), rng.normal(0, SD, groups + 1)
    data = data.assign(centre=rng.permutation(np.arange(n) % groups), dose=rng.normal(0, 0.3, n))
    level = rng.exponential(size=n) / np.exp(effects[data["centre"]] + data["dose"])
    data = _censored(data, truth.time(data["arm"], level))

    def truths(fit):
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        averaged = np.exp(-truth.table[..., None] * np.exp(SD * nodes)) @ weights / weights.sum()
        everywhere = ARMS.assign(centre=gantr.AVERAGED, dose=0)
        yield from _with_difference(fit.survival_at(everywhere, TIMES), averaged)
        some = [0, 1, 2, groups]  # the last is new
        rows = pd.DataFrame({"arm": 0, "centre": some, "dose": 0})
        yield fit.survival_at(rows, TIMES[1]), np.exp(-truth.table[0, 1] * np.exp(effects[some]))

    formula = "Surv(time, event) ~ arm + offset(dose) + (1 | centre)"
    return Study(gantr.GANTR(formula, data), truths)


def causes(truth, rng, n=500):
    """Relapse competes with death, whose hazard is constant."""
    data = _cohort(rng, n)
    relapse = truth.time(data["arm"], rng.exponential(size=n))
    death = rng.exponential(1 / OTHER_CAUSE, n)
    data = _censored(data, np.minimum(relapse, death))
    data["status"] = np.where(data["event"], np.where(relapse < death, "relapse", "death"), "none")

    def integral(cause, arm, end, weight=lambda _: 1):
        def density(t):
            own = truth.hazard(arm, t) if cause == "relapse" else OTHER_CAUSE
            return weight(t) * own * np.exp(-truth.cumulative(arm, t) - OTHER_CAUSE * t)

        return quad(density, 0, end)[0]

    def truths(fit):
        for cause in ("relapse", "death"):
            true = np.array([[integral(cause, arm, t) for t in TIMES] for arm in (0, 1)])
            yield from _with_difference(fit.cumulative_incidence(ARMS, TIMES, cause=cause), true)
            lost = [integral(cause, arm, 1.2, lambda t: 1.2 - t) for arm in (0, 1)]
            yield fit.time_lost(ARMS, 1.2, cause=cause), np.array(lost)

    return Study(gantr.GANTR("Causes(time, status, censored='none') ~ arm", data), truths)


def recurrent(truth, rng, n=500):
    """About n rows. Subjects' rates are gamma with a variance of 0.8, which is not the model's."""
    people = _cohort(rng, round(n / 2.6))
    whole = truth.cumulative(people["arm"], people["limit"].to_numpy())
    counts = rng.poisson(whole * rng.gamma(1.25, 0.8, len(people)))
    own = np.arange(len(people)).repeat(counts)
    times = truth.time(people["arm"].to_numpy()[own], whole[own] * rng.random(len(own)))
    events = people.iloc[own].assign(stop=times, event=True)
    rows = pd.concat([events, people.assign(stop=people["limit"], event=False)])
    rows = rows.reset_index(names="id").sort_values(["id", "stop"])
    rows["start"] = rows.groupby("id")["stop"].shift(fill_value=0)

    def truths(fit):
        yield from _with_difference(fit.mean_count(gantr.standardise("arm"), TIMES), truth.table)

    model = gantr.GANTR("Surv(start, stop, event) ~ arm", rows, id="id", recurrent=True)
    return Study(model, truths)


def intervals(truth, rng, n=500, schedule=None):
    """Visits come about every 0.35. A tenth of the events are dated exactly."""
    data = _cohort(rng, n)
    death = truth.time(data["arm"], rng.exponential(size=n))[:, None]
    visits = rng.uniform(0.1, 0.6, (n, 25)).cumsum(axis=1)
    visits = visits if schedule is None else rng.normal(schedule, 0.02, (n, len(schedule)))
    made = visits <= data[["limit"]].to_numpy()
    left = np.where(made & (visits < death), visits, 0).max(axis=1)
    right = np.where(made & (visits >= death), visits, np.inf).min(axis=1)
    exact = (rng.random(n) < 0.1 * (schedule is None)) & np.isfinite(right)
    data["left"], data["right"] = (np.where(exact, death[:, 0], x) for x in (left, right))

    def truths(fit):
        yield from _with_difference(fit.survival_at(ARMS, TIMES), np.exp(-truth.table))

    return Study(gantr.GANTR("Interval(left, right) ~ arm", data), truths)


def scheduled(truth, rng, n=500):
    """Everyone's visits are near the same few times, and no event is dated exactly."""
    return intervals(truth, rng, n, [0.25, 0.6, 0.9, 1.2, 2])


STUDIES = {
    each.__name__: each
    for each in (start_stop, centres, causes, recurrent, intervals, plain, scheduled)
}
