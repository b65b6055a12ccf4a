import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numba.core.event import install_recorder
from numpy.testing import assert_allclose
from pymc.distributions.dist_math import check_parameters
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import grad_clip, grad_scale
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

import gantr_pymc as gantr
from gantr_pymc.backend import compiling
from gantr_pymc.backend.digests import digest
from gantr_pymc.backend.graphs import as_data
from gantr_pymc.inference.density import LogDensity


def test_a_graph_is_compiled_once_in_a_process_and_then_read_from_disk(monkeypatch):
    def compile_and_call(scale):
        with pm.Model() as model:
            pm.Potential("square", -as_data(scale) * (pm.Flat("x", shape=2) ** 2).sum())
        density = LogDensity(model)
        value, gradient = density(np.array([1.0, 2.0]))
        assert_allclose([value, *gradient], scale * np.array([-5, -2, -4]))
        return density.function

    first = compile_and_call(1.0)
    assert compile_and_call(3.0) is first
    monkeypatch.setattr(compiling, "_COMPILED", {})
    monkeypatch.delattr(compiling, "_generate")
    assert compile_and_call(2.0) is not first


def wrapped(function, **options):
    x = pt.vector()
    return OpFromGraph([x], [function(x)], **options)


def backwards(factor):
    x, value, cotangent = pt.vectors(3)
    return OpFromGraph([x, value, cotangent], [factor * cotangent], on_unused_input="ignore")


def looped(x, taps, **options):
    first = {"initial": x, "taps": taps}
    options |= {"outputs_info": [first], "n_steps": 4, "return_updates": False}
    return pytensor.scan(lambda a, b: a + 2 * b, **options)


GRAPHS = [
    lambda x, y: x - y,
    lambda x, y: y - x,
    lambda x, y: x + y,
    lambda x, y: x - 2 * y,
    lambda x, y: x - 2.5 * y,
    lambda x, y: x - np.arange(2000.0),
    lambda x, y: x - np.arange(2000.0) * (np.arange(2000) != 1000),
    lambda x, y: pt.outer(x, y).sum(axis=0),
    lambda x, y: pt.outer(x, y).sum(axis=1),
    lambda x, y: x[1:],
    lambda x, y: x[:1],
    lambda x, y: x.astype("float32"),
    lambda x, y: x.astype("int32"),
    lambda x, y: wrapped(pt.sin)(x),
    lambda x, y: wrapped(pt.cos)(x),
    lambda x, y: wrapped(pt.cos, pullback=backwards(2))(x),
    lambda x, y: wrapped(pt.cos, pullback=backwards(3))(x),
    lambda x, y: wrapped(pt.cos, connection_pattern=[[False]])(x),
    lambda x, y: grad_scale(x, 2),
    lambda x, y: grad_scale(x, 3),
    lambda x, y: grad_clip(x, -1, 1),
    lambda x, y: grad_clip(x, -1, 2),
    lambda x, y: looped(x, [-3, -1]),
    lambda x, y: looped(x, [-3, -2]),
    lambda x, y: looped(x, [-3, -2], truncate_gradient=2),
]


def test_graphs_have_one_digest_if_and_only_if_they_compute_the_same():
    def digests():
        inputs = [pt.vector(), pt.vector()]
        return [digest([graph(*inputs)], inputs) for graph in GRAPHS]

    assert digests() == digests()
    assert len(set(digests())) == len(GRAPHS)
    assert all(digests())


class Scale(pt.basic.Op):
    """Its factor is in its code, as far as PyTensor can tell."""

    __props__, itypes, otypes, factor = (), (pt.dscalar,), (pt.dscalar,), 1.0

    def perform(self, node, inputs, outputs):
        outputs[0][0] = self.factor * inputs[0]

    def pullback(self, inputs, outputs, cotangents):
        return [self(cotangents[0])]


@register_funcify_default_op_cache_key(Scale)
def scale_for_numba(op, **_):
    factor = op.factor
    return numba_njit(lambda x: np.asarray(factor * x))


@pytensor.wrap_py([pt.dvector], [pt.dvector])
def double(x):
    return 2 * x


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: Scale()(x[0]),
        lambda x: wrapped(lambda inner: Scale()(inner[0]) * inner)(x),
        lambda x: wrapped(pt.sin, pullback=lambda inputs, outputs, cotangents: cotangents)(x),
        double,
    ],
)
def test_a_graph_that_holds_a_users_code_has_no_digest(graph):
    x = pt.dvector()
    assert digest([graph(x)], [x]) is None


def test_a_users_op_is_compiled_as_it_now_stands(monkeypatch):
    for factor in 2.0, 3.0:
        monkeypatch.setattr(Scale, "factor", factor)
        with pm.Model() as model:
            pm.Potential("line", Scale()(pm.Flat("x")))
        assert LogDensity(model)(np.ones(1)) == (factor, factor)


def test_bounds_are_checked_as_the_model_says_whichever_model_is_open():
    def density(check_bounds):
        with pm.Model(model=None, check_bounds=check_bounds) as model:
            x = pm.Flat("x")
            pm.Potential("line", check_parameters(x, x >= 0))
        with pm.Model(check_bounds=not check_bounds):
            return LogDensity(model)(-np.ones(1))[0]

    assert [density(False), density(True)] == [-1, -np.inf]


DIGESTS = """
import gantr_pymc as gantr
from gantr_pymc.backend.digests import digest
from pytensor.graph.traversal import graph_inputs
for family in "GANTR BetaStacy ErlangMixture GPHazard LDDP LogisticGP".split():
    model = getattr(gantr, family)("Surv(time, event) ~ arm", gantr.datasets.load("veteran"))
    logp = model.pymc_model.logp()
    print(digest([logp], [x for x in graph_inputs([logp]) if not hasattr(x, "data")]))
"""


@pytest.mark.slow
def test_each_family_has_the_same_digest_in_every_process():
    first, second = (
        subprocess.check_output([sys.executable, "-c", DIGESTS], text=True).split() for _ in "12"
    )
    assert first == second
    assert len(set(first) - {"None"}) == 6


@pytest.mark.slow
def test_a_density_of_many_shapes_and_layouts_agrees_with_pymcs():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        table, scale = pm.Normal("table", shape=(3, 4)), pm.HalfNormal("scale")
        cube, rows = pm.Normal("cube", shape=(2, 1, 3)), as_data(rng.normal(size=(9, 3)))
        products = pt.exp(scale * (rows @ table)), table.T @ (rows - 1).T, table.T @ table
        pm.Potential("all", pt.log(1.5 + pt.sin(products[0].T * products[1])).sum())
        pm.Potential("tails", pt.softplus(300 * table).sum() + pt.sigmoid(table * 900).sum())
        pm.Potential("rest", products[2].prod() * (cube.T * pt.log(rows**2).sum()).var())
    density = LogDensity(model)
    point = rng.normal(size=len(density.start)) / 3
    value, gradient = density(point)
    assert_allclose(value, model.compile_logp(mode="FAST_COMPILE")(density.unravel(point)))
    assert_allclose(gradient, model.compile_dlogp(mode="FAST_COMPILE")(density.unravel(point)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("1", {}),
        ("arm", {"risks": 1, "priors": {"beta": gantr.Prior("Normal", mu=0, sigma=0.5)}}),
        ("strata(arm)", {}),
        ("strata(arm) + karno", {}),
        ("arm + karno", {"base": "homogeneous"}),
    ],
)
def test_each_structure_s_compiled_gradient_is_pymcs(veteran, terms, options):
    model = gantr.GANTR(f"Surv(time, event) ~ {terms}", veteran, **options).pymc_model
    density = LogDensity(model)
    point = density.start + np.random.default_rng(0).uniform(-1, 1, len(density.start))
    expected = model.compile_dlogp(mode="FAST_COMPILE")(density.unravel(point))
    assert_allclose(density(point)[1], expected, rtol=1e-9, atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gantr_pymc.FitWarning")
def test_folds_scenarios_and_simulations_compile_nothing_again(veteran):
    def gain(fit):
        return fit.rmst(gantr.standardise("arm"), 100).difference()

    def analyse(data, scale):
        formula, priors = "Surv(time, event) ~ arm + karno", {"b": scale}
        fit = gantr.GANTR(formula, data, priors=priors).fit("map", draws=20, random_seed=0)
        gantr.cross_validate(fit, 3, random_seed=0, progressbar=False)
        fit.scenarios({"other": {"b": 2 * scale}}, gain, progressbar=False)
        return fit

    fit = analyse(veteran, 0.5)
    data = gantr.simulate(fit, veteran[:100], random_seed=0)
    with install_recorder("numba:compile") as compiled:
        analyse(data, 0.3)
    assert not compiled.buffer
