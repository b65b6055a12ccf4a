"""Events that are only known to lie in intervals. Their model-free estimate is Turnbull's."""

import numpy as np
from scipy.ndimage import minimum_filter1d

from gantr_pymc.data import Turnbull
from gantr_pymc.outcomes.metrics import HeldOut, Metric, interval_terms
from gantr_pymc.outcomes.survival import Kind
from gantr_pymc.plots.curves import ModelFree

# For the check of a fit. More rounds of EM give a rougher curve, and more times a noisier one.
_ROUNDS, _TIMES = 300, 41


class IntervalCensored(Kind):
    """``Interval(left, right)``."""

    has_risk_sets = False
    estimators = "Turnbull", "Turnbull"

    def model_free(self, given: float | None) -> ModelFree:
        """Between two bounds the estimate may fall anywhere, so it is drawn straight."""
        estimate, start = Turnbull(self.outcome), given or self.outcome.origin
        level = np.interp(start, estimate.times, estimate.survival) if start > 0 else 1
        return ModelFree(estimate.times, estimate.survival / max(level, 1e-9), "default")

    def checked_times(self, given: float | None) -> np.ndarray:
        """Quantiles of the bounds."""
        bounds, weights = self._bounds()
        levels = (np.arange(_TIMES) + 0.5) / _TIMES
        weights = weights * (bounds > (given or 0))
        return np.quantile(bounds, levels, weights=weights, method="inverted_cdf")

    def rising_estimate(
        self, given: float | None, times: np.ndarray, fitted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """It is a local mean, over as many bounds as balance its bias against its variance."""
        outcome, estimate = self.outcome, Turnbull(self.outcome, _ROUNDS)
        plain = 1 - estimate.at(times) / (estimate.at(given) if given else 1)
        visits = float(outcome.weights @ (1 + (outcome.left > 0) * outcome.interval_censored))
        each, places = min(visits / len(times), outcome.events), np.arange(len(times))
        [chance], apart = fitted, np.abs(np.subtract.outer(places, places))
        sizes = np.minimum(each * (apart + 0.5), outcome.headcount)
        errors = (chance * (1 - chance) + 1 / each) / sizes + np.subtract.outer(chance, chance) ** 2
        return plain[None], super().rising_estimate(given, times, fitted)[1] + errors.min(axis=0)

    def lasting(self, gaps: np.ndarray) -> np.ndarray:
        """Turnbull's estimate is wild at the edge of a cluster of visits."""
        return minimum_filter1d(gaps, 3)

    def why_no_brier(self, by_row: bool) -> str:
        return "with intervals: it needs each subject's state at every time"

    def scores(self, held: HeldOut, rows: np.ndarray) -> dict[str, Metric]:
        terms = interval_terms(self.outcome, held.survival, held.times)
        return {"log_score": Metric.mean(terms[rows], self.outcome.weights[rows])}

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        outcome = self.outcome
        weights = np.append(outcome.weights, outcome.weights * outcome.interval_censored)
        return np.append(outcome.left, outcome.time), weights
