"""The checks that only a GANTR fit needs."""

import numpy as np

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.gantr.measure import Measure
from gantr_pymc.results.diagnostics import Check

NODE_CHECK = "Score-node error (posterior sd)"
_DRAWS = 200


def check_nodes(posterior: Posterior, used: Measure, finer: Measure) -> Check:
    """How far a larger, separate set of nodes would move the curves and coefficients.

    Changing the log-likelihood by a small D moves the posterior mean of q by cov(q, D). The size
    of D alone would mislead: on large data most of it is a rescaling that gamma absorbs.
    """
    picks = np.unique(np.linspace(0, posterior.count - 1, _DRAWS).astype(int))
    draws = posterior.draws.isel(sample=picks)
    change = finer.log_likelihood(draws) - used.log_likelihood(draws)
    quantities = [posterior.probe.to_numpy().reshape(posterior.count, -1)[picks]]
    if "beta" in draws:
        quantities.append(draws["beta"].to_numpy().reshape(len(picks), -1))
    values = np.hstack(quantities)
    values = values[:, values.std(axis=0) > 1e-9 * np.abs(values).max(axis=0)]
    scores = (values - values.mean(axis=0)) / values.std(axis=0)
    shift = np.abs((change - change.mean()) @ scores / len(picks)).max(initial=0.0)
    advice = "The score nodes are too few for these data. Pass a larger nodes= to the model."
    return Check.at_most(NODE_CHECK, shift, 0.1, advice)


def check_collapse(posterior: Posterior, measure: Measure) -> Check:
    """Whether a free alpha has let a homogeneous model fall back on its constant hazard.

    The posterior weighs the centre against the data as alpha against <R_j, V>.
    """
    picks = np.unique(np.linspace(0, posterior.count - 1, 20).astype(int))
    weights = []
    for line in measure.lines(posterior.draws.isel(sample=picks)):
        nodes = line.nodes.transpose(0, 2, 1).reshape(-1, line.nodes.shape[1])
        weights.append(1 / (1 + (line.at_risk @ nodes[nodes.any(axis=1)].mean(axis=0)).max()))
    advice = (
        "The fit has collapsed toward a constant hazard, whatever the data look like. "
        'Leave alpha fixed, or use base="learned".'
    )
    return Check.at_most("Weight of the constant hazard", np.median(weights), 0.1, advice)
