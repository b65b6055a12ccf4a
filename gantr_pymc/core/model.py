"""The contract that every survival model meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.backend.batches import mean_over
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, building
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.group_averages import mixed_survival
from gantr_pymc.core.multipliers import (
    declare_effects,
    describe_context,
    multipliers,
    scale_parameters,
    training_shifts,
)
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.core.pilot import GroupPilot, guess_effects
from gantr_pymc.data import Histories, Rows, Sample, at_risk_after, read_sample
from gantr_pymc.data.columns import Frame
from gantr_pymc.data.reading import outcome_kind
from gantr_pymc.guards.limits import Seed
from gantr_pymc.guards.messages import warn
from gantr_pymc.inference.adopting import add_fingerprint
from gantr_pymc.inference.checks import Check
from gantr_pymc.plots.display import as_html

if TYPE_CHECKING:
    from gantr_pymc.fit import fitting

#: The arguments that say how to read the data.
READING = ("weights", "missing", "id", "recurrent")
# A mean curve may underflow, and its logarithm must stay finite.
_LEAST_CHANCE = 1e-300


@dataclass(frozen=True)
class Remedies:
    """What to try when a fit does not follow its data. The defaults suit any model.

    Attributes
    ----------
    level : str
        If it expects too many or too few events in all.
    baseline : str
        If its hazard has the wrong shape in time.
    varying : str
        If an effect changes over time more than it allows.
    """

    level: str = "Free any parameter that priors= fixes, and widen any tight prior."
    baseline: str = "Loosen the priors on its shape, or try a more flexible model, such as GANTR."
    varying: str = "Loosen the priors on that change if the model has any, or try GANTR."


@dataclass(frozen=True)
class Guidance:
    """How a model is best fitted, and what to try when that fails. The defaults suit most.

    Attributes
    ----------
    nuts, mode : dict
        Options of `SurvivalModel.fit` for NUTS and for MAP. A user's own replace them.
    objection : str, optional
        Why the posterior mode would mislead, and the mend. MAP is then refused.
    cuts : dict of str to array
        Free parameters in which the likelihood is a step function, and where it steps.
    retries : dict of str to list of dict
        For the name of a check, the changes of options to try in turn while it fails.
    remedies : Remedies
    peaked : bool
        Whether the density's peaks are a guide to where its mass is. In a funnel they are not.
    copyable : bool
        Whether `SurvivalModel.replace` works, which retries and a quick start on large data need.
    """

    nuts: Mapping[str, Any] = field(default_factory=dict)
    mode: Mapping[str, Any] = field(default_factory=dict)
    objection: str | None = None
    cuts: Mapping[str, np.ndarray] = field(default_factory=dict)
    retries: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    remedies: Remedies = field(default_factory=Remedies)
    peaked: bool = True
    copyable: bool = True


@dataclass(eq=False, repr=False)
class SurvivalModel(ABC):
    """A formula, data and priors, which together give a PyMC model and survival curves.

    A subclass supplies `default_parameters`, `log_likelihood` and `log_survival`. Curves,
    estimands, plots, checks and saving are all built on those three. To take options of its own,
    it is a dataclass with a field for each. Wherever a method takes ``draws``, that is a dataset
    of the model's variables along a first dimension, which as in ArviZ is called ``"sample"``.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
        The left side may also be ``Causes(time, status, censored=code)`` or
        ``Interval(left, right)``, and the terms may include ``(1 | group)`` and ``offset(x)``.
    data : DataFrame
        Never changed.
    priors : dict, optional
        Replacements for the priors that printing the model lists. Each is a `Prior`, a
        ``pm.X.dist(...)``, a fixed number, or a dict of these by coefficient.
    weights : str or array_like, optional
        Whole numbers, or the name of a column of them. A row counts as that many repeated rows.
    missing : {"raise", "drop"}
        What to do with rows that lack a covariate.
    id : str or False, optional
        The column that tells whose row each is, where subjects have several. False says that
        rows which start where others stop are nevertheless separate people.
    recurrent : bool
        Whether a subject goes on after an event. Each subject then has a random effect.

    Attributes
    ----------
    sample : Sample
        The checked training data: their ``outcome``, encoded ``rows`` and ``design``.
    parameters : dict of str to Parameter
        The defaults, with the user's priors in their place.
    causes : dict of str to SurvivalModel
        With ``Causes``, the model of each cause's hazard.
    """

    #: What the likelihood provides for, of ``"offset()"``, ``"(1 | group)"`` and ``"Interval()"``.
    takes: ClassVar[tuple[str, ...]] = ()

    formula: str
    data: InitVar[Frame]
    _: KW_ONLY
    priors: Any = None
    weights: InitVar[str | ArrayLike | None] = None
    missing: InitVar[Literal["raise", "drop"]] = "raise"
    id: InitVar[str | Literal[False] | None] = None
    recurrent: InitVar[bool] = False

    def __new__(cls, formula: Any = None, data: Any = None, *more: Any, **options: Any) -> Any:
        """The left side of the formula may call for a model of another class."""
        from gantr_pymc.core import competing

        outcome = outcome_kind(formula, data)
        if outcome == "Causes" and not more:
            return competing.Competing(cls, formula, data, **options)
        return super().__new__(cls.suited_to(outcome))

    @classmethod
    def suited_to(cls, outcome: str) -> type:
        """The class that fits this family to ``"Surv"`` or to ``"Interval"``."""
        return cls

    @building()
    def __post_init__(self, data: Frame, *reading: Any) -> None:
        if not isinstance(data, Sample):
            data = read_sample(self.formula, data, **dict(zip(READING, reading, strict=True)))
        self.sample, self.priors = data, dict(self.priors or {})
        self.causes: dict[str, SurvivalModel] = {}
        if refused := [name for name in data.needs if name not in self.takes]:
            brought = ", which recurrent=True brings" * (
                data.outcome.recurrent and "|" in refused[0]
            )
            raise ValueError(
                f"{type(self).__name__} does not take {refused[0]}{brought}. GANTR does."
            )
        self.parameters = found = self.default_parameters()
        if found.keys() & (scales := scale_parameters(data.design)):
            raise ValueError("Random effects have the parameter 'sd'. Rename the other one.")
        found |= scales
        if unknown := [name for name in self.priors if name not in found]:
            raise ValueError(f"Unknown priors {unknown}. This model has {list(found)}.")
        saved = data.resolved.get("priors", {})
        found |= {k: found[k].with_default(k, x) for k, x in saved.items() if k in found}
        for name, prior in self.priors.items():
            found[name] = found[name].with_prior(name, prior)
        self.priors = {name: found[name].to_json() for name in self.priors}

    # What a model must supply.

    @abstractmethod
    def default_parameters(self) -> dict[str, Parameter]:
        """Everything that ``priors`` can replace. Also refuses data that the model cannot fit."""

    @abstractmethod
    def log_likelihood(self, variables: dict[str, Tensor]) -> Tensor:
        """The joint log-likelihood, given the parameters' PyMC variables by name.

        It runs inside the PyMC model, and may add variables to it.
        """

    @abstractmethod
    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """log S(t), (draws, subject, time). With delayed entry, only its differences matter.

        It leaves out offsets and random effects, which `survival` applies.
        """

    # What it may supply.

    @cached_property
    def reported(self) -> tuple[str, ...]:
        """The variables that `Fit.summary` shows. By default, scalars and coefficients."""
        dims = {"covariate", "random_effect"}
        plain = [item for item in self.parameters.items() if set(item[1].coords) <= dims]
        return tuple(parameter.variable or name for name, parameter in plain)

    @cached_property
    def unidentified(self) -> tuple[str, ...]:
        """Variables whose labels can switch between chains. Convergence is not judged on them."""
        return ()

    @cached_property
    def smooth(self) -> bool:
        """Whether the curves never jump, so that fewer times trace them."""
        return False

    def guidance(self) -> Guidance:
        """How to fit this model."""
        return Guidance()

    def checks(self, posterior: Draws) -> list[Check]:
        """Checks that are particular to this model."""
        return []

    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
        """Draws of whatever the likelihood integrated out. They join ``draws`` from then on.

        They are conditional on the data, unless ``prior`` is set.
        """
        return xr.Dataset()

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """log L(all) - log L(all but one subject of the row): (draws, training row)."""
        raise ValueError(f"{type(self).__name__} has no LOO terms. Use cross-validation.")

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """S(t) given survival to the origin, averaged over draws: (subject, time)."""

        def total(part: slice) -> np.ndarray:
            return self.survival(draws.isel(sample=part), rows, times).sum(axis=0)

        return mean_over(total, draws.sizes["sample"], 2 * len(rows) * self.width(len(times)))

    def width(self, times: int) -> int:
        """How many numbers one subject's curve at so many times takes to compute, in one draw."""
        return times

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        """For each term, in plain words, whether its effect varies in time."""
        return {}

    def describe(self) -> list[str]:
        """Lines about the model's structure, for printing."""
        return []

    def settings(self) -> dict[str, Any]:
        """Options and priors with every default spelt out, so that later defaults cannot matter."""
        priors = {name: each.to_json(whole=True) for name, each in self.parameters.items()}
        context = {"context": self._context} if any(self._context) else {}
        return {name: getattr(self, name) for name in self.options} | {"priors": priors} | context

    # What follows from those.

    @cached_property
    def family(self) -> type[SurvivalModel]:
        """The class that was called to make this model."""
        return type(self)

    @property
    def has_loo(self) -> bool:
        """Whether the model supplies `leave_one_out`."""
        return type(self).leave_one_out is not SurvivalModel.leave_one_out

    def shifts(self, variables: Variables) -> Tensor:
        """What offsets and random effects add to the log hazard of each of ``sample.pooled``."""
        return training_shifts(variables, self.sample)

    @cached_property
    def options(self) -> tuple[str, ...]:
        """The model's own keyword arguments, each kept in the attribute of the same name."""
        return tuple(each.name for each in fields(self)[len(fields(SurvivalModel)) :])

    @cached_property
    @building()
    def pymc_model(self) -> pm.Model:
        """An ordinary PyMC model, with the likelihood as a potential."""
        with pm.Model(model=None) as model:
            self._declare()
        return model

    def fit(
        self,
        method: Literal["nuts", "map"] = "nuts",
        *,
        draws: int = 1000,
        random_seed: Seed = None,
        progressbar: bool = True,
        **options: Any,
    ) -> fitting.Fit:
        """Fit the model, check the result, and warn if it should not be trusted.

        Parameters
        ----------
        method : {"nuts", "map"}
            Sample the posterior, or find its mode and draw from an approximation around that.
        draws : int
            Draws in each chain, or from the approximation.
        random_seed : int, optional
            The same seed gives the same fit. Without one, a seed is drawn and kept with the fit.
        progressbar : bool
            Whether to show the chains, and any other step that takes over two seconds.
        **options
            For NUTS, arguments of ``pm.sample`` such as ``chains``, ``tune``, ``target_accept``
            and ``nuts_sampler="pymc"``. For MAP: ``starts`` (how many), ``jitter`` (how far
            apart, on the unconstrained scale), ``initvals``, ``maxiter``, ``jacobian`` (false for
            the mode on the natural scale) and ``hessian_step``.

        Returns
        -------
        Fit

        Examples
        --------
        >>> model = gantr.GANTR("Surv(time, event) ~ arm + karno", veteran)
        >>> model.fit("map", random_seed=1).diagnose().verdict
        'The fit passed all its checks.'
        """
        from gantr_pymc.fit import fitting

        return fitting.fit_model(self, method, draws, random_seed, progressbar, options)

    def fit_from(self, result: Any, *, draws: int = 1000, random_seed: Seed = None) -> fitting.Fit:
        """A full, checked fit from what one of PyMC's own functions gave for `pymc_model`.

        Parameters
        ----------
        result : DataTree, dict or Approximation
            From ``pm.sample`` with any sampler, ``pm.find_MAP`` or ``pm.fit``. A result that
            belongs to another model is refused.
        draws : int
            How many to draw around a mode, or from an approximation.
        random_seed : int, optional
            For those draws, and for the paths of a measure that the likelihood integrated out.

        Returns
        -------
        Fit
        """
        from gantr_pymc.fit import fitting

        return fitting.fit_from(self, result, draws, random_seed)

    def replace(self, **changes: Any) -> Self:
        """The same model with another ``formula``, or other ``data``, ``priors`` or options.

        A model that was saved under earlier defaults keeps them if only its priors change.

        Examples
        --------
        >>> fit.model.replace(risks=1).risk_names
        ('all',)
        """
        given = {name: getattr(self, name) for name in ("formula", "priors", *self.options)}
        given |= changes
        data = given.pop("data", self.sample)
        if self.sample.resolved and not (
            isinstance(data, Sample) and changes.keys() <= {"data", "priors"}
        ):
            warn(
                "This model was saved under earlier defaults, and the new one has today's. "
                "To compare like with like, build both from the formula and data.",
            )
            data = data.as_new() if isinstance(data, Sample) else data
        if "data" not in changes and changes.keys() & {"formula", *READING}:
            data = self.sample.frame
        if not isinstance(data, Sample):
            read = {"id": self.sample.id, "recurrent": self.sample.outcome.recurrent}
            given = read | {"missing": self.sample.missing} | given
            if "weights" not in given:
                given["weights"] = self.sample.weights_for(data)
        return cast(Self, self.family(given.pop("formula"), data, **given))

    def with_priors(self, changes: Mapping[str, Any]) -> Self:
        """The same model with these priors, and all its others kept, coefficient by coefficient."""
        merged = {
            name: self.parameters[name].with_prior(name, prior).to_json()
            for name, prior in changes.items()
            if name in self.priors
        }
        return self.replace(priors={**self.priors, **changes, **merged})

    def survival(
        self,
        draws: xr.Dataset,
        rows: Rows,
        times: np.ndarray,
        *,
        log: bool = False,
        mean: bool = False,
    ) -> np.ndarray:
        """S(t) given survival to the origin, or its logarithm: (draws, subject, time).

        With ``mean``, the draws are a mode, which has no path. Its mean curve stands in for one.
        """
        logs = mixed_survival([draws], rows, self.given_groups(draws, rows, times, mean=mean)[None])
        return logs if log else fast_exp(logs)

    def given_groups(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, *, mean: bool = False
    ) -> np.ndarray:
        """The logarithm of `survival`, before any random effect is averaged over."""
        if isinstance(rows, Histories):
            return rows.splice(partial(self.given_groups, draws, mean=mean), times)
        origin = self.sample.outcome.origin
        if mean:
            curves = self.mean_survival(draws, rows.plain(), times)
            logs = np.log(np.maximum(curves, _LEAST_CHANCE))[None]
        elif at_risk_after(origin) < 0:
            logs = self.log_survival(draws, rows, times)
        else:
            logs = self.log_survival(draws, rows, np.append(np.maximum(times, origin), origin))
            logs = logs[..., :-1] - logs[..., -1:]
        return logs if rows.is_plain else logs * multipliers(draws, rows)[..., None]

    def describe_groups(self) -> list[str]:
        """Lines about what the random effects follow, for printing."""
        return describe_context(self.sample.design, self._context)

    def stated_priors(self) -> dict[str, str]:
        """Each distinct entry's prior, as it is printed."""
        return {k: x for name, p in self.parameters.items() for k, x in p.describe(name).items()}

    @cached_property
    def _group_pilots(self) -> list[GroupPilot]:
        return guess_effects(self.sample) if self.sample.design.random_effects else []

    @property
    def _context(self) -> list[list[int]]:
        """For each random effect, the terms that its mean follows."""
        if saved := self.sample.resolved:
            return saved.get("context", [[] for _ in self.sample.design.random_effects])
        return [each.context for each in self._group_pilots]

    def _declare(self) -> None:
        """Add the parameters and the likelihood to the current PyMC model."""
        names = {each.variable or name: each for name, each in self.parameters.items()}
        variables = {name: each.declare(name) for name, each in names.items()}
        guesses = [each.guess for each in self._group_pilots]
        variables |= declare_effects(variables, self.sample, guesses, self._context)
        likelihood = self.log_likelihood(variables)
        add_fingerprint(pm.Potential(self.family.__name__.lower(), likelihood))

    def __repr__(self) -> str:
        lines, priors, notes = self._described()
        stated = [f"  {label} {prior}" for label, prior in priors.items()]
        return "\n  ".join([*lines, "Priors:", *stated, *notes])

    def _repr_html_(self) -> str:
        lines, priors, notes = self._described()
        table = pd.DataFrame({"prior": priors}).map(lambda text: text.removeprefix("~ "))
        return as_html([lines[0], "\n".join(lines[1:]), table, *notes])

    def _described(self) -> tuple[list[str], dict[str, str], list[str]]:
        sample = self.sample
        notes = [*sample.notes]
        notes += ["The defaults are as saved, and differ from today's."] * bool(sample.resolved)
        lines = [f"{self.family.__name__}: {sample.formula}", *sample.describe()]
        lines += [*self.describe_groups(), *self.describe()]
        return lines, self.stated_priors(), [f"Note: {note}" for note in notes]

    def __getstate__(self) -> dict[str, Any]:
        # Graphs and compiled functions are rebuilt on demand wherever the model is sent.
        return {k: x for k, x in vars(self).items() if not isinstance(x, pm.Model | OverDraws)}


@dataclass(frozen=True, eq=False)
class Part:
    """A piece of a model that is worked out from the data, and that a saved fit keeps whole.

    It is a dataclass of arrays, numbers and other parts, and is compared by value.
    """

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, each.name), getattr(other, each.name))
            for each in fields(other)
        )
