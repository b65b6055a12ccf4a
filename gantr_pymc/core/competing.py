"""Competing causes, as one model of the same family for each cause.

The causes share no parameter, so their posteriors are independent. Each is fitted on its own, and
their draws are then paired.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.group_averages import mixed_survival
from gantr_pymc.core.hazard import HazardModel
from gantr_pymc.data import Rows, Sample
from gantr_pymc.guards.limits import MAX_DRAWS
from gantr_pymc.inference.nuts import JOINT

_ALONG_DRAWS = ("chain", "draw", "sample")
_ADDED_STATISTICS = ("energy", "lp", JOINT, "n_steps")
_WORST_STATISTICS = ("diverging", "tree_depth", "reached_max_treedepth")


@dataclass(frozen=True, eq=False)
class Competing:
    """A container of one `HazardModel` for each cause, which gives curves as one of those does.

    Attributes
    ----------
    sample : Sample
        The data on all the causes.
    causes : dict of str to HazardModel
    rows : sequence of ndarray
        The positions in ``sample`` of each cause's rows.
    order : list of int or None
        The order in which tied causes act, in a fit that was saved with one.
    """

    sample: Sample
    causes: Mapping[str, HazardModel]
    rows: Sequence[np.ndarray]
    order: list[int] | None

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for x in self.causes.values() for name in x.reported))

    @property
    def smooth(self) -> bool:
        return all(part.smooth for part in self.causes.values())

    def split(self, draws: xr.Dataset) -> Iterator[tuple[HazardModel, xr.Dataset]]:
        """Each cause's model, and its draws under their own names."""
        for at, part in enumerate(self.causes.values()):
            own = draws[["sample", *(x for x in draws.data_vars if str(x).startswith(_prefix(at)))]]
            # A new group's effect goes by the number of the draw, and each cause needs its own.
            own = own.assign_coords(sample=own["sample"].to_numpy() + at * MAX_DRAWS)
            yield part, own.rename({x: x.removeprefix(_prefix(at)) for x in _own_names(own)})

    def survival(
        self,
        draws: xr.Dataset,
        rows: Rows,
        times: np.ndarray,
        *,
        log: bool = False,
        mean: bool = False,
    ) -> np.ndarray:
        """The chance of no event of any cause."""
        causes, each = self.cause_logs(draws, rows, times, mean=mean)
        logs = mixed_survival(causes, rows, each)
        return logs if log else fast_exp(logs)

    def cause_logs(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, *, mean: bool = False
    ) -> tuple[list[xr.Dataset], np.ndarray]:
        """Each cause's draws, and its `given_groups`: (cause, draws, subject, time)."""
        parts = [*self.split(draws)]
        logs = [part.given_groups(own, rows, times, mean=mean) for part, own in parts]
        return [own for _, own in parts], np.stack(logs)

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        return np.prod([x.mean_survival(own, rows, times) for x, own in self.split(draws)], axis=0)

    @property
    def has_loo(self) -> bool:
        return all(part.has_loo for part in self.causes.values())

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        terms = np.zeros((draws.sizes["sample"], len(self.sample.rows)))
        for rows, (part, own) in zip(self.rows, self.split(draws), strict=True):
            shares = part.sample.outcome.weights / self.sample.outcome.weights[rows]
            np.add.at(terms.T, rows, (part.leave_one_out(own) * shares).T)
        return terms

    def width(self, times: int) -> int:
        return sum(part.width(times) for part in self.causes.values())

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        return {
            f"{term}, for {name}": words
            for name, (part, own) in zip(self.causes, self.split(draws), strict=True)
            for term, words in part.time_variation(own).items()
        }

    def settings(self) -> dict[str, Any]:
        return {"causes": [part.settings() for part in self.causes.values()], "order": self.order}

    def describe(self) -> list[str]:
        return [
            line
            for name, part in self.causes.items()
            for line in (
                f"Cause {name}: {part.sample.outcome.events} events",
                *(f"  {each}" for each in part.describe()),
            )
        ]

    def describe_groups(self) -> list[str]:
        return [f"{x}, for {k}" for k, part in self.causes.items() for x in part.describe_groups()]

    def stated_priors(self) -> dict[str, str]:
        each = {name: part.stated_priors() for name, part in self.causes.items()}
        labels, found = dict.fromkeys(label for own in each.values() for label in own), {}
        for label in labels:
            texts = {name: own[label] for name, own in each.items() if label in own}
            if len(texts) == len(each) and len(set(texts.values())) == 1:
                found[label] = texts.popitem()[1]
            else:
                found |= {f"{label}, for {name}": text for name, text in texts.items()}
        return found

    def paired(self, parts: Sequence[Draws]) -> xr.DataTree:
        """The causes' draws as one tree, in which what they report runs along ``cause``."""

        def gathered(*groups: str) -> xr.Dataset:
            found = [
                _prefixed(part.tree[name].to_dataset(), at)
                for at, part in enumerate(parts)
                for name in groups
                if name in part.tree.children
            ]
            return xr.merge(found, compat="override", join="exact")

        groups = {name: gathered(name) for name in ("latent", "constant_data", "optimizer_result")}
        groups["internal"] = gathered("posterior", "internal")
        groups["posterior"] = parts[0].by_chain(self._stacked([part.draws for part in parts]))
        if parts[0].mode is not None:
            modes = self._stacked([part.flatten("mode") for part in parts])
            modes = modes.rename(sample="draw").expand_dims(chain=[0])
            best = _over_causes(parts, "peaks", ("log_density", "starts"), draw=[0])
            height, starts = best["log_density"].sum("cause"), best["starts"].min("cause")
            groups["mode"] = gathered("mode").assign(modes.data_vars)
            groups["peaks"] = modes.assign(log_density=height, starts=starts)
        if parts[0].from_chains:
            names = {name for part in parts for name in part.tree["log_prior"].data_vars}
            groups["log_prior"] = _over_causes(parts, "log_prior", names).sum("cause")
            added = _over_causes(parts, "sample_stats", _ADDED_STATISTICS).sum("cause")
            worst = _over_causes(parts, "sample_stats", _WORST_STATISTICS).max("cause")
            groups["sample_stats"] = added.assign(worst)
        return xr.DataTree.from_dict({name: x for name, x in groups.items() if x.variables})

    def _stacked(self, draws: Sequence[xr.Dataset]) -> xr.Dataset:
        stacked = xr.Dataset(coords={"sample": draws[0]["sample"]})
        for name in self.reported:
            pairs = zip(self.causes.items(), draws, strict=True)
            found = {cause: own[name] for (cause, part), own in pairs if name in part.reported}
            dim = "cause" if len(found) == len(draws) else f"{name}_cause"
            joined = xr.concat(list(found.values()), dim, join="outer")
            stacked[name] = joined.assign_coords({dim: [*found]}).transpose("sample", dim, ...)
        return stacked


def _prefix(at: int) -> str:
    """By position, since a file cannot hold every name."""
    return f"cause{at}_"


def _own_names(dataset: xr.Dataset) -> set[str]:
    return {str(name) for name in (*dataset.variables, *dataset.dims) if name not in _ALONG_DRAWS}


def _prefixed(dataset: xr.Dataset, at: int) -> xr.Dataset:
    return dataset.rename({name: _prefix(at) + name for name in _own_names(dataset)})


def _over_causes(parts: Sequence[Draws], group: str, names: Container, **picks: Any) -> xr.Dataset:
    """Those of a group's variables that have these names, along ``cause``."""
    found = [part.tree[group].to_dataset().isel(picks) for part in parts]
    return xr.concat([x[[k for k in x if k in names]] for x in found], "cause", data_vars="all")
