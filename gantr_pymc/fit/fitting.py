"""From a model to a checked fit."""

from typing import Any

import numpy as np

from gantr_pymc.core import mode, nuts
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.core.seeds import Seed, read_seed
from gantr_pymc.core.shields import interruptible
from gantr_pymc.data.limits import MAX_DRAWS, read_count
from gantr_pymc.data.messages import warn
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.misfit_checks import check_fit
from gantr_pymc.results.diagnostics import (
    Check,
    Diagnosis,
    FitWarning,
    check_chains,
    check_optimum,
    check_sampler,
)

_METHODS = {"nuts": nuts.sample, "map": mode.approximate}


@interruptible()
def fit_model(
    model: SurvivalModel,
    method: str,
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    options: dict[str, Any],
) -> Fit:
    """Do the work of `SurvivalModel.fit`."""
    if method not in _METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose from {list(_METHODS)}.")
    draws, seed = read_count("draws", draws, 4, MAX_DRAWS), read_seed(random_seed)

    idata = _METHODS[method](model, draws, seed, progressbar, options)
    posterior = Posterior(model, idata).with_latent_draws(np.random.default_rng([seed, 1]))
    checks = _convergence_checks(posterior) + model.checks(posterior)
    if finer := model.refined(checks):
        return fit_model(finer, method, draws, seed, progressbar, options)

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
