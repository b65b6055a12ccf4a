"""Putting the likelihood's arguments in the shapes that the kernel takes."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.raise_op import CheckAndRaise

from gantr_pymc.core.graphs import Tensor, as_data
from gantr_pymc.data import Outcome
from gantr_pymc.kernel.risk_sets import RiskSets, index_risk_sets

#: ``base(start, end)`` gives kappa(end) - kappa(start) and kappa'(end) for k intervals. Each is
#: (k, components), or (k,) for one measure that the components share equally.
type BaseMeasure = Callable[[np.ndarray, np.ndarray], tuple[Tensor, Tensor]]

#: The times at which a step function changes, and its values, (cuts + 1, d).
type Steps = tuple[ArrayLike, Tensor]


def break_points(
    outcome: Outcome, cuts: ArrayLike = (), extra: ArrayLike = ()
) -> tuple[np.ndarray, RiskSets]:
    """Every time at which the risk set or the profile changes, with ``extra``, and the indices."""
    cuts = outcome.query(cuts, extrapolate=True) if np.size(cuts) else np.empty(0)
    if (np.diff(cuts) <= 0).any():
        raise ValueError("The profile's cuts must be in rising order.")
    return index_rows(outcome, cuts, np.asarray(extra, float))


def index_rows(
    outcome: Outcome, cuts: np.ndarray, extra: np.ndarray
) -> tuple[np.ndarray, RiskSets]:
    """`break_points`, for cuts that need no checking."""
    last = max(outcome.time.max(initial=0), extra.max(initial=0))
    others = np.concatenate([outcome.entry, cuts[cuts < last], extra])
    points = np.union1d(outcome.time, others[others > 0])  # at zero there is nothing to break
    rows = outcome.entry, outcome.time, outcome.event, outcome.weights
    return points, index_risk_sets(points, cuts, *rows)


def kernel_arrays(
    points: np.ndarray,
    subjects: int,
    rates: Tensor,
    scores: Tensor,
    base: BaseMeasure | None,
    profile: Tensor | None,
) -> list[Tensor]:
    """Rates, scores, increments, densities and profile, checked as far as shapes are known."""
    rates, scores = pt.as_tensor(rates), pt.as_tensor(scores)
    if rates.ndim != 2 or rates.type.shape[0] not in (None, subjects):
        raise ValueError(f"rates must be ({subjects}, d), not {rates.type.shape}.")
    risks = {rates.type.shape[1], *scores.type.shape[-1:]} - {None}
    if scores.ndim not in (2, 3) or len(risks) > 1:
        raise ValueError(
            f"scores must be (M, d) or (components, M, d) to go with rates of shape "
            f"{rates.type.shape}, not {scores.type.shape}."
        )

    # The kernel would take fewer coordinates to be shared among the risks.
    matching = CheckAndRaise(ValueError, "rates needs one column per score coordinate")
    rates = matching(rates, pt.eq(rates.shape[1], scores.shape[-1]))

    start = np.append(0.0, points[:-1])
    if base is None:
        lengths = as_data((points - start)[:, None], "base.increments")
        measure = [lengths, as_data(np.ones((len(points), 1)), "base.densities")]
    else:
        measure = [pt.as_tensor(each) for each in base(start, points)]
    if base is None or measure[0].ndim == 1:  # components that share a measure are one component
        scores = scores.reshape((1, -1, scores.shape[-1]))
        measure = [each if each.ndim == 2 else each[:, None] for each in measure]
    profile = pt.ones((1, scores.shape[-1])) if profile is None else pt.as_tensor(profile)
    return [rates, pt.atleast_3d(scores, left=True), *measure, profile]


def kernel_arguments(values: Sequence[ArrayLike], sets: RiskSets) -> tuple:
    """The values of `kernel_arrays`, alpha and gamma, in the types that the kernel is built for."""
    *arrays, alpha, gamma = (np.array(each, float, order="C") for each in values)
    return (*arrays, alpha.item(), gamma.item(), sets)
