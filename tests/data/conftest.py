import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def trial():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "time": rng.integers(1, 30, 60),
            "event": rng.binomial(1, 0.7, 60),
            "age": rng.integers(30, 80, 60),
            "dose": rng.gamma(2.0, size=60),
            "arm": rng.choice(["control", "test"], 60),
            "site": rng.choice(["north", "south", "west"], 60),
            "grade": rng.integers(1, 4, 60),
            "smoker": rng.random(60) < 0.5,
        }
    )


@pytest.fixture
def assert_same():
    """Check that two samples give a model the same numbers under the same names."""

    def check(first, second):
        assert first.design.names == second.design.names
        assert first.design.strata == second.design.strata
        for part, fields in {
            "outcome": ["time", "event", "entry", "weights"],
            "design": ["center", "scale"],
            "rows": ["matrix", "strata"],
        }.items():
            for field in fields:
                ours, theirs = (getattr(getattr(s, part), field) for s in (first, second))
                assert ours.dtype == theirs.dtype
                np.testing.assert_allclose(ours, theirs, atol=1e-12)

    return check
