"""A progress bar for whatever turns out to be slow. Quick work prints nothing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

_PATIENCE_SECONDS = 2.0


class _State(threading.local):
    """Only the main thread shows a bar, and only one at a time."""

    def __init__(self) -> None:
        self.allowed = threading.current_thread() is threading.main_thread()


_STATE = _State()


@contextmanager
def showing(wanted: bool) -> Iterator[None]:
    """Keep the bars within a block from showing, unless they are ``wanted``."""
    before = _STATE.allowed
    _STATE.allowed = before and wanted
    try:
        yield
    finally:
        _STATE.allowed = before


@contextmanager
def waiting(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar that appears once the block has run for a while. Call what this gives at each step."""
    if not _STATE.allowed:
        yield lambda: None
        return
    bar = Progress(console=Console(stderr=True), transient=True)
    timer = threading.Timer(_PATIENCE_SECONDS, bar.start)
    timer.start()
    try:
        with showing(False):
            yield partial(bar.advance, bar.add_task(label, total=total))
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
