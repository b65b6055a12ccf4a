"""The GANTR model: a regression, a score distribution and a base measure, joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import chunks, mean_over
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.model import Guidance, Remedies, SurvivalModel
from gantr_pymc.core.multipliers import scale_parameters
from gantr_pymc.core.parameters import Parameter, coefficients
from gantr_pymc.core.priors import Prior, format_numbers
from gantr_pymc.data import Rows
from gantr_pymc.gantr.baseline.profiles import Baseline
from gantr_pymc.gantr.checks import NODE_CHECK, check_collapse, check_nodes
from gantr_pymc.gantr.likelihood.grid import Paths, path_grids
from gantr_pymc.gantr.likelihood.measure import Measure, kernel_tensors
from gantr_pymc.gantr.process import (
    first_stage,
    first_stage_process,
    learned_process,
    pinned_process,
)
from gantr_pymc.gantr.regressions.latent_risks import describe_variation, stated_scales
from gantr_pymc.gantr.regressions.regression import Regression
from gantr_pymc.gantr.scores import DeltaLogNormal, Score, normal_points
from gantr_pymc.gantr.structure import Structure, choose_structure
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.inference.checks import Check

# A learned profile absorbs most of the nodes' error, so it can start with fewer.
_FIRST_NODES, _MOST_NODES = {"learned": 8, "homogeneous": 32}, 512
_SCALES = ("b", "spline", "own_level", "own_shape")
# With more strata, their paths are kept as two sums over the risks. See `Paths`.
_MOST_UNFOLDED = 50


@dataclass(eq=False, repr=False, kw_only=True)
class GANTR(SurvivalModel):
    """Generalised additive neutral-to-the-right regression.

    S(t | X) = exp(-sum_i f_i(beta, X) mu_i(0, t]), where mu is a compound random measure that the
    likelihood integrates out. By default the risks follow one another in time, so that each
    term's effect can change. ``strata(g)`` in the formula gives each level of g its own baseline.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
        The left side may also be ``Causes(time, status, censored=code)`` or
        ``Interval(left, right)``, and the terms may include ``(1 | group)`` and ``offset(x)``.
    data : DataFrame
        Never changed.
    risks : int, optional
        The number d of latent risks. One gives proportional hazards. The default is five to
        seven, by the number of events, and more where an effect turns sharply.
    base : {"learned", "homogeneous"}
        The measure's shape in time: learned, which is the default, or flat as in the paper.
        With the latter, alpha and gamma are fixed unless ``priors`` frees them.
    regression : Regression, optional
        Other functions f_1..f_d: `GroupSlopes`, `Threshold`, `Lagrange` or `Custom`.
    score : Score, optional
        The score distribution, by default the delta-LogNormal of Definition 4.
    priors : dict, optional
        Replacements for the priors that printing the model lists. Each is a `Prior`, a
        ``pm.X.dist(...)``, a fixed number, or a dict of these by coefficient. ``beta`` is per
        unit of its covariate and ``gamma`` per unit of time; ``b`` and ``spline`` set scales.
        ``b`` goes by term: ``{"arm": 1.0, "age": 0}`` lets one effect vary and holds another.
        A prior on ``beta`` holds at all times, unless ``b`` frees its term.
    knots : sequence of float, optional
        Where the baseline may bend, both ends included. At a time that is given twice it may
        jump. By default they follow the events, with more wherever a quick fit is off.
    windows : sequence of float, optional
        The time at which each latent risk peaks. By default they are placed as the knots are.
    nodes : int, optional
        Score nodes in each component, a power of two. By default a fit starts with few, and takes
        more if its check of their error asks for that.
    recipe : {"paper"}, optional
        The inference of the paper's section 5. The measure is homogeneous, delta is uniform, and
        MAP is on the natural scale. Alpha and gamma are fixed at their mode in a model with no
        covariates, and their ``priors`` are for that first stage.
    weights : str or array_like, optional
        Whole numbers, or the name of a column of them. A row counts as that many repeated rows.
    missing : {"raise", "drop"}
        What to do with rows that lack a covariate.
    id : str or False, optional
        The column that tells whose row each is, where subjects have several. False says that
        rows which start where others stop are nevertheless separate people.
    recurrent : bool
        Whether a subject goes on after an event. Each subject then has a random effect.

    Examples
    --------
    >>> model = gantr.GANTR("Surv(time, event) ~ arm + karno", veteran)
    >>> len(model.risk_names)
    6
    """

    risks: int | None = None
    base: Literal["learned", "homogeneous"] | None = None
    regression: Regression | None = None
    score: Score | None = None
    knots: Sequence[float] | None = None
    windows: Sequence[float] | None = None
    nodes: int | None = None
    recipe: Literal["paper"] | None = None

    takes: ClassVar[tuple[str, ...]] = ("offset()", "(1 | group)")

    @classmethod
    def suited_to(cls, outcome: str) -> type:
        from gantr_pymc.gantr import centre

        return centre.Centre if cls is GANTR and outcome == "Interval" else cls

    def __post_init__(self, *data: Any) -> None:
        if self.recipe not in (None, "paper") or (self.recipe and self.base == "learned"):
            raise ValueError('recipe can only be "paper", and that has base="homogeneous".')
        read_choice("base", self._base, *_FIRST_NODES)
        if not isinstance(self._score, Score):
            raise ValueError("score must be such as LogNormalScore(mean, covariance).")
        if self.nodes is not None:
            normal_points(self.nodes, 1)  # refuses a bad count now, not at the first fit
        super().__post_init__(*data)
        self._bound = self._bind_departures()
        if self.recipe:
            process = {name: self.parameters[name] for name in ("alpha", "gamma")}
            self.parameters |= first_stage(self.sample.pooled.outcome, process)

    @cached_property
    def structure(self) -> Structure:
        """The regression and the profile that the options and the data resolve to."""
        risks = self.risks
        chosen = self.regression or self.sample.design.strata or self.windows is not None
        if risks is None and not chosen:
            risks = self._score.size
        options = risks, self._base, self.regression, self.knots, self.windows
        return self.sample.resolved.get("structure") or choose_structure(self.sample, *options)

    @cached_property
    def risk_names(self) -> tuple[str, ...]:
        """A name for each of the d latent risks."""
        return self.structure.regression.risks(self.sample)

    @property
    def node_count(self) -> int:
        """The number M of score nodes in each component."""
        return self.nodes or _FIRST_NODES[self._base]

    def default_parameters(self) -> dict[str, Parameter]:
        outcome, scores = self.sample.outcome, self._score.parameters(self.risk_names)
        if self._base == "learned":
            process = learned_process(outcome, "gamma" in self.priors)
        else:
            process = first_stage_process(outcome) if self.recipe else pinned_process(outcome)
        if self.recipe and "delta" in scores:
            scores["delta"] = replace(scores["delta"], prior=Prior("Uniform", lower=0, upper=1))

        own = process | self.structure.profile.parameters()
        taken = {*own, "gamma", "log_alpha", "mu"}
        for part, names in {"score": scores, "regression": self._effects}.items():
            if clashes := sorted(names.keys() & taken):
                raise ValueError(
                    f"The model already has {clashes}. Rename the {part}'s parameters."
                )
            taken |= names.keys()
        return self._effects | scores | own

    @cached_property
    def reported(self) -> tuple[str, ...]:
        """The regression's parameters, delta, the scores' own if they are free, alpha, gamma."""
        scores = self._score.parameters(self.risk_names)
        shown = [name for name in scores if name == "delta" or not self.parameters[name].is_fixed]
        # Its draws span orders of magnitude, and ArviZ keeps the name alpha for a power.
        alpha = "alpha" if self.parameters["alpha"].is_fixed else "log_alpha"
        return (*self._reported_effects, *shown, alpha, "gamma")

    @cached_property
    def unidentified(self) -> tuple[str, ...]:
        """The departures, where nothing orders the latent risks."""
        return ("b", "b_raw", "b_raw_reference") if self._base == "homogeneous" else ()

    def log_likelihood(self, variables: dict[str, Tensor]) -> Tensor:
        variables |= self._declare_structure(variables)
        if "log_alpha" in self.reported:
            pm.Deterministic("log_alpha", pt.log(variables["alpha"]))
        if "median" in self.parameters:
            pm.Deterministic("gamma", self._ingredients(self.node_count, variables)[-1])
        return self.measure().potential(variables)

    def rates(self, draws: xr.Dataset, rows: Rows) -> np.ndarray:
        """f_i(beta, X), without offsets and random effects: (draws, subject, risk)."""
        return self._rates(draws, rows.matrix, rows.strata)[0]

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        rates, paths = self.rates(draws, rows), self._paths_at(draws, times)
        if self.structure.measures == 1:
            return rates @ -paths(np.zeros(1, int))[:, 0].mT
        found, served = np.empty((*rates.shape[:2], len(times))), self.by_measure(rows)
        strata, risks = np.array([*served]), rates.shape[2]
        for part in chunks(len(strata), 4 * len(rates) * (len(times) + risks) * risks):
            for stratum, path in zip(strata[part], paths(strata[part]).swapaxes(0, 1), strict=True):
                found[:, served[stratum]] = rates[:, served[stratum]] @ path.mT
        return np.negative(found, out=found)

    @interruptible()
    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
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

    @interruptible()
    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Corollary 1, averaged over draws: (subject, time)."""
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

    @interruptible()
    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """A density for an untied event and a probability for a tied one: (draws, row)."""
        return self.measure().leave_one_out(draws)[:, self.sample.pooled.inverse]

    def measure(self, extra: ArrayLike = (), nodes: int | None = None) -> Measure:
        """The kernel over the training data, with extra break points or another node count."""
        extras = [np.asarray(extra, float)] * self.structure.measures
        return self._measure(extras, nodes)

    def by_measure(self, rows: Rows) -> dict[int, np.ndarray]:
        """The positions of the rows under each measure that serves any of them."""
        owner = pd.Series(rows.strata * (self.structure.measures > 1))
        return owner.groupby(owner).indices

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        peaks = np.array(self.structure.profile.placement().get("windows", []))
        if self.regression is not None or (len(peaks) == 0 and "b" in self.parameters):
            return {}  # the risks are not in order of time
        return describe_variation(draws, self.sample.design, peaks)

    def guidance(self) -> Guidance:
        regression = self.structure.regression
        cuts = regression.cut_points(self.sample)
        cuts = {name: values for name, values in cuts.items() if not self.parameters[name].is_fixed}
        search = {"starts": 48, "jitter": 3.0, "hessian_step": 0.2} if regression.rugged else {}
        counts = [] if self.nodes else [self.node_count * 4**step for step in (1, 2, 3)]
        return Guidance(
            nuts={"target_accept": 0.98} if regression.rugged else {},
            mode={"jacobian": not self.recipe, **search},
            objection="It can search one cut point only. Use NUTS." if len(cuts) > 1 else None,
            cuts=cuts,
            retries={NODE_CHECK: [{"nodes": n} for n in counts if n < 4 * _MOST_NODES]},
            remedies=self._remedies(),
            peaked=all(each.is_fixed for name, each in self.parameters.items() if name in _SCALES),
        )

    def checks(self, posterior: Draws) -> list[Check]:
        draws, measure = posterior.thinned(200), self.measure()
        curves = self.survival(draws, *self.sample.probe)
        checks = [check_nodes(draws, curves, measure, self.measure(nodes=4 * self.node_count))]
        if self._base == "homogeneous" and not self.parameters["alpha"].is_fixed:
            checks.append(check_collapse(posterior.thinned(20), measure))
        return checks

    def settings(self) -> dict[str, Any]:
        resolved = {"base": self._base, "score": self._score, "nodes": self.node_count}
        return super().settings() | resolved | {"structure": self.structure}

    def describe(self) -> list[str]:
        placement = self.structure.profile.placement()
        lines = [f"Risks: {', '.join(self.risk_names)}", f"Base measure: {self._base}"]
        lines += [f"  {name} at {format_numbers(times)}" for name, times in placement.items()]
        if self.structure.measures > 1:
            lines.append(f"Strata: {self.structure.measures}, each with a measure of its own")
        if self.recipe:
            lines.append("Recipe: the paper's, with alpha and gamma fixed before the fit")
        if "median" in self.parameters:
            lines.append("gamma = log(2) / (median * log1p(mean score / alpha))")
        return lines

    @property
    def _base(self) -> str:
        return self.base or ("homogeneous" if self.recipe else "learned")

    @property
    def _score(self) -> Score:
        return self.score or DeltaLogNormal()

    @property
    def _paired(self) -> bool:
        return self.structure.paired and isinstance(self._score, DeltaLogNormal)

    @cached_property
    def _effects(self) -> dict[str, Parameter]:
        effects = self.structure.regression.parameters(self.sample)
        if self.structure.sizes is None:
            return effects
        return effects | coefficients(self.sample.design, self.structure.sizes)

    def _bind_departures(self) -> np.ndarray:
        """Hold ``b`` within a user's prior on ``beta`` unless they give it, and say where."""
        design = self.sample.design
        bound = np.zeros(len(design.coding.labels), bool)
        if "beta" not in self.priors or getattr(self.structure.regression, "shapes", None) is None:
            return bound
        b, beta = self.parameters["b"], self.parameters["beta"]
        # A saved model keeps the scales that it had with this prior.
        kept = self.sample.resolved.get("priors", {}).get("beta") == beta.to_json(whole=True)
        for label, scale in stated_scales(design, beta).items():
            usual: Any = b.entries()[label] if b.coords else b.prior
            if label not in b.stated and scale <= usual and not (kept and scale < usual):
                self.parameters["b"] = self.parameters["b"].with_default("b", {label: scale})
                bound[design.coding.labels.index(label)] = True
        return bound

    @property
    def _reported_effects(self) -> tuple[str, ...]:
        effects = [name for name, each in self._effects.items() if each.variable is None]
        scales = scale_parameters(self.sample.design)
        return (*self.structure.regression.derived, *effects, *scales)

    def _declare_structure(self, variables: Variables) -> dict[str, Tensor]:
        model = pm.modelcontext(None)
        model.add_coord("risk", self.risk_names)
        if self.structure.measures > 1:
            model.add_coord("stratum", self.sample.design.strata)
        declared = self.structure.regression.declare(
            {**variables, "b_bound": as_data(self._bound)}, self.sample
        )
        return declared | self.structure.profile.declare(variables)

    def _paths_at(self, draws: xr.Dataset, times: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from measures' positions to their mu(0, t]: (draws, measure, time, risk)."""
        mu, grid, owner = (draws[name].to_numpy() for name in ("mu", "path_time", "path_stratum"))
        profile = cast(Baseline, self.structure.profile)
        openings = profile.openings() if "parity" in draws.dims else None
        return partial(Paths(mu, grid, owner, openings).at, times)

    def _remedies(self) -> Remedies:
        if self._base == "homogeneous":
            learn = 'Use base="learned", with no recipe=, in place of the homogeneous measure.'
            return Remedies(learn, learn, learn)
        level, baseline = Remedies.level, "Give knots= with more of them around that time."
        if self.knots is not None:
            baseline = "Leave out knots=, or add some around that time."
        if "alpha" in self.reported:
            level = "Leave alpha out of priors=: a small one suits only heavily tied times."
            baseline += " Or leave alpha out of priors=."
        varying = (
            "Use more risks= or windows=, give that term a larger b in priors=, "
            "or put it in strata()."
        )
        if self.regression is not None:
            varying = "Leave out regression=, or give it a risk for that effect."
        return Remedies(level, baseline, varying)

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

    @cached_property
    def _rates(self) -> OverDraws:
        rates: Any = self.structure.regression.rates
        return OverDraws(lambda variables, *rows: [rates(variables, *rows, self.sample)])

    def _training_rates(self, variables: Variables) -> Tensor:
        rows = self.sample.pooled.rows
        matrix, strata = as_data(rows.matrix, "rows.matrix"), as_data(rows.strata, "rows.strata")
        rates = self.structure.regression.rates(variables, matrix, strata, self.sample)
        return rates if rows.is_plain else (rates.T * pt.exp(self.shifts(variables))).T

    def _ingredients(self, nodes: int, variables: Variables) -> tuple[Tensor, ...]:
        structure, risks = self.structure, len(self.risk_names)
        rates = self._training_rates(variables)
        scores = self._score.nodes(variables, 2 if self._paired else risks, nodes)
        if "median" in self.parameters:
            # The prior is on the centre's hazard, so that alpha and delta move without moving it.
            jump = pt.log1p(scores.mean() / variables["alpha"])
            gamma = np.log(2) / (variables["median"] * jump)
        else:
            gamma = variables["gamma"]
        return rates, scores, structure.profile.values(variables, risks, structure.measures), gamma
