import numpy as np
import pytest
from closed_form import Weibull, study
from scipy import optimize

import gantr_pymc as gantr
from gantr_pymc.fit import fitting
from gantr_pymc.inference import mode
from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.peaks import explore


def test_the_rounded_climb_of_large_data_ends_at_the_mode():
    data = study(20_000).assign(age=lambda d: d["age"] + 5)
    density = LogDensity(Weibull("Surv(time, event) ~ age", data).pymc_model)
    [found] = explore(density, 3, 0.5, 5000)

    def slopes(point):
        """Of the log posterior in log rate and beta, by hand."""
        residuals = data["event"] - np.exp(point[0] + point[1] * data["age"]) * data["time"]
        return [residuals.sum() + 2 - 2 * np.exp(point[0]), residuals @ data["age"] - point[1]]

    assert (density.is_large, found.starts) == (True, 3)
    np.testing.assert_allclose(found.point, optimize.fsolve(slopes, [-5, 0.8]), atol=1e-4)


@pytest.mark.slow
def test_a_rehearsal_on_some_rows_leads_to_the_same_fit(monkeypatch):
    model, explored = gantr.GANTR("Surv(time, event) ~ arm + age", study(3000)), []
    plain = model.fit("map", draws=50, random_seed=0)
    monkeypatch.setattr(fitting, "_REHEARSED_ROWS", 500)
    monkeypatch.setattr(fitting, "_REHEARSED_EVENTS", 100)
    monkeypatch.setattr(mode, "explore", lambda x, *more: explored.append(x) or explore(x, *more))
    rehearsed = model.fit("map", draws=50, random_seed=0)
    assert explored[0].data_size < LogDensity(model.pymc_model).data_size / 2
    gap = (rehearsed.summary()["mode"] - plain.summary()["mode"]) / plain.summary()["sd"]
    assert gap.abs().max() < 0.02
    assert rehearsed.modes()["starts"].tolist() == [4]
