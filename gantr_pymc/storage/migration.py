"""Reading earlier formats. The result is the same model, so a refit changes nothing else.

Format 1 named a model's knots and windows, but did not hold what they stood for. Its cubic spline,
hats and priors are written out here as arrays. Format 2 did not hold the order of tied causes. Both
took some different labels for one, so those are made one in the saved rows.
"""

import ast
import json
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from scipy.interpolate import BSpline
from scipy.linalg import block_diag

from gantr_pymc.backend.graphs import Tensor, Variables, as_data
from gantr_pymc.core.cause_samples import Ties
from gantr_pymc.data import Coding, Design, Outcome, Sample
from gantr_pymc.data.columns import XPORT_ZERO, is_text
from gantr_pymc.data.formula.parsing import parse_formula
from gantr_pymc.data.labels import as_label
from gantr_pymc.gantr.baseline.profiles import Baseline, Departures, Profile
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.regressions.latent_risks import LatentRisks
from gantr_pymc.gantr.regressions.regression import Stratified
from gantr_pymc.gantr.structure import Structure
from gantr_pymc.inference.nuts import JOINT
from gantr_pymc.storage.blueprints import Blueprint


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendedBaseline(Baseline):
    """Format 1's baseline. On each step it mixes that at the points, by ``blend``."""

    blend: np.ndarray

    def curves(self, variables: Variables) -> Tensor:
        return pt.dot(super().curves(variables), as_data(self.blend, "profile.blend"))


@dataclass(frozen=True, eq=False)
class TiesInTurn(Ties):
    """Format 2's tied causes. They act in this ``order``, each on those whom the others left."""

    order: list[int]

    def staying(self, sample: Sample, each: list[Outcome], tied: np.ndarray) -> np.ndarray:
        turns = np.argsort(self.order)
        return sample.outcome.weights * ~(tied & (turns[sample.outcome.cause] < turns[:, None]))

    def shares(self, jumps: np.ndarray) -> np.ndarray:
        before = np.empty_like(jumps)
        before[self.order] = jumps[self.order].cumsum(axis=0) - jumps[self.order]
        return super().shares(np.exp(-before) * -np.expm1(-jumps))


def parts_from_format_2(written: dict[str, Any]) -> dict[str, Any]:
    """Every baseline had a ``blend``, which was empty unless the fit had come from format 1."""
    text = json.dumps(written)
    if (plain := text.replace(', ["blend", null]', "")) == text:
        plain = text.replace('"part": ["Baseline"', '"part": ["BlendedBaseline"')
    return json.loads(plain)


def frame_from_format_2(frame: pd.DataFrame, about: dict[str, Any]) -> pd.DataFrame:
    """Rows in which today's rule for labels finds the groups, levels and causes that were fitted.

    Numbers were read as doubles, but for the integers of a group or a cause. The names of those
    lost a final ".0".
    """
    formula, frame = parse_formula(about["formula"]), frame.copy()
    status = formula.event and formula.censored is not None and formula.event.columns
    named = {*(status or ()), *chain(*formula.random_effects), about["subjects"].get("id")}
    for name, column in frame.items():
        if name in named and column.dtype == "category":
            column = column.astype(object).infer_objects()
        if column.dtype == "category" or (column.dtype.kind in "iu" and name in named):
            continue
        frame[name] = column = _as_doubles(column)
        if name in named and is_text(column):
            short = column.str.removesuffix(".0")
            codes = {str(x).removesuffix(".0"): as_label(x) for x in formula.censored or ()}
            is_status = status and name in status
            merged = column.groupby(short).transform("min")
            frame[name] = short.replace(codes) if is_status else merged
    return frame


def _as_doubles(column: pd.Series) -> pd.Series:
    """Objects as doubles or else as text, and any long numbers as the doubles that they became."""
    kind = pd.api.types.infer_dtype(column)
    if kind in ("mixed", "mixed-integer"):
        return column.astype(str)
    numeric = kind in ("integer", "floating", "mixed-integer-float", "decimal")
    if column.dtype.kind == "b" or not numeric:
        return column
    doubles = column.astype(str).astype(float)
    longest = 2**24 if str(column.dtype).lower() == "float32" else 2**53
    if (doubles.abs() >= longest).any() and np.isfinite(doubles).all():
        return doubles.map(lambda each: Decimal(as_label(each)))
    if (doubles == XPORT_ZERO).any():
        return doubles.replace(XPORT_ZERO, np.nextafter(XPORT_ZERO, 1))
    return doubles if column.dtype == object else column


def blueprint_from_format_2(blueprint: Blueprint, outcome: Outcome) -> Blueprint:
    """Tied causes acted in turn: the rarest first, and of equals the earliest."""
    if not outcome.causes:
        return blueprint
    events = [outcome.of_cause(at) for at in range(len(outcome.causes))]
    lateness = [each.weights @ (each.event * each.time) for each in events]
    order = np.lexsort(np.array([lateness, [each.events for each in events]]))
    return blueprint._replace(settings=blueprint.settings | {"ties": TiesInTurn(order.tolist())})


def about_from_format_1(about: dict[str, Any], weights: np.ndarray) -> dict[str, Any]:
    """The description of the data in today's format."""
    for column in about["frame"]["column"]:
        for part in column.keys() & {"values", "levels"}:  # bytes were written as their repr
            column[part] = [_from_repr(each) for each in column[part]]
    reading: dict[str, Any] = {"dropped": about["dropped"], "weighting": bool((weights != 1).any())}
    reading["missing"] = "drop" if about["dropped"] else "raise"
    return about | {"reading": reading, "subjects": {}, "causes": {}}


def _from_repr(value: Any) -> Any:
    is_bytes = isinstance(value, str) and re.fullmatch(r"b'[^']*'|b\"[^\"]*\"", value)
    return ast.literal_eval(value) if is_bytes else value


def blueprint_from_format_1(blueprint: Blueprint, design: Design, tree: xr.DataTree) -> Blueprint:
    """The same model in today's format. What its draws lack is added to ``tree``."""
    # Each column stood on its own, in standard deviations.
    root, size = np.diag(1 / design.scale), len(design.names)
    coding = Coding(root, root, design.coding.term[:size], np.arange(size), design.coding.labels)
    if "log_likelihood" in tree.children:  # it held the joint value, which LOO would misread
        tree["sample_stats"][JOINT] = tree["log_likelihood"]["joint"]
        del tree["log_likelihood"]
    if issubclass(blueprint.kind, GANTR):
        settings = _gantr(blueprint.given, blueprint.settings, design, tree)
        blueprint = blueprint._replace(settings=settings)
    return blueprint._replace(coding=coding)


def _gantr(
    given: dict[str, Any], settings: dict[str, Any], design: Design, tree: xr.DataTree
) -> dict[str, Any]:
    latent = tree["latent"].to_dataset()
    owner = np.zeros(latent.sizes["path_point"], int)
    tree["latent"] = latent.assign_coords(path_stratum=("path_point", owner))

    for name in {"posterior", "mode", "peaks"} & tree.children.keys():
        if "alpha" in tree[name]:
            tree[name]["log_alpha"] = np.log(tree[name]["alpha"])

    risks = tuple(map(str, latent["risk"].values))
    regression = settings["regression"] or (Stratified() if design.strata else LatentRisks(risks))
    profile, fixed = Profile(), {}
    if settings["base"] == "learned":
        profile = _cubic_spline(np.array(settings["knots"]), settings["windows"])
        fixed = {"spline_power": 0.0}
        if len(risks) > 1 and (settings["regression"] or design.strata):
            level = None if regression.sets_levels else 1.0
            own = Departures(dim="risk", shapes=profile.walk, shape_scale=0.5, level_scale=level)
            profile = replace(profile, departures=own)
            fixed |= {name: each.to_json() for name, each in own.parameters().items()}
        known = tree["constant_data"].to_dataset() if "constant_data" in tree else xr.Dataset()
        tree["constant_data"] = known.assign(fixed)
    changed = {name: given[name] for name in ("risks", "knots", "windows")}
    changed |= {"structure": Structure(regression, profile), "priors": settings["priors"] | fixed}
    return settings | changed


def _cubic_spline(knots: np.ndarray, windows: list[float] | None) -> Baseline:
    """Positive coefficients of cubic B-splines on eight steps a span, and one level after them."""
    spans, peaks = len(knots) - 1, np.array(windows or knots[:1])
    edges = np.interp(np.linspace(0, spans, 8 * spans + 1), np.arange(spans + 1), knots)
    middles = np.append((edges[1:] + edges[:-1]) / 2, np.inf)
    splines = BSpline.design_matrix(middles[:-1], np.pad(knots, 3, mode="edge"), 3).toarray()
    sums = np.tri(spans + 4, spans + 3, -1)
    sums[-1, -1] = 2
    return BlendedBaseline(
        edges[1:],
        knots=knots,
        windows=peaks,
        walk=sums - sums[:-1].mean(axis=0),
        log_time=np.zeros(len(sums)),
        power_scale=1.0,
        hats=np.column_stack([np.interp(middles, peaks, peak) for peak in np.eye(len(peaks))]),
        blend=block_diag(splines, 1).T,
    )
