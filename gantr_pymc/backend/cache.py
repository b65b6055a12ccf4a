"""Machine code on disk, in one file for each function, signature and processor.

Numba's own cache notices an edit to a function's own file only. It also numbers a function's
entries through a shared index, so two processes that compile at once, for other processors or
other signatures, can each come to load the other's code. Here a file's name is a hash of all that
its code depends on, and the file appears whole or not at all.
"""

import hashlib
import pickle
import sys
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
import pytensor
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from gantr_pymc.guards.files import replacing

#: The libraries whose code ends up in ours, or decides it.
LIBRARIES = ("llvmlite", "numba", "numpy", "pymc", "pytensor", "scipy")
# Numba's settings that change the code that it makes. The processor's are in `_path`.
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _installation() -> str:
    package = Path(__file__).parents[1]
    files = {
        path.relative_to(package).as_posix(): hashlib.sha256(path.read_bytes()).digest()
        for path in sorted(package.rglob("*.py"))
        if path.is_file()  # an editor's lock is a link to nowhere
    }
    settings = [getattr(numba.config, name) for name in _SETTINGS]
    return _hash(files, sys.implementation.cache_tag, [*map(version, LIBRARIES)], settings)


#: Changes with any source file of this package, with Python, and with any of the `LIBRARIES`.
INSTALLATION = _installation()
FOLDER = Path(pytensor.config.base_compiledir) / "gantr_pymc" / INSTALLATION


class DiskCache(NullCache):
    """Numba's interface of a cache, for the function that ``key`` names within an installation."""

    def __init__(self, key: str) -> None:
        self._key = key

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if its file is missing or damaged."""
        context.refresh()
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if stored[:4] != _checksum(stored[4:]):
            return None
        return CompileResult._rebuild(context, *pickle.loads(stored[4:]))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the code, unless it holds addresses that are this process's alone."""
        if result.lifted or result.library.has_dynamic_globals:
            return
        code = dumps(result._reduce())
        with suppress(OSError):  # a full or read-only disk only costs time
            FOLDER.parent.mkdir(0o700, parents=True, exist_ok=True)
            FOLDER.mkdir(0o700, exist_ok=True)
            with replacing(self._path(signature, result.codegen)) as draft:
                draft.write_bytes(_checksum(code) + code)

    def _path(self, signature: Any, codegen: Any) -> Path:
        return FOLDER / _hash(self._key, signature, codegen.magic_tuple())


def _checksum(code: bytes) -> bytes:
    return zlib.crc32(code).to_bytes(4)


def keep_on_disk[F](function: F, key: str | None) -> F:
    """Give a Numba function that is not yet compiled a `DiskCache`, if it has a key."""
    if key is not None and pytensor.config.numba__cache:
        setattr(function, "_cache", DiskCache(key))  # noqa: B010
    return function
