"""Score distributions: how one jump of the measure is shared among the d risks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy.special import ndtri
from scipy.stats import qmc

from gantr_pymc.backend.graphs import Tensor, Variables, as_data, building
from gantr_pymc.core.parameters import NON_NEGATIVE, UNIT_INTERVAL, Parameter
from gantr_pymc.core.priors import Prior
from gantr_pymc.guards.limits import read_count

# A guard on memory and time, both of which grow in proportion to the nodes.
_MOST_NODES = 2**16


class Score(ABC):
    """The score distribution h of Definition 3, as a mixture with equally weighted nodes."""

    @property
    def size(self) -> int | None:
        """The number of risks, if the distribution fixes it."""
        return None

    @abstractmethod
    def parameters(self, risks: tuple[str, ...]) -> dict[str, Parameter]:
        """The distribution's parameters and their default priors."""

    @abstractmethod
    def nodes(self, variables: Variables, risks: int, count: int) -> Tensor:
        """(components, count, risks): ``count`` nodes for each component of the mixture."""


@dataclass(frozen=True)
class DeltaLogNormal(Score):
    """Definition 4. Its priors are ``delta``, and ``variance``, which by default is fixed."""

    def parameters(self, risks: tuple[str, ...]) -> dict[str, Parameter]:
        variance = {"variance": Parameter(0.1, NON_NEGATIVE)}
        if len(risks) == 1:
            return variance
        delta = Parameter(Prior("LogitNormal", mu=0, sigma=1.5), UNIT_INTERVAL)
        return {"delta": delta, **variance}

    def nodes(self, variables: Variables, risks: int, count: int) -> Tensor:
        delta = variables.get("delta", 1.0)
        return _delta_nodes(delta, risks, count, variables["variance"])


@dataclass(frozen=True)
class LogNormalScore(Score):
    """The LogNormal(m, Sigma) score of section 2.

    Parameters
    ----------
    mean : sequence of float, (d,)
    covariance : sequence of sequences of float, (d, d)
        Like the mean, this is of the scores themselves and not of their logarithms.
    """

    mean: Sequence[float]
    covariance: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        for name in ("mean", "covariance"):  # held as plain data, so that they can be saved
            object.__setattr__(self, name, np.asarray(getattr(self, name), float).tolist())

    @property
    def size(self) -> int:
        return len(self.mean)

    def parameters(self, risks: tuple[str, ...]) -> dict[str, Parameter]:
        mean, covariance, d = np.array(self.mean), np.array(self.covariance), len(risks)
        if mean.shape != (d,) or covariance.shape != (d, d) or not (mean > 0).all():
            raise ValueError(f"With {d} risks, give {d} positive means and a {d} x {d} covariance.")
        ratios = covariance / np.outer(mean, mean)
        possible = np.allclose(ratios, ratios.T) and (ratios > -1).all()
        if not possible or np.linalg.eigvalsh(np.log1p(ratios))[0] <= 0:
            raise ValueError("No log-normal distribution has this mean and covariance.")
        return {}

    def nodes(self, variables: Variables, risks: int, count: int) -> Tensor:
        return lognormal_nodes(self.mean, self.covariance, risks, count)[None]


@building()
def lognormal_nodes(mean: Tensor, covariance: Tensor, risks: int, count: int = 32) -> Tensor:
    """Fixed quasi-Monte Carlo nodes of the LogNormal(m, Sigma) score distribution (section 2).

    Parameters
    ----------
    mean, covariance : tensor, (risks,) and (risks, risks)
        Of the scores themselves, not of their logarithms.
    risks, count : int
        As in `delta_lognormal_nodes`.

    Returns
    -------
    tensor, (count, risks)
    """
    mean, covariance = (pt.as_tensor(each, dtype="float64") for each in (mean, covariance))
    log_covariance = pt.log1p(covariance / pt.outer(mean, mean))
    root = pt.linalg.cholesky(log_covariance)
    logs = (normal_points(count, risks)[:, None, :] * root).sum(axis=-1)
    return mean * pt.exp(logs - pt.diagonal(log_covariance) / 2)


@building()
def delta_lognormal_nodes(
    delta: Tensor, risks: int, count: int = 32, variance: Tensor = 0.1
) -> Tensor:
    """Fixed quasi-Monte Carlo nodes of the delta-LogNormal score distribution (Definition 4).

    Component c has independent log-normal coordinates. On the natural scale, each has the given
    variance, and the mean is 1 for coordinate c and ``delta + 0.01 (1 - delta)`` for the others.

    Parameters
    ----------
    delta : scalar tensor or float
        How much the risks share, from 0 (nearly independent) to 1. Other values give NaN nodes,
        for which `marginal_log_likelihood` is minus infinity.
    risks : int
        The dimension d.
    count : int
        The number M of nodes in each component, a power of two.
    variance : scalar tensor or float
        The paper's sigma.

    Returns
    -------
    tensor, (risks, count, risks)
        Smooth in ``delta`` and ``variance``. If both are numbers, ``.eval()`` gives the array.
    """
    return pt.specify_shape(_delta_nodes(delta, risks, count, variance), (risks, None, risks))


def _delta_nodes(delta: Tensor, risks: int, count: int, variance: Tensor) -> Tensor:
    """With the number of risks left open in the graph, so that compiled code serves any."""
    delta, variance = (pt.as_tensor(each, dtype="float64") for each in (delta, variance))
    shared = pt.where((delta >= 0) & (delta <= 1), delta + 0.01 * (1 - delta), np.nan)
    mean = pt.where(as_data(np.eye(risks, dtype=bool), "own_risk"), 1.0, shared)[:, None, :]
    log_variance = pt.log1p(variance / mean**2)
    points = normal_points(count, risks)
    normals = np.stack([np.roll(points, own, axis=1) for own in range(risks)])
    normals = as_data(normals, "normal_points")
    # The tiny addend keeps the gradient finite where the variance is zero.
    return mean * pt.exp(pt.sqrt(log_variance + 1e-300) * normals - log_variance / 2)


def normal_points(count: int, dimension: int) -> np.ndarray:
    """A Sobol' set at the midpoints of its boxes, mapped to normals of exactly unit variance.

    No random generator is involved, so the points are the same in every version of NumPy. Sets
    of different sizes have no point in common.
    """
    if read_count("The number of nodes", count, 2, _MOST_NODES).bit_count() > 1:
        raise ValueError(f"The number of nodes must be a power of two, not {count}.")
    digits = (qmc.Sobol(dimension, scramble=False).random(count) * count).astype(int)
    # Shifting each coordinate's digits moves the first point off the cube's corner.
    golden = (np.sqrt(5) - 1) / 2
    shifts = (golden * np.arange(1, dimension + 1) % 1 * count).astype(int)
    points = ndtri(((digits ^ shifts) + 0.5) / count)
    return points / points.std(axis=0)
