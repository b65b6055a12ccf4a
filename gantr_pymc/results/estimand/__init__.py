"""From draws of survival curves to answers.

Each method of `questions.Curves` says at which times it needs the curves and how it reduces them to
a number, which `estimating` then does. `curves` has those other than survival, and `populations`
gives the subjects or averages that were asked about. `averaging` has the rule for those, with
`cohorts` and `condensing`. An `Estimand` holds the draws, contrasts them and summarises them last.
`bands` and `replicates` give whole curves, for plots.
"""

from gantr_pymc.results.estimand.estimand import Estimand

__all__ = ["Estimand"]
