"""The spread of a fit under sampling weights.

Raising each row's likelihood to its weight w gives the right centre, but a curvature K = L + P,
with L = sum(w s s') over the rows' scores s and P the prior's. The estimate's variance is the
sandwich K^-1 (J + P) K^-1, where J = sum(g g') over the subjects' sums g of w s (Lin and Wei, 1989;
Binder, 1992). A linear map takes the draws from the one to the other, as in Williams and Savitsky
(2021). With equal weights it leaves them as they are.
"""

import numpy as np
import xarray as xr

from gantr_pymc.backend.graphs import batched, building
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.group_averages import matrix_root
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.guards.limits import refuse_large
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.nuts import with_log_densities

# For differences, in posterior standard deviations.
_STEP = 1e-4
# A heavy tail has no curvature, and counts as having this little, in the same unit.
_LEAST_CURVATURE = 1e-3


def with_sandwich(model: SurvivalModel, tree: xr.DataTree) -> xr.DataTree:
    """One hazard's draws from ``model.pymc_model``, spread as their sampling weights require."""
    prior = LogDensity(model.pymc_model, power=0.0)
    points = _unconstrained(model, tree["posterior"].to_dataset())
    flat = points.reshape(-1, points.shape[-1])
    centre, scale = flat.mean(axis=0), flat.std(axis=0) + 1e-12
    refuse_large("Use fewer strata or terms.", rows=3 * len(model.sample.rows), values=len(centre))

    curvature = prior.hessian_products(centre, np.diag(scale), _STEP) * scale
    sizes, axes = np.linalg.eigh(curvature + curvature.T)
    information = axes * np.maximum(sizes / 2, _LEAST_CURVATURE) @ axes.T
    near = prior.constrain((centre + _STEP * np.vstack([0 * scale, np.diag(scale)]))[None])
    given = {"posterior": near, "constant_data": tree["constant_data"].to_dataset()}
    terms = model.pooled_terms(Draws(xr.DataTree.from_dict(given)).draws)
    scores, (pooled, _, inverse) = (terms[1:] - terms[0]) / _STEP, model.sample.pooled
    information += scores * pooled.weights @ scores.T

    joined, opening, _ = model.sample.spells
    own, root = scores[:, inverse[opening]], matrix_root(information)
    own = np.linalg.solve(root, own)
    subjects = np.add.reduceat(
        own * joined.weights, np.unique(joined.owner, return_index=True)[1], axis=1
    )
    effect = np.eye(len(centre)) + subjects @ subjects.T - own * joined.weights @ own.T
    stretch = np.linalg.solve(root, matrix_root(effect) @ root)

    spread = prior.constrain(centre + (points - centre) / scale @ stretch.T * scale)
    tree, before = tree.copy(), tree["posterior"].to_dataset()
    tree["posterior"] = before.assign({k: x.variable for k, x in spread.items() if k in before})
    return with_log_densities(model.pymc_model, tree) if "log_prior" in tree.children else tree


@building()
def _unconstrained(model: SurvivalModel, draws: xr.Dataset) -> np.ndarray:
    """(chain, draw, value)."""
    graph, sizes = model.pymc_model, (draws.sizes["chain"], draws.sizes["draw"])
    free = graph.free_RVs
    values = [
        each
        if (to := graph.rvs_to_transforms[each]) is None
        else to.forward(each, *each.owner.inputs)
        for each in free
    ]
    given = (draws[x.name].to_numpy().reshape(-1, *draws[x.name].shape[2:]) for x in free)
    found = batched(free, values)(sizes[0] * sizes[1], *given)
    return np.dstack([each.reshape(*sizes, -1) for each in found])
