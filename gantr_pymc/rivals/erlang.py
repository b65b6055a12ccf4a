"""Mixtures of Erlang distributions that share a rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from gantr_pymc.backend.batches import chunks
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.draws import Draws
from gantr_pymc.core.model import Guidance
from gantr_pymc.core.parameters import NON_NEGATIVE, POSITIVE, Parameter, coefficients
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Rows
from gantr_pymc.guards.limits import read_choice, read_count
from gantr_pymc.inference.checks import Check
from gantr_pymc.rivals.hilbert import HilbertBasis
from gantr_pymc.rivals.independent import IndependentRival
from gantr_pymc.rivals.layouts import Paired
from gantr_pymc.rivals.phases import Phases, negative_binomial
from gantr_pymc.rivals.rival import with_intercept

# More basis functions allow shorter length scales, and each adds a parameter per column.
_BASIS = HilbertBasis(12)


@dataclass(eq=False, repr=False, kw_only=True)
class ErlangMixture(IndependentRival):
    """T | x ~ sum_k w_k(x) Erlang(k, lambda(x)), for k = 1, 2, ...

    log lambda(x) = log(rate) + x'beta. The weights come from breaks with
    logit v_k(x) = -log(rate * delay) + a_k + x'(beta_weights + b_k). The a_k and b_k are random
    walks over the phases, which the priors pull to zero. That leaves geometric weights, and the
    constant hazard lambda(x) w_1(x). A positive coefficient means a shorter life.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
    mixing : {"stick-breaking", "geometric", "negative-binomial"}
        The weights. The last two have no walks, and are summed exactly.
    effects : {"both", "rate", "weights"}
        What the covariates act on.
    predictor : {"linear", "gp"}
        ``"gp"`` adds, to the log rate and the logits, a Gaussian process in each column that has
        more than two values.
    phases : int, optional
        For stick-breaking, the largest k: 24 by default. A fit checks that few reach it.
    order : int, optional
        For negative-binomial weights, the number r of successes: 2 by default. k - 1 counts the
        failures, and the odds of success are r times those above.
    priors : dict, optional
        For ``beta``, ``beta_weights`` and ``rate``; ``delay``, the mean time after the first phase
        if there were no walks; ``walk`` and ``b``, the sizes of the walks a_k and b_k; and
        ``amplitude`` and ``lengthscale`` (a share of the column's range) of the processes.
    weights, missing, id, recurrent
        As for `GANTR`. These are the rows' weights, not the mixture's.

    Examples
    --------
    >>> model = gantr.ErlangMixture("Surv(time, event) ~ arm", veteran, mixing="geometric")
    >>> list(model.parameters)
    ['beta', 'beta_weights', 'rate', 'delay']
    """

    mixing: Literal["stick-breaking", "geometric", "negative-binomial"] = "stick-breaking"
    effects: Literal["both", "rate", "weights"] = "both"
    predictor: Literal["linear", "gp"] = "linear"
    phases: int | None = None
    order: int | None = None

    hyperparameters = ("walk", "b", "amplitude", "lengthscale")
    # Many quick phases make much the same curve as a few slow ones.
    unidentified = ("rate", "delay", "a", "a_raw", "walk", "b", "b_raw", "b_scale")

    def set_up(self) -> None:
        read_choice("mixing", self.mixing, "stick-breaking", "geometric", "negative-binomial")
        read_choice("effects", self.effects, "both", "rate", "weights")
        read_choice("predictor", self.predictor, "linear", "gp")
        if self.phases is not None and self.mixing != "stick-breaking":
            raise ValueError(
                f"phases= truncates stick-breaking, and {self.mixing} weights are exact."
            )
        if self.order is not None and self.mixing != "negative-binomial":
            raise ValueError('order= is only for mixing="negative-binomial".')
        read_count("order", self.successes, 1, 50)
        super().set_up()

    @property
    def truncation(self) -> int:
        """The largest number of phases, or zero if the weights are summed exactly."""
        phases = read_count("phases", 24 if self.phases is None else self.phases, 3, 200)
        return phases if self.mixing == "stick-breaking" else 0

    @property
    def successes(self) -> int:
        """The order r of negative-binomial weights. Geometric ones have order one."""
        usual = 2 if self.mixing == "negative-binomial" else 1
        return usual if self.order is None else self.order

    def default_parameters(self) -> dict[str, Parameter]:
        outcome, design = self.sample.pooled.outcome, self.sample.design
        parameters: dict[str, Parameter] = {}
        if self.effects != "weights":
            parameters |= coefficients(design)
        if self.effects != "rate":
            # Beside the rate's, these effects are a departure from an accelerated failure time.
            sigma = 0.3 if self.effects == "both" else 1.0
            parameters |= coefficients(design, sigma, "beta_weights")

        # The rate caps the hazard, and a third of the phases over follow-up resolve some detail.
        mean = outcome.exposure / outcome.events
        rate = 5 / mean
        if self.truncation:
            rate = max(2 / mean, self.truncation / 3 / (outcome.end - outcome.origin))
        parameters["rate"] = Parameter(Prior("LogNormal", mu=np.log(rate), sigma=0.5), POSITIVE)
        parameters["delay"] = Parameter(Prior("LogNormal", mu=np.log(mean), sigma=1.5), POSITIVE)
        if self.truncation:
            parameters["walk"] = Parameter(Prior("HalfNormal", sigma=1), NON_NEGATIVE)
        if self.truncation and "beta_weights" in parameters:
            prior = Prior("HalfNormal", sigma=0.3)
            parameters["b"] = Parameter(prior, NON_NEGATIVE, variable="b_scale")
        if self.predictor == "gp":
            if not self._smoothed:
                raise ValueError('predictor="gp" needs a column with more than two values.')
            length = Prior("LogNormal", mu=np.log(0.35), sigma=0.3)
            parameters["amplitude"] = Parameter(Prior("HalfNormal", sigma=0.5), NON_NEGATIVE)
            parameters["lengthscale"] = Parameter(length, POSITIVE)
        return parameters

    def covariates(self, rows: Rows) -> np.ndarray:
        """The standardised columns, then the basis of each Gaussian process."""
        bases = [
            _BASIS((rows.matrix[:, column] - low) / span) - centre
            for column, low, span, centre in self._smoothed
        ]
        return np.hstack([super().covariates(rows), *bases])

    def declare(self, variables: Variables) -> dict[str, Tensor]:
        model, columns = pm.modelcontext(None), len(self.sample.design.names)
        smooth = _BASIS.size * len(self._smoothed)
        lengths = {"feature": columns + smooth, "basis": smooth}
        if self.truncation:
            lengths |= {"phase": self.truncation - 1, "phase_step": self.truncation - 2}
        for dim, length in lengths.items():
            if length:
                model.add_coord(dim, range(1, length + 1))

        def normals(name: str, *dims: str) -> Tensor:
            return pm.Normal(f"{name}_raw", dims=dims)

        sizes = as_data(np.ones(columns))
        if smooth:
            spectrum = pt.tile(_BASIS.spectrum(variables["lengthscale"]), len(self._smoothed))
            sizes = pt.join(0, sizes, variables["amplitude"] * spectrum)

        found: dict[str, tuple[Tensor, tuple[str, ...]]] = {}
        for name, beta in [("rate_effect", "beta"), ("logit_effect", "beta_weights")]:
            if beta in variables:
                effect = self.slopes(variables, beta)
                if smooth:
                    effect = pt.join(0, effect, sizes[-smooth:] * normals(name, "basis"))
                found[name] = (effect, ("feature",))
        if self.truncation:
            steps = _walk_steps(self.truncation)
            walk = pt.dot(normals("a", "phase_step"), steps)
            found["a"] = (variables["walk"] * walk, ("phase",))
            if "b_scale" in variables:
                walks = pt.dot(normals("b", "feature", "phase_step"), steps)
                found["b"] = (variables["b_scale"] * sizes[:, None] * walks, ("feature", "phase"))
        return {name: pm.Deterministic(name, x, dims=dims) for name, (x, dims) in found.items()}

    def lifetimes(self, variables: Variables, covariates: Tensor) -> Phases:
        origin = as_data(self.sample.outcome.origin, "outcome.origin")
        log_rate = pt.log(variables["rate"]) + pt.zeros(covariates.shape[0])
        if "rate_effect" in variables:
            log_rate += pt.dot(covariates, variables["rate_effect"])
        order = self.successes
        logit = pt.log(order / (variables["rate"] * variables["delay"]))
        effect = variables.get("logit_effect", pt.zeros(covariates.shape[1]))
        if not self.truncation:
            return negative_binomial(order, origin, log_rate, logit + pt.dot(covariates, effect))
        # The intercepts join the product, which saves passes over every row and phase.
        effects = effect[:, None] + variables.get("b", np.zeros(self.truncation - 1))
        effects = pt.join(0, (logit + variables["a"])[None], effects)
        return Phases(origin, log_rate, pt.sigmoid(pt.dot(with_intercept(covariates), -effects)))

    def width(self, times: int) -> int:
        return 2 * (times + (self.truncation or self.successes)) + _BASIS.size * len(self._smoothed)

    def settings(self) -> dict[str, Any]:
        order = self.successes if self.mixing == "negative-binomial" else None
        return super().settings() | {"phases": self.truncation or None, "order": order}

    def guidance(self) -> Guidance:
        # An effect can sit in the rate or in the walks. Only long trajectories go between the two.
        usual = super().guidance()
        longer = {**usual.nuts.get("nutpie", {}), "mindepth": 6 if self.truncation else 0}
        return replace(usual, nuts={**usual.nuts, "nutpie": longer})

    def checks(self, posterior: Draws) -> list[Check]:
        if not self.truncation:
            return []
        outcome, rows, _ = self.sample.pooled
        draws = posterior.thinned(100)

        def in_last_phase(variables: Variables, covariates: Tensor, *pairs: Tensor) -> list[Tensor]:
            return [self.lifetimes(variables, covariates).in_last_phase(Paired(*pairs))]

        last = OverDraws(in_last_phase)
        arrays = self.covariates(rows), np.arange(len(rows)), outcome.time
        parts = chunks(draws.sizes["sample"], len(rows) * self.width(4))
        shares = np.vstack([last(draws.isel(sample=part), *arrays)[0] for part in parts])
        share = np.average(shares.mean(axis=0), weights=outcome.weights)
        advice = f"There are too few phases. Raise phases= above {self.truncation}."
        return [Check.at_most("Share that leave in the last phase", share, 0.02, advice)]

    def describe(self) -> list[str]:
        line = f"Mixture: Erlang components with {self.mixing} weights"
        line += f" of order {self.successes}" if self.mixing == "negative-binomial" else ""
        line += f", up to {self.truncation} phases" if self.truncation else ""
        if not self.sample.design.names:
            return [line]
        form = "linear" if self.predictor == "linear" else "Gaussian processes"
        target = "rate and the weights" if self.effects == "both" else self.effects
        return [line, f"Effects: {form}, on the {target}"]

    @cached_property
    def _smoothed(self) -> list[tuple[int, float, float, np.ndarray]]:
        """Each smoothed column's position, least value, range and mean basis in training."""
        outcome, rows, _ = self.sample.pooled
        kept, found = outcome.informative, []
        for column, values in enumerate(rows.matrix[kept].T):
            if self.predictor == "gp" and len(np.unique(values)) > 2:
                low, span = values.min(), np.ptp(values)
                basis = _BASIS((values - low) / span)
                centre = np.average(basis, axis=0, weights=outcome.weights[kept])
                found.append((column, low, span, centre))
        return found


def _walk_steps(phases: int) -> np.ndarray:
    """Turns standard normals into a Brownian motion in log k: (steps, breaks).

    It is centred with weights 1 / k, since most subjects are seen in the early phases.
    """
    k = np.arange(1, phases)
    walk = np.sqrt(np.diff(np.log(k)))[:, None] * np.tri(len(k), len(k) - 1, -1).T
    return walk - np.average(walk, axis=1, weights=1 / k)[:, None]
