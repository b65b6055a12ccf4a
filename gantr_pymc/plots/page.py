"""A self-contained HTML page. Every piece of text is escaped on its way in."""

import base64
import io
import warnings
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from gantr_pymc.plots.display import html_table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
       max-width: 58rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.7rem; margin-bottom: 0 }
h2 { font-size: 1.25rem; margin-top: 2.4rem; border-bottom: 1px solid #ddd }
h3 { font-size: 1rem; margin: 1.6rem 0 .4rem }
p, pre { white-space: pre-wrap; overflow-wrap: anywhere }
pre { font-size: .85rem; background: #f6f6f6; padding: .7rem }
.passed, .failed { padding: .7rem 1rem; border-left: 5px solid }
.passed { background: #e9f6f1; border-color: #009e73 }
.failed { background: #fcefe6; border-color: #d55e00 }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e5e5e5 }
th { font-weight: 600 } tbody th { text-align: left; font-weight: 400; vertical-align: top }
figure { margin: 1.2rem 0; break-inside: avoid } img { max-width: 100% }
figcaption { font-size: .9rem; color: #555 }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# Labels stay text, so the reader's own fonts draw any script. The salt makes the file repeatable.
_SVG: dict[Any, str] = {"svg.fonttype": "none", "svg.hashsalt": "gantr"}


class Page:
    """Collects headings, text, tables and figures, in order."""

    def __init__(self, title: str) -> None:
        self._title, self._parts = escape(title), [f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str, level: int = 2) -> None:
        """Start a section."""
        self._parts.append(f"<h{level}>{escape(text)}</h{level}>")

    def text(self, text: str, style: str = "") -> None:
        """Add a paragraph, which ``style`` can mark as "passed" or "failed"."""
        self._parts.append(f'<p class="{style}">{escape(text)}</p>')

    def code(self, text: str) -> None:
        """Add text in a fixed width."""
        self._parts.append(f"<pre>{escape(text)}</pre>")

    def table(self, table: pd.DataFrame) -> None:
        """Add a table."""
        self._parts.append(html_table(table))

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure, and close it."""
        picture = io.BytesIO()
        try:
            with plt.rc_context(_SVG), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
                figure.savefig(picture, format="svg", metadata={"Creator": None, "Date": None})
        finally:
            plt.close(figure)
        source = base64.b64encode(picture.getvalue()).decode()
        self._parts.append(
            f'<figure><img width="{96 * figure.get_figwidth():.0f}" alt="{escape(caption)}" '
            f'src="data:image/svg+xml;base64,{source}">'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )

    def html(self) -> str:
        """The whole document."""
        head = (
            '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            f"<title>{self._title}</title><style>{_STYLE}</style>"
        )
        body = "\n".join(self._parts)
        page = f'<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>'
        return f"<!DOCTYPE html>\n{page}\n"
