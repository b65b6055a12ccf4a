"""Putting the likelihood's arguments in the shapes that the kernel takes."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from gantr_pymc.core.graphs import Tensor
from gantr_pymc.data import Outcome
from gantr_pymc.kernel.risk_sets import RiskSets, index_risk_sets

#: ``base(start, end)`` gives kappa(end) - kappa(start) and kappa'(end) for k intervals. Each is
#: (k, components), or (k,) for one measure that the components share equally.
type BaseMeasure = Callable[[np.ndarray, np.ndarray], tuple[Tensor, Tensor]]


def break_points(outcome: Outcome, extra: ArrayLike = ()) -> tuple[np.ndarray, RiskSets]:
    """Every time at which the risk set changes, with any ``extra`` times, and the rows' indices."""
    others = np.append(outcome.entry, extra)  # at zero there is nothing to break
    points = np.union1d(outcome.time, others[others > 0])
    sets = index_risk_sets(points, outcome.entry, outcome.time, outcome.event, outcome.weights)
    return points, sets


def evaluate_base(
    base: BaseMeasure | None, points: np.ndarray, components: Tensor
) -> tuple[Tensor, Tensor]:
    """The increments up to, and the densities at, each break point: both (k, components)."""
    start = np.append(0.0, points[:-1])
    pair = (points - start, np.ones(len(points))) if base is None else base(start, points)
    increments, densities = (pt.as_tensor(each) for each in pair)
    shares = pt.ones(components) / components
    return (
        increments if increments.ndim == 2 else increments[:, None] * shares,
        densities if densities.ndim == 2 else densities[:, None] * shares,
    )


def as_mixture(rates: Tensor, scores: Tensor, subjects: int) -> tuple[Tensor, Tensor]:
    """Rates as (n, d) and scores as (components, M, d), checked as far as shapes are known."""
    rates, scores = pt.as_tensor(rates), pt.as_tensor(scores)
    if rates.ndim != 2 or rates.type.shape[0] not in (None, subjects):
        raise ValueError(f"rates must be ({subjects}, d), not {rates.type.shape}.")
    risks = {rates.type.shape[1], *scores.type.shape[-1:]} - {None}
    if scores.ndim not in (2, 3) or len(risks) > 1:
        raise ValueError(
            f"scores must be (M, d) or (components, M, d) to go with rates of shape "
            f"{rates.type.shape}, not {scores.type.shape}."
        )
    return rates, pt.atleast_3d(scores, left=True)
