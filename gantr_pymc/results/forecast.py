"""The events that are still to come in a running trial.

In each posterior draw, every subject who is still followed gets an event time given survival so
far, and every further recruit gets one from its entry. An event counts unless dropout comes first.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gantr_pymc.core.posterior import Posterior
from gantr_pymc.data import Sample
from gantr_pymc.data.columns import per_row
from gantr_pymc.data.times import per_year
from gantr_pymc.guards.limits import MAX_ROWS, read_count, refuse_large
from gantr_pymc.guards.messages import listing, refuse_rows
from gantr_pymc.outcomes.grids import FARTHEST
from gantr_pymc.plots.display import Displayed, Shown
from gantr_pymc.results.enrolment import Enrolment
from gantr_pymc.results.estimand.cohorts import systematic_picks
from gantr_pymc.results.estimand.estimand import Block, Estimand
from gantr_pymc.results.estimand.replicates import event_times, why_not_replicated

_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Displayed):
    """Simulated futures of a trial, in time since its data were cut. `Fit.forecast` makes one.

    Attributes
    ----------
    waits : ndarray, (draws, subject)
        In each future, the times of the further events in order, and then infinity.
    """

    waits: np.ndarray
    _sample: Sample
    _whom: str
    _cut: pd.Timestamp | None
    _time_unit: str | None

    def events(self, times: Any) -> Estimand:
        """The number of further events by each time since the cut, or by each date."""
        given = pd.Index(np.atleast_1d(times))
        if given.inferred_type in ("string", "date", "datetime", "datetime64"):
            times = (_read_dates(given) - self._origin) / self._unit
        times = self._sample.outcome.query(times, extrapolate=True)
        counts = np.array([each.searchsorted(times, "right") for each in self.waits], float)[
            :, None
        ]
        groups, points = pd.Index(["All"], name="group"), pd.Index(times, name="time")
        return self._estimand("events", "Further events", groups, points, counts, counts)

    def time_of(self, number: ArrayLike, *, total: bool = False) -> Estimand:
        """The time from the cut to the n-th further event, or with ``total`` the n-th in all."""
        seen = total * self._sample.outcome.events
        limits = seen + 1, seen + self.waits.shape[1]
        numbers = [read_count("number", x, *limits) for x in np.atleast_1d(number).tolist()]
        horizon = FARTHEST * self._sample.outcome.end
        high = self.waits[:, np.array(numbers) - seen - 1, None]
        title = f"Time to that number of {'events in all' if total else 'further events'}"
        groups, low = pd.Index(numbers, name="event"), np.minimum(high, horizon)
        found = self._estimand("wait", title, groups, None, low, high)
        return replace(found, skewed=True, horizon=horizon)

    def date_of(
        self, number: ArrayLike, prob: float = 0.95, *, total: bool = False
    ) -> pd.DataFrame:
        """`time_of` as the median date and its interval. NaT means that it may never come."""
        table = self.time_of(number, total=total).summary(prob)
        times = table[["estimate", "lower", "upper"]]
        times = times.where(times < pd.Timedelta.max / self._unit)
        dates = times.apply(lambda each: (self._origin + each * self._unit).dt.floor("D"))
        return dates.join(table["P(not reached)"])

    @property
    def _origin(self) -> pd.Timestamp:
        if self._cut is None:
            raise ValueError("For dates, give forecast the date of the data as cut=.")
        return self._cut

    @property
    def _unit(self) -> pd.Timedelta:
        return pd.Timedelta(days=per_year("days") / self._sample.year(self._time_unit))

    def _estimand(
        self, name: str, title: str, groups: pd.Index, points: Any, low: Any, high: Any
    ) -> Estimand:
        label, shape = f"{self._sample.outcome.label} since the cut", (1, len(self.waits))
        about = name, f"{title}, {self._whom}", groups, points, label, shape, -1
        return Estimand(*about, Block(low, high, None).take)

    def _shown(self) -> list[Shown]:
        return [f"A forecast {self._whom}. Ask it for events(), time_of() or date_of()."]


def make_forecast(
    posterior: Posterior,
    ongoing: str | ArrayLike | None,
    plan: tuple[int, ArrayLike | None, float],
    calendar: tuple[Any, str | None],
    seed: int,
) -> Forecast:
    """The futures of `Fit.forecast`, given its recruits, accrual and dropout, and its dates."""
    whole, (recruits, accrual, dropout), (cut, unit) = posterior.model.sample, plan, calendar
    if reason := why_not_replicated(whole):
        raise ValueError(f"forecast takes one event a subject, at a known time. {reason}")
    if (read_count("recruits", recruits, 0, MAX_ROWS) > 0) != (accrual is not None):
        raise ValueError("recruits= and accrual= go together: how many will join, and when.")
    enrolment = Enrolment.read(whole.outcome, recruits, 0 if accrual is None else accrual, dropout)
    rng, sample = np.random.default_rng([seed, 4]), whole.subjects
    followed = np.flatnonzero(_read_ongoing(whole, ongoing))
    followed = followed.repeat(sample.outcome.counts[followed])
    if not len(followed) + recruits:
        raise ValueError("Nobody is still followed, and nobody will join.")
    refuse_large("Forecast for fewer.", draws=3 * _DRAWS, subjects=len(followed) + recruits)

    # The recruits are like the subjects so far: a systematic sample along their covariates.
    order = np.lexsort(sample.rows.identity().T[::-1])
    joining = order[systematic_picks(sample.outcome.counts[order], recruits)]
    subjects = sample.subset(np.append(followed, joining))
    lived = np.append(sample.outcome.time[followed], sample.outcome.entry[joining])
    subjects = replace(subjects, outcome=replace(subjects.outcome, entry=lived))

    waits = event_times(posterior, subjects, _DRAWS, rng) - lived
    never = waits + lived >= whole.outcome.end + FARTHEST * (
        whole.outcome.end - whole.outcome.origin
    )
    waits[never | (waits > enrolment.dropouts(rng, waits.shape))] = np.inf
    waits[:, len(followed) :] += enrolment.entries(rng, len(waits))
    whom = f"from {len(followed):,} subjects who are still followed"
    whom += f" and {recruits:,} recruits" if recruits else ""
    cut = None if cut is None else _read_dates([cut])[0]
    return Forecast(np.sort(waits), whole, whom, cut, unit)


def _read_dates(given: Any) -> pd.DatetimeIndex:
    """Text must have the year first, since 01/06/2027 could be in January or in June."""
    dates = pd.to_datetime(pd.Index(given, dtype=object), format="ISO8601", errors="coerce")
    if dates.hasnans:
        raise ValueError(f'Give dates, or text such as "2027-06-01", not {listing(given)}.')
    return dates.tz_localize(None)


def _read_ongoing(sample: Sample, ongoing: str | ArrayLike | None) -> np.ndarray:
    """For each subject, whether it is free of the event and still in the trial."""
    free = ~sample.subjects.outcome.event
    if ongoing is None:
        return free
    flags, mend = per_row("ongoing", ongoing, sample.frame), "Give true or false, or 1 or 0."
    refuse_rows(~flags.isin([0, 1, True, False]), flags.index, "'ongoing' is not a flag", mend)
    return free & (np.bincount(sample.outcome.owner, flags.to_numpy(bool)) > 0)
