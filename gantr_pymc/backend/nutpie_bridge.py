"""Running nutpie on compiled callbacks, with no PyMC model and no Python in between."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numba
import numpy as np
import nutpie
import xarray as xr
from nutpie._lib import PyNutsSettings
from nutpie.compile_pymc import CompiledPyMCModel

from gantr_pymc.backend.jit import c_callback
from gantr_pymc.backend.settings import arviz_defaults, one_blas_thread
from gantr_pymc.guards.limits import read_choice

#: What a callback returns. A negative code would end the run, but with a panic.
SUCCESS, IMPOSSIBLE = 0, 4
_POLL_SECONDS = 0.2
_DOUBLES = numba.types.CPointer(numba.float64)
# The arguments of ``nutpie.sample`` that leave the run's length and its result as they are.
_STEP_ARGUMENTS = {
    *("adaptation", "init_mean", "store_unconstrained"),
    *("progress_callback", "progress_rate", "progress_style", "progress_template"),
}


class Callbacks(NamedTuple):
    """The compiled functions that nutpie calls."""

    log_density: Any
    record: Any


def compile_callbacks(log_density: Callable[..., int], record: Callable[..., int]) -> Callbacks:
    """Compile ``log_density(size, point, gradient, value, data)`` and ``record(size, width, point,
    draw, data)``. ``data`` is an address, the sizes are whole numbers, and the rest are pointers.

    An exception that leaves either is lost, and nutpie takes the call for a success.
    """
    size = address = numba.intp
    return Callbacks(
        c_callback(log_density, numba.int64, (size, _DOUBLES, _DOUBLES, _DOUBLES, address)),
        c_callback(record, numba.int64, (size, size, _DOUBLES, _DOUBLES, address)),
    )


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuse any that nutpie does not have, or cannot take the value of."""
    adaptation = settings.get("adaptation", "low_rank")
    read_choice("adaptation", adaptation, "diag", "draw_diag", "low_rank")
    trial = PyNutsSettings.LowRank(0) if adaptation == "low_rank" else PyNutsSettings.Diag(0)
    for name, value in settings.items():
        if name in _STEP_ARGUMENTS:
            continue
        if name in inspect.signature(nutpie.sample).parameters:
            raise ValueError(f"nuts= cannot set nutpie's {name!r}, which the fit depends on.")
        try:
            trial.update({name: value})
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"nutpie cannot take {name}={value!r} in nuts=. {error}") from error


def sample(
    callbacks: Callbacks,
    data: np.ndarray,
    sizes: tuple[int, int],
    start: Callable[[int], np.ndarray],
    watch: Callable[[], None],
    **options: Any,
) -> xr.DataTree:
    """``nutpie.sample``, whose one variable is ``point``. It gives whole chains, or raises.

    ``sizes`` are those of a position and of its recorded draw. ``start`` maps a seed to a position.
    ``watch`` is called now and then, and may raise, to stop the run.
    """
    size, width = sizes
    model = CompiledPyMCModel(
        dims={},
        compiled_logp_func=callbacks.log_density,
        compiled_expand_func=callbacks.record,
        initial_point_func=start,
        user_data=data,
        n_expanded=width,
        shape_info=(["point"], None, [(width,)]),
        _n_dim=size,
        _shapes={"point": (width,)},
        _coords={},
        **dict.fromkeys(["shared_data", "shared_var_keys", "logp_func", "expand_func"]),
    )
    with one_blas_thread(), arviz_defaults():
        # Left to block, it would swallow Ctrl-C and pad the unfinished chains with NaN.
        sampler = nutpie.sample(model, save_warmup=False, blocking=False, **options)
        try:
            while True:
                with suppress(TimeoutError):
                    return sampler.wait(timeout=_POLL_SECONDS)
                watch()
        except BaseException:
            with suppress(RuntimeError):  # it has stopped already
                sampler.cancel()
            raise
