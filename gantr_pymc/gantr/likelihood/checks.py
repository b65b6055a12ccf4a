"""The checks that only a GANTR fit needs."""

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import thin
from gantr_pymc.gantr.likelihood.measure import Measure
from gantr_pymc.inference.checks import Check

NODE_CHECK = "Score-node error (posterior sd)"
# The shift allowed, in posterior sd, and the draws for a first bound, which is cheap but rough.
_LIMIT, _FEW_DRAWS = 0.1, 20


def check_nodes(draws: xr.Dataset, curves: np.ndarray, used: Measure, finer: Measure) -> Check:
    """How far a larger, separate set of nodes would move the curves and coefficients.

    Changing the log-likelihood by a small D moves the posterior mean of q by cov(q, D). The
    spread of D bounds that, and a few draws show whether it is far inside the limit. But on large
    data most of D can be a rescaling that gamma absorbs, and then the covariances are needed.
    """
    advice = "The score nodes are too few for these data. Pass a larger nodes= to the model."
    few = draws.isel(sample=thin(draws.sizes["sample"], _FEW_DRAWS))
    if (bound := np.std(finer.log_likelihood(few) - used.log_likelihood(few))) < _LIMIT / 3:
        return Check.at_most(NODE_CHECK, bound, _LIMIT, advice)

    change = finer.log_likelihood(draws) - used.log_likelihood(draws)
    quantities = [curves, draws["beta"].to_numpy()] if "beta" in draws else [curves]
    values = np.hstack([each.reshape(len(change), -1) for each in quantities])
    values = values[:, values.std(axis=0) > 1e-9 * np.abs(values).max(axis=0)]
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    shift = np.abs((change - change.mean()) @ standard / len(change)).max(initial=0.0)
    return Check.at_most(NODE_CHECK, shift, _LIMIT, advice)


def check_collapse(draws: xr.Dataset, measure: Measure) -> Check:
    """Whether a free alpha has let a homogeneous model fall back on its constant hazard.

    The posterior weighs the centre against the data as alpha against <R_j, V>.
    """
    weights = []
    for line in measure.lines(draws):
        nodes = line.nodes.transpose(0, 2, 1).reshape(-1, line.nodes.shape[1])
        exposures = nodes[nodes.any(axis=1)].mean(axis=0) @ (line.survivors + line.leaving)
        weights.append(1 / (1 + exposures.max()))
    advice = (
        "The fit has collapsed toward a constant hazard, whatever the data look like. "
        'Leave alpha fixed, or use base="learned".'
    )
    return Check.at_most("Weight of the constant hazard", np.median(weights), 0.1, advice)
