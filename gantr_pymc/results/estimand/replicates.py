"""New outcomes for the training subjects, simulated from the posterior."""

from dataclasses import replace

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks, run_all, thin
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import KaplanMeier, Outcome, Sample, risk_set_sizes
from gantr_pymc.guards.limits import MAX_DRAWS, read_count, refuse_large
from gantr_pymc.outcomes import kind_of
from gantr_pymc.outcomes.grids import FARTHEST, crossing_times, hazards_at, tracing_times
from gantr_pymc.plots.curves import GroupCurve
from gantr_pymc.results.estimand.bands import plotted_span, training_groups
from gantr_pymc.results.estimand.intervals import interval


def predictive_tree(posterior: Posterior, draws: int, extrapolate: bool, seed: int) -> xr.DataTree:
    """Simulated and observed times in ArviZ's groups, for `Fit.posterior_predictive`."""
    rng = np.random.default_rng([seed, 2])
    subjects = _one_row_each(posterior.model.sample, draws)
    outcome = subjects.outcome
    times = event_times(posterior, subjects, draws, rng)
    if not extrapolate:
        times = np.minimum(times, outcome.end * (1 + 1e-6))
    # ArviZ counts equal times as one subject, so ties are parted by less than a rounding error.
    jitter = 1e-11 * rng.random(times.shape)
    times = np.where(times > 0, times * (1 - jitter), jitter * outcome.end)
    coords = {"subject": subjects.rows.labels}
    simulated = {"time": (("chain", "draw", "subject"), times[None])}
    draw_coords = {"chain": [0], "draw": np.arange(len(times))}
    tree = {"posterior_predictive": xr.Dataset(simulated, {**draw_coords, **coords})}
    if outcome.entry.any():  # with the outcomes here, ArviZ would draw a wrong Kaplan-Meier
        tree["constant_data"] = xr.Dataset({"entry": ("subject", outcome.entry)}, coords)
    else:
        tree["constant_data"] = xr.Dataset({"time": ("subject", outcome.event.astype(int))}, coords)
        tree["observed_data"] = xr.Dataset({"time": ("subject", outcome.time)}, coords)
    return xr.DataTree.from_dict(tree)


def replicate_curves(
    posterior: Posterior,
    by: str | None,
    draws: int,
    prob: float,
    seed: int,
    given: float | None = None,
    until: float | None = None,
) -> list[GroupCurve]:
    """For each group, the Kaplan-Meier curves of studies like this one, censoring and all."""
    rng = np.random.default_rng([seed, 2])
    subjects = _one_row_each(posterior.model.sample, draws)
    if given is not None:
        subjects = replace(subjects, outcome=subjects.outcome.after(given))
        subjects = subjects.subset(subjects.outcome.informative)
        if not len(subjects.rows):
            raise ValueError(f"Nobody is followed after {given:g}. Give an earlier time.")
    members = training_groups(subjects, by)
    start, end = plotted_span(posterior.model.sample.outcome, given, until)
    events = event_times(posterior, subjects, draws, rng)
    curves = []
    for label, positions in members.items():
        observed = subjects.outcome[positions]
        last = min(end, max(observed.end, start))
        times = tracing_times(subjects.outcome, start, last, smooth=False)
        estimates = np.empty((len(events), len(times)))
        for at, death in enumerate(events[:, positions]):
            exit_ = _censoring_times(observed, rng)
            study = replace(observed, time=np.minimum(death, exit_), event=death <= exit_)
            estimates[at] = KaplanMeier(study).at(times)
        studies, data = estimates[:, None], (observed, kind_of(observed).model_free(None))
        band = interval(studies, prob)
        curves.append(GroupCurve(label, times, studies.mean(axis=0), *band, *data, studies))
    return curves


def event_times(
    posterior: Posterior, subjects: Sample, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Uncensored event times, given survival to each subject's entry: (draw, subject)."""
    outcome, whole = subjects.outcome, posterior.model.sample.outcome
    span = whole.end - whole.origin
    smooth = posterior.model.hazards.smooth
    times = tracing_times(whole, whole.origin, whole.end + FARTHEST * span, smooth)
    picks = thin(posterior.count, draws)
    thresholds = rng.exponential(size=(len(picks), len(outcome)))

    def studies(some: slice) -> np.ndarray:
        draws, found = posterior.draws.isel(sample=picks[some]), np.empty(thresholds[some].shape)
        for part in chunks(len(outcome), 2 * len(times) * len(found)):
            logs = posterior.model.hazards.survival(draws, subjects.rows[part], times, log=True)
            hazards = np.minimum(-logs, 1e100).reshape(-1, len(times))
            entry = np.tile(outcome.start[part], len(found))
            levels = hazards_at(times, hazards, entry) + thresholds[some, part].ravel()
            reached = crossing_times(times, hazards, levels)
            # The few who outlive the search go on at a nominal rate, to keep every time finite.
            late = times[-1] + span * (levels - hazards[:, -1])
            earliest = np.maximum(np.nextafter(entry, np.inf), 0)
            drawn = np.maximum(np.where(np.isinf(reached), late, reached), earliest)
            found[:, part] = drawn.reshape(len(found), -1)
        return found

    parts = chunks(len(picks), 2 * len(times) * len(outcome))
    return np.vstack(run_all(studies, parts, "Simulating studies"))


def _censoring_times(outcome: Outcome, rng: np.random.Generator) -> np.ndarray:
    """Censored subjects keep their times. The others draw one that is not before their event.

    The draw is from the reverse Kaplan-Meier estimate, as in the conditional bootstrap.
    """
    is_censored = ~outcome.event & outcome.informative
    times, censored = np.unique(outcome.time[is_censored], return_counts=True)
    deaths = np.sort(outcome.time[outcome.event])
    tied = np.searchsorted(deaths, times, side="right") - np.searchsorted(deaths, times)
    shares = np.minimum(censored / (risk_set_sizes(outcome, times) - tied), 1 - 1e-12)
    hazard = np.append(0, np.cumsum(-np.log1p(-shares)))
    levels = hazard[np.searchsorted(times, outcome.time)] + rng.exponential(size=len(outcome))
    drawn = np.append(times, outcome.end)[np.searchsorted(hazard[1:], levels)]
    return np.where(outcome.event, drawn, outcome.time)


def why_not_replicated(sample: Sample) -> str:
    """What keeps studies like this one from being simulated, if anything does."""
    if not kind_of(sample.outcome).has_risk_sets:
        return "Studies with Interval() cannot be simulated, since their visits are not known."
    if kind_of(sample.outcome).scored_by_row:
        return "Studies with States() are simulated by gantr.simulate, one at a time."
    if sample.sampling:
        return "Studies with sampling weights cannot be simulated, since their design is not known."
    if sample.is_dynamic:
        return "Studies with recurrent events, gaps or covariates that change are not simulated."
    return ""


def _one_row_each(sample: Sample, draws: int) -> Sample:
    if reason := why_not_replicated(sample):
        raise ValueError(f"{reason} Use diagnose().plot() to set the fit against its data.")
    sample = sample.subjects
    read_count("draws", draws, 1, MAX_DRAWS)
    refuse_large("Ask for fewer draws=.", draws=draws, subjects=int(sample.outcome.weights.sum()))
    return sample.repeated()
