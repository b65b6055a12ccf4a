"""Coordinates for random effects in which they are nearly standard normal, whatever their scale.

Non-centred effects suit small groups, and centred ones large groups. These do both. Given the scale
sigma, a group with the information I has the posterior variance 1 / (1 / sigma^2 + I), and its
coordinate is measured in that. The Jacobian is then Laplace's factor for the group, so the joint
density no longer rises without bound as sigma falls.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from gantr_pymc.backend.graphs import Tensor, as_data


class Guess(NamedTuple):
    """What the data say of some groups' effects, roughly. Errors in it cost NUTS only time.

    Attributes
    ----------
    information, score : (groups,)
        The log-likelihood of each effect u is about score * u - information * u^2 / 2.
    shares : (groups,)
        The groups' weights in their centre, which sum to one.
    """

    information: np.ndarray
    score: np.ndarray
    shares: np.ndarray


def normal_effects(name: str, mean: Tensor, sd: Tensor, guess: Guess, dim: str) -> Tensor:
    """Add Normal(mean, sd) effects to the current model. Data say little of their weighted mean."""
    # A transform can read only its variable's inputs, so the guess has to be among them.
    arrays = [as_data(each) for each in guess]
    functions = {"logp": _logp, "random": _random, "signature": "(g),(),(g),(g),(g)->(g)"}
    return pm.CustomDist(
        name, mean, sd, *arrays, dims=dim, default_transform=Shrinking(), **functions
    )


def _logp(value: Tensor, mean: Tensor, sd: Tensor, *guess: Tensor) -> Tensor:
    return -(((value - mean) / sd) ** 2 + pt.log(2 * np.pi * sd**2)).sum() / 2


def _random(
    mean: np.ndarray, sd: np.ndarray, *_: Any, rng: np.random.Generator, size: tuple | None
) -> np.ndarray:
    return mean + np.asarray(sd)[..., None] * rng.standard_normal((*(size or ()), mean.shape[-1]))


class Shrinking(Transform):
    """The transform of `normal_effects`."""

    name = "shrunk"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        mean, spread, stretch, shares = _normal(inputs)
        return (value - (shares * value).sum() + value.mean() / stretch - mean) / spread

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        mean, spread, stretch, shares = _normal(inputs)
        moved = mean + spread * value
        return moved - moved.mean() + stretch * (shares * moved).sum()

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        _, spread, stretch, _ = _normal(inputs)
        return pt.log(spread).sum() + pt.log(stretch)


def _normal(inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Each effect's mean and spread, how much wider their unseen mean is, and the shares."""
    prior_mean, sd, information, score, shares = inputs[-5:]
    variances = sd**2 / (1 + sd**2 * information)
    mean = variances * (score + prior_mean / sd**2)
    identified = shares.shape[0] * (shares**2 * variances).sum()
    return mean - (shares * mean).sum(), pt.sqrt(variances), sd / pt.sqrt(identified), shares
