"""The small language inside a formula's terms: what it allows, and how it is checked.

An expression is written like Python but never run as Python. `Evaluator` walks its tree, and can
reach only the operators and functions in the tables below.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from gantr_pymc.data.formula.bars import GROUPED_BY
from gantr_pymc.guards.messages import suggestion

ARITHMETIC: dict[type, Callable] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
LOGIC: dict[type, Callable] = {
    ast.And: np.logical_and,
    ast.BitAnd: np.logical_and,
    ast.Or: np.logical_or,
    ast.BitOr: np.logical_or,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
}
ORDERINGS: dict[type, Callable] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
MATCHES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)

ELEMENTWISE: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("abs", "ceil", "floor", "maximum", "minimum", "sqrt", "square"),
        *("cos", "sin", "tanh", "exp", "expm1", "log", "log10", "log1p", "log2"),
    )
}
# These learn from the training rows. Left to formulaic's defaults, bs fails outside the training
# range, and the columns of cr and cc add up to a constant.
STATEFUL: dict[str, Callable] = {
    "bs": partial(TRANSFORMS["bs"], extrapolation="clip"),
    "cc": partial(TRANSFORMS["cc"], constraints="center"),
    "cr": partial(TRANSFORMS["cr"], constraints="center"),
    **{name: TRANSFORMS[name] for name in ("center", "poly", "scale", "standardize")},
}
CONTRASTS: dict[str, Callable] = {
    **{name: TRANSFORMS[name] for name in ("Diff", "Helmert", "Poly", "Sum", "Treatment")},
    **{
        f"contr.{name}": getattr(TRANSFORMS["contr"], name)
        for name in ("diff", "helmert", "poly", "sum", "treatment")
    },
}
FUNCTIONS = ("C", "I", *ELEMENTWISE, *STATEFUL, *CONTRASTS)

# What R's users type, and how to say it here. {0} is the first argument.
_FROM_R = {
    **dict.fromkeys(["factor", "ordered"], "Write C({0})."),
    "relevel": "Write C({0}, Treatment('level')).",
    **dict.fromkeys(["ns", "rcs", "pspline", "s"], "For a natural spline, write cr({0}, df=4)."),
    **dict.fromkeys(
        ["cluster", "frailty", "frailty.gamma", "frailty.gaussian"],
        "For a random effect of each group, write (1 | {0}). If the groups are subjects with "
        "several rows, pass id= in its place.",
    ),
    "tt": "Write plain {0}: GANTR lets its effect vary in time, and the summary says if it does.",
    "strat": "Write strata({0}).",
    "cut": "Make the bands a column with pd.cut.",
    "ifelse": "For an indicator, write I({0}).",
}

# What must be a term of its own: its name in a message, and an example.
_LONE = {
    "strata": ("strata()", "strata(site)"),
    "offset": ("offset()", "offset(log(rate))"),
    GROUPED_BY: ("A random effect", "(1 | site)"),
}

_OPERATORS = (*ARITHMETIC, *LOGIC, *ORDERINGS, *MATCHES)


@dataclass(frozen=True)
class Expression:
    """One checked expression of a formula.

    Attributes
    ----------
    tree : ast.expr
        The parsed text, in which a plain identifier stands in for each backticked name.
    quoted : mapping
        The column name behind each of those stand-ins.
    """

    tree: ast.expr
    quoted: Mapping[str, str]

    def __post_init__(self) -> None:
        self._check(self.tree)

    @property
    def label(self) -> str:
        """The expression as results show it."""
        label = self.describe(self.tree)
        # formulaic keeps these two names for its constant column.
        return f"`{label}`" if label in ("1", "Intercept") else label

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the expression reads."""
        return tuple(dict.fromkeys(self._columns(self.tree)))

    def column(self, node: ast.AST) -> str | None:
        """Give the column that a node names, if it is a name. A dot is part of the name."""
        name = dotted_name(node)
        return name and self.quoted.get(name, name)

    def describe(self, node: ast.AST) -> str:
        """Write out a part of the expression."""
        return self.column(node) or self.source(node)

    def source(self, node: ast.AST) -> str:
        """Write out a part of the expression as it would be typed in a formula."""
        return restore_backticks(ast.unparse(node), self.quoted)

    def _columns(self, node: ast.AST) -> Iterator[str]:
        if name := self.column(node):
            yield name
        else:
            for operand in _operands(node):
                yield from self._columns(operand)

    def _check(self, node: ast.AST) -> None:
        match node:
            case ast.Name() | ast.Attribute() if dotted_name(node):
                return
            case ast.Constant(value=str() | int() | float() | None) | ast.List() | ast.Tuple():
                pass
            case (
                ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.BoolOp(op=op) | ast.Compare(ops=[op])
            ) if isinstance(op, _OPERATORS):
                pass
            case ast.Compare(ops=[_, _, *_]):
                raise ValueError(
                    f"{self.source(node)} chains comparisons. "
                    "Put each in brackets, as in (status == 1) | (status == 2)."
                )
            case ast.Call():
                self._check_call(node)
            case _:
                raise ValueError(
                    f"{self.source(node)} is not allowed in a formula. "
                    "Compute it as a column of the data frame."
                )
        for operand in _operands(node):
            self._check(operand)

    def _check_call(self, call: ast.Call) -> None:
        name = function_name(call)
        if name in _LONE:
            raise ValueError("{} must be a term of its own, as in ~ age + {}.".format(*_LONE[name]))
        if name in _FROM_R:
            first = self.source(call.args[0]) if call.args else "x"
            raise ValueError(f"{name}() is R's spelling. {_FROM_R[name].format(first)}")
        if name not in FUNCTIONS:
            raise ValueError(
                f"The function {self.source(call.func)} is not allowed in a formula."
                f"{suggestion(name, FUNCTIONS)} Use one of {', '.join(FUNCTIONS)}, "
                "or compute a column of the data frame."
            )
        if any(keyword.arg is None or keyword.arg.startswith("_") for keyword in call.keywords):
            raise ValueError(f"The keywords of {self.source(call)} are not allowed in a formula.")


def restore_backticks(text: str, quoted: Mapping[str, str]) -> str:
    """Put each backticked name back in place of the identifier that stands in for it."""
    return re.sub(r"\w+", lambda w: f"`{quoted[w[0]]}`" if w[0] in quoted else w[0], text)


def dotted_name(node: Any) -> str | None:
    """Give the text of a name such as ``age`` or ``ph.ecog``, or None for any other node."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=value, attr=last) if first := dotted_name(value):
            return f"{first}.{last}"
    return None


def function_name(node: ast.AST) -> str:
    """Give the name of the function that a node calls, or an empty string."""
    name = dotted_name(node.func) if isinstance(node, ast.Call) else None
    return (name or "").removeprefix("np.")


def _operands(node: ast.AST) -> list[ast.expr]:
    if not isinstance(node, ast.Call):
        return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    # After the first argument of C, a bare Sum or contr.sum is a coding and not a column.
    return arguments[:1] + [a for a in arguments[1:] if dotted_name(a) not in CONTRASTS]
