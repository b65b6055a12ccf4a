"""Everything about one fit, on one page."""

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

from gantr_pymc.data import Sample
from gantr_pymc.fit.atomic import replacing
from gantr_pymc.fit.curves import groups
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.page import Page
from gantr_pymc.workflow.scenarios import BASELINE, ScenarioStudy

if TYPE_CHECKING:
    from gantr_pymc.fit.fit import Fit

_MOST_PANELS = 12
_MOST_SIMULATED, _FEWEST_STUDIES = 1_000_000, 40
_MOST_DEFAULT_GROUPS = 4


def write_report(
    fit: "Fit",
    path: str | os.PathLike[str],
    by: str | None,
    estimands: Sequence[Estimand] | Estimand,
    scenarios: ScenarioStudy | None,
) -> None:
    """Do the work of `Fit.report`."""
    sample, diagnosis = fit.model.sample, fit.diagnose()
    by = _default_grouping(sample) if by is None else by
    estimands = [estimands] if isinstance(estimands, Estimand) else estimands
    with replacing(path) as draft, plt.ioff():
        page = Page(f"{type(fit.model).__name__} fit")
        page.code(sample.formula)
        page.text(diagnosis.verdict, "passed" if diagnosis.passed else "failed")
        page.heading("Data")
        page.table(_data_table(sample, by))
        page.heading("Model and priors")
        page.code(repr(fit.model))
        _add_results(page, fit, by, estimands)
        page.heading("Checks")
        page.table(diagnosis.table().rename_axis(None))
        if diagnosis.tally is not None:
            page.figure(
                diagnosis.plot(),
                "Ratios near one mean that the fit follows the data. About one interval in twenty "
                "may miss by chance. Shading marks the worst span that failed a check.",
            )
        if fit.posterior.mode is None:
            _add_chains(page, fit)
        else:
            page.text("A MAP fit has no chains. Its intervals are approximate.")
        _add_sensitivity(page, fit, estimands, scenarios)
        page.heading("Versions and seed")
        options = ", ".join(f"{name}={value!r}" for name, value in fit.refit_options().items())
        page.code(f"fit({options})")
        page.text(", ".join(f"{name} {number}" for name, number in fit.versions.items()))
        draft.write_text(page.html(), encoding="utf-8", errors="replace")


def _default_grouping(sample: Sample) -> str | None:
    """The first covariate with few enough values to plot, which is usually the treatment."""
    counts = sample.frame[list(sample.design.variables)].nunique()
    return next((str(name) for name, n in counts.items() if n <= _MOST_DEFAULT_GROUPS), None)


def _data_table(sample: Sample, by: str | None) -> pd.DataFrame:
    rows = [("All", sample.outcome)]
    if by is not None:
        parts = groups(sample, by).items()
        rows += [(f"{by} = {label}", sample.outcome.subset(at)) for label, at in parts]
    columns = ["subjects", "events", "time at risk", "first entry", "last follow-up"]
    values = [(o.weights.sum(), o.events, o.exposure, o.origin, o.end) for _, o in rows]
    return pd.DataFrame(values, [label for label, _ in rows], columns)


def _add_results(page: Page, fit: "Fit", by: str | None, estimands: Sequence[Estimand]) -> None:
    page.heading("Curves")
    page.figure(fit.plot_survival(by), "Each group's average fitted curve, over Kaplan-Meier.")
    studies = min(100, _MOST_SIMULATED // int(fit.model.sample.outcome.weights.sum()))
    if studies >= _FEWEST_STUDIES:
        page.figure(
            fit.plot_predictive(by, draws=studies),
            f"Kaplan-Meier from the data, among those of {studies} studies simulated from the "
            "fit. A long stretch outside the band is a sign of misfit.",
        )
    else:
        page.text("The predictive check is slow at this size. Make it with plot_predictive().")
    if estimands:
        page.heading("Estimands")
    for estimand in estimands:
        page.heading(estimand.title, 3)
        page.figure(estimand.plot(), "Estimates with 95% intervals.")
        page.table(estimand.summary())
    page.heading("Parameters")
    page.table(fit.summary())
    if len(effects := fit.time_variation()):
        page.heading("Effects over time", 3)
        page.table(effects.to_frame())


def _add_chains(page: Page, fit: "Fit") -> None:
    posterior = fit.posterior
    entries = [(label, values) for label, values in posterior.reported() if np.ptp(values) > 0]
    middle = posterior.probe.isel(subject=0, time=posterior.probe.sizes["time"] // 2)
    entries = entries[: _MOST_PANELS - 1]
    entries.append((f"a subject's S({middle['time'].item():.4g})", middle.to_numpy().ravel()))
    labels, columns = zip(*entries, strict=True)
    # Logarithms, or one far draw of a heavy-tailed scale would flatten its whole trace.
    wide = [values.min() > 0 and values.max() > 100 * np.median(values) for values in columns]
    labels = tuple(f"log {name}" if log else name for name, log in zip(labels, wide, strict=True))
    values = np.column_stack(
        [np.log(v) if log else v for v, log in zip(columns, wide, strict=True)]
    )
    draws = posterior.label(values, entry=list(labels)).to_dataset(name="value")
    stats = fit.idata["sample_stats"].to_dataset()
    tree = xr.DataTree.from_dict({"posterior": draws, "sample_stats": stats})

    size = (9, 0.4 + 1.7 * -(-len(labels) // 3))
    shared = {"backend": "matplotlib", "col_wrap": 3, "labeller": _EntryLabeller()}
    plots = [(az.plot_trace, size, shared, "Traces. The chains should overlap, with no drift.")]
    if draws.sizes["chain"] > 1:
        plots.append(
            (az.plot_rank, size, shared, "Ranks. No chain should stray far from the rest.")
        )
    if "energy" in stats:
        caption = "Energy. The two distributions should be about as wide as each other."
        plots.append((az.plot_energy, (9, 3), {"backend": "matplotlib"}, caption))
    style: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9}
    for plot, figsize, options, caption in plots:
        with warnings.catch_warnings(), plt.rc_context(style):
            warnings.simplefilter("ignore")
            layout = {"figsize": figsize, "layout": "constrained"}
            page.figure(plot(tree, figure_kwargs=layout, **options).viz["figure"].item(), caption)


class _EntryLabeller(az.labels.BaseLabeller):
    """Titles each panel with its entry alone."""

    def make_label_vert(self, var_name: str | None, sel: dict, isel: dict) -> str:
        return str(sel.get("entry", var_name))

    make_label_flat = make_label_vert


def _add_sensitivity(
    page: Page, fit: "Fit", estimands: Sequence[Estimand], scenarios: ScenarioStudy | None
) -> None:
    page.heading("Prior sensitivity")
    if fit.posterior.mode is None:
        page.text(
            "How far each posterior moves when the prior or the likelihood is raised to a power. "
            "A value above 0.05 under prior means that the prior matters to it."
        )
        page.table(fit.sensitivity())
        for estimand in estimands:
            page.heading(estimand.title, 3)
            page.table(fit.sensitivity(estimand))
    elif scenarios is None:
        page.text("Not assessed: power-scaling needs a NUTS fit, and no scenarios were given.")
    if scenarios is not None:
        page.heading(f"Refits under other priors: {scenarios.estimands[BASELINE].title}", 3)
        page.figure(scenarios.plot(), "A hollow point is a refit that failed a check.")
        page.table(scenarios.summary())
