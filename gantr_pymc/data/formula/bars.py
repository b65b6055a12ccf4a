"""Random effects such as ``(1 | centre)``, whose bar the formula parser would take for its own."""

import re

#: The function that stands for a random effect from here on, with its columns as arguments.
GROUPED_BY = "grouped_by_"

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.]\s*\(|[(){}|]""")
_NAME = r"\s*[^\W\d][\w.]*\s*"
_EFFECTS = re.compile(
    rf"(?:\s*1\s*\|?|(?:\s*1\s*\+)?({_NAME}(?:\+{_NAME})*))\|({_NAME}(?:[:/]{_NAME})*)"
)
FORMS = "Write (1 | g), (1 | g:h), (1 | g/h) or (1 + x | g), where g, h and x are columns."


def replace_bars(text: str) -> str:
    """The formula with a call of `GROUPED_BY` for each random effect. Backticks must be hidden."""
    opened: list[int | None] = []  # where each bracket is, or None if Python reads its contents
    pieces, done = [], 0
    for token in _TOKEN.finditer(text):
        if token[0].endswith(("(", "{")):
            opened.append(token.end() if token[0] == "(" and None not in opened else None)
        elif token[0] in ")}":
            opened = opened[:-1]
        elif token[0] == "|" and not opened:
            raise ValueError(f"A random effect needs brackets. {FORMS}")
        elif token[0] == "|" and (start := opened[-1]) is not None and start > done:
            inside = text[start:].partition(")")[0]
            pieces += [text[done:start], _calls(inside)]
            done = start + len(inside)
    return "".join(pieces) + text[done:]


def _calls(inside: str) -> str:
    if not (found := _EFFECTS.fullmatch(inside)):
        raise ValueError(
            f"({inside}) is not supported. {FORMS} A slope always has its intercept, and "
            'priors={"correlation": 0} makes them independent. For "or", write I(a | b).'
        )
    nested = [part.replace(":", ",") for part in found[2].split("/")]
    slopes = found[1].split("+") if found[1] else []
    named = "".join(f", slope{at}={name}" for at, name in enumerate(slopes))
    groups = (",".join(nested[: at + 1]) for at in range(len(nested)))
    return " + ".join(f"{GROUPED_BY}({each}{named})" for each in groups)
