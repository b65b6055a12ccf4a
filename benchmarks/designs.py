"""Simulated trials whose true survival curves are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Design:
    """Two groups, or a continuous covariate, with cumulative hazard ``hazard(t, x)``."""

    hazard: Callable
    share: float | None  # of group 1; None for a standard normal covariate
    censoring: tuple[float, float] | None = None
    entry: float = 0.0  # the latest entry

    @property
    def subjects(self) -> pd.DataFrame:
        """The covariate values at which curves are judged."""
        return pd.DataFrame({"group": [-1.0, 1.0] if self.share is None else [0, 1]})

    def survival(self, times: np.ndarray, step: float | None = None) -> np.ndarray:
        """The true curves of `subjects`, for event times that are rounded up to ``step``."""
        if step:
            times = np.floor(times / step + 1e-9) * step
        return np.exp([-self.hazard(times, x) for x in self.subjects["group"]])

    def draw(self, n: int, seed: int, steps: int | None = None) -> pd.DataFrame:
        """A data set. With ``steps``, times are rounded up to multiples of ``attrs["step"]``.

        Rounding comes before censoring and truncation, which then stay independent of the event.
        """
        rng, size = np.random.default_rng(seed), 4 * n if self.entry else n
        x = rng.normal(size=size) if self.share is None else 1 * (rng.random(size) < self.share)
        target, low, death = rng.exponential(size=size), np.zeros(size), np.full(size, 1e3)
        for _ in range(60):
            middle = (low + death) / 2
            early = self.hazard(middle, x) < target
            low, death = np.where(early, middle, low), np.where(early, death, middle)
        entry = self.entry * rng.random(size) * (rng.random(size) < 0.75)
        limit = entry + rng.uniform(*self.censoring, size) if self.censoring else np.inf
        step = np.minimum(death, limit).max() / steps if steps else None
        if step:
            entry, death, limit = (np.ceil(t / step - 1e-9) * step for t in (entry, death, limit))
        data = pd.DataFrame({"entry": entry, "time": np.minimum(death, limit), "group": x})
        data["event"] = death <= limit
        data = data[data["time"] > data["entry"]].head(n).reset_index(drop=True)
        data.attrs["step"] = step
        return data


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


DESIGNS = {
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
}
