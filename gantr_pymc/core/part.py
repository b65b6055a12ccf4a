"""The base of those pieces of a model that a saved fit keeps whole."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Part:
    """A dataclass of arrays, numbers and other parts, which is compared by value."""

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, each.name), getattr(other, each.name))
            for each in fields(other)
        )
