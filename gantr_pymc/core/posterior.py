"""A model joined with its draws: the source of every curve."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks, mean_over, run_all
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.joint import own_part, paired
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.core.transition_hazards import TransitionHazards
from gantr_pymc.data import Rows, distinct_rows

# In one chunk. With fewer, picking them out would cost more than their curves.
_FEWEST_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Posterior(Draws):
    """Draws of a model's curves for any rows and times, computed in chunks."""

    model: SurvivalModel

    @property
    def transitions(self) -> TransitionHazards:
        """The hazards of a model that has several."""
        return cast(TransitionHazards, self.model.hazards)

    def of_part(self, draws: xr.Dataset, at: int) -> xr.Dataset:
        """The variables of one of the model's ``parts``, under their own names."""
        return [*self.transitions.split(draws)][at][1] if self.model.causes else draws

    @property
    def peak(self) -> xr.Dataset | None:
        """The mode, if its curves are the estimates. No one value stands for random effects."""
        return None if self.model.sample.design.random_effects else self.mode

    def reported(self, draws: xr.Dataset | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """The label and draws of each entry of the variables that the model reports."""
        for name in self.model.hazards.reported:
            variable = (self.draws if draws is None else draws)[name]
            labels = [variable[dim].to_numpy() for dim in variable.dims[1:]]
            for at in np.ndindex(variable.shape[1:]):
                entry = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
                # A transition that lacks a term has no such entry.
                if not np.isnan(values := variable.to_numpy()[:, *at]).all():
                    yield f"{name}[{entry}]" if at else name, values

    def with_latent_draws(self, rng: np.random.Generator, *, prior: bool = False) -> Posterior:
        """Add draws of what the likelihood integrated out.

        They are kept with the others, since a seed alone would not survive a change in NumPy.
        """
        tree, latent = self.tree.copy(), self.model.latent_draws(self.draws, rng, prior=prior)
        if latent.data_vars:
            tree["latent"] = self.by_chain(latent)
        return Posterior(tree, self.model)

    def survival(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """Every draw of S(t): (draws, subject, time)."""
        hazards = self.model.hazards
        return self.by_rows(partial(hazards.survival, times=times), rows, hazards.width(len(times)))

    def mean(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The posterior mean of S(t), or S(t) at the `peak` if there is one: (subject, time)."""
        hazards = self.model.hazards
        if not rows.is_plain:
            curves = partial(hazards.survival, times=times)
            return self.mean_of(curves, rows, hazards.width(len(times)))
        first, inverse = distinct_rows(rows)
        draws = self.draws if self.peak is None else self.peak
        return hazards.mean_survival(draws, rows[first], times)[inverse]

    def mean_of(self, curves: Callable[..., np.ndarray], rows: Rows, width: int) -> np.ndarray:
        """The same for any ``curves(draws, rows, mean=)`` that take ``width`` numbers a row."""
        first, inverse = distinct_rows(rows)

        def mean(some: Rows) -> np.ndarray:
            if self.peak is not None:
                return curves(self.peak, some, mean=True)[0]

            def total(part: slice) -> np.ndarray:
                return curves(self.draws.isel(sample=part), some).sum(axis=0)

            return mean_over(total, self.count, len(some) * width)

        parts = chunks(len(first), width)
        return np.concatenate([mean(rows[first[part]]) for part in parts])[inverse]

    def by_rows(
        self, work: Callable[[xr.Dataset, Rows], np.ndarray], rows: Rows, width: int
    ) -> np.ndarray:
        """``work`` for every draw and row, in chunks of both: (draws, subject, ...)."""
        parts = list(chunks(len(rows), _FEWEST_DRAWS * width))

        def all_rows(draws: xr.Dataset) -> np.ndarray:
            return np.concatenate([work(draws, rows[some]) for some in parts], axis=1)

        return self.by_draws(all_rows, len(rows), width)

    @cached_property
    def probe(self) -> xr.DataArray:
        """The curves at `Sample.probe`: (chain, draw, subject, time)."""
        rows, times = self.model.sample.probe
        return self.label(self.survival(rows, times), subject=np.arange(len(rows)), time=times)

    def by_draws(
        self, work: Callable[[xr.Dataset], np.ndarray], rows: int, times: int
    ) -> np.ndarray:
        """Stack ``work`` over chunks of the draws, each small enough for so many rows and times."""
        parts = chunks(self.count, 2 * max(rows, 8) * max(times, 16), fewest=_FEWEST_DRAWS)
        found = run_all(lambda at: work(self.draws.isel(sample=at)), parts, "Computing curves")
        return np.concatenate(found)


def apart(model: SurvivalModel, tree: xr.DataTree) -> list[tuple[SurvivalModel, xr.DataTree]]:
    """Each hazard's model, and its part of the draws from ``model.pymc_model``."""
    parts = enumerate(model.causes.values())
    return [(x, tree.map_over_datasets(own_part, at)) for at, x in parts] or [(model, tree)]


def together(model: SurvivalModel, parts: Sequence[Posterior], jointly: bool = False) -> Posterior:
    """The posterior of a whole model, from that of each hazard. See `paired`."""
    if not (model := model.with_parts([each.model for each in parts])).causes:
        return parts[0]
    posterior = Posterior(paired(model.causes, parts, jointly), model)
    pairs = zip(model.causes, parts, strict=True)
    posterior.record_discarded([f"For {name}: {x}" for name, own in pairs for x in own.discarded])
    return posterior


def arrange(tree: xr.DataTree, model: SurvivalModel) -> Posterior:
    """Sort the groups that inference gives into those that a reader wants.

    ``posterior`` keeps what the model reports and ``internal`` takes the rest. The terms of
    ``log_prior`` are added up under the names that ``priors=`` uses. Those of random effects are
    part of the model and no belief of the user's, so they are left out.
    """
    tree, variables = tree.copy(), tree["posterior"].to_dataset()
    shown = [name for name in model.reported if name in variables]
    tree["posterior"] = variables[shown].assign_coords(chain=variables.chain, draw=variables.draw)
    tree["internal"] = variables.drop_vars(shown)
    if "log_prior" in tree.children:
        effects = effect_names(model.sample.design)
        totals: dict[Hashable, Any] = {}
        for name, term in (
            tree["log_prior"].to_dataset().drop_vars(effects, errors="ignore").data_vars.items()
        ):
            owners = [key for key in model.parameters if f"{name}_".startswith(f"{key}_")]
            owner = max(owners, key=len, default=name)
            totals[owner] = totals.get(owner, 0) + term
        tree["log_prior"] = xr.Dataset(totals)
    return Posterior(tree, model)
