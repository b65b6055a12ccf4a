"""The posterior of the random measure, given each draw of a GANTR model's parameters."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.graphs import OverDraws, Parameters, Tensor, chunks
from gantr_pymc.core.threads import run_all
from gantr_pymc.data import Outcome
from gantr_pymc.gantr.arrays import break_points, kernel_arguments, kernel_arrays
from gantr_pymc.gantr.cells import Cells
from gantr_pymc.kernel.expectations import leave_one_out, log_survival_steps
from gantr_pymc.kernel.likelihood import log_likelihood
from gantr_pymc.kernel.paths import add_jumps, add_matched_drift
from gantr_pymc.kernel.timeline import Timeline, lay_out

#: Rates, scores, the profile's values and gamma, as expressions of the parameters.
type Ingredients = Callable[[Parameters], tuple[Tensor, ...]]

# Keeps mean curves within 0.001 of Corollary 1. See `kernel.expectations`.
_COARSENESS = 0.04
_MANY_POINTS = 2000


class Measure:
    """Runs the kernel at each draw, for the training data with ``extra`` break points."""

    def __init__(
        self, outcome: Outcome, ingredients: Ingredients, cuts: ArrayLike, extra: ArrayLike
    ) -> None:
        self.origin, self.ingredients = outcome.origin, ingredients
        self.points, self.sets = break_points(outcome, cuts, extra)
        self._evaluate = OverDraws(self._arguments)

    def _arguments(self, parameters: Parameters) -> list[Tensor]:
        rates, scores, profile, gamma = self.ingredients(parameters)
        arrays = kernel_arrays(self.points, len(self.sets.stop), rates, scores, None, profile)
        return [*arrays, parameters["alpha"], gamma]

    def without_data(self) -> Self:
        """The same measure with nobody at risk, which is its prior."""
        prior, sets = copy(self), self.sets
        prior.sets = sets._replace(
            weights=0 * sets.weights, event_rows=sets.event_rows[:0], offsets=0 * sets.offsets
        )
        return prior

    def arguments(self, draws: xr.Dataset) -> Iterator[tuple]:
        """The kernel's arguments, one draw at a time."""
        size = 16 * (len(self.points) + len(self.sets.stop)) + 4096
        for part in chunks(draws.sizes["sample"], size):
            for values in zip(*self._evaluate(draws.isel(sample=part)), strict=True):
                yield kernel_arguments(values, self.sets)

    def lines(self, draws: xr.Dataset) -> Iterator[Timeline]:
        """The timeline of each draw."""
        return (lay_out(*arguments) for arguments in self.arguments(draws))

    def log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        """Proposition 1 at each draw."""
        return self._each(lambda _, *arguments: log_likelihood(*arguments)[0], draws)

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """log L(all) - log L(all but one subject of the row): (sample, row)."""

        def terms(_: int, rates: np.ndarray, *others: Any) -> np.ndarray:
            return leave_one_out(lay_out(rates, *others), rates, self.sets, _COARSENESS)

        return self._each(terms, draws)

    def mean_survival(self, line: Timeline, rates: np.ndarray, cells: Cells) -> np.ndarray:
        """Corollary 1 for one draw: (subject, time)."""
        rates = np.array(rates, float, order="C")
        steps = log_survival_steps(line, rates, cells.index, cells.count, _COARSENESS)
        return np.exp(cells.accumulate(steps))

    def cells(self, times: np.ndarray) -> Cells:
        """Cells that end at ``times``, which must be among the extra break points."""
        return Cells.ending_at(times, self.points, self.origin)

    def paths(self, draws: xr.Dataset, grid: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A path of mu from the origin for each draw: (sample, grid, risk)."""
        counted = self.cells(grid).index >= 0
        # At a doubled grid time, what accrues up to it goes to the first, and its jump the second.
        drift_cell = np.searchsorted(grid, self.points)
        jump_cell = np.maximum(drift_cell, np.searchsorted(grid, self.points, side="right") - 1)
        drift_cell, jump_cell = (np.where(counted, each, -1) for each in (drift_cell, jump_cell))
        streams = rng.spawn(draws.sizes["sample"])

        def path(at: int, *arguments: Any) -> np.ndarray:
            line = lay_out(*arguments)
            steps = np.zeros((1, len(grid), line.nodes.shape[1]))
            add_matched_drift(line, drift_cell, steps, streams[at])
            add_jumps(line, jump_cell, steps, False, streams[at])
            return steps[0].cumsum(axis=0).astype(np.float32)

        return self._each(path, draws)

    def _each(self, work: Callable[..., Any], draws: xr.Dataset) -> np.ndarray:
        """Stack ``work(position, *arguments)`` over the draws."""
        tasks = (partial(work, at, *each) for at, each in enumerate(self.arguments(draws)))
        return np.array(run_all(tasks, heavy=len(self.points) > _MANY_POINTS))
