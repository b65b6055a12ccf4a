"""Posterior draws of a quantity for each of some groups, and contrasts between the groups."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gantr_pymc.guards.limits import refuse_large, refuse_over
from gantr_pymc.plots.canvas import COLOURS
from gantr_pymc.plots.display import Displayed, Shown, short_labels
from gantr_pymc.plots.estimands import EXTRAPOLATED, Caption, plot_along, plot_forest, plot_in_time
from gantr_pymc.results.estimand.contrasts import pair_groups
from gantr_pymc.results.estimand.intervals import holding, limits
from gantr_pymc.results.estimand.numeric_grids import NumericGrid

# Values in one block of draws, which trades memory for the number of passes.
_AT_ONCE = 4_000_000
_PRINTED_GROUPS, _MOST_ROWS = 20, 60
_UNDEFINED = "P(undefined)"


class Block(NamedTuple):
    """Draws for some groups, (draws, group, point), and the value at the mode, (group, point).

    ``low`` and ``high`` differ only where a quantile is not reached, and so is only bounded.
    """

    low: np.ndarray
    high: np.ndarray
    mode: np.ndarray | None

    def take(self, groups: np.ndarray) -> Block:
        """The groups at these positions."""
        low = self.low[:, groups]
        high = low if self.high is self.low else self.high[:, groups]
        return Block(low, high, None if self.mode is None else self.mode[groups])


@dataclass(frozen=True, eq=False, repr=False)
class Estimand(Displayed):
    """A quantity's posterior for each subject or group. `Fit.rmst` and its like make one.

    Attributes
    ----------
    name, title : str
        A short name, and a description in words.
    groups : Index
        The subjects or groups. Contrasts are within the first of two levels, if there are two.
    points : Index or None
        The times, intervals or quantile levels, if there are any.
    time_label : str
        The name of the time axis.
    shape : (int, int)
        The numbers of chains and draws.
    fingerprint : int
        Tells which fit the draws are from.
    source : callable
        Gives the draws of the groups at some positions. Large results are computed as needed.
    skewed : bool
        Whether the estimate is the posterior median, not the mean.
    horizon : float or None
        For a quantile, the time beyond which it counts as not reached.
    null : float or None
        For a contrast, the value that means no effect.
    spans : ndarray, (2, point), or None
        For a hazard, the interval around each time that it is the average over.
    extrapolated : ndarray, (group, point), or None
        How far in time each value reaches outside its group's follow-up.
    grid : NumericGrid or None
        Where the groups are many values of one covariate, each one's place on a plot against it.
    """

    name: str
    title: str
    groups: pd.Index
    points: pd.Index | None
    time_label: str
    shape: tuple[int, int]
    fingerprint: int
    source: Callable[[np.ndarray], Block]
    skewed: bool = False
    horizon: float | None = None
    null: float | None = None
    spans: np.ndarray | None = None
    extrapolated: np.ndarray | None = None
    grid: NumericGrid | None = None

    @property
    def draws(self) -> xr.DataArray:
        """(chain, draw, group), and then time, interval or quantile.

        A quantile that is not reached is infinite, and a contrast that involves it is NaN.
        """
        refuse_large("Use summary(), which works in chunks, or ask for less.", **self._sizes)
        values = np.empty(tuple(self._sizes.values()))
        unknown = np.inf if self.null is None else np.nan
        for some, block in self._blocks():
            values[:, some] = np.where(block.low < block.high, unknown, block.high)
        labels = self.labels if self.groups.nlevels > 1 else self.groups.to_numpy()
        coords = {"chain": range(self.shape[0]), "draw": range(self.shape[1]), "group": labels}
        if self.points is not None:
            spans = isinstance(self.points, pd.IntervalIndex)
            coords[self.points.name] = self.points.map(_span) if spans else self.points
        coords = {dim: np.asarray(index) for dim, index in coords.items()}
        values = values.reshape([len(index) for index in coords.values()])
        return xr.DataArray(values, coords, list(coords), self.name, {"description": self.title})

    @property
    def labels(self) -> list[str]:
        """Each group's name as text."""
        if self.groups.nlevels == 1:
            return short_labels(self.groups)
        return [f"{outer}: {inner}" for outer, inner in self.groups]

    @property
    def entries(self) -> list[str]:
        """A name for each row of `summary`."""
        if self.points is None:
            return self.labels
        return [f"{each}, {at}" for each in self.labels for at in self._point_labels]

    def summary(self, prob: float = 0.95, *, simultaneous: bool = False) -> pd.DataFrame:
        """One row for each group, and each time, interval or quantile.

        Parameters
        ----------
        prob : float
            The probability between ``lower`` and ``upper``, with equal tails.
        simultaneous : bool
            Whether that is the probability that a group's values are inside at all its times.

        Returns
        -------
        DataFrame
            ``estimate`` is the posterior mean, the median for quantiles and ratios, or the value
            at the mode for a MAP fit. A contrast adds ``P(>0)`` or ``P(>1)``, and a quantile
            adds ``P(not reached)``. Draws with no answer, such as a ratio of two zeros, are left
            out, and ``P(undefined)`` gives their share if there are any. A hazard adds the ends
            of its interval, ``from`` and ``to``. If any value reaches outside the follow-up of
            its rows, ``extrapolated by`` says how far in time.
        """
        parts = [self._summarise(block, prob, simultaneous) for _, block in self._blocks()]
        table = pd.DataFrame({key: np.vstack([p[key] for p in parts]).ravel() for key in parts[0]})
        table = table if table[_UNDEFINED].any() else table.drop(columns=_UNDEFINED)
        if self.extrapolated is not None and self.extrapolated.any():
            table[EXTRAPOLATED] = self.extrapolated[: len(self.groups)].ravel()
        if self.points is None:
            return table.set_axis(self.groups)
        if self.spans is not None:
            table["from"], table["to"] = np.tile(self.spans, len(self.groups))
        groups = self.groups.repeat(len(self.points))
        levels = [groups.get_level_values(at) for at in range(groups.nlevels)]
        points = self.points[np.tile(np.arange(len(self.points)), len(self.groups))]
        return table.set_axis(pd.MultiIndex.from_arrays([*levels, points]))

    def to_frame(self) -> pd.DataFrame:
        """The `draws` as a tidy table, with a row for each ``draw``, group and time.

        Draws with one number belong together, in all the estimands of one fit.
        """
        draws = self.draws
        table = draws.to_dataframe().reset_index()
        table["draw"] += table.pop("chain") * draws.sizes["draw"]
        return table

    def difference(self, group: Hashable = None, reference: Hashable = None) -> Self:
        """``group`` minus ``reference``, draw by draw.

        Taken of a contrast within subgroups, it compares the subgroups, which gives an interaction.

        Parameters
        ----------
        group : label, optional
            By default, every group but the reference.
        reference : label, optional
            By default, the first group.

        Examples
        --------
        >>> fit.rmst(gantr.standardise("arm"), tau=365).difference().labels
        ['test - standard']
        """
        return self._contrast("difference", "-", 0.0, group, reference)

    def ratio(self, group: Hashable = None, reference: Hashable = None) -> Self:
        """``group`` over ``reference``, draw by draw. The arguments are those of `difference`."""
        return self._contrast("ratio", "/", 1.0, group, reference)

    def plot(
        self, prob: float = 0.95, *, simultaneous: bool = False, ax: Axes | None = None
    ) -> Figure:
        """Plot `summary` against a covariate with many values, against time, or as a forest."""
        points, count = self.points, self._sizes["times"]
        if self.grid and len(set(self.grid.curves)) * count <= len(COLOURS):
            return self._plot_along(self.grid, prob, simultaneous, ax)
        in_time = points is not None and points.name != "quantile" and count > 1
        labels = self.labels if in_time or count == 1 else self.entries
        inner = self.groups.unique(-1)
        shared = f" of {inner[0]}" if self.groups.nlevels > 1 and len(inner) == 1 else ""
        if shared:  # one contrast in each subgroup, which need not be repeated on every line
            labels = [label.replace(f": {inner[0]}", "") for label in labels]
        mend = "Give fewer rows, or average them with standardise()."
        refuse_over(len(labels), len(COLOURS) if in_time else _MOST_ROWS, "groups to plot", mend)
        table = self.summary(prob, simultaneous=simultaneous)
        note = f"{100 * prob:g}% {'simultaneous ' if simultaneous else ''}interval{shared}"
        caption = Caption(self._full_title, note, self.null)
        if in_time:
            return plot_in_time(table, labels, points, self.time_label, caption, ax)
        return plot_forest(table, labels, [True] * len(labels), caption, ax)

    def _plot_along(
        self, grid: NumericGrid, prob: float, simultaneous: bool, ax: Axes | None
    ) -> Figure:
        if simultaneous:
            raise ValueError("A simultaneous band is over time, and not over a covariate's values.")
        count, table = self._sizes["times"], self.summary(prob)
        points = [""] if self.points is None or count == 1 else self._point_labels
        curves = [", ".join(filter(None, (own, at))) for own in grid.curves for at in points]
        table = table.assign(value=grid.values.repeat(count), curve=curves)
        caption = Caption(self._full_title, f"{100 * prob:g}% interval", self.null)
        return plot_along(table, grid.name, grid.observed.dropna().to_numpy(float), caption, ax)

    @property
    def _point_labels(self) -> list[str]:
        points = self.points
        return [] if points is None else [f"{points.name} {at}" for at in short_labels(points)]

    @property
    def _full_title(self) -> str:
        """With the time, interval or quantile, if there is only one."""
        return f"{self.title}: {only[0]}" if len(only := self._point_labels) == 1 else self.title

    def resampled(self, weights: np.ndarray) -> Self:
        """As many draws again, picked by systematic resampling with these importance weights."""
        levels = (np.arange(len(weights)) + 0.5) / len(weights) * weights.sum()
        picks = weights.cumsum().searchsorted(levels)
        return replace(self, source=partial(_pick, self.source, picks), fingerprint=-1)

    def settled(self) -> Self:
        """The same estimand with its draws computed and kept, if they are few enough."""
        if np.prod(list(self._sizes.values())) > 4 * _AT_ONCE:
            return self
        return replace(self, source=self.source(np.arange(len(self.groups))).take)

    @property
    def _sizes(self) -> dict[str, int]:
        points = 1 if self.points is None else len(self.points)
        return {"draws": self.shape[0] * self.shape[1], "rows": len(self.groups), "times": points}

    def _blocks(self) -> Iterator[tuple[np.ndarray, Block]]:
        draws, groups, points = self._sizes.values()
        pieces = min(groups, 1 + draws * groups * points // _AT_ONCE)
        return ((some, self.source(some)) for some in np.array_split(np.arange(groups), pieces))

    def _summarise(self, block: Block, prob: float, simultaneous: bool) -> dict[str, np.ndarray]:
        low, high, mode = block
        undefined = np.isnan(high)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            centre = self._median(low, high) if self.skewed else np.nanmean(low, axis=0)
            spread = np.nanstd(low, axis=0, ddof=1)
            above = np.nanmean(np.where(undefined, np.nan, low > (self.null or 0)), axis=0)
        estimate = centre if mode is None else mode
        lower, upper = holding(estimate, *limits(low, high, prob, simultaneous))
        columns = {"estimate": estimate, "sd": np.where((low < high).any(axis=0), np.nan, spread)}
        columns |= {"lower": lower, "upper": upper}
        if self.null is not None:
            columns[f"P(>{self.null:g})"] = above
        # A few draws with no answer do not spoil the rest, but most of them would.
        share = undefined.mean(axis=0)
        columns = {name: np.where(share > 0.5, np.nan, x) for name, x in columns.items()}
        columns[_UNDEFINED] = share
        if self.horizon is not None:
            columns["P(not reached)"] = (low < high).mean(axis=0)
        return columns

    def _median(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The median, where the draws that are only bounded can hardly move it."""
        first, least, third = np.nanquantile(low, [0.25, 0.5, 0.75], axis=0, method="lower")
        most = np.nanquantile(high, 0.5, axis=0, method="lower")
        close = np.isfinite(third - first) & (most - least <= 0.05 * (third - first))
        return np.where(close | (least == most) | (self.null is None), most, np.nan)

    def _contrast(
        self, kind: str, sign: str, null: float, group: Hashable, reference: Hashable
    ) -> Self:
        if self.null is not None and null > self.null:
            raise ValueError("A ratio of differences can change its sign. Take their difference.")
        across = self.null is not None
        others, bases, labels = pair_groups(self.groups, sign, group, reference, across)
        link = "between groups of the" if across else "in"
        grid = self.grid and self.grid[others]
        outside = self.extrapolated
        return replace(
            self,
            name=f"{self.name}_{kind}",
            title=f"{kind.capitalize()} {link} {self.title[0].lower()}{self.title[1:]}",
            groups=labels,
            source=partial(_combine, self.source, null, others, bases),
            skewed=self.skewed or bool(null),
            null=null,
            extrapolated=None if outside is None else np.maximum(outside[others], outside[bases]),
            grid=grid,
        ).settled()

    def _shown(self) -> list[Shown]:
        shown = replace(self, groups=self.groups[:_PRINTED_GROUPS])
        centre = "posterior median" if self.skewed else "posterior mean"
        if self.source(np.arange(1)).mode is not None:
            centre = "value at the mode"
        table, (_, groups, points) = shown.summary(), self._sizes.values()
        lines = [self.title, f"The {centre} and 95% interval", table[:_MOST_ROWS]]
        if (count := len(lines[-1])) < groups * points:
            lines.append(f"The first {count} of {groups * points:,}. See summary().")
        if self.horizon is not None and table["P(not reached)"].any():
            own = "" if self.extrapolated is not None else " or the group's follow-up"
            limit = f"{self.horizon:g}{own}"
            lines.append(f"Not reached means later than {limit}, and gives inf or NaN.")
        return lines


def _span(interval: pd.Interval) -> str:
    return f"({interval.left:g}, {interval.right:g}]"


def _pick(source: Callable[[np.ndarray], Block], picks: np.ndarray, some: np.ndarray) -> Block:
    low, high, _ = source(some)
    picked = low[picks]
    return Block(picked, picked if high is low else high[picks], None)


def _combine(
    source: Callable[[np.ndarray], Block],
    null: float,
    others: np.ndarray,
    bases: np.ndarray,
    some: np.ndarray,
) -> Block:
    operation = np.divide if null else np.subtract
    distinct, inverse = np.unique(bases[some], return_inverse=True)
    one, base = source(others[some]), source(distinct).take(inverse)
    with np.errstate(all="ignore"):
        low = operation(one.low, base.high)
        high = low if one.low is one.high else operation(one.high, base.low)
        if one.mode is None or base.mode is None:
            return Block(low, high, None)
        known = np.isfinite(one.mode) & np.isfinite(base.mode)
        return Block(low, high, np.where(known, operation(one.mode, base.mode), np.nan))
