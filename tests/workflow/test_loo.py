import warnings

import arviz as az
import numpy as np
import pytest
from closed_form import Weibull, made_up_fit, study
from scipy.special import logsumexp

import gantr_pymc as gantr
from gantr_pymc.backend.graphs import NUMPY_MODE

pytestmark = pytest.mark.slow


def test_gantr_s_terms_are_the_likelihood_with_one_subject_left_out():
    data = study(24).assign(time=lambda d: (d["time"] + 0.3).round(1), copies=np.tile([1, 1, 3], 8))
    data["entry"] = np.tile([0, 0, 0, 0.2], 6)
    priors = {"alpha": 2, "gamma": 1.5, "delta": 0.3, "variance": 0.1}
    formula = "Surv(entry, time, event) ~ arm + age"
    model = gantr.GANTR(formula, data, base="homogeneous", priors=priors, nodes=8, weights="copies")
    draw = gantr.prior_predictive(model, 4, random_seed=0).posterior.draws.isel(sample=[0])
    rates = model.likelihood.rates(draw, model.sample.rows)[0]
    scores = gantr.delta_lognormal_nodes(0.3, rates.shape[1], 8).eval(mode=NUMPY_MODE)

    def likelihood(copies):
        rows, kept = data[copies > 0], copies > 0
        arguments = (rates[kept], scores, 2.0, 1.5, rows["entry"], copies[kept])
        value = gantr.marginal_log_likelihood(rows["time"], rows["event"], *arguments)
        return value.eval(mode=NUMPY_MODE)

    copies = data["copies"].to_numpy()
    expected = [likelihood(copies) - likelihood(copies - one) for one in np.eye(24, dtype=int)]
    # Small increments are expanded to second order, which is stated to keep within 0.001.
    np.testing.assert_allclose(model.leave_one_out(draw)[0], expected, atol=1e-3, rtol=1e-3)


def test_gantr_s_scores_agree_with_real_refits(veteran_fit):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gantr.FitWarning)
        result = veteran_fit.loo()
    model, outcome = veteran_fit.model, veteran_fit.model.sample.outcome
    terms = model.leave_one_out(veteran_fit.posterior.draws)
    # The rows that matter most, among those that the method trusts, test it hardest.
    influence = np.where(result.pareto_k < 0.5, terms.var(axis=0), 0)
    for row in (np.argmax(influence * outcome.event), np.argmax(influence * ~outcome.event)):
        others = model.sample.subset(np.arange(len(outcome)) != row)
        rest = model.replace(data=others.as_saved(others.design.coding, model.settings()))
        refit = rest.fit(random_seed=2, progressbar=False).posterior
        logs = model.likelihood.measure().log_likelihood(
            refit.draws
        ) - rest.likelihood.measure().log_likelihood(refit.draws)
        errors = [
            az.mcse(refit.label(np.exp(each) / np.exp(each).mean())).item()
            for each in (logs, -terms[:, row])
        ]
        exact = logsumexp(logs) - np.log(len(logs))
        assert abs(result.elpd_i[row].item() - exact) < 4 * np.hypot(*errors)


def test_scores_match_a_conjugate_model_s_with_weights_as_repeats():
    data = study(30).assign(copies=np.tile([1, 3], 15))
    fit = Weibull("Surv(time, event) ~ 1", data, weights="copies").fit(
        random_seed=1, progressbar=False
    )
    rows = data.loc[data.index.repeat(data["copies"])]
    shape, rate = 2 + rows["event"].sum() - rows["event"], 2 + rows["time"].sum() - rows["time"]
    exact = shape * np.log(rate / (rate + rows["time"]))
    exact += rows["event"] * np.log(shape / (rate + rows["time"]))
    result = fit.loo()
    inverse = np.exp(-fit.model.leave_one_out(fit.posterior.draws))[:, rows.index]
    errors = az.mcse(fit.posterior.label(inverse / inverse.mean(axis=0), row=range(60)))
    assert np.all(np.abs(result.elpd_i.values - exact.values) < 4 * errors.values)
    assert (result.n_data_points, result.elpd) == (60, pytest.approx(result.elpd_i.sum().item()))


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_comparison_ranks_fits_and_refuses_what_is_not_comparable(veteran_fit):
    data = study()
    fits = {"arm": made_up_fit(data, "Surv(time, event) ~ arm"), "both": made_up_fit(data)}
    assert gantr.compare_loo(fits).index.tolist() == ["both", "arm"]
    with pytest.raises(ValueError, match="different model families"):
        gantr.compare_loo(fits | {"GANTR": veteran_fit})
    with pytest.raises(ValueError, match="different outcomes"):
        gantr.compare_loo(fits | {"years": made_up_fit(data.assign(time=data["time"] / 365))})
    with pytest.raises(ValueError, match="two or more fits"):
        gantr.compare_loo({name: fit.loo() for name, fit in fits.items()})


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_map_fits_and_large_fits_are_refused(veteran_map):
    with pytest.raises(ValueError, match="Fit with NUTS"):
        veteran_map.loo()
    with pytest.raises(ValueError, match="60,000 rows is too slow"):
        made_up_fit(study(60_000)).loo()
    assert made_up_fit(study()).loo(draws=250).n_samples == 250


def test_terms_of_large_risk_sets_with_strata_and_entries_are_right_too():
    data = study(400).assign(entry=lambda d: d["time"] * (np.arange(400) % 4 == 0) / 2)
    model = gantr.GANTR("Surv(entry, time, event) ~ age + strata(arm)", data, priors={"alpha": 3})
    draw = model.fit("map", draws=4, random_seed=0).posterior.mode
    terms, whole = model.leave_one_out(draw)[0], model.likelihood.measure().log_likelihood(draw)
    for row in [*np.argsort(data["time"])[[0, 200, 390, 399]], data["age"].argmax(), 4, 8]:
        others = model.sample.subset(np.arange(400) != row)
        rest = model.replace(data=others.as_saved(others.design.coding, model.settings()))
        exact = whole - rest.likelihood.measure().log_likelihood(draw)
        assert terms[row] == pytest.approx(exact.item(), abs=1e-3, rel=1e-3)
