"""Results as text and as HTML, with rounded numbers and a user's text as it was typed."""

from abc import ABC, abstractmethod
from html import escape
from typing import NamedTuple

import pandas as pd

# Inline, since a notebook may drop a style sheet, and with no colour that a dark theme would hide.
_BOX = "white-space: pre-wrap; margin: .4em 0"
_MARKS = {True: "#009e73", False: "#d55e00"}
type Shown = str | Verdict | pd.DataFrame


class Verdict(NamedTuple):
    """Text that is marked as good or bad news."""

    text: str
    passed: bool


class Displayed(ABC):
    """A result that prints, and shows in a notebook, from one list of lines and tables."""

    @abstractmethod
    def _shown(self) -> list[Shown]:
        """The first part is the heading."""

    def __repr__(self) -> str:
        return "\n".join(map(_as_text, self._shown()))

    def _repr_html_(self) -> str:
        return as_html(self._shown())


def as_html(parts: list[Shown]) -> str:
    """A fragment for a notebook, whose first part is its heading."""
    pieces = []
    for at, part in enumerate(parts):
        if isinstance(part, pd.DataFrame):
            pieces.append(html_table(part))
        elif text := escape(_as_text(part).strip()):
            style = _BOX if at else f"{_BOX}; font-weight: 600"
            if isinstance(part, Verdict):
                style += f"; padding: .3em .7em; border-left: 4px solid {_MARKS[part.passed]}"
            pieces.append(f'<p style="{style}">{text}</p>')
    # Or a notebook would typeset whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(pieces)}</div>'


def html_table(table: pd.DataFrame) -> str:
    """A table in which all text is escaped."""
    with pd.option_context("display.max_colwidth", None):
        html = _relabelled(table).to_html(escape=True, border=0, na_rep="", float_format=_number)
    return f'<div style="overflow-x: auto">{html}</div>'


def short_labels(values: pd.Index) -> list[str]:
    """Text for times, intervals or levels, with as few digits as keep them apart."""

    def label(value: object, digits: int) -> str:
        if isinstance(value, pd.Interval):
            opening, closing = "[" if value.closed_left else "(", "]" if value.closed_right else ")"
            return f"{opening}{label(value.left, digits)}, {label(value.right, digits)}{closing}"
        if not isinstance(value, float):
            return str(value)
        return f"{value:.{max(digits, len(f'{abs(value):.0f}'))}g}"

    for digits in (4, 6, 10, 17):
        labels = [label(each, digits) for each in values]
        if len(set(labels)) >= values.nunique():
            return labels
    return list(map(str, values))


def _relabelled(table: pd.DataFrame) -> pd.DataFrame:
    levels = [table.index.get_level_values(at) for at in range(table.index.nlevels)]
    return table.set_index([pd.Index(short_labels(each), name=each.name) for each in levels])


def _as_text(part: Shown) -> str:
    if isinstance(part, pd.DataFrame):
        return _relabelled(part).to_string(float_format=_number)
    return part.text if isinstance(part, Verdict) else part


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
