"""The likelihood of GANTR's centre, for data to which Proposition 1 does not apply.

The measure cannot be integrated out time by time if events lie in intervals, if rows have
fractional weights, or if an event may have another source. So these fit the model that it becomes
as alpha grows: the hazard is sum_i f_i(beta, X) s_i(t), with the same profile s and the same
effects. A heap keeps a jump, whose size is a parameter. Any other telling tie of rounded times
gathers the hazard of the unit before it, so the curve steps there as the data do.

A background hazard h* is added at each event. Its integral is a constant, and is left out.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.multipliers import training_shifts
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Turnbull, event_counts, telling_ties
from gantr_pymc.gantr.baseline.profiles import Profile
from gantr_pymc.gantr.likelihood.centre_op import CumulativeHazards
from gantr_pymc.gantr.likelihood.contract import Likelihood, PathsAt
from gantr_pymc.gantr.likelihood.process import learned_process

# The prior sd of a heap's log jump around Turnbull's estimate, wide so that the data decide.
_JUMP_SPREAD = 2.0

#: For each row, the cumulative hazard at its entry and at its lower bound, and the rise from there.
type Hazards = tuple[Tensor, Tensor, Tensor]


class CentreLikelihood(Likelihood):
    """The product over rows of (S(left) - S(right)) / S(entry), or a density at an exact time."""

    def parameters(self, effects: Mapping[str, Parameter]) -> dict[str, Parameter]:
        median = learned_process(self.sample.individual.pooled.outcome, gamma_given=False)["median"]
        return {"median": median} | self.structure.profile.parameters()

    def reported(self, parameters: Mapping[str, Parameter]) -> tuple[str, ...]:
        """The level of the baseline."""
        return ("median",)

    def potential(self, variables: Variables, reported: tuple[str, ...]) -> Tensor:
        variables = {**variables}
        if len(heaps := self.structure.profile.heaps):
            model = pm.modelcontext(None)
            model.add_coords({"measure": range(self.structure.measures), "heap": heaps})
            curve = Turnbull(self.sample.pooled.outcome, rounds=20)
            jumps = np.log(curve.at(np.nextafter(heaps, -1)) / curve.at(heaps)).clip(1e-4, 3)
            variables["jump"] = pm.LogNormal(
                "jump", as_data(np.log(jumps)), _JUMP_SPREAD, dims=("measure", "heap")
            )
        weights = as_data(self.sample.pooled.outcome.weights.astype(float), "outcome.weights")
        return (weights * self._pointwise(variables)).sum()

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """Each row's own log-likelihood, since the rows are independent."""
        size = 8 * len(self.sample.pooled.rows) * len(self.risk_names)
        parts = (draws.isel(sample=at) for at in chunks(draws.sizes["sample"], size))
        return np.vstack(run_all(lambda part: self._terms(part)[0], parts, "Weighing the draws"))

    def describe(self) -> list[str]:
        return ["This is the model's smooth centre, in which alpha is infinite."]

    def paths_at(self, draws: xr.Dataset, times: np.ndarray) -> PathsAt:
        (totals, slopes), (step, share) = self._drawn_steps(draws), self._places(times)
        return lambda at: (
            totals[:, at[:, None], step] + share[:, None] * slopes[:, at[:, None], step]
        )

    def _places(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each time's step, and how far into it that is. A heap's step has a length of one."""
        profile, (opens, ties) = self.structure.profile, self._ties
        before = np.append(opens, np.inf)[ties.searchsorted(times, "right")]
        return self._on_steps(np.minimum(times, before), profile)

    @staticmethod
    def _on_steps(times: np.ndarray, profile: Profile) -> tuple[np.ndarray, np.ndarray]:
        step = profile.cuts.searchsorted(times)
        share = times.clip(0) - np.append(0, profile.cuts)[step]
        return step, np.where(np.isin(times, profile.heaps), 1.0, share)

    @cached_property
    def _ties(self) -> np.ndarray:
        """The start and the end of each unit of time that a tie stands for: (2, tie)."""
        outcome = self.sample.individual.pooled.outcome.unweighted()
        ties = telling_ties(outcome) if outcome.lower is None else np.empty(0)
        marks = np.union1d(outcome.origin, event_counts(outcome)[0])
        if not len(ties := ties[ties > outcome.origin]):
            return np.empty((2, 0))
        before = marks[marks.searchsorted(ties) - 1]
        # Rounding error must not leave a sliver between two units.
        opens = ties - np.quantile(np.diff(marks), 0.5, method="lower") * (1 + 1e-9)
        return np.array([np.maximum(before, opens), ties])

    def _steps(self, variables: Variables) -> list[Tensor]:
        """mu at the start of each step, and its slope there: both (measure, step, risk)."""
        profile, measures = self.structure.profile, self.structure.measures
        values = profile.values({**variables, "alpha": 1.0}, len(self.risk_names), measures)
        values = values.reshape((as_data(measures), -1, values.shape[-1]))
        at_heaps = np.append(profile.cuts, np.inf) == profile.heaps[:, None]
        level = as_data(~at_heaps.any(axis=0)) * np.log(2) / variables["median"]
        if len(profile.heaps):
            level += pt.dot(variables["jump"], as_data(1.0 * at_heaps))
        slopes = values * level[..., None]
        rises = slopes * as_data(np.append(self._on_steps(profile.cuts, profile)[1], 0))[:, None]
        return [rises.cumsum(axis=1) - rises, slopes]

    @cached_property
    def _lower(self) -> np.ndarray:
        """The last time at which each pooled row had had no event, or its own if that is exact."""
        outcome, (opens, ties) = self.sample.pooled.outcome, self._ties
        exact = outcome.event & ~outcome.interval_censored
        heaped = exact & np.isin(outcome.time, self.structure.profile.heaps)
        inclusive = heaped | (outcome.interval_censored & (outcome.left == 0))
        lower = np.where(inclusive, np.nextafter(outcome.left, -np.inf), outcome.left)
        tied = exact & np.isin(outcome.time, ties)
        lower[tied] = np.maximum(opens[ties.searchsorted(outcome.time[tied])], outcome.entry[tied])
        return lower

    @property
    def _exact(self) -> np.ndarray:
        return self._lower == self.sample.pooled.outcome.time

    def _pointwise(self, variables: Variables) -> Tensor:
        """The log-likelihood of one subject of each pooled row."""
        outcome, rows, _ = self.sample.pooled
        totals, slopes = (each.reshape((-1, each.shape[-1])) for each in self._steps(variables))
        first = rows.strata * (self.structure.measures > 1) * (len(self.structure.profile.cuts) + 1)
        rates, exact, end = self.plain_rates(variables), self._exact, outcome.end

        # An exact time needs the hazard itself, which is read off a rise along its step.
        times = np.array([self._lower, outcome.time, outcome.start][: 2 + outcome.entry.any()])
        step, share = self._places(times)
        share[1] += exact * end
        found: Tensor = CumulativeHazards()(
            rates.T, totals, slopes, as_data(first + step), as_data(share)
        )
        # The last may be a sum of nothing, so that one graph serves with and without entry.
        reached, rise, entered = found[0], pt.maximum(found[1] - found[0], 0), found[2:].sum(axis=0)
        entered, reached, rise = self._net(variables, (entered, reached, rise))
        scale = 1.0 if rows.is_plain else pt.exp(training_shifts(variables, self.sample))
        rise = pt.maximum(scale * rise + as_data(self._background_rises), 1e-300)
        likelihood = pt.where(as_data(exact), rise / as_data(end), -pt.expm1(-rise))
        return as_data(outcome.event) * pt.log(likelihood) - scale * (reached - entered)

    def _net(self, variables: Variables, hazards: Hazards) -> Hazards:
        """From those of the regression to those of everyone."""
        return hazards

    @property
    def _background_rises(self) -> np.ndarray:
        (outcome, rows, _), table = self.sample.pooled, self.sample.design.background
        if table is None or rows.demography is None:
            return np.zeros(len(rows))
        totals = table.cumulative(rows.demography, np.column_stack([self._lower, outcome.time]))
        along = table.hazard(rows.demography, outcome.time) * outcome.end
        return np.where(self._exact, along, totals[:, 1] - totals[:, 0])

    @cached_property
    def _drawn_steps(self) -> OverDraws:
        return OverDraws(self._steps)

    @cached_property
    def _terms(self) -> OverDraws:
        return OverDraws(lambda variables: [self._pointwise(variables)])
