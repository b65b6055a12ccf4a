"""The PyTensor Op over the centre's kernel. Gathers would compile and run far more slowly."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from gantr_pymc.backend.dispatch import for_jax, for_numba
from gantr_pymc.backend.graphs import Tensor
from gantr_pymc.backend.linking import by_name
from gantr_pymc.backend.routines import as_doubles
from gantr_pymc.kernel.centre import cumulative_hazards, cumulative_slopes

_MATRIX = numba.float64[:, ::1]
_ARGUMENTS = (_MATRIX, _MATRIX, _MATRIX, numba.int64[:, ::1], _MATRIX)


class _CentreOp(Op):
    __props__ = ()

    def link(self) -> tuple[Any, Any]:
        """Load the kernels, which compiled graphs call by name."""
        backward = by_name(cumulative_slopes, (*_ARGUMENTS, _MATRIX))
        return by_name(cumulative_hazards, _ARGUMENTS), backward

    def _run(self, kernel: Callable, inputs: list[np.ndarray]) -> Any:
        place = np.require(inputs[3], np.int64, ["C", "W", "E"])
        return kernel(*map(as_doubles, inputs[:3]), place, *map(as_doubles, inputs[4:]))


class CumulativeHazards(_CentreOp):
    """`kernel.centre.cumulative_hazards`, with a gradient."""

    gufunc_signature = "(r,n),(s,r),(s,r),(k,n),(k,n)->(k,n)"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [inputs[4].type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self._run(cumulative_hazards, inputs)

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[4]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[at < 3] for at in range(5)]

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        slopes: Any = _CentreGradient()(*inputs, cotangents[0])
        return [*slopes, disconnected_type(), disconnected_type()]


class _CentreGradient(_CentreOp):
    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [each.type() for each in inputs[:3]])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        for output, slope in zip(outputs, self._run(cumulative_slopes, inputs), strict=True):
            output[0] = slope

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes[:3]


@for_numba(_CentreOp)
def _for_numba(op: _CentreOp) -> Callable[..., Any]:
    (values, derivatives), packed = op.link(), np.ascontiguousarray

    def forward(rates: Any, totals: Any, slopes: Any, place: Any, share: Any) -> Any:
        return values((packed(rates), packed(totals), packed(slopes), packed(place), packed(share)))

    def backward(rates: Any, totals: Any, slopes: Any, place: Any, share: Any, outer: Any) -> Any:
        first = packed(rates), packed(totals), packed(slopes)
        return derivatives((*first, packed(place), packed(share), packed(outer)))

    return forward if isinstance(op, CumulativeHazards) else backward


@for_jax(CumulativeHazards)
def _for_jax(op: CumulativeHazards) -> Callable[..., Any]:
    def gathered(rates: Any, totals: Any, slopes: Any, place: Any, share: Any) -> Any:
        return (rates.T * (totals[place] + share[..., None] * slopes[place])).sum(axis=2)

    return gathered
