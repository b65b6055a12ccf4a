"""A name for a graph, by which its compiled code is found again."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from importlib.metadata import version
from types import FunctionType
from typing import Any

import numpy as np
import pytensor
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.misc.frozendict import frozendict

from gantr_pymc.backend.graphs import Tensor
from gantr_pymc.backend.linking import SOURCE

# Whose code a name alone pins down, given these versions and this package's own source.
_LIBRARIES = ("numba", "numpy", "pymc", "pytensor", "scipy")
_CODE = SOURCE, [version(name) for name in _LIBRARIES]
_KNOWN = {*_LIBRARIES, "builtins", "gantr_pymc"}
_SETTINGS = ("optimizer", "optimizer_including", "optimizer_excluding", "cast_policy")
# Other code is told apart by its place in memory, which this keeps from being reused.
_FOREIGN: dict[int, Any] = {}


def digest(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[str, bool]:
    """A hash of all that the graph computes, and whether it means the same in other processes."""
    stream = io.BytesIO()
    writer = _Writer(stream)
    writer.fast = True  # or the bytes would depend on which equal objects are the same one
    settings = [getattr(pytensor.config, name) for name in _SETTINGS]
    writer.dump((_CODE, settings, _describe(outputs, inputs)))
    return hashlib.sha256(stream.getvalue()).hexdigest(), writer.lasting


def _describe(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Any]:
    places = {each: at for at, each in enumerate(inputs)}

    def named(each: Tensor) -> Any:
        return (repr(each.type), each.data) if isinstance(each, Constant) else places[each]

    steps: list[Any] = [repr(each.type) for each in inputs]
    for node in toposort(outputs, inputs):
        steps.append((node.op, [*map(named, node.inputs)], [repr(x.type) for x in node.outputs]))
        places |= {each: (len(steps), at) for at, each in enumerate(node.outputs)}
    return [*steps, *map(named, outputs)]


class _Writer(pickle.Pickler):
    lasting = True

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return str((value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()))
        owner = value if isinstance(value, type | FunctionType) else type(value)
        if owner.__module__.partition(".")[0] not in _KNOWN or "<" in owner.__qualname__:
            self.lasting, _FOREIGN[id(value)] = False, value
            return id(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        """An Op is its class and what it compares by, and none of what it has cached."""
        if isinstance(value, HasInnerGraph):
            return tuple, ((type(value), _describe(value.inner_outputs, value.inner_inputs)),)
        if isinstance(value, frozendict):
            return tuple, (sorted(value.items()),)
        if not isinstance(value, type) and getattr(value, "__props__", None) is not None:
            return tuple, ((type(value), [getattr(value, name) for name in value.__props__]),)
        return NotImplemented
