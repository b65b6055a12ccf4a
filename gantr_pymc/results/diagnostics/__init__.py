"""Whether a fit can be trusted.

A `Diagnosis` holds every `Check`. Those of convergence come from `inference`, and that of the fit
against its own data is made here: `tally` counts observed and `expected` events in `groupings` of
the rows, `misfit` finds where they differ most, and `advice` puts that in words. `averages` holds
the fit's average curves to the model-free ones, `dispersion` looks for a frailty that it lacks, and
`prior_conflict` holds its default priors to the data.
"""

from gantr_pymc.results.diagnostics.diagnosis import Diagnosis

__all__ = ["Diagnosis"]
