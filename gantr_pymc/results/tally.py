"""Observed and expected events by group and span of time, as plain data."""

from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class TermTally:
    """The events in the groups of one covariate, one interaction, or the strata.

    Attributes
    ----------
    name : str
    kind : str
        As in `Grouping`.
    labels : tuple of str
        One for each group. Ranges of values may overlap.
    observed, expected : tuple of tuple of float
        (group, cell).
    """

    name: str
    kind: str
    labels: tuple[str, ...]
    observed: tuple[tuple[float, ...], ...]
    expected: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Tally:
    """All that the check of a fit and its plot are made from.

    Attributes
    ----------
    time_label : str
    edges : tuple of float
        Cell k is ``(edges[k], edges[k + 1]]``, and the first also holds its start. If the first
        two edges are zero, that instant is a cell of its own.
    observed, expected : tuple of float
        Everyone's events in each cell.
    terms : tuple of TermTally
    """

    time_label: str
    edges: tuple[float, ...]
    observed: tuple[float, ...]
    expected: tuple[float, ...]
    terms: tuple[TermTally, ...]

    def to_json(self) -> dict[str, Any]:
        """Plain data, which `from_json` reads."""
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """The tally that `to_json` wrote."""
        terms = tuple(TermTally(**_frozen(term)) for term in data["terms"])
        return cls(**_frozen(data) | {"terms": terms})


def _frozen(value: Any) -> Any:
    """Tuples in place of lists, all the way down."""
    if isinstance(value, dict):
        return {name: _frozen(each) for name, each in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
