"""Sampling a model's posterior with NUTS."""

import time
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.digests import is_pinned
from gantr_pymc.backend.graphs import NUMPY_MODE, batched, building, leaf_values
from gantr_pymc.backend.nutpie_bridge import check_settings
from gantr_pymc.backend.pymc_models import fixed_values
from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.guards.limits import MAX_DRAWS, read_count
from gantr_pymc.inference.checks import sticks
from gantr_pymc.inference.density import LogDensity, discrete_variables
from gantr_pymc.inference.mode import Search
from gantr_pymc.inference.sampler_options import choose_sampler, read_settings
from gantr_pymc.inference.scouting import find_peaks
from gantr_pymc.inference.whitening import Whitening

# From so many random effects, a low-rank mass matrix costs more than it saves.
_MANY_EFFECTS = 50
# After whitening there is little left to tune. Trajectories then follow a normal exactly, so on
# one the step size would grow, without a cap, until each step was a reflection.
_WHITENED = {"adaptation": "diag", "exact_normal_trajectory": True, "max_step_size": 0.9}
# The first try is fast. If it diverges, higher acceptance targets take shorter, safer steps.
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
) -> tuple[xr.DataTree, list[str]]:
    """The chains with the log densities that sensitivity needs, and a line on each discarded run.

    ``options`` are a user's arguments of ``pm.sample``, and ``defaults`` those that suit the model.
    Those may hold ``nutpie``, with settings for that sampler alone. ``cuts`` names the variables
    that have no gradient. ``search`` says how to find the modes, if they are a guide to the rest.
    """
    settings = read_settings(draws, options, defaults)
    if not model.free_RVs:
        raise ValueError(
            'Every parameter is fixed, so there is nothing for NUTS. Use method="map".'
        )

    for_nutpie = settings.pop("nutpie", {})
    sampler = choose_sampler(settings, [*cuts, *discrete_variables(model)])
    if sampler == "nutpie":
        chosen = {*defaults, *options, *options.get("nuts", ())}
        settings["nuts"] = for_nutpie | settings["nuts"]
        return _run_nutpie(model, draws, seed, progressbar, search, chosen, **settings)
    with building():
        cached = pytensor.config.numba__cache and is_pinned(model.logp())
    with building(numba__cache=cached):  # PyTensor's cache would miss an edit to a user's Op
        sliced = _slice_cuts(model, cuts, settings["chains"]) if cuts else {}
        settings = sliced | settings | {"nuts_sampler": sampler}
        return with_log_densities(model, _run_pymc(model, draws, seed, progressbar, **settings)), []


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
    if settings["nuts_sampler"] == "pymc" and settings.get("mp_ctx") is None:
        # PyMC's processes would run the user's script again, and a worker cannot start any.
        settings["cores"] = 1
    with arviz_defaults():
        tree = pm.sample(draws, model=model, random_seed=seed, progressbar=progressbar, **settings)
    sizes = tree["posterior"].sizes
    if (sizes["chain"], sizes["draw"]) != (settings["chains"], draws):  # it swallows Ctrl-C
        raise KeyboardInterrupt
    return tree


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
) -> tuple[xr.DataTree, list[str]]:
    """nutpie on a `LogDensity`. ``pm.sample`` would compile for many seconds at every call.

    With a ``search`` for the modes, it samples their `Whitening`. One smooth mode gets a quick try,
    and more careful ones if that goes badly. The settings that are ``chosen`` hold for all.
    """
    read_count("tune", settings["tune"], 1, MAX_DRAWS)
    nuts = {"maxdepth" if key == "max_treedepth" else key: value for key, value in nuts.items()}
    check_settings(nuts)
    density, began = LogDensity(model, initvals=initvals), time.perf_counter()
    peaks, smooth = find_peaks(density, search, seed) if search and not initvals else ([], False)
    whitening = Whitening(density, peaks, smooth=smooth)
    # A baseline's coefficients are correlated. Learning that takes a third off the steps.
    adaptation = "low_rank" if density.local.sum() < _MANY_EFFECTS else "diag"
    tries = [{"adaptation": adaptation, **settings, **nuts}]
    if smooth:
        quick = {**_WHITENED, **settings, **nuts}
        quick |= {name: value for name, value in _QUICK.items() if name not in chosen}
        targets = [nuts["target_accept"]] if "target_accept" in chosen else _CAREFUL_TARGETS
        tries = [quick, *(tries[0] | {"target_accept": each} for each in targets)]
    discarded = []
    for options in tries:
        trace = whitening.sample(draws=draws, seed=seed, progress_bar=progressbar, **options)
        stats = trace["sample_stats"].to_dataset()
        whitened = trace["posterior"]["point"].to_numpy()
        points, logp = whitening.restore(whitened, stats["logp"].values, seed)
        # Long steps can stick against a steep tail without ever diverging.
        stuck = smooth and options is tries[0] and sticks(points[..., ~density.local])
        divergences = stats["diverging"].sum().item()
        if options is tries[-1] or not (stuck or divergences):
            break
        fault = f"{divergences} of its draws diverged" if divergences else "it stuck in a tail"
        discarded.append(
            f"A run of NUTS with tune={options['tune']} and "
            f"target_accept={options['target_accept']} was discarded, because {fault}."
        )
    seconds = time.perf_counter() - began

    posterior = density.constrain(points)
    posterior.attrs |= {"inference_library": "nutpie", "sampling_time": seconds}
    posterior.attrs |= {"tuning_steps": options["tune"], "target_accept": options["target_accept"]}
    stats["logp"] = stats["logp"].copy(data=logp)
    groups = {"posterior": posterior, "sample_stats": stats, "constant_data": fixed_values(model)}
    tree = with_log_densities(model, xr.DataTree.from_dict(groups), density.unravel(points))
    return tree, discarded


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
    given = values or {x.name: tree["posterior"][x.name].to_numpy() for x in model.free_RVs}
    terms = [term.sum() for term in graph.logp(graph.free_RVs, jacobian=False, sum=False)]
    evaluate = batched(graph.value_vars, [*terms, graph.varlogp if values else graph.datalogp])

    coords = {dim: stats[dim].values for dim in ("chain", "draw")}
    like = xr.DataArray(np.zeros((stats.sizes["chain"], stats.sizes["draw"])), coords)
    flat = [given[x.name].reshape(like.size, *given[x.name].shape[2:]) for x in graph.value_vars]
    longest = max(map(np.size, leaf_values([graph.varlogp] if values else graph.potentials)))
    parts = chunks(like.size, 32 * longest)
    found = np.hstack([evaluate(at.stop - at.start, *(each[at] for each in flat)) for at in parts])
    *priors, last = (like.copy(data=row.reshape(like.shape)) for row in found)
    stats[JOINT] = stats["lp"] - last if values else last
    names = [each.name for each in graph.free_RVs]
    tree["log_prior"] = xr.Dataset(dict(zip(names, priors, strict=True)))
    tree["sample_stats"] = stats
    return tree
