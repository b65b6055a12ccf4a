"""Several transitions, as a container with one model of the same family for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gantr_pymc.backend.graphs import Tensor
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.cause_samples import Ties
from gantr_pymc.core.group_averages import mixed_survival
from gantr_pymc.core.hazard import HazardModel
from gantr_pymc.core.joint import add_jointly, own_part, prefix
from gantr_pymc.data import Rows, Sample
from gantr_pymc.guards.limits import MAX_DRAWS


@dataclass(frozen=True, eq=False)
class TransitionHazards:
    """A container of one `HazardModel` for each cause, which gives curves as one of those does.

    Attributes
    ----------
    sample : Sample
        The data on all the causes.
    causes : dict of str to HazardModel
    rows : sequence of ndarray
        The positions in ``sample`` of each cause's rows.
    ties : Ties
    """

    sample: Sample
    causes: Mapping[str, HazardModel]
    rows: Sequence[np.ndarray]
    ties: Ties

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for x in self.causes.values() for name in x.reported))

    @property
    def smooth(self) -> bool:
        return all(part.smooth for part in self.causes.values())

    def add_to_model(self) -> Tensor:
        return add_jointly([*self.causes.values()])

    def split(self, draws: xr.Dataset) -> Iterator[tuple[HazardModel, xr.Dataset]]:
        """Each cause's model, and its draws under their own names."""
        for at, part in enumerate(self.causes.values()):
            own = draws[["sample", *(x for x in draws.data_vars if str(x).startswith(prefix(at)))]]
            # A new group's effect goes by the number of the draw, and each cause needs its own.
            own = own.assign_coords(sample=own["sample"].to_numpy() + at * MAX_DRAWS)
            yield part, own_part(own, at)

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
        return {"causes": [part.settings() for part in self.causes.values()], "ties": self.ties}

    def describe(self) -> list[str]:
        lines = []
        for name, part in self.causes.items():
            lines.append(f"Cause {name}: {part.sample.outcome.events} events")
            lines += [f"  {each}" for each in part.describe()]
        return lines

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
