"""A model joined with its draws: the source of every curve."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gantr_pymc.backend.batches import chunks, mean_over, run_all
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.core.multipliers import effect_names
from gantr_pymc.data import Rows, distinct_rows
from gantr_pymc.guards.limits import refuse_large

#: From log S, (..., time), to some values of each curve, (..., point).
type Reduction = Callable[[np.ndarray], np.ndarray]
# In one chunk. With fewer, picking them out would cost more than their curves.
_FEWEST_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Posterior(Draws):
    """Draws of survival curves for any rows and times, computed in chunks.

    A subclass gives other curves by overriding `curves`, `width` and `readings`.
    """

    model: SurvivalModel

    @property
    def peak(self) -> xr.Dataset | None:
        """The mode, if its curves are the estimates. No one value stands for random effects."""
        return None if self.model.sample.design.random_effects else self.mode

    @property
    def layers(self) -> int:
        """How many curves `curves` lays end to end for each subject."""
        return 1

    def curves(
        self,
        draws: xr.Dataset,
        rows: Rows,
        times: np.ndarray,
        *,
        log: bool = False,
        mean: bool = False,
    ) -> np.ndarray:
        """What is averaged over subjects, as `SurvivalModel.survival` gives it."""
        return self.model.survival(draws, rows, times, log=log, mean=mean)

    def width(self, times: np.ndarray) -> int:
        """How many numbers one subject's curve takes to compute, in one draw."""
        return self.model.width(len(times))

    def readings(self, logs: np.ndarray, given: bool) -> np.ndarray:
        """What an estimand reduces: here -log S. If ``given``, it counts from the last time."""
        return logs[..., -1:] - logs[..., :-1] if given else -logs

    def reported(self, draws: xr.Dataset | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """The label and draws of each entry of the variables that the model reports."""
        for name in self.model.reported:
            variable = (self.draws if draws is None else draws)[name]
            labels = [variable[dim].to_numpy() for dim in variable.dims[1:]]
            for at in np.ndindex(variable.shape[1:]):
                entry = ", ".join(str(each[i]) for each, i in zip(labels, at, strict=True))
                yield f"{name}[{entry}]" if at else name, variable.to_numpy()[:, *at]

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
        mend = "Ask for less, or for mean_survival or survival_at, which work in chunks."
        refuse_large(mend, draws=self.count, subjects=len(rows), times=len(times))
        return self.reduced(rows, times, fast_exp)

    def reduced(self, rows: Rows, times: np.ndarray, reduce: Reduction) -> np.ndarray:
        """Every draw of what ``reduce`` makes of each subject's log S: (draws, subject, point)."""
        parts = list(chunks(len(rows), _FEWEST_DRAWS * self.width(times)))

        def work(draws: xr.Dataset) -> np.ndarray:
            logs = (self.curves(draws, rows[some], times, log=True) for some in parts)
            return np.concatenate([reduce(each) for each in logs], axis=1)

        return self.by_draws(work, len(rows), self.width(times))

    def mean(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The posterior mean curve, or that at the `peak` if there is one: (subject, time)."""
        first, inverse = distinct_rows(rows)
        draws = self.draws if self.peak is None else self.peak
        rows = rows[first]
        if rows.is_plain and type(self) is Posterior:
            return self.model.mean_survival(draws, rows, times)[inverse]

        def mean_of(some: Rows) -> np.ndarray:
            if self.peak is not None:
                return self.curves(draws, some, times, mean=True)[0]

            def total(part: slice) -> np.ndarray:
                return self.curves(draws.isel(sample=part), some, times).sum(axis=0)

            return mean_over(total, self.count, len(some) * self.width(times))

        parts = chunks(len(rows), self.width(times))
        return np.concatenate([mean_of(rows[part]) for part in parts])[inverse]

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
        return np.concatenate(
            run_all(lambda at: work(self.draws.isel(sample=at)), parts, "Computing curves")
        )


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
        for name, term in tree["log_prior"].to_dataset().drop_vars(effects).data_vars.items():
            owners = [key for key in model.parameters if f"{name}_".startswith(f"{key}_")]
            owner = max(owners, key=len, default=name)
            totals[owner] = totals.get(owner, 0) + term
        tree["log_prior"] = xr.Dataset(totals)
    return Posterior(tree, model)
