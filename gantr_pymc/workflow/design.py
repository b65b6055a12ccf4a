"""The chance that a planned trial succeeds: the assurance of O'Hagan, Stevens and Campbell (2005).

Each simulated trial takes one draw of the truth, recruits and follows its subjects, fits the
analysis model to them, and applies the decision rule.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.data.assumptions import control_level
from gantr_pymc.data.labels import find_labels, find_levels
from gantr_pymc.data.writing import with_histories
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.prior_predictive import PriorPredictive, prior_predictive
from gantr_pymc.gantr.simulated_histories import draw_histories
from gantr_pymc.guards.limits import MAX_DRAWS, read_choice, read_count, read_seed
from gantr_pymc.guards.messages import FitWarning, warn
from gantr_pymc.outcomes.grids import FARTHEST
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.enrolment import Enrolment
from gantr_pymc.results.estimand.cohorts import systematic_picks
from gantr_pymc.results.estimand.populations import warn_of_products
from gantr_pymc.workflow.refits import attempt, run_refits, tabulate

#: From the fit of a trial to whether it succeeded, or to that under each of several rules.
type Rule = Callable[[Fit], Any]

_MOST_SUBJECTS = 100_000
# Checks fail by chance in a few trials of a hundred. Many more suggest a fault of the analysis.
_USUAL_FAILURES = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Assurance(Displayed):
    """Simulated trials and their decisions. `probability_of_success` makes one.

    Attributes
    ----------
    decisions : DataFrame
        For each trial and rule, whether it succeeded. One that could not be fitted did not.
    trials : DataFrame
        Each one's events and duration, and whether its fit passed its checks.
    random_seed : int
    """

    decisions: pd.DataFrame
    trials: pd.DataFrame
    random_seed: int

    def summary(self) -> pd.DataFrame:
        """For each rule, the ``probability`` of success and its Monte Carlo standard error."""
        count, successes = len(self.decisions), self.decisions.sum()
        # By Laplace's rule of succession, so that no run of luck has an error of zero.
        rough = (successes + 1) / (count + 2)
        error = np.sqrt(rough * (1 - rough) / count)
        return pd.DataFrame({"probability": successes / count, "mcse": error})

    def _shown(self) -> list[Shown]:
        trials = self.trials
        return [
            f"Probability of success in {len(trials):,} simulated trials, seed {self.random_seed}",
            self.summary(),
            f"A typical trial has {trials['events'].median():g} events and lasts "
            f"{trials['duration'].median():.4g}. {(~trials['passed']).sum()} fits failed a check.",
        ]


@dataclass(frozen=True, eq=False)
class _Plan:
    """A trial's ``arms`` for its subjects in turn, and under the null the arm that all act as."""

    truth: SurvivalModel
    enrolment: Enrolment
    follow_up: float
    events: int | None
    treatment: str
    arms: pd.Series
    acts_as: Mapping[str, Any]

    def draw(self, truth: xr.Dataset, rng: np.random.Generator) -> tuple[pd.DataFrame, int, float]:
        """One trial's data, its number of events, and its duration."""
        sample, size = self.truth.sample, self.enrolment.size
        subjects, origin = sample.subjects, sample.outcome.origin
        weights = sample.outcome.weights[sample.first_rows(None)]
        columns = [*dict.fromkeys((*sample.design.inputs, *sample.design.formula.initial_columns))]
        frame = subjects.frame[columns].iloc[
            rng.choice(len(weights), size, p=weights / weights.sum())
        ]
        frame = frame.reset_index(drop=True).assign(**{self.treatment: self.arms.array})
        if sample.id in columns:
            frame[sample.id] = [f"new {at}" for at in range(size)]
        rows = sample.read_new(frame.assign(**self.acts_as))

        [entries] = self.enrolment.entries(rng)
        entries = rng.permutation(entries)
        end = self.enrolment.accrual.max() + self.follow_up
        stays = np.minimum(end - entries, self.enrolment.dropouts(rng, size))
        found = draw_histories(self.truth, truth, rows, np.full(size, origin), origin + stays, rng)
        shift = entries[found["who"]] - origin
        dates = np.sort((found["stop"] + shift)[found["transition"] >= 0])
        if self.events and len(dates) >= self.events:
            end = dates[self.events - 1]
            late = found["stop"] + shift > end
            found.loc[late, "stop"], found.loc[late, "transition"] = (end - shift)[late], -1
            found = found[~late | (found["start"] < found["stop"])]
        return with_histories(sample, frame, found), int((dates <= end).sum()), end


def probability_of_success(
    source: Fit | PriorPredictive | SurvivalModel,
    rule: Rule,
    *,
    treatment: str,
    size: int,
    accrual: ArrayLike,
    follow_up: float | None = None,
    events: int | None = None,
    dropout: float = 0,
    allocation: Mapping[Any, float] | None = None,
    null: bool = False,
    analysis: SurvivalModel | None = None,
    trials: int = 1000,
    random_seed: int | None = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    **options: Any,
) -> Assurance:
    """Simulate a planned randomised trial many times, and count how often it succeeds.

    Parameters
    ----------
    source : Fit, PriorPredictive or SurvivalModel
        Each trial's truth is a draw from this posterior or prior, and its subjects are like that
        model's. Past the model's follow-up, the truth is extrapolated.
    rule : callable
        From a trial's fit to whether it succeeded, or to a dict of that under several rules.
    treatment : str
        The covariate that is randomised.
    size : int
    accrual : float or array_like
        The time over which the subjects join at an even rate, or each one's time of joining.
    follow_up : float, optional
        The time from the end of accrual to the analysis.
    events : int, optional
        Analyse once there are so many events, if that comes sooner.
    dropout : float
        The hazard of dropping out, for each unit of time.
    allocation : dict, optional
        The arms and their shares, as in ``{"test": 2, "standard": 1}``. By default, all equally.
    null : bool
        Whether all arms have one hazard, which gives the rule's type I error. It is that of the
        level called control, placebo or 0, and otherwise of the first.
    analysis : SurvivalModel, optional
        Its formula, priors and options are fitted to each trial. By default they are the source's,
        so give it wherever the source has a prior that the analysis will not.
    trials : int
    random_seed, n_jobs, progressbar
        As in `cross_validate`.
    **options
        Arguments of `SurvivalModel.fit`. The default is ``method="map"``.

    Returns
    -------
    Assurance
    """
    trials, seed = read_count("trials", trials, 4, MAX_DRAWS), read_seed(random_seed)
    if isinstance(source, SurvivalModel):
        source = prior_predictive(source, trials, random_seed=seed)
    if not isinstance(source, Fit | PriorPredictive) or not callable(rule):
        raise ValueError("Give one fit or a model, and a function from a fit to true or false.")
    sample, size = source.model.sample, read_count("size", size, 4, _MOST_SUBJECTS)
    outcome, design = sample.outcome, sample.design
    if outcome.lower is not None or sample.changes:
        raise ValueError("A trial with Interval(), or covariates that change, is not simulated.")
    if follow_up is None and events is None:
        raise ValueError("Say when the trial is analysed: give follow_up=, events= or both.")
    values = sample.seen(read_choice("treatment", treatment, *design.formula.covariates))
    warn_of_products(sample, [treatment])
    control, many = control_level(values), outcome.causes or outcome.recurrent
    follow_up = FARTHEST * outcome.end if follow_up is None else follow_up
    plan = _Plan(
        source.model,
        Enrolment.read(outcome, size, accrual, dropout),
        outcome.query(follow_up, extrapolate=True)[0],
        events and read_count("events", events, 1, MAX_DRAWS if many else size),
        treatment,
        _allocate(values, allocation, size),
        {treatment: find_levels(values)[0] if control is None else control} if null else {},
    )

    rng, posterior = np.random.default_rng(seed), source.posterior
    run = partial(_trial, plan, analysis or source.model, rule, {"method": "map"} | options)
    # The number of a draw decides the effects of its new groups.
    picks = rng.permutation(max(trials, posterior.count))[:trials] % posterior.count
    tasks = {
        at: partial(run, posterior.draws.isel(sample=[pick]).assign_coords(sample=[own]), own)
        for at, (pick, own) in enumerate(zip(picks, rng.integers(2**31, size=trials), strict=True))
    }
    # A mistake in the rule shows here, before any time is spent on the others.
    refits = dict(attempt(at, tasks.pop(at)) for at in range(2))
    if all(each.error for each in refits.values()):
        raise ValueError(f"The first trials could not be analysed. {refits[0].error}")
    refits |= run_refits(tasks, n_jobs, progressbar)

    table = tabulate(refits, "trial")
    decisions, facts = (
        pd.DataFrame([x.value[at] if x.value else {} for x in refits.values()], table.index)
        for at in (0, 1)
    )
    errors = sum(bool(each.error) for each in refits.values())
    if errors or (~table["passed"]).mean() > _USUAL_FAILURES + 2 / trials:
        warn(
            f"Of {trials} trials, {errors} could not be fitted and count as failures, and "
            f"{(~table['passed']).sum() - errors} more failed a check. See .trials.",
            FitWarning,
        )
    return Assurance(decisions.eq(True), facts.join(table), seed)


def _allocate(values: pd.Series, shares: Mapping[Any, float] | None, size: int) -> pd.Series:
    """An arm for each subject, in numbers as near to the shares as can be."""
    levels = find_levels(values)
    shares = dict.fromkeys(levels, 1) if shares is None else shares
    places = find_labels(shares, levels)
    if (places < 0).any() or not 2 <= len(shares) <= min(size / 2, 20) or min(shares.values()) <= 0:
        raise ValueError(f"Give allocation= a share for each of a few values of {values.name!r}.")
    own = places[systematic_picks(np.array([*shares.values()]), size)]
    return pd.Series([levels[at] for at in own], dtype=values.dtype)


def _trial(
    plan: _Plan,
    analysis: SurvivalModel,
    rule: Rule,
    options: dict[str, Any],
    truth: xr.Dataset,
    seed: int,
) -> tuple[tuple[dict[str, bool], dict[str, float]], Diagnosis]:
    data, events, duration = plan.draw(truth, np.random.default_rng(seed))
    fit = analysis.replace(data=data).fit(random_seed=seed, progressbar=False, **options)
    decided = found if isinstance(found := rule(fit), Mapping) else {"success": found}
    if any(np.size(x) != 1 or np.asarray(x).dtype != bool for x in decided.values()):
        raise ValueError(f"The rule must give one true or false, not {found!r}.")
    decided = {name: np.asarray(each).item() for name, each in decided.items()}
    return (decided, {"events": events, "duration": duration}), fit.diagnose()
