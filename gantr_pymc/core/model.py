"""The model that a user builds: a formula, data, priors and options, ready to fit."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gantr_pymc.backend.graphs import OverDraws, building
from gantr_pymc.core.hazard import HazardModel
from gantr_pymc.core.transition_hazards import TransitionHazards
from gantr_pymc.data import Sample, read_sample
from gantr_pymc.data.additions import ADDITIONS
from gantr_pymc.data.columns import Frame
from gantr_pymc.data.life_tables import LifeTable
from gantr_pymc.data.states import count_transitions
from gantr_pymc.guards.limits import Seed
from gantr_pymc.guards.messages import warn
from gantr_pymc.inference.adopting import add_fingerprint
from gantr_pymc.plots.display import as_html
from gantr_pymc.plots.states import plot_diagram

if TYPE_CHECKING:
    from gantr_pymc.fit import fitting

#: The arguments that say how to read the data.
READING = ("weights", "missing", "id", "recurrent", "terminal", "sampling_weights", *ADDITIONS)
#: Those that say how several transitions are modelled.
LAYOUT = ("clock", "terms", "shared")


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
    """

    nuts: Mapping[str, Any] = field(default_factory=dict)
    mode: Mapping[str, Any] = field(default_factory=dict)
    objection: str | None = None
    cuts: Mapping[str, np.ndarray] = field(default_factory=dict)
    retries: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    remedies: Remedies = field(default_factory=Remedies)
    peaked: bool = True


@dataclass(eq=False, repr=False)
class SurvivalModel(HazardModel):
    """A formula, data and priors, which together give a PyMC model and survival curves.

    A subclass supplies `default_parameters`, `log_likelihood` and `log_survival`. Curves,
    estimands, plots, checks and saving are all built on those three. To take options of its own,
    it is a dataclass with a field for each. Wherever a method takes ``draws``, that is a dataset
    of the model's variables along a first dimension, which as in ArviZ is called ``"sample"``.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
        The left side may also be ``Causes(time, status, censored=code)``,
        ``States(start, stop, state, censored=code)`` or ``Interval(left, right)``. The terms may
        include ``(1 | group)``, ``(1 + x | group)`` and ``offset(x)``.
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
    terminal : str, optional
        With ``recurrent``, the column that is true where a row ends in death, or a comparison such
        as ``"state == 'death'"``. Death then has a hazard too, on which a subject's effect acts.
    sampling_weights, earlier, power, external, background, cure : optional
        As in `GANTR`, which alone takes them.
    clock : {"forward", "reset"} or dict, optional
        With ``States``, whether risk runs on the time since the origin or on that since entering
        the state, for all transitions or for each. By default the data choose.
    terms : dict, optional
        For a transition or cause, those of the formula's terms that act on it. By default all do.
    shared : str, list or dict, optional
        Terms that have one constant effect on all transitions, or for each term a list of those.

    Attributes
    ----------
    sample : Sample
        The checked training data: their ``outcome``, encoded ``rows`` and ``design``.
    parameters : dict of str to Parameter
        The defaults, with the user's priors in their place.
    causes : dict of str to SurvivalModel
        With ``Causes``, ``States`` or ``terminal``, the model of each transition's hazard.
    """

    #: False for a part of a user's own PyMC model, which can be neither copied nor saved.
    self_contained: ClassVar[bool] = True

    formula: str
    data: InitVar[Frame]
    _: KW_ONLY
    priors: Any = None
    weights: InitVar[str | ArrayLike | None] = None
    missing: InitVar[Literal["raise", "drop"]] = "raise"
    id: InitVar[str | Literal[False] | None] = None
    recurrent: InitVar[bool] = False
    terminal: InitVar[str | None] = None
    sampling_weights: InitVar[str | ArrayLike | None] = None
    earlier: InitVar[Frame | None] = None
    power: InitVar[float | None] = None
    external: InitVar[Frame | None] = None
    background: InitVar[LifeTable | Frame | None] = None
    cure: InitVar[bool | str] = False
    clock: Any = None
    terms: Mapping[Any, Any] | None = None
    shared: Any = None

    @building()
    def __post_init__(self, data: Frame, *reading: Any) -> None:
        if not isinstance(data, Sample):
            data = read_sample(self.formula, data, **dict(zip(READING, reading, strict=True)))
        self.sample, self.priors = data, dict(self.priors or {})
        self.causes: dict[str, Self] = {}
        self._container: TransitionHazards | None = None
        layout = {name: getattr(self, name) for name in LAYOUT}
        if data.outcome.causes:
            options = {name: getattr(self, name) for name in self.options}
            self._hold(TransitionHazards.build(type(self), data, options, self.priors, layout))
        elif given := [name for name, each in layout.items() if each is not None]:
            raise ValueError(f"{given[0]}= is for several transitions, as with States().")
        else:
            self.set_up()

    @property
    def hazards(self) -> HazardModel | TransitionHazards:
        """What gives the curves: this model itself, or else the container of its `causes`."""
        return self._container or self

    @property
    def parts(self) -> list[Self]:
        """The model of each hazard: those of its `causes`, or this one alone."""
        return [*self.causes.values()] or [self]

    @property
    def blocks(self) -> list[Self]:
        """The models that can be fitted one by one: its `parts`, unless something links them."""
        return [self] if self._container and self._container.links else self.parts

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.sample.outcome.transitions.states

    def transitions(self) -> pd.DataFrame:
        """How many moves there were from each state to each, and how many stays were censored."""
        return count_transitions(self.sample.outcome)

    def plot_states(self, *, ax: Axes | None = None) -> Figure:
        """Draw the states, with the counts of `transitions` on their arrows."""
        return plot_diagram(self.sample.outcome, ax)

    def with_parts(self, models: Sequence[Self]) -> Self:
        """This model with other `parts`, as their fits or new priors left them."""
        if self._container is None:
            return models[0]
        changed = copy(self)  # which leaves out its graphs
        changed._hold(replace(self._container, causes=dict(zip(self.causes, models, strict=True))))
        return changed

    def _hold(self, hazards: TransitionHazards) -> None:
        """Take the priors and options that the causes' models have, so that copies get them."""
        self._container, self.causes = hazards, cast(dict[str, Self], hazards.causes)
        self.priors = {name: each.priors for name, each in self.causes.items() if each.priors}
        self.parameters = {k: x for each in self.parts for k, x in each.parameters.items()}
        for option in self.options:
            values = {name: getattr(each, option) for name, each in self.causes.items()}
            first = next(iter(values.values()))
            same = all(np.array_equal(value, first) for value in values.values())
            setattr(self, option, first if same else values)

    def guidance(self) -> Guidance:
        """How to fit this model."""
        return Guidance()

    @cached_property
    def options(self) -> tuple[str, ...]:
        """The model's own keyword arguments, each kept in the attribute of the same name."""
        return tuple(each.name for each in fields(self)[len(fields(SurvivalModel)) :])

    @cached_property
    @building()
    def pymc_model(self) -> pm.Model:
        """An ordinary PyMC model, with the likelihood as a potential."""
        with pm.Model(model=None) as model:
            add_fingerprint(self.hazards.add_to_model())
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
        if not self.self_contained:
            raise ValueError(
                f"A {type(self).__name__} is part of your own PyMC model, so it cannot be "
                "refitted in another form. Build that model yourself."
            )
        given = {
            name: getattr(self, name) for name in ("formula", "priors", *LAYOUT, *self.options)
        }
        given |= changes
        data = given.pop("data", self.sample)
        same_design = isinstance(data, Sample) and changes.keys() <= {"data", "priors"}
        if self.sample.resolved and not same_design:
            warn(
                "This model was saved under earlier defaults, and the new one has today's. "
                "To compare like with like, build both from the formula and data.",
            )
            data = data.as_new() if isinstance(data, Sample) else data
        if "data" not in changes and changes.keys() & {"formula", *READING}:
            data = self.sample.frame
        if not isinstance(data, Sample):
            given = self.sample.reading_for(data, changes) | given
        return type(self)(given.pop("formula"), data, **given)

    def with_priors(self, changes: Mapping[str, Any]) -> Self:
        """The same model with these priors, and all its others kept, coefficient by coefficient."""
        if self.causes:
            pairs = zip(self.parts, self.replace(priors=changes).parts, strict=True)
            return self.with_parts([old.with_priors(new.priors) for old, new in pairs])
        merged = {
            name: self.parameters[name].with_prior(name, prior).to_json()
            for name, prior in changes.items()
            if name in self.priors
        }
        return self.replace(priors={**self.priors, **changes, **merged})

    def __repr__(self) -> str:
        lines, priors, notes = self._described()
        stated = [f"  {label} {prior}" for label, prior in priors.items()]
        return "\n  ".join([*lines, "Priors:", *stated, *notes])

    def _repr_html_(self) -> str:
        lines, priors, notes = self._described()
        table = pd.DataFrame({"prior": priors}).map(lambda text: text.removeprefix("~ "))
        return as_html([lines[0], "\n".join(lines[1:]), table, *notes])

    def _described(self) -> tuple[list[str], dict[str, str], list[str]]:
        sample, hazards, notes = self.sample, self.hazards, [*self.sample.notes]
        if sample.resolved:
            notes.append("The defaults are as saved, and differ from today's.")
        lines = [f"{type(self).__name__}: {sample.formula}", *sample.describe()]
        lines += [*hazards.describe_groups(), *hazards.describe()]
        return lines, hazards.stated_priors(), [f"Note: {note}" for note in notes]

    def __getstate__(self) -> dict[str, Any]:
        # Graphs and compiled functions are rebuilt on demand wherever the model is sent.
        return {k: x for k, x in vars(self).items() if not isinstance(x, pm.Model | OverDraws)}
