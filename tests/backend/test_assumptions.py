"""What `gantr_pymc.backend` assumes of other libraries' private parts, one test for each.

Before a bound in pyproject.toml is raised, these must pass on the new release.
"""

import subprocess
import sys

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numba.core.codegen import JITCPUCodegen
from numba.core.registry import cpu_target
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.builders import OpFromGraph
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

from gantr_pymc.backend import cache, jit, lanes, linking, nutpie_bridge, pymc_models
from gantr_pymc.backend.digests import digest
from gantr_pymc.backend.graphs import batched
from gantr_pymc.backend.lazy import lazily
from gantr_pymc.backend.routines import USE_ROUTINES
from gantr_pymc.rivals.phase_op import PhaseSums

VECTOR = numba.float64[::1]


def test_numba_asks_a_function_s_cache_before_it_compiles(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "code")
    first, second = (
        cache.keep_on_disk(numba.njit(f), "one key") for f in (lambda x: x + 1, lambda x: x + 2)
    )
    assert (first(1), second(1), second(1.0)) == (2, 2, 3)


def test_numba_asks_a_c_callback_s_cache_too(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "code")
    monkeypatch.setattr(jit, "_key", lambda function: "one key")
    for function in lambda x: x + 1, lambda x: x + 2:
        assert jit.c_callback(function, numba.int64, (numba.int64,)).ctypes(1) == 2


def test_numba_names_the_processor_and_its_features(monkeypatch):
    own = cpu_target.target_context.codegen().magic_tuple()
    monkeypatch.setattr(numba.config, "CPU_NAME", "generic")
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "")
    other = JITCPUCodegen("other").magic_tuple()
    assert [ours == theirs for ours, theirs in zip(own, other, strict=True)] == [True, False, False]


def test_numba_lays_a_tuple_of_arrays_out_as_pack_does():
    arrays = np.arange(6.0).reshape(2, 3), np.array(7), np.arange(4, dtype=np.int32)[::2]
    unpack = linking.unpacking(numba.typeof(arrays))

    @numba.njit
    def copies(address):
        first, second, third = unpack(address)
        return first.copy(), second.copy(), third.copy()

    packed = linking.pack(arrays)
    for found, expected in zip(copies(packed.ctypes.data), arrays, strict=True):
        assert_array_equal(found, expected, strict=True)


def test_numba_s_calling_convention_carries_values_and_errors():
    @numba.njit
    def head(values):
        if not len(values):
            raise IndexError("empty")
        return values[0]

    named, addressed = (
        linking.by_name(head, (VECTOR,)),
        linking.by_address(numba.float64, (VECTOR,)),
    )
    by_name, by_address = (
        numba.njit(lambda x: named((x,))),
        numba.njit(lambda at, x: addressed(at, (x,))),
    )
    address = linking.address_of(head, (VECTOR,))
    assert (by_name(np.array([3.0])), by_address(address, np.array([3.0]))) == (3, (3, False))
    assert by_address(address, np.zeros(0))[1]
    with pytest.raises(IndexError, match="empty"):
        by_name(np.zeros(0))


def test_numba_can_leave_out_reference_counts():
    allocate = jit.borrowing(lambda: np.zeros(3).sum())
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda: allocate())()


def test_numba_takes_a_type_of_vectors():
    values = np.arange(float(lanes.WIDTH))
    assert numba.njit(lambda x: lanes.total(2.0 * lanes.load(x, (0,))))(values) == 2 * values.sum()


def test_pytensor_keeps_an_op_s_gradient_only_in_the_memos_that_a_digest_skips():
    x = pt.dvector()
    y = OpFromGraph([x], [pt.sin(x)], connection_pattern=[[True]])(x)
    before = digest([y], [x])
    pytensor.grad(y.sum(), x)
    assert before is not None
    assert digest([y], [x]) == before


def test_pytensor_files_our_ops_under_the_installation(monkeypatch):
    node = PhaseSums(1.0, 0.0)(pt.dmatrix(), pt.lvector(), pt.dmatrix()).owner
    before = numba_funcify_and_cache_key(node.op, node=node)[1]
    monkeypatch.setattr("gantr_pymc.backend.dispatch.INSTALLATION", "abc")
    assert numba_funcify_and_cache_key(node.op, node=node)[1] not in (before, None)


def test_pytensor_runs_our_rewrite_after_it_simplifies_and_before_it_fuses():
    x, mode = pt.dvector(), pytensor.compile.get_mode("NUMBA").register(USE_ROUTINES)
    graph = pytensor.function([x], [pt.log(1 + x), 2 * pt.exp(x) + 1], mode).maker.fgraph
    assert [node.op.name for node in graph.toposort() if "Routine" in str(node.op)] == ["exp"]


def test_pytensor_vectorises_one_node_at_a_time():
    x, values = pt.dvector(), np.arange(6.0).reshape(2, 3)
    [found] = batched([x], [x.cumsum() / x.shape[0]])(2, values)
    assert_allclose(found, values.cumsum(axis=1) / 3)


def test_pymc_gives_starts_and_labels_as_its_documented_calls_do():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        scale = pm.Gamma("scale", 6, 2, dims="arm")
        pm.Normal("level", pm.Data("centre", [1.0, 2.0], dims="arm"), scale)
    assert_allclose(pymc_models.initial_point(model, {}), [*model.initial_point().values()])
    assert_allclose(pymc_models.typical_value(scale).eval(mode="FAST_COMPILE"), 3)
    assert pymc_models.fixed_values(model)["centre"].sel(arm="b") == 2


def test_xarray_reads_a_lazy_array_once_and_only_when_asked():
    calls = []
    array = lazily({"x": range(3)}, lambda: calls.append(1) or np.arange(3.0))
    copied = array.copy(deep=True)
    assert not calls
    assert (copied.sum(), array[1], calls) == (3, 1, [1])


def normal(size, point, gradient, value, data):
    """A standard normal, but for the code that it returns above 1."""
    value[0], gradient[0] = -(point[0] ** 2) / 2, -point[0]
    return code_at(data)[0][0] if point[0] > 1 else nutpie_bridge.SUCCESS


def doubled(size, width, point, draw, data):
    draw[0], draw[1] = point[0], 2 * point[0]
    return nutpie_bridge.SUCCESS


code_at = linking.unpacking(numba.types.Tuple([numba.int64[::1]]))


def draws_with(code, watch=lambda: None, **options):
    held = np.array([code], np.int64)
    callbacks, data = nutpie_bridge.compile_callbacks(normal, doubled), linking.pack([held])
    options |= {"draws": 500, "chains": 2, "seed": 1, "progress_bar": False}
    trace = nutpie_bridge.sample(
        callbacks, data, (1, 2), lambda seed: np.full(1, 0.1), watch, **options
    )
    return trace["posterior"]["point"].to_numpy(), trace["sample_stats"]


def test_nutpie_samples_our_callbacks_and_names_its_statistics_as_we_expect():
    points, stats = draws_with(nutpie_bridge.SUCCESS)
    assert points.shape == (2, 500, 2)
    assert_allclose(points[..., 1], 2 * points[..., 0])
    assert_allclose(stats["logp"], -(points[..., 0] ** 2) / 2)
    assert {"depth", "diverging", "energy", "maxdepth_reached"} <= set(stats)
    assert points[..., 0].max() > 1


def test_nutpie_rejects_an_impossible_point():
    assert draws_with(nutpie_bridge.IMPOSSIBLE)[0][..., 0].max() <= 1


def test_nutpie_can_be_watched_and_stopped():
    with pytest.raises(ZeroDivisionError):
        draws_with(nutpie_bridge.SUCCESS, watch=lambda: 1 / 0, tune=10**6)


def test_nutpie_has_the_settings_that_we_use():
    nutpie_bridge.check_settings({"exact_normal_trajectory": True, "max_step_size": 0.9})
    with pytest.raises(ValueError, match="Unknown settings attribute"):
        nutpie_bridge.check_settings({"max_step": 0.9})


CLASSES = """
import numba.core.caching as caching, numba.core.ccallback as ccallback, pytensor, pymc
import pytensor.link.numba.dispatch
from numba.core.event import Listener, register
def state():
    return [dict(vars(x)) for x in (caching.Cache, caching.FunctionCache, ccallback.CFunc)]
before = state()
class Watch(Listener):
    def on_start(self, event):
        assert state() == before
        print("compiling")
    on_end = on_start
register("numba:compile", Watch())
from gantr_pymc.inference.density import LogDensity
with pymc.Model() as model:
    pymc.Normal("x", float(__import__("time").time()))
LogDensity(model)
"""


@pytest.mark.slow
def test_numba_s_classes_stay_as_they_are_while_we_compile():
    assert "compiling" in subprocess.check_output([sys.executable, "-c", CLASSES], text=True)
