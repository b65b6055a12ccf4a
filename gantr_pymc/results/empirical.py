"""Kaplan-Meier from plain columns, to set beside a model's curves."""

from numpy.typing import ArrayLike

from gantr_pymc import data


def kaplan_meier(
    time: ArrayLike,
    event: ArrayLike,
    entry: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> data.KaplanMeier:
    """The Kaplan-Meier estimate, as a right-continuous function of time.

    The arguments are as in `marginal_log_likelihood`.

    Examples
    --------
    >>> kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0])([1, 3])
    array([0.75 , 0.375])
    """
    return data.kaplan_meier(data.read_arrays(time, event, entry, weights))
