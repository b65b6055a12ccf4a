"""Formulas that can be fitted, but not as they were meant."""

import ast
import re
from collections.abc import Iterator

import pandas as pd

from gantr_pymc.data.columns import declared_categories, is_text, read_columns, select
from gantr_pymc.data.formula.bars import replace_bars
from gantr_pymc.data.formula.evaluator import Evaluator
from gantr_pymc.data.formula.expression import MATCHES, Expression, restore_backticks
from gantr_pymc.data.formula.operators import refuse_arithmetic
from gantr_pymc.data.formula.parsing import SurvivalFormula, hide_backticks
from gantr_pymc.data.labels import find_levels
from gantr_pymc.guards.messages import listing, suggestion

_OPERATOR = re.compile(r"\w\s*[-+*/:^]\s*\w")


def refuse_lost_terms(text: str, frame: pd.DataFrame) -> None:
    """Refuse a column's name, or arithmetic, that the formula's operators would take apart."""
    plain, quoted = hide_backticks(text)
    bare = re.sub(r""""[^"]*"|'[^']*'""", "", plain)
    for name in (name for name in frame.columns if isinstance(name, str)):
        if _OPERATOR.search(name) and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            raise ValueError(
                f"The formula would take {name} apart, but that is the name of a column. "
                f"Write it as `{name}`. If it is not the column that you mean, rename that."
            )

    def spell(term: str) -> str:
        return restore_backticks(term, quoted)

    def is_group(factor: str) -> bool:
        if (name := quoted.get(factor, factor)) not in frame.columns:
            return factor.startswith("C(")
        column = select(frame, [name])[name]
        return column.dtype.kind not in "iuf" or column.nunique() <= 2

    refuse_arithmetic(replace_bars(plain), spell, is_group)


def refuse_outcome_as_covariate(formula: SurvivalFormula) -> None:
    """Refuse the exit time or the event on the right side. The time's origin may be there."""
    time = formula.time
    subtracted = [
        Expression(node.right, time.quoted)
        for node in ast.walk(time.tree)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)
    ]
    known = {name for part in [formula.entry, *subtracted] if part for name in part.columns}
    known |= set(formula.initial_columns)
    exits = (set(time.columns) - known) or set(time.columns)
    exits |= set(formula.outcome_columns) - known
    if used := [name for name in formula.inputs if name in exits]:
        raise ValueError(
            f"The outcome's own {listing(used)} cannot be on the right side, where its effect "
            "would be false. Leave it out: an effect that changes over time needs no term in "
            "GANTR. If follow-up starts there, make it the entry: Surv(age, age + time, event)."
        )


def refuse_absent_values(formula: SurvivalFormula, frame: pd.DataFrame) -> None:
    """Refuse a comparison with a value that never occurs, which is nearly always misspelt."""
    for part in filter(None, [*formula.left_side, formula.terminal, *formula.right_side]):
        for node, values in _comparisons(part.tree):
            compared = Expression(node, part.quoted)
            given = select(frame, compared.columns).dropna()
            column = Evaluator(compared, read_columns(given, "")).column()
            real = find_levels(column.astype(str) if is_text(column) else column)
            real = list(dict.fromkeys(real + declared_categories(given)))
            # Text against numbers is another mistake, with a message of its own.
            absent = [v for v in values if isinstance(v, str) == is_text(column) and v not in real]
            if absent:
                hint = suggestion(absent[0], real) if is_text(column) else ""
                raise ValueError(
                    f"In {part.label}, {column.name!r} is never {listing(absent)}.{hint} "
                    f"Its values are {listing(real, 20)}. If these rows rightly lack it, leave it "
                    "out of the formula, or make the column a categorical that has it."
                )


def _comparisons(tree: ast.expr) -> Iterator[tuple[ast.expr, list]]:
    """Each expression that is matched against literal values, and those values."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], MATCHES):
            sides = [node.left, *node.comparators]
            for side, other in (sides, sides[::-1]):
                try:
                    values = ast.literal_eval(other)
                except ValueError:
                    continue
                yield side, list(values) if isinstance(values, list | tuple) else [values]
