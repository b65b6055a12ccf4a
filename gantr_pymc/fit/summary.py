"""The tables of a fit: its hazard ratios, how they vary in time, and its main parameters."""

from collections.abc import Mapping

import arviz as az
import numpy as np
import pandas as pd

from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.core.hazard import Coefficient
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.inference.checks import tail_ess
from gantr_pymc.results.estimand.intervals import interval


def summarise_hazard_ratios(
    coefficients: Mapping[str, Coefficient], verdicts: Mapping[str, str], prob: float
) -> pd.DataFrame:
    """One row for each coefficient, with the verdict on whether its term varies in time."""
    rows = [
        (*np.exp([np.median(x.average), *interval(x.average, prob)]), np.mean(x.average > 0))
        for x in coefficients.values()
    ]
    columns = ["hazard ratio", f"{50 - 50 * prob:g}%", f"{50 + 50 * prob:g}%", "P(>1)"]
    table = pd.DataFrame(rows, [*coefficients], columns)
    return table.assign(effect=[verdicts.get(x.term, "") for x in coefficients.values()])


def summarise_variation(
    coefficients: Mapping[str, Coefficient], verdicts: Mapping[str, str]
) -> pd.DataFrame:
    """One row for each term, with the extremes of whichever of its coefficients changes most."""
    rows: dict[str, dict[str, object]] = {term: {"effect": x} for term, x in verdicts.items()}
    medians = {k: np.median(x.by_time, axis=0) for k, x in coefficients.items() if len(x.times)}
    for name in sorted(medians, key=lambda name: np.ptp(medians[name])):
        (term, _, by_time, times), logs = coefficients[name], medians[name]
        if np.ptp(logs) > 0:
            trends = by_time @ (np.arange(len(times)) - (len(times) - 1) / 2)
            rows[term] |= {"coefficient": name, "P(rising)": np.mean(trends > 0)}
            for word, at in {"lowest": logs.argmin(), "highest": logs.argmax()}.items():
                rows[term] |= {word: np.exp(logs[at]), f"{word} at": times[at]}
    numbers = ["lowest", "lowest at", "highest", "highest at", "P(rising)"]
    terms = pd.Index([*rows], name="term")
    return pd.DataFrame([*rows.values()], terms, ["effect", "coefficient", *numbers])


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
