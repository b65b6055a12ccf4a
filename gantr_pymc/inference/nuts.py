"""Sampling a model's posterior with NUTS."""

import inspect
import time
from collections.abc import Collection, Mapping
from typing import Any

import joblib
import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.graphs import NUMPY_MODE, batched, building, leaf_values
from gantr_pymc.guards.limits import MAX_DRAWS, read_count, refuse_over
from gantr_pymc.guards.messages import warn
from gantr_pymc.inference.checks import sticks
from gantr_pymc.inference.density import LogDensity, fixed_values
from gantr_pymc.inference.mode import Search
from gantr_pymc.inference.overlay import Overlay
from gantr_pymc.inference.scouting import find_peaks

_DEFAULTS: dict[str, Any] = {"chains": 4, "tune": 500, "target_accept": 0.9, "nuts": {}}
_FIXED = {"model", "draws", "random_seed", "progressbar", "return_inferencedata", "var_names"}
_OPTIONS = sorted({*inspect.signature(pm.sample).parameters, *_DEFAULTS} - _FIXED - {"kwargs"})
_NUTPIE_OPTIONS = {"chains", "tune", "cores", "nuts", "initvals"}
_MOST_CHAINS, _MANY_EFFECTS = 1000, 50
# Where the peaks have been made round, there is little left to tune.
# Paths then follow a normal exactly, so on one the steps would grow until each was a reflection.
_ROUND = {"adaptation": "diag", "exact_normal_trajectory": True, "max_step_size": 0.9}
_QUICK = {"tune": 150, "target_accept": 0.8}
_CAREFUL_TARGETS = (0.95, 0.995)
# nutpie's names for the statistics that ArviZ looks for.
_ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}
#: The joint log-likelihood's name in ``sample_stats``. It is no term of one observation.
JOINT = "joint_log_likelihood"


def run_nuts(
    model: pm.Model,
    draws: int,
    seed: int,
    progressbar: bool,
    options: Mapping[str, Any],
    defaults: Mapping[str, Any],
    cuts: Collection[str],
    search: Search | None,
) -> xr.DataTree:
    """Run the chains, and add the log densities that prior sensitivity needs.

    ``options`` are a user's arguments of ``pm.sample``, and ``defaults`` those that suit the model.
    Those may hold ``nutpie``, with settings for that sampler alone. ``cuts`` names the variables
    that have no gradient. ``search`` says how to find the peaks, if they are a guide to the rest.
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
        chosen = {*defaults, *options, *options.get("nuts", ())}
        settings["nuts"] = for_nutpie | settings["nuts"]
        return _run_nutpie(model, draws, seed, progressbar, search, chosen, **settings)
    with building():
        sliced = _slice_cuts(model, cuts, chains) if cuts else {}
        settings = sliced | settings | {"nuts_sampler": sampler}
        return with_log_densities(model, _run_pymc(model, draws, seed, progressbar, **settings))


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
    search: Search | None,
    chosen: Collection[str],
    nuts: dict[str, Any],
    initvals: dict[str, Any] | None = None,
    **settings: int,
) -> xr.DataTree:
    """nutpie on a `LogDensity`. ``pm.sample`` would compile for many seconds at every call.

    With a ``search`` for the peaks, it samples their `Overlay`. One smooth peak gets a quick try,
    and more careful ones if that goes badly. The settings that are ``chosen`` hold for all.
    """
    read_count("tune", settings["tune"], 1, MAX_DRAWS)
    density, began = LogDensity(model, initvals=initvals), time.perf_counter()
    peaks, smooth = find_peaks(density, search, seed) if search and not initvals else ([], False)
    overlay = Overlay(density, peaks, smooth=smooth)
    nuts = {"maxdepth" if key == "max_treedepth" else key: value for key, value in nuts.items()}
    # A baseline's coefficients are correlated. Learning that takes a third off the steps.
    adaptation = "low_rank" if density.local.sum() < _MANY_EFFECTS else "diag"
    tries = [{"adaptation": adaptation, **settings, **nuts}]
    if smooth:
        quick = {**_ROUND, **settings, **nuts}
        quick |= {name: value for name, value in _QUICK.items() if name not in chosen}
        targets = [nuts["target_accept"]] if "target_accept" in chosen else _CAREFUL_TARGETS
        tries = [quick, *(tries[0] | {"target_accept": each} for each in targets)]
    for options in tries:
        trace = overlay.sample(draws=draws, seed=seed, progress_bar=progressbar, **options)
        stats = trace["sample_stats"].to_dataset()
        points, logp = overlay.restore(
            trace["posterior"]["point"].to_numpy(), stats["logp"].values, seed
        )
        # Long steps can stick against a steep tail without ever diverging.
        stuck = smooth and options is tries[0] and sticks(points[..., ~density.local])
        if not stuck and not stats["diverging"].any():
            break
    seconds = time.perf_counter() - began

    posterior = density.constrain(points)
    posterior.attrs |= {"inference_library": "nutpie", "sampling_time": seconds}
    stats["logp"] = stats["logp"].copy(data=logp)
    groups = {"posterior": posterior, "sample_stats": stats, "constant_data": fixed_values(model)}
    return with_log_densities(model, xr.DataTree.from_dict(groups), density.unravel(points))


@building()
def with_log_densities(
    model: pm.Model, tree: xr.DataTree, values: Mapping[str, np.ndarray] | None = None
) -> xr.DataTree:
    """Give a sampler's statistics ArviZ's names, and add what prior sensitivity needs.

    That is each free variable's log prior, and the joint log-likelihood. Given the unconstrained
    ``values`` whose log density the sampler recorded, the likelihood need not be computed again.
    """
    stats = tree["sample_stats"].to_dataset()
    stats = stats.rename({old: new for old, new in _ARVIZ_NAMES.items() if old in stats})
    graph = model if values else remove_value_transforms(model)
    given = values or {
        each.name: tree["posterior"][each.name].to_numpy() for each in model.free_RVs
    }
    terms = [term.sum() for term in graph.logp(graph.free_RVs, jacobian=False, sum=False)]
    evaluate = batched(graph.value_vars, [*terms, graph.varlogp if values else graph.datalogp])

    like = stats[next(iter(stats))].reset_coords(drop=True)
    like = xr.DataArray(
        np.zeros(like.shape[:2]), {dim: like[dim].values for dim in ("chain", "draw")}
    )
    flat = [given[x.name].reshape(like.size, *given[x.name].shape[2:]) for x in graph.value_vars]
    longest = max(
        np.size(each) for each in leaf_values([graph.varlogp] if values else graph.potentials)
    )
    parts = chunks(like.size, 32 * longest)
    found = np.hstack([evaluate(at.stop - at.start, *(each[at] for each in flat)) for at in parts])
    *priors, last = (like.copy(data=row.reshape(like.shape)) for row in found)
    stats[JOINT] = stats["lp"] - last if values else last
    tree["log_prior"] = xr.Dataset(
        {x.name: term for x, term in zip(graph.free_RVs, priors, strict=True)}
    )
    tree["sample_stats"] = stats
    return tree
