"""The decorators by which this package's functions are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.ccallback import CFunc

from gantr_pymc.backend.cache import keep_on_disk

# Fast-math would reorder sums whose order matters. Nothing is parallel, because Numba's thread
# pools survive neither forked chains nor nutpie's threads.
_OPTIONS = {"fastmath": False, "error_model": "numpy"}


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, and keep the machine code on disk for later processes."""
    jit = numba.njit(nogil=True, _nrt=True, no_cfunc_wrapper=True, **_OPTIONS)
    return keep_on_disk(jit(function), _key(function))


def allocating[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """For a function that only compiled code calls."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**wrappers, **_OPTIONS, **options)(function)


def borrowing[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Like `allocating`, for a function that makes no arrays.

    It then needs no reference counts, which in a hot loop cost more than the arithmetic.
    """
    return allocating(function, _nrt=False, **options)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Like `borrowing`, for a helper that is too small to be worth a call."""
    return borrowing(function, forceinline=True)


def c_callback(function: Callable[..., Any], result: Any, arguments: tuple) -> Any:
    """``numba.cfunc``, with its code kept on disk as that of `compiled` is."""
    callback = CFunc(function, (arguments, result), locals={}, options=dict(_OPTIONS))
    keep_on_disk(callback, _key(function)).compile()
    return callback


def _key(function: Callable[..., Any]) -> str | None:
    """A function's name pins down its code only if it is this package's, and no closure."""
    name = f"{function.__module__}.{function.__qualname__}"
    return name if name.startswith("gantr_pymc.") and "<" not in name else None
