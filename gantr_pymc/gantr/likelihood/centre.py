"""GANTR's likelihood for interval-censored events.

Proposition 1 does not hold for those, since the measure cannot be integrated out time by time. But
ties are what tell of its jumps, and intervals hide them. So this is the model's centre, which it
becomes as alpha grows: the hazard is sum_i f_i(beta, X) s_i(t), with the same profile s and the
same effects. Only a large tie of exact times keeps a jump, whose size is a parameter.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Turnbull
from gantr_pymc.gantr.likelihood.contract import Likelihood, PathsAt
from gantr_pymc.gantr.likelihood.process import learned_process

# The prior sd of a heap's log jump around Turnbull's estimate, wide so that the data decide.
_JUMP_SPREAD = 2.0


class IntervalLikelihood(Likelihood):
    """The product over rows of (S(left) - S(right)) / S(entry), or a density at an exact time."""

    def parameters(self, effects: Mapping[str, Parameter]) -> dict[str, Parameter]:
        median = learned_process(self.sample.outcome, gamma_given=False)["median"]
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
        return ["With intervals this is the model's smooth centre, in which alpha is infinite."]

    def paths_at(self, draws: xr.Dataset, times: np.ndarray) -> PathsAt:
        (totals, slopes), (step, share) = self._drawn_steps(draws), self._places(times)
        return lambda at: (
            totals[:, at[:, None], step] + share[:, None] * slopes[:, at[:, None], step]
        )

    def _places(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each time's step, and how far into it that is. A heap's step has a length of one."""
        profile = self.structure.profile
        step = profile.cuts.searchsorted(times)
        share = times.clip(0) - np.append(0, profile.cuts)[step]
        return step, np.where(np.isin(times, profile.heaps), 1.0, share)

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
        rises = slopes * as_data(np.append(self._places(profile.cuts)[1], 0))[:, None]
        return [rises.cumsum(axis=1) - rises, slopes]

    def _pointwise(self, variables: Variables) -> Tensor:
        """The log-likelihood of one subject of each pooled row."""
        (outcome, rows, _), heaps = self.sample.pooled, self.structure.profile.heaps
        totals, slopes = (each.reshape((-1, each.shape[-1])) for each in self._steps(variables))
        first = rows.strata * (self.structure.measures > 1) * (len(self.structure.profile.cuts) + 1)
        rates = self.training_rates(variables)

        def cumulative(step: np.ndarray, share: np.ndarray) -> Tensor:
            place = as_data(first + step)
            return (rates * (totals[place] + as_data(share)[:, None] * slopes[place])).sum(axis=1)

        exact = outcome.event & ~outcome.interval_censored
        heaped = exact & np.isin(outcome.time, heaps)
        inclusive = heaped | (outcome.interval_censored & (outcome.left == 0))
        lower = np.where(inclusive, np.nextafter(outcome.left, -np.inf), outcome.left)
        # Any other exact time needs the hazard itself, which is read off a rise along its step.
        (step, share), smooth = self._places(outcome.time), ~outcome.interval_censored & ~heaped
        reached = cumulative(*self._places(lower))
        rise = pt.maximum(cumulative(step, share + smooth * outcome.end) - reached, 1e-300)
        likelihood = pt.where(as_data(smooth), rise / as_data(outcome.end), -pt.expm1(-rise))
        if outcome.entry.any():
            reached -= cumulative(*self._places(outcome.start))
        return as_data(outcome.event) * pt.log(likelihood) - reached

    @cached_property
    def _drawn_steps(self) -> OverDraws:
        return OverDraws(self._steps)

    @cached_property
    def _terms(self) -> OverDraws:
        return OverDraws(lambda variables: [self._pointwise(variables)])
