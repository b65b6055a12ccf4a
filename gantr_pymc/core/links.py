"""What ties the models of several transitions together, so that they must be fitted as one.

A shared effect is declared by the first transition that has it, and a subject's frailty by the
first of all. The other models hold a fixed value in that place, which the joint model replaces.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pandas.api.types import is_list_like

from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.core.hazard import HazardModel
from gantr_pymc.core.multipliers import ASSOCIATION
from gantr_pymc.core.parameters import Given
from gantr_pymc.data import Sample


@dataclass(frozen=True)
class Links:
    """The links among a model's transitions.

    Attributes
    ----------
    shared : dict of str to list of int
        For each coefficient that is shared, the transitions that share it.
    frailty : int or None
        The random effect that the other transitions take from the first.
    """

    shared: Mapping[str, Sequence[int]]
    frailty: int | None

    @classmethod
    def of(cls, whole: Sample, samples: Sequence[Sample], given: Any) -> Self:
        """Read the argument ``shared`` of `SurvivalModel`, given each transition's sample."""
        table, design = whole.outcome.transitions, whole.design
        shared: dict[str, list[int]] = {}
        if not isinstance(given, Mapping):
            given = dict.fromkeys(given if is_list_like(given) else filter(None, [given]))
        for name, among in given.items():
            for term in design.find_terms(name):
                having = [at for at, each in enumerate(samples) if term in each.design.terms]
                names = [among] if isinstance(among, str) else among or ()
                asked = {at for x in names for at in table.matching(x) or [table.find(x)]}
                if len(asked or having) < 2 or not asked <= {*having}:
                    raise ValueError(
                        f"To share {term!r}, name two or more transitions that have it."
                    )
                shared |= dict.fromkeys(design.names[design.terms[term]], sorted(asked) or having)
        if shared and whole.sampling:
            raise ValueError("sampling_weights= is not supported with shared=.")
        frailties = [at for at, each in enumerate(design.random_effects) if each.is_frailty]
        if frailties[1:]:
            raise ValueError("Several transitions with a slope for each subject are not supported.")
        return cls(shared, next(iter(frailties), None))

    def __bool__(self) -> bool:
        return bool(self.shared) or self.frailty is not None

    def prepared(self, at: int, sample: Sample) -> Sample:
        """A transition's sample, with the fixed values that its links need."""
        own = [name for name, among in self.shared.items() if at in among]
        imposed = {
            "beta": {name: 0 for name in own if at != self.shared[name][0]},
            # Each transition has windows of its own, so a shared effect cannot vary in time.
            "b": {
                x: 0
                for x, span in sample.design.terms.items()
                if sample.design.names[span][0] in own
            },
        }
        if self.frailty is not None and at:
            effects = [*sample.design.random_effects]
            effects[self.frailty] = replace(effects[self.frailty], borrowed=True)
            sample = replace(sample, design=replace(sample.design, random_effects=tuple(effects)))
            imposed["sd"] = {effects[self.frailty].name: 1}
        return replace(sample, imposed={name: each for name, each in imposed.items() if each})

    def given(self, parts: Sequence[HazardModel], earlier: Sequence[Variables]) -> Given:
        """What the next model takes from the variables of the ``earlier`` ones."""
        at = len(earlier)
        given: dict[str, Callable[..., Tensor]] = {}
        for name, (first, *others) in self.shared.items():
            if at in others:
                theirs, own = (parts[x].sample.design.names.index(name) for x in (first, at))
                given[f"beta_{own}"] = lambda _, value=earlier[first]["beta"][theirs]: value
        if (k := self.frailty) is not None and at:
            given[f"sd_{k}"] = lambda own: abs(own[ASSOCIATION]) * earlier[0]["sd"][k]
            for name in f"group_{k}", f"group_{k}_centre":
                given[name] = lambda own, value=earlier[0][name]: own[ASSOCIATION] * value
        return given

    def refuse_clashes(self, parts: Sequence[HazardModel]) -> None:
        """Refuse a model that has no such coefficient, or priors on it that disagree."""
        for name, among in self.shared.items():
            own = [parts[at] for at in among]
            if not all("shared=" in each.takes and "beta" in each.parameters for each in own):
                raise ValueError("shared= takes GANTR with its default regression.")
            priors = [each.priors.get("beta") for each in own]
            first, *others = [
                x.get(name, x.get("dist") and x) if isinstance(x, dict) else x for x in priors
            ]
            if any(each not in (None, first) for each in others):
                raise ValueError(f"{name} is shared, so give it one prior for all transitions.")

    def stated(self, parts: Sequence[HazardModel], names: Sequence[str], at: int) -> dict[str, str]:
        """The printed priors of those of a transition's entries that are another's."""
        followed = {k: names[x[0]] for k, x in self.shared.items() if at in x[1:]}
        found = {f"beta[{name}]": f"= that for {first}" for name, first in followed.items()}
        if self.frailty is not None and at:
            name = parts[at].sample.design.random_effects[self.frailty].name
            found[f"sd[{name}]"] = f"= |{ASSOCIATION}| times that for {names[0]}"
        return found
