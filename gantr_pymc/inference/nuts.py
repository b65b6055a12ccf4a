"""Sampling a model's posterior with NUTS."""

import inspect
import time
from collections.abc import Collection, Mapping
from typing import Any

import joblib
import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc

from gantr_pymc.backend.graphs import NUMPY_MODE, building
from gantr_pymc.guards.limits import MAX_DRAWS, read_count, refuse_over
from gantr_pymc.guards.messages import warn
from gantr_pymc.inference.adopting import with_log_densities
from gantr_pymc.inference.density import LogDensity, fixed_values

_DEFAULTS: dict[str, Any] = {"chains": 4, "tune": 500, "target_accept": 0.9, "nuts": {}}
_FIXED = {"model", "draws", "random_seed", "progressbar", "return_inferencedata", "var_names"}
_OPTIONS = sorted({*inspect.signature(pm.sample).parameters, *_DEFAULTS} - _FIXED - {"kwargs"})
_NUTPIE_OPTIONS = {"chains", "tune", "cores", "nuts", "initvals"}
_MOST_CHAINS = 1000


def run_nuts(
    model: pm.Model,
    draws: int,
    seed: int,
    progressbar: bool,
    options: Mapping[str, Any],
    defaults: Mapping[str, Any],
    cuts: Collection[str],
) -> xr.DataTree:
    """Run the chains, and add the log densities that prior sensitivity needs.

    ``options`` are a user's arguments of ``pm.sample``, and ``defaults`` those that suit the model.
    Those may hold ``nutpie``, with settings for that sampler alone. ``cuts`` names the variables
    that have no gradient.
    """
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ValueError(f"Unknown options {unknown} for NUTS. Choose from {_OPTIONS}.")
    settings = {**_DEFAULTS, **defaults, **options}
    if "target_accept" in options.keys() & settings["nuts"].keys():
        raise ValueError("Give target_accept once: by itself, or in nuts=.")
    settings["nuts"] = {"target_accept": settings.pop("target_accept"), **settings["nuts"]}
    chains = read_count("chains", settings["chains"], 1, _MOST_CHAINS)
    settings["cores"] = settings.get("cores") or min(chains, joblib.cpu_count())
    read_count("cores", settings["cores"], 1, 10_000)
    steps = draws + read_count("tune", settings["tune"], 0, MAX_DRAWS)
    refuse_over(chains * steps, MAX_DRAWS, "draws and tuning steps in all", "Ask for fewer.")
    if not 0 < settings["nuts"]["target_accept"] < 1:
        raise ValueError("target_accept must be between 0 and 1, such as 0.95.")
    if not model.free_RVs:
        raise ValueError(
            'Every parameter is fixed, so there is nothing for NUTS. Use method="map".'
        )

    for_nutpie = settings.pop("nutpie", {})
    sampler = _choose_sampler(settings, bool(cuts))
    if sampler == "nutpie":
        settings["nuts"] = for_nutpie | settings["nuts"]
        idata = _run_nutpie(model, draws, seed, progressbar, **settings)
    else:
        with building():
            sliced = _slice_cuts(model, cuts, chains) if cuts else {}
            settings = sliced | settings | {"nuts_sampler": sampler}
            idata = _run_pymc(model, draws, seed, progressbar, **settings)
    return with_log_densities(model, idata)


def _choose_sampler(settings: dict[str, Any], has_cuts: bool) -> str:
    """The sampler that honours every option. ``nuts_sampler`` is taken out of the settings."""
    asked = settings.pop("nuts_sampler", None)
    others = sorted(settings.keys() - _NUTPIE_OPTIONS)
    if not isinstance(settings.get("initvals"), dict | None):
        others.append("initvals for each chain")
    if asked == "nutpie" and (others or has_cuts):
        cause = f"take {others}" if others else "sample a cut point"
        raise ValueError(f'nutpie cannot {cause} here. Use nuts_sampler="pymc".')
    if asked is None and others and not has_cuts:
        warn(
            f"Only PyMC's own NUTS takes {others} here, so it runs in place of nutpie, and is "
            'slower. Pass nuts_sampler="pymc" to say that you mean it.',
        )
    return asked or ("pymc" if others or has_cuts else "nutpie")


def _slice_cuts(model: pm.Model, cuts: Collection[str], chains: int) -> dict[str, Any]:
    """A slice sampler for the cut points, which have no gradient.

    PyMC does not jitter compound steps, so each chain gets its own start from the prior.
    """
    variables = [model[name] for name in cuts]
    draws = np.sort(pm.draw(variables, 100 * chains, random_seed=0, mode=NUMPY_MODE))
    starts = [dict(zip(cuts, column, strict=True)) for column in draws.T[50::100]]
    return {"step": [pm.Slice(variables, model=model)], "initvals": starts}


def _run_pymc(
    model: pm.Model, draws: int, seed: int, progressbar: bool, **settings: Any
) -> xr.DataTree:
    settings = {"quiet": not progressbar, "compute_convergence_checks": False, **settings}
    return pm.sample(draws, model=model, random_seed=seed, progressbar=progressbar, **settings)


def _run_nutpie(
    model: pm.Model,
    draws: int,
    seed: int,
    progressbar: bool,
    nuts: dict[str, Any],
    initvals: dict[str, Any] | None = None,
    **settings: int,
) -> xr.DataTree:
    """nutpie on a `LogDensity`. ``pm.sample`` would compile for many seconds at every call."""
    read_count("tune", settings["tune"], 1, MAX_DRAWS)
    density = LogDensity(model, initvals=initvals)
    size = len(density.start)

    def start(chain_seed: int) -> np.ndarray:
        return density.start + np.random.default_rng(chain_seed).uniform(-1, 1, size)

    target = from_pyfunc(
        size,
        make_logp_fn=lambda: density,
        make_expand_fn=lambda *seeds: lambda point: {"point": np.array(point)},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["point"],
        make_initial_point_fn=start,
    )
    nuts = {"maxdepth" if key == "max_treedepth" else key: value for key, value in nuts.items()}
    # A baseline's coefficients are correlated. Learning that takes a third off the steps.
    nuts = {"adaptation": "low_rank"} | nuts
    began = time.perf_counter()
    options = {"draws": draws, "seed": seed, "save_warmup": False, "progress_bar": progressbar}
    try:
        trace = nutpie.sample(target, **options, **settings, **nuts)
    except AttributeError as error:  # how it refuses a setting
        raise ValueError(f"nutpie cannot use nuts={nuts}. {error}") from error
    seconds = time.perf_counter() - began
    if trace["posterior"].sizes.get("draw") != draws:  # nutpie swallows the interruption
        raise KeyboardInterrupt
    posterior = density.constrain(trace["posterior"]["point"].to_numpy())
    posterior.attrs |= {"inference_library": "nutpie", "sampling_time": seconds}
    groups = {"sample_stats": trace["sample_stats"], "constant_data": fixed_values(density.model)}
    return xr.DataTree.from_dict({"posterior": posterior, **groups})
