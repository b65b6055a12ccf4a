"""Placing the risks' windows: evenly among the events, and then wherever an effect turns sharply.

The evidence is a quick Cox regression whose coefficients follow the windows.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import optimize, stats

from gantr_pymc.backend.batches import end_if_stopped, run_all
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.data import Coding, Outcome, event_counts, event_quantiles
from gantr_pymc.gantr.baseline.bends import Bends
from gantr_pymc.gantr.baseline.pilot import Bins, run_ends, run_totals

# More windows follow an effect more closely, and each is one more latent risk to compute.
_MOST_WINDOWS = 16
# The significance level for a misfit in one run of bins, divided among the effects (Bonferroni).
_MISFIT = 1e-3
# What one more window must gain in log-likelihood, and one of a first jump, to be kept.
_PRICE, _JUMP_PRICE = 3.0, 1.0
# What each column gains from a window by chance, which a first jump must gain besides.
_BY_CHANCE = 0.5
# The scale of an effect's change over one short span, as a share of its trend's.
_WANDER = 0.25
# A gap between peaks is split if it ends so many times later than it starts, and holds such events.
_WIDE_GAP, _GAP_EVENTS = 4.0, 40


@dataclass(frozen=True, eq=False)
class Windows:
    """When each latent risk peaks. With ``at_zero``, the first serves events at time zero alone."""

    peaks: np.ndarray
    at_zero: bool = False

    @classmethod
    def spread(cls, outcome: Outcome, count: int, with_zero: bool) -> Self:
        """``count`` windows spread over the events, and perhaps one more for time zero."""
        later = outcome[outcome.time > 0]
        if not later.events:
            return cls(np.zeros(1))
        # Effects are constant before the first peak, and an error there stays in the whole curve.
        # Peaks are closer at both ends, where a share of the events spans more log time.
        levels = np.sin(np.linspace(0, np.pi / 2, count)) ** 2
        peaks = event_quantiles(later, 0.01 + (0.99 - 0.2 / count) * levels)
        at_zero = with_zero and later.events < outcome.events
        return cls(np.append(0, peaks) if at_zero else peaks, at_zero)

    def filled(self, outcome: Outcome) -> Self:
        """These windows, and one in each wide gap. An effect may be what makes events sparse."""
        first, last = self._later.times[:-1], self._later.times[1:]
        times, counts = event_counts(outcome)
        inside = counts @ ((first < times[:, None]) & (times[:, None] <= last))
        wide = (last > _WIDE_GAP * first) & (inside >= _GAP_EVENTS)
        # At an event, so that on rounded times the new window has some of its own.
        return self.adding([], times[times.searchsorted(np.sqrt(first * last)[wide])].tolist())

    @property
    def _later(self) -> Bends:
        return Bends(self.peaks[int(self.at_zero) :])

    def hats(self, times: np.ndarray) -> np.ndarray:
        """Each risk's weight at these times: (times, risks)."""
        hats = self._later.hats(times)
        return np.column_stack([times == 0, hats * (times > 0)[:, None]]) if self.at_zero else hats

    def shapes(self) -> np.ndarray:
        """The ways in which an effect may move, (shapes, risks): a trend, then span by span."""
        later = self._later.times
        bends = Bends(np.append(later[0], later) if self.at_zero else later)
        logs, ranks = bends.logs - bends.logs[0], np.searchsorted(np.unique(later), bends.times)
        # Mostly in log time, as between Weibull curves, and partly in the events' rank.
        trend = (3 * logs / logs[-1] + ranks / ranks[-1]) / 4 if ranks[-1] else np.zeros(len(logs))
        return np.vstack([trend, _WANDER * bends.walk(onset=False).T])

    def adding(self, jumps: list[float], bend: list[float]) -> Self:
        """These windows, with two more at each of ``jumps`` and one at ``bend``."""
        later = self._later.with_jumps(jumps).times
        peaks = np.r_[self.peaks[: int(self.at_zero)], later, np.setdiff1d(bend, later)]
        return type(self)(np.sort(peaks), self.at_zero)


class Cox:
    """Cox regression on bins, by stratum, with a coefficient for each window.

    Attributes
    ----------
    slopes : (p, windows)
        In the coordinates of `Coding.root`.
    exposure : (strata, bins)
        The time at risk, weighted by the subjects' relative risks.
    log_likelihood : float
        The log partial likelihood at its mode, with a weak penalty.
    """

    slopes: np.ndarray

    def __init__(
        self,
        bins: Bins,
        centred: np.ndarray,
        shifts: np.ndarray | None,
        coding: Coding,
        windows: Windows,
        coarser: Cox | None = None,
    ) -> None:
        self._shifts = shifts
        self.bins, self.coding, self.windows = bins, coding, windows
        self._centred, self._hats = centred, windows.hats(bins.middles)
        self._columns, self._weights = centred @ coding.root, bins.outcome.weights[bins.rows]
        # Standard normal priors on the mean coefficient, and on its change at each window.
        size = len(windows.peaks)
        changes = np.diff(np.eye(size))
        self._penalty = changes @ changes.T + size**-2
        # The optimiser moves in coordinates in which the information is roughly the identity.
        information = self._hats.T * bins.events.sum(axis=0) @ self._hats + self._penalty
        self._axes = np.linalg.inv(np.linalg.cholesky(information))
        # This takes the unit of time out of the loss, and so out of the optimiser's stopping rule.
        self._offset = -self._weights.sum() * np.log(bins.outcome.exposure)
        self._event_hats, self._event_columns = self._hats[bins.places], self._columns[bins.rows]
        point, self.log_likelihood = np.zeros(centred.shape[1] * len(windows.peaks)), 0.0
        if coarser:
            slopes = coarser.slopes @ coarser.windows.hats(windows.peaks).T
            point = np.linalg.solve(self._axes.T, slopes.T).T.ravel()
        if len(point):
            limits = {"maxcor": 30, "ftol": 1e-12, "gtol": 1e-3, "maxiter": 200}
            end = optimize.minimize(self._loss, point, jac=True, method="L-BFGS-B", options=limits)
            point, self.log_likelihood = end.x, -end.fun
        self.slopes, self._rates = self._rates_at(point)
        self.exposure = self._mixed(self._rates)

    def shares(self) -> np.ndarray:
        """Each window's share of the information on each direction: (directions, risks)."""
        information = self.residuals()[1].T @ self._hats + 1e-9
        pooled = (self.coding.group[:, None] == self.coding.group) @ information
        return pooled / pooled.sum(axis=1, keepdims=True)

    def refined(self, proportional: Cox) -> Cox:
        """This fit, with more windows for as long as some effect is clearly off in some run.

        An effect that is not ``proportional`` may also have set in or ended at once, so the ends of
        that fit's worst run are first tried as jumps, together.
        """
        best = self
        if (run := proportional._worst_run()) is not None:
            price = _JUMP_PRICE + _BY_CHANCE * len(self.slopes)
            best = self._best_of(self._jumps(run)[-1:], price)
        while (run := best._worst_run()) is not None:
            middle = [self.bins.ends[(run[0] + run[1] - 1) // 2]]
            best, last = best._best_of([([], middle), *self._jumps(run)], _PRICE), best
            if best is last:
                break
        return best

    def _jumps(self, run: tuple[int, int]) -> list[tuple[list, list]]:
        ends = [self.bins.ends[at - 1] for at in run if 1 < at < len(self.bins.ends)]
        singly: list[tuple[list, list]] = [([end], []) for end in ends]
        return [*singly, (ends, [])] if len(ends) > 1 else singly

    def _best_of(self, choices: list[tuple[list, list]], price: float) -> Cox:
        """This fit or one with any of these further windows, which each cost ``price``."""
        finer = (self.windows.adding(*choice) for choice in choices)
        finer = (x for x in finer if len(self.windows.peaks) < len(x.peaks) <= _MOST_WINDOWS)
        # Between two rounded times a risk has no event, and would only blur its neighbours.
        times = event_counts(self.bins.outcome)[0]
        finer = (x for x in finer if x.hats(times).max(axis=0).min() > 1e-6)
        fit = partial(Cox, self.bins, self._centred, self._shifts, self.coding, coarser=self)
        fits = [self, *run_all(fit, finer, "Placing windows")]
        return max(fits, key=lambda each: each.log_likelihood - price * len(each.windows.peaks))

    def _worst_run(self) -> tuple[int, int] | None:
        """The run of bins whose summed Schoenfeld residuals most exceed their chi-squared limit."""
        residuals, variances = (each[1:] for each in self.residuals())
        groups, (first, last) = np.unique(self.coding.group), run_ends(len(residuals))
        worst, run = 1.0, None
        for group in groups:
            own = self.coding.group == group
            # The addend keeps a few close events in a rare level from counting as evidence.
            variance = run_totals(variances[:, own].mean(axis=1)) + 2 / own.sum()
            misfit = (run_totals(residuals[:, own]) ** 2).sum(axis=1) / variance
            misfit /= stats.chi2.isf(_MISFIT / len(groups), own.sum())
            if misfit[at := misfit.argmax()] > worst:
                worst, run = misfit[at], (first[at] + 1, last[at] + 1)
        return run

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Schoenfeld's residuals and their variances, both (bins, directions)."""
        bins, found = self.bins, []
        for direction in self.coding.directions.T:
            values = (self._centred @ direction)[:, None]
            mean, square = (self._mixed(self._rates * values**k) / self.exposure for k in (1, 2))
            at_events = self._weights * values[bins.rows, 0]
            observed = np.bincount(bins.places, at_events, len(bins.ends))
            spread = np.maximum(square - mean**2, 0)
            found.append([observed - (bins.events * mean).sum(0), (bins.events * spread).sum(0)])
        residuals, variances = np.transpose(found, (1, 2, 0))
        return residuals, variances

    def _rates_at(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = point.reshape(self._columns.shape[1], len(self._axes)) @ self._axes
        logs = self._columns @ slopes
        if self._shifts is not None:
            logs += self._shifts[:, None]
        return slopes, fast_exp(np.clip(logs, -30, 30, out=logs))

    def _mixed(self, values: np.ndarray) -> np.ndarray:
        return (self.bins.exposure(values) * self._hats).sum(axis=-1) + 1e-100

    def _loss(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative penalised log partial likelihood, and its gradient."""
        end_if_stopped()
        bins, (slopes, rates) = self.bins, self._rates_at(point)
        exposure = np.maximum(self._mixed(rates), 1e-100)
        own = rates.take(bins.rows, axis=0) * self._event_hats
        hazards = own @ np.ones(len(self._axes))
        value = self._weights @ np.log(hazards) - (bins.events * np.log(exposure)).sum()
        rates *= bins.accumulated((bins.events / exposure)[..., None] * self._hats)
        own *= (self._weights / hazards)[:, None]
        penalty_gradient = slopes @ self._penalty
        gradient = penalty_gradient + self._columns.T @ rates - self._event_columns.T @ own
        loss = (slopes * penalty_gradient).sum() / 2 - value + self._offset
        return loss, (gradient @ self._axes.T).ravel()
