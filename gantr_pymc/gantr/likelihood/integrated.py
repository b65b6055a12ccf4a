"""GANTR's likelihood for known times: Proposition 1, in which the measure is integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import mean_over, thin
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Rows
from gantr_pymc.gantr.baseline.profiles import Baseline
from gantr_pymc.gantr.likelihood.checks import NODE_CHECK, check_collapse, check_nodes
from gantr_pymc.gantr.likelihood.contract import Likelihood, PathsAt
from gantr_pymc.gantr.likelihood.grid import Paths, path_grids
from gantr_pymc.gantr.likelihood.measure import Measure, kernel_tensors
from gantr_pymc.gantr.likelihood.process import first_stage_process, learned_process, pinned_process
from gantr_pymc.gantr.scores import DeltaLogNormal, Score
from gantr_pymc.inference.checks import Check

# A learned profile absorbs most of the nodes' error, so it can start with fewer.
_FIRST_NODES, _MOST_NODES = {"learned": 8, "homogeneous": 32}, 512
# With more strata, their paths are kept as two sums over the risks. See `Paths`.
_MOST_UNFOLDED = 50


@dataclass(eq=False)
class MarginalLikelihood(Likelihood):
    """Proposition 1, with Corollary 1 for mean curves and Theorem 1 for paths.

    Attributes
    ----------
    score, base, nodes, recipe
        As in `GANTR`.
    by_median : bool
        Whether gamma follows from the centre's median, and has no prior of its own.
    """

    score: Score
    base: str
    nodes: int | None
    recipe: str | None
    by_median: bool

    @property
    def node_count(self) -> int:
        """The number M of score nodes in each component."""
        return self.nodes or _FIRST_NODES[self.base]

    def parameters(self, effects: Mapping[str, Parameter]) -> dict[str, Parameter]:
        outcome, scores = self.sample.outcome, self.score.parameters(self.risk_names)
        if self.base == "learned":
            process = learned_process(outcome, gamma_given=not self.by_median)
        else:
            process = first_stage_process(outcome) if self.recipe else pinned_process(outcome)
        if self.recipe and "delta" in scores:
            scores["delta"] = replace(scores["delta"], prior=Prior("Uniform", lower=0, upper=1))

        own = process | self.structure.profile.parameters()
        taken = {*own, "gamma", "log_alpha", "mu"}
        for part, names in {"score": scores, "regression": effects}.items():
            if clashes := sorted(names.keys() & taken):
                raise ValueError(
                    f"The model already has {clashes}. Rename the {part}'s parameters."
                )
            taken |= names.keys()
        return scores | own

    def reported(self, parameters: Mapping[str, Parameter]) -> tuple[str, ...]:
        """Delta, the scores' own if they are free, alpha and gamma."""
        scores = self.score.parameters(self.risk_names)
        shown = [name for name in scores if name == "delta" or not parameters[name].is_fixed]
        # Its draws span orders of magnitude, and ArviZ keeps the name alpha for a power.
        return (*shown, "alpha" if parameters["alpha"].is_fixed else "log_alpha", "gamma")

    def potential(self, variables: Variables, reported: tuple[str, ...]) -> Tensor:
        if "log_alpha" in reported:
            pm.Deterministic("log_alpha", pt.log(variables["alpha"]))
        if self.by_median:
            pm.Deterministic("gamma", self._ingredients(self.node_count, variables)[-1])
        return self.measure().potential(variables)

    def paths_at(self, draws: xr.Dataset, times: np.ndarray) -> PathsAt:
        mu, grid, owner = (draws[name].to_numpy() for name in ("mu", "path_time", "path_stratum"))
        profile = cast(Baseline, self.structure.profile)
        openings = profile.openings() if "parity" in draws.dims else None
        return partial(Paths(mu, grid, owner, openings).at, times)

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """A density for an untied event, and a probability for a tied one."""
        return self.measure().leave_one_out(draws)

    def describe(self) -> list[str]:
        lines = []
        if self.recipe:
            lines.append("Recipe: the paper's, with alpha and gamma fixed before the fit")
        if self.by_median:
            lines.append("gamma = log(2) / (median * log1p(mean score / alpha))")
        return lines

    def latent_draws(self, draws: xr.Dataset, rng: np.random.Generator, prior: bool) -> xr.Dataset:
        """One path of mu for each draw (Theorem 1), on a grid, for one stratum after another."""
        grids = path_grids(self.sample.pooled.outcome, self._served, self.structure.profile)
        measure = self._measure(grids)
        folded = self.structure.paired and len(grids) > _MOST_UNFOLDED
        dim, labels = ("parity", ("even", "odd")) if folded else ("risk", self.risk_names)
        paths = (measure.without_data() if prior else measure).paths(draws, grids, rng, len(labels))
        owner = np.arange(len(grids)).repeat([len(grid) for grid in grids])
        points = {"path_time": np.concatenate(grids), "path_stratum": owner}
        coords = {name: ("path_point", values) for name, values in points.items()}
        mu = {"mu": (("sample", "path_point", dim), paths)}
        return xr.Dataset(mu, coords | {dim: list(labels)})

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Corollary 1, averaged over draws."""
        measure = self.measure(times)
        groups = [(at, own, measure.cells(times, at)) for at, own in self.by_measure(rows).items()]

        def total(part: slice) -> np.ndarray:
            some, found = draws.isel(sample=part), np.zeros((len(times), len(rows)))
            for line, rates in zip(measure.lines(some), self.rates(some, rows), strict=True):
                for at, own, cells in groups:
                    found[:, own if len(groups) > 1 else slice(None)] += measure.mean_survival(
                        measure.stretch(line, at), rates[own], cells
                    )
            return found.T

        return mean_over(total, draws.sizes["sample"], 16 * (len(rows) + len(self.sample.rows)))

    def checks(self, draws: xr.Dataset, curves: np.ndarray, alpha_is_free: bool) -> list[Check]:
        measure = self.measure()
        checks = [check_nodes(draws, curves, measure, self.measure(nodes=4 * self.node_count))]
        if self.base == "homogeneous" and alpha_is_free:
            few = draws.isel(sample=thin(draws.sizes["sample"], 20))
            checks.append(check_collapse(few, measure))
        return checks

    def retries(self) -> dict[str, list[dict[str, Any]]]:
        counts = [] if self.nodes else [self.node_count * 4**step for step in (1, 2, 3)]
        return {NODE_CHECK: [{"nodes": count} for count in counts if count < 4 * _MOST_NODES]}

    def settings(self) -> dict[str, Any]:
        return {"score": self.score, "nodes": self.node_count}

    def measure(self, extra: ArrayLike = (), nodes: int | None = None) -> Measure:
        """The kernel over the training data, with extra break points or another node count."""
        return self._measure([np.asarray(extra, float)] * self.structure.measures, nodes)

    @cached_property
    def _served(self) -> list[np.ndarray]:
        """The pooled rows under each measure. A fold may leave a stratum with none."""
        found = self.by_measure(self.sample.pooled.rows)
        return [found.get(at, np.empty(0, int)) for at in range(self.structure.measures)]

    def _measure(self, extras: list[np.ndarray], nodes: int | None = None) -> Measure:
        evaluate = self._evaluator(nodes) if nodes else self._usual_evaluator
        outcome, profile = self.sample.pooled.outcome, self.structure.profile
        return Measure(outcome, self._served, evaluate, profile, extras)

    def _evaluator(self, nodes: int) -> OverDraws:
        return OverDraws(partial(kernel_tensors, partial(self._ingredients, nodes)))

    @cached_property
    def _usual_evaluator(self) -> OverDraws:
        """Building one takes longer than most of its uses."""
        return self._evaluator(self.node_count)

    def _ingredients(self, nodes: int, variables: Variables) -> tuple[Tensor, ...]:
        structure, risks = self.structure, len(self.risk_names)
        paired = structure.paired and isinstance(self.score, DeltaLogNormal)
        rates = self.training_rates(variables)
        scores = self.score.nodes(variables, 2 if paired else risks, nodes)
        if self.by_median:
            # The prior is on the centre's hazard, so that alpha and delta move without moving it.
            jump = pt.log1p(scores.mean() / variables["alpha"])
            gamma = np.log(2) / (variables["median"] * jump)
        else:
            gamma = variables["gamma"]
        return rates, scores, structure.profile.values(variables, risks, structure.measures), gamma
