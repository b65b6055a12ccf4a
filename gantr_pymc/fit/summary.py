"""The table of a fit's main parameters."""

import arviz as az
import numpy as np
import pandas as pd

from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.inference.checks import tail_ess
from gantr_pymc.results.estimand.intervals import interval


@arviz_defaults()
def summarise_parameters(posterior: Posterior, prob: float) -> pd.DataFrame:
    """One row for each entry of the model's reported variables."""
    modes = {} if posterior.mode is None else dict(posterior.reported(posterior.mode))
    rows = {
        label: _summarise(posterior, values, modes.get(label), prob)
        for label, values in posterior.reported()
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.rename(columns={"lower": f"{50 - 50 * prob:g}%", "upper": f"{50 + 50 * prob:g}%"})


def summarise_modes(posterior: Posterior) -> pd.DataFrame:
    """One row for each distinct mode, with the reported variables that are free."""
    if posterior.mode is None:
        raise ValueError('Only a MAP fit searches for modes. Use model.fit("map").')
    peaks = posterior.flatten("peaks")
    free = {label for label, values in posterior.reported() if np.ptp(values) > 0}
    columns = {name: peaks[name].to_numpy() for name in ("log_density", "starts")}
    columns |= {label: values for label, values in posterior.reported(peaks) if label in free}
    return pd.DataFrame(columns).rename_axis("mode")


def _summarise(
    posterior: Posterior, values: np.ndarray, mode: np.ndarray | None, prob: float
) -> dict[str, float]:
    lower, upper = interval(values, prob)
    fixed = np.ptp(values) == 0
    spread = {"sd": 0.0 if fixed else values.std(ddof=1), "lower": lower, "upper": upper}
    if mode is not None:
        return {"mode": mode.item(), **spread}
    row = {"mean": values.mean(), "median": np.median(values), **spread}
    if not fixed and posterior.from_chains:
        chains = posterior.label(values)
        row |= {"r_hat": az.rhat(chains).item(), "ess_bulk": az.ess(chains).item()}
        row["ess_tail"] = tail_ess(chains).item()
    return row
