"""Proposition 1 as a PyTensor expression."""

from numpy.typing import ArrayLike

from gantr_pymc.core.graphs import Tensor
from gantr_pymc.core.shields import building
from gantr_pymc.data import read_arrays
from gantr_pymc.gantr.arrays import BaseMeasure, Steps, break_points, kernel_arrays
from gantr_pymc.gantr.op import apply_likelihood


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
        and up to ``cuts[p]``. The default is one throughout.

    Returns
    -------
    scalar tensor
        Minus infinity for impossible values, such as a negative rate.
    """
    outcome = read_arrays(time, event, entry, weights)
    cuts, values = profile or ((), None)
    points, sets = break_points(outcome, cuts)
    arrays = kernel_arrays(points, len(outcome), rates, scores, base, values)
    return apply_likelihood([*arrays, alpha, gamma], sets)
