"""Other Bayesian nonparametric survival models, behind the same interface as GANTR.

Each model has a file. `rival.Rival` holds what they all share, and `independent.IndependentRival`
turns one subject's distribution into a likelihood, curves and LOO terms.
"""
