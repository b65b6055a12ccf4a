"""Evaluating PyTensor expressions on posterior draws, so that each formula is written once."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import get_mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply
from pytensor.graph.replace import _vectorize_node, clone_replace
from pytensor.graph.rewriting.basic import MergeOptimizer, SequentialGraphRewriter
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.shape import Shape

from gantr_pymc.backend.batches import one_thread
from gantr_pymc.backend.routines import USE_ROUTINES

#: A PyTensor variable, or an array or number that PyTensor will take as one.
type Tensor = Any
#: A model's variables by name: its parameters' values, and whatever it declared from them.
type Variables = Mapping[str, Tensor]

#: Runs on NumPy with nothing to compile, which is quickest for a few calls on large arrays.
NUMPY_MODE = "FAST_COMPILE"
# With so many numbers in one array, what the data alone decide is worth working out only once.
_LARGE = 50_000
# More rewriting would cost more than it saves.
_LIGHT_REWRITES = SequentialGraphRewriter(MergeOptimizer(), USE_ROUTINES[0])

#: PyTensor's flags belong to the whole process, so threads take turns at building graphs.
_BUILDING = threading.RLock()


@contextmanager
def building(**flags: object) -> Iterator[None]:
    """Build or compile graphs in double precision, whatever the user's PyTensor is set to."""
    with _BUILDING, one_thread(), pytensor.config.change_flags(floatX="float64", **flags):
        yield


def as_data(values: Any, name: str | None = None, varying: Sequence[int] | None = None) -> Tensor:
    """Put an array in a graph by reference, so that compiled code serves other data too.

    Only the axes in ``varying``, by default all, may have other lengths in those data.
    """
    values = np.asarray(values, order="C")
    shape = [None if varying is None or at in varying else n for at, n in enumerate(values.shape)]
    return pytensor.shared(values, name=name, shape=tuple(shape))


def leaf_values(outputs: list[Tensor]) -> list[Any]:
    """The values of the data and constants that a graph reads."""
    leaves = graph_inputs(outputs)
    return [
        x.get_value(borrow=True) if hasattr(x, "get_value") else getattr(x, "data", 0)
        for x in leaves
    ]


def fixed_parts(outputs: Sequence[Tensor], values: Sequence[Tensor]) -> list[Tensor]:
    """The largest parts of a graph that read some data, and none of ``values``."""
    reading: set[Tensor] = set()
    varying, found = set(values), []
    for node in toposort(outputs):
        reading.update(each for each in node.inputs if isinstance(each, SharedVariable))
        arrays = all(isinstance(each.type, pt.TensorType) for each in node.outputs)
        if not varying.isdisjoint(node.inputs) or not (arrays or reading.isdisjoint(node.inputs)):
            found += [each for each in node.inputs if each in reading]
            varying.update(node.outputs)
        elif not reading.isdisjoint(node.inputs):
            reading.update(node.outputs)
    return list(dict.fromkeys(found + [each for each in outputs if each in reading]))


@building()
def batched(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], others: Sequence[Tensor] = ()
) -> Callable[..., list[np.ndarray]]:
    """A function of a count, ``inputs`` and ``others``. Inputs and outputs gain a first axis."""
    stacks = [pt.tensor(dtype=each.dtype, shape=(None, *each.type.shape)) for each in inputs]
    outputs = [pt.as_tensor(each) for each in outputs]
    results = _vectorized(outputs, dict(zip(inputs, stacks, strict=True)))
    mode = get_mode(NUMPY_MODE).clone(optimizer=_LIGHT_REWRITES)
    arguments = [*stacks, *others], results, mode
    compile_ = partial(pytensor.function, *arguments, on_unused_input="ignore")
    # A PyTensor function keeps its values in one place, so threads need their own.
    idle = [compile_()]

    def evaluate(count: int, *values: np.ndarray) -> list[np.ndarray]:
        try:
            function = idle.pop()
        except IndexError:
            function = building()(compile_)()
        # Both branches of a switch are computed, and the unused one may be undefined.
        with np.errstate(all="ignore"):
            found = function(*values)
        idle.append(function)
        return [
            value if value.ndim > output.ndim else np.broadcast_to(value, (count, *value.shape))
            for value, output in zip(found, outputs, strict=True)
        ]

    return evaluate


def _vectorized(outputs: Sequence[Tensor], stacks: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """PyTensor's ``vectorize_graph``, except that all draws share one shape.

    Given a shape for each draw, whatever reads it would be run draw by draw, in Python.
    """
    found = dict(stacks)
    for node in toposort(outputs, stacks):
        if found.keys().isdisjoint(node.inputs):
            continue
        inputs = [found.get(each, each) for each in node.inputs]
        if isinstance(node.op, Shape):
            made = [inputs[0].shape[inputs[0].ndim - node.inputs[0].ndim :]]
        else:
            made = _vectorize_node(node.op, node, *inputs)
        made = made.outputs if isinstance(made, Apply) else made
        found.update(zip(node.outputs, made, strict=True))
    return [found.get(each, each) for each in outputs]


class OverDraws:
    """Runs ``expression(parameters, *arrays) -> [tensors]`` for many draws at once.

    The expression is written for one value of the parameters. Calling this object with a dataset
    of draws and the arrays gives each output with a leading sample axis.
    """

    def __init__(self, expression: Callable[..., Sequence[Tensor]]) -> None:
        self.expression = expression
        self._names: list[str] = []
        self._function: Callable[..., list[np.ndarray]] | None = None

    def __call__(self, draws: xr.Dataset, *arrays: np.ndarray) -> list[np.ndarray]:
        if self._function is None:
            with building():
                self._function = self._function or self._build(draws, arrays)
        values = [draws[name].to_numpy() for name in self._names]
        return self._function(draws.sizes["sample"], *values, *arrays)

    def _build(
        self, draws: xr.Dataset, arrays: Sequence[np.ndarray]
    ) -> Callable[..., list[np.ndarray]]:
        parameters = {
            str(name): pt.tensor(shape=value.shape[1:]) for name, value in draws.data_vars.items()
        }
        others = [pt.tensor(dtype=each.dtype.name, shape=(None,) * each.ndim) for each in arrays]
        outputs = [pt.as_tensor(each) for each in self.expression(parameters, *others)]
        if max(map(np.size, leaf_values(outputs)), default=0) > _LARGE:
            fixed = fixed_parts(outputs, [*parameters.values(), *others])
            values = (np.array(each[0], order="C") for each in batched([], fixed)(1))
            held = (
                x.type.filter_variable(as_data(v, varying=()))
                for x, v in zip(fixed, values, strict=True)
            )
            outputs = clone_replace(outputs, dict(zip(fixed, held, strict=True)))
        used = set(pytensor.graph.ancestors(outputs))
        self._names = [name for name, value in parameters.items() if value in used]
        return batched([parameters[name] for name in self._names], outputs, others)
