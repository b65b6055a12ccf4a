"""All the checks on one fit, and their verdict in plain words."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gantr_pymc.data.labels import as_label
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.inference.checks import Check
from gantr_pymc.plots.display import Displayed, Shown, Verdict
from gantr_pymc.plots.misfit import Panel, plot_misfit
from gantr_pymc.results.diagnostics.advice import NAMES
from gantr_pymc.results.diagnostics.averages import NAME as GAP
from gantr_pymc.results.diagnostics.misfit import find_misfits
from gantr_pymc.results.diagnostics.outside import NAME as CONFLICT
from gantr_pymc.results.diagnostics.tally import Tally

_MOST_TERMS, _MOST_GROUPS = 4, 5


@dataclass(frozen=True, repr=False)
class Diagnosis(Displayed):
    """All the checks of one fit, and the observed and expected events behind some of them.

    With competing causes, those counts are in ``causes``, by name.
    """

    checks: tuple[Check, ...]
    tally: Tally | None = None
    causes: Mapping[str, Tally] = field(default_factory=dict)

    @classmethod
    def together(cls, causes: Iterable[str], diagnoses: list[Self]) -> Self:
        """The checks on the model of each cause, or on the only one if there are no causes."""
        if not (parts := dict(zip(causes, diagnoses, strict=False))):
            return diagnoses[0]
        checks = tuple(
            replace(check, name=f"{check.name}, for {name}")
            for name, part in parts.items()
            for check in part.checks
        )
        return cls(checks, None, {name: x.tally for name, x in parts.items() if x.tally})

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        """The outcome in plain words, with advice for each failure."""
        if self.passed:
            return "The fit passed all its checks."
        failures = [
            f"- {check.name} is {check.value:.4g}, and should be {check.limit}. {check.advice}"
            for check in self.checks
            if not check.passed
        ]
        return "\n".join(["Do not trust this fit yet.", *failures])

    @property
    def failures(self) -> str:
        """The failed checks in one line, which is empty if there are none."""
        return "; ".join(f"{c.name} is {c.value:.4g}" for c in self.checks if not c.passed)

    def of_computation(self) -> Self:
        """Without the checks against the data, which a prior that overrules them must fail."""
        against = *NAMES.values(), GAP, CONFLICT
        return replace(self, checks=tuple(x for x in self.checks if not x.name.startswith(against)))

    def table(self) -> pd.DataFrame:
        """One row for each check."""
        return pd.DataFrame(self.checks).set_index("name").drop(columns="advice")

    def plot(self, cause: Hashable = None) -> Figure:
        """Observed over expected events through time, for everyone and in the worst terms.

        Of competing causes it shows one, by default that which is fitted worst.
        """
        tally, note = self.tally, ""
        if self.causes:
            worst = max(self.causes, key=lambda name: _severity(self.causes[name]))
            name = read_choice("cause", worst if cause is None else as_label(cause), *self.causes)
            tally, note = self.causes[name], f", for {name}"
        if tally is None:
            raise ValueError("This fit has no expected events to plot. Fit the model again.")
        panels, count = list(_panels(tally)), len(tally.terms)
        if count > _MOST_TERMS:
            note += f": the worst {_MOST_TERMS} of {count} terms"
        return plot_misfit(panels[: 1 + _MOST_TERMS], np.array(tally.edges), tally.time_label, note)

    def _shown(self) -> list[Shown]:
        return [self.table().rename_axis(None), "", Verdict(self.verdict, self.passed)]


def _severity(tally: Tally) -> float:
    return max(each.severity for each in find_misfits(tally))


def _panels(tally: Tally) -> Iterator[Panel]:
    """Everyone's counts, and then those of each term's worst groups, the worst term first."""
    misfits = sorted(find_misfits(tally), key=lambda each: -each.severity)
    # As in the check, so that a fault of the baseline shows in the first panel alone.
    scaling = np.divide(tally.observed, np.maximum(tally.expected, 1e-9))
    for term in [None, *{id(each.term): each.term for each in misfits if each.term}.values()]:
        own = [each for each in misfits if each.term is term]
        failed = [(each.start, each.stop) for each in own if each.severity > 1]
        verdict = bool(failed), next((run for run in failed if run != (0, len(scaling))), None)
        if term is None:
            counts = np.array([[tally.observed], [tally.expected]])
            yield Panel("Everyone", ["all rows"], counts, *verdict)
            continue
        groups = sorted(list(dict.fromkeys(each.group for each in own))[:_MOST_GROUPS])
        some = f", the worst {len(groups)} of {len(term.labels)} groups"
        counts = np.array([term.observed, term.expected * scaling])[:, groups]
        labels = [term.labels[at] for at in groups]
        title = term.name + some if len(groups) < len(term.labels) else term.name
        yield Panel(title, labels, counts, *verdict)
