"""Keeping work on many draws or rows within bounds: in chunks, thinned, or shared among threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import joblib
import numpy as np

from gantr_pymc.backend.settings import one_blas_thread
from gantr_pymc.guards.progress import waiting

# Larger chunks take more memory, and smaller ones more overhead in Python.
_CHUNK_ELEMENTS = 4_000_000


class _Thread(threading.local):
    #: In a thread that is to start no others, what tells it that its work is no longer wanted.
    stop: threading.Event | None = None


_THREAD = _Thread()


def chunks(count: int, elements_each: int, fewest: int = 1) -> Iterator[slice]:
    """Split ``range(count)`` into slices that keep working arrays to a few million elements."""
    size = max(fewest, _CHUNK_ELEMENTS // max(elements_each, 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def thin(count: int, most: int) -> np.ndarray:
    """At most ``most`` positions in ``range(count)``, evenly spread and with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def run_all[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], label: str
) -> list[Result]:
    """``work`` on each item, in threads. That pays where each spends a while in compiled code."""
    with _results(work, list(items), label) as results:
        return list(results)


def mean_over(total: Callable[[slice], np.ndarray], count: int, elements_each: int) -> np.ndarray:
    """The mean of ``count`` arrays, given the ``total`` of any chunk of them."""
    with _results(total, list(chunks(count, elements_each)), "Averaging the draws") as totals:
        return sum(totals, np.zeros(())) / count


@contextmanager
def _results(work: Callable, items: list, label: str) -> Iterator[Iterator]:
    """The results in order, as they come. Leaving the block ends the work."""
    results: Iterator = map(work, items)
    if len(items) < 2:
        yield results
        return
    with ExitStack() as stack:
        advance = stack.enter_context(waiting(label, len(items)))
        if not _THREAD.stop:
            stop = threading.Event()
            # A bounded number, since each task in flight holds arrays as large as the data.
            threads = min(joblib.cpu_count(), 4)
            pool = ThreadPoolExecutor(threads, initializer=partial(setattr, _THREAD, "stop", stop))
            stack.enter_context(one_blas_thread())
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(stop.set)
            # Threads do not inherit NumPy's handling of errors.
            results = pool.map(np.errstate(**np.geterr())(work), items)

        def counted() -> Iterator:
            for result in results:
                advance()
                yield result

        yield counted()


def end_if_stopped() -> None:
    """For each step of a long task, since Ctrl-C reaches only the main thread."""
    if _THREAD.stop and _THREAD.stop.is_set():
        raise KeyboardInterrupt


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep `run_all` on this thread, as when that holds a lock that the tasks may need."""
    before = _THREAD.stop
    _THREAD.stop = before or threading.Event()
    try:
        yield
    finally:
        _THREAD.stop = before
