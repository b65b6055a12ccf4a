"""The table of transitions: which states there are, and which moves between them."""

from dataclasses import dataclass
from typing import Self

from gantr_pymc.data.labels import as_label
from gantr_pymc.guards.limits import MAX_CAUSES
from gantr_pymc.guards.messages import listing, suggestion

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
        Subjects start in the first.
    moves : tuple of (int, int)
        The positions of each transition's source and target among the states.
    names : tuple of str
        A name for each transition, if there are several to tell apart.
    """

    states: tuple[str, ...] = ("event-free", "event")
    moves: tuple[tuple[int, int], ...] = ((0, 1),)
    names: tuple[str, ...] = ()

    @classmethod
    def competing(cls, causes: tuple[str, ...]) -> Self:
        """One transition from the first state for each cause."""
        return cls(("event-free", *causes), tuple((0, 1 + at) for at in range(len(causes))), causes)

    def find(self, cause: object) -> int:
        """The position of the transition that a user names."""
        if not self.names:
            raise ValueError(ONE_KIND)
        if (name := as_label(cause)) not in self.names:
            fault = "Say which cause." if cause is None else f"There is no cause {cause!r}."
            hint = "" if cause is None else suggestion(name, self.names)
            raise ValueError(f"{fault}{hint} Choose cause= from {listing(self.names, MAX_CAUSES)}.")
        return self.names.index(name)


#: An event leads back to the only state.
RECURRENCE = Transitions(("at risk",), ((0, 0),))
