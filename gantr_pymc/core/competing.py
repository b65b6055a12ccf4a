"""Competing causes, as one model of the same family for each cause.

The causes share no parameter, so their posteriors are independent. Each is fitted on its own, and
their draws are then paired.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr

from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.cause_samples import cause_samples
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.group_averages import mixed_survival
from gantr_pymc.core.model import READING, Guidance, SurvivalModel
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.data import Rows, Sample, read_sample
from gantr_pymc.data.causes import find_cause
from gantr_pymc.data.columns import Frame
from gantr_pymc.data.labels import as_label
from gantr_pymc.guards.limits import MAX_DRAWS
from gantr_pymc.inference.nuts import JOINT

_ALONG_DRAWS = ("chain", "draw", "sample")
_ADDED_STATISTICS = ("energy", "lp", JOINT, "n_steps")
_NOT_OPTIONS = ("priors", "structure", "context")
_WORST_STATISTICS = ("diverging", "tree_depth", "reached_max_treedepth")


class Competing(SurvivalModel):
    """What any family gives for ``Causes(time, status, censored=...) ~ terms``.

    An option holds for every cause, unless it is a dict by cause. So does an entry of ``priors``,
    unless its key is a cause, and its value the priors for that cause alone.

    Attributes
    ----------
    causes : dict of str to SurvivalModel
        The model of each cause's own hazard.
    order : list of int or None
        The order in which tied causes act, in a fit that was saved with one.
    """

    def __init__(
        self, family: type[SurvivalModel], formula: str, data: Frame, **options: Any
    ) -> None:
        reading = {name: options.pop(name) for name in READING if name in options}
        sample = data if isinstance(data, Sample) else read_sample(formula, data, **reading)
        self.family, self.formula, self.sample = family, formula, sample
        priors, names = dict(options.pop("priors", None) or {}), sample.outcome.causes
        own = {as_label(key): priors.pop(key) for key in [*priors] if self._is_cause(key, priors)}
        self.order = sample.resolved.get("order")
        samples, self._rows = zip(*cause_samples(sample, self.order), strict=True)
        parts = [
            self._part(at, each, options, priors, own.get(names[at], {}))
            for at, each in enumerate(samples)
        ]
        if unknown := [name for name in priors if not any(name in x.parameters for x in parts)]:
            raise ValueError(
                f"Unknown priors {unknown}. This model has {list(parts[0].parameters)}, and the "
                f"causes {list(names)}."
            )
        self._hold(parts)

    def _is_cause(self, key: Any, priors: Mapping) -> bool:
        """A cause may be called ``b``, as a prior is. That one goes by term, and not by prior."""
        design, given = self.sample.design, priors[key]
        others = {"dist", *design.names, *design.terms, *design.inputs}
        named = as_label(key) in self.sample.outcome.causes
        return named and isinstance(given, Mapping) and others.isdisjoint(given)

    def _part(
        self, at: int, sample: Sample, options: dict, shared: dict, own: Mapping
    ) -> SurvivalModel:
        chosen = {}
        for name, given in options.items():
            if isinstance(given, Mapping):
                given = {find_cause(self.sample.outcome, key): x for key, x in given.items()}
            if not isinstance(given, Mapping) or at in given:
                chosen[name] = given[at] if isinstance(given, Mapping) else given
        if self.sample.resolved:
            saved = self.sample.resolved["causes"][at]
            sample = replace(sample, resolved=saved)
            chosen = {name: x for name, x in saved.items() if name not in _NOT_OPTIONS}
        bare = self.family(self.formula, sample, **chosen)
        # A cause with few events may have one risk, and so lack some parameters.
        usable = {
            name: x for name, x in shared.items() if name in (*bare.parameters, *bare.reported)
        }
        part = bare.with_priors(usable) if usable else bare
        return part.with_priors(own) if own else part

    def _hold(self, parts: Sequence[SurvivalModel]) -> None:
        self.causes = dict(zip(self.sample.outcome.causes, parts, strict=True))
        self.priors = {name: part.priors for name, part in self.causes.items() if part.priors}
        self.parameters, self.options = self.default_parameters(), parts[0].options
        self.smooth = parts[0].smooth
        self.reported = tuple(dict.fromkeys(name for part in parts for name in part.reported))
        for option in self.options:
            values = {name: getattr(part, option) for name, part in self.causes.items()}
            first = getattr(parts[0], option)
            same = all(np.array_equal(value, first) for value in values.values())
            setattr(self, option, first if same else values)

    def with_causes(self, parts: Sequence[SurvivalModel]) -> Self:
        """This model, with the causes' models as their fits left them."""
        changed = copy(self)
        changed._hold(parts)
        return changed

    def with_priors(self, changes: Mapping[str, Any]) -> Self:
        """Each cause keeps its other priors."""
        changed = self.replace(priors=changes)
        pairs = zip(self.causes.values(), changed.causes.values(), strict=True)
        return self.with_causes([old.with_priors(new.priors) for old, new in pairs])

    def default_parameters(self) -> dict[str, Parameter]:
        return {k: x for part in self.causes.values() for k, x in part.parameters.items()}

    def log_likelihood(self, variables: dict[str, Any]) -> Any:
        raise ValueError(
            "Competing causes are fitted one by one, so they have no joint PyMC model. "
            f"Use each one's, as in model.causes[{next(iter(self.causes))!r}].pymc_model."
        )

    @cached_property
    def pymc_model(self) -> pm.Model:
        """Refused: each of `causes` has its own."""
        return self.log_likelihood({})

    def split(self, draws: xr.Dataset) -> Iterator[tuple[SurvivalModel, xr.Dataset]]:
        """Each cause's model, and its draws under their own names."""
        for at, part in enumerate(self.causes.values()):
            own = draws[["sample", *(x for x in draws.data_vars if str(x).startswith(_prefix(at)))]]
            # A new group's effect goes by the number of the draw, and each cause needs its own.
            own = own.assign_coords(sample=own["sample"].to_numpy() + at * MAX_DRAWS)
            yield part, own.rename({x: x.removeprefix(_prefix(at)) for x in _own_names(own)})

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        return self.survival(draws, rows, times, log=True)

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
        for rows, (part, own) in zip(self._rows, self.split(draws), strict=True):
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

    def guidance(self) -> Guidance:
        return next(iter(self.causes.values())).guidance()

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
