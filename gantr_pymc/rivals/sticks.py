"""Coordinates in which NUTS can sample stick-breaking weights."""

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from gantr_pymc.core.graphs import Tensor


class StickQuantiles(Transform):
    """Maps ``pm.StickBreakingWeights`` to the logits of the breaks' prior quantiles.

    These are independent of each other and of the concentration alpha. Under PyMC's simplex
    transform the coordinates form a random walk whose steps grow as 1 / alpha, which is a funnel.
    """

    name = "quantiles"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        left = pt.log(pt.cumsum(value[..., ::-1], axis=-1)[..., ::-1])
        return pt.log(pt.expm1(_alpha(inputs) * (left[..., :-1] - left[..., 1:])))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        kept = _log_kept(value, inputs)
        left, one = pt.exp(pt.cumsum(kept, axis=-1)), pt.ones_like(value[..., :1])
        broken = pt.concatenate([-pt.expm1(kept), one], axis=-1)
        return pt.concatenate([one, left], axis=-1) * broken

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        left = pt.cumsum(_log_kept(value, inputs), axis=-1)
        return (left + pt.log(pt.sigmoid(value) / _alpha(inputs))).sum(axis=-1)


def _alpha(inputs: tuple[Tensor, ...]) -> Tensor:
    *_, alpha, _breaks = inputs
    return alpha


def _log_kept(value: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    """log(1 - v) for each break v ~ Beta(1, alpha)."""
    return pt.log(pt.sigmoid(-value)) / _alpha(inputs)
