"""The contract that every survival model meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from gantr_pymc.core.graphs import Tensor, chunks
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.core.seeds import Seed
from gantr_pymc.core.shields import building
from gantr_pymc.data import Rows, Sample, read_sample
from gantr_pymc.data.messages import warn
from gantr_pymc.results.diagnostics import Check, Remedies

if TYPE_CHECKING:
    from gantr_pymc.core.posterior import Posterior
    from gantr_pymc.fit.fit import Fit


class SurvivalModel(ABC):
    """A formula, data and priors, which together give a PyMC model and survival curves.

    A subclass supplies `default_parameters`, `log_likelihood` and `log_survival`. Curves,
    estimands, plots, checks and saving are all built on those three. Wherever a method takes
    ``draws``, that is a dataset of the model's variables along a first dimension, ``sample``.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
        Never changed.
    priors : dict, optional
        Replacements for the priors that printing the model lists. Each is a `Prior`, a
        ``pm.X.dist(...)``, a fixed number, or a dict of these by coefficient.
    weights : str or array_like, optional
        Whole numbers, or the name of a column of them. A row counts as that many repeated rows.
    missing : {"raise", "drop"}
        What to do with rows that lack a covariate.
    """

    #: The subclass's own keyword arguments, each kept in the attribute of the same name.
    options: ClassVar[tuple[str, ...]] = ()
    #: The variables that `Fit.summary` shows.
    reported: tuple[str, ...] = ()
    #: Variables whose labels can switch between chains. Convergence is not judged on them.
    unidentified: tuple[str, ...] = ()
    #: The `settings` of a loaded model whose defaults are not today's.
    saved: Mapping[str, Any] = {}

    @building()
    def __init__(
        self,
        formula: str,
        data: pd.DataFrame | Sample,
        *,
        priors: Mapping[str, Any] | None = None,
        weights: str | ArrayLike | None = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> None:
        if not isinstance(data, Sample):
            data = read_sample(formula, data, weights=weights, missing=missing)
        self.sample = data
        given = dict(priors or {})
        self.parameters = self.default_parameters()
        if unknown := [name for name in given if name not in self.parameters]:
            raise ValueError(f"Unknown priors {unknown}. This model has {list(self.parameters)}.")
        saved = [
            each for each in self.saved.get("priors", {}).items() if each[0] in self.parameters
        ]
        for name, prior in [*saved, *given.items()]:
            self.parameters[name] = self.parameters[name].with_prior(name, prior)
        #: The user's own priors, as plain data.
        self.priors = {name: self.parameters[name].to_json() for name in given}

    @abstractmethod
    def default_parameters(self) -> dict[str, Parameter]:
        """Everything that ``priors`` can replace. Also refuses data that the model cannot fit."""

    @abstractmethod
    def log_likelihood(self, parameters: dict[str, Tensor]) -> Tensor:
        """The joint log-likelihood. Runs inside the PyMC model, and may add variables to it."""

    @abstractmethod
    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """log S(t), (sample, subject, time). With delayed entry, only its differences matter."""

    @cached_property
    @building()
    def pymc_model(self) -> pm.Model:
        """An ordinary PyMC model, with the likelihood as a potential."""
        with pm.Model(model=None, check_bounds=False) as model:
            declared = {
                (each.variable or name): each.declare(each.variable or name)
                for name, each in self.parameters.items()
            }
            pm.Potential(type(self).__name__.lower(), self.log_likelihood(declared))
        return model

    def fit(
        self,
        method: Literal["nuts", "map"] = "nuts",
        *,
        draws: int = 1000,
        random_seed: Seed = None,
        progressbar: bool = True,
        **options: Any,
    ) -> "Fit":
        """Fit the model, check the result, and warn if it should not be trusted.

        Parameters
        ----------
        method : {"nuts", "map"}
            Sample the posterior, or find its mode and draw from an approximation around that.
        draws : int
            Draws in each chain, or from the approximation.
        random_seed : int, optional
            The same seed gives the same fit. Without one, a seed is drawn and kept with the fit.
        progressbar : bool
        **options
            For NUTS, arguments of ``pm.sample`` such as ``chains``, ``tune``, ``target_accept``
            and ``nuts_sampler="pymc"``. For MAP: ``starts`` (how many), ``jitter`` (how far
            apart, on the unconstrained scale), ``initvals``, ``maxiter``, ``jacobian`` (false for
            the mode on the natural scale) and ``hessian_step``.

        Returns
        -------
        Fit
        """
        # The one import that points up the package's layers.
        from gantr_pymc.fit.fitting import fit_model

        return fit_model(self, method, draws, random_seed, progressbar, options)

    def replace(self, **changes: Any) -> Self:
        """The same model with another ``formula``, or other ``data``, ``priors`` or options.

        A model that was saved under earlier defaults keeps them if only its priors change.
        """
        settings = {name: getattr(self, name) for name in self.options}
        settings |= {"formula": self.sample.formula, "data": self.sample, "priors": self.priors}
        settings |= changes
        if settings["data"] is self.sample and changes.keys() & {"formula", "weights", "missing"}:
            settings["data"] = self.sample.frame
        if not isinstance(settings["data"], Sample):
            settings.setdefault("missing", self.sample.missing)
            if "weights" not in settings:
                settings["weights"] = self.sample.weights_for(settings["data"])
        if self.saved:
            if changes.keys() <= {"data", "priors"} and isinstance(settings["data"], Sample):
                return self.restore(settings["data"], self.saved, settings["priors"])
            warn(
                "This model was saved under earlier defaults, and the new one has today's. "
                "To compare like with like, build both from the formula and data.",
            )
            if settings["data"] is self.sample:
                settings["data"] = self.sample.recoded()
        return type(self)(settings.pop("formula"), **settings)

    @classmethod
    def restore(cls, sample: Sample, saved: Mapping[str, Any], priors: Mapping[str, Any]) -> Self:
        """The model whose `settings` were ``saved``, with the user's ``priors`` laid over them."""
        model = cls.__new__(cls)
        model.saved = saved  # not an argument, which every subclass would have to pass on
        options = {name: saved[name] for name in cls.options if name in saved}
        cls.__init__(model, sample.formula, sample, priors=priors, **options)
        return model

    # The rest have defaults, which a model overrides if it knows better.

    def settings(self) -> dict[str, Any]:
        """Options and priors with every default spelt out, so that later defaults cannot matter."""
        priors = {name: each.to_json(whole=True) for name, each in self.parameters.items()}
        return {name: getattr(self, name) for name in self.options} | {"priors": priors}

    def sampler_options(self) -> dict[str, Any]:
        """Arguments of ``pm.sample`` that suit this model."""
        return {}

    def mode_options(self) -> dict[str, Any]:
        """Options of a MAP fit that suit this model."""
        return {}

    def cut_points(self) -> dict[str, np.ndarray]:
        """Free parameters in which the likelihood is a step function, and where it steps."""
        return {}

    def mode_objection(self) -> str | None:
        """Why the posterior mode would mislead, and the mend. MAP is then refused."""
        return None

    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
        """Draws of whatever the likelihood integrated out. They join ``draws`` from then on.

        They are conditional on the data, unless ``prior`` is set.
        """
        return xr.Dataset()

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        """log L(all) - log L(all but one subject of the row): (sample, training row)."""
        raise ValueError(f"{type(self).__name__} has no LOO terms. Use cross-validation.")

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """S(t) given survival to the origin, averaged over draws: (subject, time)."""
        count, total = draws.sizes["sample"], np.zeros((len(rows), len(times)))
        for part in chunks(count, total.size):
            total += self.survival(draws.isel(sample=part), rows, times).sum(axis=0)
        return total / count

    def checks(self, posterior: "Posterior") -> list[Check]:
        """Checks that are particular to this model."""
        return []

    def remedies(self) -> Remedies:
        """What to try, in this model's own keywords, when a fit does not follow its data."""
        return Remedies()

    def refined(self, checks: list[Check]) -> Self | None:
        """A model to fit instead, if a finer approximation would mend a failed check."""
        return None

    def time_variation(self, draws: xr.Dataset) -> dict[str, str]:
        """For each term, in plain words, whether its effect varies in time."""
        return {}

    def describe(self) -> list[str]:
        """Lines about the model's structure, for printing."""
        return []

    def survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """S(t) given survival to the origin: (sample, subject, time)."""
        origin = self.sample.outcome.origin
        if origin == 0:
            return np.exp(self.log_survival(draws, rows, times))
        logs = self.log_survival(draws, rows, np.append(np.maximum(times, origin), origin))
        return np.exp(logs[..., :-1] - logs[..., -1:])

    def __repr__(self) -> str:
        sample, outcome = self.sample, self.sample.outcome
        data = f"{len(outcome)} rows"
        if outcome.weights.sum() != len(outcome):
            data += f" for {outcome.weights.sum()} subjects"
        data += f", {outcome.events} events, {outcome.label} from {outcome.origin:g}"
        data += f" to {outcome.end:g}"
        if sample.dropped:
            data += f"; {sample.dropped} incomplete rows dropped"
        priors = [line for name, each in self.parameters.items() for line in each.describe(name)]
        lines = [f"Data: {data}", *self.describe(), "Priors:", *(f"  {line}" for line in priors)]
        lines += [f"Note: {note}" for note in sample.notes]
        lines += ["Note: The defaults are as saved, and differ from today's."] * bool(self.saved)
        return "\n  ".join([f"{type(self).__name__}: {sample.formula}", *lines])

    def __getstate__(self) -> dict[str, Any]:
        # Graphs and compiled functions are rebuilt on demand wherever the model is sent.
        cached = [
            name
            for name in vars(self)
            if isinstance(getattr(type(self), name, None), cached_property)
        ]
        return {name: value for name, value in vars(self).items() if name not in cached}
