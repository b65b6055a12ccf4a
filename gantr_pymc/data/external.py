"""Counts of survivors from outside the study, and an expert's interval as such counts.

Of n at risk at ``start``, r survive to ``stop``. That is binomial in S(stop) / S(start), as are r
rows that enter at the start and are censored at the stop, and n - r with an event in between.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.special import logit

from gantr_pymc.data.columns import Frame, as_frame, as_numbers, empty_rows, read_columns, select
from gantr_pymc.data.outcome import Outcome
from gantr_pymc.data.random_effects import AVERAGED
from gantr_pymc.data.sample import Sample
from gantr_pymc.data.weights import discounted
from gantr_pymc.guards.limits import check_prob
from gantr_pymc.guards.messages import refuse_rows

COLUMNS = ("start", "stop", "at_risk", "survived")
# Counts that reach this many lengths of follow-up are far more likely in another unit.
_FARTHEST = 100


def read_counts(sample: Sample, counts: Frame) -> Sample:
    """The argument ``external``, as weighted rows under the sample's design."""
    frame, design = as_frame(counts), sample.design
    frame = frame[~empty_rows(frame)]
    if clashes := [name for name in COLUMNS if name in design.inputs]:
        raise ValueError(f"The counts have a column {clashes[0]!r}. Rename that covariate.")
    plain = read_columns(select(frame, COLUMNS), "Fill it in, or leave the row out.")
    if not len(plain):
        raise ValueError("The counts have no rows.")
    *_, at_risk, survived = (as_numbers(plain[name]).to_numpy() for name in COLUMNS)
    start, stop = (sample.outcome.query(plain[x], extrapolate=True) for x in COLUMNS[:2])
    far = sample.outcome.end * _FARTHEST
    for faulty, fault, mend in (
        (stop <= start, "'stop' is not after 'start'", "Each row is a span of time."),
        (stop > far, f"'stop' is beyond {far:g}", "Give times in the unit of the data."),
        (start < sample.outcome.origin, "'start' is before the first entry", "Leave it out."),
        (survived < 0, "'survived' is negative", "Give zero or more."),
        (survived > at_risk, "More survived than were at risk", "Correct those counts."),
    ):
        refuse_rows(faulty, frame.index, fault, mend)
    if (at_risk > 1).any() and (survived <= 1).all() and (survived % 1 > 0).all():
        raise ValueError("'survived' holds shares. Give the numbers of those who survived.")
    if not at_risk.any():
        raise ValueError("Nobody is at risk in these counts.")

    # A registry is no centre of the study's, so it stands for a typical one.
    groups = {x for each in design.random_effects for x in each.columns} - {*frame.columns}
    rows = design.encode(frame.assign(**dict.fromkeys(groups, AVERAGED)))
    sizes, both = np.append(survived, at_risk - survived), np.tile(np.arange(len(frame)), 2)
    died, counts = np.arange(len(both)) >= len(frame), np.ceil(sizes).astype(np.int64)
    lower = np.append(stop, start)
    outcome = Outcome(stop[both], died, start[both], counts, kind="Interval", lower=lower)
    outcome = discounted(outcome, sizes / counts.clip(1))
    found = replace(sample, frame=frame.iloc[both], outcome=outcome, rows=rows[both], id=None)
    return replace(found, outside={}).subset(sizes > 0)


def expert(
    time: float,
    interval: tuple[float, float],
    *,
    given: float = 0,
    prob: float = 0.95,
    **covariates: Any,
) -> pd.DataFrame:
    """An expert's interval for a survival probability, as a row of counts for ``external=``.

    The interval is matched by a Beta(a, b) distribution, which says as much as a survivors among
    a + b people. Join it to other counts with ``pd.concat``.

    Parameters
    ----------
    time : float
    interval : (float, float)
        Where the chance of surviving to that time lies, with probability ``prob``.
    given : float
        The chance is that of someone who is alive at this time.
    prob : float
    **covariates
        Whom it is about, as in ``arm="control"``.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> gantr.expert(20, (0.05, 0.15), arm="control").round(1)
       start  stop  at_risk  survived      arm
    0      0    20    128.1      12.0  control
    """
    check_prob(prob)
    if np.shape(interval) != (2,) or not 0 < interval[0] < interval[1] < 1:
        raise ValueError(f"interval must rise, from above 0 to below 1, not {interval}.")
    tails, ends = (1 + np.array([-prob, prob])) / 2, logit(interval)
    # On the log odds scale a Beta is nearly normal, with variance 1 / a + 1 / b.
    variance = (np.ptp(ends) / np.ptp(stats.norm.ppf(tails))) ** 2
    guess = np.logaddexp(0, [ends.mean(), -ends.mean()]) - np.log(variance)
    logs = optimize.least_squares(lambda x: logit(stats.beta.ppf(tails, *np.exp(x))) - ends, guess)
    a, b = np.exp(logs.x)
    return pd.DataFrame([dict(zip(COLUMNS, (given, time, a + b, a), strict=True)) | covariates])
