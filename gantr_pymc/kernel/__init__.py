"""The GANTR mathematics on plain arrays, compiled with Numba and blind to PyMC.

`timeline` lays the data out along its break points. From there `likelihood` gives Proposition 1
and its gradient, `expectations` gives Corollary 1, and `paths` draws from Theorem 1. `ties`
holds the one integral that has no closed form, `runs` the shortcut for large risk sets, and
`lanes` the vector arithmetic under them all.
"""
