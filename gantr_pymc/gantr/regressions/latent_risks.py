"""The default regression: each term has an average effect, and departs from it risk by risk."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.linalg import helmert

from gantr_pymc.backend.graphs import Tensor, Variables, as_data, batched
from gantr_pymc.core.hazard import Coefficient
from gantr_pymc.core.parameters import NON_NEGATIVE, Parameter, coefficients
from gantr_pymc.core.part import Part
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Design, Sample
from gantr_pymc.gantr.regressions.regression import Regression, centred_dot, linear_predictor

# A term held at zero ignores its raw departures, whose heavy tails would only slow the chains.
# One that a user's prior binds must not escape through them.
_FREEDOM, _IDLE_FREEDOM = 3.0, 100.0
# The default scale of departures, for risks that are ordered in time and for those that are not.
ORDERED_SCALE, _UNORDERED_SCALE = 0.7, 0.3
_LEVEL = 0.95

#: The scales ``b``, and which terms a user's prior on beta binds.
type Departures = tuple[Parameter, np.ndarray]


@dataclass(frozen=True, eq=False)
class LatentRisks(Regression, Part):
    """f_i(x) = exp(x'(beta + b_i)), with x centred and the b_i averaging to zero.

    Hazards are proportional where b = 0. Its prior pulls it there, with tails so heavy that one
    term, or one level of a factor, can depart far while the others stay.

    Attributes
    ----------
    names : tuple of str
    shapes : (shapes, risks), optional
        The ways in which an effect may depart, each with a Student-t coefficient. By default no
        way is special, and the departures are a multivariate t.
    shares : (directions, risks), optional
        The risks' weights in the average, for each of `Coding.directions`. By default, equal.
    scales : (terms,), optional
        The default scale of each term's departures. By default, the same for all.
    """

    names: tuple[str, ...]
    shapes: np.ndarray | None = None
    shares: np.ndarray | None = None
    scales: np.ndarray | None = None

    def risks(self, sample: Sample) -> tuple[str, ...]:
        return self.names

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        parameters = coefficients(sample.design)
        if parameters and len(self.names) > 1:
            scale = _UNORDERED_SCALE if self.shapes is None else ORDERED_SCALE
            terms = _term_names(sample.design)
            parameters["b"] = Parameter(scale, NON_NEGATIVE, variable="b_scale", terms=terms)
            if self.scales is not None:
                given = dict(zip(sample.design.coding.labels, self.scales, strict=True))
                parameters["b"] = parameters["b"].with_default("b", given)
        return parameters

    def declare(self, variables: Variables, sample: Sample) -> dict[str, Tensor]:
        if "b_scale" not in variables:
            return {}
        coding, model, size = sample.design.coding, pm.modelcontext(None), len(sample.design.names)
        shapes = helmert(len(self.names)) if self.shapes is None else self.shapes
        model.add_coord("contrast", range(len(shapes)))
        joint = np.eye(len(shapes), dtype=bool) | (self.shapes is None)

        scale = variables["b_scale"]
        scale = pt.atleast_1d(scale)[as_data(coding.term * scale.ndim, "coding.term")][:, None]
        bound = variables["b_bound"][as_data(coding.term)][:, None]
        freedom = pt.where((scale > 0) & ~bound, _FREEDOM, _IDLE_FREEDOM)

        def grouped_t(name: str, dim: str, own: np.ndarray) -> Tensor:
            groups = coding.group[own]
            links = (as_data(1.0 * each, "links") for each in (groups[:, None] == groups, joint))
            functions = {"logp": _grouped_t_logp, "random": _grouped_t_random}
            shape = {"signature": "(p,p),(k,k),(p,o)->(p,k)", "dims": (dim, "contrast")}
            return pm.CustomDist(name, *links, freedom[as_data(own)], **functions, **shape)

        raw = grouped_t("b_raw", "covariate", np.arange(size))
        if len(coding.term) > size:
            model.add_coord("factor", [coding.labels[at] for at in coding.term[size:]])
            references = grouped_t("b_raw_reference", "factor", np.arange(size, len(coding.term)))
            raw = pt.concatenate([raw, references])

        moves = pt.dot(scale * raw, as_data(shapes, "b.shapes"))
        equal = np.ones((len(coding.term), len(self.names)))
        shares = equal if self.shares is None else self.shares
        shares = as_data(shares / shares.sum(axis=1, keepdims=True), "b.shares")
        moves -= (moves * shares).sum(axis=1, keepdims=True)
        b = pt.dot(as_data(coding.directions, "coding.directions"), moves)
        return {"b": pm.Deterministic("b", b, dims=("covariate", "risk"))}

    def log_prior_ratio(
        self, new: Departures, old: Departures, draws: xr.Dataset, design: Design
    ) -> np.ndarray | None:
        """The log density of the drawn departures under one prior over that under their own."""
        coding, priors = design.coding, (new, old)
        if not all(b.is_fixed for b, _ in priors):
            same = new[0].to_json(whole=True) == old[0].to_json(whole=True)
            return np.zeros(draws.sizes["sample"]) if same and (new[1] == old[1]).all() else None
        scales = [
            np.broadcast_to(cast(Any, [*b.entries().values()] or b.prior), len(coding.labels))
            for b, _ in priors
        ]
        after, before = np.array(scales, float)[:, coding.term, None]
        if ((after == 0) != (before == 0)).any():
            return None
        names = [name for name in ("b_raw", "b_raw_reference") if name in draws]
        raw = np.concatenate([draws[name].to_numpy() for name in names], axis=1)
        links = coding.group[:, None] == coding.group
        links &= np.equal.outer(*[np.arange(len(links)) < len(design.names)] * 2)
        joint = np.eye(raw.shape[2], dtype=bool) | (self.shapes is None)
        value, freedom = pt.dmatrix(), pt.dcol()
        logp = _grouped_t_logp(value, pt.as_tensor(1.0 * links), pt.as_tensor(1.0 * joint), freedom)
        evaluate, found = batched([value], [logp], [freedom]), []
        for scale, (_, bound) in zip((after, before), priors, strict=True):
            own = np.where((scale > 0) & ~bound[coding.term, None], _FREEDOM, _IDLE_FREEDOM)
            rescaled = raw * np.divide(before, scale, out=np.ones_like(scale), where=scale > 0)
            found += evaluate(len(raw), rescaled, own)
        return found[0] - found[1]

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        if "b" not in variables:
            rate = pt.exp(linear_predictor(variables, matrix, sample))
            return rate[:, None] * np.ones(len(self.names))
        logs = centred_dot(matrix, variables["beta"][:, None] + variables["b"], sample)
        return pt.exp(logs.T).T


def bind_departures(
    parameters: Mapping[str, Parameter], sample: Sample
) -> tuple[Parameter, np.ndarray]:
    """``b`` held within a user's prior on ``beta`` unless they give it, and the terms so bound."""
    b, beta, labels = parameters["b"], parameters["beta"], sample.design.coding.labels
    bound, usual = np.zeros(len(labels), bool), b
    # A saved model keeps the scales that it had with this prior.
    kept = sample.resolved.get("priors", {}).get("beta") == beta.to_json(whole=True)
    for label, scale in _stated_scales(sample.design, beta).items():
        default: Any = usual.entries()[label] if usual.coords else usual.prior
        if label not in usual.stated and scale <= default and not (kept and scale < default):
            b, bound[labels.index(label)] = b.with_default("b", {label: scale}), True
    return b, bound


def _stated_scales(design: Design, beta: Parameter) -> dict[str, float]:
    """For each term that has a prior of a user's, the scale of departures that it leaves room for.

    That is the prior's own standard deviation, so that its interval holds at any one time. With
    wider departures, a prior that holds the average would pay for a late benefit with early harm.
    """
    coding = design.coding
    found: dict[str, float] = {}
    for name, belief in beta.entries().items():
        at = design.names.index(name)
        label = coding.labels[coding.term[at]]
        sd = belief.spread if isinstance(belief, Prior) else 0
        scale = float(f"{sd / np.linalg.norm(coding.root[at]):.3g}")
        found[label] = min(scale, found.get(label, np.inf))
    return found


def _term_names(design: Design) -> dict[str, str]:
    """The term that each name stands for: its label, its parts, and a data column read alone."""
    labels = design.coding.labels
    names = {label: label for label in labels}
    for part, span in design.terms.items():
        label = labels[design.coding.term[span.start]]
        lone = [*design.reads[part]] if len(design.reads[part]) == 1 else []
        for name in [part, *lone, *(design.names[span] if span.stop - span.start == 1 else ())]:
            names.setdefault(name, label)
    return names


# Entries that are linked, by row and by column, are one multivariate t. Its tails get lighter with
# its rows, or the many columns of one effect would make a funnel.
def _grouped_t_logp(value: Tensor, rows: Tensor, columns: Tensor, each: Tensor) -> Tensor:
    freedom = each * rows.sum(axis=1, keepdims=True)
    size = rows.sum(axis=1, keepdims=True) * columns.sum(axis=0)
    constant = pt.gammaln((freedom + size) / 2) - pt.gammaln(freedom / 2)
    constant -= size / 2 * pt.log(freedom * np.pi)
    squares = pt.dot(pt.dot(rows, value**2), columns)
    return ((constant - (freedom + size) / 2 * pt.log1p(squares / freedom)) / size).sum()


def _grouped_t_random(
    rows: np.ndarray,
    columns: np.ndarray,
    each: np.ndarray,
    rng: np.random.Generator,
    size: tuple | None,
) -> np.ndarray:
    shape = (*(size or ()), rows.shape[-1], columns.shape[-1])
    pieces = rng.chisquare(each / columns.sum(axis=-2, keepdims=True), shape)
    variances = each * rows.sum(axis=-1, keepdims=True) / (rows @ pieces @ columns)
    return rng.standard_normal(shape) * np.sqrt(variances)


def describe_variation(draws: xr.Dataset, design: Design) -> dict[str, str]:
    """Whether each term's effect varies in time, in words."""
    coding = design.coding
    if "b" not in draws:
        return dict.fromkeys(coding.labels, "held proportional")
    # The departure along each direction, which does not depend on the user's coding.
    inverse = np.linalg.inv(coding.root)
    moves = (inverse @ coding.directions).T @ inverse @ draws["b"].to_numpy()
    scales = draws["b_scale"].to_numpy().reshape(len(moves), -1).max(axis=0)
    found = {}
    for at, label in enumerate(coding.labels):
        own, groups = moves[:, coding.term == at], coding.group[coding.term == at]
        if np.broadcast_to(scales, len(coding.labels))[at] == 0:
            found[label] = "held proportional"
        elif not _stands_out(own, groups):
            found[label] = "no clear change over time"
        else:
            found[label] = "varies in time"
    return found


def _stands_out(moves: np.ndarray, groups: np.ndarray) -> bool:
    """Whether a band that holds all the departures at once leaves out zero anywhere."""
    mean, members = moves.mean(axis=0), np.unique(groups)[:, None] == groups
    squares = members @ (moves - mean) ** 2
    variances = squares.mean(axis=0) + 1e-300
    limit = np.quantile((squares / variances).max(axis=(1, 2)), _LEVEL)
    return bool((members @ mean**2 / variances).max() > limit)


def coefficients_in_time(
    draws: xr.Dataset, design: Design, peaks: np.ndarray
) -> dict[str, Coefficient]:
    """beta, and beta + b_i at the ``peaks`` of risks that are ordered in time."""
    coding, beta = design.coding, draws["beta"].to_numpy()
    times = peaks if "b" in draws else np.empty(0)
    by_time = beta[..., None] + (draws["b"].to_numpy() if len(times) else times)
    return {
        name: Coefficient(coding.labels[coding.term[at]], beta[:, at], by_time[:, at], times)
        for at, name in enumerate(design.names)
    }
