"""A model's class and arguments as JSON. Reading them back imports nothing and runs nothing."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gantr_pymc.core.model import LAYOUT, SurvivalModel
from gantr_pymc.core.part import Part
from gantr_pymc.data import Coding, Sample
from gantr_pymc.gantr.regressions.regression import Regression
from gantr_pymc.gantr.scores import Score
from gantr_pymc.storage.values import from_json, to_json

_PARTS = (Regression, Score, Part, Coding)


class MissingCodeError(ValueError):
    """A saved fit needs a function or class that only its user can supply."""


class Blueprint(NamedTuple):
    """A model's class, its arguments as the user gave them, and all that those resolved to."""

    kind: type[SurvivalModel]
    given: dict[str, Any]
    settings: dict[str, Any]
    coding: Coding

    def build(self, sample: Sample) -> SurvivalModel:
        """The model as it was saved."""
        # While the defaults are what they were, leave them open, so that a refit on other rows
        # places its own knots just as it would have before saving.
        try:
            model = self.kind(sample.formula, sample, **self.given)
            if _digits(model.hazards.settings(), sample.design.coding) == _digits(*self[2:]):
                return model
        except ValueError:
            pass  # today's defaults need not suit what was saved
        options = {name: self.settings[name] for name in self.given if name in self.settings}
        options |= {name: self.given[name] for name in (*LAYOUT, "priors") if name in self.given}
        return self.kind(sample.formula, sample.as_saved(self.coding, self.settings), **options)


def write_blueprint(model: SurvivalModel) -> dict[str, Any]:
    """A `Blueprint` as JSON."""
    stated = [name for name in LAYOUT if getattr(model, name) is not None]
    given = {name: getattr(model, name) for name in (*model.options, *stated, "priors")}
    parts = {
        "given": given,
        "settings": model.hazards.settings(),
        "coding": model.sample.design.coding,
    }
    written = {name: to_json(part, _write_object) for name, part in parts.items()}
    return {"class": _class_name(type(model)), **written}


def read_blueprint(
    written: dict[str, Any], classes: Sequence[type], functions: Mapping[str, Callable[..., Any]]
) -> Blueprint:
    """The inverse of `write_blueprint`. ``classes`` and ``functions`` are the user's own code."""
    wanted = set()

    def read_function(name: str) -> Callable[..., Any]:
        if not callable(functions.get(name)):
            raise MissingCodeError(
                "This fit uses a function of your own, and a file holds no code. "
                f"Give it again: load(path, {name}=...)."
            )
        wanted.add(name)
        return functions[name]

    readers = {
        "function": read_function,
        "part": lambda part: _find_class(part[0], _PARTS, classes)(**part[1]),
    }
    kind = _find_class(written["class"], (SurvivalModel,), classes)
    parts = [from_json(written.get(name), readers) for name in Blueprint._fields[1:]]
    if unused := [name for name in functions if name not in wanted]:
        raise MissingCodeError(f"This fit has no use for {unused}. It needs {sorted(wanted)}.")
    return Blueprint(kind, *parts)


def _digits(*parts: Any) -> Any:
    """Their JSON, without the last digits, in which two machines' arithmetic may differ."""
    text = json.dumps(to_json(parts, _write_object))
    return json.loads(text, parse_float=lambda number: float(f"{round(float(number), 12):.8g}"))


def _write_object(value: Any) -> Any:
    if isinstance(value, _PARTS) and dataclasses.is_dataclass(value):
        fields = [
            [field.name, _write_field(field.name, getattr(value, field.name))]
            for field in dataclasses.fields(value)
            if field.init
        ]
        return {"part": [_class_name(type(value)), {"dict": fields}]}
    if hasattr(value, "to_dict"):
        return to_json(value.to_dict(), _write_object)
    raise ValueError(
        f"Cannot save the model's {type(value).__name__}. A part of your own must be a dataclass "
        "whose fields are numbers, text, lists, dicts or functions."
    )


def _write_field(name: str, value: Any) -> Any:
    return {"function": name} if callable(value) else to_json(value, _write_object)


def _class_name(kind: type) -> str:
    """A user's class is marked, so that it cannot be mistaken for one of ours."""
    ours = kind.__module__.partition(".")[0] == "gantr_pymc"
    return kind.__name__ if ours else f"user:{kind.__name__}"


def _find_class(name: str, bases: tuple[type, ...], classes: Sequence[type]) -> Any:
    own = name.startswith("user:")
    for kind in classes if own else _descendants(bases):
        if _class_name(kind) == name and issubclass(kind, bases):
            return kind
    if own:
        raise MissingCodeError(
            "This fit uses a class of your own, and a file holds no code. "
            f"Give it again: load(path, classes=[{name.removeprefix('user:')}])."
        )
    raise ValueError(f"This version has no {name!r}.")


def _descendants(bases: Sequence[type]) -> Iterator[type]:
    for base in bases:
        yield base
        yield from _descendants(base.__subclasses__())
