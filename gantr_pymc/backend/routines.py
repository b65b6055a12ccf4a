"""Compiled routines that take the place of some of PyTensor's, once a graph is final.

PyTensor's exp and log go number by number, and its matrix product takes seconds to compile.
"""

from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.polynomial import chebyshev
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from scipy import special

from gantr_pymc.backend.linking import SOURCE, by_name
from gantr_pymc.kernel.compiling import compiled
from gantr_pymc.kernel.elementary import exp_or_log

_MATRIX, _MANY, _BLOCK = numba.float64[:, :], 20_000, 512
_CHEBYSHEV = chebyshev.chebinterpolate(lambda y: special.erfcx(6 / (y + 1) - 3) * 2 / (y + 1), 19)
_ERFCX = chebyshev.cheb2poly(_CHEBYSHEV)[::-1].copy()


@compiled
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix that is the transpose of a contiguous one is not copied."""
    if left.strides[0] < left.strides[1]:
        turned = np.ascontiguousarray(left.T).T
        if right.strides[0] < right.strides[1]:
            return np.dot(turned, np.ascontiguousarray(right.T).T)
        return np.dot(turned, np.ascontiguousarray(right))
    if right.strides[0] < right.strides[1]:
        return np.dot(np.ascontiguousarray(left), np.ascontiguousarray(right.T).T)
    return np.dot(np.ascontiguousarray(left), np.ascontiguousarray(right))


def as_doubles(values: Any) -> np.ndarray:
    """In the one layout that the kernel is compiled for, and copied only if they must be."""
    return np.require(values, float, ["C", "W", "E"])


def fast_exp(values: np.ndarray, *, inverse: bool = False) -> np.ndarray:
    """np.exp, or with ``inverse`` np.log. Few values are not worth loading compiled code for."""
    if values.size < _MANY:
        return np.log(values) if inverse else np.exp(values)
    return exp_or_log(as_doubles(values).ravel(), inverse).reshape(values.shape)


def fast_erfc(values: np.ndarray) -> np.ndarray:
    """SciPy's erfc to twelve digits, and several times as quickly."""
    if values.size < _MANY:
        return special.erfc(values)
    flat = as_doubles(values).ravel()
    found = exp_or_log(-flat * flat, False)
    _scale_tails(flat, found, _ERFCX)
    return found.reshape(values.shape)


@compiled
def _scale_tails(x: np.ndarray, found: np.ndarray, series: np.ndarray) -> None:
    """From exp(-x^2) to erfc(x), by a polynomial in t = 3 / (3 + |x|) for erfcx(|x|) / t."""
    # In blocks, with the series outermost, so that each loop takes several numbers at a time.
    shifted, total = np.empty(_BLOCK), np.empty(_BLOCK)
    for first in range(0, len(x), _BLOCK):
        some, own = x[first : first + _BLOCK], found[first : first + _BLOCK]
        for at in range(len(some)):
            shifted[at], total[at] = 6.0 / (3.0 + abs(some[at])) - 1.0, 0.0
        for coefficient in series:
            for at in range(len(some)):
                total[at] = total[at] * shifted[at] + coefficient
        for at in range(len(some)):
            tail = own[at] * (shifted[at] + 1.0) / 2.0 * total[at]
            own[at] = tail if some[at] >= 0.0 else 2.0 - tail


def link_routines() -> tuple[Any, Any]:
    """Load the routines, which compiled graphs call by name."""
    product = by_name(_product, (_MATRIX,) * 2)
    return product, by_name(exp_or_log, (numba.float64[::1], numba.boolean))


class _Routine(Op):
    """A product, an exp or a log, or outside compiled code an erfc. It has no gradient."""

    __props__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def make_node(self, *inputs: Any) -> Apply:
        like = Dot()(*inputs) if self.name == "product" else inputs[0]
        return Apply(self, inputs, [like.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        if self.name == "product":
            outputs[0][0] = inputs[0] @ inputs[1]
        elif self.name == "erfc":
            outputs[0][0] = fast_erfc(inputs[0])
        else:
            outputs[0][0] = fast_exp(inputs[0], inverse=self.name == "log")


@register_funcify_default_op_cache_key(_Routine)
def _for_numba(op: _Routine, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    (product, elementary), inverse = link_routines(), op.name == "log"

    def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return product((left, right))

    def apply(values: np.ndarray) -> np.ndarray:
        return elementary((np.ascontiguousarray(values).ravel(), inverse)).reshape(values.shape)

    return numba_njit(multiply if op.name == "product" else apply), SOURCE


_exp, _log = _Routine("exp"), _Routine("log")


def _softplus(x: Any) -> Any:
    small = _exp(-abs(x))
    rounded = 1.0 + small
    return pt.maximum(x, 0.0) + _log(rounded) + (small - (rounded - 1.0)) / rounded


_ELEMENTARY: dict[Any, Any] = {
    ps.exp: _exp,
    ps.log: _log,
    ps.sigmoid: lambda x: 1.0 / (1.0 + _exp(-x)),
    ps.softplus: _softplus,
}


@node_rewriter([Dot, Elemwise])
def _replace(graph: Any, node: Apply) -> list[Any] | None:
    if any(each.dtype != "float64" for each in node.inputs):
        return None
    if isinstance(node.op, Dot):
        return [_Routine("product")(*node.inputs)]
    if node.op.scalar_op in _ELEMENTARY and not all(node.inputs[0].type.broadcastable):
        return [_ELEMENTARY[node.op.scalar_op](*node.inputs)]
    return None


@node_rewriter([Elemwise])
def _replace_erfc(graph: Any, node: Apply) -> list[Any] | None:
    found = node.op.scalar_op == ps.erfc and node.inputs[0].dtype == "float64"
    return [_Routine("erfc")(*node.inputs)] if found else None


#: For graphs that run on NumPy.
USE_ERFC = dfs_rewriter(_replace_erfc)
#: The rewrite, and its place after those that simplify a graph and before those that fuse loops.
USE_ROUTINES = dfs_rewriter(_replace), 48.7
