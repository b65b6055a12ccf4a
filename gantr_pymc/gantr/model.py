"""The GANTR model: a regression, a score distribution and a base measure, joined."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.graphs import OverDraws, Parameters, Tensor, as_data, chunks
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.parameters import POSITIVE, Parameter
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.core.priors import Prior, format_numbers
from gantr_pymc.data import Outcome, Rows, Sample, pool_rows
from gantr_pymc.gantr.arrays import BaseMeasure
from gantr_pymc.gantr.grid import interpolate, path_grid
from gantr_pymc.gantr.likelihood import marginal_log_likelihood
from gantr_pymc.gantr.measure import Measure
from gantr_pymc.gantr.node_error import NODE_CHECK, check_nodes
from gantr_pymc.gantr.regression import Regression
from gantr_pymc.gantr.scores import DeltaLogNormal, Score, normal_points
from gantr_pymc.gantr.structure import choose_structure
from gantr_pymc.results.diagnostics import Check

_FIRST_NODES, _MOST_NODES = 32, 512


class GANTR(SurvivalModel):
    """Generalised additive neutral-to-the-right regression.

    S(t | X) = exp(-sum_i f_i(beta, X) mu_i(0, t]), where mu is a compound random measure that the
    likelihood integrates out. By default there are early, middle and late risks, so each
    covariate's effect can change over time. ``strata(g)`` in the formula gives one risk to each
    level of g instead.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
        Never changed.
    risks : int, optional
        The number d of latent risks. One gives proportional hazards.
    base : {"learned", "homogeneous"}
        The base measure: a spline in time, or the paper's kappa(t) = t. With the latter, alpha
        and gamma are fixed unless ``priors`` frees them.
    regression : Regression, optional
        Other functions f_1..f_d.
    score : Score, optional
        The score distribution, by default the delta-LogNormal of Definition 4.
    priors : dict, optional
        Replacements for the priors that printing the model lists. Each is a `Prior`, a
        ``pm.X.dist(...)``, a fixed number, or a dict of these by coefficient. ``beta`` is per
        unit of its covariate and ``gamma`` per unit of time; ``b`` and ``spline`` set scales.
    knots : sequence of float, optional
        The spline's knots, both ends included. By default they follow the event times.
    windows : sequence of float, optional
        The time at which each latent risk peaks. By default they follow the event times.
    nodes : int, optional
        Score nodes in each component, a power of two. By default a fit starts with 32 and takes
        more if its check of their error asks for that.
    weights : str or array_like, optional
        Whole numbers, or the name of a column of them. A row counts as that many repeated rows.
    missing : {"raise", "drop"}
        What to do with rows that lack a covariate.

    Examples
    --------
    >>> import gantr_pymc as gantr
    >>> model = gantr.GANTR("Surv(time, event) ~ arm + karno", gantr.datasets.load("veteran"))
    >>> model.risk_names
    ('early', 'middle', 'late')
    """

    options = ("risks", "base", "regression", "score", "knots", "windows", "nodes")

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame | Sample,
        *,
        risks: int | None = None,
        base: Literal["learned", "homogeneous"] = "learned",
        regression: Regression | None = None,
        score: Score | None = None,
        priors: Mapping[str, Any] | None = None,
        knots: Sequence[float] | None = None,
        windows: Sequence[float] | None = None,
        nodes: int | None = None,
        weights: str | ArrayLike | None = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> None:
        self.risks, self.base, self.regression = risks, base, regression
        self.knots, self.windows = knots, windows
        self.score = score or DeltaLogNormal()
        self.nodes, self.node_count = nodes, _FIRST_NODES if nodes is None else nodes
        normal_points(self.node_count, 1)  # refuses a bad count now, not at the first fit
        self._gamma_given = "gamma" in (priors or {})
        super().__init__(formula, data, priors=priors, weights=weights, missing=missing)

    def default_parameters(self) -> dict[str, Parameter]:
        outcome = self.sample.outcome
        self.structure = choose_structure(
            self.sample, self.risks, self.base, self.regression, self.knots, self.windows
        )
        regression, base = self.structure
        self.risk_names = regression.risks(self.sample)
        effects = regression.parameters(self.sample) | self.score.parameters(self.risk_names)

        # The median survival if the hazard were constant.
        median = np.log(2) * outcome.exposure / outcome.events
        process = {"alpha": Parameter(1.0, POSITIVE), "gamma": Parameter(1 / median, POSITIVE)}
        if self.base == "learned":
            process["alpha"] = Parameter(Prior("LogNormal", mu=3, sigma=3), POSITIVE)
            if not self._gamma_given:
                del process["gamma"]
                prior = Prior("LogNormal", mu=np.log(median), sigma=1.5)
                process["median"] = Parameter(prior, POSITIVE)

        self.reported = (*(name for name in effects if name != "b"), "alpha", "gamma")
        if self.base == "homogeneous":  # nothing orders the latent risks
            self.unidentified = ("b", "b_raw")
        return effects | process | base.parameters()

    def log_likelihood(self, parameters: dict[str, Tensor]) -> Tensor:
        pm.modelcontext(None).add_coord("risk", self.risk_names)
        parameters |= self.structure.regression.declare(parameters, self.sample)
        parameters |= self.structure.base.declare(parameters)
        rates, scores, base = self._ingredients(self.node_count, parameters)
        alpha, outcome = parameters["alpha"], self._pooled[0]
        if "median" in parameters:
            # The prior is on the centre's hazard, so that alpha and delta move without moving it.
            jump = pt.log1p(scores.sum(axis=-1).mean() / alpha)
            gamma = pm.Deterministic("gamma", np.log(2) / (parameters["median"] * jump))
        else:
            gamma = parameters["gamma"]
        return marginal_log_likelihood(
            outcome.time,
            outcome.event,
            rates,
            scores,
            alpha,
            gamma,
            outcome.entry,
            outcome.weights,
            base,
        )

    def rates(self, draws: xr.Dataset, rows: Rows) -> np.ndarray:
        """f_i(beta, X): (sample, subject, risk)."""
        return self._rates(draws, rows.matrix, rows.strata)[0]

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        paths = interpolate(draws["path_time"].to_numpy(), draws["mu"].to_numpy(), times)
        return self.rates(draws, rows) @ -paths.mT

    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
        """One path of mu for each draw (Theorem 1), on a grid."""
        grid = path_grid(self.sample.outcome)
        measure = self.measure(grid)
        paths = (measure.without_data() if prior else measure).paths(draws, grid, rng)
        coords = {"path_time": ("path_point", grid), "risk": list(self.risk_names)}
        return xr.Dataset({"mu": (("sample", "path_point", "risk"), paths)}, coords)

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Corollary 1, averaged over draws: (subject, time)."""
        measure, total = self.measure(times), np.zeros((len(rows), len(times)))
        cells = measure.cells(times)
        for part in chunks(draws.sizes["sample"], len(rows) * len(self.risk_names)):
            some = draws.isel(sample=part)
            for line, rates in zip(measure.lines(some), self.rates(some, rows), strict=True):
                total += measure.mean_survival(line, rates, cells)
        return total / draws.sizes["sample"]

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """A density for an untied event and a probability for a tied one: (sample, row)."""
        return self.measure().leave_one_out(draws)[:, self._pooled[2]]

    def measure(self, extra: ArrayLike = (), nodes: int | None = None) -> Measure:
        """The kernel over the training data, with extra break points or another node count."""
        return Measure(self._pooled[0], partial(self._ingredients, nodes or self.node_count), extra)

    def checks(self, posterior: Posterior) -> list[Check]:
        return [check_nodes(posterior, self.measure(), self.measure(nodes=4 * self.node_count))]

    def refined(self, checks: list[Check]) -> Self | None:
        failed = any(check.name == NODE_CHECK and not check.passed for check in checks)
        if not failed or self.nodes is not None or self.node_count >= _MOST_NODES:
            return None
        finer = self.replace()
        finer.node_count = 4 * self.node_count
        return finer

    def settings(self) -> dict[str, Any]:
        placed = {name: getattr(self.structure.base, name, None) for name in ("knots", "windows")}
        fixed = {name: times.tolist() for name, times in placed.items() if times is not None}
        if self.regression is None and not self.sample.design.strata:
            fixed["risks"] = len(self.risk_names)
        else:
            fixed.pop("windows", None)
        return super().settings() | fixed | {"nodes": self.node_count}

    def describe(self) -> list[str]:
        base, risks = self.structure.base, ", ".join(self.risk_names)
        if hasattr(base, "windows") and len(self.risk_names) > 1:
            risks += f", peaking at {format_numbers(base.windows)}"
        measure: str = self.base
        if hasattr(base, "knots"):
            measure += f", with knots at {format_numbers(base.knots)}"
        lines = [f"Risks: {risks}", f"Base measure: {measure}"]
        if "median" in self.parameters:
            lines.append("gamma = log(2) / (median * log1p(mean total score / alpha))")
        return lines

    @cached_property
    def _pooled(self) -> tuple[Outcome, Rows, np.ndarray]:
        return pool_rows(self.sample)

    @cached_property
    def _rates(self) -> OverDraws:
        rates: Any = self.structure.regression.rates
        return OverDraws(lambda parameters, *rows: [rates(parameters, *rows, self.sample)])

    def _ingredients(
        self, nodes: int, parameters: Parameters
    ) -> tuple[Tensor, Tensor, BaseMeasure]:
        (regression, base), rows = self.structure, self._pooled[1]
        matrix, strata = as_data(rows.matrix, "rows.matrix"), as_data(rows.strata, "rows.strata")
        return (
            regression.rates(parameters, matrix, strata, self.sample),
            self.score.nodes(parameters, len(self.risk_names), nodes),
            partial(base.measure, parameters),
        )
