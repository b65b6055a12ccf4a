"""A progress bar for whatever turns out to be slow. Quick work prints nothing."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

# The delay before a bar appears, which keeps quick work silent, and the time between redraws.
_PATIENCE_SECONDS, _TICK_SECONDS = 2.0, 0.1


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
    watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
    if not (_STATE.allowed and watched):
        yield lambda: None
        return
    shape = "{desc}: {elapsed}" if total is None else "{l_bar}{bar:30}| {elapsed}"
    bar = tqdm(
        desc=label, total=total, leave=False, delay=_PATIENCE_SECONDS, miniters=0, bar_format=shape
    )
    over = threading.Event()

    def tick() -> None:  # a step may take long, and the clock must run meanwhile
        while not over.wait(_TICK_SECONDS):
            bar.update(0)

    def advance() -> None:
        bar.n += 1

    clock = threading.Thread(target=tick, daemon=True)
    clock.start()
    try:
        with showing(False):
            yield advance
    finally:
        over.set()
        clock.join()
        bar.close()
