"""The curves that a model expects before it sees the outcomes."""

import logging
import warnings
from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.core.graphs import NUMPY_MODE
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.core.shields import building, interruptible
from gantr_pymc.data.limits import MAX_DRAWS, read_count
from gantr_pymc.fit.curves import group_curves
from gantr_pymc.fit.estimands import Estimands
from gantr_pymc.results.logs import silenced
from gantr_pymc.results.plots import plot_prior_curves


@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive(Estimands):
    """Draws of curves from the prior. It has the same estimands as a `Fit`."""

    @property
    def idata(self) -> xr.DataTree:
        """The parameters' draws in the group ``prior``, ready for ArviZ."""
        return xr.DataTree.from_dict({"prior": self.posterior.idata["posterior"].to_dataset()})

    def plot_survival(
        self,
        by: str | None = None,
        *,
        until: float | None = None,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot some prior curves and their band. The arguments are as in `Fit.plot_survival`."""
        curves = list(group_curves(self.posterior, by, until, prob))
        return plot_prior_curves(curves, by, self.model.sample.outcome, prob, ax)

    def __repr__(self) -> str:
        return f"{self.posterior.count} draws from the prior of {self.model!r}"


@interruptible()
@building()
def prior_predictive(
    model: SurvivalModel, draws: int = 1000, *, random_seed: int | None = None
) -> PriorPredictive:
    """Draw survival curves from a model's prior.

    Parameters
    ----------
    model : SurvivalModel
    draws : int
    random_seed : int, optional

    Returns
    -------
    PriorPredictive
    """
    if not isinstance(model, SurvivalModel):
        raise ValueError(f"Give a model, such as fit.model, not a {type(model).__name__}.")
    draws = read_count("draws", draws, 4, MAX_DRAWS)
    rng = np.random.default_rng(random_seed)
    with warnings.catch_warnings(), np.errstate(all="ignore"), silenced(logging.getLogger("pymc")):
        # The potential is the likelihood, which is just what a prior leaves out.
        warnings.filterwarnings("ignore", "The effect of Potentials")
        drawn = pm.sample_prior_predictive(
            draws, model=model.pymc_model, random_seed=rng, compile_kwargs={"mode": NUMPY_MODE}
        )
    # With every parameter fixed, PyMC leaves out these dimensions.
    parameters = drawn["prior"].to_dataset().assign_coords(chain=[0], draw=range(draws))
    idata = xr.DataTree.from_dict({"posterior": parameters})
    if "constant_data" in drawn.children:
        idata["constant_data"] = drawn["constant_data"].to_dataset()
    return PriorPredictive(Posterior(model, idata).with_latent_draws(rng, prior=True))
