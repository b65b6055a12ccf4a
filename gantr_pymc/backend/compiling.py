"""Compiling a log density and its gradient, as seldom and as quickly as possible."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import applys_between
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    get_numba_type,
    numba_funcify,
    numba_njit,
    numba_typify,
)
from pytensor.link.utils import fgraph_to_python

from gantr_pymc.backend.cache import keep_on_disk
from gantr_pymc.backend.digests import digest
from gantr_pymc.backend.graphs import Tensor, building
from gantr_pymc.backend.jit import allocating
from gantr_pymc.backend.linking import unpacking
from gantr_pymc.backend.routines import USE_ROUTINES, link_routines
from gantr_pymc.guards.progress import waiting

#: A compiled density takes the point, room for the gradient, and the address of its packed data.
ARGUMENTS = (numba.float64[::1], numba.float64[::1], numba.intp)
# Under fast-math, new code and code from disk round differently, so a seed would give two fits.
# PyTensor's own cache is off because its keys leave out a user's code.
_FLAGS = {"numba__fastmath": False, "numba__cache": False}
_COMPILED: dict[str, Any] = {}
_STEPS: dict[str, Any] = {}


def compile_gradient(
    logp: Tensor, values: list[Tensor], data: list[Tensor], check_bounds: bool
) -> Any:
    """A Numba function of `ARGUMENTS` that returns ``logp``, and fills in its gradient.

    The point is the ``values`` end to end. The data are their shapes in one vector, and then
    ``data``. ``check_bounds`` is as in ``pm.Model``. The code is filed under the graph as it is
    given, so a later process that has the same one neither differentiates nor rewrites it. A graph
    with no `digest` is compiled at each call.
    """
    key = digest([logp], [*values, *data])
    key = key and f"density {key} {len(values)} {check_bounds}"
    if key in _COMPILED:
        return _COMPILED[key]
    with waiting("Compiling, once for this installation"):
        link_routines()
        for node in applys_between([], [logp]):
            getattr(node.op, "link", lambda: None)()

    kinds = [numba.intp[::1], *(get_numba_type(each.type, "C") for each in data)]
    names = {"__name__": __name__, "unpack": unpacking(numba.types.Tuple(kinds)), "write": _write}
    entry = compile_numba_function_src(_source(values, data), "density", names)
    function = keep_on_disk(numba.njit(nogil=True, no_cfunc_wrapper=True)(entry), key)
    if stored := function._cache.load_overload(ARGUMENTS, function.targetctx):
        function.add_overload(stored)
    else:
        with building(**_FLAGS), waiting("Compiling, once for this kind of model"):
            names["graph"] = _generate(logp, values, data, check_bounds)
            function.compile(ARGUMENTS)
    function.disable_compile()
    return _COMPILED.setdefault(key, function) if key else function


def _source(values: list[Tensor], data: list[Tensor]) -> str:
    """The function that cuts up the point, calls the graph and joins the gradient's parts."""
    lines, axes = ["data, start0 = unpack(address), 0"], 0
    for at, value in enumerate(values):
        shape = [f"data[0][{axes + axis}]" for axis in range(value.ndim)]
        lines += [f"start{at + 1} = start{at} + {' * '.join(['1', *shape])}"]
        piece = f"point[start{at}:start{at + 1}]"
        lines += [f"value{at} = {piece}.reshape(({''.join(x + ', ' for x in shape)}))"]
        axes += value.ndim
    inputs = [f"value{at}" for at in range(len(values))]
    inputs += [f"data[{at + 1}]" for at in range(len(data))]
    lines += [f"found = graph({', '.join(inputs)})"]
    for at, value in enumerate(values):
        # Numba's flat iterator skips a strided array that has no axes.
        own = f"found[{at + 1}]"
        scalar = f"gradient[start{at}] = {own}.item()"
        lines.append(f"write({own}, gradient[start{at}:])" if value.ndim else scalar)
    head = "def density(point, gradient, address):"
    return "\n    ".join([head, *lines, "return found[0].item()"])


@allocating
def _write(values: np.ndarray, out: np.ndarray) -> None:
    for at, value in enumerate(values.flat):
        out[at] = value


def _generate(
    logp: Tensor, values: list[Tensor], data: list[Tensor], check_bounds: bool
) -> Callable[..., Any]:
    """PyTensor's code for the value, and then for the gradient in each of ``values``."""
    value = rewrite_pregrad(clone_replace(logp))
    slopes = pytensor.grad(value, values, disconnected_inputs="ignore")
    # pm.compile would take this choice from whichever model happens to be open.
    bounds = "check_parameter_to_ninf_switch" if check_bounds else "remove_check_parameter"
    mode = get_mode("NUMBA").including(f"local_{bounds}").register(USE_ROUTINES)
    inputs, outputs = [*values, *data], [value, *slopes]
    graph = pytensor.function(inputs, outputs, mode, on_unused_input="ignore").maker.fgraph
    return numba_njit(fgraph_to_python(graph, _step, type_conversion_fn=numba_typify))


def _step(op: Any, node: Apply, **options: Any) -> Any:
    """The function of one node. Equal nodes share it, which saves a third of the compiling."""
    key = digest(node.outputs, [each for each in node.inputs if not isinstance(each, Constant)])
    if key is None:
        return numba_funcify(op, node=node, **options)
    if key not in _STEPS:
        _STEPS[key] = numba_funcify(op, node=node, **options)
    return _STEPS[key]
