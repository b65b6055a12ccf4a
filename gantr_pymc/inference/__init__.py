"""NUTS and MAP for any ``pm.Model``. Nothing here knows about survival.

Both run on a `density.LogDensity`, which is compiled once for each shape of graph. `nuts.run_nuts`
and `mode.find_mode` are the ways in, and `checks` judges what they return. Both start from the
`peaks` and their `laplace` normals. NUTS measures them by `scouting`, and samples after their
`whitening`, with `tails` stretched. Random effects have the partial non-centring of `shrinking`,
and for MAP many of them get `variational` shapes. `sampler_options` reads a user's options, and
`importance` reweights draws.
"""
