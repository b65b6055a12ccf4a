"""The PyTensor Op over the likelihood kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from gantr_pymc.backend.dispatch import for_jax, for_numba
from gantr_pymc.backend.graphs import Tensor, as_data
from gantr_pymc.backend.linking import by_name
from gantr_pymc.backend.routines import as_doubles
from gantr_pymc.kernel.likelihood import log_likelihood
from gantr_pymc.kernel.risk_sets import RiskSets, link_rows

# Rates, scores, increments, densities, profile, alpha and gamma. `RiskSets` follows them.
_CONTINUOUS = 7


class MarginalLogLikelihood(Op):
    """Proposition 1. The outputs are the value, then its derivative for each continuous input."""

    __props__ = ()

    def make_node(self, *inputs: Tensor) -> Apply:
        continuous = [pt.as_tensor(each).astype("float64") for each in inputs[:_CONTINUOUS]]
        sets = [pt.as_tensor(each) for each in inputs[_CONTINUOUS:]]
        outputs = [pt.dscalar(), *(each.type() for each in continuous)]
        return Apply(self, [*continuous, *sets], outputs)

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        for output, result in zip(outputs, _run_kernel(*inputs), strict=True):
            output[0] = result

    def link(self) -> Any:
        """Load the kernel, which compiled graphs call by name."""
        zero = np.zeros(1, int)
        sets = link_rows(zero, zero, zero == 0, zero, zero)
        blanks = [np.zeros((1,) * ndim) for ndim in (2, 3, 2, 2, 2, 0, 0)]
        return by_name(log_likelihood, tuple(map(numba.typeof, kernel_arguments(blanks, sets))))

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [(), *shapes[:_CONTINUOUS]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[at < _CONTINUOUS] * len(node.outputs) for at in range(len(node.inputs))]

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        if all(isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            slopes = [cotangents[0] * slope for slope in outputs[1:]]
        else:  # a second derivative, which must fail rather than leave out the likelihood
            slopes = [grad_not_implemented(self, at, inputs[at]) for at in range(_CONTINUOUS)]
        return slopes + [disconnected_type() for _ in inputs[_CONTINUOUS:]]


def apply_likelihood(continuous: list[Tensor], sets: RiskSets) -> Tensor:
    """The value of Proposition 1, for the kernel's arguments."""
    indices = [as_data(values, f"risk_sets.{name}") for name, values in sets._asdict().items()]
    return MarginalLogLikelihood()(*continuous, *indices)[0]


@for_numba(MarginalLogLikelihood)
def _for_numba(op: MarginalLogLikelihood) -> Callable[..., Any]:
    kernel, packed = op.link(), np.ascontiguousarray

    def likelihood(*inputs: Any) -> tuple[np.ndarray, ...]:
        rates, scores, increments, densities, profile, alpha, gamma = inputs[:_CONTINUOUS]
        arrays = packed(rates), packed(scores), packed(increments), packed(densities)
        sets = RiskSets(*inputs[_CONTINUOUS:])
        found = kernel((*arrays, packed(profile), alpha.item(), gamma.item(), sets))
        return (np.asarray(found[0]), *found[1:6], np.asarray(found[6]), np.asarray(found[7]))

    return likelihood


@for_jax(MarginalLogLikelihood)
def _for_jax(op: MarginalLogLikelihood) -> Callable[..., Any]:
    """The same kernel, called back from JAX."""
    import jax

    def call(*inputs: Any) -> tuple[Any, ...]:
        shapes = [(), *map(np.shape, inputs[:_CONTINUOUS])]
        results = tuple(jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes)
        return jax.pure_callback(_run_kernel, results, *inputs, vmap_method="sequential")

    def forward(*inputs: Any) -> tuple[Any, Any]:
        found = call(*inputs)
        return found, found[1:]

    def backward(slopes: Any, cotangents: Any) -> tuple[Any, ...]:
        return (*(cotangents[0] * slope for slope in slopes), *[None] * len(RiskSets._fields))

    likelihood = jax.custom_vjp(call)
    likelihood.defvjp(forward, backward)
    return lambda *inputs: likelihood(*inputs)


def _run_kernel(*inputs: Any) -> tuple[np.ndarray, ...]:
    arrays = [np.require(each, requirements=["W", "E"]) for each in inputs]
    return tuple(map(np.asarray, log_likelihood(*_arguments(arrays))))


def _arguments(inputs: list[np.ndarray]) -> tuple:
    return kernel_arguments(inputs[:_CONTINUOUS], RiskSets(*inputs[_CONTINUOUS:]))


def kernel_arguments(values: Sequence[ArrayLike], sets: RiskSets) -> tuple:
    """The values of `kernel_arrays`, alpha and gamma, in the types that the kernel is built for."""
    *arrays, alpha, gamma = map(as_doubles, values)
    return (*arrays, alpha.item(), gamma.item(), sets)
