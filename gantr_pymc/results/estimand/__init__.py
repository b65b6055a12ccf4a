"""From draws of curves to answers.

`estimating` reduces the curves for one question, and `populations` gives the subjects or averages
that it is about. `averaging` has the rule for those, with `cohorts` and `condensing`. An `Estimand`
holds the draws, takes their `contrasts` and summarises them last. `bands` and `replicates` give
whole curves for plots, and `numeric_grids` lays groups along a covariate.
"""

from gantr_pymc.results.estimand.estimand import Estimand

__all__ = ["Estimand"]
