"""The cost of the likelihood and its gradient, against NumPy baselines, on one core."""

import timeit
import tracemalloc
from collections.abc import Callable

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from designs import DESIGNS

import gantr_pymc as gantr

NODES = gantr.delta_lognormal_nodes(0.2, 2, 32).eval(mode="FAST_COMPILE").reshape(64, 2)


def compiled(data: pd.DataFrame, rates: np.ndarray) -> Callable[[], list]:
    """The Op, called through PyTensor, with the gradient for every input."""
    inputs = [pt.dmatrix(), pt.dmatrix(), pt.dscalar(), pt.dscalar()]
    value = gantr.marginal_log_likelihood(data["time"], data["event"], *inputs)
    function = pytensor.function(inputs, [value, *pytensor.grad(value, inputs)])
    return lambda: function(rates, NODES, 1.0, 1.0)


def literal(data: pd.DataFrame, rates: np.ndarray) -> Callable[[], float]:
    """Proposition 1 for sorted, untied times, with alpha = gamma = 1. The value only."""
    gaps, event = np.diff(data["time"], prepend=0), data["event"].to_numpy()

    def value() -> float:
        exponents = np.log1p(rates[::-1].cumsum(axis=0)[::-1] @ NODES.T).mean(axis=1)
        return np.log(-np.diff(exponents, append=0)[event]).sum() - gaps @ exponents

    return value


def cox(data: pd.DataFrame, rates: np.ndarray) -> Callable[[], tuple]:
    """The partial likelihood for sorted, untied times, and its gradient in the linear predictor."""
    predictor, event = np.log(rates[:, 0]), data["event"].to_numpy(float)

    def value_and_gradient() -> tuple:
        risks = np.exp(predictor)
        at_risk = risks[::-1].cumsum()[::-1]
        return event @ (predictor - np.log(at_risk)), event - risks * (event / at_risk).cumsum()

    return value_and_gradient


def milliseconds(function: Callable) -> float:
    """The median of seven timings."""
    function()
    calls = max(1, int(0.05 / timeit.timeit(function, number=1)))
    return 1e3 * np.median(timeit.repeat(function, number=calls, repeat=7)) / calls


def megabytes(function: Callable) -> float:
    """The peak of what one call allocates."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure(n: int) -> dict[str, float]:
    """Every row has its own rates, as with a continuous covariate."""
    design = DESIGNS["paper, l = 0.1"]
    data, monthly = (design.draw(n, 0, steps).sort_values("time") for steps in (None, 120))
    rates = np.random.default_rng(0).lognormal(0, 0.5, (n, 2))
    ours, slow = compiled(data, rates), literal(data, rates)
    np.testing.assert_allclose(ours()[0], slow(), rtol=1e-8)
    row = {"ours": milliseconds(ours), "literal": milliseconds(slow)}
    row |= {"Cox": milliseconds(cox(data, rates)), "tied": milliseconds(compiled(monthly, rates))}
    ratios = {f"{a} / {b}": row[a] / row[b] for a, b in RATIOS}
    return row | ratios | {"MB": megabytes(ours)}


RATIOS = [("literal", "ours"), ("ours", "Cox"), ("tied", "ours")]

if __name__ == "__main__":
    table = pd.DataFrame({n: measure(n) for n in (200, 2000, 10_000, 100_000)}).T
    print("Milliseconds for one call", table.round(3).to_string(), sep="\n")
    print("From 10,000 to 100,000 rows:", (table.loc[100_000] / table.loc[10_000])[["ours", "MB"]])
