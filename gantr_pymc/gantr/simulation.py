"""Data sets drawn from a GANTR prior or posterior.

A gamma process has infinitely many jumps, but only those that take somebody matter. With A the
living subjects' summed <f, V>, and b = 1 + <R_j, V> for the training data, those come at the rate
log1p(A / b) for each node V. So the simulation goes from one event time to the next.
"""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.backend.graphs import NUMPY_MODE, building
from gantr_pymc.backend.pymc_models import labelled
from gantr_pymc.core.multipliers import multipliers
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Rows, at_risk_after
from gantr_pymc.data.columns import as_frame
from gantr_pymc.data.random_effects import ANY_GROUP
from gantr_pymc.data.reading import refuse_unaligned
from gantr_pymc.data.writing import with_histories, with_outcome
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.prior_predictive import draw_prior
from gantr_pymc.gantr.likelihood.integrated import MarginalLikelihood
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.simulated_histories import draw_histories
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.kernel.exact_paths import add_jumps
from gantr_pymc.kernel.timeline import Timeline

# Each event time costs a pass over the living.
_MOST_ROWS = 20_000


@interruptible()
def simulate(
    source: GANTR | Fit,
    newdata: pd.DataFrame | None = None,
    *,
    censoring: ArrayLike | None = None,
    entry: ArrayLike | None = None,
    extrapolate: bool = False,
    random_seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Draw one data set: parameters, then a path of the measure, then everybody's event time.

    The draw is exact, ties included. With causes, states, recurrences or the model's centre, whole
    histories are drawn from a path on its grid, so only the larger ties are kept.

    Parameters
    ----------
    source : GANTR or Fit
        A model draws from its prior, and a fit from its posterior.
    newdata : DataFrame, optional
        The subjects' covariates, at most 20,000 rows. By default, the training subjects'.
    censoring : float or array_like, optional
        When follow-up ends, for all or for each row. By default, when that of such rows did.
    entry : float or array_like, optional
        Each subject is known to have survived until then. By default, when such rows first entered.
    extrapolate : bool
        Whether a fit may be drawn from outside the follow-up of such rows, where only the prior
        speaks.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        The covariates, and the outcome in the columns that the formula reads, so that
        ``model.replace(data=...)`` refits it. Where the formula leaves these names free, the
        outcome is also in ``time`` and ``event``, and in ``entry`` if any is delayed.
        Histories have the formula's columns alone.
        ``attrs["parameters"]`` holds the values that made the data.

    Examples
    --------
    >>> list(gantr.simulate(fit, censoring=365, random_seed=1))
    ['arm', 'karno', 'time', 'event']
    """
    model = getattr(source, "model", source)
    if not isinstance(model, GANTR) or model.sample.outcome.lower is not None:
        raise ValueError("simulate takes a GANTR model or a fit of one, with no Interval().")
    sample, outcome = model.sample.subjects, model.sample.outcome
    rng = np.random.default_rng(random_seed)
    newdata = None if newdata is None else as_frame(newdata)
    count = outcome.headcount if newdata is None else len(newdata)
    if count > _MOST_ROWS:
        raise ValueError(f"At most {_MOST_ROWS:,} subjects can be simulated, not {count:,}.")
    if newdata is None:
        starts = () if sample.rows.state is None else sample.design.formula.initial_columns
        newdata = sample.repeated().frame[[*dict.fromkeys((*sample.design.inputs, *starts))]]
    refuse_unaligned(newdata=newdata, censoring=censoring, entry=entry)
    rows = model.sample.read_new(newdata)
    named = [not each.is_frailty for each in sample.design.random_effects]
    if len(rows) < count or (
        rows.groups is not None and (rows.groups[:, named] == ANY_GROUP).any()
    ):
        raise ValueError("simulate takes one row for each subject, each in a group with a name.")

    def per_row(name: str, given: ArrayLike | None, default: np.ndarray) -> np.ndarray:
        times = outcome.query(default if given is None else given, extrapolate=True)
        if len(times) not in (1, count):
            raise ValueError(f"{name} needs one time, or one for each of the {count} subjects.")
        return np.broadcast_to(times, count)

    spans = model.sample.follow_up.of_rows(rows)
    start, limit = per_row("entry", entry, spans[0]), per_row("censoring", censoring, spans[1])
    if isinstance(source, Fit) and not extrapolate:
        model.sample.follow_up.refuse_outside(spans, start, limit)
    if (limit < start).any():
        raise ValueError("censoring must not come before entry.")

    if outcome.causes or outcome.recurrent or not isinstance(model.likelihood, MarginalLikelihood):
        return _with_histories(source, newdata, rows, start, limit, rng)

    likelihood = model.likelihood
    measure = likelihood.measure([limit.max()])
    if isinstance(source, GANTR):
        draw, measure = _prior_draw(model, rng), measure.without_data()
    else:
        draw = source.posterior.draws.isel(sample=[rng.integers(source.posterior.count)])
    [line], [rates] = measure.lines(draw), likelihood.rates(draw, rows)
    if not rows.is_plain:  # the number of a draw decides the effects of its new groups
        rates = rates * multipliers(draw.assign_coords(sample=[rng.integers(2**31)]), rows).T
    times = np.empty(count)
    for at, own in likelihood.by_measure(rows).items():
        subjects = rates[own], start[own], limit[own]
        times[own] = draw_event_times(measure.stretch(line, at), measure.points[at], *subjects, rng)

    data = with_outcome(model.sample, newdata, start, np.minimum(times, limit), np.isfinite(times))
    names = (*model.reported, "alpha")
    data.attrs["parameters"] = {name: draw[name].values[0].tolist() for name in names}
    return data


def _with_histories(
    source: GANTR | Fit,
    newdata: pd.DataFrame,
    rows: Rows,
    start: np.ndarray,
    limit: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    if isinstance(source, Fit):
        posterior = source.posterior
    else:
        posterior = Posterior(draw_prior(source, 1, rng, paths=True), source)
    model, draw = posterior.model, posterior.draws.isel(sample=[rng.integers(posterior.count)])
    # The number of a draw decides the effects of its new groups.
    draw = draw.assign_coords(sample=[rng.integers(2**31)])
    histories = draw_histories(model, draw, rows, start, limit, rng)
    data = with_histories(model.sample, newdata, histories)
    data.attrs["parameters"] = {k: draw[k].values[0].tolist() for k in model.hazards.reported}
    return data


@building()
def _prior_draw(model: GANTR, rng: np.random.Generator) -> xr.Dataset:
    graph = model.pymc_model
    variables = graph.unobserved_RVs + graph.data_vars
    values = pm.draw(variables, random_seed=rng, mode=NUMPY_MODE)
    named = {x.name: np.asarray(value)[None] for x, value in zip(variables, values, strict=True)}
    return labelled(graph, named, ["sample"])


def draw_event_times(
    line: Timeline,
    points: np.ndarray,
    rates: np.ndarray,
    entry: np.ndarray,
    limit: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each subject's event time after its ``entry``, or infinity if none comes by its ``limit``.

    ``line`` has one component, and its break ``points`` reach as far as the last limit.
    """
    width, at_risk = line.nodes.shape[1], line.survivors + line.leaving
    nodes = line.nodes.transpose(0, 2, 1).reshape(-1, width)[:, np.arange(rates.shape[1]) % width]
    known_jumps = np.zeros((1, len(points), rates.shape[1]))
    add_jumps(line, np.arange(len(points)), known_jumps, rng)
    times, living = np.full(len(rates), np.inf), np.arange(len(rates))

    def strike(hit: np.ndarray, time: float) -> np.ndarray:
        """Record the events, and return who is left. A hit before entry is no event."""
        hit &= at_risk_after(entry[living]) < time
        times[living[hit]] = time
        return living[~hit & (limit[living] >= time)]

    for j, (start, end) in enumerate(zip(np.append(0, points[:-1]), points, strict=True)):
        profile, b, now = line.profile[line.piece[j]], 1 + nodes[:, :width] @ at_risk[:, j], start
        while len(living):
            exposures = rates[living] * profile
            intensities = np.log1p(nodes @ exposures.sum(axis=0) / b)
            speed = line.density[0, j] * intensities.sum()
            if speed == 0 or (now := now + rng.exponential() / speed) > end:
                break
            node = rng.choice(len(nodes), p=intensities / intensities.sum())
            living = strike(_who_falls(exposures @ nodes[node], intensities[node], rng), now)
        if known_jumps[0, j].any():
            hazards = rates[living] @ known_jumps[0, j]
            living = strike(rng.exponential(size=len(living)) < hazards, end)
    return np.where(times <= limit, times, np.inf)


def _who_falls(a: np.ndarray, intensity: float, rng: np.random.Generator) -> np.ndarray:
    """The subjects that a jump takes, given that it takes at least one.

    Subject l falls if the jump's size passes an exponential with rate a_l. Beyond the first of
    those, the size runs on for an exponential with the rate drawn here.
    """
    with np.errstate(divide="ignore"):
        thresholds = rng.exponential(size=len(a)) / a
    rate = a.sum() / np.expm1(rng.uniform() * intensity)
    return thresholds <= thresholds.min() + rng.exponential() / rate
