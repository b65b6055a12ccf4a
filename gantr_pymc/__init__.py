"""Bayesian nonparametric survival regression for PyMC, with hazards free to cross."""

from importlib.metadata import version

from gantr_pymc import datasets
from gantr_pymc.core.priors import Prior
from gantr_pymc.data.external import expert
from gantr_pymc.data.from_wide import to_states
from gantr_pymc.data.kaplan_meier import KaplanMeier, kaplan_meier
from gantr_pymc.data.life_tables import LifeTable
from gantr_pymc.data.random_effects import AVERAGED
from gantr_pymc.fit.fit import Fit
from gantr_pymc.fit.pooled import PooledFit, pool
from gantr_pymc.fit.prior_predictive import PriorPredictive, prior_predictive
from gantr_pymc.gantr.block import BaselineHazard
from gantr_pymc.gantr.likelihood.exact import mean_survival, survival_paths
from gantr_pymc.gantr.likelihood.marginal import marginal_log_likelihood
from gantr_pymc.gantr.model import GANTR
from gantr_pymc.gantr.regressions.custom import Custom
from gantr_pymc.gantr.regressions.paper import GroupSlopes, Lagrange, Threshold
from gantr_pymc.gantr.scores import LogNormalScore, delta_lognormal_nodes, lognormal_nodes
from gantr_pymc.gantr.simulation import simulate
from gantr_pymc.gantr.subpopulations import Subpopulations, subpopulations
from gantr_pymc.guards.messages import FitWarning
from gantr_pymc.inference.checks import Check
from gantr_pymc.results.diagnostics import Diagnosis
from gantr_pymc.results.estimand import Estimand
from gantr_pymc.results.estimand.populations import Standardisation, standardise
from gantr_pymc.results.forecast import Forecast
from gantr_pymc.rivals.beta_stacy import BetaStacy
from gantr_pymc.rivals.erlang import ErlangMixture
from gantr_pymc.rivals.gp_hazard import GPHazard
from gantr_pymc.rivals.lddp import LDDP
from gantr_pymc.rivals.logistic_gp import LogisticGP
from gantr_pymc.storage.file import load
from gantr_pymc.workflow.comparison import Comparison, compare
from gantr_pymc.workflow.design import Assurance, probability_of_success
from gantr_pymc.workflow.external import Validation
from gantr_pymc.workflow.held_out import CrossValidation
from gantr_pymc.workflow.loo import compare_loo
from gantr_pymc.workflow.scenarios import ScenarioStudy
from gantr_pymc.workflow.sweeps import PriorSweep, TippingPoint
from gantr_pymc.workflow.validation import cross_validate

__version__ = version("gantr-pymc")

__all__ = [
    "AVERAGED",
    "GANTR",
    "LDDP",
    "Assurance",
    "BaselineHazard",
    "BetaStacy",
    "Check",
    "Comparison",
    "CrossValidation",
    "Custom",
    "Diagnosis",
    "ErlangMixture",
    "Estimand",
    "Fit",
    "FitWarning",
    "Forecast",
    "GPHazard",
    "GroupSlopes",
    "KaplanMeier",
    "Lagrange",
    "LifeTable",
    "LogNormalScore",
    "LogisticGP",
    "PooledFit",
    "Prior",
    "PriorPredictive",
    "PriorSweep",
    "ScenarioStudy",
    "Standardisation",
    "Subpopulations",
    "Threshold",
    "TippingPoint",
    "Validation",
    "compare",
    "compare_loo",
    "cross_validate",
    "datasets",
    "delta_lognormal_nodes",
    "expert",
    "kaplan_meier",
    "load",
    "lognormal_nodes",
    "marginal_log_likelihood",
    "mean_survival",
    "pool",
    "prior_predictive",
    "probability_of_success",
    "simulate",
    "standardise",
    "subpopulations",
    "survival_paths",
    "to_states",
]
