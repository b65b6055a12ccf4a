"""All the monomials of d variables up to some degree, and their derivatives, on lanes."""

from typing import NamedTuple

import numpy as np

from gantr_pymc.kernel.compiling import compiled, inlined
from gantr_pymc.kernel.lanes import load, store


class Monomials(NamedTuple):
    """Monomials in order of degree. The first is 1, and the next d are the variables.

    Attributes
    ----------
    parent, variable : (count,) int
        Monomial k is monomial ``parent[k]`` times that variable.
    log_series : (count,)
        log1p(<x, u>) is the sum over k of ``log_series[k]`` times monomial k of x and of u.
    ends : (degrees + 1,) int
        How many monomials there are up to each degree.
    """

    parent: np.ndarray
    variable: np.ndarray
    log_series: np.ndarray
    ends: np.ndarray


@compiled
def list_monomials(d: int, most: int, highest: int) -> Monomials:
    """As many whole degrees, up to ``highest``, as make at most ``most`` monomials."""
    parent, variable = np.zeros(most, np.int64), np.zeros(most, np.int64)
    repeats, log_series = np.zeros(most), np.zeros(most)
    ends, first = np.zeros(highest + 1, np.int64), 0
    ends[0] = k = 1
    for degree in range(1, highest + 1):
        for earlier in range(first, ends[degree - 1]):
            for i in range(variable[earlier], d):
                if k == most:
                    return Monomials(parent, variable, log_series, ends[:degree])
                parent[k], variable[k] = earlier, i
                repeats[k] = repeats[earlier] + 1 if i == variable[earlier] else 1
                log_series[k] = log_series[earlier] * (1 - degree) / repeats[k] if earlier else 1
                k += 1
        first, ends[degree] = ends[degree - 1], k
    return Monomials(parent, variable, log_series, ends[:])


@inlined
def raise_powers(table: Monomials, count: int, values: np.ndarray, at: int) -> None:
    """Fill ``values[at]`` (count, WIDTH), given the variables in its rows 1 to d."""
    for k in range(table.ends[1], count):
        factor = load(values, (at, 1 + table.variable[k]))
        store(values, (at, k), load(values, (at, table.parent[k])) * factor)


@inlined
def pull_powers(
    table: Monomials, count: int, values: np.ndarray, at: int, slopes: np.ndarray
) -> None:
    """Gather derivatives with respect to all monomials into those for the variables, in place."""
    for k in range(count - 1, table.ends[1] - 1, -1):
        slope, parent, own = load(slopes, (k,)), table.parent[k], 1 + table.variable[k]
        store(slopes, (parent,), load(slopes, (parent,)) + slope * load(values, (at, own)))
        store(slopes, (own,), load(slopes, (own,)) + slope * load(values, (at, parent)))
