"""Simulated trials whose true survival curves are known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

AGES = pd.DataFrame({"age": stats.norm.ppf((np.arange(40) + 0.5) / 40)})


@dataclass(frozen=True)
class Design:
    """Two groups, or a continuous covariate, with cumulative hazard ``hazard(t, x)``."""

    hazard: Callable
    share: float | None  # of group 1; None for a standard normal covariate
    censoring: tuple[float, float] | None = None
    entry: float = 0.0  # the latest entry
    stray: float | None = None  # the time of one event that is recorded long after the rest
    age_effect: float = 0.0  # the log hazard ratio of a standard normal covariate, age

    @property
    def subjects(self) -> pd.DataFrame:
        """The covariate values at which curves are judged."""
        return pd.DataFrame({"group": [-1.0, 1.0] if self.share is None else [0, 1]})

    def survival(self, times: np.ndarray, step: float | None = None) -> np.ndarray:
        """The true curves of `subjects`, for event times that are rounded up to ``step``.

        They are averaged over `AGES`.
        """
        if step:
            times = np.floor(times / step + 1e-9) * step
        hazards = np.array([self.hazard(times, x) for x in self.subjects["group"]])
        risks = np.exp(self.age_effect * AGES["age"].to_numpy()) if self.age_effect else np.ones(1)
        return np.exp(-hazards[..., None] * risks).mean(axis=-1)

    def draw(
        self, n: int, seed: int, steps: int | None = None, step: float | None = None
    ) -> pd.DataFrame:
        """A data set. Times are rounded up to multiples of ``attrs["step"]``, if there is one.

        That is ``step``, or else such that 98% of the times are within ``steps`` of them.
        Rounding comes before censoring and truncation, which then stay independent of the event.
        """
        rng, size = np.random.default_rng(seed), 4 * n if self.entry else n
        x = rng.normal(size=size) if self.share is None else 1 * (rng.random(size) < self.share)
        targets, age = rng.exponential(size=size), rng.normal(size=size)
        death = event_times(lambda t: self.hazard(t, x), targets / np.exp(self.age_effect * age))
        entry = self.entry * rng.random(size) * (rng.random(size) < 0.75)
        limit = entry + rng.uniform(*self.censoring, size) if self.censoring else np.inf
        step = np.quantile(np.minimum(death, limit), 0.98) / steps if steps else step
        if step:
            entry, death, limit = (np.ceil(t / step - 1e-9) * step for t in (entry, death, limit))
        data = pd.DataFrame({"entry": entry, "time": np.minimum(death, limit), "group": x})
        data["event"], data["age"] = death <= limit, age
        data = data.query("time > entry or entry == 0").head(n).reset_index(drop=True)
        if self.stray:
            data.loc[0, ["time", "event"]] = self.stray, True
        data.attrs["step"] = step
        return data


@cache
def event_quantiles(design: Design, *levels: float) -> np.ndarray:
    """The times by which these shares of the events have come, in a sample that no fit sees."""
    return design.draw(20_000, 0).query("event")["time"].quantile(list(levels)).to_numpy()


def event_times(hazard: Callable, targets: np.ndarray) -> np.ndarray:
    """When each subject's cumulative ``hazard(times)`` first reaches its target."""
    low, high = np.full(len(targets), 1e-14), np.full(len(targets), 1e7)
    for _ in range(64):
        middle = np.sqrt(low * high)
        early = hazard(middle) < targets
        low, high = np.where(early, middle, low), np.where(early, high, middle)
    return np.where(hazard(0 * low) >= targets, 0, high)


def _two(first: Callable, second: Callable) -> Callable:
    return lambda t, x: np.where(x == 1, second(t), first(t))


def _paper(shared: float) -> Design:
    def mix(scale: float, shape: float) -> Callable:
        return lambda t: shared * (t / 1.75) ** 2.2 + (1 - shared) * (t / scale) ** shape

    return Design(_two(mix(2.2, 1.2), mix(1.5, 5.3)), 0.5)


def _delayed(t: np.ndarray) -> np.ndarray:
    return 0.7 * np.minimum(t, 0.6) + 0.2 * np.maximum(t - 0.6, 0)


def _fading(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The hazard is 0.5 (1 + (exp(0.8 x) - 1) exp(-t))."""
    return 0.5 * (t - np.expm1(0.8 * x) * np.expm1(-t))


def _proportional(baseline: Callable, effect: float = 0.5) -> Callable:
    return lambda t, x: baseline(t) * np.exp(effect * (x - 0.5))


def _scans(t: np.ndarray) -> np.ndarray:
    return 0.03 * t + sum(0.25 * stats.norm.cdf(t, at, 0.02) for at in np.arange(0.5, 6, 0.5))


def _lognormal(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    return -stats.lognorm(2).logsf(t * np.exp(0.8 * x))


def _bathtub(t: np.ndarray) -> np.ndarray:
    return 0.2 * t**0.4 + (t / 3.5) ** 5


def _harm_then_benefit(t: np.ndarray) -> np.ndarray:
    return 0.018 * t + 0.072 * np.minimum(t, 5)


def _seasons(t: np.ndarray) -> np.ndarray:
    return 0.4 * (t + 0.8 * np.sin(2 * np.pi * t) / (2 * np.pi))


def _renewals(t: np.ndarray) -> np.ndarray:
    """Contracts end at any time, and many on the day that they come up for renewal."""
    return 0.2 * t + 0.15 * np.floor(t + 1e-9)


def _spike(t: np.ndarray) -> np.ndarray:
    return 0.3 * t + 0.3 * stats.norm.cdf(t, 1.2, 0.03)


def _waves(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The first wave strikes one group harder, and the second the other."""
    first, second = stats.gamma.cdf(t, 6, scale=0.2), stats.gamma.cdf(t, 40, scale=0.12)
    return 0.02 * t + (0.3 + 0.3 * x) * first + (0.9 - 0.4 * x) * second


#: The defaults were chosen with these in view.
TUNED = {
    "paper, l = 0.1": _paper(0.1),
    "paper, l = 0.9": _paper(0.9),
    "unequal, crossing": Design(
        _two(lambda t: (t / 2.2) ** 1.2, lambda t: (t / 1.5) ** 5.3), 0.15, (0, 6)
    ),
    "proportional": Design(lambda t, x: (0.5 + 0.75 * x) * t**0.6, 0.3, (0, 5)),
    "no effect": Design(lambda t, x: (t / 1.5) ** 2.5, 0.3, (0, 5)),
    "delayed effect": Design(_two(lambda t: 0.7 * t, _delayed), 0.5, (1.5, 4)),
    "fading covariate": Design(_fading, None, (0, 6)),
    "delayed entry": Design(
        _two(lambda t: 0.5 * t, lambda t: (t / 2) ** 2), 0.5, (1, 4), entry=1.5
    ),
    "late event": Design(_proportional(lambda t: t), 0.5, (3, 3), stray=300),
    "long tail": Design(_lognormal, 0.5),
    "early risk": Design(_proportional(np.sqrt), 0.5, (0, 6)),
    "scans": Design(_proportional(_scans), 0.5, (2, 5)),
    "harm, then benefit": Design(_two(lambda t: 0.05 * t, _harm_then_benefit), 0.5, (24, 48)),
    "rare exposure": Design(lambda t, x: 0.3 * t * 10.0**x, 0.1, (1, 4)),
    "deaths at zero": Design(lambda t, x: 0.5 * t - np.log(0.9) * x, 0.5, (1, 4)),
    "bathtub": Design(_proportional(_bathtub), 0.5, (1, 6)),
    "plateau": Design(_proportional(lambda t: -np.expm1(-3 * t)), 0.5, (2, 6)),
    "step": Design(_proportional(lambda t: 0.1 * t + 1.2 * np.maximum(t - 1, 0)), 0.5, (1, 5)),
    "spike in one arm": Design(_two(lambda t: 0.3 * t, _spike), 0.5, (2, 5)),
    "incubation": Design(lambda t, x: np.maximum(t - 2 - 0.5 * x, 0) ** 1.5, 0.5, (2, 7)),
}
#: No default was chosen or changed for the sake of these.
UNTUNED = {
    "seasons": Design(_proportional(_seasons), 0.5, (2, 5)),
    "renewals": Design(_proportional(_renewals), 0.4, (2, 5)),
    "two waves": Design(_waves, 0.35, (3, 9)),
    "late cure": Design(_two(lambda t: 0.8 * t**0.8, lambda t: -1.1 * np.expm1(-t)), 0.6, (2, 7)),
    "Pareto": Design(lambda t, x: (0.7 + 0.4 * x) * np.log1p(20 * t), 0.3, (0, 200)),
    "old age": Design(lambda t, x: 0.01 * (1 + x) * np.expm1(t), 0.4, (1, 3), entry=4),
}
DESIGNS = TUNED | UNTUNED
