"""The mixture cure model of Berkson and Gage (1952), on GANTR's centre.

A share p(x) of subjects has no excess hazard, and logit p is linear in the terms of ``cure``. With
H the cumulative hazard of the others, net survival is p + (1 - p) exp(-H). Offsets and random
effects raise that to a power, as they do any curve.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import cast

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Design, Rows
from gantr_pymc.gantr.likelihood.centre import CentreLikelihood, Hazards
from gantr_pymc.inference.checks import Check

NAME = "Uncured who outlast follow-up"
# Beyond this share, a cured patient cannot be told from one whose event is yet to come.
_MOST_LEFT = 0.1


class CureLikelihood(CentreLikelihood):
    """``cure_logit`` is logit p at the mean covariates, and ``cure_beta`` has log odds ratios."""

    @property
    def _design(self) -> Design:
        return cast(Design, self.sample.design.cure)

    def parameters(self, effects: Mapping[str, Parameter]) -> dict[str, Parameter]:
        found = {"cure_logit": Parameter(Prior("Logistic", mu=0, s=1))}  # p is uniform
        if names := self._design.names:
            # As for a hazard ratio, on a scale on which effects are about half as large again.
            prior = Prior("Normal", mu=0, sigma=(0.75 / self._design.scale).tolist())
            found["cure_beta"] = Parameter(prior, coords={"cure_covariate": names})
        return super().parameters(effects) | found

    def reported(self, parameters: Mapping[str, Parameter]) -> tuple[str, ...]:
        """The level of the baseline, and the parameters of the cured share."""
        return *super().reported(parameters), *(
            x for x in ("cure_logit", "cure_beta") if x in parameters
        )

    def describe(self) -> list[str]:
        return [*super().describe(), "The hazard ratios are those among the uncured."]

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        logits = self._drawn_logits(draws, np.asarray(rows.cure))[0][..., None]
        logs = super().log_survival(draws, rows, times)
        return np.logaddexp(logits, logs) - np.logaddexp(logits, 0)

    def checks(self, draws: xr.Dataset, curves: np.ndarray, alpha_is_free: bool) -> list[Check]:
        """Maller and Zhou's sufficient follow-up: by its end, few of the uncured may be left."""
        sample = self.sample
        end = max(each.outcome.end for each in (sample, *sample.outside.values()))
        left = np.exp(super().log_survival(draws, sample.probe[0], np.array([end])))
        advice = (
            "Follow-up is too short to tell the cured from those whose event is yet to come, so "
            "the cured share rests on the prior. Leave out cure=, or add external= counts."
        )
        return [Check.at_most(NAME, np.median(left.mean(axis=1)), _MOST_LEFT, advice)]

    def _logits(self, variables: Variables, matrix: Tensor) -> list[Tensor]:
        if "cure_beta" not in variables:
            return [variables["cure_logit"] + 0 * matrix.sum(axis=1)]
        centred = matrix - as_data(self._design.center)
        return [variables["cure_logit"] + (centred * variables["cure_beta"]).sum(axis=1)]

    @cached_property
    def _drawn_logits(self) -> OverDraws:
        return OverDraws(self._logits)

    def _net(self, variables: Variables, hazards: Hazards) -> Hazards:
        [logits] = self._logits(variables, as_data(self.sample.pooled.rows.cure, "rows.cure"))
        entered, reached, rise = hazards
        uncured = pt.sigmoid(-logits - reached)
        rise = pt.where(as_data(self._exact), uncured * rise, -pt.log1p(uncured * pt.expm1(-rise)))
        return -pt.softplus(-logits - entered), -pt.softplus(-logits - reached), rise
