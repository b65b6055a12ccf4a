"""The right side of a formula: turning rows of a data frame into numbers."""

import math
from collections.abc import Container
from dataclasses import dataclass, field, replace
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
from gantr_pymc.data.life_tables import LifeTable
from gantr_pymc.data.random_effects import RandomEffect, learn_random_effects
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.strata import Strata, learn_strata
from gantr_pymc.guards.limits import MAX_COLUMNS, MAX_NUMBERS, read_choice, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows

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
    cure : Design, optional
        That of the cured share.
    background : LifeTable, optional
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
    _columns: NDArray[np.intp] | None = field(default=None, repr=False)
    cure: Design | None = None
    background: LifeTable | None = None

    def find_terms(self, name: object) -> list[str]:
        """The term of that name, or else those that read that column alone."""
        found = [name] if name in self.terms else [x for x in self.terms if self.reads[x] == {name}]
        if not found:
            known = listing(self.terms, 20) or "none"
            raise ValueError(f"{name!r} is not a term of the formula, which has {known}.")
        return [*map(str, found)]

    def find_random_effect(self, name: str | None) -> int:
        """The position of the effect that a user names. By default, that of the only slope."""
        effects = self.random_effects
        if not effects:
            raise ValueError("This model has no random effect. Add one as in ~ arm + (1 | centre).")
        found = [at for at, each in enumerate(effects) if each.slope] or [*range(len(effects))]
        if name is not None:
            terms = [self.terms[x] for x in self.terms if name == x or self.reads[x] == {name}]
            columns = {name, *(column for span in terms for column in self.names[span])}
            found = [at for at, x in enumerate(effects) if x.name == name or x.slope in columns]
        if len(found) != 1:
            read_choice("name", name, *(each.name for each in effects))
        return found[0]

    def only(self, kept: Container[str], matrix: np.ndarray, weights: np.ndarray) -> Design:
        """The design of some of the terms, given the training ``matrix`` of them all."""
        terms, columns = {}, list[int]()
        for term in (term for term in self.terms if term in kept):
            own = range(len(self.names))[self.terms[term]]
            terms[term] = slice(len(columns), len(columns) + len(own))
            columns += own
        at, reads = np.array(columns, np.intp), {term: self.reads[term] for term in terms}
        parts = tuple(each for each in self.formula.terms if _label(each) in terms)
        return replace(
            self,
            names=tuple(self.names[x] for x in at),
            center=self.center[at],
            scale=self.scale[at],
            terms=terms,
            reads=reads,
            coding=learn_coding(matrix[:, at], weights, terms, reads),
            formula=replace(self.formula, terms=parts),
            _columns=at,
        )

    def narrow[R: Rows](self, rows: R) -> R:
        """Rows that were encoded for all the terms, with this design's columns alone."""
        return rows if self._columns is None else rows.with_columns(self._columns)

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
        rows = Rows(self._strata.encode(plain), matrix, given.index, offset, _side_by_side(groups))
        return self.completed(_with_loadings(rows, self), given)

    def completed(self, rows: Rows, frame: pd.DataFrame) -> Rows:
        """A frame's encoded rows, with what the cured share and the life table read from it."""
        cure = self.cure.encode(frame).matrix if self.cure else None
        demography = self.background.encode(frame) if self.background else None
        return replace(rows, cure=cure, demography=demography)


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
    design, members = _with_slopes(design, members)
    offset = _offset(formula, plain, states, weights)
    rows = Rows(strata.encode(plain), matrix, frame.index, offset, _side_by_side(members))
    if strata.labels:
        groups[f"strata({strata.name})"] = pd.Categorical.from_codes(rows.strata, strata.labels)
    return design, _with_loadings(rows, design), groups


def _with_slopes(design: Design, members: list[np.ndarray]) -> tuple[Design, list[np.ndarray]]:
    """After each random intercept, an effect for each column of its slopes."""
    effects, codes = [], []
    for effect, own in zip(design.random_effects, members, strict=True):
        slopes = [
            name for columns, name in design.formula.random_slopes if columns == effect.columns
        ]
        if absent := [x for x in slopes if {x} not in design.reads.values()]:
            raise ValueError(
                f"A random slope varies around a fixed one, so add {absent[0]} to the formula as a "
                f"term too: ~ {absent[0]} + (1 + {absent[0]} | {effect.name})."
            )
        terms = [term for name in slopes for term in design.find_terms(name)]
        columns = [at for term in terms for at in range(len(design.names))[design.terms[term]]]
        effects.append(effect)
        effects += [
            replace(effect, slope=design.names[at], unit=2 * design.scale[at]) for at in columns
        ]
        codes += [own] * (1 + len(columns))
    return replace(design, random_effects=tuple(effects)), codes


def _with_loadings(rows: Rows, design: Design) -> Rows:
    """The rows with what multiplies each random effect, if any is a slope."""
    if not any(each.slope for each in design.random_effects):
        return rows
    centred = dict(zip(design.names, (rows.matrix - design.center).T, strict=True))
    columns = [centred.get(each.slope, np.ones(len(rows))) for each in design.random_effects]
    return replace(rows, loadings=np.column_stack(columns))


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
