"""From a model to a checked fit."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from pymc.variational import Approximation

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.correlated_effects import correlate_effects
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.core.posterior import Posterior, apart, arrange, together
from gantr_pymc.core.sandwich import with_sandwich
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
from gantr_pymc.results.diagnostics.dispersion import check_dispersion
from gantr_pymc.results.diagnostics.outside import check_outside
from gantr_pymc.results.diagnostics.prior_conflict import check_default_priors

# A larger rehearsal starts the real search nearer to the mode, and itself takes longer.
_REHEARSED_ROWS, _REHEARSED_EVENTS = 20_000, 5000
# Among thousands of random effects, some would fail the checks of convergence by chance alone.
_CHECKED_GROUPS = 20

type _Checked = tuple[Posterior, list[Check]]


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
        seeds = np.random.SeedSequence(seed).generate_state(len(model.blocks)).tolist()
        fits = []
        for part, own in zip(model.blocks, seeds if seeds[1:] else [seed], strict=True):
            fits += _fitted(part, own, method, draws, progressbar, options)
    return _concluded(model, fits, method, seed, {"draws": draws, **options})


def _fitted(
    model: SurvivalModel,
    seed: int,
    method: str,
    draws: int,
    progressbar: bool,
    options: dict[str, Any],
) -> list[_Checked]:
    """Fit one PyMC model, again and again for as long as a failed check has a remedy."""
    guidance = model.parts[0].guidance()
    if any(x.is_mixture for part in model.parts for x in part.parameters.values()):
        guidance = replace(guidance, objection="A mixture prior can give several modes. Use NUTS.")
    if model.causes and any(part.guidance().cuts for part in model.parts):
        raise ValueError("A cut point is not supported where transitions are fitted jointly.")
    if method == "map" and guidance.objection:
        name = type(model).__name__
        raise ValueError(f"MAP makes no sense for this {name}. {guidance.objection}")

    search = Search(**guidance.mode) if guidance.peaked and not guidance.objection else None
    retries = [{k: iter(x) for k, x in part.guidance().retries.items()} for part in model.parts]
    discarded: list[str] = []
    while True:
        graph, cuts = model.pymc_model, guidance.cuts
        if method == "map":
            rehearsal = None if cuts or model.causes else _rehearsal(model)
            tree = find_mode(graph, draws, seed, {**guidance.mode, **options}, cuts, rehearsal)
        else:
            settings = progressbar, options, guidance.nuts, cuts, search
            tree, runs = run_nuts(graph, draws, seed, *settings)
            discarded += runs
        fits, parts = _checked(model, tree, seed), model.parts
        for at, ((_, checks), left) in enumerate(zip(fits, retries, strict=True)):
            remedies = ((x.name, y) for x in checks if not x.passed for y in left.get(x.name, ()))
            for name, changes in islice(remedies, model.self_contained):
                mend = ", ".join(f"{option}={value!r}" for option, value in changes.items())
                discarded += [f"A fit that failed the check {name!r} was made again with {mend}."]
                parts[at] = parts[at].replace(**changes)
        if parts == model.parts:
            fits[0][0].record_discarded(discarded)
            return fits
        model = model.with_parts(parts)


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
        # PyMC's mode leaves out the Jacobian and has no spread, so it is where our search starts.
        start = {x.name: tree["posterior"][x.name].to_numpy()[0, 0] for x in graph.free_RVs}
        fits = _fitted(model, seed, "map", draws, False, {"initvals": start})
        return _concluded(model, fits, "map", seed, {"draws": draws}, adopted=True)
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
    return _concluded(model, _checked(model, tree, seed), method, seed, options, adopted=True)


def _rehearsal(model: SurvivalModel) -> Rehearsal | None:
    """For a registry, a part that is large enough to show where the peaks are."""
    sample, count = model.sample, len(model.sample.pooled.rows)
    events = int(sample.pooled.outcome.event.sum())
    wanted = max(_REHEARSED_ROWS, count * _REHEARSED_EVENTS // events)
    if count < 3 * wanted or not model.self_contained or sample.design.random_effects:
        return None
    part = sample.subset(np.isin(sample.pooled.inverse, thin(count, wanted)))
    smaller = model.replace(data=part.as_saved(part.design.coding, model.settings()))
    return Rehearsal(smaller.pymc_model, sample.outcome.events / part.outcome.events)


def _checked(model: SurvivalModel, tree: xr.DataTree, seed: int) -> list[_Checked]:
    """Each hazard's posterior with its latent draws, and the checks on how it was computed."""
    return [_check_part(*each, seed + at) for at, each in enumerate(apart(model, tree))]


def _check_part(model: SurvivalModel, tree: xr.DataTree, seed: int) -> _Checked:
    tree = with_sandwich(model, tree) if model.sample.sampling else tree
    posterior = arrange(tree, model).with_latent_draws(np.random.default_rng([seed, 1]))
    if posterior.from_chains:
        variables = tree["posterior"].to_dataset().drop_vars(model.unidentified, errors="ignore")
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


def _diagnosed(posterior: Posterior, checks: list[Check]) -> Diagnosis:
    misfits, tally = check_fit(posterior)
    others = *check_dispersion(posterior), *check_default_priors(posterior)
    return Diagnosis((*checks, *check_outside(posterior), *misfits, *others), tally)


def _concluded(
    model: SurvivalModel,
    fits: list[_Checked],
    method: str,
    seed: int,
    options: dict[str, Any],
    adopted: bool = False,
) -> Fit:
    """The fit of the whole model, from those of its hazards."""
    diagnosis = Diagnosis.together(model.causes, [_diagnosed(*each) for each in fits])
    jointly = adopted or len(model.blocks) < len(fits)
    posterior = together(model, correlate_effects([own for own, _ in fits]), jointly)
    if adopted:
        posterior.tree.attrs["adopted"] = 1
    diagnosis = replace(diagnosis, checks=(*diagnosis.checks, *check_averages(posterior)))
    for note in posterior.model.sample.notes:
        warn(note)
    if not diagnosis.passed:
        warn(diagnosis.verdict, FitWarning)
    return Fit(posterior, diagnosis, method, seed, options)
