"""Sharing calls of compiled code, which releases the interpreter lock, among the cores."""

from collections.abc import Callable, Iterable

import joblib


def run_all[Result](tasks: Iterable[Callable[[], Result]], *, heavy: bool) -> list[Result]:
    """The tasks' results in order. Threads pay only if they are ``heavy``: a millisecond or so."""
    # A bounded number, since each task in flight holds arrays as large as the data.
    threads = min(joblib.cpu_count(), 4) if heavy else 1
    return joblib.Parallel(threads, backend="threading")(joblib.delayed(task)() for task in tasks)
