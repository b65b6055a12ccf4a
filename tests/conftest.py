import warnings

import matplotlib
import matplotlib.pyplot as plt
import pytest

import gantr_pymc as gantr

matplotlib.use("agg")

VETERAN = "Surv(time, event) ~ arm + celltype + karno + age"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def veteran():
    return gantr.datasets.load("veteran")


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
