"""The peer that a PyMC user would write: Poisson regression, with ten constant hazards."""

import numpy as np
import pymc as pm
import xarray as xr

from gantr_pymc.data import Sample

PIECES = 10


class PiecewiseExponential:
    """Effects are proportional, or if ``varying`` they follow a non-centred random walk.

    The walk has a fixed scale, as GANTR's departures have, so that there is no funnel.
    """

    def __init__(self, sample: Sample, varying: bool) -> None:
        time, event = sample.outcome.time, sample.outcome.event
        self.matrix = (sample.rows.matrix - sample.design.center) / sample.design.scale
        self.edges = np.r_[0, np.quantile(time[event], np.arange(1, PIECES) / PIECES), time.max()]
        exposure = self._spans(time)
        row, piece = np.nonzero(exposure)
        with pm.Model() as self.model:
            level = pm.Normal("level", np.log(event.sum() / exposure.sum()), 2, shape=PIECES)
            beta = pm.Normal("beta", 0, 1, shape=self.matrix.shape[1])
            if varying:
                walk = np.tri(PIECES, PIECES - 1, -1).T
                steps = pm.Normal("steps", shape=(self.matrix.shape[1], PIECES - 1))
                moves = steps @ (0.15 * (walk - walk.mean(axis=1, keepdims=True)))
                slopes = pm.Deterministic("slopes", beta[:, None] + moves)
                logs = (self.matrix @ slopes)[row, piece]
            else:
                logs = (self.matrix @ beta)[row]
            died = event[row] & (time[row] <= self.edges[piece + 1])
            pm.Poisson(
                "died", pm.math.exp(level[piece] + logs) * exposure[row, piece], observed=died
            )

    def survival(self, trace: xr.DataTree, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(chain, draw, row, time)."""
        draws = trace["posterior"]
        slopes = draws["slopes"].values if "slopes" in draws else draws["beta"].values[..., None]
        hazards = np.exp(draws["level"].values[..., None, :] + self.matrix[rows] @ slopes)
        return np.exp(-hazards @ self._spans(times).T)

    def _spans(self, times: np.ndarray) -> np.ndarray:
        return np.clip(times[:, None] - self.edges[:-1], 0, np.diff(self.edges))
