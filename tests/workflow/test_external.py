"""External validation, against scikit-survival and against uncensored data."""

import numpy as np
import pytest
from closed_form import made_up_fit, study
from numpy.testing import assert_allclose
from sksurv.metrics import brier_score, concordance_index_censored, cumulative_dynamic_auc
from sksurv.util import Surv

import gantr_pymc as gantr
from gantr_pymc.data import read_sample
from gantr_pymc.data.reading import read_new_outcomes

TIMES = [0.5, 1, 2]


@pytest.fixture(scope="module")
def fit():
    return made_up_fit(study(), draws=20)


def test_the_scores_are_scikit_survival_s(fit):
    data = study(400, seed=1)
    found = fit.validate(data, TIMES, censoring="independent")
    curves, outcome = (
        fit.mean_survival(data, TIMES).values,
        Surv.from_dataframe("event", "time", data),
    )
    assert_allclose(found.brier_by_time(), brier_score(outcome, outcome, curves, TIMES)[1])
    aucs = cumulative_dynamic_auc(outcome, outcome, 1 - curves, TIMES)[0]
    assert_allclose(found.auc_by_time()["auc"], aucs)
    index = concordance_index_censored(data["event"], data["time"], -curves[:, 0])[0]
    assert_allclose(
        found.summary().loc[["concordance", "auc"], "score"], [index, aucs.mean()], 1e-3
    )


def test_the_error_of_the_auc_is_that_of_repeated_studies(fit):
    found = np.array(
        [fit.validate(study(200, seed), 1).auc_by_time().iloc[0] for seed in range(60)]
    )
    assert abs(found[:, 0].std(ddof=1) / found[:, 1].mean() - 1) < 3 / np.sqrt(2 * 59)


def test_weights_allow_for_censoring_that_depends_on_covariates(fit):
    rng, data = np.random.default_rng(0), study(20_000, seed=2)
    death = rng.exponential(2 * np.exp(np.log(2) * (data["arm"] == "b") - 0.8 * data["age"]))
    exit_ = rng.exponential(3 * np.exp(-0.8 * data["age"]))
    whole = fit.validate(data.assign(time=death, event=True), 1.5)
    data = data.assign(time=np.minimum(death, exit_), event=death <= exit_)
    allowed, ignored = (fit.validate(data, 1.5, censoring=x) for x in (None, "independent"))
    gaps = [
        abs(x.summary()["score"] - whole.summary()["score"]) / x.summary()["se"]
        for x in (allowed, ignored)
    ]
    assert (gaps[0][["brier", "log_score", "auc"]] < 3).all()
    assert gaps[1].max() > 3
    table, truth = allowed.calibration(groups=1), whole.calibration(groups=1)
    assert (
        abs(table["observed"] - truth["observed"]).item()
        < (table["upper"] - table["lower"]).item() * 3 / 3.92
    )
    assert "Cox model" in repr(allowed)


def test_a_cohort_may_lack_a_level_but_not_its_outcome(fit):
    data = study(seed=1).query("arm == 'b'")
    assert_allclose(fit.validate(data, TIMES).survival, fit.mean_survival(data, TIMES))
    with pytest.raises(ValueError, match="no column 'event'"):
        fit.validate(data.drop(columns="event"))
    with pytest.raises(ValueError, match="all cover 0 to 4"):
        fit.validate(data.eval("time = 2 * time"), 6)


@pytest.mark.parametrize(
    ("name", "left", "options"),
    [
        ("transplant", "Causes(time, status, censored='censored')", {}),
        ("myeloid", "States(start, stop, state, censored='censored')", {"id": "id"}),
    ],
)
def test_new_data_that_lack_a_transition_keep_the_fit_s_numbers(name, left, options):
    data = gantr.datasets.load(name)
    sample = read_sample(f"{left} ~ sex", data, **options)
    kept = data["id"] < 30 if options else data["status"] != "death"
    new = read_new_outcomes(sample, data[kept])
    assert len(set(new.outcome.transition)) < len(set(sample.outcome.transition))
    assert_allclose(new.outcome.identity(), sample.outcome[kept.to_numpy()].identity())
    with pytest.raises(ValueError, match="never saw"):
        read_new_outcomes(read_sample(f"{left} ~ sex", data[kept], **options), data)
