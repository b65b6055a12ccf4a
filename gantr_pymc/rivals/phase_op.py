"""The PyTensor Op over the kernel of Erlang mixtures."""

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
from gantr_pymc.kernel.phases import phase_slopes, phase_sums

_MATRIX = numba.float64[:, ::1]
_ARGUMENTS = (_MATRIX, numba.int64[::1], _MATRIX, numba.float64, numba.float64)


class _PhaseOp(Op):
    """Its inputs are `Phases.passing`, each item's row, and one or two matrices (item, time)."""

    __props__ = ("level", "slope")

    def __init__(self, level: float, slope: float) -> None:
        self.level, self.slope = level, slope

    def link(self) -> tuple[Any, Any]:
        """Load the kernels, which compiled graphs call by name."""
        return by_name(phase_sums, _ARGUMENTS), by_name(phase_slopes, (*_ARGUMENTS, _MATRIX))

    def _run(self, kernel: Callable, passing: Any, row: Any, x: Any, *outer: Any) -> Any:
        row, more = np.require(row, np.int64, ["C", "W", "E"]), map(as_doubles, outer)
        return kernel(as_doubles(passing), row, as_doubles(x), self.level, self.slope, *more)


class PhaseSums(_PhaseOp):
    """`kernel.phases.phase_sums`, with a gradient."""

    gufunc_signature = "(r,k),(i),(i,t)->(i,t)"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [inputs[2].type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self._run(phase_sums, *inputs)

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[2]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [True]]

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        d_passing, d_x = _PhaseGradient(self.level, self.slope)(*inputs, cotangents[0])
        return [d_passing, disconnected_type(), d_x]


class _PhaseGradient(_PhaseOp):
    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [inputs[0].type(), inputs[2].type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = self._run(phase_slopes, *inputs)

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[0], shapes[2]]


@for_numba(_PhaseOp)
def _for_numba(op: _PhaseOp) -> Callable[..., Any]:
    (sums, slopes), level, slope, packed = op.link(), op.level, op.slope, np.ascontiguousarray

    def forward(passing: Any, row: Any, x: Any) -> Any:
        return sums((packed(passing), packed(row), packed(x), np.float64(level), np.float64(slope)))

    def backward(passing: Any, row: Any, x: Any, outer: Any) -> Any:
        numbers = np.float64(level), np.float64(slope)
        return slopes((packed(passing), packed(row), packed(x), *numbers, packed(outer)))

    return forward if isinstance(op, PhaseSums) else backward


@for_jax(PhaseSums)
def _for_jax(op: PhaseSums) -> Callable[..., Any]:
    def sums(passing: Any, row: Any, x: Any) -> Any:
        found = 1 + 0 * x
        for n in reversed(range(passing.shape[1])):
            chance = passing[row, n, None]
            found = op.level - op.slope * chance + chance / (n + 1) * x * found
        return found

    return sums
