"""The likelihood and the posterior of the random measure, given a GANTR model's parameters.

Where each stratum has a measure of its own, their break points are laid end to end. A row is at
risk only along its own stratum's, so one pass of the kernel sums over them all.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.backend.routines import as_doubles, fast_exp
from gantr_pymc.data import Outcome
from gantr_pymc.gantr.baseline.profiles import Profile
from gantr_pymc.gantr.likelihood.grid import Cells
from gantr_pymc.gantr.likelihood.marginal import place_rows
from gantr_pymc.gantr.likelihood.op import apply_likelihood, kernel_arguments
from gantr_pymc.kernel.expectations import leave_one_out, log_mean_survival
from gantr_pymc.kernel.likelihood import log_likelihood
from gantr_pymc.kernel.paths import draw_steps
from gantr_pymc.kernel.risk_sets import link_rows
from gantr_pymc.kernel.timeline import Timeline, lay_out

#: Rates, scores, the profile's values and gamma, as expressions of the parameters.
type Ingredients = Callable[[Variables], tuple[Tensor, ...]]

# Keeps mean curves within 0.001 of Corollary 1. See `kernel.expectations`.
_COARSENESS = 0.04
_BY_POINT = ("mass", "density", "survivors", "leaving", "deaths", "piece", "plain")


def kernel_tensors(
    ingredients: Ingredients, variables: Variables, lengths: Tensor, heaped: Tensor
) -> list[Tensor]:
    """The kernel's arguments, given each interval's length and whether it ends at a heap."""
    rates, scores, profile, gamma = ingredients(variables)
    # A heap's jump is sure to be there, however seldom the others come.
    base = lengths[:, None], pt.where(heaped, 1 / gamma, 1.0)[:, None]
    scores = scores.reshape((1, -1, scores.shape[-1]))  # components that share a base are one
    return [rates.T, scores, *base, profile, variables["alpha"], gamma]


class Measure:
    """Runs the kernel for the training data.

    Parameters
    ----------
    outcome : Outcome
    strata : list of ndarray
        The rows that each measure serves.
    evaluate : OverDraws
        Of `kernel_tensors`, with its ingredients given.
    profile : Profile
    extra : list of ndarray
        Further break points for each measure.

    Attributes
    ----------
    points : list of ndarray
        Each measure's break points.
    """

    def __init__(
        self,
        outcome: Outcome,
        strata: Sequence[np.ndarray],
        evaluate: OverDraws,
        profile: Profile,
        extra: Sequence[np.ndarray],
    ) -> None:
        self.origin, self._evaluate = outcome.origin, evaluate
        parts = [
            place_rows(outcome[rows], profile.cuts, more)
            for rows, more in zip(strata, extra, strict=True)
        ]
        self.points = [points for points, _, _ in parts]
        self._bounds = np.cumsum([0, *map(len, self.points)])
        places = np.empty((2, len(outcome)), int)
        for rows, (_, *own), first in zip(strata, parts, self._bounds, strict=False):
            places[:, rows] = first + np.array(own)
        points = np.concatenate(self.points)
        owner = np.arange(len(strata)).repeat(np.diff(self._bounds))
        piece = profile.cuts.searchsorted(points) + owner * (len(profile.cuts) + 1)
        self._link = partial(link_rows, places[0], places[1], outcome.event, piece=piece)
        self.sets = self._link(outcome.weights)
        lengths = np.concatenate([np.diff(each, prepend=0) for each in self.points])
        self._base = lengths, np.isin(points, profile.heaps)

    def potential(self, variables: Variables) -> Tensor:
        """Proposition 1, as an expression of the parameters."""
        tensors = self._evaluate.expression(variables, *map(as_data, self._base))
        return apply_likelihood(list(tensors), self.sets)

    def without_data(self) -> Self:
        """The same measure with nobody at risk, which is its prior."""
        prior = copy(self)
        prior.sets = self._link(0 * self.sets.weights)
        return prior

    def lines(self, draws: xr.Dataset) -> Iterator[Timeline]:
        """The timeline of each draw."""
        for part in self._chunks(draws):
            yield from (lay_out(*each) for each in self._arguments(draws.isel(sample=part)))

    def stretch(self, line: Timeline, stratum: int) -> Timeline:
        """The part of a timeline that belongs to one measure."""
        if len(self.points) == 1:
            return line
        first, last = self._bounds[stratum : stratum + 2]
        parts = {name: getattr(line, name)[..., first:last].copy() for name in _BY_POINT}
        return line._replace(offsets=line.offsets[first : last + 1], **parts)

    def log_likelihood(self, draws: xr.Dataset) -> np.ndarray:
        """Proposition 1 at each draw."""
        return self._each(lambda *arguments: log_likelihood(*arguments)[0], draws)

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """log L(all) - log L(all but one subject of the row): (draws, row)."""

        def terms(rates: np.ndarray, *others: Any) -> np.ndarray:
            return leave_one_out(lay_out(rates, *others), rates, self.sets, _COARSENESS)

        return self._each(terms, draws)

    def mean_survival(self, line: Timeline, rates: np.ndarray, cells: Cells) -> np.ndarray:
        """Corollary 1 for one draw, along one measure's `stretch`: (time, subject)."""
        rates = np.array(rates.T, float, order="C")
        logs = log_mean_survival(line, rates, cells.index, cells.count, _COARSENESS)
        return fast_exp(logs[cells.order])

    def cells(self, times: np.ndarray, stratum: int) -> Cells:
        """Cells that end at ``times``, which must be among the measure's extra break points."""
        return Cells.ending_at(times, self.points[stratum], self.origin)

    def paths(
        self, draws: xr.Dataset, grids: list[np.ndarray], rng: np.random.Generator, columns: int
    ) -> np.ndarray:
        """A path of each mu from the origin, on grids laid end to end: (draws, grid, column).

        With fewer ``columns`` than risks, risk i is added to the column i modulo that.
        """
        starts, found = np.cumsum([0, *map(len, grids)]), []
        for stratum, (grid, points) in enumerate(zip(grids, self.points, strict=True)):
            # At a doubled time, what accrues up to it goes to the first, and its jump the second.
            drift = np.searchsorted(grid, points)
            jump = np.maximum(drift, np.searchsorted(grid, points, side="right") - 1)
            counted = self.cells(grid, stratum).index >= 0
            found.append(np.where(counted, starts[stratum] + np.stack([drift, jump]), -1))
        cells = np.hstack(found)

        parts = list(self._chunks(draws))
        streams = dict(zip((part.start for part in parts), rng.spawn(len(parts)), strict=True))

        paths = np.empty((draws.sizes["sample"], starts[-1], columns), np.float32)

        def fill(part: slice) -> None:
            values = self._evaluate(draws.isel(sample=part), *self._base)
            steps = np.zeros((len(values[0]), starts[-1], values[0].shape[1]))
            draw_steps(tuple(map(as_doubles, values)), self.sets, cells, steps, streams[part.start])
            if columns < steps.shape[2]:
                steps = steps @ (np.arange(steps.shape[2])[:, None] % columns == np.arange(columns))
            for first, last in pairwise(starts):
                paths[part, first:last] = steps[:, first:last].cumsum(axis=1)

        run_all(fill, parts, "Drawing curves")
        return paths

    def _chunks(self, draws: xr.Dataset) -> Iterator[slice]:
        numbers = 16 * (len(self.sets.piece) + len(self.sets.stop)) + 4096
        return chunks(draws.sizes["sample"], numbers)

    def _arguments(self, draws: xr.Dataset) -> Iterator[tuple]:
        """The kernel's arguments, one draw at a time."""
        for values in zip(*self._evaluate(draws, *self._base), strict=True):
            yield kernel_arguments(values, self.sets)

    def _each(self, work: Callable[..., Any], draws: xr.Dataset) -> np.ndarray:
        """Stack ``work(*arguments)`` over the draws."""

        def some(part: slice) -> list[Any]:
            return [work(*each) for each in self._arguments(draws.isel(sample=part))]

        return np.concatenate(run_all(some, self._chunks(draws), "Weighing the draws"))
