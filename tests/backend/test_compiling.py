import numpy as np
import pytensor.tensor as pt
from numpy.testing import assert_allclose

from gantr_pymc.backend import compiling


def test_a_graph_is_compiled_once_in_a_process_and_then_read_from_disk():
    def compile_and_call():
        x = pt.vector()
        function = compiling.compile_gradient(-(x**2).sum(), [x])
        value, gradient = function(np.array([1.0, 2.0]))
        assert_allclose([value, *gradient], [-5, -2, -4])
        return function

    first = compile_and_call()
    assert compile_and_call() is first
    compiling._COMPILED.popleft()
    again = compile_and_call()
    assert again is not first
    assert sum(again.stats.cache_hits.values()) == 1
