"""Reading a saved fit, with nothing in the file taken on trust."""

import json
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.migration import about_from_format_1, recipe_from_format_1
from gantr_pymc.fit.misfit_checks import check_fit
from gantr_pymc.fit.recipes import MissingCodeError, read_recipe
from gantr_pymc.fit.saving import ATTRIBUTES, DATA_GROUP, FORMAT_VERSION, rebuild_sample, witness
from gantr_pymc.fit.values import from_json
from gantr_pymc.results.diagnostics import Check, Diagnosis
from gantr_pymc.results.tally import Tally


def load(
    path: str | os.PathLike[str], *, classes: Sequence[type] = (), **functions: Callable[..., Any]
) -> Fit:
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
    Fit

    Raises
    ------
    ValueError
        If the file is damaged, is from a newer release, needs code that was not given, or no
        longer gives the curves that it gave when it was saved.
    """
    tree, version, about = _open(Path(path).expanduser())
    try:
        if version == 1:
            about = about_from_format_1(about, tree[DATA_GROUP]["weights"].to_numpy())
        sample = rebuild_sample(tree[DATA_GROUP].to_dataset(), about)
        recipe = read_recipe(about["model"], classes, functions)
        if version == 1:
            recipe = recipe_from_format_1(recipe, sample.design, tree)
        posterior = Posterior(recipe.build(sample), tree.drop_nodes(DATA_GROUP))
        checks = [Check(**check) for check in about["checks"]]
        if version == 1:  # it was never held to its data, and must not be said to pass until it is
            misfits, tally = check_fit(posterior)
        else:
            misfits, tally = [], about["tally"] and Tally.from_json(about["tally"])
        diagnosis = Diagnosis((*checks, *misfits), tally)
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


def _open(path: Path) -> tuple[xr.DataTree, int, dict[str, Any]]:
    damaged = f"{path} is damaged, or is not a netCDF file. Restore it from a copy, or fit again."
    with path.open("rb") as file:  # a missing or forbidden file keeps Python's own error
        try:
            tree = xr.load_datatree(file, engine="h5netcdf")
        except MemoryError:
            raise
        except Exception as error:  # HDF5 reports damage in many ways
            raise ValueError(damaged) from error
    version, text, checksum = (tree.attrs.pop(name, None) for name in ATTRIBUTES)
    if not isinstance(version, int | np.integer):
        raise ValueError(f"{path} was not written by Fit.save. Try xarray.load_datatree.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade gantr-pymc."
        )
    if not isinstance(text, str) or zlib.crc32(text.encode(errors="replace")) != checksum:
        raise ValueError(damaged)
    return tree, int(version), json.loads(text)
