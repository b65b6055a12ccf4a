"""Running ``pm.find_MAP`` on a density that is already compiled."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from gantr_pymc.core.density import LogDensity
from gantr_pymc.core.graphs import NUMPY_MODE, Tensor
from gantr_pymc.core.shields import building


def find_map(density: LogDensity, start: np.ndarray, maxiter: int) -> np.ndarray:
    """The mode near ``start``.

    Given the model itself, ``pm.find_MAP`` would compile it again and leave out the Jacobian.
    """
    if start.size == 0:
        return start
    with building(mode=NUMPY_MODE), pm.Model(model=None), warnings.catch_warnings():
        pm.Potential("density", _Density(density)(pm.Flat("point", shape=start.shape))[0])
        # The fit judges convergence itself, by the distance left to the mode.
        warnings.filterwarnings("ignore", "The optimizer did not converge")
        idata = pm.find_MAP(
            initvals={"point": start},
            jitter=False,
            progressbar=False,
            return_inferencedata=True,
            maxiter=maxiter,
        )
    return idata["posterior"]["point"].to_numpy().ravel()


class _Density(Op):
    """The value and gradient at a point."""

    def __init__(self, density: LogDensity) -> None:
        self.density = density

    def make_node(self, point: Tensor) -> Apply:
        return Apply(self, [point], [pt.dscalar(), point.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, self.density(inputs[0]))

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [cotangents[0] * outputs[1]]
