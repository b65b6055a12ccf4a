"""One covariate's hazard ratio, with the other covariates held fixed."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.data import Outcome, Sample, event_quantiles
from gantr_pymc.data.labels import find_levels
from gantr_pymc.guards.limits import refuse_over
from gantr_pymc.guards.messages import listing
from gantr_pymc.results.estimand.cohorts import systematic_picks
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.estimating import About, labelled
from gantr_pymc.results.estimand.numeric_grids import NumericGrid
from gantr_pymc.results.estimand.populations import warn_of_products
from gantr_pymc.results.questions.reading import Questions

# Subjects' ratios differ only through interactions and changes in time, so a sample serves.
_SUBJECTS, _WITH_INTERACTION = 64, 200
_USUAL_VALUES, _MOST_LEVELS, _MOST_VALUES = 41, 8, 1000


class EffectQuestions(Questions):
    """The estimand that a Cox model's term plot shows."""

    def effect(
        self,
        covariate: str,
        values: ArrayLike | None = None,
        *,
        reference: Any = None,
        during: tuple[float, float] | None = None,
        cause: Hashable = None,
    ) -> Estimand:
        """The hazard ratio at each value of a covariate, which plots as a curve with a rug.

        For a subject with other covariates z it is H(value, z) / H(reference, z), where H is the
        hazard summed over a span of time. The result is its geometric mean over the training
        subjects. With proportional hazards and no interaction that is exp(f(value) - f(reference)),
        as in a Cox model. For the ratio of two populations' hazards, use `hazard_ratio`.

        Parameters
        ----------
        covariate : str
            A column of the data.
        values : array_like, optional
            By default 41 from its 1st to its 99th percentile, or its levels if they are few.
        reference : optional
            The value whose ratio is one. By default the median, or the first level.
        during : (float, float), optional
            The span. By default it holds the first 95% of the events.
        cause : label, optional
            One of several causes or transitions. The span is on its own clock.

        Returns
        -------
        Estimand

        Examples
        --------
        >>> fit.effect("karno", [40, 80], reference=60).summary()["estimate"].round(1).tolist()
        [1.4, 0.8]
        """
        sample, (at, of) = self.model.sample, self._which_hazard(cause)
        part, values = self.model.parts[at], _read_values(sample, covariate, values)
        reference = usual_reference(sample, covariate) if reference is None else reference
        warn_of_products(sample, [covariate])
        span = _read_span(part.sample.outcome, during)
        frame = part.sample.frame[[*sample.design.inputs]]
        picks = np.argsort(part.sample.pooled.inverse, kind="stable")
        outcome = part.sample.outcome
        weights = (part.sample.counts * outcome.weights / outcome.counts)[picks]
        crossed = any(covariate in each and len(each) > 1 for each in sample.design.reads.values())
        size = _WITH_INTERACTION if crossed else _SUBJECTS
        size = min(int(part.sample.counts.sum()), size) if outcome.repeats is None else size
        picks = picks[systematic_picks(weights, size)]
        picks, shares = np.unique(picks, return_counts=True)
        frame = frame.iloc[np.tile(picks, len(values) + 1)].copy()
        frame[covariate] = pd.Series([*values, reference]).repeat(len(picks)).to_numpy()
        rows = replace(sample.design.encode(frame), groups=None, loadings=None)
        rows = part.sample.design.narrow(rows)

        def log_hazards(draws: xr.Dataset) -> np.ndarray:
            logs = part.given_groups(self.posterior.of_part(draws, at), rows, span)
            rises = logs[..., 0] * (span[0] > 0) - logs[..., 1]
            return np.log(rises).reshape(len(logs), -1, len(picks)) @ (shares / shares.sum())

        with np.errstate(all="ignore"):
            logs = self.posterior.by_draws(log_hazards, len(rows) // 8, 2)
            ratios = np.exp(logs[:, :-1] - logs[:, -1:])[..., None]
        ratios[:, [each == reference for each in values]] = 1
        shown = f"{reference:g}" if isinstance(reference, float) else reference
        title = f"Hazard ratio{of} against {covariate} = {shown}, from {span[0]:g} to {span[1]:g}"
        groups, source = pd.Index(values, name=covariate), Block(ratios, ratios, None).take
        estimand = labelled(self.posterior, About("effect", title), groups, source)
        grid = NumericGrid.find(groups.to_frame(), sample.frame)
        return replace(estimand, skewed=True, null=1.0, grid=grid)


def _read_values(sample: Sample, name: str, values: Any) -> list[Any]:
    if name not in sample.design.inputs:
        known = listing(sample.design.inputs, 40) or "it has none"
        raise ValueError(f"{name!r} is not among the model's covariates: {known}.")
    if values is None and _is_continuous(column := sample.seen(name)):
        low, high = column.astype(float).quantile([0.01, 0.99])
        return np.linspace(low, high, _USUAL_VALUES).tolist()
    values = find_levels(sample.seen(name)) if values is None else values
    values = list(values) if pd.api.types.is_list_like(values) else [values]
    refuse_over(len(values), _MOST_VALUES, "values", "Give fewer.")
    if len(set(values)) < max(len(values), 1):
        raise ValueError(f"Give one or more different values of {name!r}, not {values}.")
    return values


def _is_continuous(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > _MOST_LEVELS


def usual_reference(sample: Sample, name: str) -> Any:
    """A covariate's median, or its first level."""
    if not _is_continuous(column := sample.frame[name]):
        return find_levels(sample.seen(name))[0]
    values = column.to_numpy(float)
    return float(np.quantile(values, 0.5, weights=sample.counts, method="inverted_cdf"))


def _read_span(outcome: Outcome, during: tuple[float, float] | None) -> np.ndarray:
    if during is None:
        last = event_quantiles(outcome, [0.95]).item()
        return np.array([outcome.origin, last if last > outcome.origin else outcome.end])
    if len(span := outcome.query(during)) != 2 or span[0] >= span[1]:
        raise ValueError(f"during must be a start and a later end, not {during}.")
    return span
