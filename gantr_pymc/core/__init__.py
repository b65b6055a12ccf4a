"""What every model shares.

`model` is what a user builds. `hazard` is its contract, which declares `parameters` and `priors`.
Once it is fitted, `draws` holds the labelled draws, and `posterior` joins them to the model.
`multipliers` adds offsets and random effects to any model, and `group_averages` averages over
those. `competing` holds a model for each cause, made from `cause_samples` and `cause_options`, and
`correlated_effects` links their groups. Random effects and tied causes consult a `pilot`.
"""
