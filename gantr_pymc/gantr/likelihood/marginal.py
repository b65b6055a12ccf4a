"""Proposition 1 as a PyTensor expression, and its arguments in the shapes that the kernel takes."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.raise_op import CheckAndRaise

from gantr_pymc.backend.graphs import Tensor, as_data, building
from gantr_pymc.data import Outcome, read_arrays
from gantr_pymc.gantr.likelihood.op import apply_likelihood
from gantr_pymc.kernel.risk_sets import RiskSets, link_rows

#: ``base(start, end)`` gives kappa(end) - kappa(start) and kappa'(end) for k intervals. Each is
#: (k, components), or (k,) for one measure that the components share equally.
type BaseMeasure = Callable[[np.ndarray, np.ndarray], tuple[Tensor, Tensor]]
#: The times at which a step function changes, and its values, (cuts + 1, d).
type Steps = tuple[ArrayLike, Tensor]


@building()
def marginal_log_likelihood(
    time: ArrayLike,
    event: ArrayLike,
    rates: Tensor,
    scores: Tensor,
    alpha: Tensor = 1.0,
    gamma: Tensor = 1.0,
    entry: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    base: BaseMeasure | None = None,
    profile: Steps | None = None,
) -> Tensor:
    """The GANTR log-likelihood with the random measure integrated out (Proposition 1).

    Put it in ``pm.Potential``. It has an analytic gradient with respect to ``rates``,
    ``scores``, ``alpha``, ``gamma``, the profile and whatever ``base`` returns. It has no second
    derivative.

    Parameters
    ----------
    time : array_like, (n,)
        Times of event or censoring. Ties of any size are handled exactly, and times that differ
        only by rounding error count as tied.
    event : array_like of bool, (n,)
    rates : tensor, (n, d)
        The non-negative values f_i(beta, X_l) of equation (7).
    scores : tensor, (M, d) or (components, M, d)
        Equally weighted nodes V of the score distribution, as from `delta_lognormal_nodes`.
    alpha, gamma : scalar tensor
        The gamma process of equation (4), whose intensity is gamma exp(-alpha z) / z.
    entry : array_like, (n,), optional
        A subject is at risk after its entry. An entry of zero is the same as none.
    weights : array_like of whole numbers, (n,), optional
        A row counts as that many repeated rows, and so as a tie.
    base : callable, optional
        ``base(start, end)`` takes two arrays of k times, and returns kappa(end) - kappa(start)
        and kappa'(end). Each is (k, components), or (k,) to be shared equally among them.
        The default is the paper's kappa(t) = t.
    profile : (cuts, values), optional
        A step function that multiplies the size of each risk's jumps. ``cuts`` is an array of
        rising times, and row p of the tensor ``values``, (cuts + 1, d), holds after ``cuts[p - 1]``
        and up to ``cuts[p]``. The default is one throughout. A value that is exactly zero gets no
        gradient.

    Returns
    -------
    scalar tensor
        Minus infinity for impossible values, such as a negative rate.

    Examples
    --------
    With one event at time 2, the likelihood is log(2) / 4.

    >>> value = gantr.marginal_log_likelihood([2], [1], rates=[[1.0]], scores=[[1.0]])
    >>> bool(np.isclose(value.eval(mode="FAST_COMPILE"), np.log(np.log(2) / 4)))
    True
    """
    outcome = read_arrays(time, event, entry, weights)
    cuts, values = profile or ((), None)
    points, sets = break_points(outcome, cuts)
    arrays = kernel_arrays(points, len(outcome), rates, scores, base, values)
    return apply_likelihood([*arrays, alpha, gamma], sets)


def break_points(
    outcome: Outcome, cuts: ArrayLike = (), extra: ArrayLike = ()
) -> tuple[np.ndarray, RiskSets]:
    """Every time at which the risk set or the profile changes, with ``extra``, and the indices."""
    cuts = outcome.query(cuts, extrapolate=True) if np.size(cuts) else np.empty(0)
    if (np.diff(cuts) <= 0).any():
        raise ValueError("The profile's cuts must be in rising order.")
    points, start, last = place_rows(outcome, cuts, np.asarray(extra, float))
    return points, link_rows(start, last, outcome.event, outcome.weights, cuts.searchsorted(points))


def place_rows(outcome: Outcome, cuts: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, ...]:
    """The break points, and the first and last of them at which each row is at risk."""
    end = max(outcome.time.max(initial=0), extra.max(initial=0))
    others = np.concatenate([outcome.entry, cuts[cuts < end], extra])
    points = np.union1d(outcome.time, others[others > 0])  # at zero there is nothing to break
    return points, points.searchsorted(outcome.start, "right"), points.searchsorted(outcome.time)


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
    return [rates.T, pt.atleast_3d(scores, left=True), *measure, profile]
