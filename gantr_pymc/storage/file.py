"""A fit as one netCDF file, in which nothing is taken on trust. See ``docs/file-format.md``."""

import json
import os
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from gantr_pymc.core.posterior import Posterior, arrange
from gantr_pymc.data import Sample, read_sample
from gantr_pymc.data.columns import select
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.pooled import pool
from gantr_pymc.fit.result import Result
from gantr_pymc.guards.files import replacing
from gantr_pymc.inference.checks import Check
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.diagnostics.advice import check_fit
from gantr_pymc.results.diagnostics.tally import Tally
from gantr_pymc.storage import migration
from gantr_pymc.storage.additions import FRAMES, pack_additions, unpack_additions
from gantr_pymc.storage.blueprints import MissingCodeError, read_blueprint, write_blueprint
from gantr_pymc.storage.frames import escape_labels, pack_frame, unescape_labels, unpack_frame
from gantr_pymc.storage.values import from_json, to_json

FORMAT_VERSION = 3
DATA_GROUP = "training_data"
ATTRIBUTES = ("gantr_format", "gantr_fit", "gantr_checksum")
_DAMAGED = "{} is damaged, or is not a netCDF file. Restore it from a copy, or fit again."


def save(result: Result, path: str | os.PathLike[str], keep: str | Sequence[str]) -> None:
    """Write one fit, or a group for each of a pool's, for `Fit.save`."""
    tree, *others = trees = [_as_tree(fit, keep) for fit in result.fits]
    if others:
        groups = {f"imputation_{at}": each for at, each in enumerate(trees)}
        tree = _marked(xr.DataTree(children=groups), {"imputations": [*groups]})
    with replacing(path) as draft:
        # In memory first: when HDF5 meets a full disk, it takes the whole process down.
        draft.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=_encoding(tree)))


def _as_tree(fit: Fit, keep: str | Sequence[str]) -> xr.DataTree:
    """The draws, the model's blueprint and the columns that it uses."""
    sample, tally = fit.model.sample, fit.diagnose().tally
    if not fit.model.self_contained:
        raise ValueError(
            f"A {type(fit.model).__name__} is part of your own PyMC model, so it cannot be saved. "
            "Save the result of pm.sample with to_netcdf."
        )
    if (
        sample.design.formula.censored is not None or sample.terminal
    ) and not sample.outcome.causes:
        raise ValueError("This is the fit of one cause. Save that of the model of them all.")
    asked = [each for names in (sample.weighting, keep) for each in _names(names)]
    columns = select(sample.frame, dict.fromkeys([*sample.columns, *asked]))
    if sample.id and sample.id not in (*sample.design.inputs, *asked):
        # They may identify people. Negative numbers keep their order, and pass for nobody's.
        owner = sample.outcome.owner
        columns = columns.assign(**{sample.id: owner - owner.max() - 1})
    data, frame = pack_frame(columns.reset_index(drop=True))
    data["weights"] = ("row", sample.outcome.weights)
    (_, times), (groups, additions) = sample.probe, pack_additions(sample)
    about = {
        "formula": sample.formula,
        "frame": frame,
        "reading": {name: getattr(sample, name) for name in ("dropped", "weighting", "missing")},
        "subjects": {
            "id": sample.id,
            "recurrent": sample.outcome.recurrent,
            "terminal": sample.terminal,
        },
        "sampling": sample.sampling,
        "additions": additions,
        "model": write_blueprint(fit.model),
        "method": fit.method,
        "random_seed": fit.random_seed,
        "options": to_json(fit.options),
        "versions": fit.versions,
        "checks": [asdict(check) for check in fit.diagnose().checks],
        "tally": tally and tally.to_json(),
        "causes": {name: each.to_json() for name, each in fit.diagnose().causes.items()},
        "witness": {"times": times.tolist(), "survival": witness(fit.posterior, times).tolist()},
    }
    tree = fit.posterior.tree.map_over_datasets(escape_labels)
    tree.update({name: xr.DataTree(each) for name, each in {DATA_GROUP: data, **groups}.items()})
    rebuilt = rebuild_sample(tree, about, FORMAT_VERSION)
    if not np.array_equal(rebuilt.design.center, sample.design.center):
        raise ValueError(
            "This model's encoding was learnt from other rows than it was fitted to, so it could "
            "not be loaded again. Build the model from a data frame of those rows."
        )

    return _marked(tree, about)


def _marked(tree: xr.DataTree, about: dict[str, Any]) -> xr.DataTree:
    text = json.dumps(about)
    marks = (FORMAT_VERSION, text, zlib.crc32(text.encode()))
    tree.attrs = tree.attrs | dict(zip(ATTRIBUTES, marks, strict=True))
    return tree


def rebuild_sample(tree: xr.DataTree, about: dict[str, Any], version: int) -> Sample:
    """Read the saved rows as a user's would be, which checks the formula too."""
    data, additions = (
        tree[DATA_GROUP].to_dataset(),
        unpack_additions(tree, about.get("additions", {})),
    )
    frame, weights = unpack_frame(data, about["frame"]), data["weights"].to_numpy()
    frame = frame if version > 2 else migration.frame_from_format_2(frame, about)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # given when the model was first built
        named = "earlier" in additions and _names(about["reading"]["weighting"])
        kind = "sampling_weights" if about.get("sampling") else "weights"
        reading = {kind: named[0] if named else weights, **about["subjects"], **additions}
        sample = read_sample(about["formula"], frame, saved=True, **reading)
    # Scaling sampling weights again could change their last digits.
    return replace(sample, outcome=replace(sample.outcome, weights=weights), **about["reading"])


def witness(posterior: Posterior, times: np.ndarray) -> np.ndarray:
    """A few curves, by which to tell that a rebuilt model is the one that was saved."""
    rows = posterior.model.sample.rows
    picks = np.unique(np.linspace(0, len(rows) - 1, 20).astype(int))  # fixed by the format
    draws = posterior.draws.isel(sample=[0, -1])
    return posterior.model.hazards.survival(draws, rows[picks], times)


def _names(given: str | bool | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else [] if isinstance(given, bool) else list(given)


def _encoding(tree: xr.DataTree) -> dict[str, Any]:
    """Compress the numbers, with a checksum so that damage cannot pass as data."""
    filters = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    return {
        node.path: {
            name: filters
            for name, variable in node.to_dataset(inherit=False).variables.items()
            if variable.dtype.kind in "biuf" and variable.ndim and variable.size
        }
        for node in tree.subtree
    }


def load(
    path: str | os.PathLike[str], *, classes: Sequence[type] = (), **functions: Callable[..., Any]
) -> Any:
    """Read a fit that `Fit.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    classes : sequence of type
        Your own subclasses of a model, a regression or a score, if the fit used any.
    **functions : callable
        Your own functions, if the fit used any, as in ``load(path, function=rates)``.

    Returns
    -------
    Fit or PooledFit

    Raises
    ------
    ValueError
        If the file is damaged, is from a newer release, needs code that was not given, or no
        longer gives the curves that it gave when it was saved.
    """
    tree = _open(Path(path).expanduser())
    version, about = _read_marks(tree, path)
    if "imputations" not in about:
        return _rebuild_fit(tree, version, about, path, classes, functions)
    if not {*about["imputations"]} <= tree.children.keys():
        raise ValueError(_DAMAGED.format(path))
    trees = [tree.children[name].copy() for name in about["imputations"]]
    return pool([_rebuild_fit(x, *_read_marks(x, path), path, classes, functions) for x in trees])


def _rebuild_fit(
    tree: xr.DataTree,
    version: int,
    about: dict[str, Any],
    path: object,
    classes: Sequence[type],
    functions: dict[str, Callable[..., Any]],
) -> Fit:
    tree = tree.map_over_datasets(unescape_labels)
    try:
        if version == 1:
            about = migration.about_from_format_1(about, tree[DATA_GROUP]["weights"].to_numpy())
        sample = rebuild_sample(tree, about, version)
        written = about["model"] if version > 2 else migration.parts_from_format_2(about["model"])
        blueprint = read_blueprint(written, classes, functions)
        if version == 1:
            blueprint = migration.blueprint_from_format_1(blueprint, sample.design, tree)
        if version == 2:
            blueprint = migration.blueprint_from_format_2(blueprint, sample.outcome)
        parts = tree.drop_nodes([DATA_GROUP, *FRAMES], errors="ignore"), blueprint.build(sample)
        posterior = arrange(*parts) if version == 1 else Posterior(*parts)
        checks = [Check(**check) for check in about["checks"]]
        if version == 1:  # it was never held to its data, and must not be said to pass until it is
            misfits, tally = check_fit(posterior)
        else:
            misfits, tally = [], about["tally"] and Tally.from_json(about["tally"])
        causes = {name: Tally.from_json(each) for name, each in about["causes"].items()}
        diagnosis = Diagnosis((*checks, *misfits), tally, causes)
        details = (about["method"], about["random_seed"], from_json(about["options"]))
        fit = Fit(posterior, diagnosis, *details, about["versions"])
        curves = witness(posterior, np.array(about["witness"]["times"]))
        same = np.allclose(curves, about["witness"]["survival"], rtol=0, atol=1e-8)
    except MissingCodeError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot rebuild the fit in {path}. {error!s}") from error
    if not same:
        mend = f"Load it with gantr-pymc {fit.versions['gantr-pymc']}, which fitted it."
        if functions or classes:
            mend = "Give the same code that it was fitted with."
        raise ValueError(f"The fit in {path} no longer gives the curves that were saved. {mend}")
    return fit


def _open(path: Path) -> xr.DataTree:
    with path.open("rb") as file:  # a missing or forbidden file keeps Python's own error
        try:
            return xr.load_datatree(file, engine="h5netcdf")
        except MemoryError:
            raise
        except Exception as error:  # HDF5 reports damage in many ways
            raise ValueError(_DAMAGED.format(path)) from error


def _read_marks(tree: xr.DataTree, path: object) -> tuple[int, dict[str, Any]]:
    """Take the format's number and the description off a tree."""
    version, text, checksum = (tree.attrs.pop(name, None) for name in ATTRIBUTES)
    if not isinstance(version, int | np.integer):
        raise ValueError(f"{path} was not written by Fit.save. Try xarray.load_datatree.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade gantr-pymc."
        )
    if not isinstance(text, str) or zlib.crc32(text.encode(errors="replace")) != checksum:
        raise ValueError(_DAMAGED.format(path))
    return int(version), json.loads(text)
