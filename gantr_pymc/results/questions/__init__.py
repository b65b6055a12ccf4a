"""The questions for draws of curves, with a module for each kind.

Each says at which times it needs the curves and how it reduces them, which `estimate` then does.
"""

from gantr_pymc.results.questions.effects import EffectQuestions
from gantr_pymc.results.questions.hazards import HazardQuestions
from gantr_pymc.results.questions.histories import HistoryQuestions
from gantr_pymc.results.questions.lifetime import LifetimeQuestions
from gantr_pymc.results.questions.states import StateQuestions
from gantr_pymc.results.questions.survival import SurvivalQuestions

__all__ = ["Curves"]


class Curves(
    SurvivalQuestions,
    HazardQuestions,
    EffectQuestions,
    HistoryQuestions,
    StateQuestions,
    LifetimeQuestions,
):
    """Draws of a model's curves, and all their estimands. `Fit` is one, as is a prior."""
