"""Codes in an outcome that would be read as something else: censoring as an event, 9999 as a time.

Each is refused, with its mend. Where a value could well be meant as it is read, it gets a warning.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.labels import refuse_lookalikes
from gantr_pymc.guards.messages import listing, refuse_rows, suggestion, warn

_NAMED = r"(^|[ _.]|^is)({})($|[ _.\d])"
# Names of columns in which 1 means no event, and of those in which custom goes both ways.
_NO_EVENT_FLAG = re.compile(_NAMED.format("cnsr|censored|alive|living|survived"), re.I)
_EITHER_FLAG = re.compile(_NAMED.format("cens|censor|censoring"), re.I)
_CDISC_FLAG = re.compile(_NAMED.format("cnsr"), re.I)

_MISSING = r"[\W_]*|\.[a-z]|#?n[/.]?a|nan|<na>|null|missing|#[a-z/0]+[!?]"
_NO_EVENT = r"(\d\W*)?((still )?(alive|living)|(.*\W)?cens(or\w*)?(\W.*)?|no.?event|event.?free)"
_DOUBTFUL = (
    r"0|no|none|ongoing|unknown|unk|-?9{2,}|-9|lost|ltfu?|los[st].to.f.*|end.of.(study|follow).*"
    r"|(?!.*discharg).*\balive\b.*"
)
_NUMBER, _ZERO = r"-?\d+(\.\d+)?", r"-?[0o]+([.,]0+)?"
# Signs are spared, since they tell ER+ from ER-.
_STRAY = r"^[^\w+-]+|[^\w+-]+$"
# A stand-in for "never" lies so many times beyond the other times. Less will do if it is all
# nines, or ends intervals that began at several visits.
_FAR, _FAR_NINES = 10, 2


def may_be_reversed(name: str) -> bool:
    """Whether 1 may mean censored in a column of this name."""
    return bool(_NO_EVENT_FLAG.search(name) or _EITHER_FLAG.search(name))


def refuse_reversed_flag(name: str, call: str) -> None:
    """Check the name of a column of 0 and 1. ``call`` is the left side up to its last bracket."""
    mend = f"If it means censored, write {call} == 0). If it means the event, write {call} == 1)."
    if _NO_EVENT_FLAG.search(name):
        raise ValueError(f"In a column called {name!r}, 1 nearly always means no event. {mend}")
    if _EITHER_FLAG.search(name):
        warn(f"In {name!r}, 1 is read as an event. {mend}")


def refuse_false_causes(status: pd.Series, censored: Sequence[str], declared: Collection) -> None:
    """Check the labels of a status against the codes for censoring.

    ``declared`` are the categories of the user's column, which are spelt right even if unused.
    """
    name, values = str(status.name), pd.Series(status.cat.categories, dtype=object)
    causes = values[~values.isin(censored)]
    listed = f"Its values are {listing(values, 20)}."
    if "0" in censored and _CDISC_FLAG.search(name):
        raise ValueError(
            f"In {name!r}, 0 is by custom the event, and the rest are reasons for censoring. "
            f"Write Surv(time, {name} == 0). If 0 does mean censored, rename the column."
        )
    if absent := [code for code in censored if code not in {*values, *declared}]:
        raise ValueError(
            f"{name!r} is never {absent[0]!r}.{suggestion(absent[0], causes)} {listed} Name those "
            "that mean censored. If nobody is censored, write censored=None."
        )
    refuse_lookalikes(status)

    def refuse(faulty: pd.Series, fault: str, mend: str) -> None:
        fault = f"{name!r} has {listing(causes[faulty])}, {fault},"
        refuse_rows(status.isin(causes[faulty]), status.index, fault, mend)

    plain = causes.str.strip().str.casefold()
    refuse(
        plain.str.fullmatch(_MISSING),
        "which looks like a missing value",
        "Every row needs its status. If it means censored, list it in censored=.",
    )
    bare = values.str.replace(_STRAY, "", regex=True).str.casefold()
    twins = bare.duplicated(keep=False) & (bare != values.str.casefold())
    refuse(twins[causes.index], "which is another value but for stray characters", "Correct it.")
    mend = "If it means censored, list it in censored=. If it is a cause, rename it."
    no_event = plain.str.fullmatch(_NO_EVENT) | (plain.str.fullmatch(_ZERO) & ("0" in censored))
    if censored:
        refuse(no_event, "which looks like censoring", mend)
    numbers = values.str.fullmatch(_NUMBER)
    stray = ~numbers[causes.index] & (numbers.sum() > len(values) / 2)
    if (doubtful := no_event | stray | plain.str.fullmatch(_DOUBTFUL)).any():
        warn(f"In {name!r}, {listing(causes[doubtful])} is taken for a cause. {mend}")
    elif "0" in censored and _NO_EVENT_FLAG.search(name):
        warn(f"In {name!r}, 0 is read as censored. If it is the event, write Surv(t, {name} == 0).")


def refuse_endless_times(column: pd.Series, times: NDArray, lower: NDArray | None) -> None:
    """Refuse a number that stands for "never" among exits, or among the upper ends of intervals."""
    every = np.unique(times if lower is None else np.append(times, lower))
    every = every[np.isfinite(every) & (every > 0)]
    if len(every) < 2:
        return
    nines = re.fullmatch(r"9{2,}(\.9+)?", f"{every[-1]:.15g}")
    leaps = every[1:] / _FAR > every[:-1]
    last_leap = every[-1] / every[-2]
    if lower is None:
        far = (times == every[-1]) & bool(nines and last_leap > 2 * _FAR_NINES)
        mend = "Give the time at which follow-up really ended."
    else:
        starts = len(np.unique(lower[times == every[-1]]))
        leaps[-1] |= sum([bool(nines), last_leap > _FAR_NINES, starts > 2]) > 1
        # Somebody is nearly always seen free of the event at the last real visit.
        leaps &= every[1:] > np.nanmax(lower, initial=0)
        far = times >= every[1:][leaps].min(initial=np.inf)
        mend = "If it means that there was no event, leave the bound empty."
    fault = f"{column.name!r} is {listing(np.unique(times[far]), 3)}, far beyond every other time,"
    refuse_rows(far, column.index, fault, mend)
