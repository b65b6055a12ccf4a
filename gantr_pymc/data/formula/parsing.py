"""Parsing ``Surv(time, event) ~ terms`` without evaluating any of it."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from gantr_pymc.data.formula.bars import GROUPED_BY, replace_bars
from gantr_pymc.data.formula.expression import Expression, function_name
from gantr_pymc.data.formula.operators import refuse_explosion
from gantr_pymc.guards.limits import MAX_FORMULA_LENGTH, MAX_TERMS, refuse_over

#: How each left side is written. Every one may have an entry before these arguments.
USAGE = {
    "Surv": "Surv({}time, event)",
    "Causes": 'Causes({}time, status, censored="code")',
    "States": 'States({}time, state, censored="code")',
    "Interval": "Interval({}left, right)",
}
_SHAPE = "Write Surv(time, event) ~ terms, or Surv(entry, time, event) ~ terms. The left side may "
_SHAPE += f"also be {' or '.join(each.format('') for each in [*USAGE.values()][1:])}."
_CODES = (
    'State the code for censoring, as in Causes(time, status, censored="alive") or censored=0. '
    "Several codes go in a list, and censored=None says that nobody is censored."
)
_STRING_OR_BACKTICKS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]+)`""")


@dataclass(frozen=True)
class SurvivalFormula:
    """The checked parts of a formula. Each term is the product of its factors.

    ``kind`` is the function on the left side.
    ``Surv`` and ``Causes`` have an ``event``. ``Interval`` has a ``lower`` bound in its place, and
    ``time`` is the upper one. ``censored`` holds the codes that are no cause, or no state.
    ``initial`` and ``final`` are those of ``States``, and ``terminal`` is the model's argument.
    """

    kind: str
    entry: Expression | None
    time: Expression
    event: Expression | None = None
    lower: Expression | None = None
    censored: tuple[Any, ...] | None = None
    initial: Expression | Any = "initial"
    final: tuple[Any, ...] | None = None
    terminal: Expression | None = None
    terms: tuple[tuple[Expression, ...], ...] = ()
    strata: tuple[Expression, ...] = ()
    offsets: tuple[Expression, ...] = ()
    random_effects: tuple[tuple[str, ...], ...] = ()
    random_slopes: tuple[tuple[tuple[str, ...], str], ...] = ()

    @property
    def left_side(self) -> list[Expression]:
        """The arguments of the outcome, in their order."""
        return [part for part in (self.entry, self.lower, self.time, self.event) if part]

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The data columns that the left side reads."""
        columns = _columns([*self.left_side, *filter(None, [self.terminal])])
        return tuple(dict.fromkeys(columns + self.initial_columns))

    @property
    def initial_columns(self) -> tuple[str, ...]:
        """The column of the states that rows start in, if there is one."""
        return self.initial.columns if isinstance(self.initial, Expression) else ()

    @property
    def factors(self) -> dict[str, Expression]:
        """The distinct factors of all terms, by label."""
        return {factor.label: factor for term in self.terms for factor in term}

    @property
    def right_side(self) -> list[Expression]:
        """The factors, then the arguments of ``strata()`` and ``offset()``."""
        return [*self.factors.values(), *self.strata, *self.offsets]

    @property
    def covariates(self) -> tuple[str, ...]:
        """The data columns that `right_side` reads."""
        return _columns(self.right_side)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Those, and the columns of the random effects."""
        return tuple(dict.fromkeys(chain(self.covariates, *self.random_effects)))


def parse_formula(text: str) -> SurvivalFormula:
    """Split a formula into its parts, and check each against the allow-list."""
    if not isinstance(text, str):
        raise ValueError(f"The formula must be a string, not a {type(text).__name__}. {_SHAPE}")
    refuse_over(len(text), MAX_FORMULA_LENGTH, "characters in the formula", "Use fewer terms.")
    try:
        return _parse(text)
    except (RecursionError, MemoryError) as error:  # the second is how Python's parser says it
        raise ValueError("The formula nests too deeply. Compute its parts as columns.") from error


def _parse(text: str) -> SurvivalFormula:
    plain, quoted = hide_backticks(text)
    plain = re.sub(r"\bas\.(?=factor\()", "", plain)  # or Python's "as" would hide the advice
    plain = replace_bars(plain)
    try:
        refuse_explosion(plain)
        parsed = Formula(plain)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"Cannot read the formula {text!r}: {reason}. {_SHAPE} Name each covariate, "
            "in `backticks` if the name has spaces or punctuation."
        ) from error
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
        raise ValueError(f"The formula {text!r} needs one left and one right side. {_SHAPE}")

    refuse_over(len(right) - 1, MAX_TERMS, "terms in the formula", "Use fewer interactions.")

    outcome = _read_left([_tree(factor) for term in left for factor in term.factors], quoted)
    if outcome is None:
        raise ValueError(f"Cannot read the outcome of the formula {text!r}. {_SHAPE}")
    return _read_right(outcome, right, quoted)


def _read_left(trees: list[ast.expr], quoted: dict[str, str]) -> SurvivalFormula | None:
    match trees:
        case [ast.Call(func=ast.Name(id=name), args=parts, keywords=named)] if len(parts) in (2, 3):
            *entries, first, second = (Expression(part, quoted) for part in parts)
        case _:
            return None
    entry = entries[0] if entries else None
    match name, named:
        case "Surv", []:
            return SurvivalFormula(name, entry, first, second)
        case "Interval", []:
            return SurvivalFormula(name, entry, second, lower=first)
        case "Causes", [ast.keyword(arg="censored", value=codes)]:
            return SurvivalFormula(name, entry, first, second, censored=_read_codes(codes))
        case "States", [_, *_] if "censored" in (given := {x.arg: x.value for x in named}):
            found = SurvivalFormula(name, entry, first, second)
            return _with_state_options(found, given, quoted)
        case "Causes" | "States", _:
            raise ValueError(_CODES.replace("Causes", name))
    return None


def _with_state_options(
    formula: SurvivalFormula, given: dict[Any, ast.expr], quoted: dict[str, str]
) -> SurvivalFormula:
    formula = replace(formula, censored=_read_codes(given.pop("censored")))
    match given.pop("initial", None):
        case ast.Constant(value=name):
            formula = replace(formula, initial=name)
        case ast.Name() | ast.Attribute() as column:
            formula = replace(formula, initial=Expression(column, quoted))
        case ast.expr():
            raise ValueError("initial= takes a column, or the name of a state in quotes.")
    if "final" in given:
        formula = replace(formula, final=_read_codes(given.pop("final")))
    if given:
        raise ValueError(
            f"States() takes censored=, initial= and final=, not {next(iter(given))}=."
        )
    return formula


def parse_flag(name: str, text: object, columns: Iterable[object]) -> Expression:
    """An argument that is the name of one of the ``columns``, or a comparison of some."""
    fault = f"{name} must be a column's name, or a comparison such as \"state == 'death'\""
    if not isinstance(text, str):
        raise ValueError(f"{fault}, not {text!r}.")
    plain, quoted = hide_backticks(f"`{text}`" if text in set(columns) else text)
    try:
        return Expression(ast.parse(plain.strip(), mode="eval").body, quoted)
    except SyntaxError as error:
        raise ValueError(f"{fault}, not {text!r}.") from error


def _read_codes(tree: ast.expr) -> tuple[Any, ...]:
    try:
        codes = ast.literal_eval(tree)
    except ValueError as error:
        raise ValueError(_CODES) from error
    return () if codes is None else tuple(codes) if isinstance(codes, list | tuple) else (codes,)


def _read_right(
    outcome: SurvivalFormula, right: SimpleFormula, quoted: dict[str, str]
) -> SurvivalFormula:
    terms, strata, offsets, slopes = [], [], [], []
    random_effects: dict[frozenset[str], tuple[str, ...]] = {}
    for term in right:
        match [_tree(factor) for factor in term.factors]:
            case [ast.Constant(value=1)]:
                pass
            case [ast.Call() as call] if function_name(call) == "strata":
                if call.keywords or not call.args:
                    raise ValueError("strata() takes only columns, as in strata(site, sex).")
                strata += [Expression(argument, quoted) for argument in call.args]
            case [ast.Call(args=[part], keywords=[]) as call] if function_name(call) == "offset":
                offsets.append(Expression(part, quoted))
            case [ast.Call() as call] if function_name(call) == GROUPED_BY:
                columns = _columns(Expression(argument, quoted) for argument in call.args)
                columns = random_effects.setdefault(frozenset(columns), columns)
                slopes += [(columns, Expression(x.value, quoted).columns[0]) for x in call.keywords]
            case trees:
                terms.append(tuple(Expression(tree, quoted) for tree in trees))
    return replace(
        outcome,
        terms=tuple(terms),
        strata=tuple(strata),
        offsets=tuple(offsets),
        random_effects=tuple(random_effects.values()),
        random_slopes=tuple(dict.fromkeys(slopes)),
    )


def hide_backticks(text: str) -> tuple[str, dict[str, str]]:
    """Put an identifier in place of each backticked name, so that Python can parse the text."""
    stand_ins: dict[str, str] = {}
    prefix = "_quoted"
    while prefix in text:
        prefix += "_"

    def hide(match: re.Match) -> str:
        if match[1] is None:
            return match[0]
        return stand_ins.setdefault(match[1], f"{prefix}{len(stand_ins)}")

    plain = _STRING_OR_BACKTICKS.sub(hide, text)
    return plain, {stand_in: name for name, stand_in in stand_ins.items()}


def _tree(factor: Factor) -> ast.expr:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return ast.Name(id=factor.expr, ctx=ast.Load())
    return ast.parse(factor.expr, mode="eval").body


def _columns(expressions: Iterable[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in expressions for name in part.columns))
