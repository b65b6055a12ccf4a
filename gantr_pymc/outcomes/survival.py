"""Plain survival, which is also what any other kind of outcome is unless it says otherwise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gantr_pymc.backend.batches import thin
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import KaplanMeier, Outcome, Sample, event_quantiles, risk_set_sizes
from gantr_pymc.data.transitions import ONE_KIND
from gantr_pymc.outcomes import metrics
from gantr_pymc.outcomes.curves import Hazards, StateCurves, SurvivalCurves
from gantr_pymc.outcomes.grids import quadrature, tracing_times
from gantr_pymc.plots.curves import Labels, ModelFree

#: The normal law of a model-free estimate needs so many events, and subjects at risk.
FEWEST = 10
# In shorter intervals a step curve such as Cox's often gives an event no chance at all.
_LOG_SCORE_TIMES = 6
_NO_STATES = "needs several states. Write States(start, stop, state, censored=code), with id=."
_LACKING = {
    "survival": "These events recur, so the model gives counts and rates of events. "
    "Use mean_count, plot_mean_count, hazard or hazard_ratio. If death ends them, give terminal=.",
    "mean_count": "A mean count needs events that recur: pass recurrent=True and id=.",
    "incidence": ONE_KIND,
    "occupancy": f"An occupancy {_NO_STATES}",
}


@dataclass(frozen=True, eq=False)
class Kind:
    """One event at most, at a known time or after censoring."""

    #: The curves that can be asked for. The first is the main one, and the last is checked.
    offers: ClassVar[dict[str, Callable[[Posterior], StateCurves]]] = {"survival": SurvivalCurves}
    #: What to say of one that it lacks, where the usual advice would mislead.
    lacking: ClassVar[dict[str, str]] = {}
    #: Whether it is known who is at risk at each time, which at-risk tables and calibration need.
    has_risk_sets: ClassVar[bool] = True
    #: The model-free estimates that go with `main_curve` and with `curves`.
    estimators: ClassVar[tuple[str, str]] = "Kaplan-Meier", "Kaplan-Meier"
    curve_label: ClassVar[str] = "Survival probability"
    hazard_label: ClassVar[str] = "Hazard"
    #: What stands before the time from which a curve counts.
    since: ClassVar[str] = "given survival to"
    #: The transition whose hazard is meant if none is named. By default it is the main curve's.
    main_cause: ClassVar[int | None] = None
    #: Whether held-out rows are always scored one by one, each on its own span.
    scored_by_row: ClassVar[bool] = False

    outcome: Outcome

    # Its curves.

    def curves(self, posterior: Posterior, name: str | None = None) -> StateCurves:
        """The curves of that name, or by default those that are checked and scored."""
        if name is not None and name not in self.offers:
            raise ValueError(self.lacking.get(name) or _LACKING[name])
        return self.offers[name or [*self.offers][-1]](posterior)

    def main_curve(self, posterior: Posterior) -> StateCurves:
        """The one curve from which the hazard of any event is read."""
        return self.curves(posterior, next(iter(self.offers)))

    def conditioned(
        self, curves: StateCurves, given: float | None, entering: Any, free_of: Any = None
    ) -> StateCurves:
        """The curves of one who is ``entering`` a state, or who stays ``free_of`` some."""
        if entering is not None or free_of is not None:
            raise ValueError(f"{'free_of' if entering is None else 'entering'}= {_NO_STATES}")
        return curves

    def reaching(self, posterior: Posterior, cause: Any) -> tuple[StateCurves, list[int], str]:
        """Curves, those of them that add up to the incidence of ``cause``, and its name."""
        curves, table = self.curves(posterior, "incidence"), self.outcome.transitions
        at = table.find(cause)
        return curves, [at], table.states[table.targets[at]]

    def hazards(
        self, posterior: Posterior, cause: int, spans: np.ndarray, averaged: bool
    ) -> Hazards:
        """How to read a transition's hazard, for single rows or for an ``averaged`` curve."""
        return Hazards.along(self.main_curve(posterior), np.unique(spans), spans)

    def events_of(self, cause: int | None) -> Outcome:
        """The outcome whose events set the spans of that hazard."""
        return self.outcome

    def tracing_times(self, start: float, end: float, smooth: bool) -> np.ndarray:
        """Times between which the curves are nearly straight."""
        return tracing_times(self.outcome, start, end, smooth)

    def quadrature(self, start: float, end: float, smooth: bool) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights that integrate them."""
        return quadrature(self.outcome, start, end, smooth)

    def rising(self, readings: np.ndarray) -> np.ndarray:
        """From readings of `curves` to those that rise from zero: (..., curve, time)."""
        return -np.expm1(-readings)[..., None, :]

    @property
    def rising_labels(self) -> list[str]:
        """A name for each of those."""
        return ["chance of an event"]

    def headroom(self, rising: np.ndarray) -> np.ndarray:
        """How far such a curve can still rise."""
        return 1 - rising

    # Its model-free estimate.

    @property
    def plots(self) -> dict[str, str]:
        """The curves that a report shows through ``Fit.plot_<name>``, and their estimators."""
        return {next(iter(self.offers)): self.estimators[0]}

    def view(self, name: str) -> Kind:
        """The kind whose main curve is the one of that name."""
        return self

    def labels(self, given: float | None) -> Labels:
        """The words on a plot of the `main_curve`."""
        start = self.outcome.origin if given is None else given
        name = f"{self.curve_label}, {self.since} {start:g}" if start else self.curve_label
        return Labels(self.outcome.label, name, self.estimators[0], self.has_risk_sets, 1.02)

    def model_free(self, given: float | None) -> ModelFree:
        """The estimate of the `main_curve`, to draw."""
        outcome = self.outcome.after(given)
        estimate = KaplanMeier(outcome)
        return self._as_steps(outcome, estimate.times, self._main_steps(estimate))

    @staticmethod
    def _as_steps(outcome: Outcome, times: np.ndarray, values: np.ndarray) -> ModelFree:
        """``values`` are those before the first of the ``times``, and at each."""
        ended = outcome.event | outcome.absorbed
        censored = np.unique(outcome.time[~ended & outcome.informative])
        marks = censored, values[times.searchsorted(censored, "right")]
        line = np.r_[outcome.origin, times, outcome.end], np.append(values, values[-1])
        return ModelFree(*line, "steps-post", marks)

    def checked_times(self, given: float | None) -> np.ndarray:
        """Where to hold a fit to the estimate: event times at which enough are at risk."""
        later = self.outcome.after(given)
        levels = np.linspace(max(0.1, FEWEST / later.events), 0.9, 5).clip(max=1)
        times = event_quantiles(later, levels)
        return times[risk_set_sizes(self.outcome, times) >= FEWEST]

    def rising_estimate(
        self, given: float | None, times: np.ndarray, fitted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The estimate of the ``fitted`` `rising` curves, and about its variance: (curve, time)."""
        estimate = KaplanMeier(self.outcome.after(given))
        curves = self._rising_steps(estimate)
        # Each event moves its curve by a weight. Their number is Poisson, and one more might come.
        weights = np.diff(curves.sum(axis=0), prepend=0) / estimate.events
        variances = (np.diff(curves, prepend=0) * weights).cumsum(axis=1) + weights**2
        at = (estimate.times.searchsorted(times, "right") - 1).clip(0)
        room = np.minimum(self.headroom(np.minimum(curves[:, at], fitted)), 1)
        return curves[:, at], variances[:, at] * room

    def lasting(self, gaps: np.ndarray) -> np.ndarray:
        """Those parts of the gaps from the estimate, (curve, time), that are not its own noise."""
        return gaps

    def _main_steps(self, estimate: KaplanMeier) -> np.ndarray:
        return np.append(1, estimate.survival)

    def _rising_steps(self, estimate: KaplanMeier) -> np.ndarray:
        return 1 - estimate.survival[None]

    # Its scores.

    def predictions(self, posterior: Posterior, test: Sample, times: np.ndarray) -> np.ndarray:
        """What is scored: each held-out row's survival and any incidences, (row, curve, time)."""
        return self.curves(posterior).mean(test.as_population(test.rows), times)

    def predicted_curves(self, given: np.ndarray, rows: int, times: int) -> np.ndarray:
        """The same from what a user's own predictor gives, which is survival, (row, time)."""
        return in_shape(given, (rows, times))[:, None]

    def why_no_brier(self, by_row: bool) -> str:
        """The end of a sentence on why there is no Brier score, if there is none."""
        if by_row:
            return "where covariates change or events recur"
        if self.outcome.entry.any():
            return "with delayed entry: it needs every subject seen from the start"
        return ""

    def scores(self, held: metrics.HeldOut, rows: np.ndarray) -> dict[str, metrics.Metric]:
        """The scores over some rows, with censoring weights that come from all of them."""
        if held.by_row:
            return self._scores_by_row(held, rows)
        outcome, (curves, incidence, times, folds, _, censoring) = self.outcome, held
        found, weights = {}, outcome.weights[rows]
        if not self.why_no_brier(by_row=False):
            terms = metrics.brier_terms(outcome, curves, times, True, incidence, censoring).mean(
                axis=1
            )
            found["brier"] = metrics.Metric.mean(terms[rows], weights)
        ends = thin(len(times), _LOG_SCORE_TIMES)
        incidence = None if incidence is None else incidence[..., ends]
        terms = metrics.log_terms(outcome, curves[:, ends], times[ends], incidence, censoring)
        found["log_score"] = metrics.Metric.mean(terms[rows], weights)
        return found | {
            "concordance": metrics.concordance(outcome[rows], curves[rows], times, folds[rows])
        }

    def _scores_by_row(self, held: metrics.HeldOut, rows: np.ndarray) -> dict[str, metrics.Metric]:
        """Each event is set against the hazards that the rows at risk had at its time."""
        outcome, times = self.outcome[rows], held.times
        rises = -np.diff(np.log(np.maximum(held.survival[rows], 1e-300)))
        incidence = None if held.incidence is None else held.incidence[rows]
        terms = np.bincount(
            outcome.owner, metrics.intensity_terms(outcome, rises, times, incidence)
        )
        # Rounded, so that rows with one hazard are tied whatever came before.
        pairs = metrics.concordance(outcome, -rises.round(12), times[1:], held.folds[rows])
        pairs = pairs.by_subject(outcome.owner)
        return {"log_score": metrics.Metric.mean(terms, pairs.weights), "concordance": pairs}


def in_shape(curves: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A predictor's curves, if they have this shape."""
    if curves.shape != shape:
        raise ValueError(f"The curves must be probabilities of shape {shape}, with no NaN.")
    return curves
