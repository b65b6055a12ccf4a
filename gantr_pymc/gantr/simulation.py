"""Data sets drawn from a GANTR prior or posterior."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.graphs import NUMPY_MODE
from gantr_pymc.core.shields import building, interruptible
from gantr_pymc.data.columns import as_frame
from gantr_pymc.data.sample import refuse_unaligned
from gantr_pymc.gantr.cohort import draw_event_times
from gantr_pymc.gantr.model import GANTR

if TYPE_CHECKING:
    from gantr_pymc.fit.fit import Fit

# Each event time costs a pass over the living.
_MOST_ROWS = 20_000


@interruptible()
def simulate(
    source: "GANTR | Fit",
    newdata: pd.DataFrame | None = None,
    *,
    censoring: ArrayLike | None = None,
    entry: ArrayLike | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Draw one data set: parameters, then a path of the measure, then everybody's event time.

    The draw is exact, ties included.

    Parameters
    ----------
    source : GANTR or Fit
        A model draws from its prior, and a fit from its posterior.
    newdata : DataFrame, optional
        The subjects' covariates, at most 20,000 rows. By default, the training subjects'.
    censoring : float or array_like, optional
        When follow-up ends, for all or for each row. By default, when the training data's does.
    entry : float or array_like, optional
        Each subject is known to have survived until then. By default, the training data's origin.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        The covariates with ``time`` and ``event``, and ``entry`` if any is delayed.
        ``attrs["parameters"]`` holds the values that made the data.
    """
    model = getattr(source, "model", source)
    if not isinstance(model, GANTR):
        raise ValueError("simulate takes a GANTR model or a fit of one.")
    sample, outcome, rng = model.sample, model.sample.outcome, np.random.default_rng(random_seed)
    newdata = None if newdata is None else as_frame(newdata)
    count = int(outcome.weights.sum()) if newdata is None else len(newdata)
    if count > _MOST_ROWS:
        raise ValueError(f"At most {_MOST_ROWS:,} subjects can be simulated, not {count:,}.")
    if newdata is None:
        newdata = sample.frame[list(sample.design.variables)]
        newdata = newdata.iloc[np.repeat(np.arange(len(newdata)), outcome.weights)]
    if taken := {"entry", "time", "event"} & set(sample.design.variables):
        raise ValueError(f"The simulated outcome would overwrite the covariates {sorted(taken)}.")
    refuse_unaligned(newdata=newdata, censoring=censoring, entry=entry)
    rows = sample.design.encode(newdata)

    def per_row(name: str, given: ArrayLike | None, default: float) -> np.ndarray:
        times = outcome.query(default if given is None else given, extrapolate=True)
        if len(times) not in (1, count):
            raise ValueError(f"{name} needs one time, or one for each of the {count} subjects.")
        return np.broadcast_to(times, count)

    limit, start = (
        per_row("censoring", censoring, outcome.end),
        per_row("entry", entry, outcome.origin),
    )
    if (limit < start).any():
        raise ValueError("censoring must not come before entry.")

    measure = model.measure([limit.max()])
    if isinstance(source, GANTR):
        draw, measure = _prior_draw(model, rng), measure.without_data()
    else:
        draw = source.posterior.draws.isel(sample=[rng.integers(source.posterior.count)])
    [line], [rates] = measure.lines(draw), model.rates(draw, rows)
    times = np.empty(count)
    for at, own in model.by_measure(rows).items():
        subjects = rates[own], start[own], limit[own]
        times[own] = draw_event_times(measure.stretch(line, at), measure.points[at], *subjects, rng)

    data = newdata.drop(columns="entry", errors="ignore").assign(entry=start)
    data = data.assign(time=np.minimum(times, limit), event=np.isfinite(times).astype(int))
    data.attrs["parameters"] = {name: draw[name].values[0].tolist() for name in model.reported}
    return data if start.any() else data.drop(columns="entry")


@building()
def _prior_draw(model: GANTR, rng: np.random.Generator) -> xr.Dataset:
    graph = model.pymc_model
    variables = graph.unobserved_RVs + graph.data_vars
    values = pm.draw(variables, random_seed=rng, mode=NUMPY_MODE)
    dims = graph.named_vars_to_dims
    return xr.Dataset(
        {
            variable.name: (("sample", *(dims.get(variable.name) or ())), np.asarray(value)[None])
            for variable, value in zip(variables, values, strict=True)
        }
    )
