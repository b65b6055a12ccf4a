"""What a GANTR model asks of its likelihood, and the rates and curves that every one shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.multipliers import training_shifts
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Rows, Sample
from gantr_pymc.gantr.structure import Structure
from gantr_pymc.inference.checks import Check

#: From the positions of some measures to their mu(0, t]: (draws, measure, time, risk).
type PathsAt = Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False)
class Likelihood(ABC):
    """The likelihood of a sample under log S(t | X) = -sum_i f_i(beta, X) mu_i(0, t]."""

    sample: Sample
    structure: Structure

    @abstractmethod
    def parameters(self, effects: Mapping[str, Parameter]) -> dict[str, Parameter]:
        """The parameters of mu, whose names must differ from those of the ``effects``."""

    @abstractmethod
    def reported(self, parameters: Mapping[str, Parameter]) -> tuple[str, ...]:
        """The variables of mu that a summary shows, given the parameters with their priors."""

    @abstractmethod
    def potential(self, variables: Variables, reported: tuple[str, ...]) -> Tensor:
        """The log-likelihood. It adds any further variables to the current PyMC model."""

    @abstractmethod
    def paths_at(self, draws: xr.Dataset, times: np.ndarray) -> PathsAt:
        """The draws of mu at these times."""

    @abstractmethod
    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """log L(all) - log L(all but one subject of the row): (draws, pooled row)."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines for printing the model."""

    def latent_draws(self, draws: xr.Dataset, rng: np.random.Generator, prior: bool) -> xr.Dataset:
        """Draws of whatever is integrated out."""
        return xr.Dataset()

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray | None:
        """The mean curve, (subject, time), if there is a better one than that of the draws."""
        return None

    def checks(self, draws: xr.Dataset, curves: np.ndarray, alpha_is_free: bool) -> list[Check]:
        """Checks of its own approximations, given some draws and their curves."""
        return []

    def retries(self) -> dict[str, list[dict[str, Any]]]:
        """As in `Guidance`."""
        return {}

    def settings(self) -> dict[str, Any]:
        """The model's options that it resolved."""
        return {}

    @cached_property
    def risk_names(self) -> tuple[str, ...]:
        """A name for each of the d latent risks."""
        return self.structure.regression.risks(self.sample)

    def rates(self, draws: xr.Dataset, rows: Rows) -> np.ndarray:
        """f_i(beta, X), without offsets and random effects: (draws, subject, risk)."""
        return self._rates(draws, rows.matrix, rows.strata)[0]

    def training_rates(self, variables: Variables) -> Tensor:
        """The pooled rows' f_i(beta, X), with their offsets and random effects: (row, risk)."""
        rates = self.plain_rates(variables)
        if self.sample.rows.is_plain:
            return rates
        return (rates.T * pt.exp(training_shifts(variables, self.sample))).T

    def plain_rates(self, variables: Variables) -> Tensor:
        """The same without them."""
        rows = self.sample.pooled.rows
        matrix, strata = as_data(rows.matrix, "rows.matrix"), as_data(rows.strata, "rows.strata")
        return self.structure.regression.rates(variables, matrix, strata, self.sample)

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """(draws, subject, time)."""
        rates, paths = self.rates(draws, rows), self.paths_at(draws, times)
        if self.structure.measures == 1:
            return rates @ -paths(np.zeros(1, int))[:, 0].mT
        found, served = np.empty((*rates.shape[:2], len(times))), self.by_measure(rows)
        strata, risks = np.array([*served]), rates.shape[2]
        for part in chunks(len(strata), 4 * len(rates) * (len(times) + risks) * risks):
            for stratum, path in zip(strata[part], paths(strata[part]).swapaxes(0, 1), strict=True):
                found[:, served[stratum]] = rates[:, served[stratum]] @ path.mT
        return np.negative(found, out=found)

    def by_measure(self, rows: Rows) -> dict[int, np.ndarray]:
        """The positions of the rows under each measure that serves any of them."""
        owner = pd.Series(rows.strata * (self.structure.measures > 1))
        return owner.groupby(owner).indices

    @cached_property
    def _rates(self) -> OverDraws:
        rates: Any = self.structure.regression.rates
        return OverDraws(lambda variables, *rows: [rates(variables, *rows, self.sample)])

    def __getstate__(self) -> dict[str, Any]:
        # Compiled functions are rebuilt on demand wherever the model is sent.
        return {name: x for name, x in vars(self).items() if not isinstance(x, OverDraws)}
