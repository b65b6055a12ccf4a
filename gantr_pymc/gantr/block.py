"""GANTR's default baseline as one block of a user's own PyMC model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace

from gantr_pymc.backend.graphs import Tensor, Variables, building
from gantr_pymc.core.model import Remedies
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Sample
from gantr_pymc.data.columns import Frame
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.regressions.custom import design_columns
from gantr_pymc.gantr.regressions.regression import Regression

_NO_COPY = "A BaselineHazard is part of your own PyMC model, so it cannot be {}. "


@dataclass(frozen=True, eq=False)
class _OwnRisk(Regression):
    """f(x) = exp(log_risk(x)), where that reads variables of the enclosing ``model``."""

    log_risk: Callable[[Mapping[str, Tensor]], Tensor]
    model: pm.Model

    def risks(self, sample: Sample) -> tuple[str, ...]:
        return ("all",)

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        return {}

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        known = len(self.model.free_RVs)
        logs = pt.as_tensor(self.log_risk(design_columns(matrix, strata, sample)))
        if len(self.model.free_RVs) > known or logs.ndim > 1:
            raise ValueError(
                "log_risk must give one number for each row, from variables that were declared "
                "before it."
            )
        # The function is called again for each prediction, and must then read that fit's draws.
        drawn = {
            each: each.type.filter_variable(variables[each.name].astype(each.dtype))
            for each in self.model.free_RVs
            if each.name in variables and variables[each.name] is not each
        }
        logs = clone_replace(logs, drawn) if drawn else logs
        return pt.exp(logs + pt.zeros(matrix.shape[0]))[:, None]


class BaselineHazard(GANTR):
    """The default baseline and its likelihood, added to the ``pm.Model`` that is open.

    S(t | x) = exp(-exp(log_risk(x)) mu(0, t]). You write the log relative risk from variables of
    your own, and the block brings the measure mu with its priors. After sampling, `fit_from` gives
    a `Fit` whose curves have honest bands, with every estimand, plot and check.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``. The terms only name the columns that ``log_risk`` reads.
    data : DataFrame
    log_risk : callable
        Takes a dict of the design's columns, as `Custom` does, and gives a tensor with one value
        for each row. Keep it near zero for a typical subject. It is called again for new rows.
    **options
        ``priors``, ``knots``, ``nodes``, ``weights`` and ``missing``, as for `GANTR`.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     slope = pm.Normal("slope", 0, 0.05)
    ...     def log_risk(columns):
    ...         return slope * (columns["karno"] - 60)
    ...     block = gantr.BaselineHazard("Surv(time, event) ~ karno", veteran, log_risk)
    >>> [each.name for each in model.free_RVs]
    ['slope', 'alpha', 'median', 'spline_power', 'spline_steps']
    """

    @building()
    def __init__(
        self,
        formula: str,
        data: Frame,
        log_risk: Callable[[Mapping[str, Tensor]], Tensor],
        **options: Any,
    ) -> None:
        self.pymc_model = pm.modelcontext(None)
        super().__init__(formula, data, regression=_OwnRisk(log_risk, self.pymc_model), **options)
        if self.sample.design.strata:
            raise ValueError("BaselineHazard has one baseline, so it does not take strata().")
        own = [*self.pymc_model.unobserved_RVs]
        self.reported = (*(each.name for each in own), *self.reported)
        self._declare()

    def replace(self, **changes: Any) -> Self:
        """Refused: the rest of the model is in your code."""
        raise ValueError(_NO_COPY.format("refitted in another form") + "Build that model yourself.")

    def settings(self) -> dict[str, Any]:
        """Refused: the rest of the model is in your code."""
        raise ValueError(_NO_COPY.format("saved") + "Save the result of pm.sample with to_netcdf.")

    def _remedies(self) -> Remedies:
        varying = "Its hazards are proportional. Use GANTR, or marginal_log_likelihood."
        return replace(super()._remedies(), varying=varying)
