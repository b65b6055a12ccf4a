"""Lifetimes that pass through a random number of exponential phases with one rate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from scipy.special import comb, gammaln

from gantr_pymc.backend.graphs import Tensor
from gantr_pymc.rivals.rival import TINY


@dataclass(frozen=True)
class Phases:
    """T = origin + Erlang(K, rate), where K is at most ``count``.

    Attributes
    ----------
    count : int
    origin : scalar tensor
    log_rate : tensor, (row,)
    weights : tensor, (row, count) or (count,)
        P(K = 1), ..., P(K = count).
    """

    count: int
    origin: Tensor
    log_rate: Tensor
    weights: Tensor

    def log_survival(self, row: Tensor, time: Tensor) -> Tensor:
        return pt.log(TINY + self._mix(self._reaching, row, time))

    def log_density(self, row: Tensor, time: Tensor) -> Tensor:
        return pt.log(TINY + self._mix(self.weights, row, time)) + self.log_rate[row]

    def in_last_phase(self, row: Tensor, time: Tensor) -> Tensor:
        """The probability that one who is alive at this time has no phase left to enter."""
        last = self.weights * (np.arange(self.count) == self.count - 1)
        return self._mix(last, row, time) / (TINY + self._mix(self._reaching, row, time))

    @cached_property
    def _reaching(self) -> Tensor:
        """P(K > n) for n = 0, ..., count - 1."""
        return pt.dot(self.weights, np.tri(self.count))

    def _mix(self, values: Tensor, row: Tensor, time: Tensor) -> Tensor:
        """The mean of values[n] over n ~ Poisson(rate t), the number of phases finished."""
        log_mean = (self.log_rate[row] + pt.log(pt.maximum(time - self.origin, TINY)))[:, None]
        n = np.arange(float(self.count))
        poisson = pt.exp(n * log_mean - pt.exp(log_mean) - gammaln(n + 1))
        return pt.dot(poisson, values) if values.ndim == 1 else (poisson * values[row]).sum(axis=1)


def stick_breaking(count: int, origin: Tensor, log_rate: Tensor, logits: Tensor) -> Phases:
    """Phase k is the last with probability sigmoid(logits[..., k]), and phase ``count`` surely."""
    ending = pt.sigmoid(logits)
    reaching = pt.exp(pt.dot(pt.log(pt.sigmoid(-logits)), np.tri(count, count - 1, -1).T))
    ending = pt.concatenate([ending, pt.ones_like(ending[..., :1])], axis=-1)
    return Phases(count, origin, log_rate, reaching * ending)


def negative_binomial(order: int, origin: Tensor, log_rate: Tensor, logit: Tensor) -> Phases:
    """K - 1 counts the failures before ``order`` successes of probability w = sigmoid(logit).

    The endless mixture needs no truncation. By Laplace transforms it equals a finite one, of
    1 + Binomial(order - 1, 1 - w) phases at w times the rate. Order one gives geometric weights.
    """
    log_success, log_failure = pt.log(pt.sigmoid(logit)), pt.log(pt.sigmoid(-logit))
    n = np.arange(float(order))
    ways = np.log(comb(order - 1, n))
    weights = pt.exp(ways + n * log_failure[..., None] + n[::-1] * log_success[..., None])
    return Phases(order, origin, log_rate + log_success, weights)
