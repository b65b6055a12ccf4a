"""Leave-one-out scores by Pareto-smoothed importance sampling, and comparing them safely."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from gantr_pymc.backend.batches import chunks, one_thread, run_all
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.guards.limits import MAX_DRAWS, read_count, refuse_large
from gantr_pymc.guards.messages import FitWarning, warn
from gantr_pymc.inference.importance import smoothed_weights
from gantr_pymc.workflow.validation import shared_sample

#: Rows times draws. Beyond this the draws are thinned, which trades accuracy for memory.
MOST_TERMS = 50_000_000
# Thinning below this would make Pareto k too noisy to trust, so the user must ask for it.
_FEWEST_DRAWS = 1000


@arviz_defaults()
def loo_scores(posterior: Posterior, draws: int | None) -> Any:
    """PSIS-LOO on the model's leave-one-out terms, for `Fit.loo`."""
    if not posterior.from_chains:
        raise ValueError(
            "LOO reweights true posterior draws, which this fit lacks. "
            "Fit with NUTS, or use cross_validate."
        )
    sample = posterior.model.sample
    picks = posterior.label(np.arange(posterior.count))
    picks = picks.isel(draw=slice(None, None, _thinning(posterior, draws)))
    mend = "Use cross_validate, or fewer draws=."
    refuse_large(mend, draws=picks.size, rows=len(sample.rows))
    thinned = posterior.draws.isel(sample=picks.to_numpy().ravel())
    found = sample.by_subject(posterior.model.hazards.leave_one_out(thinned))
    sample, kept = sample.subjects, sample.subjects.outcome.informative
    # A row that adds nothing has no tail to smooth, and no score.
    found = found.T[kept].reshape(-1, *picks.shape)
    terms = xr.DataArray(found, picks.coords, ("subject", *picks.dims))
    result = _smoothed(terms, posterior.tree["posterior"].to_dataset().sel(draw=picks["draw"]))
    if result.warning:
        warn(
            f"LOO is unreliable for {(result.pareto_k > result.good_k).sum().item()} subjects, "
            f"whose Pareto k is above {result.good_k:.2g}. Use cross_validate.",
            FitWarning,
        )
    return _for_each_subject(result, sample.outcome.weights[kept], sample.rows.labels[kept])


@arviz_defaults()
def compare_loo(fits: Mapping[str, Fit], **options: Any) -> pd.DataFrame:
    """``az.compare`` on the fits' LOO scores, once they are known to be comparable.

    Parameters
    ----------
    fits : dict of str to Fit
        NUTS fits of one model family to the same outcomes. For any others use `compare`.
    **options
        Arguments of ``az.compare``.

    Returns
    -------
    DataFrame
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ValueError("Give two or more fits by name. A bare score does not say what it is of.")
    families = {name: type(fit.model).__name__ for name, fit in fits.items()}
    if len(set(families.values())) > 1:
        raise ValueError(
            f"LOO scores of different model families are not comparable: {families}. One may "
            "give a tied event a probability and another a density. Use compare()."
        )
    shared_sample({name: fit.model for name, fit in fits.items()})
    return az.compare({name: fit.loo() for name, fit in fits.items()}, **options)


def _thinning(posterior: Posterior, draws: int | None) -> int:
    if draws is not None:
        return max(1, posterior.count // read_count("draws", draws, 100, MAX_DRAWS))
    outcome = posterior.model.sample.outcome
    affordable = MOST_TERMS // len(outcome)
    if affordable < min(_FEWEST_DRAWS, posterior.count):
        raise ValueError(
            f"LOO on {len(outcome):,} rows is too slow to start unasked. "
            "Use cross_validate, or insist with loo(draws=1000)."
        )
    return max(1, posterior.count // affordable)


def _smoothed(terms: xr.DataArray, variables: xr.Dataset) -> Any:
    """``az.loo``, but with ``p`` for each subject. Its log weights take the place of the terms.

    It goes in parts, since ArviZ holds several arrays as large as what it is given.
    """
    efficiency = _relative_efficiency(variables)

    def smooth(part: slice) -> Any:
        own = terms[part]
        flat = own.to_numpy().reshape(len(own), -1)
        weights, shapes = zip(*(smoothed_weights(-each, efficiency) for each in flat), strict=True)
        result = az.loo(
            xr.DataTree.from_dict({"log_likelihood": own.to_dataset(name="conditional")}),
            pointwise=True,
            reff=efficiency,
            log_weights=own.copy(data=np.reshape(weights, own.shape)),
            pareto_k=xr.DataArray(np.array(shapes), dims="subject"),
        )
        peak = own.max(("chain", "draw"))
        ratios = fast_exp((own - peak).to_numpy()).mean(axis=(1, 2))
        terms[part] = result.log_weights.transpose(*terms.dims).to_numpy()
        return replace(result, p=peak + np.log(ratios) - result.elpd_i, log_weights=terms)

    # ArviZ imports JAX on the way, and another thread could meet that half done.
    # The one warning that matters is given by the caller.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), one_thread():
        parts = run_all(smooth, chunks(len(terms), 2 * terms[0].size), "Smoothing the weights")
    joined = {
        name: xr.concat([getattr(each, name) for each in parts], "subject")
        for name in ("p", "elpd_i", "pareto_k")
    }
    return replace(parts[0], warning=any(each.warning for each in parts), **joined)


def _relative_efficiency(variables: xr.Dataset) -> float:
    """The variables' mean effective sample size over the number of draws, or 1 if it is unknown."""
    if variables.sizes["chain"] == 1 or not variables.data_vars:
        return 1.0
    ess = az.ess(variables, method="mean")
    sizes = np.hstack([each.to_numpy().ravel() for each in ess.values()])
    sizes, count = sizes[np.isfinite(sizes)], variables.sizes["chain"] * variables.sizes["draw"]
    return sizes.mean() / count if len(sizes) else 1.0


def _for_each_subject(result: Any, weights: np.ndarray, labels: np.ndarray) -> Any:
    """Count a weighted row once for each of its subjects, as repeated rows would be."""
    refuse_large("Use cross_validate.", scores=2, subjects=int(weights.sum()))
    rows = np.arange(len(weights)).repeat(weights)
    scores, shapes = (
        each.isel(subject=rows).assign_coords(subject=labels[rows])
        for each in (result.elpd_i, result.pareto_k)
    )
    return replace(
        result,
        elpd=scores.sum().item(),
        se=np.sqrt(len(rows) * scores.var().item()),
        p=result.p.to_numpy() @ weights,
        n_data_points=len(rows),
        elpd_i=scores,
        pareto_k=shapes,
        log_weights=result.log_weights if len(rows) == len(weights) else None,
    )
