"""Curves averaged over groups of the training rows, which estimate what the groups' own data do."""

from dataclasses import replace

import numpy as np

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.data import Outcome, Sample, distinct_rows
from gantr_pymc.data.assumptions import Assumptions
from gantr_pymc.data.subjects import join_rows
from gantr_pymc.guards.limits import check_prob
from gantr_pymc.outcomes import kind_of
from gantr_pymc.outcomes.curves import StateCurves
from gantr_pymc.plots.canvas import COLOURS
from gantr_pymc.plots.curves import GroupCurve
from gantr_pymc.results.estimand.intervals import holding, limits
from gantr_pymc.results.estimand.populations import split_by, standardise

# Past this many numbers for one group, a plot makes do with fewer draws.
_MOST_WORK, _FEWEST_DRAWS = 200_000_000, 400
# So many of a group's rows give its expected curve to the width of a line.
_EXPECTED_ROWS = 20_000


def training_groups(sample: Sample, by: str | None) -> dict[str, np.ndarray]:
    """The positions of the training rows at each level of a column."""
    if by is None:
        return {"All": np.arange(len(sample.rows))}
    return {str(level): rows for level, rows in split_by(sample.frame, by, len(COLOURS)).items()}


def moves_subjects(sample: Sample, by: str | None) -> bool:
    """Whether any subject has rows at two levels of a column."""
    groups = (sample.outcome[rows] for rows in training_groups(sample, by).values())
    return sum(each.headcount for each in groups) > sample.outcome.headcount


def plotted_span(
    outcome: Outcome, given: float | None, until: float | None, extrapolate: bool | None = None
) -> tuple[float, float]:
    """Where a plot's curves start and end."""
    start = outcome.origin if given is None else given
    end = outcome.end if until is None else outcome.query(until, extrapolate=extrapolate).item()
    if end <= start:
        raise ValueError(f"The curves start at {start:g}, so they cannot end at {end:g}.")
    return start, end


def expected_curves(model: SurvivalModel, by: str | None, times: np.ndarray) -> np.ndarray:
    """Each group's mean curve under any life table alone, from the first time: (group, time)."""
    sample, found = model.sample, []
    for rows in training_groups(sample, by).values() if sample.design.background else ():
        some = rows[thin(len(rows), _EXPECTED_ROWS)]
        totals = model.hazards.background_hazard(sample.rows[some], times)
        found.append(np.average(np.exp(totals[:, :1] - totals), 0, sample.outcome.weights[some]))
    return np.reshape(found, (-1, len(times)))


def group_curves(
    curves: StateCurves,
    name: str,
    by: str | None,
    until: float | None,
    prob: float,
    simultaneous: bool = False,
    given: float | None = None,
    extrapolate: bool | None = None,
    assumed: Assumptions | None = None,
) -> list[GroupCurve]:
    """The curves of ``standardise(by=by)`` and their bands, each over its group's follow-up."""
    check_prob(prob)
    posterior, whole = curves.posterior, curves.posterior.model.sample
    kind = kind_of(whole.outcome).view(name)
    start, end = plotted_span(whole.outcome, given, until, extrapolate)
    labels, found = training_groups(whole, by), []
    groups = standardise(by=by)
    assumed = (assumed or Assumptions()).resolved(whole, groups.compared(whole))
    _, populations, spans = groups.resolve(whole, assumed)
    for label, population, reach in zip(labels, populations, spans[1], strict=True):
        assert population.sample is not None
        outcome = population.sample.outcome
        last = end if extrapolate else min(end, max(outcome.end, start))
        times = kind.tracing_times(start, last, posterior.model.hazards.smooth)
        work = len(distinct_rows(*population.variants)[0]) * curves.cost(times)
        affordable = posterior.at_least(max(_MOST_WORK // work, _FEWEST_DRAWS))
        [average] = population.averages(replace(curves, posterior=affordable), times)
        draws = curves.plotted(average.draws())
        mode = draws if posterior.peak is None else curves.plotted(average.at_mode())[None]
        with np.errstate(invalid="ignore"):
            draws, mode = (x if given is None else x / x[..., :1] for x in (draws, mode))
        mean, observed = mode.mean(axis=0), kind_of(join_rows(outcome)[0]).view(name)
        lower, upper = holding(mean, *limits(draws, draws, prob, simultaneous))
        data = observed.outcome.after(given), observed.model_free(given)
        found.append(GroupCurve(label, times, mean, lower, upper, *data, draws, reach))
    return found
