"""A model's class and arguments as JSON. Reading them back imports nothing and runs nothing."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gantr_pymc.core.model import SurvivalModel
from gantr_pymc.data import Sample
from gantr_pymc.fit.values import from_json, to_json
from gantr_pymc.gantr.regression import Regression
from gantr_pymc.gantr.scores import Score

_PARTS = (Regression, Score)


class MissingCodeError(ValueError):
    """A saved fit needs a function or class that only its user can supply."""


def write_recipe(model: SurvivalModel) -> dict[str, Any]:
    """The arguments as the user gave them, and again with every default spelt out."""
    given = {name: getattr(model, name) for name in model.options} | {"priors": model.priors}
    return {
        "class": _class_name(type(model)),
        "given": to_json(given, _write_object),
        "settings": to_json(model.settings(), _write_object),
    }


def read_recipe(
    recipe: dict[str, Any],
    sample: Sample,
    classes: Sequence[type],
    functions: Mapping[str, Callable[..., Any]],
) -> SurvivalModel:
    """Build the model again. ``classes`` and ``functions`` are the user's own code."""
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
    kind = _find_class(recipe["class"], (SurvivalModel,), classes)
    model = kind(sample.formula, sample, **from_json(recipe["settings"], readers))
    if unused := [name for name in functions if name not in wanted]:
        raise MissingCodeError(f"This fit has no use for {unused}. It needs {sorted(wanted)}.")
    # While the defaults are what they were, leave them open, so that a refit on other rows
    # places its own knots just as it would have before saving.
    try:
        original = kind(sample.formula, sample, **from_json(recipe["given"], readers))
    except ValueError:
        return model
    return original if write_recipe(original)["settings"] == recipe["settings"] else model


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
