"""The formula's own operators, which look like arithmetic but combine terms."""

from collections.abc import Callable, Iterator
from typing import Any

from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from gantr_pymc.guards.limits import MAX_TERMS, refuse_over

_POWERS = ("**", "^")
# The parser multiplies a power out in full before it drops the repeats.
_MOST_PRODUCTS = 100 * MAX_TERMS


def operations(text: str) -> Iterator[ASTNode]:
    """The formula's operations, each after those inside it. No term is multiplied out."""
    stack, found = [DefaultFormulaParser().get_ast(text)], []
    while stack:
        if isinstance(node := stack.pop(), ASTNode) and node.args:
            found.append(node)
            stack += node.args
    return reversed(found)


def refuse_explosion(text: str) -> None:
    """Refuse a formula that would take too long to multiply out."""
    sizes: dict[int, float] = {}
    for node in operations(text):
        first, last = (sizes.get(id(each), 1) for each in (node.args[0], node.args[-1]))
        symbol, size = node.operator.symbol, first + last
        if symbol in _POWERS and str(node.args[-1]).isdigit():
            size = max(first, 2) ** min(int(str(node.args[-1])[:3]), 30)
        elif symbol in (":", "*"):
            size = first * last + (size if symbol == "*" else 0)
        refuse_over(size, _MOST_PRODUCTS, "products in the formula", "Use fewer interactions.")
        sizes[id(node)] = size


def refuse_arithmetic(
    text: str, spell: Callable[[str], str], is_group: Callable[[str], bool]
) -> None:
    """Refuse an operation that does nothing to terms, and so must have been meant for numbers."""
    for node in operations(text):
        symbol = node.operator.symbol
        if len(node.args) != 2 or symbol not in (*_POWERS, "-", "*", ":", "/"):
            continue
        left, right = map(_terms, node.args)
        first, last = (spell(each[-1]) if each else "1" for each in (left, right))
        if symbol in _POWERS and len(left) == 1:
            power = node.args[1]
            fault, mend = f"{first}{symbol}{power} is {first} again", f"I({first} ** {power})"
        elif symbol in "*:" and len(left) == 1 and left == right:
            fault, mend = f"{first}{symbol}{last} is {first} again", f"I({first} ** 2)"
        elif symbol == "-" and right and not set(right) & set(left):
            fault, mend = f"- {last} removes a term that is not there", f"I({first} - {last})"
        elif symbol == "/" and not (right and _nests(left, right, is_group)):
            top = f"({' + '.join(map(spell, left))})" if len(left) > 1 else first
            fault, mend = f"{top}/{last} nests terms", f"I({top} / {last})"
        else:
            continue
        raise ValueError(f"In a formula, {fault}. For arithmetic, write {mend}.")


def _nests(left: list[str], right: list[str], is_group: Callable[[str], bool]) -> bool:
    """Whether a slash can mean that a term is nested within groups."""
    factors = [factor for term in left + right for factor in term.split(":")]
    return bool(left) and any(map(is_group, factors)) and not any(f[:1].isdigit() for f in factors)


def _terms(node: Any) -> list[str]:
    """Each term's factors in sorted order. The intercept is left out."""
    terms = node.to_terms() if isinstance(node, ASTNode | Token) else ()
    labels = (":".join(sorted(factor.expr for factor in term.factors)) for term in terms)
    return [label for label in labels if label != "1"]
