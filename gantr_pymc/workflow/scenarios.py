"""Estimands under each of several named changes to a model's priors or structure."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.core.model import LAYOUT, SurvivalModel
from gantr_pymc.data.additions import ADDITIONS
from gantr_pymc.data.assumptions import AssumedOfArea
from gantr_pymc.fit.pooled import pool
from gantr_pymc.fit.result import Result
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.plots.estimands import Caption, plot_forest, plot_forests
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.workflow.refits import Refit, report_problems, run_refits, tabulate

BASELINE = "as fitted"

#: From a fit to an estimand, or to several by name.
type Asker = Callable[[Any], Estimand | Mapping[str, Estimand]]


class Assumptions(NamedTuple):
    """In words, what a scenario changes and how its draws were made."""

    changes: str
    method: str


@dataclass(frozen=True, eq=False, repr=False)
class ScenarioStudy(Displayed):
    """Estimands under the fit's own model and under others. `Fit.scenarios` makes one."""

    _refits: dict[str, Refit]
    _assumptions: dict[str, Assumptions]

    def assumptions(self) -> pd.DataFrame:
        """For each scenario, the priors and options that differ from the fit's, and its method."""
        return pd.DataFrame(
            [*self._assumptions.values()], pd.Index([*self._assumptions], name="scenario")
        )

    @property
    def estimands(self) -> dict[str, Any]:
        """The estimand, or the dict of them, in each scenario whose refit raised no error."""
        return {name: each.value for name, each in self._refits.items() if not each.error}

    @property
    def diagnoses(self) -> dict[str, Diagnosis]:
        """All the checks on each of those refits."""
        return {name: each.diagnosis for name, each in self._refits.items() if each.diagnosis}

    def split(self) -> dict[str, ScenarioStudy]:
        """A study for each estimand, by its name, or by its title if it is the only one."""
        if isinstance(first := self.estimands[BASELINE], Estimand):
            return {first.title: self}
        return {key: self._only(key) for key in first}

    def _only(self, key: str) -> ScenarioStudy:
        own = {k: replace(x, value=x.value[key]) for k, x in self._refits.items() if not x.error}
        return replace(self, _refits=self._refits | own)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """`Estimand.summary` for each scenario, with whether its refit passed, and why not.

        With several estimands, the rows go by estimand, scenario and entry.
        """
        if not isinstance(self.estimands[BASELINE], Estimand):
            tables = {key: each._flat_summary(prob) for key, each in self.split().items()}
            table = pd.concat(tables, names=["estimand"])
            return table[[*table.columns.drop(["passed", "problem"]), "passed", "problem"]]
        tables = {name: each.summary(prob) for name, each in self.estimands.items()}
        blank = pd.DataFrame(float("nan"), tables[BASELINE].index, tables[BASELINE].columns)
        checks = tabulate(self._refits, "scenario").drop(columns="seconds")
        filled = {name: tables.get(name, blank).assign(**row) for name, row in checks.iterrows()}
        return pd.concat(filled, names=["scenario"])

    def plot(self, prob: float = 0.95, *, ax: Axes | None = None) -> Figure:
        """A forest of the scenarios for each estimand. A hollow point failed a check."""
        forests = [each._forest(prob) for each in self.split().values()]
        if len(forests) == 1:
            return plot_forest(*forests[0], ax)
        if ax is not None:
            raise ValueError("One ax= holds one estimand. Plot a study from split() in it.")
        return plot_forests(forests)

    def _flat_summary(self, prob: float) -> pd.DataFrame:
        levels = [list(self._refits), self.estimands[BASELINE].entries]
        index = pd.MultiIndex.from_product(levels, names=["scenario", "entry"])
        return self.summary(prob).set_axis(index)

    def _forest(self, prob: float) -> tuple[pd.DataFrame, list[str], list[bool], Caption]:
        baseline, table = self.estimands[BASELINE], self.summary(prob)
        entries = baseline.entries
        names = [f"{name} (failed)" if each.error else name for name, each in self._refits.items()]
        labels = [name if len(entries) == 1 else f"{e}: {name}" for e in entries for name in names]
        # Scenarios of the same entry belong side by side.
        table = table.iloc[np.arange(len(table)).reshape(-1, len(entries)).T.ravel()]
        note = f"{100 * prob:g}% interval" + (f" of {entries[0]}" if len(entries) == 1 else "")
        return table, labels, list(table["passed"]), Caption(baseline.title, note, baseline.null)

    def _shown(self) -> list[Shown]:
        parts: list[Shown] = []
        for study in self.split().values():
            table = study.summary()
            table = table.drop(columns="problem") if table["passed"].all() else table
            parts += ["", study.estimands[BASELINE].title, table]
        return parts[1:]


def run_scenarios(
    fit: Result,
    scenarios: Mapping[str, Mapping[str, Any]],
    question: Asker,
    n_jobs: int | None,
    progressbar: bool,
    options: dict[str, Any],
) -> ScenarioStudy:
    """Refit the model under each scenario, for `Fit.scenarios`."""
    changes = scenarios.values()
    if not changes or BASELINE in scenarios or not all(isinstance(x, Mapping) for x in changes):
        raise ValueError(
            'Give each scenario a name and its priors, as in {"sceptical": {"beta": ...}}. '
            f"The name {BASELINE!r} is kept for this fit."
        )
    options = fit.fits[0].refit_options(**options)
    # Mistakes in the question or in a prior show here, before any time is spent on refits.
    baseline = question(fit) if callable(question) else None
    answers = list(baseline.values()) if isinstance(baseline, Mapping) else [baseline]
    if not answers or not all(isinstance(each, Estimand) for each in answers):
        raise ValueError(
            "estimand must be a function from a fit to an estimand, or to a dict of them, "
            "such as lambda fit: fit.rmst(newdata, 365)."
        )
    # Without a refit of its own, a change of method would pass for the prior's effect.
    alike, tasks, stated = options["method"] == fit.fits[0].method, {}, {}
    refits = dict.fromkeys([BASELINE, *scenarios], Refit(baseline, fit.diagnose()))
    for name, each in {**scenarios, BASELINE: {}}.items():
        asked, others, words = with_assumed(question, each)
        models = [changed_model(x.model, name, others) if others else x.model for x in fit.fits]
        if not alike or others or not (words or name == BASELINE):
            tasks[name] = partial(_refit, models, asked, options)
        elif words:
            refits[name] = Refit(asked(fit), fit.diagnose())
        stated[name] = "; ".join(filter(None, [describe_changes(fit.model, models[0]), words]))
    refits |= run_refits(tasks, n_jobs, progressbar)
    if refits[BASELINE].error:
        raise ValueError(f"The fit's own priors fail with these options. {refits[BASELINE].error}")
    report_problems(refits)
    method = describe_method(options)
    return ScenarioStudy(refits, {name: Assumptions(stated[name], method) for name in refits})


def with_assumed(question: Any, changes: Mapping[str, Any]) -> tuple[Any, dict[str, Any], str]:
    """The question under those changes that need no refit, the others, and words for the former."""
    assumed = {k: x for k, x in changes.items() if k in AssumedOfArea.__optional_keys__}
    others = {name: each for name, each in changes.items() if name not in assumed}
    words = "; ".join(f"{name} = {each!r}" for name, each in assumed.items())
    return partial(_ask, question, assumed) if assumed else question, others, words


def _ask(question: Asker, assumed: dict[str, Any], fit: Result) -> Any:
    return question(replace(fit, assumed=replace(fit.assumed, **assumed)))


def describe_changes(fitted: SurvivalModel, model: SurvivalModel) -> str:
    """The model's options and priors, where they are not those of the ``fitted`` one."""
    before, after = (
        {name: f"= {getattr(each, name)!r}" for name in ("formula", *LAYOUT, *each.options)}
        | {name: f"= {each.sample.stated_additions().get(name)}" for name in ADDITIONS}
        | each.hazards.stated_priors()
        for each in (fitted, model)
    )
    # One scale for all terms may have become one for each.
    was = {name: before.get(name, before.get(name.partition("[")[0])) for name in after}
    return "; ".join(f"{name} {text}" for name, text in after.items() if was[name] != text)


def describe_method(options: Mapping[str, Any]) -> str:
    """The call of `SurvivalModel.fit` with these arguments."""
    return f"fit({', '.join(f'{name}={value!r}' for name, value in options.items())})"


def changed_model(model: SurvivalModel, name: str, changes: Mapping[str, Any]) -> SurvivalModel:
    """The model with these changes, and all its other priors kept, coefficient by coefficient."""
    options = {*model.options, *LAYOUT, *ADDITIONS, "formula"} - model.parameters.keys()
    structure = {key: value for key, value in changes.items() if key in options}
    try:
        if structure and model.sample.resolved:
            raise ValueError(
                "This fit was saved under earlier defaults, and another structure would bring "
                "today's with it. Build the model from its formula and data, and fit that first."
            )
        if structure:
            bare = model.replace(**structure, priors={})
            model = bare.replace(priors=dict(_still_used(model.priors, bare)))
        return model.with_priors({key: changes[key] for key in changes.keys() - options})
    except ValueError as error:
        raise ValueError(f"In the scenario {name!r}: {error}") from error


def _still_used(priors: Mapping[str, Any], model: SurvivalModel) -> Iterator[tuple[str, Any]]:
    """Another structure may lack a parameter or a term, as one risk lacks delta."""
    for name, prior in priors.items():
        if name in model.causes:
            yield name, dict(_still_used(prior, model.causes[name]))
            continue
        parameter = model.parameters.get(name)
        if parameter and isinstance(prior, dict) and not isinstance(prior.get("dist"), str):
            known = {*parameter.terms, *itertools.chain(*parameter.coords.values())}
            prior = {label: each for label, each in prior.items() if label in known}
        if parameter or name in model.hazards.reported:
            yield name, prior


def _refit(
    models: list[SurvivalModel], question: Asker, options: dict[str, Any]
) -> tuple[Any, Diagnosis]:
    fits = [each.fit(progressbar=False, **options) for each in models]
    fit = pool(fits) if fits[1:] else fits[0]
    return question(fit), fit.diagnose()
