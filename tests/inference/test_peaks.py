import numpy as np
from closed_form import Weibull, study
from scipy import optimize

from gantr_pymc.inference.density import LogDensity
from gantr_pymc.inference.peaks import explore


def test_the_rounded_climb_of_large_data_ends_at_the_mode():
    data = study(20_000).assign(age=lambda d: d["age"] + 5)
    density = LogDensity(Weibull("Surv(time, event) ~ age", data).pymc_model)
    [summit] = explore(density, 3, 0.5, 5000)

    def slopes(point):
        """Of the log posterior in log rate and beta, by hand."""
        residuals = data["event"] - np.exp(point[0] + point[1] * data["age"]) * data["time"]
        return [residuals.sum() + 2 - 2 * np.exp(point[0]), residuals @ data["age"] - point[1]]

    assert (density.is_large, summit.climbs) == (True, 3)
    np.testing.assert_allclose(summit.point, optimize.fsolve(slopes, [-5, 0.8]), atol=1e-4)
