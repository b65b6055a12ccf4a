"""What a user would print from the fit of a `Study`, beside the truth.

A question is a function that gives rows of answers. To score a new one, add it to `QUESTIONS`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit, logit, ndtri
from studies import CAUSES, EDGES, Study
from study_samples import registry_curve

import gantr_pymc as gantr
from gantr_pymc.outcomes import kind_of

_POPULATION, _OTHERS = 40_000, 4000
_LIMITS = ["estimate", "lower", "upper"]
# Whether a band holds a probability nearer than this to 0 or 1 says nothing about it.
_MARGIN = 0.005


class Analysis:
    """A fit, the true curves, and times that another sample of the same study suggests."""

    def __init__(self, study: Study, fit: gantr.Fit, rng: np.random.Generator) -> None:
        self.study, self.fit = study, fit
        self.people = study.people(rng, _POPULATION, grouped=False)
        other = study.draw(rng, 2000)
        end = other.groupby("arm")["stop"].quantile(0.95).min()
        events = other["stop"][other["event"] & (other["stop"] <= end)]
        steps = study.steps or 120

        def on_edges(levels):
            return np.unique(np.ceil(events.quantile(levels) * steps - 1e-9)) / steps

        self.times, self.grid = on_edges([0.2, 0.55, 0.9]), on_edges(np.linspace(0.05, 1, 20))
        self.recurrent = study.outcome == "recurrent"

    @cached_property
    def averages(self) -> dict[str, np.ndarray]:
        """The true curves of everyone, of each arm's own members, and of everyone in each arm."""
        size, arm = (self.people[name].to_numpy() for name in ("size", "arm"))
        weights = np.array([size * (arm == 0), size * (arm == 1), size])
        curves = np.array([self.study.curves(self.people.assign(arm=a), weights) for a in (0, 1)])
        own = curves[[0, 1], [0, 1]]
        everyone = np.average(own, 0, weights[:2].sum(axis=1))[None]
        return {"everyone": everyone, "own": own, "set": curves[:, 2]}

    @cached_property
    def rows(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Two people, each in both arms and in a typical group, and their true curves."""
        known = [
            "stratum",
            "phase",
            *self.study.columns,
            *self.people.filter(regex="^(marker |age)"),
        ]
        rows = self.people.loc[[0, 0, 1, 1], known].assign(arm=[0, 1, 0, 1]).reset_index(drop=True)
        rows[[*rows.filter(like="marker ")]] = 0.0
        # Where the frailty is all that is unknown, its quantiles stand for the population.
        frailty = self.people["frailty"].quantile((np.arange(_OTHERS) + 0.5) / _OTHERS).to_numpy()
        # A lattice pairs them with those of a random slope.
        slopes = ndtri((np.arange(_OTHERS) * 1533 % _OTHERS + 0.5) / _OTHERS)
        unknown = {"frailty": frailty, "own slope": slopes}
        others = (rows.loc[[at] * _OTHERS].assign(**unknown) for at in rows.index)
        truth = np.vstack([self.study.curves(each, np.ones((1, _OTHERS))) for each in others])
        return rows.assign(marker=0.0, group=gantr.AVERAGED), truth

    def curve(self, newdata, times):
        """Survival, or the mean count."""
        ask = self.fit.mean_count if self.recurrent else self.fit.survival_at
        return ask(newdata, times, extrapolate=True)


def at(curves: np.ndarray, times: np.ndarray) -> np.ndarray:
    """True curves at times that are among the edges."""
    return curves[..., EDGES.searchsorted(np.asarray(times) - 1e-9)]


def scored(kind: str, table, truth, *, ratio=False, chance=False) -> pd.DataFrame:
    """Whether each interval holds the truth, and the error in sd, for a ratio on the log scale."""
    table, truth = table if isinstance(table, pd.DataFrame) else table.summary(), np.ravel(truth)
    estimate, lower, upper = table[_LIMITS].to_numpy().T
    with np.errstate(all="ignore"):
        sd = np.log(upper / lower) / 3.92 if ratio else table.get("sd", (upper - lower) / 3.92)
        z = (np.log(estimate / truth) if ratio else estimate - truth) / np.asarray(sd)
    found = table[_LIMITS].assign(kind=kind, truth=truth, z=z, entry=[*map(str, table.index)])
    found["even_z"] = z
    if chance:  # near 0 or 1 a posterior is skewed, and its log odds far less so
        middle, low, high, true = logit(np.clip([estimate, lower, upper, truth], 1e-12, 1 - 1e-12))
        found["even_z"] = 3.92 * (middle - true) / np.maximum(high - low, 1e-12)
    found["covered"] = (lower <= truth) & (truth <= upper)
    return found[np.abs(truth - 0.5) < 0.5 - _MARGIN] if chance else found[np.isfinite(truth)]


def _names(study: Study) -> tuple[str, ...]:
    if study.after_relapse:
        return "initial -> a", "initial -> b", "a -> b"
    return ("recurrence", "death") if study.has_terminal else CAUSES


def coefficients(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """Only a hazard ratio that is constant, given what the model sees, is a true coefficient."""
    study, (first, second) = analysis.study, analysis.study.frailty_sd
    if first != second or (first and not (study.group_sizes or analysis.recurrent)):
        return
    table = analysis.fit.summary()
    table = table.assign(estimate=table.iloc[:, 0], lower=table["2.5%"], upper=table["97.5%"])
    if study.after_relapse and study.steps:  # a quick death then hides its relapse
        return
    later = [study.after_relapse.hazard] if study.after_relapse else []
    for cause, hazard in zip(_names(study), [*study.hazards, *later], strict=False):
        truth = {"arm": hazard.arm[0]} if np.ptp(hazard.arm) == 0 else {}
        if np.ptp(study.fading) == 0:
            truth |= dict(zip(study.columns[:3], hazard.slopes, strict=False))
        if study.marker_effect:
            truth["marker"] = study.marker_effect
        of = f"{cause}, " if analysis.fit.model.causes else ""
        # A transition that is rare may never be seen.
        truth = {} if of and cause not in analysis.fit.model.causes else truth
        yield scored("coefficient", table.loc[[f"beta[{of}{x}]" for x in truth]], [*truth.values()])


def curves(analysis: Analysis) -> Iterator[pd.DataFrame]:
    times, (rows, truth), averages = analysis.times, analysis.rows, analysis.averages
    asked = [
        ("row", rows, truth),
        ("population", gantr.standardise(), averages["everyone"]),
        ("population", gantr.standardise(by="arm"), averages["own"]),
        ("population", gantr.standardise("arm"), averages["set"]),
    ]
    for whom, newdata, truth in asked:
        found, truth = analysis.curve(newdata, times), at(truth[:, 0], times)
        kind = f"{whom} {'count' if analysis.recurrent else 'curve'}"
        yield scored(kind, found, truth, ratio=analysis.recurrent, chance=not analysis.recurrent)
    if analysis.recurrent:
        yield scored("contrast", found.ratio(), truth[1] / truth[0], ratio=True)
    else:
        yield scored("contrast", found.difference(), truth[1] - truth[0])


def _areas(curves: np.ndarray, tau: float, steps: int | None) -> np.ndarray:
    fine = (np.arange(6000) + 0.5) / 6000 * tau
    fine = np.floor(fine * steps) / steps if steps else fine
    return np.array([tau * np.interp(fine, EDGES, each).mean() for each in curves])


def restricted_means(analysis: Analysis) -> Iterator[pd.DataFrame]:
    if analysis.recurrent:
        return
    tau = analysis.times[-1]
    areas = _areas(analysis.averages["set"][:, 0], tau, analysis.study.steps)
    found = analysis.fit.rmst(gantr.standardise("arm"), tau, extrapolate=True)
    yield scored("restricted mean", found, areas)
    yield scored("contrast", found.difference(), areas[1] - areas[0])


def hazard_ratios(analysis: Analysis) -> Iterator[pd.DataFrame]:
    (rows, truth), breaks = analysis.rows, np.append(0, analysis.times)
    for newdata, true in (
        (rows[:2], truth[:2]),
        (gantr.standardise("arm"), analysis.averages["set"]),
    ):
        if analysis.study.has_terminal:  # the rate is among the living
            rates = np.diff(true[:, :1]) / np.sqrt(true[:, 1:, 1:] * true[:, 1:, :-1])
            true = np.insert(rates.cumsum(axis=2), 0, 0, axis=2)
        true = at(true[:, 0], breaks)
        if not analysis.recurrent and true.min() < _MARGIN:
            continue
        rises = np.diff(true if analysis.recurrent else -np.log(true))
        found = analysis.fit.hazard_ratio(newdata, breaks, extrapolate=True)
        yield scored("hazard ratio", found, rises[1] / rises[0], ratio=True)


def incidences(analysis: Analysis) -> Iterator[pd.DataFrame]:
    if analysis.study.outcome != "causes" or analysis.study.after_relapse:
        return
    times, both = analysis.times, (gantr.standardise("arm"), analysis.averages["set"])
    for layer, (cause, (newdata, truth)) in enumerate(
        zip(CAUSES, [both, analysis.rows], strict=True), start=1
    ):
        found = analysis.fit.cumulative_incidence(newdata, times, cause=cause, extrapolate=True)
        kind = "population incidence" if newdata is both[0] else "row incidence"
        yield scored(kind, found, at(truth[:, layer], times), chance=True)


def occupancies(analysis: Analysis) -> Iterator[pd.DataFrame]:
    study, fit, times, arms = analysis.study, analysis.fit, analysis.times, gantr.standardise("arm")
    if not study.after_relapse:
        return
    asked, truth = {"state": "a", "extrapolate": True}, analysis.averages["set"]
    for whom, (newdata, true) in {"row": analysis.rows, "population": (arms, truth)}.items():
        found = fit.occupancy(newdata, times, **asked)
        yield scored(f"{whom} occupancy", found, at(true[:, 1], times), chance=True)
    areas, found = (
        _areas(truth[:, 1], times[-1], study.steps),
        fit.time_in_state(arms, times[-1], **asked),
    )
    yield scored("time in state", found, areas)
    yield scored("contrast", found.difference(), areas[1] - areas[0])
    # Coarse times hide some relapses, and an unseen frailty tells who has one.
    if study.steps or (study.frailty_sd[0] and not study.group_sizes):
        return
    found = fit.cumulative_incidence(arms, times, cause="a", extrapolate=True)
    yield scored("population incidence", found, at(truth[:, 2], times), chance=True)
    # For one who relapses when a third of those who do have, and as long as most are followed.
    stays = fit.model.sample.frame.groupby("id").nth(1)
    given = stays["start"].quantile(1 / 3)
    later = given + (stays["stop"] - stays["start"]).quantile([0.4, 0.8]).to_numpy()
    later, people = later[later < 1], analysis.people
    totals = study.after_relapse.total(np.array(given), later)
    risks = [study.after_risks(people.assign(arm=arm)) for arm in (0, 1)]
    true = [np.average(np.exp(-np.outer(x, totals)), 0, people["size"]) for x in risks]
    found = fit.survival_at(arms, later, given=given, entering="a", extrapolate=True)
    yield scored("survival on entering", found, true, chance=True)


def terminal_survival(analysis: Analysis) -> Iterator[pd.DataFrame]:
    if analysis.study.has_terminal:
        found = analysis.fit.survival_at(gantr.standardise("arm"), analysis.times, extrapolate=True)
        truth = at(analysis.averages["set"][:, 1], analysis.times)
        yield scored("survival beside recurrences", found, truth, chance=True)


def random_slopes(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """The arm's effect in each centre, and in one new centre."""
    study, fit, hazard = analysis.study, analysis.fit, analysis.study.hazards[0]
    if not study.random_slope or np.ptp(hazard.arm) or np.ptp(study.frailty_sd) or study.steps:
        return
    centres = fit.model.sample.frame.groupby("group").first()
    truth = hazard.arm[0] + np.append(study.slopes(centres), study.slopes(analysis.people[:1]))
    found = fit.group_effects("arm", cause=next(iter(fit.model.causes), None)).summary()
    yield scored("effect in a centre", found[:-1], truth[:-1])
    yield scored("effect in a new centre", found[-1:], truth[-1:])


def beyond_follow_up(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """Net survival, the cured share, and survival as far as a registry reaches."""
    study, fit, times, arms = analysis.study, analysis.fit, analysis.times, gantr.standardise("arm")
    if study.background:
        net, people = replace(study, background=False), analysis.people
        truth = [
            net.curves(people.assign(arm=x), people["size"].values[None])[0, 0] for x in (0, 1)
        ]
        found = fit.survival_at(arms, times, net=True, extrapolate=True)
        yield scored("net survival", found, at(np.array(truth), times), chance=True)
    if study.cure is not None:
        yield scored("cured share", fit.cured_share(arms), expit(study.cure), chance=True)
    if study.evidence == "registry":
        (row, curve), later = registry_curve(study), [0.7, 1]
        found = fit.survival_at(row, later, extrapolate=True)
        yield scored("survival with a registry", found, at(curve, later), chance=True)


def forecasts(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """What would have come of those who were censored early, had they been followed on."""
    study, data = analysis.study, analysis.fit.model.sample.frame
    ongoing = ~data["event"] & (data["stop"] < 0.78)
    if study.outcome != "survival" or study.sampled or study.gaps or ongoing.sum() < 20:
        return
    waits, forecast = (
        (data["death"] - data["stop"])[ongoing],
        analysis.fit.forecast(ongoing=ongoing),
    )
    yield scored("further events", forecast.events(0.21), (waits <= 0.21).sum())
    # The number is chosen from the forecast, since one chosen from the outcome would favour it.
    number = int(forecast.events(0.1).summary()["estimate"].item())
    if number >= 3 and not study.steps:
        truth = np.sort(waits)[number - 1]
        yield scored("date of an event", forecast.time_of(number), truth, ratio=True)


def plotted_lines(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """The lines and bands as the figure holds them, and their error beside the model-free one's."""
    fit, grid, ax = analysis.fit, analysis.grid, Figure().subplots()
    (fit.plot_mean_count if analysis.recurrent else fit.plot_survival)("arm", ax=ax)
    lines = [line.get_xydata() for line in ax.lines if line.get_linewidth() == 2]
    sample, errors = fit.model.sample, []
    for arm, (line, band) in enumerate(zip(lines, ax.collections, strict=True)):
        times = grid[grid <= line[-1, 0]]
        outline = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
        drawn = [line.T, (outline.index, outline["min"]), (outline.index, outline["max"])]
        table = pd.DataFrame(
            {k: np.interp(times, *x) for k, x in zip(_LIMITS, drawn, strict=True)}, times
        )
        truth, own = at(analysis.averages["own"][arm, 0], times), sample.frame["arm"].values == arm
        errors.append([table["estimate"] - truth, _model_free(sample.outcome[own], times) - truth])
        counts = analysis.recurrent
        yield scored("plotted line", table[2::7], truth[2::7], ratio=counts, chance=not counts)
    ours, peer = np.sqrt(np.mean(np.hstack(errors) ** 2, axis=1))
    yield pd.DataFrame({"kind": ["curve error"], "estimate": ours, "truth": peer})


def _model_free(outcome, times):
    line = kind_of(outcome).model_free(None)
    if line.drawstyle == "default":
        return np.interp(times, line.times, line.values)
    return line.values[(line.times.searchsorted(times, "right") - 1).clip(0)]


QUESTIONS = [coefficients, curves, restricted_means, hazard_ratios, incidences, occupancies]
QUESTIONS += [terminal_survival, random_slopes, beyond_follow_up, forecasts, plotted_lines]
