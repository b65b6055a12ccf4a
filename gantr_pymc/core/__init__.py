"""What every model shares.

`model` is the contract, and `parameters` and `priors` are what it declares. Once it is fitted,
`draws` holds the labelled draws, and `posterior` joins them to the model to give curves.
`multipliers` adds offsets and random effects to any model, and `group_averages` averages over
those. `competing` joins a model for each of the `cause_samples`, with `correlated_effects`. Both
consult a `pilot`.
"""
