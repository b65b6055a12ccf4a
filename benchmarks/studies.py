"""A simulated study: its population, its true curves, and the data that it would collect.

Follow-up runs from 0 to 1, and hazards are constant between the `EDGES`. Nothing here comes from
the model or its priors.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, exprel, logit

EDGES = np.r_[0, np.geomspace(1e-4, 1 / 150, 10), np.arange(1, 121) / 120]
MIDDLES = (EDGES[1:] + EDGES[:-1]) / 2
CAUSES = ("a", "b")
_MARKER_VISITS = 6
#: Follow-up lasts a year, so the people are old enough for that to matter.
LIFE_TABLE = pd.DataFrame(
    {"age": range(111), "hazard": 0.08 * np.exp(0.09 * (np.arange(111) - 75))}
)


class Hazard(NamedTuple):
    """One cause: its baseline's rise in each cell, and the log hazard ratios of arm and x."""

    baseline: np.ndarray
    arm: np.ndarray
    slopes: np.ndarray
    #: The multiple of the frailty that acts on it.
    association: float = 1.0


class AfterRelapse(NamedTuple):
    """The hazard of death after the cause a, which is then no longer final.

    It is proportional to a mixture of the baseline on the forward clock, and on that since a.
    """

    hazard: Hazard
    reset: float

    def total(self, entered: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The cumulative baseline from the relapse to these times."""
        baseline, times = np.append(0, self.hazard.baseline.cumsum()), np.maximum(times, entered)
        forward = np.interp(times, EDGES, baseline) - np.interp(entered, EDGES, baseline)
        return (1 - self.reset) * forward + self.reset * np.interp(times - entered, EDGES, baseline)


@dataclass
class Study:
    """What the features of a study fill in. Each default is the plainest choice."""

    features: dict[str, str] = field(default_factory=dict)
    outcome: str = "survival"
    size: int = 300
    hazards: list[Hazard] = field(default_factory=list)
    #: From a generator and a shape to covariates with mean 0 and sd 1, and their correlation.
    covariates: Callable = lambda rng, shape: rng.normal(size=shape)
    correlation: float = 0.0
    #: What multiplies the covariates' effects in each cell.
    fading: np.ndarray = field(default_factory=lambda: np.ones(len(MIDDLES)))
    treated: float = 0.5
    confounding: float = 0.0
    #: From a generator and a count to log frailties with mean 0 and sd 1, and their sd by arm.
    frailty: Callable = lambda rng, count: rng.normal(size=count)
    frailty_sd: tuple[float, float] = (0.0, 0.0)
    #: From a generator and the groups' frailties to their sizes. Without it, nobody shares one.
    group_sizes: Callable | None = None
    arm_by_group: bool = False
    group_confounding: float = 0.0
    #: The sd of the arm's effect among groups, and its correlation with their frailty.
    random_slope: tuple[float, float] | None = None
    after_relapse: AfterRelapse | None = None
    #: Each stratum's log hazard ratio in each cell.
    strata: np.ndarray | None = None
    marker_effect: float = 0.0
    entry: Callable = lambda rng, count: np.zeros(count)
    #: From a generator and the people to the end of each one's follow-up.
    censoring: Callable = lambda rng, people: np.ones(len(people))
    steps: int | None = None
    #: From a generator and a count to each one's rising visits.
    visits: Callable | None = None
    #: From each person's last row to the chance of being in the sample.
    sampled: Callable | None = None
    #: About the share of x0 that is missing.
    gaps: float = 0.0
    background: bool = False
    #: The log odds of cure in each arm.
    cure: np.ndarray | None = None
    evidence: str = "none"

    @property
    def columns(self) -> list[str]:
        """The names of the covariates other than the arm."""
        return [f"x{at}" for at in range(len(self.hazards[0].slopes))]

    @property
    def has_terminal(self) -> bool:
        """Whether death, which is the second hazard, ends the recurrences."""
        return self.outcome == "recurrent" and len(self.hazards) > 1

    @property
    def call(self) -> tuple[str, dict]:
        """The formula and the options that a user would write."""
        left = {"causes": "Causes(start, stop, status, censored='none')"}.get(
            self.outcome,
            "Interval(start, left, right)" if self.visits else "Surv(start, stop, event)",
        )
        left = "States(start, stop, status, censored='none')" if self.after_relapse else left
        terms = ["arm", *self.columns]
        terms += ["marker"] if self.marker_effect else []
        terms += ["strata(stratum)"] if self.strata is not None else []
        terms += [f"({'1 + arm' if self.random_slope else 1} | group)"] if self.group_sizes else []
        return f"{left} ~ {' + '.join(terms)}", {
            "id": "id",
            "recurrent": self.outcome == "recurrent",
            "terminal": "died" if self.has_terminal else None,
        }

    def people(self, rng: np.random.Generator, count: int, *, grouped: bool) -> pd.DataFrame:
        """Whole groups, or one member of each with the group's ``size``, which is its weight."""
        frailty = self.frailty(rng, count)
        sizes = self.group_sizes(rng, frailty) if self.group_sizes else np.ones(count, int)
        whole = sizes.cumsum().searchsorted(count) + 1
        group = np.arange(whole).repeat(sizes[:whole]) if grouped else np.arange(count)
        x = self.covariates(rng, (len(group), len(self.columns)))
        shared = rng.normal(size=(len(group), 1))
        x = np.sqrt(1 - self.correlation) * x + np.sqrt(self.correlation) * shared
        odds = logit(self.treated) + self.confounding * x[:, :1].sum(axis=1)
        arm = rng.random(len(group)) < expit(odds + self.group_confounding * frailty[group])
        if self.arm_by_group:
            arm = (rng.random(count) < self.treated)[group]
        steps = rng.normal(0.25, 0.35, (len(group), _MARKER_VISITS + 1))
        path = {f"marker {at}": each for at, each in enumerate(steps.cumsum(axis=1).T - 0.8)}
        if self.background:
            path["age"] = rng.uniform(60, 92, len(group))
        if self.random_slope:
            path["own slope"] = rng.normal(size=count)[group]
        return pd.DataFrame(x, columns=self.columns).assign(
            id=np.arange(len(group)),
            arm=1 * arm,
            group=group,
            size=sizes[group],
            frailty=frailty[group],
            stratum=rng.integers(3, size=len(group)),
            phase=rng.random(len(group)),
            **path,
        )

    def slopes(self, people: pd.DataFrame) -> np.ndarray:
        """What each one's group adds to the arm's effect."""
        sd, rho = self.random_slope or (0, 0)
        own = people.get("own slope", 0) * np.sqrt(1 - rho**2)
        return sd * (rho * people["frailty"] + own).to_numpy()

    def after_risks(self, people: pd.DataFrame) -> np.ndarray:
        """Each one's relative risk of death after a relapse."""
        hazard, arm = self.after_relapse.hazard, people["arm"].to_numpy()
        frailty = people["frailty"].to_numpy() * np.take(self.frailty_sd, arm)
        return np.exp(
            frailty + arm * hazard.arm[0] + people[self.columns].to_numpy() @ hazard.slopes
        )

    def rises(self, people: pd.DataFrame) -> np.ndarray:
        """Each one's cumulative hazard over each cell: (cause, person, cell)."""
        arm = people["arm"].to_numpy()
        frailty = (people["frailty"].to_numpy() * np.take(self.frailty_sd, arm))[:, None]
        shared = ((arm - 0.5) * self.slopes(people))[:, None]
        if self.strata is not None:
            shared = shared + self.strata[people["stratum"]]
        if self.marker_effect:
            shared = shared + self.marker_effect * _markers(people)
        x = people[self.columns].to_numpy()
        logs = [
            shared
            + each.association * frailty
            + np.outer(arm, each.arm)
            + np.outer(x @ each.slopes, self.fading)
            for each in self.hazards
        ]
        rises = np.exp(logs) * np.array([each.baseline for each in self.hazards])[:, None]
        if self.cure is not None:
            share = expit(self.cure[arm])[:, None]
            rises = np.diff(-np.log(share + (1 - share) * np.exp(-rises.cumsum(axis=2))), prepend=0)
        if self.background:
            totals = np.append(0, LIFE_TABLE["hazard"].cumsum()[:-1])
            ages = people[["age"]].to_numpy() + EDGES
            rises = rises + np.diff(np.interp(ages, LIFE_TABLE["age"], totals))
        return rises

    def curves(self, people: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
        """Average curves at the `EDGES` for each row of weights: (average, curve, edge).

        They are the mean count and any survival, or else survival and each cause's incidence.
        With deaths after a, they are overall survival, the occupancy of a, and its incidence.
        """
        rises, shares = self.rises(people), weights / weights.sum(axis=1, keepdims=True)
        total = rises.sum(axis=0)
        if self.has_terminal:
            alive = np.exp(-np.insert(rises[1].cumsum(axis=1), 0, 0, axis=1))
            counts = (shares @ (rises[0] * alive[:, :-1] * exprel(-rises[1]))).cumsum(axis=1)
            return np.stack([np.insert(counts, 0, 0, axis=1), shares @ alive], axis=1)
        if self.outcome == "recurrent":
            return np.insert((shares @ total).cumsum(axis=1), 0, 0, axis=1)[:, None]
        falls = -np.diff(np.exp(-total.cumsum(axis=1)), prepend=1) / np.maximum(total, 1e-300)
        incidences = np.insert((shares @ (falls * rises)).cumsum(axis=2), 0, 0, axis=2)
        free = 1 - incidences.sum(axis=0)
        if not self.after_relapse:
            return np.stack([free, *incidences], axis=1)
        relapsed = self._in_relapse(people, shares, falls * rises[0])
        return np.stack([free + relapsed, relapsed, incidences[0]], axis=1)

    def _in_relapse(
        self, people: pd.DataFrame, shares: np.ndarray, entries: np.ndarray
    ) -> np.ndarray:
        """The convolution of the ``entries`` in each cell, with people on a grid of risks."""
        logs = np.log(self.after_risks(people))
        grid = np.linspace(logs.min(), logs.max() + 1e-9, 100)
        near = (1 - np.abs(logs[:, None] - grid) / (grid[1] - grid[0])).clip(0)
        entered = EDGES[:-1] + np.outer([1 / 8, 3 / 8, 5 / 8, 7 / 8], np.diff(EDGES))
        totals = self.after_relapse.total(entered[..., None], EDGES)
        staying = np.exp(-np.exp(grid)[:, None, None, None] * totals).mean(axis=1)
        staying *= MIDDLES[:, None] < EDGES
        return np.array([np.tensordot(near.T * each @ entries, staying, 2) for each in shares])

    def draw(self, rng: np.random.Generator, size: int) -> pd.DataFrame:
        """The data on about ``size`` people who live to enter."""
        people = self.people(rng, 3 * size, grouped=True)
        rises = self.rises(people)
        totals = np.insert(rises.sum(axis=0).cumsum(axis=1), 0, 0, axis=1)
        if self.has_terminal:
            counts, totals = np.insert(rises.cumsum(axis=2), 0, 0, axis=2)
        death = _reaching(totals, rng.exponential(size=len(people)))
        cell = (EDGES.searchsorted(death) - 1).clip(0, len(MIDDLES) - 1)
        own = rises[:, people.index, cell]
        first = rng.random(len(people)) * own.sum(axis=0) <= own[0]
        start, limit = self.entry(rng, len(people)), self.censoring(rng, people).clip(max=1)
        people["exact"] = death
        if self.steps:
            start, limit, death = (
                np.ceil(t * self.steps) / self.steps for t in (start, limit, death)
            )
        if self.has_terminal:
            people["died"], limit, totals = death <= limit, np.minimum(limit, death), counts
        death = np.inf if self.outcome == "recurrent" else death
        people = people.assign(start=start, stop=np.minimum(death, limit), event=death <= limit)
        people["status"] = np.where(people["event"], np.where(first, *CAUSES), "none")
        people = people.assign(death=death, limit=limit).query("stop > start")
        people = people[people["group"] <= people["group"].iloc[:size].max()]
        if self.outcome == "recurrent":
            return _recurrences(rng, people, totals[people.index])
        if self.after_relapse:
            return self._with_later_deaths(rng, people)
        if self.visits:
            return _between_visits(people, self.visits(rng, len(people)))
        return _marker_rows(people) if self.marker_effect else people

    def _with_later_deaths(self, rng: np.random.Generator, people: pd.DataFrame) -> pd.DataFrame:
        """A further row after each relapse. On coarse times a quick death takes its place."""
        relapsed = people[people["status"] == CAUSES[0]]
        entered, risks = relapsed["exact"].to_numpy(), self.after_risks(relapsed)
        totals = risks[:, None] * self.after_relapse.total(
            entered[:, None], entered[:, None] + EDGES
        )
        death = entered + _reaching(totals, rng.exponential(size=len(relapsed)))
        death = np.ceil(death * self.steps) / self.steps if self.steps else death
        died = death <= relapsed["limit"]
        later = relapsed.assign(
            start=relapsed["stop"], stop=np.minimum(death, relapsed["limit"]), event=died
        )
        later["status"] = np.where(died, CAUSES[1], "none")
        people.loc[later.index[died & (later["start"] == later["stop"])], "status"] = CAUSES[1]
        return pd.concat([people, later.query("stop > start")], ignore_index=True)


def _reaching(totals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """When each row of cumulative hazards reaches its level, or infinity."""
    after, rows = (totals < levels[:, None]).sum(axis=1), np.arange(len(levels))
    at = after.clip(1, len(EDGES) - 1)
    low, high = totals[rows, at - 1], totals[rows, at]
    share = (levels - low) / np.maximum(high - low, 1e-300)
    return np.where(after < len(EDGES), EDGES[at - 1] + share * np.diff(EDGES)[at - 1], np.inf)


def _markers(people: pd.DataFrame) -> np.ndarray:
    """(person, cell). Each has visits of its own, at which the marker changes."""
    visit = (people["phase"].to_numpy()[:, None] + _MARKER_VISITS * MIDDLES).astype(int)
    return np.take_along_axis(people.filter(like="marker ").to_numpy(), visit, axis=1)


def _marker_rows(people: pd.DataFrame) -> pd.DataFrame:
    markers = _markers(people)
    who, cell = np.nonzero(np.diff(markers, prepend=np.inf))
    rows = people.iloc[who].assign(marker=markers[who, cell], since=EDGES[cell])
    until = rows.groupby("id")["since"].shift(-1, fill_value=1).to_numpy()
    rows = rows.assign(
        start=np.maximum(rows["start"], rows["since"]),
        event=rows["event"] & (rows["stop"] <= until),
        stop=np.minimum(rows["stop"], until),
    )
    return rows.query("stop > start").reset_index(drop=True)


def _recurrences(
    rng: np.random.Generator, people: pd.DataFrame, totals: np.ndarray
) -> pd.DataFrame:
    who = np.arange(len(people)).repeat(rng.poisson(totals[:, -1]))
    times = _reaching(totals[who], totals[who, -1] * rng.random(len(who)))
    events = (
        people.iloc[who].assign(stop=times, event=True, died=False).query("start < stop < limit")
    )
    rows = pd.concat([events, people]).sort_values(["id", "stop"], ignore_index=True)
    return rows.assign(start=rows.groupby("id")["stop"].shift().fillna(rows["start"]))


def _between_visits(people: pd.DataFrame, visits: np.ndarray) -> pd.DataFrame:
    start, limit, death = (people[[name]].to_numpy() for name in ("start", "limit", "death"))
    kept = (start < visits) & (visits <= limit)
    left = np.where(kept & (visits < death), visits, start).max(axis=1)
    right = np.where(kept & (visits >= death), visits, np.inf).min(axis=1)
    seen = people.assign(left=left, right=right, event=np.isfinite(right))
    return seen.assign(stop=np.where(seen["event"], right, left))[kept.any(axis=1)]
