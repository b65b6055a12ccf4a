"""Compiling and running code. Nothing here knows about survival.

This is the only home of other libraries' private names, and ``tests/backend/test_assumptions.py``
holds them to what we rely on. `graphs` evaluates PyTensor expressions, and `compiling` turns a log
density into machine code, which `cache` keeps on disk under a key from `digests`. `jit` compiles
our own functions, which `linking` and `dispatch` let a graph call. `lanes`, `elementary` and
`routines` are vector arithmetic. `nutpie_bridge`, `pymc_models` and `lazy` reach into nutpie, PyMC
and xarray. `batches` and `settings` share work among threads.
"""
