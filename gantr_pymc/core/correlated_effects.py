"""Letting a group's effects on competing causes be correlated, after each cause has been fitted.

A centre that is bad for one cause is often bad for another. Separate fits shrink its effects
independently, which misstates the chance of no event at all. So each group's draws are moved, by a
linear map, from the normal that matches them to the posterior under a correlated prior. The
correlation is estimated by EM, with each cause's variance held as it was fitted.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gantr_pymc.core.group_averages import FEWEST_GROUPS, matrix_root
from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.core.posterior import Posterior

_ROUNDS = 100
# The prior on the correlation is worth so many groups with independent effects.
_PRIOR_GROUPS = 5


def correlate_effects(causes: Sequence[Posterior]) -> list[Posterior]:
    """The causes' posteriors, with the draws of their random effects moved."""
    if len(causes) == 1:
        return [*causes]
    trees = [each.tree.copy() for each in causes]
    design = causes[0].model.sample.design
    for name, term in zip(effect_names(design), design.random_effects, strict=True):
        effects = np.stack([each.draws[name].to_numpy() for each in causes], axis=-1)
        if effects.shape[1] >= FEWEST_GROUPS and not term.is_frailty:  # a frailty is joint already
            for tree, moved in zip(trees, np.moveaxis(_moved(effects), -1, 0), strict=True):
                old = tree["internal"].to_dataset()[name]
                tree["internal"][name] = old.copy(data=moved.reshape(old.shape))
    return [replace(each, tree=tree) for each, tree in zip(causes, trees, strict=True)]


def _moved(effects: np.ndarray) -> np.ndarray:
    """Draws (draws, group, cause)."""
    # Their mean over the groups goes with each cause's baseline, and stays.
    level = effects.mean(axis=1, keepdims=True)
    scale = np.sqrt(((effects - level) ** 2).mean(axis=(0, 1)))
    standard = (effects - level) / scale
    means, variances = standard.mean(axis=0), standard.var(axis=0)
    identity, correlation = np.eye(len(scale)), np.eye(len(scale))
    information = (1 / variances - 1).clip(0)[..., None] * identity
    for _ in range(_ROUNDS):
        covariances = np.linalg.inv(information + np.linalg.inv(correlation))
        joint = np.matvec(covariances, means / np.minimum(variances, 1))
        total = joint.T @ joint + covariances.sum(axis=0) + _PRIOR_GROUPS * identity
        correlation = total / np.sqrt(np.outer(total.diagonal(), total.diagonal()))
    sd = np.sqrt(np.minimum(variances, 1))
    roots = matrix_root(covariances / sd[..., None] / sd[:, None])
    moved = joint + sd * np.matvec(roots, (standard - means) / sd)
    return level + scale * (moved - moved.mean(axis=1, keepdims=True))
