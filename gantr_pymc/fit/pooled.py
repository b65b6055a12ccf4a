"""One result from the fits to several imputations of a data set."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from inspect import getmembers, isfunction
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.core.hazard import Coefficient
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.result import Result
from gantr_pymc.inference.checks import Check
from gantr_pymc.plots.curves import GroupCurve
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.intervals import interval
from gantr_pymc.results.estimand.pooling import (
    interpolate,
    missing_information,
    pool_curves,
    pool_draws,
    pool_estimands,
)
from gantr_pymc.results.questions import Curves
from gantr_pymc.results.questions.effects import usual_reference

# With fewer of Rubin's degrees of freedom, a normal 95% interval holds the truth under 92%.
_LEAST_FREEDOM = 10


def _pooled(question: Callable[..., Estimand]) -> Callable[..., Estimand]:
    @wraps(question)
    def ask(self: PooledFit, *args: Any, **kwargs: Any) -> Estimand:
        fits = (replace(each, assumed=self.assumed) for each in self.fits)
        return pool_estimands([question(each, *args, **kwargs) for each in fits])

    return ask


def _pooling_every_question[T: type](result: T) -> T:
    """A question that was left out would answer from the first fit alone."""
    for name, question in getmembers(Curves, isfunction):
        if not name.startswith("_") and name not in vars(result):
            setattr(result, name, _pooled(question))
    return result


@_pooling_every_question
@dataclass(frozen=True, eq=False, repr=False)
class PooledFit(Result):
    """Fits to several imputations, with the estimands, plots and report of one. `pool` makes it.

    Plots of curves show the model-free estimate and the numbers at risk of the first imputation.
    """

    _fits: tuple[Fit, ...]

    @property
    def fits(self) -> tuple[Fit, ...]:
        """The fit to each imputation."""
        return self._fits

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The main parameters, with the share of each one's variance that is due to imputation."""
        rows = {}
        for label, draws in self._parameters.items():
            pooled = pool_draws(draws)
            spread = pooled.std(ddof=1), *interval(pooled, prob), missing_information(draws)
            rows[label] = pooled.mean(), *spread
        ends = [f"{50 - 50 * prob:g}%", f"{50 + 50 * prob:g}%"]
        return pd.DataFrame([*rows.values()], [*rows], ["mean", "sd", *ends, "missing information"])

    def diagnose(self) -> Diagnosis:
        """Each check on the computation at its worst, and each against the data at its median."""
        diagnoses, kept = [fit.diagnose() for fit in self.fits], []
        strict = {check.name for each in diagnoses for check in each.of_computation().checks}
        for name in dict.fromkeys(check.name for each in diagnoses for check in each.checks):
            own = [
                (at, x) for at, each in enumerate(diagnoses) for x in each.checks if x.name == name
            ]
            sign = -1 if own[0][1].limit.startswith("at least") else 1
            own.sort(key=lambda pair: (not pair[1].passed, sign * pair[1].value))
            at, check = own[-1 if name in strict else len(own) // 2]
            kept.append(replace(check, advice=f"That is in fits[{at}]. {check.advice}"))
        return replace(diagnoses[0], checks=(*kept, *self._enough_imputations()))

    @wraps(Curves.effect)
    def effect(
        self, covariate: str, values: ArrayLike | None = None, *, reference: Any = None, **more: Any
    ) -> Estimand:
        if values is None:
            values = self.fits[0].effect(covariate, reference=reference, **more).groups
        if reference is None:
            reference = usual_reference(self.model.sample, covariate)
        return _pooled(Curves.effect)(self, covariate, values, reference=reference, **more)

    @wraps(Curves.hazard_ratio)
    def hazard_ratio(self, newdata: Any, breaks: ArrayLike | None = None, **more: Any) -> Estimand:
        if breaks is None:
            spans: Any = self.fits[0].hazard_ratio(newdata, **more).points
            breaks = np.append(spans.left, spans.right[-1])
        return _pooled(Curves.hazard_ratio)(self, newdata, breaks, **more)

    def __getattr__(self, name: str) -> Any:
        hint = " Call it on each of its .fits." if hasattr(Fit, name) else ""
        raise AttributeError(f"A pooled fit has no {name!r}.{hint}")

    def _group_curves(self, name: str, by: str | None, **more: Any) -> list[GroupCurve]:
        found = [each._group_curves(name, by, **more) for each in self.fits]
        if len({tuple(curve.label for curve in each) for each in found}) > 1:
            raise ValueError(f"The imputations have different values of {by!r}. Make it coarser.")
        band = more["prob"], more["simultaneous"]
        return [pool_curves(each, *band) for each in zip(*found, strict=True)]

    @cached_property
    def _parameters(self) -> dict[str, list[np.ndarray]]:
        each = [dict(fit.posterior.reported()) for fit in self.fits]
        shared = [label for label in each[0] if all(label in own for own in each)]
        return {label: [own[label] for own in each] for label in shared}

    @cached_property
    def _coefficients(self) -> tuple[dict[str, Coefficient], dict[str, str]]:
        each, verdicts = zip(*(fit._coefficients for fit in self.fits), strict=True)
        pooled = {}
        for name, first in each[0].items():
            parts = [own[name] for own in each]
            average = pool_draws([x.average for x in parts])
            by_time = pool_draws([_at_times(x, first.times) for x in parts])
            pooled[name] = first._replace(average=average, by_time=by_time)
        votes = {term: Counter(own.get(term) for own in verdicts) for term in verdicts[0]}
        return pooled, {term: own.most_common(1)[0][0] for term, own in votes.items()}

    def _enough_imputations(self) -> list[Check]:
        shares = {k: missing_information(x) for k, x in self._parameters.items() if "beta" in k}
        if not shares:
            return []
        worst = max(shares, key=shares.__getitem__)
        freedom = min((len(self.fits) - 1) / max(shares[worst], 1e-9) ** 2, 9999)
        advice = (
            f"Missing values give {worst} {shares[worst]:.0%} of its variance. Impute more often."
        )
        return [
            Check.at_least("Degrees of freedom of the pooling", freedom, _LEAST_FREEDOM, advice)
        ]


def _at_times(coefficient: Coefficient, times: np.ndarray) -> np.ndarray:
    """Its draws at another fit's windows."""
    _, average, by_time, own = coefficient
    if not len(own):
        return average[:, None] + 0 * times
    return interpolate(times, own, by_time)


def pool(fits: Iterable[Fit]) -> PooledFit:
    """Join the fits of one model to several imputations of a data set.

    Parameters
    ----------
    fits : sequence of Fit
        Two or more, by one method and with as many draws each. Twenty is usually enough.

    Returns
    -------
    PooledFit
    """
    given = tuple(fits) if isinstance(fits, Iterable) else ()
    if len(given) < 2 or not all(isinstance(each, Fit) for each in given):
        raise ValueError("Give a list of two or more fits, one for each imputation.")
    traits: dict[str, Callable[[Fit], Any]] = {
        "family": lambda fit: type(fit.model),
        "formula": lambda fit: "".join(fit.model.sample.formula.split()),
        "number of subjects": lambda fit: fit.model.sample.outcome.headcount,
        "columns or causes": lambda fit: (fit.model.sample.design.names, *fit.model.causes),
        "additions to the data": lambda fit: tuple(fit.model.sample.needs),
        "priors": lambda fit: repr(fit.model.priors),
        "method": lambda fit: fit.method,
        "number of draws": lambda fit: fit.posterior.count,
    }
    for name, trait in traits.items():
        if len({*map(trait, given)}) > 1:
            raise ValueError(f"These fits differ in their {name}. Fit each imputation alike.")
    return PooledFit(given[0].posterior, given)
