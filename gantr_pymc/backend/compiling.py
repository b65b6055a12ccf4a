"""Compiling graphs as seldom and as quickly as possible. This leans on Numba's internals."""

from collections import deque
from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor
from llvmlite import binding
from numba.core import cgutils
from numba.extending import intrinsic
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key, numba_njit
from pytensor.link.numba.linker import NumbaLinker

from gantr_pymc.backend.graphs import Tensor, building

# Compiling takes longer than most fits. Folds, scenarios and simulations repeat a graph with
# other data, so the last few compiled graphs are kept.
_COMPILED: deque[tuple[Tensor, list[Tensor], Callable[..., Any]]] = deque(maxlen=16)


def compile_gradient(logp: Tensor, inputs: list[Tensor]) -> Callable[..., Any]:
    """A function of ``inputs`` that gives ``logp`` and its gradient for the first of them."""
    types = [each.type for each in inputs]
    for known, known_inputs, function in _COMPILED:
        if types == [each.type for each in known_inputs] and equal_computations(
            [logp], [known], inputs, known_inputs
        ):
            return function
    value = rewrite_pregrad(clone_replace(logp))
    mode = Mode(_ThreadLinker(), get_mode("NUMBA").provided_optimizer)
    gradient = pytensor.grad(value, inputs[0], disconnected_inputs="ignore")
    # Under fast-math, new code and the same code read from disk round differently, so one seed
    # would give two fits.
    with building(numba__fastmath=False):
        compiled = pm.compile(inputs, [value, gradient], mode=mode, on_unused_input="ignore")
    function = compiled.vm.jit_fn
    _COMPILED.appendleft((logp, inputs, function))
    return function


class _ThreadLinker(NumbaLinker):
    """Compiles functions that release the interpreter lock, so that chains run in parallel."""

    def fgraph_convert(self, fgraph: Any, **kwargs: Any) -> tuple[Any, str | None]:
        # PyTensor would add a wrapper to cache, and so compile the whole graph a second time.
        return numba_funcify_and_cache_key(fgraph, **kwargs)

    def jit_compile(self, converted: tuple[Any, str | None]) -> Any:
        function, key = converted[0].py_func, converted[1]
        cache = key is not None and pytensor.config.numba__cache
        if cache:
            # Numba files the code under its source's name, which is that of a temporary file.
            function.__code__ = function.__code__.replace(co_filename="<graph>")
            CACHED_SRC_FUNCTIONS[function] = f"{key}_nogil"
        return numba_njit(function, final_function=True, cache=cache, nogil=True)


def by_address(function: Any, example: tuple) -> Any:
    """What compiled code should call in place of ``function``, with its arguments in one tuple.

    Numba copies a callee's code into each caller and optimises it again. A graph has several
    layers of callers, so without this every new model would compile a kernel several times over.

    The arguments must be laid out in memory as ``example`` is, though they may be read-only.
    A caller can be cached on disk, provided that each process calls this before loading it.
    """
    types = tuple(map(function.typeof_pyval, example))
    function.compile(types)
    compiled, symbol = function.overloads[types], f"gantr_pymc.{function.__qualname__}"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    binding.add_symbol(symbol, address)
    result = compiled.signature.return_type

    def generate(context: Any, builder: Any, signature: Any, given: list[Any]) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(result, types)
        callee = cgutils.get_or_insert_function(builder.module, kind, symbol)
        values = cgutils.unpack_tuple(builder, given[0])
        status, value = convention.call_function(builder, callee, result, types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda context, arguments: (result(arguments), generate))
