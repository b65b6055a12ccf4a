"""Other libraries' settings, which belong to the whole process, held while we depend on them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import arviz as az
import xarray as xr
from arviz_base.rcparams import rc_params
from threadpoolctl import ThreadpoolController


def _shared(setting: Callable[[], AbstractContextManager]) -> Callable[[], Any]:
    """Let threads overlap in a setting. The first to enter makes it, and the last undoes it."""
    lock, made, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def held() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                made.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    made.close()

    return held


@_shared
def one_blas_thread() -> AbstractContextManager:
    """For while our own threads run, with which BLAS's would compete."""
    return _blas().limit(limits=1)


@_shared
@contextmanager
def arviz_defaults() -> Iterator[None]:
    """For any call that reaches ArviZ, as PyMC's and nutpie's do when they label their draws."""
    with (
        az.rc_context(rc_params(ignore_files=True)),  # type: ignore[func-returns-value]
        xr.set_options(arithmetic_broadcast=True),
    ):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
