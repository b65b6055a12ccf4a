"""The groups that ArviZ's plain calls look for, beyond those that a fit keeps.

Subjects are not independent once a measure is integrated out. LOO needs each subject's term c_l,
log L(all) - log L(all but l), and power-scaling needs the joint log L, which is not their sum. With
D = log L - sum_l c_l in each draw, c_l + (D - mean of D) / n serves both: its sum is the joint
value plus a constant, and each term moves by far less than its Monte Carlo error.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from gantr_pymc.backend.lazy import lazily
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.fit.prior_predictive import draw_prior
from gantr_pymc.inference.nuts import JOINT
from gantr_pymc.workflow.loo import MOST_TERMS

# Enough for a smooth plot of a prior. They are drawn only when first read.
_PRIOR_DRAWS = 1000


def for_arviz(posterior: Posterior, seed: int) -> xr.DataTree:
    """A fit's own groups with ``prior`` and, if its draws are from chains, ``log_likelihood``."""
    tree, prior, variables = posterior.tree.copy(), _Prior(posterior.model, seed), {}
    for name, each in tree["posterior"].data_vars.items():
        coords: dict[Any, Any] = {"chain": [0], "draw": range(_PRIOR_DRAWS)}
        coords |= {dim: each[dim].values for dim in each.dims[2:]}
        variables[name] = lazily(coords, partial(prior.values, name))
    tree["prior"] = xr.Dataset(variables)
    if not posterior.from_chains:
        return tree
    joint, sample = tree["sample_stats"][JOINT], posterior.model.sample.subjects
    counts = sample.outcome.counts * sample.outcome.informative
    size = max(int(counts.sum()), len(posterior.model.sample.rows))
    if not posterior.model.hazards.has_loo or posterior.count * size > MOST_TERMS:
        tree["log_likelihood"] = joint_only(posterior)
        return tree
    rows = np.arange(len(counts)).repeat(counts)
    index = sample.rows.index[rows]
    plain = index.is_unique and index.inferred_type in ("integer", "string")  # as netCDF can hold
    labels = index.to_numpy() if plain else range(len(rows))
    coords = {"chain": joint["chain"].values, "draw": joint["draw"].values, "subject": labels}
    terms = lazily(coords, partial(_shared_terms, posterior, rows))
    tree["log_likelihood"] = terms.to_dataset(name="outcome")
    return tree


def joint_only(posterior: Posterior) -> xr.Dataset:
    """A ``log_likelihood`` group that serves power-scaling, and that ``az.loo`` refuses.

    Power-scaling adds up the group's variables. LOO takes no group of two, and names them.
    """
    joint = posterior.tree["sample_stats"].to_dataset()[JOINT]
    return xr.Dataset({"joint": joint, "no_terms_for_loo": xr.zeros_like(joint)})


def _shared_terms(posterior: Posterior, rows: np.ndarray) -> np.ndarray:
    model = posterior.model
    terms = model.sample.by_subject(model.hazards.leave_one_out(posterior.draws))[:, rows]
    rest = posterior.tree["sample_stats"][JOINT].to_numpy().ravel() - terms.sum(axis=1)
    terms += (rest - rest.mean())[:, None] / len(rows)
    return terms


@dataclass
class _Prior:
    """One set of draws from a model's prior, which is made when it is first needed."""

    model: SurvivalModel
    seed: int

    @cached_property
    def _tree(self) -> xr.DataTree:
        return draw_prior(self.model, _PRIOR_DRAWS, np.random.default_rng([self.seed, 3]))

    def values(self, name: Hashable) -> np.ndarray:
        return self._tree["posterior"][str(name)].to_numpy()
