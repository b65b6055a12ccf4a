"""From one subject's distribution to a likelihood, curves and LOO terms."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.backend.jit import compiled
from gantr_pymc.data import Rows
from gantr_pymc.rivals.layouts import Crossed, Layout, Paired
from gantr_pymc.rivals.rival import TINY, Rival, first_positive_time


class Lifetimes(Protocol):
    """A distribution for each row of a matrix."""

    def log_survival(self, at: Layout) -> Tensor:
        """log S(t)."""

    def log_density(self, at: Layout) -> Tensor:
        """log f(t)."""


class IndependentRival(Rival):
    """A model whose subjects are independent given its parameters.

    A subclass supplies `default_parameters`, `declare`, `lifetimes` and `width`.
    """

    takes = (*Rival.takes, "Interval()")
    smooth = True

    @abstractmethod
    def declare(self, variables: Variables) -> dict[str, Tensor]:
        """Add any further variables to the PyMC model, and return those that `lifetimes` reads."""

    @abstractmethod
    def lifetimes(self, variables: Variables, covariates: Tensor) -> Lifetimes:
        """The distributions of subjects with these `covariates`."""

    @abstractmethod
    def width(self, times: int) -> int:
        """The size of the largest working array for one subject at this many times."""

    def log_likelihood(self, variables: dict[str, Tensor]) -> Tensor:
        terms = self._pointwise(variables | self.declare(variables))
        weights = as_data(self.sample.pooled.outcome.weights.astype(float), "outcome.weights")
        return (weights * terms).sum()

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        positive = np.unique(times[times > 0])
        if not len(positive):
            return np.zeros((draws.sizes["sample"], len(rows), len(times)))
        logs = self._on_grid(self._survival, draws, rows, positive)
        # Rounding can lift a sum of weights above one, or above its value at an earlier time.
        _never_rising(logs.reshape(-1, len(positive)))
        if not np.array_equal(times, positive):
            logs = logs.take(positive.searchsorted(times), axis=-1)
            logs[..., times <= 0] = 0
        return logs

    def log_density(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """log f(t) = log(-S'(t)) at positive times: (draws, subject, time)."""
        return self._on_grid(self._density, draws, rows, times)

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        outcome, _, inverse = self.sample.pooled
        parts = chunks(draws.sizes["sample"], len(outcome) * self.width(2))

        def terms(part: slice) -> np.ndarray:
            return self._terms(draws.isel(sample=part))[0]

        return np.vstack(run_all(terms, parts, "Weighing the draws"))[:, inverse]

    def _pointwise(self, variables: Variables) -> Tensor:
        """The log-likelihood of one subject of each pooled row.

        That is log f(t) for an observed event, log S(t) if censored, or log(S(lower) - S(t)) if
        interval-censored, less log S(entry). An offset or a random effect multiplies the hazard.
        """
        outcome, rows, _ = self.sample.pooled
        distinct, row = np.unique(self.covariates(rows), axis=0, return_inverse=True)
        lifetimes = self.lifetimes(variables, as_data(distinct, "rows.covariates"))

        def at(function: Callable[..., Tensor], chosen: np.ndarray, times: np.ndarray) -> Tensor:
            return function(Paired(as_data(row[chosen]), as_data(times[chosen])))

        def shifts(chosen: np.ndarray) -> Tensor:
            return self.shifts(variables)[as_data(np.flatnonzero(chosen))]

        def log_survival(chosen: np.ndarray, times: np.ndarray) -> Tensor:
            logs = at(lifetimes.log_survival, chosen, times)
            return logs if rows.is_plain else logs * pt.exp(shifts(chosen))

        def log_density(chosen: np.ndarray, times: np.ndarray) -> Tensor:
            logs = at(lifetimes.log_density, chosen, times)
            if rows.is_plain:
                return logs
            shift = shifts(chosen)
            return logs + shift + pt.expm1(shift) * at(lifetimes.log_survival, chosen, times)

        def log_between(chosen: np.ndarray, times: np.ndarray) -> Tensor:
            """log(1 - S(t) / S(lower)), for interval-censored events."""
            logs = log_survival(chosen, times)
            if (late := lower[chosen] > 0).any():
                logs -= as_data(late) * log_survival(chosen, np.where(lower > 0, lower, times))
            return pt.log(TINY - pt.expm1(pt.minimum(logs, 0)))

        lower = outcome.left
        upper = np.where(outcome.time > 0, outcome.time, first_positive_time(outcome))
        in_interval = outcome.event & (lower < upper)
        censored = outcome.informative & (in_interval | ~outcome.event) & (lower > 0)
        kinds = [
            (outcome.event & ~in_interval, log_density, outcome.time, 1),
            (censored, log_survival, lower, 1),
            (outcome.informative & (outcome.start >= 0), log_survival, outcome.entry, -1),
            (in_interval, log_between, upper, 1),
        ]
        terms = pt.zeros(as_data(len(outcome)))
        for chosen, function, times, sign in kinds:
            if chosen.any():
                terms = terms[as_data(np.flatnonzero(chosen))].inc(sign * function(chosen, times))
        return terms

    def _on_grid(
        self, function: OverDraws, draws: xr.Dataset, rows: Rows, times: np.ndarray
    ) -> np.ndarray:
        result = np.empty((draws.sizes["sample"], len(rows), len(times)))
        # Several arrays of the full width are alive at once.
        width = 2 * self.width(len(times))
        for some in chunks(len(rows), width):
            covariates = self.covariates(rows[some])
            # The times' own arrays count for some rows, however few there are.
            for part in chunks(len(result), max(len(covariates), 16) * width):
                result[part, some] = function(draws.isel(sample=part), covariates, times)[0]
        return result

    def _over_draws(self, method: Callable[[Lifetimes], Callable[..., Tensor]]) -> OverDraws:
        return OverDraws(
            lambda variables, covariates, times: [
                method(self.lifetimes(variables, covariates))(Crossed(times))
            ]
        )

    @cached_property
    def _survival(self) -> OverDraws:
        return self._over_draws(lambda lifetimes: lifetimes.log_survival)

    @cached_property
    def _density(self) -> OverDraws:
        return self._over_draws(lambda lifetimes: lifetimes.log_density)

    @cached_property
    def _terms(self) -> OverDraws:
        return OverDraws(lambda variables: [self._pointwise(variables)])


@compiled
def _never_rising(logs: np.ndarray) -> None:
    """Make each row its own running minimum, from zero. NumPy's takes ten times as long."""
    for row in logs:
        least = 0.0
        for at in range(len(row)):
            least = least if least < row[at] else row[at]
            row[at] = least
