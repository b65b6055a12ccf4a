"""Making Ctrl-C work through samplers, optimisers and compiled code."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PRESSED = threading.Event()
_INSIST_SECONDS = 0.5


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C end the block, as a ``KeyboardInterrupt``.

    Samplers and optimisers catch it and return what they have, the compiler's callbacks drop it,
    and compiled code turns it into a ``SystemError``. So it is noted, and sent again until it acts.
    """
    main = threading.current_thread() is threading.main_thread()
    outermost = main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    over = threading.Event()

    def insist() -> None:
        while not over.wait(_INSIST_SECONDS):
            _thread.interrupt_main()

    def note(*_: object) -> None:
        if not _PRESSED.is_set():
            _PRESSED.set()
            threading.Thread(target=insist, daemon=True).start()
        raise KeyboardInterrupt

    if outermost:
        _PRESSED.clear()
        signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        over.set()
        pressed = main and _PRESSED.is_set()
        if outermost:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            _PRESSED.clear()
        if pressed:
            raise KeyboardInterrupt from None
