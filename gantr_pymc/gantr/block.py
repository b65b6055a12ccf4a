"""GANTR's default baseline as one block of a user's own PyMC model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace, graph_replace

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, Variables, building
from gantr_pymc.backend.pymc_models import typical_value
from gantr_pymc.core.model import READING, Remedies
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Sample, read_sample
from gantr_pymc.data.columns import Frame
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.regressions.custom import design_columns
from gantr_pymc.gantr.regressions.regression import Regression
from gantr_pymc.inference.adopting import add_fingerprint


@dataclass(frozen=True, eq=False)
class _OwnRisk(Regression):
    """f(x) = exp(logs), a graph of the design ``matrix`` and the enclosing model's ``inputs``."""

    logs: Tensor
    matrix: Tensor
    inputs: tuple[Tensor, ...]

    @classmethod
    def traced(cls, log_risk: Callable[..., Tensor], sample: Sample) -> Self:
        """Call the function once. Later, the names that it reads may stand for other things."""
        model, matrix = pm.modelcontext(None), pt.dmatrix()
        logs = pt.as_tensor(log_risk(design_columns(matrix, None, sample)))
        if logs.ndim > 1:
            raise ValueError("log_risk must give one number for each row.")
        found = cls(logs + pt.zeros(matrix.shape[0]), matrix, (*model.free_RVs, *model.data_vars))
        trial = {x.name: pt.full_like(typical_value(x), 0.7) for x in model.free_RVs}
        rows = sample.rows.matrix
        together, *alone = (
            found.rates(trial, pt.as_tensor(each), None, sample).eval(mode=NUMPY_MODE)
            for each in (rows, rows[:1], rows[-1:])
        )
        if not np.allclose(together[[0, -1]], np.vstack(alone), equal_nan=True):
            raise ValueError(
                "log_risk must give each row a value from its own columns alone, or predictions "
                "would depend on the other rows. Centre a column on a number, not on its mean()."
            )
        return found

    def risks(self, sample: Sample) -> tuple[str, ...]:
        return ("all",)

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        return {}

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        logs = graph_replace(self.logs, {self.matrix: matrix})
        # Within the model, its variables stand for themselves. A fit gives their draws instead.
        drawn = {
            each: each.type.filter_variable(variables[each.name].astype(each.dtype))
            for each in self.inputs
            if each.name in variables
        }
        return pt.exp(clone_replace(logs, drawn) if drawn else logs)[:, None]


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
        for each row. That value depends on the row alone, and is near zero for a typical subject.
    **options
        ``priors``, ``knots``, ``nodes``, ``weights``, ``missing`` and ``id``, as for `GANTR`.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     slope = pm.Normal("slope", 0, 0.05)
    ...     def log_risk(columns):
    ...         return slope * (columns["karno"] - 60)
    ...     block = gantr.BaselineHazard("Surv(time, event) ~ karno", veteran, log_risk)
    >>> [each.name for each in model.free_RVs]
    ['slope', 'alpha', 'median', 'spline_power', 'spline_steps', 'spline_future']
    """

    takes = ("offset()", "(1 | group)")
    self_contained = False

    @building()
    def __init__(
        self,
        formula: str,
        data: Frame,
        log_risk: Callable[[Mapping[str, Tensor]], Tensor],
        **options: Any,
    ) -> None:
        self.pymc_model = pm.modelcontext(None)
        if self.pymc_model.name or "spline_steps" in self.pymc_model.named_vars:
            raise ValueError("A model has room for one BaselineHazard, outside any named submodel.")
        reading = {name: options.pop(name) for name in READING if name in options}
        sample = read_sample(formula, data, **reading)
        if sample.design.strata:
            raise ValueError("BaselineHazard has one baseline, so it does not take strata().")
        if sample.outcome.causes:
            raise ValueError(
                "BaselineHazard has one baseline, and no Causes(), States() or terminal=."
            )
        super().__init__(formula, sample, regression=_OwnRisk.traced(log_risk, sample), **options)
        own = [*self.pymc_model.unobserved_RVs]
        self.reported = (*(each.name for each in own), *self.reported)
        add_fingerprint(self.add_to_model())

    def _remedies(self) -> Remedies:
        varying = "Its hazards are proportional. Use GANTR, or marginal_log_likelihood."
        return replace(super()._remedies(), varying=varying)
