"""Multi-state models: their curves against closed forms, and whole fits against R's values."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, flat
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.linalg import expm

import gantr_pymc as gantr

QUIET = {"random_seed": 1, "progressbar": False}
LEFT = "States(start, stop, state, censored='censored')"
EVERYONE, TIMES = gantr.standardise(), [0.1, 0.45, 1]
# The solver's error, which is about a tenth of the standard error in these data.
SOLVER = {"atol": 1.5e-3}


def myeloid(name="myeloid"):
    """On a scale on which the prior's hazards are about those of the data."""
    return gantr.datasets.load(name).eval("start = start / 2419\nstop = stop / 2419")


def prior_and_rates(model, rows):
    """A prior, and each transition's constant in each draw: (transition, draw, row)."""
    prior, encoded = gantr.prior_predictive(model, 6, random_seed=0), model.sample.read_new(rows)
    parts = model.hazards.split(prior.posterior.draws)
    return prior, np.array([part.rates(own, encoded) for part, own in parts])


def occupancies(answers, rows, times, **options):
    """(state, draw, row, time)."""
    states = answers.model.states
    return np.array([flat(answers.occupancy(rows, times, state=x, **options)) for x in states])


def generator(model, rates, absorbing=()):
    found = np.zeros((len(model.states),) * 2)
    for (source, target), rate in zip(model.sample.outcome.transitions.moves, rates, strict=True):
        if model.states[source] not in absorbing:
            found[source, target] += rate
            found[source, source] -= rate
    return found


@pytest.mark.parametrize("clock", ["forward", "reset"])
class TestConstantHazards:
    """Twelve transitions, with states that recur. Either clock gives the matrix exponential."""

    @pytest.fixture
    def setting(self, clock):
        model, rows = (
            Weibull(f"{LEFT} ~ 1", myeloid(), id="id", clock=clock),
            pd.DataFrame(index=[0]),
        )
        prior, rates = prior_and_rates(model, rows)
        return model, rows, prior, rates[..., 0].T

    def test_occupancies(self, setting):
        model, rows, prior, rates = setting
        found = occupancies(prior, rows, TIMES)[:, :, 0]
        true = [[expm(generator(model, each) * t)[0] for t in TIMES] for each in rates]
        assert_allclose(found, np.transpose(true, (2, 0, 1)), **SOLVER)
        assert_allclose(found.sum(axis=0), 1, atol=1e-12)

    def test_on_entering_a_state(self, setting):
        model, rows, prior, rates = setting
        found = occupancies(prior, rows, 0.9, given=0.3, entering="relapse")[..., 0, 0]
        true = [expm(generator(model, x) * 0.6)[model.states.index("relapse")] for x in rates]
        assert_allclose(found.T, true, **SOLVER)

    def test_given_survival(self, setting):
        model, rows, prior, rates = setting
        found = occupancies(prior, rows, 0.9, given=0.3)[..., 0, 0]
        for each, own in zip(rates, found.T, strict=True):
            alive = expm(generator(model, each) * 0.3)[0] * [1, 1, 1, 1, 0]
            assert_allclose(own, alive / alive.sum() @ expm(generator(model, each) * 0.6), **SOLVER)

    def test_ever_reaching_and_staying_free(self, setting):
        model, rows, prior, rates = setting
        true = np.array([expm(generator(model, x, ["relapse"]) * 0.5)[0] for x in rates])
        reached = flat(prior.cumulative_incidence(rows, 0.5, cause="relapse")).ravel()
        assert_allclose(reached, true[:, model.states.index("relapse")], **SOLVER)
        free = flat(prior.survival_at(rows, 0.5, free_of="relapse")).ravel()
        assert_allclose(free, 1 - reached - true[:, -1], **SOLVER)

    def test_times_in_state(self, setting):
        model, rows, prior, rates = setting
        found = np.hstack([flat(prior.time_in_state(rows, 0.7, state=x)) for x in model.states])
        true = [quad(lambda t, x=x: expm(generator(model, x) * t)[0, 1], 0, 0.7)[0] for x in rates]
        assert_allclose(found[:, 1], true, **SOLVER)
        assert_allclose(found.sum(axis=1), 0.7)
        assert_allclose(flat(prior.rmst(rows, 0.7)).ravel(), found[:, :-1].sum(axis=1))

    def test_each_transition_s_hazard(self, setting):
        model, rows, prior, rates = setting
        for name, true in zip(model.causes, rates.T, strict=True):
            found = prior.hazard(rows, 0.3, width=0.2, cause=name)
            assert_allclose(flat(found).ravel(), true, rtol=0.01)


@pytest.mark.parametrize("shape", [0.5, 2])
def test_a_reset_clock_gives_the_convolution(shape):
    options = {"id": "id", "clock": "reset", "shape": {"relapse -> death": shape}}
    model = Weibull(f"{LEFT} ~ trt", myeloid("myeloid_relapse"), **options)
    rows = pd.DataFrame({"trt": ["A", "B"]})
    prior, rates = prior_and_rates(model, rows)

    def relapsed(ill, dead, later):
        return quad(lambda s: ill * np.exp(-(ill + dead) * s - later * (0.5 - s) ** shape), 0, 0.5)[
            0
        ]

    found = flat(prior.occupancy(rows, 0.5, state="relapse"))[..., 0]
    assert_allclose(found, np.vectorize(relapsed)(*rates), **SOLVER)
    found = flat(prior.survival_at(rows, 0.9, given=0.4, entering="relapse"))[..., 0]
    assert_allclose(found, np.exp(-rates[2] * 0.5**shape), atol=1e-7)


def walk(rates, n, end, rng, frailty=0.0):
    """Rows of a process whose stays are exponential, or else last a given negative time."""
    rows = []
    for who in range(n):
        state, now, risk = next(iter(rates)), 0.0, np.exp(frailty * rng.normal())
        while state in rates and now < end:
            waits = {k: rng.exponential(1 / x) if x > 0 else -x for k, x in rates[state].items()}
            target = min(waits, key=waits.get)
            stop = now + waits[target] / (risk if state == next(iter(rates)) else 1)
            rows.append((who, now, min(stop, end), target if stop < end else "censored"))
            state, now = target, stop
    return pd.DataFrame(rows, columns=["id", "start", "stop", "state"])


HOSPITAL = {"initial": {"ward": 5, "death": 0.3}, "ward": {"initial": 200, "death": 10}}


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_stays_that_are_far_shorter_than_a_step(clock):
    data = walk(HOSPITAL, 150, 1, np.random.default_rng(0))
    priors = {f"{a} -> {b}": {"rate": x} for a, own in HOSPITAL.items() for b, x in own.items()}
    model = Weibull(f"{LEFT} ~ 1", data, id="id", clock=clock, priors=priors)
    rows = pd.DataFrame(index=[0])
    prior, rates = prior_and_rates(model, rows)
    matrix = generator(model, rates[:, 0, 0])
    found = flat(prior.occupancy(rows, TIMES, state="ward"))[0, 0]
    assert_allclose(found, [expm(matrix * t)[0, 1] for t in TIMES], rtol=0.02)
    found = flat(prior.time_in_state(rows, 0.6, state="ward", given=0.5, entering="ward"))[0]
    assert_allclose(found, quad(lambda t: expm(matrix * t)[1, 1], 0, 0.1)[0], rtol=0.02)


def test_a_stay_of_fixed_length_resets_the_clock():
    rates = {"initial": {"treated": 4}, "treated": {"off": -0.1, "death": 2}}
    model = Weibull(f"{LEFT} ~ 1", walk(rates, 300, 1, np.random.default_rng(0)), id="id")
    assert model.hazards.clocks[[*model.causes].index("treated -> off")].reset


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
@pytest.mark.parametrize("frailty", [0, 1])
def test_repeated_transitions_show_that_subjects_differ(frailty):
    rates = {"initial": {"ill": 3, "death": 0.2}, "ill": {"initial": 6, "death": 0.7}}
    data = walk(rates, 800, 1, np.random.default_rng(0), frailty)
    diagnosis = gantr.GANTR(f"{LEFT} ~ 1", data, id="id").fit("map", **QUIET).diagnose()
    assert ("(1 | id)" in diagnosis.verdict) == (not diagnosis.passed) == bool(frailty)


def test_a_subject_may_have_an_effect_of_its_own():
    data = walk(HOSPITAL, 50, 1, np.random.default_rng(0))
    [effect] = gantr.GANTR(f"{LEFT} ~ (1 | id)", data, id="id").sample.design.random_effects
    assert effect.is_frailty


def test_a_first_state_that_no_subject_had_is_refused():
    data = myeloid("myeloid_relapse").assign(first="well")
    model = Weibull(f"{LEFT.replace(')', ', initial=first)')} ~ 1", data, id="id")
    assert len(model.sample.read_new(pd.DataFrame({"first": ["well"]}))) == 1
    for state, message in {"relapse": "ask with entering=", "other": "is no state"}.items():
        with pytest.raises(ValueError, match=message):
            model.sample.read_new(pd.DataFrame({"first": [state]}))


def test_subjects_start_where_their_column_says():
    data = myeloid("myeloid_relapse")
    later = data[data["start"] > 0].eval("stop = stop - start\nid = -id").assign(start=0.0)
    data = pd.concat([data.assign(first="well"), later.assign(first="relapse")], ignore_index=True)
    left = LEFT.replace(")", ", initial=first)")
    model, rows = (
        Weibull(f"{left} ~ 1", data, id="id"),
        pd.DataFrame({"first": ["well", "relapse"]}),
    )
    prior, rates = prior_and_rates(model, rows)
    found = occupancies(prior, rows, 0.5)[..., 0]
    true = [expm(generator(model, each) * 0.5)[:2] for each in rates[..., 0].T]
    assert_allclose(found, np.transpose(true, (2, 0, 1)), **SOLVER)
    mixed = occupancies(prior, pd.DataFrame(index=[0]), 0.5)[..., 0, 0]
    assert_allclose(mixed, found @ [646, 226] / 872)


def test_late_entry_leaves_the_occupancies_adding_up_to_one():
    data = myeloid("myeloid_relapse").assign(x=lambda x: np.sin(x["id"]))
    data["start"] += (data["start"] == 0) * (data["id"] % 2) * data["stop"] / 2
    prior = gantr.prior_predictive(Weibull(f"{LEFT} ~ x", data, id="id"), 4000, random_seed=0)
    found = occupancies(prior, EVERYONE, TIMES)
    assert_allclose(found.sum(axis=0), 1, atol=1e-12)
    assert_allclose(flat(prior.survival_at(EVERYONE, TIMES)), 1 - found[-1], atol=1e-12)


def test_one_initial_state_with_final_ones_is_competing_causes():
    data = gantr.datasets.load("transplant").eval("time = time / 500")
    priors = [
        gantr.prior_predictive(
            Weibull(f"{left}(time, status, censored='censored') ~ sex", data), 20, random_seed=0
        )
        for left in ("States", "Causes")
    ]
    found = flat(priors[0].occupancy(gantr.standardise("sex"), TIMES, state="death"))
    true = flat(priors[1].cumulative_incidence(gantr.standardise("sex"), TIMES, cause="death"))
    assert_array_equal(found, true)


def illness_and_death(reset, n=800):
    """After a relapse the hazard falls steeply, on one clock or the other."""
    rng = np.random.default_rng(0)
    relapse, level = rng.exponential(size=(2, n))
    death = relapse + level**2.5 if reset else (relapse**0.4 + level / 3) ** 2.5
    wide = pd.DataFrame(
        {"relapse": np.where(relapse < 3, relapse, np.nan), "time": death.clip(max=3)}
    )
    events = {"relapse": "relapse", "death": ("time", "died")}
    return gantr.to_states(wide.assign(died=death < 3), events)


@pytest.mark.parametrize("reset", [False, True])
def test_the_data_choose_the_clock_unless_it_is_fixed(reset):
    model = gantr.GANTR(f"{LEFT} ~ 1", illness_and_death(reset), id="id")
    assert [each.reset for each in model.hazards.clocks] == [False, reset]
    assert "entry_effect" in model.causes["relapse -> death"].parameters
    fixed = model.replace(clock={"relapse->death": "forward" if reset else "reset"})
    assert fixed.hazards.clocks[1].reset != reset
    assert "entry_effect" not in fixed.parameters


def test_options_priors_and_terms_go_by_transition():
    model = gantr.GANTR(
        f"{LEFT} ~ trt + sex",
        myeloid("myeloid_relapse"),
        id="id",
        risks={("relapse", "death"): 1},
        terms={"relapse": "trt"},
        priors={"initial -> death": {"alpha": 50}},
    )
    for kept in (model, model.replace(nodes=16)):
        assert [len(x.risk_names) > 1 for x in kept.parts] == [True, True, False]
        assert [len(x.sample.design.names) for x in kept.parts] == [1, 2, 2]
        assert "alpha, for initial -> death = 50" in repr(kept)


def test_a_shared_effect_is_one_variable():
    among = ["initial -> death", "relapse -> death"]
    model = gantr.GANTR(
        f"{LEFT} ~ trt + sex", myeloid("myeloid_relapse"), id="id", shared={"trt": among}
    )
    prior = gantr.prior_predictive(model, 8, random_seed=0)
    beta = prior.idata["prior"]["beta"].sel(covariate="trt[T.B]").to_numpy()[0].T
    assert_array_equal(beta[1], beta[2])
    assert np.all(beta[0] != beta[1])
    assert "beta[trt[T.B]], for relapse -> death = that for initial -> death" in repr(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clock": "semi"}, "clock must be one of"),
        ({"risks": {"death": 1}}, "Several lead to 'death'"),
        ({"terms": {"relapse": "age"}}, "'age' is not a term of the formula"),
        ({"shared": {"trt": ["initial -> relapse"]}}, "two or more transitions"),
        ({"shared": "trt", "priors": {"relapse -> death": {"beta": 0.5}}}, "give it one prior"),
        ({"recurrent": True}, r"recurrent=True with States\(\) is not supported"),
        ({"id": None}, r"States\(\) needs id="),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        gantr.GANTR(f"{LEFT} ~ trt", myeloid("myeloid_relapse"), **{"id": "id"} | options)


def test_what_cannot_be_answered_is_refused_by_name():
    data = myeloid("myeloid_relapse").eval("x = id % 3 + start")
    prior = gantr.prior_predictive(Weibull(f"{LEFT} ~ x", data, id="id", clock="forward"), 4)
    for newdata, asked, message in [
        (data[:1], {"state": "relapsed"}, "Did you mean 'relapse'"),
        (data[:1], {"entering": "death"}, "one state that is not final"),
        (data[:1], {"entering": "relapse", "given": 0}, "Nobody was followed in 'relapse' before"),
        (data[:2], {}, "covariates that change are not supported"),
        (EVERYONE, {}, "covariates that change are not supported"),
    ]:
        with pytest.raises(ValueError, match=message):
            prior.occupancy(newdata, 0.5, **{"state": "death"} | asked)


@cache
def fitted(name="myeloid_relapse", method="map", **options):
    model = gantr.GANTR(f"{LEFT} ~ trt + sex", gantr.datasets.load(name), id="id", **options)
    fit = model.fit(method, **QUIET)
    assert fit.diagnose().passed
    return fit


def estimates(estimand):
    return estimand.summary()["estimate"].to_numpy()


@pytest.mark.slow
class TestMyeloid:
    @pytest.mark.parametrize("method", ["nuts", "map"])
    def test_illness_and_death_is_within_a_standard_error_of_r(self, method):
        fit, times = fitted(method=method), [180, 365, 1095]
        for state, theirs, errors in [
            ("relapse", [0.079, 0.135, 0.098], [0.011, 0.014, 0.012]),
            ("death", [0.114, 0.269, 0.497], [0.013, 0.018, 0.020]),
        ]:
            assert np.all(
                abs(estimates(fit.occupancy(EVERYONE, times, state=state)) - theirs) < errors
            )
        assert abs(estimates(fit.time_in_state(EVERYONE, 1095, state="relapse")) - 116) < 9

    def test_twelve_transitions_are_too(self):
        fit, times = fitted("myeloid"), [60, 365, 1095]
        found = estimates(fit.occupancy(EVERYONE, times, state="response"))
        assert np.all(abs(found - [0.563, 0.275, 0.178]) < [0.020, 0.018, 0.016])
        assert abs(estimates(fit.time_in_state(EVERYONE, 1095, state="response")) - 293) < 15
        table = fit.occupancy(EVERYONE, times, state="transplant").summary()
        assert np.all(abs(table["estimate"][1:] - [0.341, 0.272]) < [0.019, 0.018])
        # Day 60 has four transplants, just before a steep rise. It misses by 1.4 standard errors.
        assert table["lower"].iloc[0] < 0.006 < table["upper"].iloc[0]

    def test_coefficients_are_within_half_a_standard_error_of_cox_s(self):
        ours = fitted(risks=1, clock="forward").summary().filter(like="trt", axis=0)["mode"]
        assert np.all(abs(ours - [-0.133, -0.433, -0.299]) < np.array([0.134, 0.164, 0.159]) / 2)

    def test_a_shared_effect_is_the_pooled_one(self):
        table = fitted(risks=1, clock="forward", shared="trt").summary().filter(like="trt", axis=0)
        precisions = np.array([0.134, 0.164, 0.159]) ** -2
        sd = precisions.sum() ** -0.5
        assert_allclose(
            table["mode"], np.average([-0.133, -0.433, -0.299], 0, precisions), atol=sd / 4
        )
        assert_allclose(table["sd"], sd, rtol=0.15)

    @pytest.mark.parametrize("options", [{}, {"risks": 1, "clock": "forward", "shared": "trt"}])
    def test_a_saved_fit_opens_whole(self, options, tmp_path):
        fit = fitted(**options)
        fit.save(tmp_path / "fit.nc")
        for loaded in (gantr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
            both = (flat(x.time_in_state(EVERYONE, 900, state="relapse")) for x in (loaded, fit))
            assert_array_equal(*both)
            assert (repr(loaded), repr(loaded.model)) == (repr(fit), repr(fit.model))

    def test_the_report_sensitivity_and_loo(self, tmp_path):
        fit = fitted(method="nuts")
        gain = fit.time_in_state(gantr.standardise("trt"), 1095, state="initial").difference()
        fit.report(tmp_path / "report.html", estimands=gain)
        assert "number of each transition" in (tmp_path / "report.html").read_text()
        assert np.isfinite(fit.sensitivity(gain)["prior"]).all()
        assert fit.loo().n_data_points == 646
        assert len(fit.plot_occupancy("trt").axes) == 3

    def test_a_scenario_may_change_the_clock(self):
        def later(fit):
            return fit.survival_at(EVERYONE, 400, given=100, entering="relapse")

        study = fitted().scenarios({"reset": {"clock": "reset"}}, later, progressbar=False)
        # An early relapse is the more deadly, which a clock that is only reset cannot know.
        assert study.summary()["estimate"].is_monotonic_increasing
        assert study.summary()["estimate"].is_unique

    def test_simulated_histories_follow_the_fit(self):
        fit, rows = fitted(), pd.DataFrame({"trt": ["A"] * 500, "sex": "f"})
        studies = [gantr.simulate(fit, rows, censoring=500, random_seed=x) for x in range(20)]
        last = [each.query("state != 'censored'").groupby("id")["state"].last() for each in studies]
        shares = pd.Series([(each == "relapse").sum() / 500 for each in last])
        mean = flat(fit.occupancy(rows[:1], 500, state="relapse")).mean()
        assert abs(shares.mean() - mean) < 4 * shares.sem()
        assert fit.model.replace(formula=f"{LEFT} ~ 1", data=studies[0]).states == fit.model.states


@pytest.mark.slow
def test_two_states_are_the_plain_model(veteran):
    data = veteran.assign(state=np.where(veteran["event"], "dead", "censored"), start=0)
    plain = gantr.GANTR("Surv(time, event) ~ arm", data).fit("map", **QUIET)
    states = gantr.GANTR("States(time, state, censored='censored') ~ arm", data).fit("map", **QUIET)
    arms = gantr.standardise("arm")
    found = states.time_in_state(arms, 365, state="initial")
    assert_allclose(flat(found), flat(plain.rmst(arms, 365)))
    assert_allclose(estimates(found), estimates(plain.rmst(arms, 365)))


@pytest.mark.slow
@pytest.mark.parametrize("reset", [False, True])
def test_a_prediction_on_entering_is_right_on_either_clock(reset):
    fit = gantr.GANTR(f"{LEFT} ~ 1", illness_and_death(reset), id="id").fit("map", **QUIET)
    times = np.array([1.1, 1.5, 2.5])
    true = np.exp(-((times - 1) ** 0.4) if reset else 3 * (1 - times**0.4))
    table = fit.survival_at(EVERYONE, times, given=1, entering="relapse").summary()
    assert np.all(abs(table["estimate"] - true) < 3 * table["sd"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_cross_validation_prefers_the_true_clock():
    data = illness_and_death(reset=True)
    models = {x: gantr.GANTR(f"{LEFT} ~ 1", data, id="id", clock=x) for x in ("forward", "reset")}
    wrong = gantr.compare(models, 2, method="map", **QUIET).summary().loc["forward"]
    assert wrong["log_score_diff"] < -3 * wrong["log_score_diff_se"]
