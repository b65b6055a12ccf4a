"""Lifetimes that pass through a random number of exponential phases with one rate."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy.special import comb

from gantr_pymc.backend.graphs import Tensor
from gantr_pymc.rivals.layouts import Layout
from gantr_pymc.rivals.phase_op import PhaseSums
from gantr_pymc.rivals.rival import TINY

# Up to this rate times time, the sum over 200 phases stays finite. Nobody lives so long.
_LONGEST = 2000.0


@dataclass(frozen=True)
class Phases:
    """T = origin + Erlang(K, rate), for a random K with a largest value.

    Attributes
    ----------
    origin : scalar tensor
    log_rate : tensor, (row,)
    passing : tensor, (row, phases - 1)
        P(K > k | K >= k), for k = 1, 2, ...
    """

    origin: Tensor
    log_rate: Tensor
    passing: Tensor

    def log_survival(self, at: Layout) -> Tensor:
        return self._log_mean(at, PhaseSums(1.0, 0.0))

    def log_density(self, at: Layout) -> Tensor:
        return self._log_mean(at, PhaseSums(1.0, 1.0)) + at.own(self.log_rate)

    def in_last_phase(self, at: Layout) -> Tensor:
        """The probability that one who is alive at this time has no phase left to enter."""
        return pt.exp(self._log_mean(at, PhaseSums(0.0, 0.0)) - self.log_survival(at))

    def _log_mean(self, at: Layout, sums: PhaseSums) -> Tensor:
        """log(exp(-x) sums(x)), where x is the rate times the time since the origin."""
        x = at.own(pt.exp(self.log_rate)) * pt.maximum(at.time - self.origin, 0)
        row = at.own(pt.arange(self.passing.shape[0])).ravel()
        found = sums(self.passing, row, pt.atleast_2d(pt.minimum(x, _LONGEST), left=False))
        return pt.log(TINY + found.reshape(x.shape)) - x


def negative_binomial(order: int, origin: Tensor, log_rate: Tensor, logit: Tensor) -> Phases:
    """K - 1 counts the failures before ``order`` successes of probability w = sigmoid(logit).

    The infinite mixture needs no truncation. By Laplace transforms it equals a finite one, of
    1 + Binomial(order - 1, 1 - w) phases at w times the rate. Order one gives geometric weights.
    """
    log_success, log_failure = -pt.softplus(-logit), -pt.softplus(logit)
    n = np.arange(float(order))
    logs = np.log(comb(order - 1, n)) + n * log_failure[:, None] + n[::-1] * log_success[:, None]
    reaching = pt.dot(pt.exp(logs), np.tri(order))
    return Phases(origin, log_rate + log_success, reaching[:, 1:] / (1e-150 + reaching[:, :-1]))
