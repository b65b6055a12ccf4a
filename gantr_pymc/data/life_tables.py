"""Background mortality: a known hazard h* that follows each subject's age and calendar year."""

from typing import Any

import numpy as np
import pandas as pd

from gantr_pymc.backend.jit import compiled
from gantr_pymc.data.columns import Frame, as_frame, as_numbers, empty_rows, read_columns, select
from gantr_pymc.data.labels import as_categories, find_levels
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.times import per_year
from gantr_pymc.guards.limits import MAX_NUMBERS, refuse_over
from gantr_pymc.guards.messages import refuse_rows

_RATES = ("hazard", "probability")
#: Nobody is older than this.
OLDEST = 125
# Over so many years from a table's own, a year is more likely a slip than a real one.
_FARTHEST_YEAR = 60
# A table that ends younger, or so many years before follow-up does, gets a note.
_OLD, _LATE_YEARS = 85, 20
# No country's yearly hazard at 80 is below this, and with Gompertz's slope none at 50 to 80.
_LEAST_AT_80, _GOMPERTZ_SLOPE = 0.012, 0.1
# Above this, a yearly hazard is more likely a rate per 1,000. It also stands for certain death.
_MOST_HAZARD = 5.0


class LifeTable:
    """A population's mortality, for ``background=``.

    Each row holds from its age and year until the next in the table. Past the last age or outside
    the table's years, the nearest holds.

    Parameters
    ----------
    table : DataFrame
        Has ``age`` in years, and either the yearly ``hazard`` or the yearly ``probability`` of
        death. It may have ``year``, and other columns such as ``sex``, all of which the data must
        have too. Their ``age`` and ``year`` are those at time zero, and ``year`` may hold dates.
        With ``time`` in place of ``age``, the hazard goes by the time since zero alone.
    time_unit : {"years", "months", "weeks", "days"}
        The unit of the data's times.

    Examples
    --------
    >>> table = pd.DataFrame({"age": [0, 50, 70, 90], "hazard": [0.001, 0.01, 0.05, 0.25]})
    >>> gantr.LifeTable(table, time_unit="days")
    LifeTable(ages 0 to 90, for times in days)
    """

    def __init__(self, table: Frame, time_unit: str | None) -> None:
        frame = as_frame(table)
        frame = frame[~empty_rows(frame)]
        self.time_unit, self._clock = time_unit, "time" if "time" in frame else "age"
        rate = [name for name in _RATES if name in frame]
        if len(rate) != 1 or self._clock not in frame or not len(frame):
            raise ValueError(
                "A life table has rows with 'age', and either the yearly 'hazard' or the yearly "
                f"'probability' of death. This one has the columns {[*frame]}."
            )
        self._per_year = 1.0 if time_unit is None and "time" in frame else per_year(time_unit)
        self.table = read_columns(select(frame, frame.columns), "A life table has no gaps.")
        others = self.table.drop(columns=[self._clock, "year", *rate], errors="ignore")
        if extra := [k for k, x in others.items() if x.dtype.kind == "f" and (x % 1).any()]:
            raise ValueError(f"The life table would be matched on {extra}. Drop those columns.")
        self._levels = {str(name): find_levels(column) for name, column in others.items()}
        self._lay_out(self._read_hazards(rate[0]))

    def _read_hazards(self, name: str) -> np.ndarray:
        values, index = as_numbers(self.table[name]).to_numpy(), self.table.index
        most = {"probability": 1, "hazard": _MOST_HAZARD if self._clock == "age" else np.inf}[name]
        mend = "Give it for one person and one year, and not for 1,000 or as a percentage."
        refuse_rows((values < 0) | (values > most), index, f"{name!r} is not 0 to {most:g}", mend)
        if name == "probability":
            values = -np.log1p(-np.minimum(values, -np.expm1(-_MOST_HAZARD)))
        ages = as_numbers(self.table[self._clock]).to_numpy()
        if name == "probability" and np.diff(np.unique(ages)).max(initial=0) > 1:
            raise ValueError(
                "In a table of age bands, a probability may be for one year or for the whole band. "
                "Give its yearly death rate, mx, as 'hazard' instead."
            )
        if self._clock == "age":
            refuse_rows(ages > OLDEST, index, f"'age' is over {OLDEST}", "Give it in years.")
            age = ages[ages <= 80].max(initial=0)
            least = _LEAST_AT_80 * np.exp(_GOMPERTZ_SLOPE * (age - 80))
            if age >= 50 and (found := values[ages == age].max()) < least:
                raise ValueError(
                    f"The table's hazard at age {age:g} is {found:.2g}, which is too low for a "
                    "year. Give yearly values: multiply daily ones by 365.25."
                )
        return values

    def _lay_out(self, hazards: np.ndarray) -> None:
        """The hazards as an array (group, age, year)."""
        group, ages, years = self._read(self.table).T
        (self._ages, age), (self._years, year) = (
            np.unique(each, return_inverse=True) for each in (ages, years)
        )
        shape = int(np.prod([*map(len, self._levels.values())])), len(self._ages), len(self._years)
        refuse_over(
            int(np.prod(shape)), MAX_NUMBERS, "cells in the life table", "Drop some columns."
        )
        cells = pd.Index(np.ravel_multi_index((group.astype(int), age, year), shape))
        mend = "Keep one row for each, or add the column that tells them apart."
        refuse_rows(cells.duplicated(), self.table.index, "The life table repeats itself", mend)
        if len(cells) < np.prod(shape):
            raise ValueError(
                f"The life table has {len(cells):,} of the {np.prod(shape):,} combinations of "
                f"{[self._clock, *(x for x in self.inputs if x != 'age')]}. Fill in the others, or "
                "drop any column that is not to be matched."
            )
        self._hazards = hazards[cells.argsort()].reshape(shape)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the data must have."""
        return tuple(str(x) for x in self.table if x not in ("time", *_RATES))

    def _read(self, plain: pd.DataFrame) -> np.ndarray:
        found = np.zeros((len(plain), 3))
        for name, levels in self._levels.items():
            found[:, 0] = found[:, 0] * len(levels) + as_categories(plain[name], levels).cat.codes
        if self._clock in plain:
            found[:, 1] = as_numbers(plain[self._clock])
        if "year" in plain and (years := plain["year"]).dtype.kind == "M":
            found[:, 2] = years.dt.year + (years.dt.day_of_year - 1) / (365 + years.dt.is_leap_year)
        elif "year" in plain:
            found[:, 2] = as_numbers(plain["year"])
        return found

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's group in the table, and its age and year at time zero: (row, 3)."""
        plain = read_columns(select(frame, self.inputs), "The life table needs it.")
        found = self._read(plain)
        _, ages, years = found.T
        mend = "Give the age in years at time zero."
        refuse_rows((ages < 0) | (ages > OLDEST), frame.index, f"'age' is not 0 to {OLDEST}", mend)
        if self._clock == "age":
            first = self._ages[0]
            fault = f"'age' is below the life table's first, {first:g},"
            refuse_rows(ages < first, frame.index, fault, f"{mend} Or extend the table.")
        # On the scale of age, time zero is a birth, which may be a life before the table starts.
        earliest = self._years[0] - _FARTHEST_YEAR - OLDEST * (ages == 0)
        far = (years < earliest) | (years > self._years[-1] + _FARTHEST_YEAR)
        mend = "Give the calendar year in four digits, or a date."
        refuse_rows(far, frame.index, "'year' is far outside the life table's", mend)
        return found

    def advanced(self, demography: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The same rows at their own later times."""
        return demography + np.outer(times / self._per_year, [0, 1, 1])

    def refuse_other_units(self, demography: np.ndarray, outcome: Outcome, index: pd.Index) -> None:
        """Refuse training rows whose times cannot be in `time_unit`."""
        if self.time_unit is None:
            return
        if outcome.time_unit not in (None, self.time_unit):
            raise ValueError(
                f"The life table is for times in {self.time_unit}, but {outcome.label!r} is in "
                f"{outcome.time_unit}. Change time_unit=, or the name of that column."
            )
        refuse_rows(
            demography[:, 1] + outcome.time / self._per_year > OLDEST,
            index,
            f"With times in {self.time_unit}, a subject lives past {OLDEST}",
            "Correct time_unit=. If the times are ages, then 'age' at time zero is 0.",
        )

    def notes(self, demography: np.ndarray, outcome: Outcome) -> tuple[str, ...]:
        """Where the rule that the nearest row holds is likely to mislead."""
        found, year = [], np.median(self.advanced(demography, outcome.time)[:, 2])
        if self._clock == "age" and self._ages[-1] < _OLD:
            found.append(
                f"The life table ends at age {self._ages[-1]:g}, whose hazard then holds for ever. "
                "That overstates survival in old age."
            )
        if year > self._years[-1] + _LATE_YEARS:
            found.append(
                f"Follow-up typically ends in {year:.0f}, long after the life table does. 'year' "
                "must be that at time zero, which is the birth if the times are ages."
            )
        return tuple(found)

    def cumulative(self, demography: np.ndarray, times: np.ndarray) -> np.ndarray:
        """H*(t) from time zero, (row, time), at the same times for all or at (row, time)."""
        years = np.atleast_2d(times).clip(0) / self._per_year
        order = years.argsort(axis=1)
        table = self._hazards, self._ages, self._years
        return _integrate(*table, np.array(demography, order="C"), years, order)

    def hazard(self, demography: np.ndarray, times: np.ndarray) -> np.ndarray:
        """h* just before each row's own time, per unit of the data's."""
        group, ages, years = self.advanced(demography, times).T
        age, year = self._ages.searchsorted(ages) - 1, self._years.searchsorted(years) - 1
        return self._hazards[group.astype(int), age.clip(0), year.clip(0)] / self._per_year

    @property
    def lifetime(self) -> float:
        """A time by which next to nobody is left."""
        if self._clock == "age":
            return OLDEST * self._per_year
        return (self._ages[-1] + 12 / max(self._hazards[:, -1].min(), 1e-300)) * self._per_year

    def __repr__(self) -> str:
        parts: list[Any] = [f"{self._clock}s {self._ages[0]:g} to {self._ages[-1]:g}"]
        parts += ["year" in self.table and f"years {self._years[0]:g} to {self._years[-1]:g}"]
        parts += [self._levels and f"by {' and '.join(self._levels)}"]
        parts += [self.time_unit and f"for times in {self.time_unit}"]
        return f"LifeTable({', '.join(filter(None, parts))})"


def read_background(given: LifeTable | Frame) -> LifeTable:
    """A life table, or a frame of ``time`` and ``hazard`` in the data's own unit."""
    if isinstance(given, LifeTable):
        return given
    if not {"time", "hazard"} <= {*as_frame(given).columns}:
        raise ValueError(
            'background= takes gantr.LifeTable(table, time_unit="years"), or a frame of '
            "'time' and 'hazard'."
        )
    return LifeTable(given, None)


@compiled
def _integrate(
    hazards: np.ndarray,
    ages: np.ndarray,
    years: np.ndarray,
    demography: np.ndarray,
    times: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Follow each row along its diagonal of the Lexis diagram, from one cell to the next."""
    found = np.empty((len(demography), times.shape[1]))
    for row in range(len(demography)):
        group, age, year = int(demography[row, 0]), demography[row, 1], demography[row, 2]
        own, i, j, now, total = min(row, len(times) - 1), 0, 0, 0.0, 0.0
        for at in order[own]:
            while True:
                older = ages[i + 1] - age if i + 1 < len(ages) else np.inf
                later = years[j + 1] - year if j + 1 < len(years) else np.inf
                end = max(min(older, later, times[own, at]), now)
                total, now = total + hazards[group, i, j] * (end - now), end
                if older <= now:
                    i += 1
                elif later <= now:
                    j += 1
                else:
                    break
            found[row, at] = total
    return found
