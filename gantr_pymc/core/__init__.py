"""What every model shares.

`model` is what a user builds. `hazard` is its contract, which declares `parameters` and `priors`.
Once it is fitted, `draws` holds the labelled draws, and `posterior` joins them to the model.
`multipliers` adds offsets and random effects to any model, and `group_averages` averages over
those. `transition_hazards` holds a model for each transition, made from `cause_samples` and
`cause_options`. `joint` sets their variables side by side, and `correlated_effects` links their
groups. Random effects and tied causes consult a `pilot`. A saved fit keeps each `part` whole.
"""
