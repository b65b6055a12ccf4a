"""What a `Study` hands to its analyst: a weighted sample, gaps to impute, or outside evidence."""

import numpy as np
import pandas as pd
from studies import EDGES, LIFE_TABLE, Study

import gantr_pymc as gantr

_IMPUTATIONS, _REGISTRY = 10, 400


def collect(study: Study, rng: np.random.Generator) -> tuple[list[pd.DataFrame], dict]:
    """The data, once for each imputation, and the model's further arguments."""
    data, options = study.draw(rng, study.size * (3 if study.sampled else 1)), {}
    if study.sampled:
        people = data.groupby("id").last()
        chances = study.sampled(people)
        taken = people.index[rng.random(len(people)) < chances]
        data = data[data["id"].isin(taken)].assign(w=lambda rows: 1 / rows["id"].map(chances))
        options["sampling_weights"] = "w"
    if study.background:
        options["background"] = gantr.LifeTable(LIFE_TABLE, time_unit="years")
    if study.cure is not None:
        options["cure"] = "arm"
    if study.evidence == "earlier":
        options |= {"earlier": study.draw(rng, study.size).query("arm == 0"), "power": 0.5}
    if study.evidence == "registry":
        options["external"] = _registry(study, rng)
    if not study.gaps:
        return [data], options
    lost = rng.random(len(data)) < study.gaps * (0.6 + 0.4 * data["arm"] + 0.4 * data["event"])
    return [_imputed(study, data, lost, rng) for _ in range(_IMPUTATIONS)], options


def registry_curve(study: Study) -> tuple[pd.DataFrame, np.ndarray]:
    """The kind of control whom a registry follows, and the true curve of such people."""
    row = pd.DataFrame([dict.fromkeys(["arm", "stratum", *study.columns], 0) | {"age": 75.0}])
    frailties = study.frailty(np.random.default_rng(0), 20_000)
    people = row.loc[[0] * len(frailties)].assign(frailty=frailties)
    return row, study.curves(people, np.ones((1, len(people))))[0, 0]


def _registry(study: Study, rng: np.random.Generator) -> pd.DataFrame:
    (row, curve), ends = registry_curve(study), np.arange(48, 121, 12) / 120
    alive = curve[EDGES.searchsorted(ends - 1e-9)]
    at_risk = np.ceil(_REGISTRY * alive[:-1]).astype(int)
    counts = {"start": ends[:-1], "stop": ends[1:], "at_risk": at_risk}
    counts["survived"] = rng.binomial(at_risk, np.minimum(alive[1:] / alive[:-1], 1))
    return pd.DataFrame(counts).join(row, how="cross")


def _imputed(study: Study, data: pd.DataFrame, lost: pd.Series, rng: np.random.Generator):
    """A Bayesian regression of x0 on the rest, with White and Royston's terms for the outcome."""
    ranks = data["stop"].rank(method="min")
    jumps = (data["event"] / (len(data) + 1 - ranks)).groupby(data["stop"]).sum()
    outcome = np.column_stack([data["event"], data["stop"].map(jumps.cumsum())])
    others = data[["arm", *study.columns[1:]]], pd.get_dummies(data["stratum"])
    design = np.column_stack([*others, outcome, outcome * data[["arm"]].to_numpy()]).astype(float)
    known, values = design[~lost], data["x0"][~lost].to_numpy()
    inverse = np.linalg.pinv(known)
    residuals = values - known @ inverse @ values
    sd = np.sqrt(residuals @ residuals / rng.chisquare(len(known) - design.shape[1]))
    slopes = inverse @ rng.normal(values, sd)
    return data.assign(x0=data["x0"].where(~lost, rng.normal(design @ slopes, sd)))
