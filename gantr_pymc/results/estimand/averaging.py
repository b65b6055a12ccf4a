"""The average curve of a population: one rule for every table, plot and check.

A population's hazard is the mean hazard of its members who are still at risk. If all enter at the
origin and never change, its curve is then the mean of theirs. Otherwise see `cohorts`.

The training subjects are a sample, so each draw weighs them anew by the Bayesian bootstrap of
Rubin (1981).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks, thin
from gantr_pymc.data import Rows, Sample, distinct_rows
from gantr_pymc.outcomes.curves import StateCurves
from gantr_pymc.results.estimand.cohorts import Cohort
from gantr_pymc.results.estimand.condensing import condense

# With fewer groups than this, resampling them would say little, and an average is about just those.
_FEWEST_GROUPS = 10
# Past so many values of curves, some of a cohort's members stand for all in most of the draws.
_LITTLE_WORK, _FEWEST_MEMBERS, _FULL_DRAWS = 5_000_000, 250, 8
# The most bootstrap weights that are kept for reuse.
_MOST_KEPT = 10_000_000


class Average(NamedTuple):
    """Functions that give curves in every draw, (draws, state, time), and at the mode."""

    draws: Callable[[], np.ndarray]
    at_mode: Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False)
class Population:
    """The rows to average over, under each of some settings of their covariates.

    Attributes
    ----------
    variants : list of Rows
    weights : (rows,)
    sample : Sample, optional
        The training rows that these are. Without it they are a user's, and count as fixed.
    moving : bool
        Whether subjects join or leave, so that these are only some of their rows.
    stream : int
        Seeds the bootstrap, so that separate populations get independent weights.
    resampled : (int, ndarray), optional
        The random effect whose groups the bootstrap weighs, which is the coarsest that has enough
        of them, and their Dirichlet parameters.
    """

    variants: list[Rows]
    weights: np.ndarray
    sample: Sample | None = None
    moving: bool = False
    stream: int = 0
    resampled: tuple[int, np.ndarray] | None = None

    @classmethod
    def sampled(cls, sample: Sample, variants: list[Rows], weights: np.ndarray) -> Self:
        """The population that all of a sample's rows came from."""
        sizes = {at: each.sizes for at, each in enumerate(sample.group_traits)}
        groups = () if variants[0].groups is None else variants[0].groups.T
        own = [at for at, codes in enumerate(groups) if codes.min() >= 0 and np.ptp(codes)]
        usable = [at for at in own if len(sizes[at]) >= _FEWEST_GROUPS]
        if not usable:
            return cls(variants, weights, sample)
        at = min(usable, key=lambda at: len(sizes[at]))
        shares = sizes[at].clip(1e-9) / sizes[at].sum()
        # With four fewer than Kish's number, the groups' mean has the variance of Student's t.
        size = max(1 / (shares @ shares) - 4, 2)
        return cls(variants, weights, sample, resampled=(at, shares * size))

    def part(self, rows: np.ndarray) -> Self:
        """The population of some of the rows."""
        part = replace(self, variants=[x[rows] for x in self.variants], weights=self.weights[rows])
        if (whole := self.sample) is None:
            return part
        owner = whole.outcome.owner
        moving = np.count_nonzero(np.isin(owner, owner[rows])) > len(rows)
        # By who is in it, so that a subgroup has one answer however it is asked for.
        stream = int(whole.outcome.counts[rows] @ whole.pooled.inverse[rows]) % 2**63
        return replace(part, sample=whole.subset(rows), moving=bool(moving), stream=stream)

    @cached_property
    def first(self) -> np.ndarray:
        """The position of each subject's first row."""
        return self.sample.first_rows(None) if self.sample else np.arange(len(self.weights))

    def averages(self, curves: StateCurves, times: np.ndarray) -> list[Average]:
        """For each variant, the average of the curves at these times."""
        if curves.refuses_changes and self.changes:
            raise ValueError(curves.refuses_changes)
        if self.sample is None or not self._is_cohort(curves):
            variants = [rows[self.first] for rows in self.variants]
            weights, clustered = self.weights[self.first], self._clusters is not None
            kept, shares = condense(curves, variants, weights, times, exact=clustered)
            # The variants share their weights, which take as long to draw as a few times' curves.
            few = len(variants) > 1 and len(kept) * curves.posterior.count <= _MOST_KEPT
            known: dict[bytes, np.ndarray] = {}

            def weigh(draws: xr.Dataset) -> np.ndarray:
                if (found := known.get(key := draws["sample"].to_numpy().tobytes())) is None:
                    found = self._bootstrap(draws, kept, shares)
                return known.setdefault(key, found) if few else found

            return [_mean_curve(curves, rows[kept], shares, weigh, times) for rows in variants]
        cohorts = (Cohort(curves, self.sample, rows, self.changes, times) for rows in self.variants)
        return [self._cohort_curve(each) for each in cohorts]

    @cached_property
    def changes(self) -> bool:
        """Whether any member has a covariate that changes, and is not set."""
        if self.sample is None or not self.sample.id:
            return False
        kinds, outcome = distinct_rows(*self.variants)[1], self.sample.outcome
        return self.moving or (kinds != kinds[self.first][outcome.owner])[outcome.informative].any()

    def _is_cohort(self, curves: StateCurves) -> bool:
        """Whether the members change, or late entry has selected the healthier."""
        assert self.sample is not None
        outcome = self.sample.outcome
        late = np.ptp(outcome.entry[self.first]) > 0 or outcome.origin > 0
        return self.changes or (late and curves.survives)

    @cached_property
    def _clusters(self) -> np.ndarray | None:
        """Each subject's group, if whole groups are resampled and it has several."""
        if self.resampled is None:
            return None
        codes = cast(np.ndarray, self.variants[0].groups)[self.first, self.resampled[0]]
        return codes if codes.min() >= 0 and np.ptp(codes) else None

    def _bootstrap(self, draws: xr.Dataset, members: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Dirichlet weights, (draws, member), for members that stand for these shares of all."""
        numbers = draws["sample"].to_numpy().tolist()
        if self.sample is None:
            return np.broadcast_to(shares, (len(numbers), len(shares)))
        if (clusters := self._clusters) is None:
            # Kish's effective size, where the user's weights are not counts.
            weights, counts = self.weights[self.first], self.sample.outcome.counts[self.first]
            shapes = shares * weights.sum() ** 2 / (weights**2 / counts).sum()
            streams = (np.random.default_rng([at, self.stream]) for at in numbers)
            found = np.array([each.gamma(shapes) for each in streams])
        else:
            # A group has the same weight in every population, so contrasts stay within groups.
            assert self.resampled is not None
            shapes = self.resampled[1]
            found = np.array([np.random.default_rng(at).gamma(shapes) for at in numbers]) / shapes
            found = found[:, clusters[members]] * shares + 1e-300
        return found / found.sum(axis=1, keepdims=True)

    def _cohort_curve(self, cohort: Cohort) -> Average:
        weights, width = self.weights[self.first], cohort.curves.width(cohort.points)
        posterior = cohort.curves.posterior
        everyone = np.flatnonzero(weights)

        def of_all(draws: xr.Dataset, mean: bool = False) -> np.ndarray:
            return cohort.changes(draws, everyone, weights[None, everyone], mean)

        def in_draws() -> np.ndarray:
            members, shares, correction = everyone, weights[everyone], np.ones(1)
            most = max(
                _LITTLE_WORK // (posterior.count * cohort.curves.cost(cohort.points)),
                _FEWEST_MEMBERS,
            )
            if len(everyone) > 1.5 * most and self._clusters is None:
                # A systematic sample, with the whole in a few draws as a control variate.
                members, shares = cohort.systematic_sample(weights, most)
                few = posterior.draws.isel(sample=thin(posterior.count, _FULL_DRAWS))
                part = cohort.changes(few, members, shares[None]).sum(axis=0)
                whole = of_all(few).sum(axis=0)
                correction = np.divide(whole, part, out=np.ones_like(part), where=part != 0)

            def work(draws: xr.Dataset) -> np.ndarray:
                drawn = self._bootstrap(draws, members, shares / shares.sum())
                return cohort.chain(correction * cohort.changes(draws, members, drawn))

            return posterior.by_draws(work, len(members), 2 * width)

        mode = cast(xr.Dataset, posterior.peak)
        return Average(in_draws, lambda: cohort.chain(of_all(mode, mean=True))[0])


def _mean_curve(
    curves: StateCurves,
    rows: Rows,
    shares: np.ndarray,
    weigh: Callable[[xr.Dataset], np.ndarray],
    times: np.ndarray,
) -> Average:
    width = curves.width(times)

    def work(draws: xr.Dataset) -> Any:
        weights, parts = weigh(draws), chunks(len(rows), draws.sizes["sample"] * width)
        values = partial(curves.values, draws, times=times)
        return sum(_weighted(weights[:, at], values(rows[at])) for at in parts)

    def at_mode() -> Any:
        parts = chunks(len(rows), len(times))
        return sum(_weighted(shares[at], curves.mean(rows[at], times)) for at in parts)

    return Average(lambda: curves.posterior.by_draws(work, len(rows), width), at_mode)


def _weighted(weights: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """The sum over subjects of (..., subject) times (..., subject, state, time)."""
    return (weights[..., None, None, :] @ curves.swapaxes(-3, -2))[..., 0, :]
