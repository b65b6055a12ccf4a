"""Everything about one fit, on one page."""

import os
from collections.abc import Sequence
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.data import Sample
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.result import Result
from gantr_pymc.guards.files import replacing
from gantr_pymc.guards.messages import listing
from gantr_pymc.guards.progress import waiting
from gantr_pymc.outcomes import kind_of
from gantr_pymc.plots.chains import plot_chains
from gantr_pymc.plots.page import Page
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.bands import training_groups
from gantr_pymc.results.estimand.estimand import Block
from gantr_pymc.results.estimand.estimating import About, labelled
from gantr_pymc.results.estimand.replicates import why_not_replicated
from gantr_pymc.workflow.external import Validation
from gantr_pymc.workflow.power_scaling import NOTABLE, power_scale
from gantr_pymc.workflow.references import references
from gantr_pymc.workflow.scenarios import ScenarioStudy, describe_method
from gantr_pymc.workflow.sweeps import TippingPoint

_MOST_PANELS = 12
_MOST_SIMULATED, _FEWEST_STUDIES = 1_000_000, 40
_MOST_DEFAULT_GROUPS = 4


def write_report(
    fit: Result,
    path: str | os.PathLike[str],
    by: str | None,
    estimands: Sequence[Estimand] | Estimand,
    scenarios: Sequence[ScenarioStudy] | ScenarioStudy,
    validation: Validation | None,
) -> None:
    """Lay out and write the page of `Fit.report`."""
    sample, diagnosis, (first, *others) = fit.model.sample, fit.diagnose(), fit.fits
    by = _default_grouping(sample) if by is None else by
    estimands = [estimands] if isinstance(estimands, Estimand) else estimands
    studies = [scenarios] if isinstance(scenarios, ScenarioStudy) else scenarios
    with replacing(path) as draft, plt.ioff(), waiting("Writing the report"):
        scaled = (
            _power_scaled(first, () if others else estimands) if fit.posterior.from_chains else {}
        )
        page = Page(f"{type(fit.model).__name__} fit")
        page.code(sample.formula)
        page.text(diagnosis.verdict, "passed" if diagnosis.passed else "failed")
        if leaning := [name for x in scaled.values() for name in x.index[x["prior"] >= NOTABLE]]:
            page.text(f"Some results lean on the prior: {listing(leaning)}. See Prior sensitivity.")
        if others:
            page.text(
                f"Curves, estimands and checks are pooled over {len(fit.fits)} imputations. The "
                "data, the model-free estimates, the chains and power-scaling are the first one's."
            )
        page.heading("Data")
        page.table(_data_table(sample, by))
        page.heading("Model and priors")
        page.code(repr(fit.model))
        _add_curves(page, fit, by)
        _add_results(page, fit, estimands)
        page.heading("Checks")
        page.table(diagnosis.table().rename_axis(None))
        for cause in diagnosis.causes or ([] if diagnosis.tally is None else [None]):
            page.figure(
                diagnosis.plot(cause),
                "Ratios near one mean that the fit follows the data. About one interval in twenty "
                "may miss by chance. Shading marks the worst span that failed a check.",
            )
        if fit.posterior.from_chains:
            _add_chains(page, first)
        else:
            page.text("This fit has no chains. Its intervals are approximate.")
        _add_sensitivity(page, scaled, studies)
        if validation is not None:
            _add_validation(page, validation)
        page.heading("Methods")
        used = [*kind_of(sample.outcome).plots.values(), *sample.needs, *["pool"] * bool(others)]
        cited = references(fit.posterior, used)
        for method, source in cited.items():
            page.text(f"{method}: {source}")
        page.heading("Versions and seed")
        call = describe_method(first.refit_options())
        adopted = "adopted" in fit.posterior.tree.attrs
        page.code(f"fit_from(..., random_seed={first.random_seed})" if adopted else call)
        for discarded in first.discarded:
            page.text(discarded)
        page.text(", ".join(f"{name} {number}" for name, number in first.versions.items()))
        draft.write_text(page.html(), encoding="utf-8", errors="replace")


def _default_grouping(sample: Sample) -> str | None:
    """The first covariate with few enough values to plot, which is usually the treatment."""
    counts = sample.frame[list(sample.design.formula.covariates)].nunique()
    return next((str(name) for name, n in counts.items() if n <= _MOST_DEFAULT_GROUPS), None)


def _data_table(sample: Sample, by: str | None) -> pd.DataFrame:
    rows = [("All", whole := sample.outcome.unweighted())]
    if by is not None:
        parts = training_groups(sample, by).items()
        rows += [(f"{by} = {label}", whole[at]) for label, at in parts]
    columns = ["subjects", "events", "time at risk", "first entry", "last follow-up"]
    values = [(o.headcount, o.events, o.exposure, o.origin, o.end) for _, o in rows]
    table = pd.DataFrame(values, [label for label, _ in rows], columns)
    for at, name in enumerate(sample.outcome.causes):
        table.insert(2 + at, f"of {name}", [outcome.of_cause(at).events for _, outcome in rows])
    return table if kind_of(sample.outcome).has_risk_sets else table.drop(columns="time at risk")


def _add_curves(page: Page, fit: Result, by: str | None) -> None:
    sample, outcome = fit.model.sample, fit.model.sample.outcome
    page.heading("Curves")
    kind = kind_of(outcome)
    if sample.design.formula.kind == "States":
        page.figure(fit.plot_states(), "The states, and the number of each transition.")
    if refusal := sample.changes and kind.curves(fit.posterior).refuses_changes:
        page.text(refusal)
    for name, estimator in () if refusal else kind.plots.items():
        caption = f"Each group's average fitted curves, over {estimator}."
        page.figure(getattr(fit, f"plot_{name}")(by), caption)
    if counts := sample.outside.get("external"):
        caption = "The same as far as the external counts reach."
        page.figure(fit.plot_survival(by, until=counts.outcome.end, extrapolate=True), caption)
    for effect, cause in product(sample.design.random_effects, outcome.causes or [None]):
        page.figure(fit.plot_group_effects(effect.name, cause=cause), "The groups' own effects.")
    studies = min(100, _MOST_SIMULATED // outcome.headcount)
    if reason := why_not_replicated(sample):
        page.text(reason)
    elif studies >= _FEWEST_STUDIES:
        page.figure(
            fit.fits[0].plot_predictive(by, draws=studies),
            f"Kaplan-Meier from the data, among those of {studies} studies simulated from the "
            "fit. A long stretch outside the band is a sign of misfit.",
        )
    else:
        page.text("The predictive check is slow at this size. Make it with plot_predictive().")


def _add_results(page: Page, fit: Result, estimands: Sequence[Estimand]) -> None:
    if len(ratios := fit.hazard_ratios()):
        page.heading("Hazard ratios")
        page.table(ratios)
    if len(effects := fit.time_variation()):
        page.heading("Effects over time", 3)
        page.table(effects)
    if estimands:
        page.heading("Estimands")
    for estimand in estimands:
        page.heading(estimand.title, 3)
        page.figure(estimand.plot(), "Estimates with 95% intervals.")
        page.table(estimand.summary())
    page.heading("Parameters")
    page.table(fit.summary())


def _add_chains(page: Page, fit: Fit) -> None:
    posterior = fit.posterior
    entries = [(label, values) for label, values in posterior.reported() if np.ptp(values) > 0]
    middle = posterior.probe.isel(subject=0, time=posterior.probe.sizes["time"] // 2)
    entries = entries[: _MOST_PANELS - 1]
    entries.append((f"a subject's curve at {middle['time'].item():.4g}", middle.to_numpy().ravel()))
    columns = {label: posterior.label(values) for label, values in entries}
    with arviz_defaults():
        for figure, caption in plot_chains(columns, posterior.tree["sample_stats"].to_dataset()):
            page.figure(figure, caption)


def _power_scaled(fit: Fit, estimands: Sequence[Estimand]) -> dict[str, pd.DataFrame]:
    """How the results move with the coefficients' priors, and with any that are the user's.

    The other defaults smooth the curves, so they are meant to matter, and are no conflict.
    """
    only = {"beta", *(name for each in fit.model.parts for name in each.priors)}
    table = power_scale(fit.posterior, None, only)
    names = table.index.str.split("[").str[0].str.removeprefix("log_")
    found = {"Parameters": table[names.isin(only)]}
    rows, times = fit.model.sample.probe
    curve = kind_of(fit.model.sample.outcome).main_curve(fit.posterior)
    values = curve.first(rows, times).mean(axis=1)[:, None]
    about = About("curve", "A typical fitted curve", pd.Index(times, name="time"))
    typical = labelled(fit.posterior, about, pd.Index(["curve"]), Block(values, values, None).take)
    found |= {each.title: power_scale(fit.posterior, each, only) for each in (typical, *estimands)}
    return {title: each for title, each in found.items() if len(each)}


def _add_sensitivity(
    page: Page, scaled: dict[str, pd.DataFrame], studies: Sequence[ScenarioStudy]
) -> None:
    page.heading("Prior sensitivity")
    if scaled:
        page.text(
            "How far each posterior moves when the prior or the likelihood is raised to a power. "
            "A value above 0.05 under prior means that the prior matters to it. The priors that "
            "are scaled are those of the coefficients, and any that the analyst gave. The defaults "
            "that smooth the curves are left to scenarios."
        )
    elif not studies:
        page.text("Not assessed: power-scaling needs a NUTS fit, and no scenarios were given.")
    for title, table in scaled.items():
        page.heading(title, 3)
        page.table(table)
    for whole in studies:
        page.heading("Other assumptions", 3)
        page.table(whole.assumptions())
        for title, study in whole.split().items():
            page.heading(title, 3)
            if isinstance(study, TippingPoint):
                page.text(study.verdict)
            page.figure(study.plot(), "A hollow point is a refit that failed a check.")
            page.table(study.summary())


def _add_validation(page: Page, validation: Validation) -> None:
    page.heading("Validation")
    page.text(f"{validation.describe()}. {validation.note}")
    page.table(validation.summary())
    if not validation.no_brier:
        page.figure(validation.plot_calibration(), "Predictions against what was observed.")
        for cause in validation.outcome.causes or [None]:
            of = "" if cause is None else f", for {cause}"
            page.figure(validation.plot_auc(cause), f"Discrimination over time{of}.")
