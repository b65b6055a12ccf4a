"""Running many fits through joblib, so that one failure does not lose the others."""

import threading
import time
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import joblib
import pandas as pd

from gantr_pymc.guards.interrupts import interruptible
from gantr_pymc.guards.messages import FitWarning, warn
from gantr_pymc.guards.progress import showing, waiting
from gantr_pymc.results.diagnostics import Diagnosis

#: Fits one model, and gives what was wanted from the fit and the checks on it.
type Task = Callable[[], tuple[Any, Diagnosis | None]]

# PyTensor's settings and Python's warning filters belong to the whole process, so the threads of
# one worker take turns.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, eq=False)
class Refit:
    """What came of one task. Either ``value`` or ``error`` is None."""

    value: Any = None
    diagnosis: Diagnosis | None = None
    seconds: float = float("nan")
    error: str | None = None

    @property
    def problem(self) -> str:
        """The error or the failed checks, and otherwise nothing."""
        return self.error or (self.diagnosis.failures if self.diagnosis else "")


@interruptible()
def run_refits[Key: Hashable](
    tasks: Mapping[Key, Task], n_jobs: int | None, progressbar: bool
) -> dict[Key, Refit]:
    """Run the tasks on joblib's current backend, and give their results in the tasks' order."""
    parallel = joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
    running = parallel(joblib.delayed(attempt)(key, task) for key, task in tasks.items())
    finished: dict[Key, Refit] = {}
    lost = Refit()
    try:
        with showing(progressbar), waiting("Refitting", len(tasks)) as advance:
            for key, refit in running:
                finished[key] = refit
                advance()
    except Exception as error:  # a worker died, for want of memory perhaps
        if not finished:
            raise
        lost = Refit(error=_describe(error))
    return {key: finished.get(key, lost) for key in tasks}


def report_problems(refits: Mapping[str, Refit]) -> None:
    """Warn once about all the refits that failed or should not be trusted."""
    lines = [f"- {label}: {refit.problem}" for label, refit in refits.items() if refit.problem]
    if all(refit.error for refit in refits.values()):
        raise ValueError("\n".join(["Every refit failed.", *lines[:5]]))
    if lines:
        heading = f"{len(lines)} of {len(refits)} refits raised an error or failed a check."
        warn("\n".join([heading, *lines]), FitWarning)


def tabulate(refits: Mapping[Any, Refit], name: str) -> pd.DataFrame:
    """One row for each refit: whether it can be trusted, why not, and how long it took."""
    rows = [
        {"passed": not each.problem, "problem": each.problem, "seconds": each.seconds}
        for each in refits.values()
    ]
    return pd.DataFrame(rows, index=pd.Index(list(refits), name=name))


def attempt[Key](key: Key, task: Task) -> tuple[Key, Refit]:
    """Run one task here, and keep any error in place of its value."""
    # The diagnosis repeats whatever the fit warns of.
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=UserWarning):
        began = time.perf_counter()
        try:
            with interruptible(), showing(False):
                value, diagnosis = task()
        except Exception as error:
            return key, Refit(seconds=time.perf_counter() - began, error=_describe(error))
    return key, Refit(value, diagnosis, time.perf_counter() - began)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
