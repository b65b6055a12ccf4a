import warnings
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pandas as pd
import pytest

import gantr_pymc as gantr

matplotlib.use("agg")

PUBLIC_DATA = Path(__file__).parents[1] / "benchmarks" / "data"
VETERAN = "Surv(time, event) ~ arm + celltype + karno + age"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def veteran():
    return gantr.datasets.load("veteran")


@pytest.fixture
def channing():
    return pd.read_csv(PUBLIC_DATA / "channing.csv")


@pytest.fixture
def bfeed():
    return pd.read_csv(PUBLIC_DATA / "bfeed.csv")


@pytest.fixture(scope="session")
def veteran_fit():
    """The README's fit, with default settings. Any warning at all is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = gantr.GANTR(VETERAN, gantr.datasets.load("veteran"))
        return model.fit(random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def veteran_map():
    return gantr.GANTR(VETERAN, gantr.datasets.load("veteran")).fit("map", random_seed=1)
