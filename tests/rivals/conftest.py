import warnings

import numpy as np
import pandas as pd
import pytest

import gantr_pymc as gantr


@pytest.fixture(scope="session")
def fit_trial():
    """Censors the given lifetimes at random and fits them. All such fits share compiled graphs."""

    def fit(kind, lifetimes, group, longest, rng):
        limit = rng.uniform(0, longest, len(group))
        data = pd.DataFrame({"time": np.minimum(lifetimes, limit), "event": lifetimes <= limit})
        model = kind("Surv(time, event) ~ group", data.assign(group=group))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gantr.FitWarning)  # these chains are short
            return model.fit(
                draws=200, tune=200, chains=2, cores=1, random_seed=1, progressbar=False
            )

    return fit


@pytest.fixture(scope="session")
def assert_recovers():
    """The truth is within four posterior standard deviations, none of which is above ``sd``."""

    def check(draws, truth, sd):
        spread = draws.std(axis=0)
        assert spread.max() < sd
        assert np.max(abs(draws.mean(axis=0) - truth) / spread) < 4

    return check
