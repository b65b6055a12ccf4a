"""From a model to a checked fit."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import xarray as xr
from pymc.variational import Approximation

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.competing import Competing
from gantr_pymc.core.correlated_effects import correlate_effects
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.core.posterior import Posterior, arrange
from gantr_pymc.fit.fit import Fit
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.limits import MAX_DRAWS, Seed, read_choice, read_count, read_seed
from gantr_pymc.guards.messages import FitWarning, warn
from gantr_pymc.guards.progress import showing
from gantr_pymc.inference.adopting import adopt, adopt_approximation
from gantr_pymc.inference.checks import (
    Check,
    check_approximation,
    check_chains,
    check_optimum,
    check_sampler,
)
from gantr_pymc.inference.mode import Rehearsal, Search, find_mode
from gantr_pymc.inference.nuts import run_nuts, with_log_densities
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.diagnostics.advice import check_fit
from gantr_pymc.results.diagnostics.averages import check_averages
from gantr_pymc.results.diagnostics.prior_conflict import check_default_priors

_REHEARSED_ROWS, _REHEARSED_EVENTS = 20_000, 5000
_CHECKED_GROUPS = 20


@interruptible()
def fit_model(
    model: SurvivalModel,
    method: str,
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    options: dict[str, Any],
) -> Fit:
    """Draw from the posterior, check the draws, and warn of what failed."""
    method = read_choice("method", method, "nuts", "map")
    draws, seed = read_count("draws", draws, 4, MAX_DRAWS), read_seed(random_seed)
    with showing(progressbar):
        fit = partial(_fitted, method=method, draws=draws, progressbar=progressbar, options=options)
        if model.causes:
            seeds = np.random.SeedSequence(seed).generate_state(len(model.causes)).tolist()
            parts = zip(model.causes.values(), seeds, strict=True)
            posterior, diagnosis = _paired(model, [fit(part, own) for part, own in parts])
        else:
            posterior, diagnosis = fit(model, seed)
    return _concluded(posterior, diagnosis, method, seed, {"draws": draws, **options})


def _fitted(
    model: SurvivalModel,
    seed: int,
    method: str,
    draws: int,
    progressbar: bool,
    options: dict[str, Any],
) -> tuple[Posterior, Diagnosis]:
    """Fit one PyMC model, again and again for as long as a failed check has a remedy."""
    guidance = model.guidance()
    if any(each.is_mixture for each in model.parameters.values()):
        guidance = replace(guidance, objection="A mixture prior can give several modes. Use NUTS.")
    if method == "map" and guidance.objection:
        name = type(model).__name__
        raise ValueError(f"MAP makes no sense for this {name}. {guidance.objection}")

    search = Search(**guidance.mode) if guidance.peaked and not guidance.objection else None
    retries = {name: iter(changes) for name, changes in guidance.retries.items()}
    discarded: list[str] = []
    while True:
        graph, cuts = model.pymc_model, guidance.cuts
        if method == "map":
            rehearsal = None if cuts else _rehearsal(model)
            tree = find_mode(graph, draws, seed, {**guidance.mode, **options}, cuts, rehearsal)
        else:
            tree, runs = run_nuts(
                graph, draws, seed, progressbar, options, guidance.nuts, cuts, search
            )
            discarded += runs
        posterior, checks = _checked(model, tree, seed)
        failed = (check.name for check in checks if not check.passed)
        remedies = ((name, each) for name in failed for each in retries.get(name, ()))
        name, changes = next(remedies, ("", None))
        if changes is None or not guidance.copyable:
            posterior.record_discarded(discarded)
            return _diagnosed(posterior, checks)
        mend = ", ".join(f"{option}={value!r}" for option, value in changes.items())
        discarded.append(f"A fit that failed the check {name!r} was made again with {mend}.")
        model = model.replace(**changes)


def _paired(
    model: SurvivalModel, fits: list[tuple[Posterior, Diagnosis]]
) -> tuple[Posterior, Diagnosis]:
    posteriors, diagnoses = zip(*fits, strict=True)
    model = model.with_causes([each.model for each in posteriors])
    diagnosis = Diagnosis.of_causes(dict(zip(model.causes, diagnoses, strict=True)))
    posterior, pairs = (
        Posterior(cast(Competing, model.hazards).paired(correlate_effects(posteriors)), model),
        zip(model.causes, posteriors, strict=True),
    )
    posterior.record_discarded([f"For {name}: {x}" for name, own in pairs for x in own.discarded])
    return posterior, diagnosis


@interruptible()
def fit_from(model: SurvivalModel, result: Any, draws: int, random_seed: Seed) -> Fit:
    """The same for what ``pm.sample``, ``pm.find_MAP`` or ``pm.fit`` returned."""
    graph, seed = model.pymc_model, read_seed(random_seed)
    draws = read_count("draws", draws, 4, MAX_DRAWS)
    if isinstance(result, Approximation):
        tree, method = adopt_approximation(graph, result, draws, seed), "vi"
    elif not isinstance(result, xr.DataTree | dict):
        raise ValueError(
            "Give what pm.sample, pm.find_MAP or pm.fit returned for model.pymc_model, "
            f"not a {type(result).__name__}."
        )
    elif (tree := adopt(graph, result))["posterior"].sizes["draw"] == 1:
        # PyMC's mode leaves out the Jacobian and has no spread, so it is where our climb starts.
        start = {x.name: tree["posterior"][x.name].to_numpy()[0, 0] for x in graph.free_RVs}
        fit = fit_model(model, "map", draws, seed, False, {"initvals": start})
        fit.posterior.tree.attrs["adopted"] = 1
        return replace(fit, options={"draws": draws})  # a refit may have other variables
    elif "sample_stats" in result and result["sample_stats"].data_vars:
        kept = {dim: result["posterior"][dim].values for dim in ("chain", "draw")}
        stats = result["sample_stats"].to_dataset().sel(kept)
        own = tree["posterior"].to_dataset().assign_coords(chain=stats.chain, draw=stats.draw)
        tree["posterior"] = own.assign_attrs(result["posterior"].attrs)
        tree["sample_stats"] = stats
        tree, method = with_log_densities(graph, tree), "nuts"
    else:
        tree["optimizer_result"], method = xr.Dataset({"pareto_k": np.nan}), "vi"
    options = {"draws": tree["posterior"].sizes["draw"]}
    tree.attrs["adopted"] = 1
    return _concluded(*_diagnosed(*_checked(model, tree, seed)), method, seed, options)


def _rehearsal(model: SurvivalModel) -> Rehearsal | None:
    """For a registry, a part that is large enough to show where the peaks are."""
    sample, count = model.sample, len(model.sample.pooled.rows)
    wanted = max(
        _REHEARSED_ROWS, count * _REHEARSED_EVENTS // int(sample.pooled.outcome.event.sum())
    )
    if count < 3 * wanted or not model.guidance().copyable or sample.design.random_effects:
        return None
    part = sample.subset(np.isin(sample.pooled.inverse, thin(count, wanted)))
    smaller = model.replace(data=part.as_saved(part.design.coding, model.settings()))
    return Rehearsal(smaller.pymc_model, sample.outcome.events / part.outcome.events)


def _checked(model: SurvivalModel, tree: xr.DataTree, seed: int) -> tuple[Posterior, list[Check]]:
    """The posterior with its latent draws, and the checks on how it was computed."""
    posterior = arrange(tree, model).with_latent_draws(np.random.default_rng([seed, 1]))
    if posterior.from_chains:
        variables = tree["posterior"].to_dataset().drop_vars(model.unidentified, errors="ignore")
        # Among thousands of random effects, some would fail by chance alone.
        levels = [f"{name}_level" for name in effect_names(model.sample.design)]
        variables = variables.isel({x: thin(variables.sizes[x], _CHECKED_GROUPS) for x in levels})
        curves = posterior.probe.to_dataset(name="survival")
        checks = check_chains("parameters", variables)
        checks += check_chains("curves", curves, on_unit_scale=True)
        checks += check_sampler(tree["sample_stats"].to_dataset())
    else:
        check = check_approximation if posterior.mode is None else check_optimum
        checks = check(tree["optimizer_result"].to_dataset())
    return posterior, checks + model.checks(posterior)


def _diagnosed(posterior: Posterior, checks: list[Check]) -> tuple[Posterior, Diagnosis]:
    misfits, tally = check_fit(posterior)
    return posterior, Diagnosis((*checks, *misfits, *check_default_priors(posterior)), tally)


def _concluded(
    posterior: Posterior, diagnosis: Diagnosis, method: str, seed: int, options: dict[str, Any]
) -> Fit:
    diagnosis = replace(diagnosis, checks=(*diagnosis.checks, *check_averages(posterior)))
    for note in posterior.model.sample.notes:
        warn(note)
    if not diagnosis.passed:
        warn(diagnosis.verdict, FitWarning)
    return Fit(posterior, diagnosis, method, seed, options)
