"""External validation: a fit's curves scored on data that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.pilot import censoring_risks
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data.columns import Frame
from gantr_pymc.data.reading import read_new_outcomes
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.outcomes import kind_of
from gantr_pymc.outcomes.metrics import Metric
from gantr_pymc.plots.display import Shown
from gantr_pymc.workflow.folds import times_within
from gantr_pymc.workflow.held_out import Predictions

# The level of the test for censoring that depends on covariates. A false alarm costs only noise.
_LEVEL = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Predictions):
    """A fit's curves for new subjects, and their scores. `Fit.validate` makes one.

    Attributes
    ----------
    unweighted : bool
        Whether the fit has sampling weights, and the new data have no column of them.
    """

    unweighted: bool = False

    def summary(self) -> pd.DataFrame:
        """Each score and its standard error. Lower is better for ``brier``, else higher.

        ``auc`` is the mean of `auc_by_time`, for each cause if there are several.
        """
        table = super().summary()
        for cause in () if self.no_brier else self.outcome.causes or [None]:
            if known := [each for each in self._aucs(cause) if np.isfinite(each.value)]:
                values, influences = zip(*((x.value, x.influence) for x in known), strict=True)
                mean = Metric(np.mean(values), np.mean(influences, axis=0), known[0].weights)
                name = "auc" if cause is None else f"auc, for {cause}"
                table.loc[name] = mean.value, mean.standard_error
        return table

    def describe(self) -> str:
        """The subjects and times, in a line."""
        outcome = self.outcome.unweighted()
        kind = "unweighted " * self.unweighted + "weighted " * (self.outcome.repeats is not None)
        subjects = f"{outcome.headcount} {kind}subjects"
        return f"Validation on {subjects}, {outcome.events} events, {self._span}"

    @property
    def note(self) -> str:
        """How censoring is allowed for, or why there is no Brier score."""
        source = "Kaplan-Meier" if self.censoring is None else "a Cox model of it on the covariates"
        return self.no_brier or f"The weights for censoring come from {source}."

    def _shown(self) -> list[Shown]:
        return [self.describe(), self.summary().round(4), self.note]


def validate(
    posteriors: Sequence[Posterior], newdata: Frame, times: ArrayLike | None, censoring: str | None
) -> Validation:
    """Predict and score, for `Fit.validate`."""
    levels = {None: _LEVEL, "covariates": 1.0, "independent": 0.0}
    if censoring is not None:
        read_choice("censoring", censoring, "covariates", "independent")
    trained = posteriors[0].model.sample
    test, *_ = tests = [read_new_outcomes(each.model.sample, newdata) for each in posteriors]
    kind = kind_of(test.outcome)
    by_row = kind.scored_by_row or test.is_dynamic
    first, last = max(trained.outcome.origin, test.outcome.origin), trained.outcome.end
    throughout = by_row or not kind.has_risk_sets
    span = first, min(last, test.outcome.end)
    grid = times_within(test.outcome, span, times, throughout, "The fit's data and the new data")

    scored, own = (test, slice(None)) if by_row else (test.subjects, test.first_rows(None))
    pairs = zip(posteriors, tests, strict=True)
    curves = np.mean([kind.predictions(*pair, grid) for pair in pairs], axis=0)[own]
    coords = {"subject": scored.rows.labels, "time": grid}
    survival = xr.DataArray(curves[:, 0], coords, list(coords), name="survival")
    found = Validation(
        survival, scored.outcome, trained.sampling and not test.sampling, by_row=by_row
    )
    if causes := list(test.outcome.causes):
        dims = ("subject", "cause", "time")
        incidence = xr.DataArray(curves[:, 1:], coords | {"cause": causes}, dims, "incidence")
        found = replace(found, incidence=incidence)
    if throughout:  # these scores are likelihoods, which need no weights
        return found
    return replace(found, censoring=censoring_risks(scored, levels[censoring]))
