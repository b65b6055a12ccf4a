"""Codes in an outcome that would be read as something else: censoring as an event, 9999 as a time.

Each is refused, with its fix. Where a value could well be meant as it is read, it gets a warning.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gantr_pymc.data.labels import refuse_lookalikes, without_markup
from gantr_pymc.guards.messages import listing, refuse_rows, suggestion, warn

# These patterns apply to `_words`. The first two are names of columns in which 1 means no event,
# and of those in which custom goes both ways.
_NO_EVENT_FLAG = r"cnsr|(?<!un)(?<!not )(?<!death )censored\b|\b(is)?(alive|living|survived)\b"
_EITHER_FLAG = r"\b(is)?(cens|censor|censoring)\b"
_MISSING = r"|n ?a|na[nt]|null|missing( value| data)?|not (available|reported|recorded|applicable)"
_NO_EVENT = r"(\d )?((still )?(alive|living)|(?!.*death).*\bcens(or\w*)?\b.*|no events?|event free)"
_DOUBTFUL = (
    r"0|no|none|ongoing|unk|unknown( status)?|not known|lost|ltfu?|los[st] (to|of) f.*"
    r"|end of (study|follow).*|study end|completed( study)?|(?!.*discharg).*\balive\b.*"
)
_NUMBER, _ZERO, _SURVEY_CODE = r"-?\d+(\.\d+)?", r"-?[0oO]+([.,]0+)?", r"-.*|9+[78]?|77+|88+"
_ERROR_CELL = r"\.[a-z]|#.*[!?]"
# Signs are spared, since they tell ER+ from ER-.
_STRAY = r"^[^\w+-]+|[^\w+-]+$"
# A stand-in for "never" lies so many times beyond the other times: by itself, or with other signs,
# such as so many rows that have it. Lower limits catch more stand-ins, and refuse more real times.
_FAR, _FAR_ENOUGH, _FEWEST_FAR = 10, 2, 3


def may_be_reversed(name: str) -> bool:
    """Whether 1 may mean censored in a column of this name."""
    return bool(re.search(f"{_NO_EVENT_FLAG}|{_EITHER_FLAG}", _words(name)))


def refuse_reversed_flag(name: str, call: str) -> None:
    """Check the name of a column of 0 and 1. ``call`` is the left side up to its last bracket."""
    mend = f"If it means censored, write {call} == 0). If it means the event, write {call} == 1)."
    if re.search(_NO_EVENT_FLAG, _words(name)):
        raise ValueError(f"In a column called {name!r}, 1 nearly always means no event. {mend}")
    if may_be_reversed(name):
        warn(f"In {name!r}, 1 is read as an event. {mend}")


def refuse_false_causes(status: pd.Series, censored: Sequence[str], declared: Collection) -> None:
    """Check the labels of a status against the codes for censoring.

    ``declared`` are the categories of the user's column, which are spelt right even if unused.
    """
    name, values = str(status.name), [*status.cat.categories]
    causes = [each for each in values if each not in censored]
    reversed_ = f"If 0 is the event, write Surv(time, {name} == 0)."
    if "0" in censored and "cnsr" in name.lower():
        raise ValueError(
            f"In {name!r}, 0 is by custom the event, and the rest are reasons for censoring. "
            f"{reversed_} If it does mean censored, rename the column."
        )
    if absent := [code for code in censored if code not in {*values, *declared}]:
        raise ValueError(
            f"{name!r} is never {absent[0]!r}.{suggestion(absent[0], causes)} Its values are "
            f"{listing(values, 20)}. Name those that mean censored. If nobody is, write "
            "censored=None."
        )
    refuse_lookalikes(status)
    refuse_false_events(status, causes, "list it in censored=")
    if "0" in censored and re.search(_NO_EVENT_FLAG, _words(name)):
        warn(f"In {name!r}, 0 is read as censored. {reversed_}")


def refuse_false_events(status: pd.Series, events: Sequence[str], how: str) -> None:
    """Check those labels that are ``events`` only because nothing says that they are not.

    ``how`` is the way to make one count as censored.
    """
    values = [*status.cat.categories]
    mend = f"If it means censored, {how}. If it is an event, rename it."

    def refuse(faulty: list[str], fault: str, mend: str) -> None:
        fault = f"{status.name!r} has {listing(faulty)}, which {fault},"
        refuse_rows(status.isin(faulty), status.index, fault, mend)

    def matching(pattern: str) -> list[str]:
        return [each for each in events if re.fullmatch(pattern, _words(each))]

    missing = matching(_MISSING) + [x for x in events if re.fullmatch(_ERROR_CELL, x)]
    refuse(missing, "looks like a missing value", f"Every row needs its status. {mend}")
    twins = [x for x in events if x != re.sub(_STRAY, "", without_markup(x)) in values]
    refuse(twins, "is another value but for stray characters", "Correct it.")
    zeros = [x for x in events if re.fullmatch(_ZERO, x) and "0" in {*values} - {*events}]
    no_event = matching(_NO_EVENT) + zeros
    if len(events) < len(values):
        refuse(no_event, "looks like censoring", mend)

    numbers = {x: float(x) for x in values if re.fullmatch(_NUMBER, x)}
    mostly_numbers = len(numbers) > len(values) / 2

    def is_odd(label: str) -> bool:
        """Whether it is text among numbers, or a code such as 99 that follows no other."""
        if label not in numbers:
            return mostly_numbers
        follows = numbers[label] - 1 in numbers.values()
        return bool(re.fullmatch(_SURVEY_CODE, label)) and not follows

    if doubtful := dict.fromkeys([*no_event, *filter(is_odd, events), *matching(_DOUBTFUL)]):
        warn(f"In {status.name!r}, {listing(doubtful)} is taken for an event. {mend}")


def refuse_endless_times(written: pd.Series, times: NDArray, lower: NDArray | None) -> None:
    """Refuse a number that stands for "never" among exits, or among the upper ends of intervals.

    ``written`` has the ``times`` as the data hold them, before any change of unit.
    """
    every = np.unique(times if lower is None else np.append(times, lower))
    every = every[np.isfinite(every) & (every > 0)]
    if len(every) < 2:
        return
    ratios, last = every[1:] / every[:-1], times == every[-1]
    # The largest may be a lower bound, and then no row has it.
    nines = re.fullmatch(r"(9{2,})(\.9+|\.0)?", str(next(iter(written[last].to_numpy()), "")))
    if lower is None:
        far = last & bool(nines and ratios[-1] > _FAR_ENOUGH**2)
        mend = "Give the time at which follow-up really ended."
    else:
        # Where some stand for "never", none is open, and they lie beyond every lower bound.
        none_open, beyond = not np.isnan(times).any(), every[1:] > np.nanmax(lower, initial=0)
        counts = len(times) - np.sort(times).searchsorted(every[1:])
        leaps = ratios > np.where(none_open & (counts >= _FEWEST_FAR), _FAR_ENOUGH, _FAR)
        if nines:
            least = 1.3 if nines[1] == "99" else 1  # 99 is often a real time
            leaps[-1] |= ratios[-1] > (least if none_open else _FAR_ENOUGH)
        far = times >= every[1:][leaps & beyond].min(initial=np.inf)
        mend = "If it means that there was no event, leave the bound empty."
    fault = f"{written.name!r} is {listing(written[far].unique(), 3)}, beyond every other time,"
    refuse_rows(far, written.index, fault, f"{mend} If it is a real time, wrap that part in I().")


def _words(text: str) -> str:
    """Lower-case words, however they were joined: ``OS_Censored1`` gives "os censored 1"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text)
    return " ".join(re.findall(r"[^\W_]+", parted.casefold()))
