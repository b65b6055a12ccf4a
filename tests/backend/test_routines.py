import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from gantr_pymc.backend.routines import fast


def test_erfc_has_twelve_digits():
    values = np.r_[np.linspace(-30, 26, 40_001), -np.inf, np.inf, 1e200, np.nan]
    with np.errstate(over="ignore"):
        assert_allclose(fast("erfc", values), special.erfc(values), rtol=1e-12)
