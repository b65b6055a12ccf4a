"""Compiling a log density and its gradient, as seldom as possible."""

from collections import deque
from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key, numba_njit
from pytensor.link.numba.linker import NumbaLinker

from gantr_pymc.core.graphs import Tensor
from gantr_pymc.core.shields import building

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
