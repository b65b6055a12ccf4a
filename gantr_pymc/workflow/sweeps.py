"""One prior varied over a grid, and the tipping point at which a conclusion goes.

Under a new prior, a NUTS fit's draws are reweighted by the ratio of the priors, with Pareto
smoothing (Vehtari and others, 2024). Where that is unreliable the model is refitted, and the new
fit's draws can then serve the next values.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.priors import Prior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.guards.limits import check_prob
from gantr_pymc.guards.messages import listing
from gantr_pymc.guards.progress import showing, waiting
from gantr_pymc.inference.importance import smoothed_weights
from gantr_pymc.plots.display import Shown, short_labels
from gantr_pymc.plots.estimands import Caption
from gantr_pymc.plots.sensitivity import plot_sweep
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.estimand import Block
from gantr_pymc.results.estimand.estimating import About, labelled
from gantr_pymc.workflow.refits import Refit, attempt, report_problems
from gantr_pymc.workflow.scenarios import (
    BASELINE,
    Assumptions,
    ScenarioStudy,
    changed_model,
    describe_changes,
    describe_method,
    with_assumed,
)

# Reweighting must leave this many effective draws, so that the end of an interval is still known.
_FEWEST_DRAWS, _WORST_K = 800, 0.7
# The prior sds that are tried, as multiples of the one at which a normal posterior would tip.
_MULTIPLES = (8, 4, 2.5, 1.7, 1.3, 1, 0.77, 0.59, 0.4, 0.25, 0.12, 0.05, 0.01)

type Question = Callable[[Fit], Estimand]


@dataclass(frozen=True, eq=False, repr=False)
class PriorSweep(ScenarioStudy):
    """A `ScenarioStudy` whose scenarios lie along a number. `Fit.sweep` makes one.

    Attributes
    ----------
    values : Series
        The number behind each scenario, by the scenario's name.
    """

    values: pd.Series

    def plot(self, prob: float = 0.95, *, ax: Axes | None = None) -> Figure:
        """The estimand against the swept number. A hollow point failed a check."""
        baseline = self.estimands[BASELINE]
        table = self._flat_summary(prob).drop(BASELINE, level="scenario").reset_index()
        table["value"] = table["scenario"].map(self.values)
        caption = Caption(baseline.title, f"{100 * prob:g}% interval", baseline.null)
        return plot_sweep(table, str(self.values.name), self._marked, caption, ax)

    @property
    def _marked(self) -> float | None:
        return None


@dataclass(frozen=True, eq=False, repr=False)
class TippingPoint(PriorSweep):
    """A sweep of sceptical priors Normal(0, sd) on one coefficient. `Fit.tipping_point` makes one.

    Attributes
    ----------
    sd : float
        Under any narrower prior the interval holds the value of no effect. It is infinite if that
        is so under every prior that was tried, and zero if under none.
    prob : float
        The probability inside that interval.
    """

    sd: float
    prob: float

    @property
    def limits(self) -> tuple[float, float]:
        """The hazard ratios between which that prior puts 95%."""
        return tuple(np.exp(ndtri([0.025, 0.975]) * self.sd).tolist())

    @property
    def verdict(self) -> str:
        """The result in a sentence."""
        interval = f"The {100 * self.prob:g}% interval"
        if self.sd in (0, np.inf):
            verb = "includes" if self.sd else "leaves out"
            return f"{interval} {verb} no effect under every sceptical prior that was tried."
        return (
            f"{interval} comes to include no effect once the prior sd falls to {self.sd:.2g}. That "
            "prior puts 95% on hazard ratios from {:.3g} to {:.3g}.".format(*self.limits)
        )

    def plot(self, prob: float | None = None, *, ax: Axes | None = None) -> Figure:
        """The estimand against the prior's sd, with the tipping point marked."""
        return super().plot(prob or self.prob, ax=ax)

    @property
    def _marked(self) -> float | None:
        return self.sd if 0 < self.sd < np.inf else None

    def _shown(self) -> list[Shown]:
        return [self.verdict, *super()._shown()]


@dataclass
class _Sweeper:
    """Answers a question under one changed model after another, and keeps its refits."""

    fit: Fit
    question: Question
    reweight: bool
    options: dict[str, Any]
    refits: dict[str, Refit] = field(default_factory=dict)
    assumptions: dict[str, Assumptions] = field(default_factory=dict)

    def __post_init__(self) -> None:
        fit, self.options = self.fit, self.fit.refit_options(**self.options)
        if self.options["method"] != fit.method:  # or the method would pass for the prior's effect
            fit = fit.model.fit(progressbar=False, **self.options)
        if not isinstance(answer := callable(self.question) and self.question(fit), Estimand):
            raise ValueError(
                "estimand must be a function from a fit to one estimand, "
                "such as lambda fit: fit.rmst(newdata, 365)."
            )
        self._sources = [(BASELINE, fit, answer)]
        self.refits[BASELINE] = Refit(answer, fit.diagnose())
        self.assumptions[BASELINE] = Assumptions("", describe_method(self.options))

    def add(self, name: str, changes: Mapping[str, Any]) -> Refit:
        asked, changes, words = with_assumed(self.question, changes)
        model, (_, fit, _) = changed_model(self.fit.model, name, changes), self._sources[0]
        only_priors = not words and changes.keys() <= {*model.parameters, *model.causes}
        found = self._reweighted(model) if self.reweight and only_priors else None
        if words and not changes:
            found = Refit(asked(fit), fit.diagnose()), describe_method(self.options)
        self.refits[name], method = found or self._refitted(name, model, asked, only_priors)
        stated = filter(None, [describe_changes(self.fit.model, model), words])
        self.assumptions[name] = Assumptions("; ".join(stated), method)
        return self.refits[name]

    def _reweighted(self, model: SurvivalModel) -> tuple[Refit, str] | None:
        for name, fit, answer in reversed(self._sources):
            if (ratios := _log_prior_ratios(fit, model)) is None:
                continue
            logs, pareto_k = smoothed_weights(ratios)
            weights = np.exp(logs)
            if pareto_k <= _WORST_K and (size := 1 / (weights @ weights)) >= _FEWEST_DRAWS:
                method = f"reweighted from {name}: k = {pareto_k:.2f}, {size:.0f} effective draws"
                return Refit(answer.resampled(weights), fit.diagnose()), method
        return None

    def _refitted(
        self, name: str, model: SurvivalModel, question: Question, reusable: bool
    ) -> tuple[Refit, str]:
        def task() -> tuple[Estimand, Any]:
            fit = model.fit(progressbar=False, **self.options)
            answer = question(fit)
            self._sources += [(name, fit, answer)] if reusable else []
            return answer, fit.diagnose()

        return attempt(name, task)[1], describe_method(self.options)


def _log_prior_ratios(fit: Fit, model: SurvivalModel) -> np.ndarray | None:
    """For each draw, the log of the model's prior over the fit's, if reweighting can serve."""
    posterior, old = fit.posterior, fit.model
    if (
        not (posterior.from_chains and fit.diagnose().of_computation().passed)
        or old.blocks != old.parts
    ):
        return None
    parts = enumerate(zip(model.parts, old.parts, strict=True))
    ratios = [
        new.log_prior_ratio(earlier, posterior.of_part(posterior.draws, at))
        for at, (new, earlier) in parts
    ]
    return None if any(each is None for each in ratios) else np.sum(ratios, axis=0)  # type: ignore


def run_sweep(
    fit: Fit,
    changes: Callable[[float], Mapping[str, Any]],
    values: Iterable[float],
    question: Question,
    reweight: bool,
    progressbar: bool,
    options: dict[str, Any],
) -> PriorSweep:
    """The study of `Fit.sweep`."""
    grid = pd.Series(values)
    if not (callable(changes) and len(grid) and grid.is_unique and grid.dtype.kind in "iuf"):
        raise ValueError(
            "Give a function from a number to priors, and some different numbers, as in "
            'sweep(lambda sd: {"beta": Prior("Normal", sigma=sd)}, [0.1, 0.3, 1], estimand).'
        )
    grid = grid.set_axis(short_labels(pd.Index(grid))).rename(
        next(iter(signature(changes).parameters))
    )
    sweeper = _Sweeper(fit, question, reweight, options)
    with showing(progressbar), waiting("Varying the prior", len(grid)) as advance:
        for name, value in grid.items():
            sweeper.add(str(name), changes(value))
            advance()
    report_problems(sweeper.refits)
    return PriorSweep(sweeper.refits, sweeper.assumptions, grid)


def find_tipping_point(
    fit: Fit,
    coefficient: str,
    question: Question | None,
    prob: float,
    reweight: bool,
    progressbar: bool,
    options: dict[str, Any],
) -> TippingPoint:
    """The study of `Fit.tipping_point`."""
    check_prob(prob)
    label, cause, column = _find_coefficient(fit, coefficient)
    sweeper = _Sweeper(fit, question or partial(_hazard_ratio, label), reweight, options)
    baseline = sweeper.refits[BASELINE].value
    if baseline.null is None or len(baseline.entries) > 1:
        raise ValueError(
            "The conclusion must be about one contrast, such as fit.rmst(arms, 365).difference()."
        )
    side = "lower" if baseline.summary()[f"P(>{baseline.null:g})"].item() > 0.5 else "upper"
    logs = np.log(_hazard_ratio(label, fit).draws)
    excess = (logs.mean().item() / logs.std().item()) ** 2 - ndtri((1 + prob) / 2) ** 2
    guess = logs.std().item() * ndtri((1 + prob) / 2) / np.sqrt(max(excess, 1))
    if not guess > 0:
        raise ValueError(f"The coefficient of {label} is fixed, so it has no prior to narrow.")

    sds, margins = {}, {}
    with showing(progressbar), waiting("Narrowing the prior"):
        for sd in (float(f"{guess * each:.2g}") for each in _MULTIPLES):
            prior = {"beta": {column: Prior("Normal", mu=0, sigma=sd)}}
            sds[name := f"sd {sd:g}"] = sd
            refit = sweeper.add(name, prior if cause is None else {cause: prior})
            if not refit.error:  # how far the interval is from no effect
                gap = refit.value.summary(prob)[side].item() - baseline.null
                margins[sd] = gap if side == "lower" else -gap
            if sd < guess and sum(each <= 0 for each in margins.values()) >= 3:
                break
    refits = sweeper.refits | {
        name: replace(each, diagnosis=each.diagnosis.of_computation())
        for name, each in sweeper.refits.items()
        if each.diagnosis and name != BASELINE
    }
    report_problems(refits)
    values = pd.Series(sds, name=f"Prior sd of the log hazard ratio of {label}")
    return TippingPoint(refits, sweeper.assumptions, values, _crossing(margins), prob)


def _crossing(margins: dict[float, float]) -> float:
    """The sd below which no margin is positive, by interpolation along the falling sds."""
    sds, gaps = np.log([*margins]), np.array([*margins.values()])
    if not (gaps > 0).any():
        return np.inf
    if (at := np.flatnonzero(gaps > 0)[-1]) == len(gaps) - 1:
        return 0.0
    return float(np.exp(np.interp(0, gaps[[at + 1, at]], sds[[at + 1, at]])))


def _find_coefficient(fit: Fit, name: str) -> tuple[str, str | None, str]:
    """Its row of `Fit.hazard_ratios`, its cause and its column. A term with one column will do."""
    known = fit.model.hazards.log_hazard_ratios(fit.posterior.thinned(1))
    found = [name] if name in known else [k for k, each in known.items() if each.term == name]
    if not known:
        raise ValueError("This model has no log hazard ratios. Vary a prior of its own with sweep.")
    if len(found) != 1:
        raise ValueError(f"Name one coefficient, not {name!r}: {listing(known, 40)}.")
    cause = next((x for x in fit.model.causes if found[0].endswith(f", for {x}")), None)
    return found[0], cause, found[0].removesuffix(f", for {cause}")


def _hazard_ratio(label: str, fit: Fit) -> Estimand:
    logs = fit.model.hazards.log_hazard_ratios(fit.posterior.draws)[label].average
    ratios, about = np.exp(logs)[:, None, None], About("hazard_ratio", "Hazard ratio")
    groups, source = pd.Index([label], name="coefficient"), Block(ratios, ratios, None).take
    return replace(labelled(fit.posterior, about, groups, source), skewed=True, null=1.0)
