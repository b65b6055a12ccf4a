"""Frames as every kind of reader gives them get the same answers, before and after saving."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gantr_pymc as gantr

pytestmark = pytest.mark.slow

FORMULA = "Surv(time, status != 'alive') ~ arm + age + C(dose) + smoker + band"
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "time": np.ceil(40 * RNG.weibull(1.2, 90)),
        "status": RNG.choice(["dead", "alive"], 90, p=[0.7, 0.3]),
        "arm": RNG.choice(["ctl", "trté"], 90),
        "age": RNG.integers(40, 80, 90),
        "dose": RNG.choice([0.1, 0.2, 0.3], 90),
        "smoker": RNG.random(90) < 0.4,
        "band": RNG.choice(["20-50", "<=20", ">50"], 90),
        "count": RNG.integers(1, 3, 90),
    }
)


def arrow(kind):
    return lambda column: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(column).cast(kind)))


def as_bytes(column):
    return column.map(str.encode)


TEXT = [
    *(object, "str", "string", "category", as_bytes, lambda x: as_bytes(x).astype("category")),
    *map(arrow, [pa.string(), pa.large_string(), pa.large_binary()]),
    lambda x: arrow(pa.dictionary(pa.int8(), pa.string()))(x.astype("category")),
]
WHOLE = [float, "float32", "int16", "uint8", "Int64", "Float32", object, arrow(pa.int32())]
TYPES = {
    "time": [*WHOLE, lambda x: pd.to_timedelta(x, "D")],
    "age": [*WHOLE, arrow(pa.decimal128(22, 2))],
    "count": WHOLE,
    "dose": [float, "float32", "Float32", "Float64", "category", arrow(pa.float32())],
    "smoker": [bool, "boolean", "int8", float, object, arrow(pa.bool_())],
    **dict.fromkeys(["status", "arm", "band"], TEXT),
}
LIBRARIES = [pd.DataFrame, pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]


def dressed(case):
    """Each column goes through all its types, in its own shuffled order."""
    columns = {}
    for at, (name, kinds) in enumerate(TYPES.items()):
        kind = kinds[np.random.default_rng(at).permutation(len(kinds))[case % len(kinds)]]
        plain = isinstance(kind, str | type)
        columns[name] = CLEAN[name].astype(kind) if plain else kind(CLEAN[name])
    return LIBRARIES[case // len(TEXT) * (2 + case % 2)](pd.DataFrame(columns))


def fitted(data):
    return gantr.GANTR(FORMULA, data, weights="count").fit("map", draws=50, random_seed=0)


def answers(fit, data):
    estimands = [
        fit.survival_at(data, [5, 30]),
        *(fit.rmst(gantr.standardise(name), 40) for name in ("dose", "smoker", "band")),
        fit.median(gantr.standardise("arm", over=data, by=["band", "smoker"], weights="count")),
    ]
    return np.concatenate([each.summary()["estimate"] for each in estimands])


@pytest.fixture(scope="module")
def expected():
    return answers(fitted(CLEAN), CLEAN)


@pytest.mark.parametrize("case", range(2 * len(TEXT)))
def test_every_type_gives_the_same_answers(case, expected, tmp_path):
    data = dressed(case)
    fit = fitted(data)
    fit.save(tmp_path / "fit.nc")
    loaded = gantr.load(tmp_path / "fit.nc")
    for each, rows in ((fit, data), (loaded, data), (loaded, CLEAN)):
        assert each.model.sample.outcome.events == CLEAN.query("status == 'dead'")["count"].sum()
        assert_allclose(answers(each, rows), expected, rtol=1e-6)
