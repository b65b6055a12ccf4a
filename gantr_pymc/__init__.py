"""Bayesian nonparametric survival regression for PyMC, with hazards free to cross."""

from importlib.metadata import version

from gantr_pymc import datasets
from gantr_pymc.core.priors import Prior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.gantr.exact import mean_survival, survival_paths
from gantr_pymc.gantr.likelihood import marginal_log_likelihood
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.scores import delta_lognormal_nodes
from gantr_pymc.results.diagnostics import FitWarning

__version__ = version("gantr-pymc")

__all__ = [
    "GANTR",
    "Fit",
    "FitWarning",
    "Prior",
    "datasets",
    "delta_lognormal_nodes",
    "marginal_log_likelihood",
    "mean_survival",
    "survival_paths",
]
