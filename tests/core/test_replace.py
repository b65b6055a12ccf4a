import numpy as np
import pytest
from closed_form import Weibull, study

import gantr_pymc as gantr

FORMULA = "Surv(time, event) ~ age"
DATA = study(30).assign(count=np.arange(30) % 3 + 1)


def subjects(model):
    return model.sample.outcome.weights.sum()


@pytest.mark.parametrize("kind", [gantr.GANTR, gantr.LDDP, Weibull])
def test_new_data_are_read_as_the_old_were(kind):
    model = kind(FORMULA, DATA, weights="count", missing="drop")
    with pytest.warns(UserWarning, match="Dropped 3"):
        assert subjects(model.replace(data=DATA.assign(age=DATA["age"][3:]))) == 54
    assert subjects(model.replace(formula="Surv(time, event) ~ arm")) == 60
    assert subjects(model.replace(weights=None)) == 30
    assert subjects(kind(FORMULA, DATA).replace(weights="count")) == 60


def test_an_array_of_weights_follows_only_the_same_rows():
    model = Weibull(FORMULA, DATA, weights=DATA["count"].to_numpy())
    assert subjects(model.replace(data=DATA.assign(age=-DATA["age"]))) == 60
    with pytest.raises(ValueError, match="Pass weights= too"):
        model.replace(data=DATA[::-1])


def test_an_array_of_weights_may_hold_zeros():
    model = Weibull(FORMULA, DATA, weights=DATA["count"].to_numpy() - 1)
    assert subjects(model.replace(data=DATA.assign(age=-DATA["age"]))) == 30
