"""Keeping work on many draws or rows within bounds: in chunks, thinned, or shared among threads."""

from collections.abc import Callable, Iterable, Iterator

import joblib
import numpy as np

_CHUNK_ELEMENTS = 4_000_000


def chunks(count: int, elements_each: int) -> Iterator[slice]:
    """Split ``range(count)`` into slices that keep working arrays to a few million elements."""
    size = max(1, _CHUNK_ELEMENTS // max(elements_each, 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def thin(count: int, most: int) -> np.ndarray:
    """At most ``most`` positions in ``range(count)``, evenly spread and with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def run_all[Result](tasks: Iterable[Callable[[], Result]], *, heavy: bool) -> list[Result]:
    """The tasks' results in order. Threads pay if they are ``heavy``: 1 ms of compiled code."""
    # A bounded number, since each task in flight holds arrays as large as the data.
    threads = min(joblib.cpu_count(), 4) if heavy else 1
    return joblib.Parallel(threads, backend="threading")(joblib.delayed(task)() for task in tasks)
