"""Computing a checked expression on the rows of a data frame."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.transforms import C
from formulaic.transforms.contrasts import Contrasts
from numpy.typing import NDArray

from gantr_pymc.data.columns import as_numbers, is_text, refuse_numbers_as_text
from gantr_pymc.data.formula.expression import (
    ARITHMETIC,
    CONTRASTS,
    ELEMENTWISE,
    LOGIC,
    ORDERINGS,
    STATEFUL,
    Expression,
    dotted_name,
    function_name,
)
from gantr_pymc.data.labels import as_categories, find_labels, find_levels
from gantr_pymc.guards.limits import MAX_COLUMNS, MAX_LEVELS, MAX_NUMBERS, refuse_over
from gantr_pymc.guards.messages import listing, refuse_rows

# Knots and scaling are learnt from rows repeated by their weights. More rows take more memory.
MAX_REPEATED_ROWS = 10_000_000


@dataclass(frozen=True)
class Evaluator:
    """Computes one expression, learning levels, knots and scaling the first time only.

    Attributes
    ----------
    expression : Expression
    frame : DataFrame
        Columns from `read_columns`.
    state : dict
        What has been learnt. Training rows fill it in, and later rows only read it.
    weights : ndarray, optional
        How many times each training row counts.
    """

    expression: Expression
    frame: pd.DataFrame
    state: dict[Any, Any] = field(default_factory=dict)
    weights: NDArray[np.int64] | None = None

    def column(self) -> pd.Series:
        """Compute the expression as one value a row."""
        return self._column(self.expression.tree)

    def factor(self) -> Any:
        """Compute the expression as a covariate, in a form that formulaic can encode."""
        tree = self.expression.tree
        if function_name(tree) in ("C", *STATEFUL):
            value = self._value(tree)
            # Not isinstance: formulaic's wrapper, which carries the coding, poses as a Series.
            if type(value) is not pd.Series:
                return value
        else:
            value = self._column(tree)
        # The training rows decide between numbers and categories, for new rows too.
        if "categorical" not in self.state:
            declared = isinstance(value.dtype, pd.CategoricalDtype)
            if is_text(value) and not declared:
                refuse_numbers_as_text(value)
            self.state["categorical"] = declared or is_text(value)
        if self.state["categorical"]:
            return self._categories(value)
        return self._finite(value).to_numpy()

    def _value(self, node: ast.expr) -> Any:
        if name := self.expression.column(node):
            return self.frame[name]
        label = self.expression.describe(node)
        try:
            with np.errstate(all="ignore"):
                value = self._compute(node)
        except (TypeError, LookupError, ArithmeticError, FormulaicError) as error:
            raise ValueError(f"Cannot compute {label}: {error}. Check its arguments.") from error
        return value.rename(label) if type(value) is pd.Series else value

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item) for item in items]
            case ast.UnaryOp(op=op, operand=operand):
                return self._operate(type(op), [operand])
            case ast.BinOp(op=op, left=left, right=right):
                return self._operate(type(op), [left, right])
            case ast.BoolOp(op=op, values=operands):
                return self._operate(type(op), operands)
            case ast.Compare(ops=[op], left=left, comparators=[right]):
                return self._compare(type(op), left, right)
        assert isinstance(node, ast.Call)
        return self._call(node)

    def _operate(self, op: type, nodes: Sequence[ast.expr]) -> Any:
        if op in LOGIC:
            truths = [self._truth(node) for node in nodes]
            return LOGIC[op](*truths) if len(truths) == 1 else reduce(LOGIC[op], truths)
        operands = [self._value(node) for node in nodes]
        if op in (ast.Add, ast.Sub) and all(map(_is_temporal, operands)):
            return ARITHMETIC[op](*operands)
        return ARITHMETIC[op](*map(_numeric, operands))

    def _compare(self, op: type, left: ast.expr, right: ast.expr) -> pd.Series:
        column, other = self._column(left), self._value(right)
        if op in (ast.In, ast.NotIn) and not isinstance(other, list):
            raise TypeError("'in' needs a list, as in status in [1, 2]")
        candidates = other if op in (ast.In, ast.NotIn) else [other]
        if op not in ORDERINGS and all(map(_is_textual, candidates)):
            if not is_text(column):
                raise TypeError(f"{column.name!r} does not hold text, so leave out the quotes")
            # A level that is misspelt at prediction would otherwise just fail to match.
            levels = self.state.setdefault(("compared", column.name), find_levels(column))
            column = as_categories(column, levels).astype(str)
            candidates = [c if isinstance(c, str) else c.astype(str) for c in candidates]
        elif op not in ORDERINGS and _holds_codes(column) and all(map(_is_number, candidates)):
            # Long codes, which doubles would round.
            column, candidates = pd.Series(find_labels(column, candidates) >= 0, column.index), [1]
        elif not (_is_temporal(column) and _is_temporal(other)):
            column, candidates = self._finite(column), [_numeric(c) for c in candidates]
        if op in ORDERINGS:
            return ORDERINGS[op](column, *candidates)
        found = reduce(np.logical_or, [column == candidate for candidate in candidates])
        return found if op in (ast.Eq, ast.In) else ~found

    def _call(self, call: ast.Call) -> Any:
        name = function_name(call)
        arguments = [*map(self._value, call.args[:1]), *map(self._option, call.args[1:])]
        keywords = {str(keyword.arg): self._option(keyword.value) for keyword in call.keywords}
        if name in CONTRASTS:
            return CONTRASTS[name](*arguments, **keywords)
        if name == "I" or name in ELEMENTWISE:
            # NumPy would take a further argument, such as the 2 of log(x, 2), as its output.
            count = 1 if name == "I" else ELEMENTWISE[name].nin
            if keywords or len(arguments) != count:
                raise TypeError(f"{name} takes {count} unnamed argument(s)")
            return arguments[0] if name == "I" else ELEMENTWISE[name](*map(_numeric, arguments))
        if not arguments or type(arguments[0]) is not pd.Series:
            raise TypeError(f"the first argument of {name} must be a column")
        if name == "C":
            return self._code(*arguments, **keywords)
        return self._transform(call, self._finite(arguments[0]), arguments[1:], keywords)

    def _option(self, node: ast.expr) -> Any:
        name = dotted_name(node) or ""
        return CONTRASTS[name]() if name in CONTRASTS else self._value(node)

    def _code(self, column: pd.Series, contrasts: Any = None, *, levels: Any = None) -> Any:
        if contrasts is not None and not isinstance(contrasts, Contrasts):
            reference = f"C({column.name}, Treatment({find_levels(column)[-1]!r}))"
            raise ValueError(
                f"The second argument of C() must be a coding, such as contr.sum. "
                f"For another reference level, write it as in {reference}."
            )
        return C(self._categories(column, levels), contrasts)

    def _transform(self, call: ast.Call, column: pd.Series, options: list, keywords: dict) -> Any:
        label = self.expression.source(call)
        learnt = label in self.state
        state = self.state.setdefault(label, {})
        for size in [*options[:1], keywords.get("df"), keywords.get("degree")]:
            if isinstance(size, int | float) and function_name(call) in ("bs", "cc", "cr", "poly"):
                most = min(MAX_COLUMNS, MAX_NUMBERS // len(column))
                refuse_over(size, most, f"columns in {label}", "A few are enough for any shape.")

        def apply(values: NDArray) -> Any:
            try:
                return STATEFUL[function_name(call)](values, *options, _state=state, **keywords)
            except ValueError as error:
                raise ValueError(f"Cannot compute {label}: {error}") from error

        if not learnt and self.weights is not None and (self.weights != 1).any():
            if self.weights.sum() > max(MAX_REPEATED_ROWS, len(column)):
                raise ValueError(
                    f"{label} cannot learn from weights that add up to more than "
                    f"{MAX_REPEATED_ROWS:,}. Compute its columns in the data frame."
                )
            apply(np.repeat(column.to_numpy(), self.weights))
        value = apply(column.to_numpy())
        is_column = isinstance(value, np.ndarray) and value.ndim == 1
        return pd.Series(value, index=column.index) if is_column else value

    def _categories(self, column: pd.Series, levels: list | None = None) -> pd.Series:
        key = ("levels", column.name)
        if key not in self.state:
            found = find_levels(column)
            if len(found) > MAX_LEVELS:
                raise ValueError(
                    f"{column.name!r} has {len(found)} levels ({listing(found, 3)}), and the "
                    f"limit is {MAX_LEVELS}. Leave out an identifier, or merge rare levels."
                )
            # formulaic takes such a level for its own metadata, and silently loses the column.
            if hidden := [level for level in found if str(level).startswith("__")]:
                raise ValueError(
                    f"{column.name!r} has levels that start with two underscores: "
                    f"{listing(hidden)}. Rename them."
                )
            if levels is not None:
                as_categories(column, levels)
                found = [level for level in levels if level in found]
            self.state[key] = found
        return as_categories(column, self.state[key]).reset_index(drop=True)

    def _column(self, node: ast.expr) -> pd.Series:
        value, label = self._value(node), self.expression.describe(node)
        if np.isscalar(value):
            return pd.Series(value, index=self.frame.index, name=label)
        if type(value) is not pd.Series:
            raise ValueError(f"{label} must give one value a row here. Use a plain column.")
        return value

    def _truth(self, node: ast.expr) -> pd.Series:
        column = as_numbers(self._column(node))
        fault = f"In {self.expression.label}, {column.name!r} is neither true nor false"
        mend = "Put each comparison in brackets, as in (status == 1) | (status == 2)."
        refuse_rows(~column.isin([0, 1]), column.index, fault, mend)
        return column == 1

    def _finite(self, column: pd.Series) -> pd.Series:
        column = as_numbers(column)
        fault = f"{column.name!r} is undefined or infinite"
        mend = "Change the expression or those rows: log(x + 1), for instance, allows zeros."
        refuse_rows(~np.isfinite(column), column.index, fault, mend)
        return column


def _is_temporal(value: Any) -> bool:
    return isinstance(value, pd.Series) and value.dtype.kind in "mM"


def _is_textual(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, pd.Series) and is_text(value))


def _holds_codes(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and not is_text(column) and np.asarray(column).dtype.kind != "f"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)


def _numeric(value: Any) -> Any:
    if type(value) is pd.Series:
        return as_numbers(value)
    if not _is_number(value):
        raise TypeError("only numbers and single columns can be used here")
    return value
