"""A user's own regression functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad

from gantr_pymc.backend.graphs import NUMPY_MODE, Tensor, Variables
from gantr_pymc.core.parameters import Parameter
from gantr_pymc.core.priors import Prior, read_prior
from gantr_pymc.data import Sample
from gantr_pymc.gantr.regressions.regression import Regression


class _Columns(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        raise ValueError(f"The formula gives no column {name!r}. It gives {list(self)}.")


def design_columns(matrix: Tensor, strata: Tensor, sample: Sample) -> dict[str, Tensor]:
    """The columns of the design by name, as a user's function is given them."""
    columns = _Columns({name: matrix[:, at] for at, name in enumerate(sample.design.names)})
    if sample.design.strata:
        columns["strata"] = strata
    return columns


@dataclass(frozen=True)
class Custom(Regression):
    """Rates from any PyTensor function of the formula's columns.

    Parameters
    ----------
    function : callable
        ``function(columns, **parameters)`` returns the non-negative rates, as a list with one
        entry for each risk or as an (n, d) tensor. ``columns`` maps each column of the design,
        such as ``"age"`` or ``"arm[T.test]"``, to a vector in its own unit, and with ``strata()``
        has the levels' positions in ``"strata"``. Each row's rates must depend on that row alone.
    names : sequence of str
        One for each risk.
    priors : dict
        A prior or a number for each parameter. A prior with vector arguments gives a vector.
    thresholds : dict of str to str, optional
        Parameters that are only compared with a column, and that column. They have no gradient.

    Examples
    --------
    >>> def blend(columns, middle, width):
    ...     old = pt.sigmoid((columns["age"] - middle) / width)
    ...     return [1 - old, old]
    >>> priors = {"middle": Prior("Normal", mu=55, sigma=10), "width": 5}
    >>> regression = Custom(blend, ["young", "old"], priors)
    """

    function: Callable[..., Any]
    names: Sequence[str]
    priors: Mapping[str, Any]
    thresholds: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Held as plain data, so that they can be saved.
        plain = {name: Parameter(read_prior(each)).to_json() for name, each in self.priors.items()}
        object.__setattr__(self, "priors", plain)

    def risks(self, sample: Sample) -> tuple[str, ...]:
        if isinstance(self.names, str) or not 0 < len(set(self.names)) == len(self.names):
            raise ValueError(f"names must list a different name for each risk, not {self.names!r}.")
        return tuple(self.names)

    def parameters(self, sample: Sample) -> dict[str, Parameter]:
        found = {}
        for name, given in self.priors.items():
            prior = read_prior(given)
            values = prior.kwargs.values() if isinstance(prior, Prior) else [prior]
            shape = np.broadcast_shapes(*map(np.shape, values))
            coords = {f"{name}_{at}": tuple(map(str, range(n))) for at, n in enumerate(shape)}
            found[name] = Parameter(0.0, coords=coords).with_prior(name, given)
        self._try_out(found, sample)
        return found

    def cut_points(self, sample: Sample) -> dict[str, np.ndarray]:
        columns = _Columns(zip(sample.design.names, sample.rows.matrix.T, strict=True))
        if unknown := [name for name in self.thresholds if name not in self.priors]:
            known = list(self.priors)
            raise ValueError(f"The thresholds {unknown} are not among the priors {known}.")
        return {name: np.unique(columns[column]) for name, column in self.thresholds.items()}

    def rates(self, variables: Variables, matrix: Tensor, strata: Tensor, sample: Sample) -> Tensor:
        columns = design_columns(matrix, strata, sample)
        own = {name: variables[name] for name in self.priors}
        own |= {name: undefined_grad(own[name]) for name in self.thresholds}
        rates = self.function(columns, **own)
        if isinstance(rates, list | tuple):
            rates = pt.stack([each + pt.zeros(matrix.shape[0]) for each in rates], axis=1)
        return pt.as_tensor(rates).astype("float64")

    def _try_out(self, parameters: dict[str, Parameter], sample: Sample) -> None:
        """Run the function on a few draws from its prior, to catch mistakes that fit silently."""
        self.cut_points(sample)
        with pm.Model(model=None):
            tensors = [each.declare(name) for name, each in parameters.items()]
        draw = pm.compile([], tensors, mode=NUMPY_MODE, random_seed=0)
        inputs = {name: each.type() for name, each in zip(parameters, tensors, strict=True)}
        matrix = pt.dmatrix()
        rates = self.rates(inputs, matrix, pt.as_tensor(sample.rows.strata), sample)
        free = [n for n, each in parameters.items() if not (each.is_fixed or n in self.thresholds)]
        mixed = (rates * pt.sin(pt.arange(rates.size) + 1.0).reshape(rates.shape)).sum()
        grads = pytensor.grad(mixed, [inputs[name] for name in free], disconnected_inputs="ignore")
        evaluate = pytensor.function(
            [matrix, *inputs.values()], [rates, *grads], mode=NUMPY_MODE, on_unused_input="ignore"
        )
        with np.errstate(all="ignore"):
            trials = [evaluate(sample.rows.matrix, *draw()) for _ in range(8)]

        shape, wanted = trials[0][0].shape, (len(sample.rows), len(self.names))
        if shape != wanted:
            raise ValueError(f"The function must give rates of shape {wanted}, not {shape}.")
        if any((trial[0] < 0).any() for trial in trials):
            raise ValueError("The function gives negative rates under its priors. Use exp or clip.")
        for at, name in enumerate(free, start=1):
            if not any(trial[at].any() for trial in trials):
                raise ValueError(
                    f"The rates have no gradient in {name!r}, so no fit could learn it. If it is "
                    f'a cut point, say so with thresholds={{"{name}": column}}.'
                )
