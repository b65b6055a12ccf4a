"""The curves that a model expects before it sees the outcomes."""

import warnings
from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pymc.model.transform.conditioning import remove_value_transforms

from gantr_pymc.backend.graphs import NUMPY_MODE, building
from gantr_pymc.backend.settings import arviz_defaults
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.posterior import Posterior, apart, together
from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.limits import MAX_DRAWS, read_count
from gantr_pymc.guards.messages import silenced
from gantr_pymc.inference.density import complete
from gantr_pymc.plots.curves import plot_drawn_curves
from gantr_pymc.results.estimand.bands import group_curves
from gantr_pymc.results.questions import Curves


@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive(Curves):
    """Draws of curves from the prior. It has the same estimands as a `Fit`."""

    @property
    def idata(self) -> xr.DataTree:
        """The parameters' draws in the group ``prior``, ready for ArviZ."""
        return xr.DataTree.from_dict({"prior": self.posterior.tree["posterior"].to_dataset()})

    def plot_survival(
        self,
        by: str | None = None,
        *,
        until: float | None = None,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot some prior curves and their band. The arguments are as in `Fit.plot_survival`."""
        curves = group_curves(self._curves("survival"), "survival", by, until, prob)
        return plot_drawn_curves(
            curves, by, self._kind.view("survival").labels(None), prob, ax, prior=True
        )

    def __repr__(self) -> str:
        return f"{self.posterior.count} draws from the prior of {self.model!r}"


@interruptible()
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

    Examples
    --------
    >>> prior = gantr.prior_predictive(fit.model, 200, random_seed=1)
    >>> prior.median(gantr.standardise()).draws.shape
    (1, 200, 1)
    """
    if not isinstance(model, SurvivalModel):
        raise ValueError(f"Give a model, such as fit.model, not a {type(model).__name__}.")
    draws = read_count("draws", draws, 4, MAX_DRAWS)
    rng = np.random.default_rng(random_seed)
    return PriorPredictive(Posterior(draw_prior(model, draws, rng, paths=True), model))


def draw_prior(
    model: SurvivalModel, draws: int, rng: np.random.Generator, *, paths: bool = False
) -> xr.DataTree:
    """Draws of the model's variables from their prior, in the groups that a posterior has."""
    trees = (x for block in model.blocks for x in apart(block, _draw_variables(block, draws, rng)))
    priors = (Posterior(tree, part) for part, tree in trees)
    parts = [each.with_latent_draws(rng, prior=True) if paths else each for each in priors]
    return together(model, parts).tree


@building()
@arviz_defaults()
def _draw_variables(model: SurvivalModel, draws: int, rng: np.random.Generator) -> xr.DataTree:
    graph = model.pymc_model
    names = [each.name for each in graph.free_RVs]
    with warnings.catch_warnings(), np.errstate(all="ignore"), silenced("pymc"):
        # The potential is the likelihood, which is just what a prior leaves out.
        warnings.filterwarnings("ignore", "The effect of Potentials")
        drawn = pm.sample_prior_predictive(
            draws, graph, names, random_seed=rng, compile_kwargs={"mode": NUMPY_MODE}
        )
    # PyMC would work out the other variables draw by draw, which takes longer than the drawing.
    plain = remove_value_transforms(graph)
    values = [drawn["prior"][each.name].to_numpy() for each in plain.free_RVs]
    variables = complete(plain, values, (1, draws))
    return xr.DataTree.from_dict({"posterior": variables, "constant_data": drawn["constant_data"]})
