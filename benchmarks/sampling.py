"""Seconds per effective draw of S(t) on gbsg, against a piecewise-exponential model in PyMC."""

import time

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import real_data
import xarray as xr

import gantr_pymc as gantr

PIECES = 10
SAMPLING = {"draws": 1000, "tune": 500, "chains": 4, "cores": 2, "target_accept": 0.9}


def piecewise_exponential(data: pd.DataFrame, matrix: np.ndarray, edges: np.ndarray) -> pm.Model:
    """Poisson regression with one row for each subject and interval at risk."""
    exposure = np.clip(data[["time"]].to_numpy() - edges[:-1], 0, np.diff(edges))
    subject, piece = np.nonzero(exposure)
    died = data["event"].to_numpy()[subject] * (
        data["time"].to_numpy()[subject] <= edges[piece + 1]
    )
    with pm.Model() as model:
        level = pm.Normal("level", np.log(data["event"].sum() / exposure.sum()), 2, shape=PIECES)
        beta = pm.Normal("beta", 0, 1, shape=matrix.shape[1])
        rate = pm.math.exp(level[piece] + (matrix @ beta)[subject])
        pm.Poisson("died", rate * exposure[subject, piece], observed=died)
    return model


def main() -> None:
    formula, data = real_data.load("gbsg")
    model, deaths = gantr.GANTR(formula, data), data.loc[data["event"] == 1, "time"]
    picks, times = np.arange(0, len(data), 35), deaths.quantile([0.1, 0.3, 0.5, 0.7, 0.9]).values
    matrix = (model.sample.rows.matrix - model.sample.design.center) / model.sample.design.scale
    edges = np.r_[0, deaths.quantile(np.arange(1, PIECES) / PIECES), data["time"].max()]
    peer = nutpie.compile_pymc_model(piecewise_exponential(data, matrix, edges))
    model.fit("map")  # compiles

    def ours(seed: int) -> dict[str, tuple[float, xr.DataArray]]:
        began = time.perf_counter()
        fit = model.fit(random_seed=seed, progressbar=False, **SAMPLING)
        seconds, curves = time.perf_counter() - began, fit.survival(data.iloc[picks], times)
        return {
            "GANTR, with its paths and checks": (seconds, curves),
            "GANTR, sampling alone": (fit.idata["posterior"].attrs["sampling_time"], curves),
        }

    def theirs(seed: int, adaptation: str) -> dict[str, tuple[float, xr.DataArray]]:
        began, options = time.perf_counter(), {"adaptation": adaptation, **SAMPLING}
        draws = nutpie.sample(peer, seed=seed, progress_bar=False, **options)["posterior"]
        seconds = time.perf_counter() - began
        spans = np.clip(times[:, None] - edges[:-1], 0, np.diff(edges))
        risks, baseline = (
            np.exp(draws["beta"].values @ matrix[picks].T),
            np.exp(draws["level"].values),
        )
        curves = np.exp(-risks[..., None] * (baseline @ spans.T)[..., None, :])
        curves = xr.DataArray(curves, dims=("chain", "draw", "subject", "time"))
        return {f"Piecewise exponential, {adaptation} mass matrix": (seconds, curves)}

    rows = []
    for seed in range(3):
        runs = ours(seed) | theirs(seed, "low_rank") | theirs(seed, "diag")
        for name, (seconds, curves) in runs.items():
            rows.append({"model": name, "seconds": seconds, "ESS": az.ess(curves).median().item()})
    table = pd.DataFrame(rows).groupby("model").mean()
    table["ms per effective draw"] = 1e3 * table["seconds"] / table["ESS"]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
