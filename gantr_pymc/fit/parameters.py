"""The table of a fit's main parameters."""

import arviz as az
import numpy as np
import pandas as pd

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.results.intervals import interval


def summarise_parameters(posterior: Posterior, prob: float) -> pd.DataFrame:
    """One row for each entry of the model's reported variables."""
    rows = {}
    for name in posterior.model.reported:
        variable = posterior.draws[name]
        labels = [variable[dim].to_numpy() for dim in variable.dims[1:]]
        for at in np.ndindex(variable.shape[1:]):
            entry = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
            rows[f"{name}[{entry}]" if at else name] = _summarise(posterior, name, at, prob)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.rename(columns={"lower": f"{50 - 50 * prob:g}%", "upper": f"{50 + 50 * prob:g}%"})


def _summarise(posterior: Posterior, name: str, at: tuple[int, ...], prob: float) -> dict:
    values = np.moveaxis(posterior.draws[name].to_numpy(), 0, -1)[at]
    lower, upper = interval(values, prob)
    fixed = np.ptp(values) == 0
    spread = {"sd": 0.0 if fixed else values.std(ddof=1), "lower": lower, "upper": upper}
    if posterior.mode is not None:
        return {"mode": posterior.mode[name].to_numpy()[0, *at], **spread}
    row = {"mean": values.mean(), "median": np.median(values), **spread}
    if not fixed:
        chains = posterior.label(values)
        row |= {"r_hat": az.rhat(chains).item(), "ess_bulk": az.ess(chains).item()}
        row["ess_tail"] = az.ess(chains, method="tail").item()
    return row
