"""Keeping other libraries' log messages out of a user's output."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced(logger: logging.Logger) -> Iterator[None]:
    """Let only errors through, for a while."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
