"""Compiling a log density and its gradient, as seldom and as quickly as possible."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import get_mode
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import applys_between
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import get_numba_type, numba_funcify

from gantr_pymc.backend.digests import digest
from gantr_pymc.backend.graphs import Tensor, building
from gantr_pymc.backend.linking import unpacking
from gantr_pymc.backend.routines import USE_ROUTINES, link_routines
from gantr_pymc.guards.progress import waiting
from gantr_pymc.kernel.compiling import forgiving

#: A compiled density takes the point, room for the gradient, and the address of its packed data.
ARGUMENTS = (numba.float64[::1], numba.float64[::1], numba.intp)
_COMPILED: dict[str, Any] = {}


def compile_gradient(logp: Tensor, values: list[Tensor], data: list[Tensor]) -> Any:
    """A Numba function of `ARGUMENTS` that returns ``logp``, and fills in its gradient.

    The point is the ``values`` end to end. The data are their shapes in one vector, and then
    ``data``. The code is filed under the graph as it is given, so a later process that has the
    same one neither differentiates nor rewrites it.
    """
    key, lasting = digest([logp], [*values, *data])
    if key in _COMPILED:
        return _COMPILED[key]
    with waiting("Compiling, once for this installation"):
        link_routines()
        for node in applys_between([], [logp]):
            getattr(node.op, "link", lambda: None)()

    kinds = [numba.intp[::1], *(get_numba_type(each.type, "C") for each in data)]
    names = {"__name__": __name__, "unpack": unpacking(numba.types.Tuple(kinds)), "write": _write}
    entry = compile_numba_function_src(_source(values, data), "density", names, cache_key=key)
    # Under fast-math, new code and code from disk round differently, so a seed would give two fits.
    with building(numba__fastmath=False), forgiving():
        cache = lasting and pytensor.config.numba__cache
        function = numba.njit(cache=cache, nogil=True, no_cfunc_wrapper=True)(entry)
        if stored := function._cache.load_overload(ARGUMENTS, function.targetctx):
            function.add_overload(stored)
        else:
            with waiting("Compiling, once for this kind of model"):
                names["graph"] = _generate(logp, values, data)
                function.compile(ARGUMENTS)
    function.disable_compile()
    return _COMPILED.setdefault(key, function)


def _source(values: list[Tensor], data: list[Tensor]) -> str:
    """The function that cuts up the point, calls the graph and joins the gradient's parts."""
    lines, axes = ["data, start0 = unpack(address), 0"], 0
    for at, value in enumerate(values):
        shape = [f"data[0][{axes + axis}]" for axis in range(value.ndim)]
        lines += [f"start{at + 1} = start{at} + {' * '.join(['1', *shape])}"]
        piece = f"point[start{at}:start{at + 1}]"
        lines += [f"value{at} = {piece}.reshape(({''.join(x + ', ' for x in shape)}))"]
        axes += value.ndim
    inputs = [f"value{at}" for at in range(len(values))] + [
        f"data[{at + 1}]" for at in range(len(data))
    ]
    lines += [f"found = graph({', '.join(inputs)})"]
    for at, value in enumerate(values):
        # Numba's flat iterator skips a strided array that has no axes.
        own = f"found[{at + 1}]"
        lines += [
            f"write({own}, gradient[start{at}:])"
            if value.ndim
            else f"gradient[start{at}] = {own}.item()"
        ]
    return "\n    ".join(
        ["def density(point, gradient, address):", *lines, "return found[0].item()"]
    )


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _write(values: np.ndarray, out: np.ndarray) -> None:
    for at, value in enumerate(values.flat):
        out[at] = value


def _generate(logp: Tensor, values: list[Tensor], data: list[Tensor]) -> Callable[..., Any]:
    """PyTensor's code for the value, and then for the gradient in each of ``values``."""
    value = rewrite_pregrad(clone_replace(logp))
    slopes = pytensor.grad(value, values, disconnected_inputs="ignore")
    mode = get_mode("NUMBA").register(USE_ROUTINES)
    function = pm.compile([*values, *data], [value, *slopes], mode=mode, on_unused_input="ignore")
    return numba_funcify(function.maker.fgraph)
