"""The check of a fit against its own data: where it is off, in words, and what to try."""

import numpy as np

from gantr_pymc.core.model import Remedies
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.guards.messages import listing
from gantr_pymc.inference.checks import Check
from gantr_pymc.results.diagnostics.misfit import Misfit, Question, find_misfits
from gantr_pymc.results.diagnostics.tally import Tally, tally_events

NAMES: dict[Question, str] = {
    "total": "Misfit of the total events (sd)",
    "time": "Misfit over time (sd)",
    "group": "Misfit within terms (sd)",
    "group in time": "Misfit within terms over time (sd)",
}
# These need only the formula and priors=, which every model has.
_SHAPES = {
    "levels": "Its prior may be too tight: widen it with priors=.",
    "values": "Its effect may not be a straight line: try C({0}).",
    "ranges": "Its effect has another shape: try cr({0}, df=4), or more df if it has a spline.",
    "combinations": "Let the interaction bend with cr(), or widen its prior with priors=.",
}


def check_fit(posterior: Posterior) -> tuple[list[Check], Tally | None]:
    """Checks of observed against expected events, and their tally if the curves are defined."""
    tally = tally_events(posterior)
    if not np.isfinite(tally.expected).all():
        advice = "The fitted curves are undefined for some training rows. Give tighter priors."
        return [Check(NAMES["total"], np.nan, "a number", False, advice)], None

    misfits = sorted(find_misfits(tally), key=lambda each: -round(each.severity, 6))
    remedies, checks = posterior.model.guidance().remedies, []
    if posterior.model.sample.terminal and not posterior.from_chains:
        remedies = Remedies(*["Use NUTS: MAP understates a strong link of events with death."] * 3)
    for question, name in NAMES.items():
        if found := [each for each in misfits if each.question == question]:
            worst = found[0]
            advice = f"{_where(worst, tally)} {_remedy(worst, remedies)}{_others(found)}"
            checks.append(Check.at_most(name, worst.size, worst.limit, advice))
    return checks, tally


def _where(misfit: Misfit, tally: Tally) -> str:
    start, end = tally.edges[misfit.start], tally.edges[misfit.stop]
    if misfit.question in ("total", "group"):
        when = "Over all follow-up"
    elif end == 0:
        when = f"At {tally.time_label} 0"
    else:
        first = "just after 0" if misfit.start and start == 0 else f"{start:.5g}"
        when = f"From {tally.time_label} {first} to {end:.5g}"
    who = f"the rows with {misfit.term.labels[misfit.group]}" if misfit.term else "the data"
    events = f"{misfit.observed:.0f} {'event' if misfit.observed == 1 else 'events'}"
    given = "" if misfit.question == "total" else " given the totals"
    return f"{when}, {who} have {events}, where the fit expects {misfit.expected:.1f}{given}."


def _remedy(misfit: Misfit, remedies: Remedies) -> str:
    if misfit.question == "total":
        return f"The fitted hazard is off as a whole. {remedies.level}"
    if misfit.term is None or misfit.term.kind == "strata":
        return f"The baseline is too stiff. {remedies.baseline}"
    name = misfit.term.name
    if misfit.question == "group in time":
        return f"The effect of {name} changes over time more than the fit does. {remedies.varying}"
    shape = _SHAPES[misfit.term.kind].format(name if name.isidentifier() else f"`{name}`")
    return f"The fit is off in {name}. {shape}"


def _others(misfits: list[Misfit]) -> str:
    names = list(dict.fromkeys(m.term.name for m in misfits if m.term and m.severity > 1))
    return f" The check also fails in {listing(names[1:])}." if names[1:] else ""
