"""Bayesian nonparametric survival regression for PyMC, with hazards free to cross."""

from importlib.metadata import version

from gantr_pymc import datasets
from gantr_pymc.core.priors import Prior
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.loading import load
from gantr_pymc.fit.populations import standardise
from gantr_pymc.fit.prior_predictive import prior_predictive
from gantr_pymc.gantr.exact import mean_survival, survival_paths
from gantr_pymc.gantr.likelihood import marginal_log_likelihood
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.scores import delta_lognormal_nodes
from gantr_pymc.results.diagnostics import FitWarning
from gantr_pymc.rivals.beta_stacy import BetaStacy
from gantr_pymc.rivals.erlang import ErlangMixture
from gantr_pymc.rivals.gp_hazard import GPHazard
from gantr_pymc.rivals.lddp import LDDP
from gantr_pymc.rivals.logistic_gp import LogisticGP
from gantr_pymc.workflow.comparison import compare
from gantr_pymc.workflow.loo import compare_loo
from gantr_pymc.workflow.validation import cross_validate

__version__ = version("gantr-pymc")

__all__ = [
    "GANTR",
    "LDDP",
    "BetaStacy",
    "ErlangMixture",
    "Fit",
    "FitWarning",
    "GPHazard",
    "LogisticGP",
    "Prior",
    "compare",
    "compare_loo",
    "cross_validate",
    "datasets",
    "delta_lognormal_nodes",
    "load",
    "marginal_log_likelihood",
    "mean_survival",
    "prior_predictive",
    "standardise",
    "survival_paths",
]
