"""What a question may assume, with no refit: no background mortality, waning, and discounting."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.histories import Histories
from gantr_pymc.data.labels import find_levels
from gantr_pymc.data.rows import Rows
from gantr_pymc.data.sample import Sample
from gantr_pymc.guards.messages import listing

# The effect falls in so many equal steps.
_STEPS = 16
_CONTROLS = ("control", "placebo", "standard", "usual care", "observation", "untreated", "no")


class Assumed(TypedDict, total=False):
    """The keywords that every estimand of a curve takes. `Fit.survival_at` describes them."""

    net: bool
    wane: tuple[float, float] | None
    control: Mapping[str, Any] | None


class AssumedOfArea(Assumed, total=False):
    """Those, and the further ones that an area takes. `Fit.rmst` describes them."""

    discount: float
    time_unit: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Waning(Rows):
    """Rows whose hazard is h^k h_0^(1 - k), where h_0 is that of their ``control``.

    Over the ``span`` k falls in a straight line from one to zero, and so does the log hazard ratio.
    """

    control: Rows
    span: tuple[float, float]

    def with_columns(self, columns: NDArray[np.intp]) -> Self:
        return replace(super().with_columns(columns), control=self.control.with_columns(columns))

    def splice(
        self, curves: Callable[[Rows, np.ndarray], np.ndarray], times: np.ndarray
    ) -> np.ndarray:
        """log S, (draws, row, time), from the ``curves`` that give it for plain rows."""
        edges, (asked, order) = (
            np.linspace(*self.span, _STEPS + 1),
            np.unique(times, return_inverse=True),
        )
        before, during, after = np.split(asked, asked.searchsorted(self.span, "right"))
        points, steps = np.append(edges, during), np.r_[:_STEPS, edges.searchsorted(during) - 1]
        treated = Rows(**{k: x for k, x in vars(self).items() if k not in ("control", "span")})
        own, other = (
            np.maximum(curves(rows, np.append(points, more)), -1e100)
            for rows, more in ((treated, before), (self.control, after))
        )
        # Each whole step's rise, and then the rise to each time from the start of its step.
        rises = [np.maximum(x[..., steps] - x[..., 1 : len(points)], 1e-300) for x in (own, other)]
        waned = rises[0] * (rises[1] / rises[0]) ** ((steps + 0.5) / _STEPS)
        reached = own[..., :1] - np.insert(waned[..., :_STEPS].cumsum(axis=-1), 0, 0, axis=-1)
        within = reached[..., steps[_STEPS:]] - waned[..., _STEPS:]
        later = other[..., len(points) :] + (reached[..., -1:] - other[..., [_STEPS]])
        return np.concatenate([own[..., len(points) :], within, later], axis=-1).take(
            order, axis=-1
        )


@dataclass(frozen=True)
class Assumptions:
    """The values of the keywords in `AssumedOfArea`."""

    net: bool = False
    wane: tuple[float, float] | None = None
    control: Mapping[str, Any] | None = None
    discount: float = 0.0
    time_unit: str | None = None

    def resolved(self, sample: Sample, compared: pd.DataFrame) -> Self:
        """These assumptions, checked, and with the control for rows that have these settings."""
        if self.net and sample.design.background is None:
            raise ValueError("net=True leaves out background mortality, so give background= first.")
        if self.wane is None:
            if self.control is not None:
                raise ValueError("control= says what an effect wanes to, so it goes with wane=.")
            return self
        span = sample.outcome.query(self.wane, extrapolate=True)
        if len(span) != 2 or span[0] > span[1]:
            raise ValueError(f"wane must be a start and an end, such as (5, 10), not {self.wane}.")
        if sample.rows.loadings is not None:
            raise ValueError("wane= is not supported with random slopes.")
        control, known = self.control or _usual_control(sample, compared), sample.design.inputs
        if not isinstance(control, Mapping) or not control.keys() <= {*known}:
            raise ValueError(f"control must give values of {listing(known, 40)}, not {control!r}.")
        return replace(self, wane=tuple(span.tolist()), control=control)

    def applied(self, sample: Sample, rows: Rows, frame: pd.DataFrame) -> Rows:
        """The ``rows`` that encode a frame, under these assumptions."""
        if self.net:
            rows = replace(rows, demography=None)
        if self.wane is None:
            return rows
        if isinstance(rows, Histories) or len(rows) < len(frame):
            raise ValueError("wane= takes one row for each subject, and no history of rows.")
        control = sample.design.encode(frame.assign(**self.control or {}))
        return Waning(**vars(rows), control=replace(control, groups=rows.groups), span=self.wane)

    @property
    def qualifier(self) -> str:
        """For a title."""
        words = " (net of background mortality)" * self.net
        if self.wane and self.control:
            control = ", ".join(f"{name} = {value}" for name, value in self.control.items())
            words += ", waning to {} from {:g} to {:g}".format(control, *self.wane)
        return words + f", discounted at {100 * self.discount:g}% a year" * bool(self.discount)

    def present_values(self, sample: Sample, delays: np.ndarray) -> np.ndarray:
        """What a moment is worth that lies so far ahead: (1 + discount)^-years."""
        if not 0 <= self.discount < 1:
            raise ValueError(f"discount is a yearly rate, such as 0.035, not {self.discount!r}.")
        years = delays / sample.year(self.time_unit) if self.discount else 0
        return (1 + self.discount) ** -np.broadcast_to(years, delays.shape)


def control_level(values: pd.Series) -> Any:
    """The level whose name or value says that it is the control, if there is one.

    The first in the alphabet would not do, since that may be the drug.
    """
    levels = find_levels(values)
    named = [each for each in levels if str(each).casefold() in _CONTROLS or each == 0]
    return named[0] if len(named) == 1 else None


def _usual_control(sample: Sample, compared: pd.DataFrame) -> dict[str, Any]:
    """That of the only covariate that is compared, or that the model has."""
    design = sample.design
    covariates = [*{*design.formula.covariates, *(design.cure.inputs if design.cure else ())}]
    names = [name for name in covariates if name in compared and compared[name].nunique() > 1]
    names = names or covariates
    if len(names) != 1 or (level := control_level(sample.seen(names[0]))) is None:
        raise ValueError('Say what the effect wanes to, as in control={"arm": "placebo"}.')
    return {names[0]: level}
