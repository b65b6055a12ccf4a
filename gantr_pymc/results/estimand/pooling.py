"""Draws from fits to several imputations, laid side by side.

The mixture of m posteriors has the variance W + (m - 1) B / m, where W is within fits and B is
between their means. Rubin (1987) has W + (m + 1) B / m, since so few imputations are a sample too.
So each fit's draws move from the common mean, by the factor that makes up the difference.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gantr_pymc.plots.curves import GroupCurve
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.intervals import holding, limits


def pool_draws(draws: Sequence[np.ndarray], *, log: bool = False) -> np.ndarray:
    """From each fit's (draws, ...) to all of them. None moves outside the range of them all."""
    given, count = np.array(draws), len(draws)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        values = np.log(given) if log else given
        means = np.nanmean(values, axis=1, keepdims=True)
        moves = (np.sqrt((count + 1) / (count - 1)) - 1) * (means - means.mean(axis=0))
        moves = np.where(np.isfinite(moves), moves, 0)
        moved = given * np.exp(moves) if log else given + moves
        return np.concatenate(moved.clip(np.nanmin(given, (0, 1)), np.nanmax(given, (0, 1))))


def missing_information(draws: Sequence[np.ndarray]) -> float:
    """The share of one quantity's variance that is there because values are missing."""
    between = (1 + 1 / len(draws)) * np.var(np.mean(draws, axis=1), ddof=1)
    return between / max(between + np.var(draws, axis=1).mean(), 1e-300)


def pool_estimands(parts: Sequence[Estimand]) -> Estimand:
    """The same question's answers as one. Labels are the first's, whose counts may differ."""
    first = parts[0]
    if len({tuple(re.sub(r"\(n = \d+\)", "", x) for x in each.entries) for each in parts}) > 1:
        raise ValueError(
            "The imputations give this different groups or values. Name those that you want, as "
            'in standardise({"grade": [1, 2]}).'
        )
    reaches = [each.extrapolated for each in parts if each.extrapolated is not None]
    return replace(
        first,
        title=f"{first.title}, pooled over {len(parts)} imputations",
        shape=(len(parts) * first.shape[0], first.shape[1]),
        fingerprint=-1,
        source=partial(_pooled_block, [each.source for each in parts], first.skewed),
        extrapolated=np.mean(reaches, axis=0) if reaches else None,
    ).settled()


def _pooled_block(
    sources: Sequence[Callable[[np.ndarray], Block]], skewed: bool, some: np.ndarray
) -> Block:
    lows, highs, modes = zip(*(source(some) for source in sources), strict=True)
    # A draw that is only bounded is infinite in ``highs``, and then none of its kind moves.
    low, high = np.concatenate(lows), pool_draws(highs, log=skewed)
    bounded = low < np.concatenate(highs)
    mode = None if modes[0] is None else np.mean(modes, axis=0)
    return Block(np.where(bounded, low, high) if bounded.any() else high, high, mode)


def interpolate(times: np.ndarray, own: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From (..., own) at one fit's times to (..., times) at another's, linearly."""
    place = np.interp(times, own, np.arange(len(own)))
    left, right = values[..., np.floor(place).astype(int)], values[..., np.ceil(place).astype(int)]
    return left + place % 1 * (right - left)


def pool_curves(parts: Sequence[GroupCurve], prob: float, simultaneous: bool) -> GroupCurve:
    """One group's curves as one, at the first fit's times and over its model-free estimate."""
    first = parts[0]
    count = min(len(each.draws) for each in parts)
    draws = pool_draws([interpolate(first.times, each.times, each.draws[:count]) for each in parts])
    mean = np.mean([interpolate(first.times, each.times, each.mean) for each in parts], axis=0)
    lower, upper = holding(mean, *limits(draws, draws, prob, simultaneous))
    return replace(first, mean=mean, lower=lower, upper=upper, draws=draws)
