"""How kernel functions are compiled and cached."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import Cache

_LOAD = Cache.load_overload
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))

#: Changes whenever any file of the kernel does.
DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

# Fast-math would reorder sums whose order matters. Nothing is parallel, because Numba's thread
# pools survive neither forked chains nor nutpie's threads.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, and keep the machine code on disk for later processes."""
    # Numba files the code under the function's name and notices edits to its own file only.
    function.__qualname__ += f"_{DIGEST}"
    dispatcher = numba.njit(cache=True, nogil=True, _nrt=True, **_OPTIONS)(function)
    cache = dispatcher._cache
    cache.load_overload = partial(_load_or_forget, cache)
    return dispatcher


def borrowing[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """For a function that only compiled code calls, and that makes no arrays.

    It then needs no reference counts, which in a hot loop cost more than the arithmetic.
    """
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS, **options)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Like `borrowing`, for a helper that is too small to be worth a call."""
    return borrowing(function, forceinline=True)


@contextmanager
def forgiving() -> Iterator[None]:
    """For a while, treat every library's compiled code on disk as the kernel's is treated."""
    Cache.load_overload = _load_or_forget
    try:
        yield
    finally:
        Cache.load_overload = _LOAD


def _load_or_forget(cache: Cache, *key: Any) -> Any:
    """Compiled code from disk. A damaged entry is dropped, and so compiled and written again."""
    try:
        return _LOAD(cache, *key)
    except Exception:  # a damaged pickle can raise anything
        cache.flush()
        return None
