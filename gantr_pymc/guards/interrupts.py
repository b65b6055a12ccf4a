"""Making Ctrl-C work through samplers, optimisers and compiled code."""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# How soon an ignored Ctrl-C is sent again. Sooner is prompter, and may cut clean-up short.
_RESEND_SECONDS = 0.5


class _Handler:
    """Calls the program's own handler of Ctrl-C, and raises again whatever that has raised."""

    def __init__(self, own: Callable[..., Any]) -> None:
        self.own, self.over = own, threading.Event()
        self.raised: BaseException | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.raised is None:
            try:
                self.own(number, frame)
            except BaseException as error:
                self.raised = error
                threading.Thread(target=self._resend, daemon=True).start()
        if self.raised is not None:
            raise self.raised

    def _resend(self) -> None:
        while not self.over.wait(_RESEND_SECONDS):
            _thread.interrupt_main()


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C end the block, as a ``KeyboardInterrupt`` or as a program's own handler chooses.

    Samplers and optimisers catch it and return what they have, the compiler's callbacks drop it,
    and compiled code turns it into a ``SystemError``. So it is noted, and sent again until it acts.
    """
    before = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(before):
        yield
        return
    handler = before if isinstance(before, _Handler) else _Handler(before)
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        if handler is not before:
            handler.over.set()
            if signal.getsignal(signal.SIGINT) is handler:  # the program's own may set another
                signal.signal(signal.SIGINT, before)
        if handler.raised is not None:
            raise handler.raised from None
