"""The posterior mode over a cut point, in which the likelihood is a step function."""

from dataclasses import dataclass

import numpy as np
import pymc as pm

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.peaks import NEGLIGIBLE, Mode, follow

# Gaps in one pass, each of which costs an optimisation. Fewer could step over a narrow mode.
_MOST_TRIED = 200


@dataclass(frozen=True, eq=False)
class Gap:
    """A span between neighbouring values of a covariate, and the best point with the cut there."""

    low: float
    high: float
    log_prior: float
    mode: Mode

    @property
    def middle(self) -> float:
        """The value that stands for the whole gap."""
        return (self.low + self.high) / 2

    @property
    def log_density(self) -> float:
        """The joint log density."""
        return self.mode.log_density + self.log_prior


def search_cuts(density: LogDensity, cut: Tensor, values: np.ndarray, maxiter: int) -> list[Gap]:
    """The gaps whose posterior density is not negligible, the highest first.

    ``density`` holds the variable ``cut`` fixed, and ``values`` are where the likelihood steps.
    When there are many, they are thinned, and the search is repeated over the range that matters.
    """
    middles = (values[1:] + values[:-1]) / 2
    allowed = np.flatnonzero(np.isfinite(pm.logp(cut, middles).eval(mode=NUMPY_MODE)))
    if len(allowed) == 0:
        raise ValueError(f"The prior of {cut.name!r} allows no cut between the covariate's values.")
    first, last, start = allowed[0], allowed[-1] + 1, density.start
    while True:
        places = np.unique(np.linspace(first, last, _MOST_TRIED + 1).round().astype(int))
        edges = values[places]
        log_priors = pm.logp(cut, (edges[1:] + edges[:-1]) / 2).eval(mode=NUMPY_MODE)
        gaps = []
        for low, high, log_prior in zip(edges[:-1], edges[1:], log_priors, strict=True):
            mode = follow(density.with_data(cut.name, (low + high) / 2), start, maxiter)
            gaps.append(Gap(low, high, log_prior, mode))
            # Not from a boundary, where the gradient vanishes and the optimiser would stay.
            start = np.clip(mode.point, density.start - 3, density.start + 3)
        log_densities = np.array([gap.log_density for gap in gaps])
        kept = np.flatnonzero(log_densities > log_densities.max() - NEGLIGIBLE)
        narrower = places[max(kept[0] - 1, 0)], places[min(kept[-1] + 2, len(gaps))]
        if last - first <= _MOST_TRIED or narrower[1] - narrower[0] > 0.75 * (last - first):
            return sorted((gaps[at] for at in kept), key=lambda gap: -gap.log_density)
        first, last = narrower
