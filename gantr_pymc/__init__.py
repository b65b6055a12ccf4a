"""Bayesian nonparametric survival regression for PyMC, with hazards free to cross."""

from importlib.metadata import version

from gantr_pymc import datasets
from gantr_pymc.core.priors import Prior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.loading import load
from gantr_pymc.gantr.exact import mean_survival, survival_paths
from gantr_pymc.gantr.likelihood import marginal_log_likelihood
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.scores import delta_lognormal_nodes
from gantr_pymc.results.diagnostics import FitWarning
from gantr_pymc.rivals.lddp import LDDP
from gantr_pymc.workflow.comparison import compare
from gantr_pymc.workflow.validation import cross_validate

__version__ = version("gantr-pymc")

__all__ = [
    "GANTR",
    "LDDP",
    "Fit",
    "FitWarning",
    "Prior",
    "compare",
    "cross_validate",
    "datasets",
    "delta_lognormal_nodes",
    "load",
    "marginal_log_likelihood",
    "mean_survival",
    "survival_paths",
]
