"""The table of transitions: which states there are, and which moves between them."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from pandas.api.types import is_list_like

from gantr_pymc.data.labels import as_label, find_labels
from gantr_pymc.guards.limits import MAX_TRANSITIONS
from gantr_pymc.guards.messages import listing, suggestion

ARROW = " -> "
# In order of preference, the names of the state in which the general population's deaths end.
_BACKGROUND_DEATH = (
    "(?=.*other).*(death|dead|died)",
    "^(death|dead|died)$",
    "other",
    "dea[td]|died",
    "",
)
ONE_KIND = (
    "This model has one kind of event. For competing causes, write its left side as "
    'Causes(time, status, censored="code").'
)


@dataclass(frozen=True)
class Transitions:
    """Each transition has a hazard of its own. By default there is one, as in plain survival.

    Attributes
    ----------
    states : tuple of str
        Most subjects, or all, start in the first.
    moves : tuple of (int, int)
        The positions of each transition's source and target among the states.
    final : tuple of int
        The states in which follow-up ends.
    names : tuple of str
        A name for each transition, if each has a model of its own.
    """

    states: tuple[str, ...] = ("event-free", "event")
    moves: tuple[tuple[int, int], ...] = ((0, 1),)
    final: tuple[int, ...] = (1,)
    names: tuple[str, ...] = ()

    @classmethod
    def competing(cls, causes: tuple[str, ...]) -> Self:
        """One transition from the first state for each cause."""
        final = tuple(range(1, 1 + len(causes)))
        return cls(("event-free", *causes), tuple((0, at) for at in final), final, causes)

    @property
    def sources(self) -> np.ndarray:
        """The state that each transition leaves."""
        return np.array(self.moves)[:, 0]

    @property
    def targets(self) -> np.ndarray:
        """The state that each transition enters."""
        return np.array(self.moves)[:, 1]

    @property
    def net(self) -> np.ndarray:
        """What each transition adds to each state: (state, transition)."""
        unit = np.eye(len(self.states))
        return unit[:, self.targets] - unit[:, self.sources]

    def matching(self, cause: object) -> list[int]:
        """The transitions that answer to a name, to a pair of states, or to their target."""
        name = ARROW.join(map(as_label, cause)) if isinstance(cause, tuple) else as_label(cause)
        for spelling in name, re.sub(r"\s*(->|→)\s*", ARROW, name):
            if spelling in self.names:
                return [self.names.index(spelling)]
        return [at for at in range(len(self.names)) if self.states[self.moves[at][1]] == name]

    def deaths(self) -> np.ndarray:
        """Which transitions background mortality adds to: one from each state that is not final."""
        matches = (
            [at for at in self.final if re.search(pattern, self.states[at], re.IGNORECASE)]
            for pattern in _BACKGROUND_DEATH
        )
        if len(dead := next(filter(None, matches), [])) != 1:
            raise ValueError(
                "background= adds to one final state's hazard, and cannot tell which of "
                f"{listing(self.states[at] for at in self.final)}. Name the one in which the "
                'general population\'s deaths would be counted "death" or "other death".'
            )
        found = self.targets == dead[0]
        if lacking := sorted({*self.sources} - {*self.sources[found]}):
            raise ValueError(
                f"background= needs deaths from every state, and {self.states[lacking[0]]!r} has "
                "none. Merge it with another state."
            )
        return found

    def find(self, cause: object) -> int:
        """The position of the one transition that a user names."""
        if not self.names:
            raise ValueError(ONE_KIND)
        if len(found := self.matching(cause)) == 1:
            return found[0]
        if cause is None or found:
            fault = "Say which cause." if cause is None else f"Several lead to {cause!r}."
        else:
            fault = f"There is no cause {cause!r}.{suggestion(as_label(cause), self.names)}"
        raise ValueError(f"{fault} Choose cause= from {listing(self.names, MAX_TRANSITIONS)}.")

    def find_states(self, argument: str, given: object) -> list[int]:
        """The positions of the state, or the states, that a user gives as this argument."""
        names = [*given] if is_list_like(given) else [given]  # type: ignore[misc]
        found = find_labels(names, self.states)
        if len(found) and found.min() >= 0:
            return sorted(set(found.tolist()))
        fault = "Say which state."
        if given is not None and len(found):
            name = as_label(names[found.argmin()])
            fault = f"There is no state {name!r}.{suggestion(name, self.states)}"
        raise ValueError(f"{fault} Choose {argument}= from {listing(self.states, 40)}.")

    def listed(self, states: list[int] | tuple[int, ...]) -> str:
        """The names of some states, for a title."""
        return " or ".join(self.states[at] for at in states)


#: An event leads back to the only state.
RECURRENCE = Transitions(("at risk",), ((0, 0),), ())
#: The same, until death ends it.
RECURRENCE_WITH_DEATH = Transitions(
    ("at risk", "death"), ((0, 0), (0, 1)), (1,), ("recurrence", "death")
)
