"""Observed against expected events: the counts, the faults that they show, and the plot."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from closed_form import Weibull, study
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import gantr_pymc as gantr
from gantr_pymc.core.posterior import Posterior
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.diagnostics.advice import check_fit
from gantr_pymc.results.diagnostics.misfit import find_misfits
from gantr_pymc.results.diagnostics.tally import Tally, TermTally

TOTAL, TIME = "Misfit of the total events (sd)", "Misfit over time (sd)"
GROUP, VARYING = "Misfit within terms (sd)", "Misfit within terms over time (sd)"


def diagnose(model, rate=None, beta=()):
    """The checks at these parameters, or by default at the maximum of the likelihood."""
    outcome, matrix = model.sample.outcome, model.sample.rows.matrix
    if rate is None:
        x = np.column_stack([np.ones(len(matrix)), matrix])
        exposure = outcome.time**model.shape - outcome.entry**model.shape
        values = np.zeros(x.shape[1])
        for _ in range(30):
            mean = exposure * np.exp(x @ values)
            values += np.linalg.solve((x.T * mean) @ x, x.T @ (outcome.event - mean))
        rate, beta = np.exp(values[0]), values[1:]
    variables = {"rate": (("chain", "draw"), [[rate]])}
    if len(beta):
        variables["beta"] = (("chain", "draw", "covariate"), [[beta]])
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, {"chain": [0], "draw": [0]})})
    checks, tally = check_fit(Posterior(idata, model))
    return Diagnosis(tuple(checks), tally)


def failed(diagnosis):
    return {check.name: check.advice for check in diagnosis.checks if not check.passed}


def trial(hazard, rows=1000, seed=0):
    """Two arms and a dose, with the cumulative hazard ``hazard(t, arm, dose)``."""
    rng, grid = np.random.default_rng(seed), np.linspace(0, 3, 601)
    arm, dose = np.arange(rows) % 2, rng.normal(size=rows)
    curves = np.broadcast_to(hazard(grid, arm[:, None], dose[:, None]), (rows, len(grid)))
    time = np.array([np.interp(rng.exponential(), curve, grid) for curve in curves])
    return pd.DataFrame({"time": time, "event": time < 3, "arm": arm, "dose": dose})


def crossing(t, arm, dose):
    return 0.5 * np.where(arm, 0.6 * t + np.minimum(t, 1), t)


def spiked(t, arm, dose):
    return 0.4 * t + 0.2 * stats.norm.cdf(t, 1, 0.03)


def test_counts_by_hand_with_entry_and_weights():
    data = pd.DataFrame(
        [(0, 1, 1, "a", 1), (0, 2, 0, "b", 3), (0.5, 3, 1, "b", 2), (1, 4, 0, "a", 1)],
        columns=["entry", "time", "event", "arm", "count"],
    )
    model = Weibull("Surv(entry, time, event) ~ arm", data, shape=2.0, weights="count")
    tally = diagnose(model, 0.1, [np.log(2)]).tally
    (arm,) = tally.terms
    assert tally.edges == (0, 1, 3, 4)
    assert arm.labels == ("arm = a", "arm = b")
    assert arm.observed == ((1, 0, 0), (0, 2, 0))
    by_hand = [[0.1, 0.1 * 8, 0.1 * 7], [0.2 * (3 + 2 * 0.75), 0.2 * (3 * 3 + 2 * 8), 0]]
    assert_allclose(arm.expected, by_hand)
    assert_allclose(tally.expected, np.sum(by_hand, axis=0))


def test_a_smooth_model_expects_each_rows_cumulative_hazard():
    data = study(2000, shape=0.4)
    data["entry"] = data["time"] * np.random.default_rng(1).choice([0, 0.3, 0.9], len(data))
    model = Weibull("Surv(entry, time, event) ~ arm + age", data, shape=0.4)
    tally = diagnose(model, 0.5, [-0.7, 0.8]).tally
    rates = 0.5 * np.exp(-0.7 * (data["arm"] == "b") + 0.8 * data["age"])
    each = rates * (data["time"] ** 0.4 - data["entry"] ** 0.4)
    assert_allclose(np.sum(tally.terms[0].expected, axis=1), each.groupby(data["arm"]).sum())
    order = each.to_numpy()[np.argsort(data["age"])]
    parts = [order[:200], order[:667], order[667:1333], order[1333:], order[1800:]]
    assert_allclose(np.sum(tally.terms[1].expected, axis=1), [part.sum() for part in parts])


def test_a_jump_expects_its_chance_from_each_subject_at_risk():
    days = np.arange(1, 101)  # more than there are cells
    data = pd.DataFrame({"time": days, "event": True, "count": np.ceil(1e5 * 0.8**days) + 1})
    model = Weibull("Surv(time, event) ~ 1", data, stepped=True, weights="count")
    expected = sum(diagnose(model, 0.3).tally.expected)
    assert expected == pytest.approx((data["count"] @ days) * (1 - np.exp(-0.3)))


class JumpAtZero(Weibull):
    def log_survival(self, draws, rows, times):
        return super().log_survival(draws, rows, times + 1)


def test_time_zero_is_a_cell_only_for_a_model_that_can_jump_there():
    data = pd.DataFrame({"time": [0, 0, 1, 2], "event": [1, 0, 1, 1]})
    tally = diagnose(JumpAtZero("Surv(time, event) ~ 1", data), 0.5).tally
    assert (tally.edges, tally.observed) == ((0, 0, 1, 2), (1, 1, 1))
    # All four are at risk at zero, as in the likelihood and in Kaplan-Meier.
    assert_allclose(tally.expected, [4 * (1 - np.exp(-0.5)), 1, 0.5])
    tally = diagnose(Weibull("Surv(time, event) ~ 1", data), 0.5).tally
    assert (tally.edges, tally.observed) == ((0, 1, 2), (2, 1))


def test_interactions_and_strata_are_groups_too():
    data = study().assign(site=np.arange(300) % 3)
    tally = diagnose(Weibull("Surv(time, event) ~ arm * age + strata(site)", data)).tally
    assert [len(term.labels) for term in tally.terms] == [2, 5, 6, 3]
    assert_allclose(np.sum(tally.terms[2].observed, axis=0), tally.observed)
    assert_allclose(np.sum(tally.terms[3].observed, axis=1), data.groupby("site")["event"].sum())


def test_spelling_changes_no_check():
    data = study().assign(age=lambda frame: frame["age"].round(1))
    first = diagnose(Weibull("Surv(time, event) ~ arm * age", data))
    other = data.assign(age=140 - 4 * data["age"], time=12 * data["time"])
    second = diagnose(Weibull("Surv(time, event) ~ age * C(arm, Treatment('b'))", other))
    assert_allclose(first.table()["value"], second.table()["value"], atol=1e-6)


@pytest.mark.parametrize("limit", [2.5, 3.5, 4.5])
@pytest.mark.parametrize("expected", [0.001, 0.05, 0.5, 2.0, 5.0, 10.0, 20.0, 100.0])
def test_a_poisson_count_passes_a_limit_no_more_often_than_a_normal_would(expected, limit):
    counts = np.arange(250.0)
    sizes = [find_misfits(Tally("time", (0, 1), (n,), (expected,), ()))[0].size for n in counts]
    chance = stats.poisson.pmf(counts, expected) @ (np.array(sizes) > limit)
    share = chance / (2 * stats.norm.sf(limit))
    assert (0.5 if expected == 100 else 0) < share <= 1


@pytest.mark.parametrize(("error", "fails"), [(0.02, False), (0.2, True)])
def test_huge_data_fail_only_on_errors_that_matter(error, fails):
    even, tilted = np.full(4, 1e7), 1e7 * (1 + error * np.array([1, 0.5, -0.5, -1]))
    term = TermTally("arm", "levels", ("a", "b"), (tilted, even), (even, even))
    misfits = find_misfits(Tally("time", (0, 1, 2, 3, 4), tilted + even, 2 * even, (term,)))
    questions = {each.question for each in misfits if each.severity > 1}
    assert questions == ({"time", "group in time"} if fails else set())


def test_sound_fits_seldom_fail():
    models = (Weibull("Surv(time, event) ~ arm + age", study(200, seed)) for seed in range(100))
    # A rate of 2% gives more than six less than once in 200 times.
    assert sum(not diagnose(model).passed for model in models) <= 6


def test_a_wrong_level_fails_the_total_alone():
    model = Weibull("Surv(time, event) ~ arm + age", study(1000))
    found = failed(diagnose(model, 0.65, [np.log(0.5), 0.8]))
    assert list(found) == [TOTAL]
    assert f"have {model.sample.outcome.events} events" in found[TOTAL]


def test_a_spike_is_found_where_it_is():
    diagnosis = diagnose(Weibull("Surv(time, event) ~ arm", trial(spiked)))
    assert list(failed(diagnosis)) == [TIME]
    run, edges = find_misfits(diagnosis.tally)[1], diagnosis.tally.edges
    assert 0.85 < edges[run.start] < 1 < edges[run.stop] < 1.15
    assert run.observed > 2 * run.expected


def test_a_u_shape_names_its_covariate():
    data = trial(lambda t, arm, dose: 0.3 * t * np.exp(0.3 * dose**2))
    data = data.rename(columns={"dose": "my dose"})
    found = failed(diagnose(Weibull("Surv(time, event) ~ arm + `my dose`", data)))
    assert "the rows with my dose from" in found[GROUP]
    assert "cr(`my dose`, df=4)" in found[GROUP]


def test_crossing_curves_name_their_term_with_advice_for_any_model():
    found = failed(diagnose(Weibull("Surv(time, event) ~ dose + arm", trial(crossing))))
    assert "The effect of arm changes" in found[VARYING]
    assert "risks=" not in found[VARYING]
    assert GROUP not in found


@pytest.mark.parametrize(
    ("hazard", "options", "advice"),
    [
        (crossing, {"risks": 1}, "effect of arm changes.*more risks="),
        (spiked, {"knots": [0, 1.5, 3]}, "too stiff. Leave out knots="),
        # With a free baseline, a small profile would make up for the small alpha.
        (crossing, {"priors": {"alpha": 5, "spline": 0}}, "off as a whole. Leave alpha out"),
    ],
)
def test_a_gantr_fit_warns_of_what_its_user_fixed(hazard, options, advice):
    model = gantr.GANTR("Surv(time, event) ~ arm", trial(hazard), **options)
    with pytest.warns(gantr.FitWarning, match=advice):
        fit = model.fit("map", draws=50, random_seed=0, progressbar=False)
    assert "passed all" not in fit.diagnose().verdict


def test_undefined_curves_fail():
    diagnosis = diagnose(Weibull("Surv(time, event) ~ 1", study()), np.nan)
    assert "undefined" in diagnosis.verdict
    with pytest.raises(ValueError, match="no expected events"):
        diagnosis.plot()


def test_a_diagnosis_survives_json_and_pickle():
    diagnosis = diagnose(Weibull("Surv(time, event) ~ arm + age", study()))
    tally = Tally.from_json(json.loads(json.dumps(diagnosis.tally.to_json())))
    assert Diagnosis(diagnosis.checks, tally) == diagnosis == pickle.loads(pickle.dumps(diagnosis))


@pytest.mark.filterwarnings("error")
def test_the_plot_leads_with_the_worst_and_keeps_text_as_typed():
    rng, data = np.random.default_rng(0), trial(crossing)
    data["_$a$"] = np.where(data["arm"], r"$\oops$", "<b>")
    data["site"] = rng.choice(list("abcdefghijkl"), len(data))
    data[["u", "v", "w"]] = rng.normal(size=(len(data), 3))
    figure = diagnose(Weibull("Surv(time, event) ~ site + u + v + w + `_$a$`", data)).plot()
    figure.canvas.draw()  # would raise if the level were read as mathematics
    assert len(figure.axes) == 5
    assert figure.axes[1].get_title("left") == r"_\$a\$: fails"
    assert len(figure.axes[1].patches) == 1
    texts = {text.get_text() for text in figure.findobj(Text)}
    assert {r"_\$a\$ = <b>", r"_\$a\$ = \$\oops\$"} <= texts
