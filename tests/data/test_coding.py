import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gantr_pymc.data import read_sample

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "arm": 1 * (RNG.random(80) < 0.2),
        "site": RNG.choice(list("abcd"), 80, p=[0.1, 0.2, 0.3, 0.4]),
        "sodium": RNG.normal(140, 4, 80),
        "time": RNG.exponential(size=80),
        "event": 1,
    }
)


def effects(terms, part="root"):
    """Each row's centred log rate, for a unit of each direction."""
    sample = read_sample(f"Surv(time, event) ~ {terms}", DATA)
    return (sample.rows.matrix - sample.design.center) @ getattr(sample.design.coding, part)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("arm * sodium", "I((sodium - 140) / 4) * I(2 - arm)"),
        ("arm + site + sodium", "sodium + C(site, Treatment('c')) + C(arm)"),
        ("site * arm", "C(arm, Treatment(1)) * C(site, contr.helmert)"),
        ("site * sodium", "C(site, contr.sum) * center(sodium)"),
        ("sodium + I(sodium ** 2)", "poly(sodium, 2)"),
    ],
)
def test_spellings_give_the_rows_the_same_prior(one, other):
    for part in ("root", "directions"):
        first, second = effects(one, part), effects(other, part)
        assert_allclose(first @ first.T, second @ second.T, atol=1e-7)


def test_each_level_has_a_direction_whatever_the_reference():
    found = [effects(terms, "directions") for terms in ("site", "C(site, Treatment('c'))")]
    indicators = pd.get_dummies(DATA["site"]).to_numpy(float)
    expected = np.sqrt(4 / 3) * (indicators - indicators.mean(axis=0))
    assert_allclose(found[0], expected[:, [1, 2, 3, 0]], atol=1e-12)
    assert_allclose(found[1], expected[:, [0, 1, 3, 2]], atol=1e-12)


def test_a_term_s_size_is_one_whatever_else_is_there():
    alone, among = effects("arm + sodium"), effects("arm + sodium + site + arm:sodium")
    assert_allclose(among[:, :2], alone, atol=1e-10)
    assert np.ptp(alone[:, 0]) == pytest.approx(2)  # however rare the exposure is
    assert alone[:, 1].std() == pytest.approx(1)
