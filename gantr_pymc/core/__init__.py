"""What every model shares.

`model` is what a user builds. `hazard` is its contract, which declares `parameters` and `priors`.
Once it is fitted, `draws` holds the labelled draws, and `posterior` joins them to the model.
`multipliers` adds offsets and random effects to any model, and `group_averages` averages over
those. `transition_hazards` holds a model for each transition, made from `cause_samples` and
`cause_options`, each on one of the `clocks`. `joint` sets their variables side by side, `links`
ties some together, and `correlated_effects` does so for their groups. Random effects, clocks and
tied causes consult a `pilot`. A saved fit keeps each `part` whole.
"""
