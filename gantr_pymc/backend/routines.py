"""Compiled routines that take the place of some of PyTensor's, once a graph is final.

PyTensor's exp, log and the like go number by number, and its matrix product takes seconds to
compile.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from scipy import special

from gantr_pymc.backend import elementary
from gantr_pymc.backend.dispatch import for_numba
from gantr_pymc.backend.jit import compiled
from gantr_pymc.backend.linking import by_name

_MATRIX, _MANY = numba.float64[:, :], 20_000
_FUNCTIONS: dict[str, tuple[int, Any]] = {
    "exp": (elementary.EXP, np.exp),
    "log": (elementary.LOG, np.log),
    "expm1": (elementary.EXPM1, np.expm1),
    "erfc": (elementary.ERFC, special.erfc),
}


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


def fast(name: str, values: np.ndarray) -> np.ndarray:
    """exp, log, expm1 or erfc. Few values are not worth loading compiled code for."""
    code, plain = _FUNCTIONS[name]
    if values.size < _MANY:
        return plain(values)
    # NumPy asks for huge pages and Numba does not, which makes its large arrays slow to fill.
    found = elementary.apply(code, as_doubles(values).ravel(), np.empty(values.size))
    return found.reshape(values.shape)


fast_exp = partial(fast, "exp")


def link_routines() -> tuple[Any, Any]:
    """Load the routines, which compiled graphs call by name."""
    product = by_name(_product, (_MATRIX,) * 2)
    return product, by_name(elementary.apply, (numba.intp, *[numba.float64[::1]] * 2))


class _Routine(Op):
    """A product, or one of the functions that are `fast`. It has no gradient."""

    __props__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def make_node(self, *inputs: Any) -> Apply:
        like = Dot()(*inputs) if self.name == "product" else inputs[0]
        return Apply(self, inputs, [like.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        if self.name == "product":
            outputs[0][0] = inputs[0] @ inputs[1]
        else:
            outputs[0][0] = fast(self.name, inputs[0])


@for_numba(_Routine)
def _for_numba(op: _Routine) -> Callable[..., Any]:
    product, function = link_routines()
    code = 0 if op.name == "product" else _FUNCTIONS[op.name][0]

    def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return product((left, right))

    def apply(values: np.ndarray) -> np.ndarray:
        flat = np.ascontiguousarray(values).ravel()
        return function((np.intp(code), flat, np.empty(len(flat)))).reshape(values.shape)

    return multiply if op.name == "product" else apply


_exp, _log = _Routine("exp"), _Routine("log")


def _softplus(x: Any) -> Any:
    small = _exp(-abs(x))
    rounded = 1.0 + small
    return pt.maximum(x, 0.0) + _log(rounded) + (small - (rounded - 1.0)) / rounded


_ELEMENTARY: dict[Any, Any] = {
    ps.exp: _exp,
    ps.log: _log,
    ps.expm1: _Routine("expm1"),
    ps.erfc: _Routine("erfc"),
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


#: The rewrite, and its place after those that simplify a graph and before those that fuse loops.
USE_ROUTINES = dfs_rewriter(_replace), 48.7
