"""One estimand under each of several named priors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.fit.fit import Fit
from gantr_pymc.plots.estimands import Caption, plot_forest
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.workflow.refits import Refit, report_problems, run_refits, tabulate

BASELINE = "as fitted"


@dataclass(frozen=True, eq=False, repr=False)
class ScenarioStudy:
    """An estimand under the fit's own priors and under others. `Fit.scenarios` makes one."""

    _refits: dict[str, Refit]

    @property
    def estimands(self) -> dict[str, Estimand]:
        """The estimand in each scenario whose refit did not raise an error."""
        return {name: each.value for name, each in self._refits.items() if not each.error}

    @property
    def diagnoses(self) -> dict[str, Diagnosis]:
        """All the checks on each of those refits."""
        return {name: each.diagnosis for name, each in self._refits.items() if each.diagnosis}

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """`Estimand.summary` for each scenario, with whether its refit passed, and why not."""
        tables = {name: each.summary(prob) for name, each in self.estimands.items()}
        blank = pd.DataFrame(float("nan"), tables[BASELINE].index, tables[BASELINE].columns)
        checks = tabulate(self._refits, "scenario").drop(columns="seconds")
        filled = {name: tables.get(name, blank).assign(**row) for name, row in checks.iterrows()}
        return pd.concat(filled, names=["scenario"])

    def plot(self, prob: float = 0.95, *, ax: Axes | None = None) -> Figure:
        """A forest of the scenarios. A hollow point is a refit that failed a check."""
        baseline, table = self.estimands[BASELINE], self.summary(prob)
        entries = baseline.entries
        names = [name + " (failed)" * bool(each.error) for name, each in self._refits.items()]
        labels = [name if len(entries) == 1 else f"{e}: {name}" for e in entries for name in names]
        # Scenarios of the same entry belong side by side.
        table = table.iloc[
            [i for at in range(len(entries)) for i in range(at, len(table), len(entries))]
        ]
        note = f"{100 * prob:g}% interval" + f" of {entries[0]}" * (len(entries) == 1)
        return plot_forest(
            table, labels, list(table["passed"]), Caption(baseline.title, note, baseline.null), ax
        )

    def __repr__(self) -> str:
        table = self.summary()
        if table["passed"].all():
            table = table.drop(columns="problem")
        return f"{self.estimands[BASELINE].title}\n{table.to_string(float_format='{:.4g}'.format)}"


def run_scenarios(
    fit: Fit,
    priors: Mapping[str, Mapping[str, Any]],
    estimand: Callable[[Fit], Estimand],
    n_jobs: int | None,
    progressbar: bool,
    options: dict[str, Any],
) -> ScenarioStudy:
    """Refit the model under each scenario, for `Fit.scenarios`."""
    if not priors or BASELINE in priors or not all(isinstance(p, Mapping) for p in priors.values()):
        raise ValueError(
            'Give each scenario a name and its priors, as in {"sceptical": {"beta": ...}}. '
            f"The name {BASELINE!r} is kept for this fit."
        )
    options = fit.refit_options(**options)
    # Mistakes in the question or in a prior show here, before any time is spent on refits.
    baseline = estimand(fit) if callable(estimand) else None
    if not isinstance(baseline, Estimand):
        raise ValueError(
            "estimand must be a function from a fit to an estimand, "
            "such as lambda fit: fit.rmst(newdata, 365)."
        )
    tasks = {
        name: partial(_refit, _with_priors(fit.model, name, changes), estimand, options)
        for name, changes in priors.items()
    }
    if options["method"] != fit.method:  # or a change of method would pass for the prior's effect
        tasks[BASELINE] = partial(_refit, fit.model, estimand, options)
    refits = {BASELINE: Refit(baseline, fit.diagnose())} | run_refits(tasks, n_jobs, progressbar)
    if refits[BASELINE].error:
        raise ValueError(f"The fit's own priors fail with these options. {refits[BASELINE].error}")
    report_problems(refits)
    return ScenarioStudy(refits)


def _with_priors(model: SurvivalModel, name: str, changes: Mapping[str, Any]) -> SurvivalModel:
    """The model with these priors changed, and all others kept, coefficient by coefficient."""
    priors = dict(model.priors)
    try:
        for key, prior in changes.items():
            own = model.parameters[key].with_prior(key, prior).to_json() if key in priors else prior
            priors[key] = own
        return model.replace(priors=priors)
    except ValueError as error:
        raise ValueError(f"In the scenario {name!r}: {error}") from error


def _refit(
    model: SurvivalModel, estimand: Callable[[Fit], Estimand], options: dict[str, Any]
) -> tuple[Estimand, Diagnosis]:
    fit = model.fit(progressbar=False, **options)
    return estimand(fit), fit.diagnose()
