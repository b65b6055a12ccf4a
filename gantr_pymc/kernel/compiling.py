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


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, and keep the machine code on disk for later processes."""
    # Numba files the code under the function's name and notices edits to its own file only.
    function.__qualname__ += f"_{DIGEST}"
    return numba.njit(cache=True, **_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a small helper into each compiled function that calls it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
