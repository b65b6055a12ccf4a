"""The GANTR model: a regression, a score distribution and a base measure, joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import pymc as pm
import xarray as xr

from gantr_pymc.backend.graphs import Tensor, as_data
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.hazard import Coefficient
from gantr_pymc.core.model import Guidance, Remedies, SurvivalModel
from gantr_pymc.core.multipliers import multiplier_parameters
from gantr_pymc.core.parameters import Parameter, coefficients
from gantr_pymc.core.priors import format_numbers
from gantr_pymc.data import Rows
from gantr_pymc.data.additions import ADDITIONS
from gantr_pymc.gantr.likelihood.centre import CentreLikelihood
from gantr_pymc.gantr.likelihood.contract import Likelihood
from gantr_pymc.gantr.likelihood.cure import CureLikelihood
from gantr_pymc.gantr.likelihood.integrated import MarginalLikelihood
from gantr_pymc.gantr.likelihood.process import first_stage
from gantr_pymc.gantr.regressions.latent_risks import (
    LatentRisks,
    bind_departures,
    coefficients_in_time,
    describe_variation,
)
from gantr_pymc.gantr.regressions.regression import Regression
from gantr_pymc.gantr.scores import DeltaLogNormal, Score, normal_points
from gantr_pymc.gantr.structure import Structure, choose_structure
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.limits import read_choice
from gantr_pymc.inference.checks import Check

_SCALES = ("b", "spline", "own_level", "own_shape")
# What only the centre's likelihood provides for.
_CENTRAL = ("Interval()", "sampling_weights=", *(f"{name}=" for name in ADDITIONS))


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
        The left side may also be ``Causes(time, status, censored=code)``,
        ``States(start, stop, state, censored=code)`` or ``Interval(left, right)``. The terms may
        include ``(1 | group)``, ``(1 + x | group)`` and ``offset(x)``.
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
    drift : float, optional
        How far the hazard may move after the data end. Each time that the time since the origin
        doubles, it is 95% sure to stay within this factor of its trend. The default is 2.7.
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
    terminal : str, optional
        With ``recurrent``, the column that is true where a row ends in death, or a comparison such
        as ``"state == 'death'"``. Death then has a hazard too, on which a subject's effect acts.
    sampling_weights : str or array_like, optional
        Survey, propensity or censoring weights, on any scale. Intervals then have the sandwich's
        width, and averages use the weights. With ``id=``, they may change along a subject's rows.
    earlier : DataFrame, optional
        The rows of earlier patients, for a power prior. They are in no average.
    power : float, optional
        What each of those counts for, from 0 to 1.
    external : DataFrame, optional
        Counts of survivors from elsewhere: ``start``, ``stop``, ``at_risk``, ``survived`` and the
        covariates. `expert` makes such a row from an interval.
    background : LifeTable or DataFrame, optional
        The population's mortality, or a frame of ``time`` and ``hazard`` that serves everyone.
        Effects then act on the excess hazard.
    cure : bool or str
        Whether a share of subjects has no excess hazard, or that share's terms, as in ``"~ arm"``.
    clock : {"forward", "reset"} or dict, optional
        With ``States``, whether risk runs on the time since the origin or on that since entering
        the state, for all transitions or for each. By default the data choose.
    terms : dict, optional
        For a transition or cause, those of the formula's terms that act on it. By default all do.
    shared : str, list or dict, optional
        Terms that have one constant effect on all transitions, or for each term a list of those.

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
    drift: float | None = None
    nodes: int | None = None
    recipe: Literal["paper"] | None = None

    takes: ClassVar[tuple[str, ...]] = (
        "offset()",
        "(1 | group)",
        "(1 + x | group)",
        "shared=",
        *_CENTRAL,
    )

    def set_up(self) -> None:
        if self.recipe not in (None, "paper") or (self.recipe and self.base == "learned"):
            raise ValueError('recipe can only be "paper", and that has base="homogeneous".')
        read_choice("base", self._base, "learned", "homogeneous")
        if not isinstance(self._score, Score):
            raise ValueError("score must be such as LogNormalScore(mean, covariance).")
        if self.nodes is not None:
            normal_points(self.nodes, 1)  # refuses a bad count now, not at the first fit
        self.likelihood = self._choose_likelihood()
        super().set_up()
        self._bound = np.zeros(len(self.sample.design.coding.labels), bool)
        if "beta" in self.priors and getattr(self.structure.regression, "shapes", None) is not None:
            self.parameters["b"], self._bound = bind_departures(self.parameters, self.sample)
        if self.recipe:
            process = {name: self.parameters[name] for name in ("alpha", "gamma")}
            self.parameters |= first_stage(self.sample.pooled.outcome, process)

    def _choose_likelihood(self) -> Likelihood:
        if not (central := [name for name in self.sample.needs if name in _CENTRAL]):
            by_median = self._base == "learned" and "gamma" not in self.priors
            options = self._score, self._base, self.nodes, self.recipe, by_median
            return MarginalLikelihood(self.sample, self.structure, *options)
        given = [name for name in ("score", "nodes", "recipe") if getattr(self, name) is not None]
        if given or self.base == "homogeneous":
            raise ValueError(
                f"{central[0]} with {(given or ['a homogeneous base'])[0]} is not supported. "
                "It fits the model's smooth centre, which has no random measure."
            )
        kind = CureLikelihood if self.sample.design.cure else CentreLikelihood
        return kind(self.sample, self.structure)

    @cached_property
    def structure(self) -> Structure:
        """The regression and the profile that the options and the data resolve to."""
        risks = self.risks
        chosen = self.regression or self.sample.design.strata or self.windows is not None
        if risks is None and not chosen:
            risks = self._score.size
        options = risks, self._base, self.regression, self.knots, self.windows, self.drift
        return self.sample.resolved.get("structure") or choose_structure(self.sample, *options)

    @property
    def risk_names(self) -> tuple[str, ...]:
        """A name for each of the d latent risks."""
        return self.likelihood.risk_names

    def default_parameters(self) -> dict[str, Parameter]:
        return self._effects | self.likelihood.parameters(self._effects)

    @cached_property
    def reported(self) -> tuple[str, ...]:
        """The parameters of the regression, of any random effects, and of the measure."""
        effects = [name for name, each in self._effects.items() if each.variable is None]
        scales = multiplier_parameters(self.sample)
        own = self.likelihood.reported(self.parameters)
        return (*self.structure.regression.derived, *effects, *scales, *own)

    @cached_property
    def unidentified(self) -> tuple[str, ...]:
        """The departures, where nothing orders the latent risks."""
        return ("b", "b_raw", "b_raw_reference") if self._base == "homogeneous" else ()

    def log_likelihood(self, variables: dict[str, Tensor]) -> Tensor:
        model, structure = pm.modelcontext(None), self.structure
        model.add_coord("risk", self.risk_names)
        if structure.measures > 1:
            model.add_coord("stratum", self.sample.design.strata)
        bound = {"b_bound": as_data(self._bound)}
        variables |= structure.regression.declare(variables | bound, self.sample)
        variables |= structure.profile.declare(variables)
        return self.likelihood.potential(variables, self.reported)

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        return self.likelihood.log_survival(draws, rows, times)

    @interruptible()
    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
        return self.likelihood.latent_draws(draws, rng, prior)

    @interruptible()
    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        exact = self.likelihood.mean_survival(draws, rows, times)
        return super().mean_survival(draws, rows, times) if exact is None else exact

    @interruptible()
    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        if self.sample.sampling:
            raise ValueError("LOO is not supported with sampling_weights=. Use cross_validate.")
        return self.pooled_terms(draws)[:, self.sample.pooled.inverse]

    def pooled_terms(self, draws: xr.Dataset) -> np.ndarray:
        return self.likelihood.leave_one_out(draws)

    def log_prior_ratio(self, earlier: Self, draws: xr.Dataset) -> np.ndarray | None:
        """A prior on beta also sets the scale of its departures, which then weigh in."""
        if "b_raw" not in draws:
            return super().log_prior_ratio(earlier, draws)
        total = self._ratio_of(self.parameters.keys() - {"b"}, earlier, draws)
        regression = cast(LatentRisks, self.structure.regression)
        new, old = ((each.parameters["b"], each._bound) for each in (self, earlier))
        departures = regression.log_prior_ratio(new, old, draws, self.sample.design)
        return None if total is None or departures is None else total + departures

    def log_hazard_ratios(self, draws: xr.Dataset) -> dict[str, Coefficient]:
        if self.regression is not None or not self.sample.design.names:
            return {}
        return coefficients_in_time(draws, self.sample.design, self._peaks)

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        if self.regression is not None or (len(self._peaks) == 0 and "b" in self.parameters):
            return {}  # the risks are not in order of time
        return describe_variation(draws, self.sample.design)

    def guidance(self) -> Guidance:
        regression = self.structure.regression
        cuts = regression.cut_points(self.sample)
        cuts = {name: values for name, values in cuts.items() if not self.parameters[name].is_fixed}
        search = {"starts": 48, "jitter": 3.0, "hessian_step": 0.2} if regression.rugged else {}
        return Guidance(
            nuts={"target_accept": 0.98} if regression.rugged else {},
            mode={"jacobian": not self.recipe, **search},
            objection="It can search one cut point only. Use NUTS." if len(cuts) > 1 else None,
            cuts=cuts,
            retries=self.likelihood.retries(),
            remedies=self._remedies(),
            peaked=all(each.is_fixed for name, each in self.parameters.items() if name in _SCALES),
        )

    def checks(self, posterior: Draws) -> list[Check]:
        draws, alpha = posterior.thinned(200), self.parameters.get("alpha")
        curves = self.survival(draws, *self.sample.probe)
        return self.likelihood.checks(draws, curves, alpha is not None and not alpha.is_fixed)

    def settings(self) -> dict[str, Any]:
        resolved = {"base": self._base, **self.likelihood.settings(), "structure": self.structure}
        return {k: x for k, x in (super().settings() | resolved).items() if k != "drift" or x}

    def describe(self) -> list[str]:
        placement = self.structure.profile.placement()
        lines = [f"Risks: {', '.join(self.risk_names)}", f"Base measure: {self._base}"]
        lines += [f"  {name} at {format_numbers(times)}" for name, times in placement.items()]
        lines += [f"  drift after follow-up: a factor of {self.drift:g}"] if self.drift else []
        if self.structure.measures > 1:
            lines.append(f"Strata: {self.structure.measures}, each with a measure of its own")
        return lines + self.likelihood.describe()

    @property
    def _peaks(self) -> np.ndarray:
        return np.array(self.structure.profile.placement().get("windows", []))

    @property
    def _base(self) -> str:
        return self.base or ("homogeneous" if self.recipe else "learned")

    @property
    def _score(self) -> Score:
        return self.score or DeltaLogNormal()

    @cached_property
    def _effects(self) -> dict[str, Parameter]:
        effects = self.structure.regression.parameters(self.sample)
        if self.structure.sizes is None:
            return effects
        return effects | coefficients(self.sample.design, self.structure.sizes)

    def _remedies(self) -> Remedies:
        if self._base == "homogeneous":
            learn = 'Use base="learned", with no recipe=, in place of the homogeneous measure.'
            return Remedies(learn, learn, learn)
        level, baseline = Remedies.level, "Give knots= with more of them around that time."
        if self.sample.design.background:
            level = "It cannot fall below the life table's. Check that table, and its unit."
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
