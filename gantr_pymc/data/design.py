"""The right side of a formula: turning rows of a data frame into numbers."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from numpy.typing import NDArray

from gantr_pymc.data.coding import Coding, learn_coding
from gantr_pymc.data.columns import as_numbers, read_columns, select
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import Expression
from gantr_pymc.data.formula.parsing import SurvivalFormula
from gantr_pymc.data.identifiability import refuse_collinear, refuse_constant
from gantr_pymc.data.random_effects import RandomEffect, learn_random_effects
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.strata import Strata, learn_strata
from gantr_pymc.guards.limits import MAX_COLUMNS, MAX_NUMBERS, refuse_over
from gantr_pymc.guards.messages import refuse_rows

# A hazard ratio of exp(30) is far more likely an offset that lacks its logarithm than a real one.
_MOST_OFFSET = 30


@dataclass(frozen=True, eq=False)
class Design:
    """The encoding of covariates and strata, with levels, knots and scaling fixed at fit.

    Attributes
    ----------
    names : tuple of str
        The p columns of the matrix, such as ``arm[T.test]``. There is no intercept.
    center, scale : ndarray of float64, shape (p,)
        The weighted mean and standard deviation (``ddof=0``) of each training column.
    terms : dict of str to slice
        The columns of each term of the formula.
    reads : dict of str to frozenset
        The data columns that each term reads.
    coding : Coding
        The scale and directions on which default priors are set.
    strata : tuple of str
        The label of each stratum. Empty without strata.
    inputs : tuple of str
        The data columns that `encode` needs.
    random_effects : tuple of RandomEffect
    """

    names: tuple[str, ...]
    center: NDArray[np.float64]
    scale: NDArray[np.float64]
    terms: dict[str, slice]
    reads: dict[str, frozenset[str]]
    coding: Coding
    strata: tuple[str, ...]
    inputs: tuple[str, ...]
    random_effects: tuple[RandomEffect, ...]
    formula: SurvivalFormula = field(repr=False)
    _states: dict[str, dict] = field(repr=False)
    _strata: Strata = field(repr=False)

    def encode(self, frame: pd.DataFrame) -> Rows:
        """Encode new rows as the training rows were, keeping all of them in their order.

        Parameters
        ----------
        frame : DataFrame
            Needs the columns in `inputs`, and no others.

        Returns
        -------
        Rows
        """
        given = select(frame, self.inputs)
        if len(given) == 0:
            raise ValueError("The data have no rows. Give at least one row to predict for.")
        mend = "Prediction never drops a row: fill it in or remove it."
        plain = read_columns(given[list(self.formula.covariates)], mend)
        factors = _compute_factors(self.formula, plain, self._states)
        matrix, _, _ = _expand(self.formula, factors, plain.index)
        offset = _offset(self.formula, plain, self._states)
        groups = [effect.encode(given) for effect in self.random_effects]
        return Rows(self._strata.encode(plain), matrix, given.index, offset, _side_by_side(groups))


def learn_design(
    formula: SurvivalFormula,
    frame: pd.DataFrame,
    weights: NDArray[np.int64],
    subjects: int,
    recurring: str | None,
) -> tuple[Design, Rows, dict[str, pd.Categorical]]:
    """Learn the encoding from the training rows, each counted `weights` times.

    They are of so many ``subjects``. ``recurring`` names the column of those, if events recur.

    Returns
    -------
    design : Design
    rows : Rows
        The training rows, encoded.
    groups : dict of str to Categorical
        The level of each row in each categorical factor, and in the strata.
    """
    mend = 'Fill it in, or pass missing="drop" to leave such rows out.'
    plain = read_columns(select(frame, formula.covariates), mend)
    strata = learn_strata(formula.strata, plain, weights)
    states: dict[str, dict] = {label: {} for label in formula.factors}
    factors = _compute_factors(formula, plain, states, weights)
    groups = {
        label: value.array
        for label, value in factors.items()
        if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)
    }
    refuse_constant([label for label, group in groups.items() if len(group.categories) == 1])

    columns = sum(math.prod(_width(factors[each.label]) for each in term) for term in formula.terms)
    refuse_over(columns, MAX_COLUMNS, "columns in the design", "Use fewer terms or levels.")
    numbers = columns * len(plain)
    refuse_over(numbers, MAX_NUMBERS, "numbers in the design", "Use fewer rows or terms.")
    matrix, names, terms = _expand(formula, factors, plain.index)
    counted = matrix[weights > 0]
    flat = np.ptp(counted, axis=0) <= 1e-12 * np.abs(counted).max(axis=0)
    refuse_constant([name for name, is_flat in zip(names, flat, strict=True) if is_flat])
    share = weights / weights.sum()
    center = share @ matrix
    scale = np.sqrt(share @ (matrix - center) ** 2)
    refuse_collinear(counted, names)

    reads = {
        _label(term): frozenset(name for factor in term for name in factor.columns)
        for term in formula.terms
    }
    described = (names, center, scale, terms, reads, learn_coding(matrix, weights, terms, reads))
    effects, members = learn_random_effects(
        formula.random_effects, frame, subjects, recurring, mend
    )
    design = Design(*described, strata.labels, formula.inputs, effects, formula, states, strata)
    offset = _offset(formula, plain, states, weights)
    rows = Rows(strata.encode(plain), matrix, frame.index, offset, _side_by_side(members))
    if strata.labels:
        groups[f"strata({strata.name})"] = pd.Categorical.from_codes(rows.strata, strata.labels)
    return design, rows, groups


def _offset(
    formula: SurvivalFormula,
    plain: pd.DataFrame,
    states: dict[str, dict],
    weights: NDArray[np.int64] | None = None,
) -> NDArray[np.float64] | None:
    """The sum of the offsets. It is centred, as covariates are, to leave the baseline typical."""
    if not formula.offsets:
        return None
    state, total = states.setdefault("offset()", {}), np.zeros(len(plain))
    for part in formula.offsets:
        values = as_numbers(Evaluator(part, plain, state, weights).column()).to_numpy()
        fault = f"offset({part.label}) is undefined or infinite"
        refuse_rows(~np.isfinite(values), plain.index, fault, "Give every row a finite one.")
        total += values
    total -= state.setdefault("centre", np.average(total, weights=weights))
    mend = "It is added to the log hazard, so a rate or a ratio goes in as offset(log(x))."
    fault = f"The offset is over {_MOST_OFFSET} from its mean"
    refuse_rows(np.abs(total) > _MOST_OFFSET, plain.index, fault, mend)
    return total


def _side_by_side(columns: list[NDArray[np.int64]]) -> NDArray[np.int64] | None:
    return np.column_stack(columns) if columns else None


def _width(factor: Any) -> int:
    """How many columns a factor brings to a term, beside the terms beneath that."""
    if isinstance(getattr(factor, "dtype", None), pd.CategoricalDtype):
        return len(factor.array.categories) - 1
    return len(factor) if isinstance(factor, dict) else math.prod(factor.shape[1:])


def _label(term: tuple[Expression, ...]) -> str:
    return ":".join(factor.label for factor in term)


def _compute_factors(
    formula: SurvivalFormula,
    plain: pd.DataFrame,
    states: dict[str, dict],
    weights: NDArray[np.int64] | None = None,
) -> dict[str, Any]:
    return {
        label: Evaluator(factor, plain, states[label], weights).factor()
        for label, factor in formula.factors.items()
    }


def _expand(
    formula: SurvivalFormula, factors: dict[str, Any], index: pd.Index
) -> tuple[NDArray[np.float64], tuple[str, ...], dict[str, slice]]:
    """Have formulaic code the categories and multiply out the terms of ready-made factors."""
    terms = {
        _label(term): Term(Factor(factor.label, eval_method="lookup") for factor in term)
        for term in formula.terms
    }
    # The baseline acts as the intercept. Building with one leaves each factor a reference level.
    intercept = Term([Factor("1", eval_method="literal")])
    spec = ModelSpec(
        formula=SimpleFormula([intercept, *terms.values()]), output="numpy", na_action="ignore"
    )
    try:
        built = spec.get_model_matrix(pd.DataFrame(index=range(len(index))), context=factors)
    except (FormulaicError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot encode {' + '.join(terms)}: {error}") from error
    matrix = np.ascontiguousarray(np.asarray(built)[:, 1:], dtype=np.float64)
    names = tuple(built.model_spec.column_names[1:])
    for name, finite in zip(names, np.isfinite(matrix).T, strict=True):
        refuse_rows(~finite, index, f"{name!r} is undefined or infinite", "Change that term.")
    spans = {label: built.model_spec.term_slices[term] for label, term in terms.items()}
    slices = {label: slice(at.start - 1, at.stop - 1) for label, at in spans.items() if at.stop}
    return matrix, names, slices
