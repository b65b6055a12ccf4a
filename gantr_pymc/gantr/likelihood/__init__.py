"""The random measure given the data: integrated out, averaged over, or drawn.

`op` puts the kernel in a PyTensor graph. `marginal` and `exact` offer it for a user's own arrays,
and `measure` runs it for a `GANTR` model, on the times of `grid`.
"""
