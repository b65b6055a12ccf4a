"""What is done with fits: LOO, validation, comparison, sensitivity, design and the report."""

from gantr_pymc.workflow.arviz_groups import for_arviz
from gantr_pymc.workflow.external import Validation, validate
from gantr_pymc.workflow.loo import loo_scores
from gantr_pymc.workflow.power_scaling import plot_power_scaling, power_scale, with_estimand
from gantr_pymc.workflow.report import write_report
from gantr_pymc.workflow.scenarios import ScenarioStudy, run_scenarios
from gantr_pymc.workflow.sweeps import PriorSweep, TippingPoint, find_tipping_point, run_sweep

__all__ = [
    "PriorSweep",
    "ScenarioStudy",
    "TippingPoint",
    "Validation",
    "find_tipping_point",
    "for_arviz",
    "loo_scores",
    "plot_power_scaling",
    "power_scale",
    "run_scenarios",
    "run_sweep",
    "validate",
    "with_estimand",
    "write_report",
]
