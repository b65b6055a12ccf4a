"""Recurrent events that death ends. The model-free mean count is Ghosh and Lin's (2000).

A subject with the frailty u has the rate e^u dR(t) while it lives, and the hazard of death
e^(a u) dD(t), where a is the ``association``. The mean count is the mean over u of the integral of
S(t- | u) e^u dR(t).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr

from gantr_pymc.backend.lanes import WIDTH
from gantr_pymc.backend.routines import as_doubles
from gantr_pymc.core.group_averages import group_nodes, mean_multipliers
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import KaplanMeier, Outcome, Rows, Sample
from gantr_pymc.data.subjects import join_rows
from gantr_pymc.kernel.mean_counts import counts_until_death
from gantr_pymc.outcomes.causes import CompetingCauses, as_competing
from gantr_pymc.outcomes.curves import Hazards, StateCurves, since
from gantr_pymc.outcomes.grids import counted_ties, ends_tie, stepping_times, within
from gantr_pymc.outcomes.metrics import HeldOut, Metric
from gantr_pymc.outcomes.recurrence import Recurrence
from gantr_pymc.outcomes.survival import Kind


class Deaths(StateCurves):
    """The chance of being alive. Its reading is minus its logarithm."""

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        _, (part, own) = self.posterior.transitions.split(draws)
        return part.survival(own, part.sample.design.narrow(rows), times, mean=mean)[:, :, None]

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        return since(-np.log(values[..., 0, :]), given)


class CountsUntilDeath(StateCurves):
    """The chance of being alive, and the mean count, which is the reading."""

    states = 2
    shares_fall = False

    def values(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, mean: bool = False
    ) -> np.ndarray:
        hazards, grid = self.posterior.transitions, self._cells(times)
        at_tie, asked = ends_tie(np.append(0, grid[:-1]), grid), grid.searchsorted(times)
        causes, logs = hazards.cause_logs(draws, rows, grid, mean=mean)
        first = self.posterior.model.parts[0].sample
        found = np.empty((*logs.shape[1:3], 2, len(times)))
        means = mean_multipliers(causes[0], first.design.narrow(rows), first)
        rules = [*group_nodes(causes, rows)]
        named = np.setdiff1d(np.arange(len(rows)), [at for some, *_ in rules for at in some])
        rules.append((named, np.ones(1), np.ones((1, 2, 1, 1))))
        for some, masses, ratios in rules:
            size = -(-len(masses) // WIDTH) * WIDTH
            scales = np.ones((2, len(means), len(some), size))
            scales[..., : len(masses)] = np.moveaxis(ratios, 0, -1)
            masses = np.pad(masses, (0, size - len(masses)))
            # The frailties' mean is read from the subjects, as it is where nobody dies.
            scales[0] *= (means[:, some] / (scales[0] @ masses))[..., None]
            own = as_doubles(logs.take(some, axis=2).clip(-1e100))
            found[:, some] = counts_until_death(own, scales, masses, at_tie)[..., asked]
        return found

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        counts = since(values[..., 1, :], given)
        return counts / values[..., 0, -1:] if given else counts

    def plotted(self, values: np.ndarray) -> np.ndarray:
        return values[..., 1:, :]

    def width(self, times: np.ndarray) -> int:
        return 128 + 2 * self.posterior.transitions.width(len(self._cells(times)))

    def cost(self, times: np.ndarray) -> int:
        """The curves are worked out at each of several dozen frailties."""
        return 64 * len(self._cells(times))

    def _cells(self, times: np.ndarray) -> np.ndarray:
        return np.union1d(self.grid[self.grid < times.max(initial=0)], times)

    @cached_property
    def grid(self) -> np.ndarray:
        """The ends of the steps."""
        outcome = self.posterior.model.sample.outcome
        ties = counted_ties(outcome)
        return np.unique(
            np.r_[stepping_times(outcome, outcome.origin), ties, np.nextafter(ties, 0)]
        )


@dataclass(frozen=True, eq=False)
class RateAmongLiving(CountsUntilDeath):
    """Its reading is the cumulative rate of events among the living, along ``times``."""

    times: np.ndarray

    def reading(self, values: np.ndarray, given: bool) -> np.ndarray:
        alive, rises = values[..., 0, :], np.diff(values[..., 1, :])
        middle = np.sqrt(alive[..., :-1] * alive[..., 1:])
        exposed = np.where(ends_tie(self.times[:-1], self.times[1:]), alive[..., :-1], middle)
        return np.insert((rises / exposed).cumsum(axis=-1), 0, 0, axis=-1)


class RecurrenceWithDeath(Recurrence):
    """``recurrent=True`` with ``terminal=``."""

    offers: ClassVar = {"survival": Deaths, "mean_count": CountsUntilDeath}
    lacking: ClassVar = {"incidence": "With terminal=, use survival_at for death, and mean_count."}
    estimators = "Ghosh-Lin", "Ghosh-Lin"
    curve_label = "Mean number of events"
    since = "given survival to"
    main_cause = 0

    @property
    def plots(self) -> dict[str, str]:
        return {"mean_count": self.estimators[0], "survival": Kind.estimators[0]}

    def view(self, name: str) -> Kind:
        return Kind(join_rows(self.outcome.of_cause(1))[0]) if name == "survival" else self

    def hazards(
        self, posterior: Posterior, cause: int, spans: np.ndarray, averaged: bool
    ) -> Hazards:
        if cause:
            return Hazards.along(Deaths(posterior), np.unique(spans), spans)
        times = within(CountsUntilDeath(posterior).grid, spans)
        return Hazards.along(RateAmongLiving(posterior, times), times, spans)

    def events_of(self, cause: int | None) -> Outcome:
        return self.outcome.of_cause(cause or 0)

    def predictions(self, posterior: Posterior, test: Sample, times: np.ndarray) -> np.ndarray:
        """Recurrence and death, as two causes of a row's end."""
        curves = RateAmongLiving(posterior.at_least(100), times)
        means = curves.mean(test.as_population(test.rows), times).clip(1e-300)
        totals = np.stack([curves.reading(means, False), -np.log(means[:, 0])], axis=1)
        return as_competing(np.diff(totals, prepend=0))

    def predicted_curves(self, given: np.ndarray, rows: int, times: int) -> np.ndarray:
        return CompetingCauses(self.outcome).predicted_curves(given, rows, times)

    def scores(self, held: HeldOut, rows: np.ndarray) -> dict[str, Metric]:
        outcome = self.outcome
        cause = np.where(outcome.event, 0, 2 * outcome.absorbed - 1)
        return Kind(replace(outcome, event=cause >= 0, cause=cause)).scores(held, rows)

    def _rising_steps(self, estimate: KaplanMeier) -> np.ndarray:
        deaths = KaplanMeier(estimate.outcome.of_cause(1))
        alive = deaths.at(np.nextafter(estimate.times, -1))
        return (alive * np.diff(estimate.mean_counts(), prepend=0)).cumsum()[None]
