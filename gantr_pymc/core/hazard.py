"""The contract that the model of one hazard meets, and the curves that follow from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pymc as pm
import xarray as xr

from gantr_pymc.backend.batches import mean_over
from gantr_pymc.backend.graphs import Tensor, Variables
from gantr_pymc.backend.routines import fast_exp
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.group_averages import mixed_survival
from gantr_pymc.core.multipliers import (
    declare_effects,
    describe_context,
    multiplier_parameters,
    multipliers,
    training_shifts,
)
from gantr_pymc.core.parameters import Given, Parameter
from gantr_pymc.core.pilot import GroupPilot, guess_effects
from gantr_pymc.data import Histories, Rows, Sample, at_risk_after
from gantr_pymc.data.assumptions import Waning
from gantr_pymc.inference.checks import Check

# A mean curve may underflow, and its logarithm must stay finite.
_LEAST_CHANCE = 1e-300


class Coefficient(NamedTuple):
    """Draws of one column's log hazard ratio: its ``average``, and (draws, time) at ``times``."""

    term: str
    average: np.ndarray
    by_time: np.ndarray
    times: np.ndarray


class HazardModel(ABC):
    """The parameters, the likelihood and the curves of one kind of event. See `SurvivalModel`."""

    #: What the likelihood provides for, of `Sample.needs`.
    takes: ClassVar[tuple[str, ...]] = ()

    sample: Sample
    priors: Any
    parameters: dict[str, Parameter]

    @cached_property
    @abstractmethod
    def options(self) -> tuple[str, ...]:
        """The model's own keyword arguments."""

    # What a model must supply.

    @abstractmethod
    def default_parameters(self) -> dict[str, Parameter]:
        """Everything that ``priors`` can replace. Also refuses data that the model cannot fit."""

    @abstractmethod
    def log_likelihood(self, variables: dict[str, Tensor]) -> Tensor:
        """The joint log-likelihood, given the parameters' PyMC variables by name.

        It runs inside the PyMC model, and may add variables to it.
        """

    @abstractmethod
    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """log S(t), (draws, subject, time). With delayed entry, only its differences matter.

        It leaves out offsets and random effects, which `survival` applies.
        """

    # What it may supply.

    @cached_property
    def reported(self) -> tuple[str, ...]:
        """The variables that `Fit.summary` shows. By default, scalars and coefficients."""
        dims = {"covariate", "random_effect"}
        plain = [item for item in self.parameters.items() if set(item[1].coords) <= dims]
        return tuple(parameter.variable or name for name, parameter in plain)

    @cached_property
    def unidentified(self) -> tuple[str, ...]:
        """Variables whose labels can switch between chains. Convergence is not judged on them."""
        return ()

    @cached_property
    def smooth(self) -> bool:
        """Whether the curves never jump, so that fewer times trace them."""
        return False

    def set_up(self) -> None:
        """Resolve `parameters`. An override checks its own options, and calls this too."""
        sample = self.sample
        if refused := [name for name in sample.needs if name not in self.takes]:
            if any(each.implied for each in sample.design.random_effects) and "1 |" in refused[0]:
                refused[0] += ", which recurrent=True brings"
            raise ValueError(f"{type(self).__name__} does not take {refused[0]}. GANTR does.")
        self.parameters = found = self.default_parameters()
        if clashes := sorted(found.keys() & (scales := multiplier_parameters(sample))):
            raise ValueError(f"The model has the parameter {clashes[0]!r}. Rename the other one.")
        found |= scales
        if unknown := [name for name in self.priors if name not in found]:
            raise ValueError(f"Unknown priors {unknown}. This model has {list(found)}.")
        saved = sample.resolved.get("priors", {})
        found |= {k: found[k].with_default(k, x) for k, x in saved.items() if k in found}
        for name, prior in self.priors.items():
            found[name] = found[name].with_prior(name, prior)
        self.priors = {name: found[name].to_json() for name in self.priors}
        found |= {k: found[k].with_default(k, x) for k, x in sample.imposed.items() if k in found}

    def checks(self, posterior: Draws) -> list[Check]:
        """Checks that are particular to this model."""
        return []

    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
        """Draws of whatever the likelihood integrated out. They join ``draws`` from then on.

        They are conditional on the data, unless ``prior`` is set.
        """
        return xr.Dataset()

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """log L(all) - log L(all but one subject of the row): (draws, training row)."""
        raise ValueError(f"{type(self).__name__} has no LOO terms. Use cross-validation.")

    def pooled_terms(self, draws: xr.Dataset) -> np.ndarray:
        """The same for ``sample.pooled``. A model that takes sampling weights supplies it."""
        raise NotImplementedError

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """S(t) given survival to the origin, averaged over draws: (subject, time)."""

        def total(part: slice) -> np.ndarray:
            return self.survival(draws.isel(sample=part), rows, times).sum(axis=0)

        return mean_over(total, draws.sizes["sample"], 2 * len(rows) * self.width(len(times)))

    def width(self, times: int) -> int:
        """How many numbers one subject's curve at so many times takes to compute, in one draw."""
        return times

    def log_prior_ratio(self, earlier: Self, draws: xr.Dataset) -> np.ndarray | None:
        """The log of this model's prior over that of one which differs only in its priors.

        It is up to a constant, at each of the ``earlier`` model's draws. There is none if those
        cannot be reweighted to this prior.
        """
        return self._ratio_of(self.parameters, earlier, draws)

    def _ratio_of(
        self, names: Iterable[str], earlier: Self, draws: xr.Dataset
    ) -> np.ndarray | None:
        if self.parameters.keys() != earlier.parameters.keys():
            return None
        total = np.zeros(draws.sizes["sample"])
        for name in names:
            new, old = self.parameters[name], earlier.parameters[name]
            if new.to_json(whole=True) != old.to_json(whole=True):
                values = draws.get(old.variable or name)
                if values is None or (ratio := new.log_ratio(old, values.to_numpy())) is None:
                    return None
                total += ratio
        return total

    def log_hazard_ratios(self, draws: xr.Dataset) -> dict[str, Coefficient]:
        """Those coefficients that are log hazard ratios, by the names of their columns."""
        return {}

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        """For each term, in plain words, whether its effect varies in time."""
        return {}

    def describe(self) -> list[str]:
        """Lines about the model's structure, for printing."""
        return []

    def settings(self) -> dict[str, Any]:
        """Options and priors with every default spelt out, so that later defaults cannot matter."""
        priors = {name: each.to_json(whole=True) for name, each in self.parameters.items()}
        context = {"context": self._context} if any(self._context) else {}
        return {name: getattr(self, name) for name in self.options} | {"priors": priors} | context

    # What follows from those.

    @property
    def has_loo(self) -> bool:
        """Whether the model supplies `leave_one_out`."""
        return (
            type(self).leave_one_out is not HazardModel.leave_one_out and not self.sample.sampling
        )

    def shifts(self, variables: Variables) -> Tensor:
        """What offsets and random effects add to the log hazard of each of ``sample.pooled``."""
        return training_shifts(variables, self.sample)

    def survival(
        self,
        draws: xr.Dataset,
        rows: Rows,
        times: np.ndarray,
        *,
        log: bool = False,
        mean: bool = False,
    ) -> np.ndarray:
        """S(t) given survival to the origin, or its logarithm: (draws, subject, time).

        With ``mean``, the draws are a mode, which has no path. Its mean curve stands in for one.
        """
        logs = mixed_survival([draws], rows, self.given_groups(draws, rows, times, mean=mean)[None])
        logs = logs if rows.demography is None else logs - self.background_hazard(rows, times)
        return logs if log else fast_exp(logs)

    def background_hazard(self, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The life table's cumulative hazard from the origin: (subject, time)."""
        table, origin = self.sample.design.background, self.sample.outcome.origin
        if table is None or rows.demography is None:
            return np.zeros((len(rows), len(times)))
        totals = table.cumulative(rows.demography, np.append(np.maximum(times, origin), origin))
        return totals[:, :-1] - totals[:, -1:]

    def given_groups(
        self, draws: xr.Dataset, rows: Rows, times: np.ndarray, *, mean: bool = False
    ) -> np.ndarray:
        """The logarithm of net `survival`, before any random effect is averaged over."""
        if isinstance(rows, Histories | Waning):
            return rows.splice(partial(self.given_groups, draws, mean=mean), times)
        origin = self.sample.outcome.origin
        if mean:
            curves = self.mean_survival(draws, rows.plain(), times)
            logs = np.log(np.maximum(curves, _LEAST_CHANCE))[None]
        elif at_risk_after(origin) < 0:
            logs = self.log_survival(draws, rows, times)
        else:
            logs = self.log_survival(draws, rows, np.append(np.maximum(times, origin), origin))
            logs = logs[..., :-1] - logs[..., -1:]
        return logs if rows.is_plain else logs * multipliers(draws, rows)[..., None]

    def describe_groups(self) -> list[str]:
        """Lines about what the random effects follow, for printing."""
        return describe_context(self.sample.design, self._context)

    def stated_priors(self) -> dict[str, str]:
        """Each distinct entry's prior, as it is printed."""
        return {k: x for name, p in self.parameters.items() for k, x in p.describe(name).items()}

    @cached_property
    def _group_pilots(self) -> list[GroupPilot]:
        return guess_effects(self.sample.individual) if self.sample.design.random_effects else []

    @property
    def _context(self) -> list[list[int]]:
        """For each random effect, the terms that its mean follows."""
        if saved := self.sample.resolved:
            return saved.get("context", [[] for _ in self.sample.design.random_effects])
        return [each.context for each in self._group_pilots]

    def add_to_model(self, given: Given | None = None) -> Tensor:
        """Add the parameters and the likelihood to the current PyMC model, and give the latter."""
        variables: dict[str, Tensor] = {}
        links = given or {}
        for key, each in self.parameters.items():
            name = each.variable or key
            variables[name] = each.declare(
                name, lambda x: links[x](variables) if x in links else None
            )
        guesses = [each.guess for each in self._group_pilots]
        variables |= declare_effects(variables, self.sample, guesses, self._context, links)
        return pm.Potential(type(self).__name__.lower(), self.log_likelihood(variables))
