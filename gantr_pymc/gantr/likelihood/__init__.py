"""The random measure given the data: integrated out, averaged over, or drawn.

A `GANTR` model holds one likelihood that meets the `contract`: `integrated` for known times, with
its `checks`, or `centre` for intervals. The first runs the kernel through `measure`, on the times
of `grid`. `op` puts the kernel in a PyTensor graph, and `marginal` and `exact` offer it for a
user's own arrays. `process` has the priors of alpha and gamma.
"""
