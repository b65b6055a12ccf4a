"""A simulated study: its population, its true curves, and the data that it would collect.

Follow-up runs from 0 to 1, and hazards are constant between the `EDGES`. Nothing here comes from
the model or its priors.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

EDGES = np.r_[0, np.geomspace(1e-4, 1 / 150, 10), np.arange(1, 121) / 120]
MIDDLES = (EDGES[1:] + EDGES[:-1]) / 2
CAUSES = ("a", "b")
_MARKER_VISITS = 6


class Hazard(NamedTuple):
    """One cause: its baseline's rise in each cell, and the log hazard ratios of arm and x."""

    baseline: np.ndarray
    arm: np.ndarray
    slopes: np.ndarray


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
    #: Each stratum's log hazard ratio in each cell.
    strata: np.ndarray | None = None
    marker_effect: float = 0.0
    entry: Callable = lambda rng, count: np.zeros(count)
    #: From a generator and the people to the end of each one's follow-up.
    censoring: Callable = lambda rng, people: np.ones(len(people))
    steps: int | None = None
    #: From a generator and a count to each one's rising visits.
    visits: Callable | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the covariates other than the arm."""
        return [f"x{at}" for at in range(len(self.hazards[0].slopes))]

    @property
    def call(self) -> tuple[str, dict]:
        """The formula and the options that a user would write."""
        left = {"causes": "Causes(start, stop, status, censored='none')"}.get(
            self.outcome,
            "Interval(start, left, right)" if self.visits else "Surv(start, stop, event)",
        )
        terms = ["arm", *self.columns]
        terms += ["marker"] if self.marker_effect else []
        terms += ["strata(stratum)"] if self.strata is not None else []
        terms += ["(1 | group)"] if self.group_sizes else []
        return f"{left} ~ {' + '.join(terms)}", {
            "id": "id",
            "recurrent": self.outcome == "recurrent",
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

    def rises(self, people: pd.DataFrame) -> np.ndarray:
        """Each one's cumulative hazard over each cell: (cause, person, cell)."""
        arm = people["arm"].to_numpy()
        shared = (people["frailty"].to_numpy() * np.take(self.frailty_sd, arm))[:, None]
        if self.strata is not None:
            shared = shared + self.strata[people["stratum"]]
        if self.marker_effect:
            shared = shared + self.marker_effect * _markers(people)
        x = people[self.columns].to_numpy()
        logs = [
            shared + np.outer(arm, each.arm) + np.outer(x @ each.slopes, self.fading)
            for each in self.hazards
        ]
        return np.exp(logs) * np.array([each.baseline for each in self.hazards])[:, None]

    def curves(self, people: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
        """Average curves at the `EDGES` for each row of weights: (average, curve, edge).

        They are the mean count, or else survival and then each cause's incidence.
        """
        rises, shares = self.rises(people), weights / weights.sum(axis=1, keepdims=True)
        total = rises.sum(axis=0)
        if self.outcome == "recurrent":
            return np.insert((shares @ total).cumsum(axis=1), 0, 0, axis=1)[:, None]
        falls = -np.diff(np.exp(-total.cumsum(axis=1)), prepend=1) / np.maximum(total, 1e-300)
        incidences = np.insert((shares @ (falls * rises)).cumsum(axis=2), 0, 0, axis=2)
        return np.stack([1 - incidences.sum(axis=0), *incidences], axis=1)

    def draw(self, rng: np.random.Generator, size: int) -> pd.DataFrame:
        """The data on about ``size`` people who live to enter."""
        people = self.people(rng, 3 * size, grouped=True)
        rises = self.rises(people)
        totals = np.insert(rises.sum(axis=0).cumsum(axis=1), 0, 0, axis=1)
        death = _reaching(totals, rng.exponential(size=len(people)))
        cell = (EDGES.searchsorted(death) - 1).clip(0, len(MIDDLES) - 1)
        own = rises[:, people.index, cell]
        first = rng.random(len(people)) * own.sum(axis=0) <= own[0]
        start, limit = self.entry(rng, len(people)), self.censoring(rng, people).clip(max=1)
        if self.steps:
            start, limit, death = (
                np.ceil(t * self.steps) / self.steps for t in (start, limit, death)
            )
        death = np.inf if self.outcome == "recurrent" else death
        people = people.assign(start=start, stop=np.minimum(death, limit), event=death <= limit)
        people["status"] = np.where(people["event"], np.where(first, *CAUSES), "none")
        people = people.assign(death=death, limit=limit).query("stop > start")
        people = people[people["group"] <= people["group"].iloc[:size].max()]
        if self.outcome == "recurrent":
            return _recurrences(rng, people, totals[people.index])
        if self.visits:
            return _between_visits(people, self.visits(rng, len(people)))
        return _marker_rows(people) if self.marker_effect else people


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
    events = people.iloc[who].assign(stop=times, event=True).query("start < stop < limit")
    rows = pd.concat([events, people]).sort_values(["id", "stop"], ignore_index=True)
    return rows.assign(start=rows.groupby("id")["stop"].shift().fillna(rows["start"]))


def _between_visits(people: pd.DataFrame, visits: np.ndarray) -> pd.DataFrame:
    start, limit, death = (people[[name]].to_numpy() for name in ("start", "limit", "death"))
    kept = (start < visits) & (visits <= limit)
    left = np.where(kept & (visits < death), visits, start).max(axis=1)
    right = np.where(kept & (visits >= death), visits, np.inf).min(axis=1)
    seen = people.assign(left=left, right=right, event=np.isfinite(right))
    return seen.assign(stop=np.where(seen["event"], right, left))[kept.any(axis=1)]
