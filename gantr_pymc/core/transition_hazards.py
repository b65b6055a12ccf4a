"""Several transitions, as a container with one model of the same family for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from gantr_pymc.backend.graphs import Tensor
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.cause_options import models_by_cause, with_own_terms
from gantr_pymc.core.cause_samples import Ties, cause_samples
from gantr_pymc.core.clocks import Clock, choose_clocks
from gantr_pymc.core.group_averages import mixed_survival
from gantr_pymc.core.hazard import Coefficient, HazardModel
from gantr_pymc.core.joint import add_jointly, own_draws
from gantr_pymc.core.links import Links
from gantr_pymc.data import Rows, Sample
from gantr_pymc.data.subjects import join_rows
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
    clocks : sequence of Clock
    links : Links
    """

    sample: Sample
    causes: Mapping[str, HazardModel]
    rows: Sequence[np.ndarray]
    ties: Ties
    clocks: Sequence[Clock]
    links: Links

    @classmethod
    def build(
        cls,
        family: Any,
        sample: Sample,
        options: Mapping[str, Any],
        priors: Any,
        layout: Mapping[str, Any],
    ) -> Self:
        """Models of the ``family``, given a `SurvivalModel`'s arguments."""
        ties = sample.resolved.get("ties", Ties())
        clocks = sample.resolved.get("clocks") or choose_clocks(sample, layout["clock"])
        if "offset()" not in family.takes:  # nothing can then multiply its hazard
            clocks = [Clock(each.reset) for each in clocks]
        samples, rows = zip(*cause_samples(sample, ties, clocks), strict=True)
        narrowed = with_own_terms(sample, samples, layout["terms"])
        links = Links.of(sample, narrowed, layout["shared"])
        prepared = [links.prepared(*each) for each in enumerate(narrowed)]
        models = models_by_cause(family, sample, prepared, options, priors)
        links.refuse_clashes(models)
        causes = dict(zip(sample.outcome.causes, models, strict=True))
        return cls(sample, causes, rows, ties, clocks, links)

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for x in self.causes.values() for name in x.reported))

    @property
    def smooth(self) -> bool:
        return all(part.smooth for part in self.causes.values())

    def add_to_model(self) -> Tensor:
        return add_jointly([*self.causes.values()], self.links)

    def split(self, draws: xr.Dataset) -> Iterator[tuple[HazardModel, xr.Dataset]]:
        """Each cause's model, and its draws under their own names."""
        numbers = draws["sample"].to_numpy()
        for at, part in enumerate(self.causes.values()):
            # A new group's effect goes by the number of the draw, and each cause needs its own.
            yield part, own_draws(draws, at, numbers + at * MAX_DRAWS)

    def survival(
        self,
        draws: xr.Dataset,
        rows: Rows,
        times: np.ndarray,
        *,
        log: bool = False,
        mean: bool = False,
    ) -> np.ndarray:
        """The chance of no event of any cause, for one who is in the first state."""
        causes, each = self.cause_logs(draws, rows, times, mean=mean)
        each[self.sample.outcome.transitions.sources > 0] = 0
        logs = mixed_survival(causes, rows, each)
        logs = logs if rows.demography is None else logs - self.background_hazard(rows, times)
        return logs if log else fast_exp(logs)

    def background_hazard(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """That of the death from the first state, which is the same as from any."""
        table = self.sample.outcome.transitions
        [at, *_] = np.flatnonzero(table.deaths())[table.sources[table.deaths()].argsort()]
        return [*self.causes.values()][at].background_hazard(rows, times)

    def cause_logs(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, *, mean: bool = False
    ) -> tuple[list[xr.Dataset], np.ndarray]:
        """Each cause's draws, and its `given_groups`: (cause, draws, subject, time).

        The ``times`` are on each cause's own clock, and may be (cause, time).
        """
        parts = [*self.split(draws)]
        each = np.broadcast_to(times, (len(parts), times.shape[-1])).copy()
        logs = [
            part.given_groups(own, part.sample.design.narrow(rows), at, mean=mean)
            for (part, own), at in zip(parts, each, strict=True)
        ]
        return [own for _, own in parts], np.stack(logs)

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        parts = self.split(draws)
        each = [x.mean_survival(own, x.sample.design.narrow(rows), times) for x, own in parts]
        return np.prod(each, axis=0)

    @property
    def has_loo(self) -> bool:
        return all(part.has_loo for part in self.causes.values())

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        terms = np.zeros((draws.sizes["sample"], len(self.sample.rows)))
        for rows, (part, own) in zip(self.rows, self.split(draws), strict=True):
            shares = part.sample.outcome.weights / self.sample.outcome.weights[rows]
            # Rows that are joined for this cause each have the term of them all.
            first = join_rows(part.sample.outcome, part.sample.rows)[1]
            np.add.at(terms.T, rows[first], (part.leave_one_out(own) * shares).T[first])
        return terms

    def width(self, times: int) -> int:
        return sum(part.width(times) for part in self.causes.values())

    def log_hazard_ratios(self, draws: xr.Dataset) -> dict[str, Coefficient]:
        return {
            f"{column}, for {name}": each._replace(term=f"{each.term}, for {name}")
            for name, (part, own) in zip(self.causes, self.split(draws), strict=True)
            for column, each in part.log_hazard_ratios(own).items()
        }

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        return {
            f"{term}, for {name}": words
            for name, (part, own) in zip(self.causes, self.split(draws), strict=True)
            for term, words in part.time_variation(own).items()
        }

    def settings(self) -> dict[str, Any]:
        causes = [part.settings() for part in self.causes.values()]
        return {"causes": causes, "ties": self.ties, "clocks": [*self.clocks]}

    def describe(self) -> list[str]:
        lines = []
        outcome = self.sample.outcome
        word = "Transition" if self.sample.design.formula.kind == "States" else "Cause"
        for at, (name, part) in enumerate(self.causes.items()):
            lines.append(f"{word} {name}: {part.sample.outcome.unweighted().events} events")
            lines += ["  Background mortality adds to it"] * bool(part.sample.design.background)
            if outcome.entered is not None and outcome.entered[self.rows[at]].any():
                lines.append(f"  {self.clocks[at].describe()}")
            lines += [f"  {each}" for each in part.describe()]
        return lines

    def describe_groups(self) -> list[str]:
        return [f"{x}, for {k}" for k, part in self.causes.items() for x in part.describe_groups()]

    def stated_priors(self) -> dict[str, str]:
        names, parts = [*self.causes], [*self.causes.values()]
        each = {
            name: parts[at].stated_priors() | self.links.stated(parts, names, at)
            for at, name in enumerate(names)
        }
        labels, found = dict.fromkeys(label for own in each.values() for label in own), {}
        for label in labels:
            texts = {name: own[label] for name, own in each.items() if label in own}
            if len(texts) == len(each) and len(set(texts.values())) == 1:
                found[label] = texts.popitem()[1]
            else:
                found |= {f"{label}, for {name}": text for name, text in texts.items()}
        return found
