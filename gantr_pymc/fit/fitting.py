"""From a model to a checked fit."""

from typing import Any

import numpy as np

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.limits import MAX_DRAWS, Seed, read_choice, read_count, read_seed
from gantr_pymc.guards.messages import FitWarning, warn
from gantr_pymc.inference.checks import Check, check_chains, check_optimum, check_sampler
from gantr_pymc.inference.mode import find_mode
from gantr_pymc.inference.nuts import run_nuts
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.diagnostics.advice import check_fit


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
    guidance = model.guidance()
    if method == "map" and guidance.objection:
        name = type(model).__name__
        raise ValueError(f"MAP makes no sense for this {name}. {guidance.objection}")

    retries = {name: iter(changes) for name, changes in guidance.retries.items()}
    while True:
        graph, cuts = model.pymc_model, guidance.cuts
        if method == "map":
            idata = find_mode(graph, draws, seed, {**guidance.mode, **options}, cuts)
        else:
            idata = run_nuts(graph, draws, seed, progressbar, options, guidance.nuts, cuts)
        posterior = Posterior(idata, model).with_latent_draws(np.random.default_rng([seed, 1]))
        checks = _convergence_checks(posterior) + model.checks(posterior)
        left = (
            each for check in checks if not check.passed for each in retries.get(check.name, ())
        )
        if (changes := next(left, None)) is None:
            break
        model = model.replace(**changes)

    misfits, tally = check_fit(posterior)
    diagnosis = Diagnosis((*checks, *misfits), tally)
    fit = Fit(posterior, diagnosis, method, seed, {"draws": draws, **options})
    for note in model.sample.notes:
        warn(note)
    if not fit.diagnose().passed:
        warn(fit.diagnose().verdict, FitWarning)
    return fit


def _convergence_checks(posterior: Posterior) -> list[Check]:
    idata = posterior.idata
    if posterior.mode is not None:
        return check_optimum(idata["optimizer_result"].to_dataset())
    parameters = (
        idata["posterior"].to_dataset().drop_vars(posterior.model.unidentified, errors="ignore")
    )
    return [
        *check_chains("parameters", parameters),
        *check_chains("curves", posterior.probe.to_dataset(name="survival"), on_unit_scale=True),
        *check_sampler(idata["sample_stats"].to_dataset()),
    ]
