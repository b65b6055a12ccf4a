"""The check that subjects who can repeat a transition differ only by their covariates.

Subject i has O_i such events where Cox regression expects E_i. With no frailty (O_i - E_i)^2 has
the mean of O_i, and with one of variance v it gains about v E_i^2. The sum of the excesses is the
score statistic of Commenges and Andersen (1995).
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from gantr_pymc.core.multipliers import multipliers
from gantr_pymc.core.pilot import expected_events
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.inference.checks import Check
from gantr_pymc.outcomes.survival import FEWEST

NAME = "Differences between subjects (sd)"
# So much variance is added to chance, since less would move a curve by under 0.01.
_LIMIT, _SLACK = 3.0, 0.03


def check_dispersion(posterior: Posterior) -> list[Check]:
    """For the model of one transition, if enough subjects repeat it and it has no frailty."""
    sample = posterior.model.sample
    outcome, rows = sample.outcome, sample.rows
    if not sample.id or any(each.is_frailty for each in sample.design.random_effects):
        return []
    # The outcome's own subjects are single stays.
    owner = pd.factorize(sample.frame[sample.id])[0]
    weights = pd.Series(outcome.weights).groupby(owner).max().to_numpy()
    observed = np.bincount(owner, outcome.weights * outcome.event) / weights
    if weights @ (observed > 1) < FEWEST:
        return []
    if not rows.is_plain:
        shifts = np.log(multipliers(posterior.thinned(20), rows).mean(axis=0))
        rows = replace(rows, offset=shifts, entered=None)
    expected = np.bincount(owner, expected_events(outcome, rows, sample.design)) / weights
    excess, scale = (observed - expected) ** 2 - observed, weights @ expected**2
    size = weights @ excess / np.sqrt(weights @ excess**2 + (_SLACK * scale) ** 2)
    advice = (
        "Some subjects repeat this transition more often than their covariates explain, so the "
        f"chance of ever making it is overstated. Add (1 | {sample.id}) to the formula."
    )
    return [Check.at_most(NAME, max(size, 0), _LIMIT, advice)]
