"""A key for a graph, by which its compiled code is found again.

The key is a hash of the graph's pickle, so it holds the whole state of each Op, and not only what
the Op compares by. A pickle names classes and functions, and leaves out their code. That is enough
for those of this package and of `cache.LIBRARIES`, which `cache.INSTALLATION` pins down. A graph
that holds any other has no key.
"""

import hashlib
import io
import pickle
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import pytensor
from pytensor.graph.basic import Constant, NominalVariable, Variable
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.misc.frozendict import frozendict

from gantr_pymc.backend.cache import LIBRARIES
from gantr_pymc.backend.graphs import Tensor

_PINNED = {*LIBRARIES, "builtins", "collections", "copyreg", "gantr_pymc"}
# PyTensor's settings that decide the gradient's graph, or how it is rewritten.
_SETTINGS = ("optimizer", "optimizer_including", "optimizer_excluding", "cast_policy")
# Where an OpFromGraph remembers the gradients that it has worked out from the rest of its state.
_MEMOS = {"_lop_op_cache", "_rop_op_cache", "_frozen_lop", "_frozen_rop"}


def digest(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> str | None:
    """A hash of all that the graph and its gradient compute, if one can be vouched for."""
    stream = io.BytesIO()
    writer = _Writer(stream)
    writer.fast = True  # or the bytes would depend on which equal objects are the same one
    settings = [getattr(pytensor.config, name) for name in _SETTINGS]
    try:
        writer.dump((settings, _describe(outputs, inputs)))
    except Exception:  # an object that cannot be pickled may raise anything
        return None
    return hashlib.sha256(stream.getvalue()).hexdigest()


def is_pinned(output: Tensor) -> bool:
    """Whether a graph has a key, and so holds no code of a user's."""
    leaves = [each for each in graph_inputs([output]) if not isinstance(each, Constant)]
    return digest([output], leaves) is not None


def _describe(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Any]:
    """The graph's steps in order, with each variable named by its place."""
    places: dict[Tensor, Any] = {each: at for at, each in enumerate(inputs)}

    def named(each: Tensor) -> Any:
        if isinstance(each, NominalVariable):  # an inner graph's input, which has a number
            return each.type, each.id, places.get(each)
        return (each.type, each.data) if isinstance(each, Constant) else places[each]

    steps: list[Any] = [each.type for each in inputs]
    for node in toposort(outputs, inputs):
        steps.append((node.op, [*map(named, node.inputs)], [x.type for x in node.outputs]))
        places |= {each: (len(steps), at) for at, each in enumerate(node.outputs)}
    return [*steps, *map(named, outputs)]


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Variable):
            return tuple, (_describe([value], []),)
        is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
        owner = value if is_code else type(value)
        if owner.__module__.partition(".")[0] not in _PINNED:
            raise pickle.PicklingError
        if type(value) is np.ndarray and not value.dtype.hasobject:
            contents = hashlib.sha256(value.tobytes()).digest()
            return tuple, ((value.dtype.str, value.shape, contents),)
        if isinstance(value, AbstractFunctionGraph):
            return tuple, (_describe(value.outputs, value.inputs),)
        if isinstance(value, Op):  # one that wraps a user's function would pickle as its bare name
            state: Any = value.__getstate__() or {}
            return tuple, ((type(value), [x for x in sorted(state.items()) if x[0] not in _MEMOS]),)
        if isinstance(value, frozendict):
            return tuple, (sorted(value.items()),)
        return NotImplemented
