"""Effects that the data cannot identify: refused, or noted if the prior can stand in."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.outcome import Outcome
from gantr_pymc.guards.messages import listing

# So few values can fall on a straight line by chance.
_FEW_ROWS = 10
_PRIOR = "the prior drives that effect."


def refuse_constant(names: Sequence[str]) -> None:
    """Refuse the named columns, if there are any, for being constant."""
    if names:
        raise ValueError(
            f"Constant in the data: {listing(names, 10)}. No effect can be learnt for a column "
            "that never varies. Remove it from the formula, or merge levels that never meet."
        )


def refuse_collinear(matrix: NDArray[np.float64], names: Sequence[str]) -> None:
    """Refuse the first column that the columns before it and a constant determine."""
    centred = matrix - matrix.mean(axis=0)
    triangle = np.linalg.qr(centred / np.linalg.norm(centred, axis=0), mode="r")
    redundant = np.flatnonzero(np.abs(np.diag(triangle)) < 1e-7)
    if redundant.size:
        last = int(redundant[0])
        mixture = np.linalg.solve(triangle[:last, :last], triangle[:last, last])
        others = [name for name, part in zip(names, mixture, strict=False) if abs(part) > 1e-6]
        raise ValueError(
            f"{names[last]!r} is collinear with {listing(others, 10)} in these {len(matrix)} "
            "rows, so their effects cannot be told apart. Remove one of them from the formula."
        )


def check_within_strata(
    matrix: NDArray[np.float64], strata: NDArray[np.int64], crossed: Mapping[str, bool]
) -> tuple[str, ...]:
    """Refuse the first column that the strata determine, with the columns before it.

    ``crossed`` tells of each column whether an interaction brings it. Then it only gets a note.
    """
    centred = matrix - matrix.mean(axis=0)
    table = pd.DataFrame(centred / np.linalg.norm(centred, axis=0), columns=list(crossed))
    within = table - table.groupby(strata).transform("mean")
    idle = [name for name, column in within.items() if crossed[name] and column.abs().max() < 1e-9]
    within = within.drop(columns=idle)
    redundant = np.flatnonzero(np.abs(np.diag(np.linalg.qr(within.to_numpy(), mode="r"))) < 1e-7)
    if redundant.size:
        raise ValueError(
            f"{within.columns[redundant[0]]!r} adds nothing within the strata, whose own baselines "
            "would absorb its effect. Remove it from the formula."
        )
    return (f"The strata's baselines absorb {listing(idle)}: {_PRIOR}",) if idle else ()


def refuse_copied_times(
    matrix: NDArray[np.float64], names: Sequence[str], outcome: Outcome
) -> None:
    """Refuse a column that is the exit time or the length of follow-up, under another name."""
    for times in (outcome.time, outcome.time - outcome.entry):
        if len(np.unique(times)) <= _FEW_ROWS:
            continue
        alike = [abs(np.corrcoef(column, times)[0, 1]) > 1 - 1e-10 for column in matrix.T]
        if any(alike):
            raise ValueError(
                f"{names[alike.index(True)]!r} is the outcome's own time, so any effect of it "
                "would be false. Remove it from the formula."
            )


def prior_notes(
    outcome: Outcome, groups: Mapping[str, pd.Categorical], numbers: Mapping[str, NDArray]
) -> tuple[str, ...]:
    """Say which groups have no events, and which numeric columns separate the events."""
    notes = [
        f"No events where {name} = {level}: {_PRIOR}"
        for name, group in groups.items()
        for level in group.categories.difference(group[outcome.event].unique(), sort=False)
    ]
    counted = outcome.informative
    time, event = outcome.time[counted], outcome.event[counted]
    order = np.argsort(time)
    first_at_risk = np.searchsorted(time[order], time[event])
    for name, column in numbers.items():
        notes += _separation(name, column[counted], event, order, first_at_risk)
    return tuple(notes)


def _separation(
    name: str, column: NDArray, event: NDArray, order: NDArray, first_at_risk: NDArray
) -> Iterator[str]:
    """A note if the column separates the events, so that the likelihood is monotone in it."""
    if not event.any():
        return
    extremes = (column.min(), column.max())
    if np.isin(column, extremes).all():
        for value in extremes:
            if not event[column == value].any():
                yield f"No events where {name} = {value:g}: {_PRIOR}"
                return
    for values, extreme in ((column, "highest"), (-column, "lowest")):
        # This is when the partial likelihood rises without bound in the column's coefficient.
        highest_left = np.maximum.accumulate(values[order][::-1])[::-1]
        if (values[event] >= highest_left[first_at_risk]).all():
            yield f"Every event has the {extreme} {name} among those still followed: {_PRIOR}"
            return
        if not event.all() and values[event].min() > values[~event].max():
            yield (
                f"The rows with events are those with the {extreme} {name}: "
                "with such separation the prior may drive that effect."
            )
            return
