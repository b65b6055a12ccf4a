"""Telling PyTensor how to run one of this package's Ops under Numba and under JAX."""

from collections.abc import Callable
from typing import Any

from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from gantr_pymc.backend.cache import INSTALLATION

#: From an Op to a function of its inputs.
type Maker = Callable[[Any], Callable[..., Any]]


def for_numba(kind: type[Op]) -> Callable[[Maker], Maker]:
    """Register what makes an Op's function for Numba to compile."""

    def decorate(maker: Maker) -> Maker:
        # PyTensor's cache key never looks at code, so the installation's has to stand for it.
        register_funcify_default_op_cache_key(kind)(
            lambda op, **_: (numba_njit(maker(op)), int(INSTALLATION, 16))
        )
        return maker

    return decorate


def for_jax(kind: type[Op]) -> Callable[[Maker], Maker]:
    """The same for JAX, which nobody pays to import until a graph is for it."""

    def decorate(maker: Maker) -> Maker:
        @node_rewriter([kind])
        def register(graph: Any, node: Apply) -> None:
            from pytensor.link.jax.dispatch import jax_funcify

            jax_funcify.register(kind, lambda op, **_: maker(op))

        optdb.register(f"gantr_jax_{kind.__name__}", dfs_rewriter(register), "jax", position=100)
        return maker

    return decorate
