"""How kernel functions are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))

#: Changes whenever any file of the kernel does.
DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

# Fast-math would reorder sums whose order matters. Nothing is parallel, because Numba's thread
# pools survive neither forked chains nor nutpie's threads.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def compiled[F: Callable[..., Any]](function: F, **options: bool) -> F:
    """Compile on first use, and keep the machine code on disk for later processes."""
    # Numba files the code under the function's name and notices edits to its own file only.
    function.__qualname__ += f"_{DIGEST}"
    return numba.njit(cache=True, **({"_nrt": True} | _OPTIONS | options))(function)


def borrowing[F: Callable[..., Any]](function: F) -> F:
    """Like `compiled`, for an inner function that makes no arrays.

    It then needs no reference counts, which in a hot loop cost more than the arithmetic.
    """
    return compiled(function, _nrt=False, no_cpython_wrapper=True)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that makes no arrays into each function that calls it."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**(_OPTIONS | options))(function)
