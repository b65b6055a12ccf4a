"""The GANTR mathematics on plain arrays, compiled with Numba and blind to PyMC.

`timeline` lays the data out along its break points, with the sums of `risk_sets`. From there
`likelihood` gives Proposition 1 and its gradient, `expectations` gives Corollary 1, and `paths`
draws from Theorem 1. The one integral with no closed form is a tie's, which `jumps` takes by
`tie_series` or `tie_quadrature`. `occupancy` and `mean_counts` put several hazards together.
`centre` has the cumulative hazards of the model without its measure.
"""
